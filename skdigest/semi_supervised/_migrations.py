"""Convert the state of a saved FlowGMMClassifier to the current format."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from skdigest._base.arrays import apply_in_chunks
from skdigest._base.migrations import rename_keys
from skdigest._estimators._migrations import migrate_table_output
from skdigest._training.tensors import as_tensor
from skdigest.preprocessing.table_encoder import get_encoding
from skdigest.semi_supervised._missing import CHUNK_ROWS, MissingValueModel
from skdigest.semi_supervised._scaling import NumberScaling
from skdigest.semi_supervised._table_codec import get_max_codes


def migrate_flow_gmm(state: dict[str, Any], version: int) -> None:
    """Convert the estimator's ``__dict__`` from format ``version``, in place."""
    if version < 2:
        _migrate_format_1(state)
    migrate_table_output(state, version)
    if version < 3:
        rename_keys(state, {"gap_weights_": "imputer_weights_"})
        rename_keys(state["architecture_"], {"shaped": "full_covariance"})
        rename_keys(
            state["weights_"], {"gaussians.shapes": "gaussians.precision_factors"}
        )
        rename_keys(
            state.get("columns_", {}),
            {
                "varying": "continuous_columns",
                "factors": "scale_factors",
                "usual": "default_codes",
            },
        )
        if "columns_" in state:
            state["columns_"]["clips_by_quantiles"] = True
            state["margin_directions_"] = None
            state["scaling_"] = NumberScaling.from_encoding(
                get_encoding(state["encoder_"]), state["columns_"]["continuous_columns"]
            )._asdict()


def _migrate_format_1(state: dict[str, Any]) -> None:
    """Convert format 1, which has only models of tables, to format 2."""
    rename_keys(state, {"sizes_": "architecture_"})
    columns = state["columns_"]
    max_codes = get_max_codes(get_encoding(state["encoder_"]), columns["flags"])
    state["outcomes_"] = {
        "caps": {j: max_codes[j] for j in columns["outcomes"]},
        "known": columns["outcomes"],
    }
    state["columns_"] = {key: columns[key] for key in ("varying", "factors", "usual")}
    # Format 1 has no intercepts, imputes conditional means, and always uses the
    # missingness indicators.
    state["intercept_"] = np.zeros(len(state["classes_"]))
    state["n_draws_"] = 0
    state["max_missing_"] = state["n_features_in_"]


def average_over_imputations(
    function: Callable[[np.ndarray], np.ndarray],
    imputer: MissingValueModel,
    rows: np.ndarray,
    n_draws: int,
) -> np.ndarray:
    """Return the mean of ``function`` over imputations, as format 2 predicts."""
    # A Latin hypercube: each dimension takes evenly spaced normal quantiles.
    ranks = imputer.draw_antithetic_noise(n_draws).argsort(axis=0).argsort(axis=0)
    noise = as_tensor(ndtri((ranks + 0.5) / n_draws))

    def average_chunk(chunk: np.ndarray) -> np.ndarray:
        numbers = imputer.standardize_numbers(chunk)
        imputed = imputer.gaussian.fill(numbers, noise[:, None]).flatten(0, 1)
        repeated_rows = np.tile(chunk, (n_draws, 1))
        values = function(imputer.replace_numbers(repeated_rows, imputed))
        return np.asarray(values.reshape(n_draws, len(chunk), -1).mean(axis=0))

    result = function(np.nan_to_num(rows))
    is_incomplete = np.isnan(rows).any(axis=1)
    if is_incomplete.any():
        result[is_incomplete] = apply_in_chunks(
            average_chunk, rows[is_incomplete], CHUNK_ROWS // n_draws
        )
    return result
