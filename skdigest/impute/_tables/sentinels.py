"""Find codes for "no reading", such as -999, so that no fill is made from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skdigest._base.kernels import compile_lean_kernel, compile_subroutine
from skdigest._stats.extremes import replace_extreme_values
from skdigest.impute._tables.order import RowOrder

_NINES = np.append(10.0 ** np.arange(3, 10) - 1, [999.9, 9999.9])
_INTEGER_LIMITS = 2.0 ** np.array([15, 16, 31, 32]) - 1
_CODES = np.r_[_NINES, -_NINES, -99, -99.9, _INTEGER_LIMITS, -1 - _INTEGER_LIMITS]
# The conventional codes, also as float32 rounds them. Any variable may have them.
CONVENTIONAL_CODES = np.union1d(_CODES, _CODES.astype(np.float32))
# A size bound on the extreme training values that are stored for a variable.
MAX_FITTED_CODES = 8
# A change is implausible beyond this multiple of the changes' 99th percentile.
JUMP_FACTOR = 3
# A time bound on the estimate of that percentile.
MAX_ROWS = 100_000


@dataclass(frozen=True)
class SentinelFilter:
    """A *sentinel* is a suspect value that the variable cannot plausibly have reached.

    The suspects are the conventional codes and the extreme values of the training data.
    One is implausible if it is too far from the series' previous reading or, without
    one, from the training range; or if it alone is negative. So a counter may pass 999.

    Attributes
    ----------
    extreme_values : ndarray of shape (n_variables, MAX_FITTED_CODES)
        The most frequent extreme values, padded with NaN.
    regular_range : ndarray of shape (n_variables, 2)
        The minimum and the maximum of the values that are not suspect.
    max_jump : ndarray of shape (n_variables,)
        The largest plausible change; infinite for a variable that is not filtered.
    """

    extreme_values: np.ndarray
    regular_range: np.ndarray
    max_jump: np.ndarray

    @classmethod
    def from_no_sentinels(cls, n_variables: int) -> Self:
        """Return the filter that retains all values."""
        return cls(
            extreme_values=np.full((n_variables, MAX_FITTED_CODES), np.nan),
            regular_range=np.tile([-np.inf, np.inf], (n_variables, 1)),
            max_jump=np.full(n_variables, np.inf),
        )

    def remove_sentinels(
        self, codes: np.ndarray, order: RowOrder, n_checked: np.ndarray | None = None
    ) -> np.ndarray:
        """Return ``codes`` with NaN for the sentinels; a copy only if there are any.

        ``n_checked`` has, by series, the number of first rows that have none.
        """
        if n_checked is None:
            n_checked = np.zeros(len(codes), np.int64)
        is_sentinel = np.zeros(codes.shape, bool)
        _find_sentinels(
            np.require(codes, requirements=["C", "W"]),
            order.rows,
            order.series,
            n_checked,
            CONVENTIONAL_CODES,
            self.extreme_values,
            self.regular_range,
            self.max_jump,
            np.empty(codes.shape[1]),
            is_sentinel,
        )
        return np.where(is_sentinel, np.nan, codes) if is_sentinel.any() else codes


def fit_sentinel_filter(
    codes: np.ndarray, order: RowOrder, is_quantity: np.ndarray
) -> SentinelFilter:
    """Fit the filter for the variables in ``is_quantity``."""
    result = SentinelFilter.from_no_sentinels(codes.shape[1])
    for j in np.flatnonzero(is_quantity):
        column = codes[order.rows, j]
        observed = column[~np.isnan(column)]
        if not len(observed):
            continue
        is_extreme = np.isnan(replace_extreme_values(observed[:, None])[:, 0])
        regular = observed[~is_extreme & ~np.isin(observed, CONVENTIONAL_CODES)]
        changes = np.abs(np.diff(regular[:MAX_ROWS]))
        if not changes.any():
            continue
        values, counts = np.unique(observed[is_extreme], return_counts=True)
        frequent = values[np.argsort(-counts, kind="stable")[:MAX_FITTED_CODES]]
        result.extreme_values[j, : len(frequent)] = frequent
        result.regular_range[j] = regular.min(), regular.max()
        result.max_jump[j] = JUMP_FACTOR * np.quantile(changes[changes > 0], 0.99)
    return result


def restore_observed(filled: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Write the observed ``codes``, sentinels included, into ``filled``."""
    np.copyto(filled, codes, where=~np.isnan(codes))
    return filled


@compile_lean_kernel
def _find_sentinels(
    codes: np.ndarray,
    rows: np.ndarray,
    series: np.ndarray,
    n_checked: np.ndarray,
    conventional_codes: np.ndarray,
    extreme_values: np.ndarray,
    regular_range: np.ndarray,
    max_jump: np.ndarray,
    previous: np.ndarray,
    is_sentinel: np.ndarray,
) -> None:
    """Mark the sentinels in one pass over the sorted ``rows``.

    ``previous`` is a buffer for each variable's last reading.
    """
    series_start = 0
    for i, row in enumerate(rows):
        if series[i] != series[series_start]:
            series_start = i
        for j in range(codes.shape[1]):
            if i == series_start:
                previous[j] = np.nan
            value = codes[row, j]
            if np.isnan(value):
                continue
            reference = previous[j]
            if np.isnan(reference):
                reference = min(max(value, regular_range[j, 0]), regular_range[j, 1])
            is_negative = value < 0 <= min(reference, regular_range[j, 0])
            is_implausible = is_negative or abs(value - reference) > max_jump[j]
            if is_implausible and i - series_start >= n_checked[series[i]]:
                is_sentinel[row, j] = _has_value(
                    conventional_codes, value
                ) or _has_value(extreme_values[j], value)
            if not is_sentinel[row, j]:
                previous[j] = value


@compile_subroutine
def _has_value(values: np.ndarray, value: float) -> bool:
    for candidate in values:  # noqa: SIM110  (numba has no generator expressions)
        if candidate == value:
            return True
    return False
