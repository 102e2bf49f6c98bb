"""The perturbations that an attack may apply to images, and those for a table.

Both classes have the same interface. A perturbation has the shape of ``rows``, its
size is measured in ``scales``, and perturbed values lie between ``low`` and ``high``.
"""

from typing import Any

import numpy as np

from skdigest._inputs import (
    OneHotEncoding,
    Table,
    assemble_table,
    restore_image_layout,
)
from skdigest._stats.scaling import compute_robust_center_and_scale


class ImageConstraint:
    """All pixels have one scale and one range."""

    def __init__(
        self, rows: np.ndarray, input_shape: tuple[int, ...], image_shape: Any
    ) -> None:
        self.rows = rows  # (n_samples, channels, height, width)
        self.input_shape = input_shape
        self.image_shape = image_shape
        self.scales = np.asarray(rows.std())
        self.low = np.fmin.reduce(rows, axis=None)
        self.high = np.fmax.reduce(rows, axis=None)

    def align_gradients(self, input_gradients: np.ndarray) -> np.ndarray:
        """Return the gradients, which already have the shape of ``rows``."""
        return input_gradients

    def round_perturbation(
        self, perturbation: np.ndarray, gradient_sum: np.ndarray, epsilon: float
    ) -> np.ndarray:
        """Return the perturbation, as pixels are not rounded."""
        return perturbation

    def make_control(
        self, perturbation: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return each image's perturbation, flipped vertically."""
        return perturbation[:, :, ::-1]

    def apply_perturbation(self, perturbation: np.ndarray) -> Any:
        """Return the perturbed images, in the layout of the input."""
        perturbed = (self.rows + perturbation).clip(self.low, self.high)
        return restore_image_layout(perturbed, self.input_shape, self.image_shape)


class TableConstraint:
    """Each numeric column has a scale and a range; all others have the scale 0."""

    def __init__(
        self, rows: np.ndarray, table: Table, encoding: OneHotEncoding
    ) -> None:
        self.rows = rows  # the codes of the table
        self.table = table
        self.numeric_columns = encoding.schema.numeric_columns
        self.scales = _compute_column_scales(rows, encoding.schema.kinds)
        self.low = np.fmin.reduce(rows, axis=0)
        self.high = np.fmax.reduce(rows, axis=0)

    def align_gradients(self, input_gradients: np.ndarray) -> np.ndarray:
        """Return the gradients of the numeric inputs in the shape of ``rows``."""
        # Those inputs come first, and each is an increasing function of its column.
        n_numeric = len(self.numeric_columns)
        gradients = np.zeros_like(self.rows)
        gradients[:, self.numeric_columns] = input_gradients[:, :n_numeric]
        return gradients

    def round_perturbation(
        self, perturbation: np.ndarray, gradient_sum: np.ndarray, epsilon: float
    ) -> np.ndarray:
        """Return the perturbation with integer steps in the integer columns."""
        return round_integer_steps(
            perturbation, gradient_sum, self.rows, self.scales, epsilon
        )

    def make_control(
        self, perturbation: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the perturbations, assigned to random rows."""
        return rng.permutation(perturbation)

    def apply_perturbation(self, perturbation: np.ndarray) -> Any:
        """Return a copy of the table, with floats in the perturbed columns."""
        perturbed = (self.rows + perturbation).clip(self.low, self.high)
        # assemble_table copies the columns that are given by their index.
        columns: list[Any] = list(range(len(self.table.labels)))
        for j in np.flatnonzero(self.scales).tolist():
            columns[j] = perturbed[:, j].astype(self.table.get_float_dtype([j]))
        return assemble_table(self.table, columns, self.table.labels, "default")


def _compute_column_scales(rows: np.ndarray, kinds: list[str]) -> np.ndarray:
    """Return each numeric, non-binary column's robust scale, and 0 for the others."""
    scales = np.zeros(rows.shape[1])
    for j, kind in enumerate(kinds):
        observed = rows[~np.isnan(rows[:, j]), j]
        if kind in ("number", "numeric text") and not np.isin(observed, [0, 1]).all():
            _, scales[j] = compute_robust_center_and_scale(observed)
    if not scales.any():
        raise ValueError("X has no numeric, non-binary column that can be perturbed.")
    return scales


def round_integer_steps(
    perturbation: np.ndarray,
    gradient_sum: np.ndarray,
    rows: np.ndarray,
    scales: np.ndarray,
    epsilon: float,
) -> np.ndarray:
    """Truncate the changes in integer columns, and reallocate the remaining budget.

    The values with the largest absolute ``gradient_sum`` take one more step each, while
    their row's mean change stays within ``epsilon`` standard deviations.
    """
    is_integer = (scales > 0) & ~(rows % 1 > 0).any(axis=0)
    requested = perturbation[:, is_integer]
    steps = np.trunc(requested)
    step_costs = 1 / scales[is_integer]
    n_observed = np.sum(~np.isnan(rows[:, is_integer]), axis=1)
    budgets = epsilon * n_observed - np.abs(steps) @ step_costs

    row_indices = np.arange(len(rows))
    column_ranking = np.argsort(-np.abs(gradient_sum[:, is_integer]), axis=1)
    for columns in column_ranking.T:  # each row's next column
        remainders = requested[row_indices, columns] - steps[row_indices, columns]
        is_affordable = step_costs[columns] <= budgets
        extra_steps = np.sign(remainders) * is_affordable
        steps[row_indices, columns] += extra_steps
        budgets -= np.abs(extra_steps) * step_costs[columns]

    rounded = perturbation.copy()
    rounded[:, is_integer] = steps
    return rounded
