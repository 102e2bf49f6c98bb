"""Mask a fixed sample of the observed cells, and measure the error of their fills."""

from typing import Any

import numpy as np

from skdigest._base.splits import make_validation_mask
from skdigest._inputs import read_weights
from skdigest.impute._core.channels import wrap_differences
from skdigest.impute._filler import Filler
from skdigest.impute._tables.encoded_input import EncodedInput
from skdigest.impute._tables.layout import InputLayout

# Masking more cells lowers the variance of the error, and leaves less context.
SCORED_FRACTION = 0.1


def compute_masked_error(
    filler: Filler, data: EncodedInput, sample_weight: Any, verbose: Any
) -> float:
    """Return the mean error that ``GRUIImputer.score`` documents."""
    rows, variables = _select_scored_cells(filler, data)
    weights = _read_row_weights(sample_weight, data.layout)[rows]
    if not weights.any():
        raise ValueError(
            "X has too few observed values with a positive sample_weight to score."
        )
    masked = data.codes.copy()
    masked[rows, variables] = np.nan
    filled = filler.fill_codes(masked, filler.sort_rows(data.layout, masked), verbose)
    encoding = filler.model.encoding
    errors = (filled - data.codes)[rows, variables]
    errors = np.abs(wrap_differences(errors, encoding.full_turn[variables]))
    errors /= encoding.scale[variables]
    errors = np.where(encoding.is_categorical[variables], errors > 0, errors)
    return float(np.average(errors, weights=weights))


def _select_scored_cells(
    filler: Filler, data: EncodedInput
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and variables of a fixed sample of the readings."""
    readings = filler.sentinels.remove_sentinels(data.codes, data.order)
    is_scorable = ~np.isnan(readings) & ~data.columns.is_pass_through
    # Sampling in sorted order makes the score independent of the input order.
    sorted_rows, variables = np.nonzero(is_scorable[data.order.rows])
    rng = np.random.default_rng(0)
    is_selected = make_validation_mask(len(sorted_rows), SCORED_FRACTION, rng)
    return data.order.rows[sorted_rows[is_selected]], variables[is_selected]


def _read_row_weights(sample_weight: Any, layout: InputLayout) -> np.ndarray:
    """Return a weight per row; a list or a 3-D array has one weight per series."""
    if layout.lengths is None:
        return read_weights(sample_weight, layout.table.n_rows)
    return np.repeat(read_weights(sample_weight, len(layout.lengths)), layout.lengths)
