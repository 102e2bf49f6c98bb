"""Convert the fitted state of a ``GRUIImputer`` from an older format."""

from typing import Any

import numpy as np

from skdigest._base.migrations import rename_keys
from skdigest._base.serialization import to_fitted_attributes
from skdigest._inputs import TIME_FORMAT_KEY, migrate_formats
from skdigest.impute._series.representation import SeriesRepresentation
from skdigest.impute._tables.sentinels import SentinelFilter

_FORMAT_2_MAX_COVARIATES = 5
_FORMAT_2_N_PHASE_FEATURES = 6
_FORMAT_3_ATTRIBUTES = {
    "variables_": "variable_indices_",
    "level_shares_": "level_frequencies_",
    "level_trust_": "level_correction_weight_",
    "absent_trust_": "absent_correction_weight_",
    "absent_widening_": "absent_interval_scale_",
    "absent_shares_": "absent_correlations_",
    "case_weights_": "inverse_case_counts_",
    "case_axes_": "case_whitening_",
    "per_series_": "constants_model_",
}
_FORMAT_3_WEIGHT_PREFIXES = {
    "project.": "projection.",
    "recur.": "grui.",
    "head.weigh.": "head.mlp.",
    "regressions.partners": "regressions.covariates",
    "regressions.error_shares": "regressions.error_ratios",
}


def migrate_imputer(state: dict[str, Any], version: int) -> None:
    """Convert an imputer's ``__dict__`` from format ``version``, in place."""
    if version < 2:
        _add_format_2_state(state)
    if version < 3:
        _rename_model_state(state)
        if state.get("constants_model_") is not None:
            _rename_model_state(state["constants_model_"])
        _convert_columns_to_schema(state)
        _add_format_3_state(state)
    migrate_formats([*state["formats_"], *state["column_formats_"].values()], version)


def _add_format_2_state(state: dict[str, Any]) -> None:
    """Add the parts that format 1 lacks, with values that disable them."""
    n_variables, hidden_size = state.pop("sizes_")
    for name in ("formats_", "categories_", "levels_", "support_", "level_shares_"):
        state[name] = [None] * n_variables
    for name in ("step_", "absent_shares_", "case_weights_"):
        state[name] = np.zeros(n_variables)
    state |= {
        "architecture_": {"n_channels": n_variables, "hidden_size": hidden_size},
        "case_axes_": np.zeros((n_variables + 1, 0)),
        "level_trust_": 0.0,
        "absent_trust_": state["trust_"],
        "absent_widening_": state["widening_"],
        "index_is_id_": False,
    }
    if not state["ordered_"]:
        for name in ("causal_", "window_", "time_step_"):
            del state[name]
        state["ordered_ties_"] = True
        state["weights_"] |= {"deviation_power": np.zeros((), np.float32)}
        return
    n_directions = 1 if state["causal_"] else 2
    state |= {
        "period_": 1,
        "is_constant_": np.zeros(n_variables, bool),
        "level_persistence_": np.zeros(n_variables),
        "per_series_": None,
        "weights_": _pad_series_weights(state["weights_"], n_variables, n_directions),
    }


def _add_format_3_state(state: dict[str, Any]) -> None:
    """Read all variables as levels, with one calibration and without sentinels."""
    n_variables = len(state["variable_indices_"])
    state["full_turn_"] = np.zeros(n_variables)
    state |= to_fitted_attributes(SentinelFilter.from_no_sentinels(n_variables))
    if state["ordered_"]:
        state |= to_fitted_attributes(SeriesRepresentation.from_levels(n_variables))
        state["stride_"] = max(state["window_"] // 2, 1)
        state["probe_interval_"] = 0
    for model_state in filter(None, [state, state.get("constants_model_")]):
        model_state["relative_weights_"] = np.ones(n_variables)
        model_state["relative_scales_"] = np.ones(n_variables)
        model_state["outage_scale_"] = 1.0
        model_state["holdout_errors_"] = np.full(n_variables, np.nan)
        model_state["baseline_errors_"] = np.full(n_variables, np.nan)


def _pad_series_weights(
    weights: dict[str, np.ndarray], n_variables: int, n_directions: int
) -> dict[str, np.ndarray]:
    """Return the weights with zeros for the inputs and outputs that format 2 added."""
    n_candidates = 14 + 2 * n_directions
    new_candidates = [n_candidates] * 4
    new_features = [n_candidates + 2 * n_directions + 3] * (n_directions + 1)
    insertions = {
        "project.weight": ([3 * n_variables] * _FORMAT_2_N_PHASE_FEATURES, 1),
        "head.weigh.0.weight": (new_candidates + new_features, 1),
        "head.weigh.4.weight": (new_candidates, 0),
        "head.weigh.4.bias": (new_candidates, 0),
    }
    padded = dict(weights)
    for name, (indices, axis) in insertions.items():
        padded[name] = np.insert(weights[name], indices, 0, axis)
    n_covariates = min(n_variables - 1, _FORMAT_2_MAX_COVARIATES)
    shape = (n_variables, 2**n_covariates)
    return padded | {
        "regressions.partners": np.zeros((n_variables, n_covariates), np.int64),
        "regressions.coefficients": np.zeros((*shape, n_covariates + 1), np.float32),
        "regressions.error_shares": np.ones(shape, np.float32),
        "profile": np.zeros((1, n_variables), np.float32),
    }


def _rename_model_state(state: dict[str, Any]) -> None:
    rename_keys(state, _FORMAT_3_ATTRIBUTES)
    weight_names = {
        name: new_prefix + name.removeprefix(old_prefix)
        for name in state["weights_"]
        for old_prefix, new_prefix in _FORMAT_3_WEIGHT_PREFIXES.items()
        if name.startswith(old_prefix)
    }
    rename_keys(state["weights_"], weight_names)


def _convert_columns_to_schema(state: dict[str, Any]) -> None:
    """Index formats and levels by column, not by variable, as a ``Schema`` does.

    The formats of numbers move out of ``column_formats_``; that of the times stays.
    """
    old_formats = state["column_formats_"]
    n_columns = state["n_features_in_"]
    formats = [{"kind": "identifier"} for _ in range(n_columns)]
    categories: list[list[str] | None] = [[] for _ in range(n_columns)]
    levels: list[list[Any] | None] = [None] * n_columns
    for variable, j in enumerate(state["variable_indices_"].tolist()):
        if state["categories_"][variable] == []:  # a pass-through column
            continue
        number_format = old_formats.get(j, {"kind": "number"})
        formats[j] = state["formats_"][variable] or number_format
        categories[j] = state["categories_"][variable]
        levels[j] = state["levels_"][variable]
    state |= {
        "formats_": formats,
        "categories_": categories,
        "levels_": levels,
        "column_formats_": {
            key: value for key, value in old_formats.items() if key == TIME_FORMAT_KEY
        },
    }
