"""Describe each row of a series by its recent past."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import Estimator, atomic_fit
from skdigest._base.parameters import COLUMN, NONE, IntegerRange
from skdigest._inputs import (
    TIME_FORMAT_KEY,
    Format,
    Table,
    encode_ids,
    read_times,
    set_table_tags,
)
from skdigest._stats.extremes import replace_extreme_values

# These were chosen on the design runs of outlier_series.
# A column drifts if values this many rows apart have at least this correlation.
DRIFT_LAG = 10
MIN_DRIFT_CORRELATION = 0.5
# Added to the relative size of the changes, so that a frozen sensor has a finite log.
VARIABILITY_OFFSET = 0.5

# A column also drifts if its means in consecutive blocks correlate this much with time,
# which independent blocks reach with a probability of 0.0004.
N_TREND_BLOCKS = 10
MIN_TREND_CORRELATION = 0.9
# A trend that explains less of the variance is negligible.
MIN_TREND_VARIANCE_FRACTION = 0.01

_NOT_A_NUMBER = "Name it as id_column or time_column, or drop it."


class SeriesOrder(NamedTuple):
    """Rows sorted by series, and then by time."""

    indices: np.ndarray
    positions: np.ndarray  # of each sorted row within its series

    def shift_rows(self, values: np.ndarray, lag: int, fill: float) -> np.ndarray:
        """Return each sorted row's predecessor at ``lag`` in its series, or fill."""
        shifted = np.roll(values, lag, axis=0)
        shifted[self.positions < lag] = fill
        return shifted

    def compute_changes(self, values: np.ndarray, drifts: np.ndarray) -> np.ndarray:
        """Return differences from the last observed value; 0 if there is none.

        Drift accumulates over missing values, so the columns in the mask ``drifts`` get
        the difference per row.
        """
        previous = self.shift_rows(values, 1, np.nan)
        is_missing = np.isnan(values)
        row_counts = np.ones(1)
        if is_missing.any():
            rows = np.arange(len(values))[:, None]
            is_source = ~np.isnan(previous) | (self.positions == 0)[:, None]
            sources = np.maximum.accumulate(is_source * rows)
            previous = np.take_along_axis(previous, sources, 0)
            row_counts = np.where(drifts, rows - sources + 1, 1)
        changes = (values - previous) / row_counts
        changes[np.isnan(previous) & ~is_missing] = 0
        return np.asarray(changes)

    def compute_rolling_means(
        self, values: np.ndarray, window: int, defaults: np.ndarray
    ) -> np.ndarray:
        """Return means over windows in which absent values count as ``defaults``.

        Sums of 1, 2, 4, … rows make up each window. Unlike a cumulative sum, they do
        not carry the rounding error of an extreme value beyond it.
        """
        block_sums = np.where(np.isnan(values), 0, values - defaults)
        sums = np.zeros_like(block_sums)
        for bit in range(window.bit_length()):
            size = 1 << bit
            if window & size:
                sums += self.shift_rows(block_sums, window % size, 0)
            if 2 * size <= window:
                block_sums += self.shift_rows(block_sums, size, 0)
        return np.asarray(defaults + sums / window)


class RollingFeatures(TransformerMixin, Estimator):
    """Describe each row of a series by its changes, rolling means and variability.

    A row's output depends only on that row and the ``window`` before it, in the same
    call. It lets a detector, which judges one row at a time, see a small lasting shift,
    a jump, and a frozen or a noisy sensor. Each column gives three:

    - its change since the last observed value, per row if the column drifts;
    - its mean over the window or, if the column drifts, the mean of its changes;
    - its variability: the log of the mean absolute change over the window, which is 0
      at the size that changes had in training.

    Missing values, and the rows before a series' first, count as typical in a window.
    Only the change at a missing value is NaN.

    Parameters
    ----------
    window : int, default=10
        The rows in a window. A longer one shows smaller shifts, and later.
    id_column : str or int, default=None
        The column that tells series apart; by default all rows are one series.
    time_column : str or int, default=None
        The column that orders a series; by default the rows are in time order.

    Attributes
    ----------
    variable_indices_ : ndarray of shape (n_variables,)
        The columns that are described: all but the id and the time.
    drifts_ : ndarray of shape (n_variables,)
        Whether a column drifted in training, so that its level is no guide later.
    mean_ : ndarray of shape (n_variables,)
        Each column's mean in training or, if it drifts, its mean change.
    change_scale_ : ndarray of shape (n_variables,)
        Each column's mean absolute change in training, or 1 if that is 0.

    Examples
    --------
    >>> from skdigest import RollingFeatures
    >>> features = RollingFeatures(window=2).fit([[1], [3], [1], [3]])
    >>> features.get_feature_names_out().tolist()
    ['x0 change', 'x0 mean', 'x0 variability']
    >>> features.transform([[2], [4], [2], [2], [2]]).round(1)
    array([[ 0. ,  2. ,  0. ],
           [ 2. ,  3. ,  0. ],
           [-2. ,  3. ,  0. ],
           [ 0. ,  2. , -0.4],
           [ 0. ,  2. , -1.1]])
    """

    _constraints = {
        "window": IntegerRange(1),
        "id_column": COLUMN | NONE,
        "time_column": COLUMN | NONE,
    }

    _has_dependent_rows = True

    def __init__(
        self,
        window: int = 10,
        id_column: str | int | None = None,
        time_column: str | int | None = None,
    ) -> None:
        self.window = window
        self.id_column = id_column
        self.time_column = time_column

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the columns that drift, and each column's typical values.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The training rows: numbers and missing values, besides the id and the time.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = Table(X)
        self.key_indices_ = self._find_keys(table)
        self.window_ = int(self.window)
        keys = set(self.key_indices_.values())
        variables = [j for j in range(len(table.labels)) if j not in keys]
        if not variables:
            raise ValueError("X has no columns besides id_column and time_column.")
        self.variable_indices_ = np.array(variables)
        formats = table.infer_number_formats(variables)
        order, time_format = self._order_rows(table, None)
        if time_format is not None:
            formats[TIME_FORMAT_KEY] = time_format
        self._record_columns(table, formats)

        values = replace_extreme_values(self._read_values(table, order))
        self.drifts_ = _find_drifting_columns(values, order)
        changes = order.compute_changes(values, self.drifts_)
        changes[order.positions == 0] = np.nan
        changes = replace_extreme_values(changes)
        self.mean_ = _compute_observed_means(np.where(self.drifts_, changes, values))
        change_scale = _compute_observed_means(np.abs(changes))
        self.change_scale_ = np.where(change_scale > 0, change_scale, 1)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the features of each row, in the order of X.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had. To continue a series, include
            the ``window`` rows before the new ones; one row alone is an error.

        Returns
        -------
        ndarray of shape (n_samples, 3 * n_variables)
            Floats. ``get_feature_names_out`` names the columns.
        """
        check_is_fitted(self)
        table = self._check_columns(Table.from_new_rows(X, self.column_labels_))
        features = np.empty((table.n_rows, len(self.variable_indices_), 3))
        if table.n_rows:
            order, _ = self._order_rows(
                table, self.column_formats_.get(TIME_FORMAT_KEY)
            )
            if not order.positions.any():
                raise ValueError(
                    "Each series in X has only one row, and transform remembers no "
                    f"earlier rows. Include the window={self.window_} rows before it."
                )
            values = self._read_values(table, order)
            features[order.indices] = np.dstack(self._compute_features(values, order))
        return features.reshape(table.n_rows, 3 * len(self.variable_indices_))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the features.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input's columns; they must match those of ``fit``, if it had
            any.

        Returns
        -------
        ndarray of str of shape (3 * n_variables,)
            The names, in the order of the columns.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        features = [
            f"{names[j]} {suffix}"
            for j, drifts in zip(self.variable_indices_, self.drifts_, strict=True)
            for suffix in ("change", "mean change" if drifts else "mean", "variability")
        ]
        return np.array(features, dtype=object)

    def _find_keys(self, table: Table) -> dict[str, int]:
        """Return the index of each key column, by the name of its parameter."""
        keys = {"id_column": self.id_column, "time_column": self.time_column}
        return {
            name: table.find_column(column, name)
            for name, column in keys.items()
            if column is not None
        }

    def _order_rows(
        self, table: Table, time_format: Format | None
    ) -> tuple[SeriesOrder, Format | None]:
        """Return the order of the rows, and the times' format; None infers that."""
        series = np.zeros(table.n_rows, np.intp)
        times = np.arange(table.n_rows)
        if "id_column" in self.key_indices_:
            levels = table.factorize_column(self.key_indices_["id_column"])
            series = encode_ids(levels, "id_column")
        if "time_column" in self.key_indices_:
            column = table.columns[self.key_indices_["time_column"]]
            times, time_format = read_times(column, time_format)

        indices = np.lexsort([times, series])
        series = series[indices]
        positions = np.arange(table.n_rows) - series.searchsorted(series)
        if ((np.diff(times[indices]) == 0) & (positions[1:] > 0)).any():
            raise ValueError(
                f"time_column={self.time_column!r} has duplicate times in a series. "
                "Set id_column to the column that tells the series apart."
            )
        return SeriesOrder(indices, positions), time_format

    def _read_values(self, table: Table, order: SeriesOrder) -> np.ndarray:
        formats = dict(self.column_formats_)
        formats.pop(TIME_FORMAT_KEY, None)
        variables = self.variable_indices_.tolist()
        return table.read_numbers(variables, _NOT_A_NUMBER, formats)[order.indices]

    def _compute_features(
        self, values: np.ndarray, order: SeriesOrder
    ) -> list[np.ndarray]:
        """Return the changes, the means and the variability of sorted rows."""
        is_first = order.positions == 0
        changes = order.compute_changes(values, self.drifts_)
        changes[is_first] += np.where(self.drifts_, self.mean_, 0)
        stationary = np.where(self.drifts_, changes, values)
        means = order.compute_rolling_means(stationary, self.window_, self.mean_)

        sizes = np.abs(changes) / self.change_scale_
        sizes[is_first] = 1
        mean_sizes = order.compute_rolling_means(sizes, self.window_, np.ones(1))
        ratios = (mean_sizes + VARIABILITY_OFFSET) / (1 + VARIABILITY_OFFSET)
        return [changes, means, np.log(ratios)]

    def __sklearn_tags__(self) -> Tags:
        return set_table_tags(super().__sklearn_tags__())


def _compute_observed_means(values: np.ndarray) -> np.ndarray:
    """Return each column's mean without NaN; 0 if it has no values."""
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    return np.asarray(np.nansum(values, axis=0) / counts.clip(1))


def _find_drifting_columns(values: np.ndarray, order: SeriesOrder) -> np.ndarray:
    """Mask the columns that have a trend, or whose nearby values differ little."""
    lengths = np.diff(np.flatnonzero(order.positions == 0), append=len(values))
    lag = int(np.clip(np.median(lengths) // 10, 1, DRIFT_LAG))
    differences = values - order.shift_rows(values, lag, np.nan)

    # Each series has its own mean, or different levels would pass for drift.
    starts = np.cumsum(lengths) - lengths
    is_observed = ~np.isnan(values)
    counts = np.add.reduceat(is_observed, starts, dtype=np.intp)
    means = np.add.reduceat(np.where(is_observed, values, 0), starts) / counts.clip(1)
    deviations = values - np.repeat(means, lengths, axis=0)

    semivariances = _compute_observed_means(differences**2) / 2
    variances = _compute_observed_means(deviations**2)
    is_correlated = semivariances < (1 - MIN_DRIFT_CORRELATION) * variances
    blocks = N_TREND_BLOCKS * order.positions // np.repeat(lengths, lengths)
    has_trend = _find_trends(deviations, blocks, variances)
    return np.asarray((is_correlated | has_trend) & (semivariances > 0))


def _find_trends(
    deviations: np.ndarray, blocks: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Mask the columns whose block means lie near a line with a sufficient slope."""
    indices = np.arange(N_TREND_BLOCKS)
    means = np.array(
        [_compute_observed_means(deviations[blocks == i]) for i in indices]
    )
    times = (indices - indices.mean()) / indices.std()
    trend_variances = (times @ means / N_TREND_BLOCKS) ** 2
    is_linear = trend_variances > MIN_TREND_CORRELATION**2 * means.var(axis=0)
    is_large = trend_variances > MIN_TREND_VARIANCE_FRACTION * variances
    return np.asarray(is_linear & is_large)
