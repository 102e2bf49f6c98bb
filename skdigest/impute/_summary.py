"""Describe how a fitted model treats each variable."""

import numpy as np

from skdigest.impute._rows.model import RowModel
from skdigest.impute._series.model import SeriesModel
from skdigest.impute._tables.columns import VariableColumns


def summarize_variables(
    model: RowModel | SeriesModel, columns: VariableColumns, names: list[str]
) -> dict[str, np.ndarray]:
    """Return the table that ``GRUIImputer.column_table`` documents."""
    encoding = model.encoding
    calibration = model.calibration
    representations = np.full(encoding.n_variables, "level", object)
    representations[encoding.full_turn > 0] = "angle"
    representations[encoding.is_categorical] = "category"
    directions = np.zeros(encoding.n_variables, int)
    weights = np.where(
        encoding.is_categorical,
        calibration.level_correction_weight,
        calibration.correction_weight * calibration.relative_weights,
    )
    if isinstance(model, SeriesModel):
        representations[model.representation.is_differenced] = "difference"
        representations[model.structure.is_constant] = "constant"
        directions = model.representation.direction.astype(int)
    representations[columns.is_pass_through] = "none"
    is_corrected = (encoding.maximum > encoding.minimum) & (
        representations != "constant"
    )
    return {
        "column": np.array(names, object)[columns.variable_indices],
        "kind": np.array(columns.kinds, object),
        "representation": representations,
        "monotonic": directions,
        "trust": (weights * is_corrected).round(12),
        "error": calibration.holdout_errors.copy(),
        "baseline_error": calibration.baseline_errors.copy(),
    }
