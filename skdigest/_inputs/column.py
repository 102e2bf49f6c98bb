"""One column of a table, independent of the library that holds it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skdigest._inputs.values import get_value_kind, is_missing_marker, to_seconds
from skdigest._stats.subsampling import subsample_rows

# A format is inferred from about this many values, and then enforced on all.
SAMPLE_SIZE = 400
_MAX_ORDINARY_SECONDS = 1000 * 365 * 86400


@dataclass
class Column:
    """``kind`` follows from the dtype: number, date, duration, category or object.

    ``name`` is quoted for error messages. ``source`` is an array or a narwhals series.
    """

    name: str
    kind: str
    source: Any

    @cached_property
    def distinct(self) -> tuple[list[Any], np.ndarray]:
        """The distinct values, and each row's index into them."""
        try:
            return _factorize_values(self.source)
        except TypeError as error:
            raise TypeError(
                f"Column {self.name} holds containers ({error}), but each argument "
                "must be a string, a date or a number. Flatten or drop it."
            ) from error

    @cached_property
    def sample(self) -> list[Any]:
        """Up to ``SAMPLE_SIZE`` values that are not missing; texts are distinct."""
        if self.time_zone:
            # A sentinel such as 9999-12-31 overflows when it becomes a local datetime.
            rows = np.flatnonzero(np.abs(self.to_float()) < _MAX_ORDINARY_SECONDS)
            return list(self.source[subsample_rows(rows, SAMPLE_SIZE)].to_list())
        stride = len(self.source) // SAMPLE_SIZE
        if stride > 4:
            # Hashing all rows would take longer than parsing them as dates.
            sample = Column(self.name, self.kind, self.source[::stride]).sample
            if len(sample) > SAMPLE_SIZE / 4:
                return sample
        values = [value for value in self.distinct[0] if not is_missing_marker(value)]
        return subsample_rows(values, SAMPLE_SIZE)

    def has_temporal_type(self) -> bool:
        """Return whether the values are dates or durations by type, not as text."""
        if self.kind in ("category", "object"):
            kinds = map(get_value_kind, self.sample)
            return any(kind in ("date", "duration") for kind in kinds)
        return self.kind != "number"

    @property
    def time_zone(self) -> str | None:
        """The time zone of the dtype, if it has one."""
        return getattr(self.source.dtype, "time_zone", None)

    @property
    def ordered_levels(self) -> list[Any] | None:
        """The categories of an ordered dtype, in ascending order."""
        if self.kind != "category" or not isinstance(self.source, nw.Series):
            return None
        if self.source.implementation.is_pandas():
            dtype = self.source.to_native().dtype
            return list(dtype.categories) if getattr(dtype, "ordered", False) else None
        return list(getattr(self.source.dtype, "categories", ())) or None

    def as_series(self) -> pd.Series:
        """Return the values as a pandas series, for pandas' parsers."""
        source = self.source
        if not isinstance(source, nw.Series):
            return pd.Series(source, dtype=object)
        if source.implementation.is_pandas() and self.kind != "category":
            return source.to_native()
        return pd.Series(source.to_numpy(), dtype=object)

    def to_float(self) -> np.ndarray:
        """Return a column of kind number, date or duration as float64."""
        return _to_float(self.source, self.kind)


def _to_float(source: Any, kind: str) -> np.ndarray:
    if isinstance(source, np.ndarray):
        return source.astype(np.float64) if kind == "number" else to_seconds(source)
    if kind == "duration":
        return to_seconds(source.to_numpy().astype("m8[us]"))
    if kind == "date":
        if source.dtype == nw.Date:
            source = source.cast(nw.Datetime)
        return _to_float(source.dt.timestamp("us"), "number") / 1e6
    if source.implementation.is_pandas():
        return np.asarray(source.to_native().to_numpy(np.float64, na_value=np.nan))
    if source.implementation.is_pyarrow() and source.dtype.is_integer():
        # Arrow refuses to cast integers above 2⁵³.
        return np.asarray(source.to_numpy(), np.float64)
    return np.asarray(source.cast(nw.Float64).to_numpy())


def _factorize_values(source: Any) -> tuple[list[Any], np.ndarray]:
    if isinstance(source, nw.Series):
        if not source.implementation.is_pandas():
            return _factorize_list(source.to_list())
        indices, distinct = source.to_native().array.factorize()
        return [*distinct.tolist(), None], indices  # a missing row has index -1
    if source.dtype == object:
        return _factorize_list(source.tolist())
    values, indices = np.unique(source, return_inverse=True)
    return (values.tolist() if source.dtype.kind == "U" else list(values)), indices


def _factorize_list(cells: list[Any]) -> tuple[list[Any], np.ndarray]:
    index_by_value = {value: index for index, value in enumerate(dict.fromkeys(cells))}
    indices = np.fromiter(map(index_by_value.get, cells), np.intp, len(cells))
    return list(index_by_value), indices
