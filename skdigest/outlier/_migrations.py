"""What only detectors that were saved in an older format need. No torch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from skdigest._base.migrations import name_values, rename_keys
from skdigest.outlier._calibration import Calibration
from skdigest.outlier._error_limits import ErrorLimits


def migrate_mahalanobis_detector(state: dict[str, Any], version: int) -> None:
    """Convert a ``MahalanobisOODDetector``'s ``__dict__``, in place."""
    is_network = "estimator_" in state
    _migrate_shared_attributes(state, version, is_table=not is_network)
    if is_network:
        _migrate_layer_gaussians(state["gaussians_"], version)
    else:
        _migrate_table_gaussians(state, version)
        _remove_error_limits(state)


def migrate_geometric_detector(state: dict[str, Any], version: int) -> None:
    """Convert a ``GeometricAnomalyDetector``'s ``__dict__``, in place."""
    is_table = len(state.get("input_shape_", ())) <= 1
    _migrate_shared_attributes(state, version, is_table)
    if is_table:
        _migrate_projection_network(state, version)
        _remove_error_limits(state)
    elif version < 2:
        names = "n_channels side n_transformations hidden_size network scoring"
        state["architecture_"] = name_values(names, state.pop("sizes_"))


def retain_legacy_penalty(
    state: Mapping[str, Any], updated: Calibration
) -> Calibration:
    """Keep penalising missing values like unseen ones, if the model in state does."""
    if state["missing_penalty_"] != state["departure_penalty_"]:
        return updated
    return replace(updated, missing_penalty=updated.departure_penalty)


def _migrate_shared_attributes(
    state: dict[str, Any], version: int, is_table: bool
) -> None:
    table_attributes = ("known_outliers_", "never_missing_", "gap_model_")
    if version < 2:
        state.update(dict.fromkeys(table_attributes), resemblance_penalty_=0.0)
    if version < 3:
        if not is_table:
            for name in table_attributes:
                del state[name]
        elif state["gap_model_"] is not None:
            imputation = state["gap_model_"]
            imputation.setdefault("precision", None)
            rename_keys(
                imputation, {"flags": "binary_features", "ends": "binary_values"}
            )
        new_names = {
            "known_outliers_": "labeled_outliers_",
            "gap_model_": "imputation_",
            "resemblance_penalty_": "similarity_penalty_",
        }
        rename_keys(state, new_names)
        state.update(outlier_label=-1, missing_penalty_=state["departure_penalty_"])


def _remove_error_limits(state: dict[str, Any]) -> None:
    state["limits_"] = ErrorLimits.make_unlimited(state["n_features_in_"]).to_state()


def _migrate_table_gaussians(state: dict[str, Any], version: int) -> None:
    gaussians = state["gaussians_"]
    if version < 2:
        gaussians["metrics"] = _name_metrics(gaussians["metrics"])
        state["score_sample_"] = np.pad(state["score_sample_"], [(0, 0), (0, 1)])
        state["moments_"] = name_values("counts means covariance", state["moments_"])
    if version < 3:
        new_names = {
            "present": "present_classes",
            "constant": "constant_features",
            "low": "lower_bounds",
            "high": "upper_bounds",
        }
        rename_keys(gaussians, new_names)
        del state["covariance_"]
        state["score_sample_"] = name_values(
            "priorities n_rows_seen raw_scores unseen_counts outlier_similarities",
            [column.copy() for column in state["score_sample_"].T],
        )


def _migrate_layer_gaussians(gaussians: dict[str, Any], version: int) -> None:
    if version < 2:
        gaussians["metrics"] = [_name_metrics(layer) for layer in gaussians["metrics"]]
        gaussians["moments"] = None
        rename_keys(gaussians, {"spread": "scale", "input_spread": "input_scale"})
    if version < 3:
        rename_keys(gaussians, {"farthest": "max_squared_distances"})


def _name_metrics(metrics: list[Any]) -> list[dict[str, Any]]:
    names = "whitening centers scale shrinkage"
    return [name_values(names, metric) for metric in metrics]


def _migrate_projection_network(state: dict[str, Any], version: int) -> None:
    if version < 2:
        names = "n_inputs n_transformations hidden_size n_reference"
        architecture = name_values(names, state.pop("sizes_"))
        state["architecture_"] = architecture | {"skips_self": False}
        state["limits_"] = np.array([[-np.inf], [np.inf]])
        # With these buffers the network gives the scores of 0.1.0.
        state["weights_"] |= {
            "column_scale": np.ones(architecture["n_inputs"], np.float32),
            "exponents": np.array([1, 0.5, 0.5, 0], np.float32),
            "blame": np.array([1, 1, 0], np.float32),
        }
    if version < 3:
        weights = state["weights_"]
        rename_keys(weights, {"blame": "attribution_weights"})
        for layer in ("embed", "classify"):  # only training used these
            del weights[f"{layer}.weight"], weights[f"{layer}.bias"]
        del state["architecture_"]["n_reference"]
        weights["exclude_self"] = np.array(state["architecture_"].pop("skips_self"))
        weights["limits"] = state["limits_"]
        # Without references, the estimator scores by LegacyTableModel.
        state.update(references_=None, feature_scaling_=None, distance_scaling_=None)
