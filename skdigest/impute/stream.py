"""Fill the rows of series as they arrive."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from skdigest._inputs import as_level
from skdigest.impute._series.history import SeriesRows, fill_after_histories
from skdigest.impute._series.model import SeriesModel
from skdigest.impute._tables.encoded_input import EncodedInput
from skdigest.impute._tables.order import RowOrder
from skdigest.impute._tables.sentinels import restore_observed

if TYPE_CHECKING:
    from skdigest.impute.grui import GRUIImputer

SeriesKey = tuple[str | None, ...]


class ImputationStream:
    """Fills new rows from the recent rows of their series, which it remembers.

    However the rows are divided among the calls, the fills are those that the causal
    imputer gives on the whole table. Create it with :meth:`GRUIImputer.create_stream`.
    It can be pickled with its memory, and must not be shared between threads. For each
    series it keeps about one and a half windows of rows.

    Parameters
    ----------
    imputer : fitted GRUIImputer
        A causal imputer, or one for ordinary tables. Later changes to it, such as a
        new fit, do not affect the stream.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest import GRUIImputer
    >>> meter = np.arange(300.0)[:, None]
    >>> stream = GRUIImputer(causal=True, random_state=0).fit(meter).create_stream()
    >>> _ = stream.transform(meter + 1000)
    >>> stream.transform([[np.nan]]).tolist()
    [[1300.0]]
    """

    def __init__(self, imputer: "GRUIImputer") -> None:
        if imputer.ordered_ and not imputer._filler.model.is_causal:
            raise ValueError(
                "create_stream needs an imputer that was fitted with causal=True; this "
                "one fills from later rows too."
            )
        self.imputer = copy.copy(imputer)
        # Plain tuples, so that a pickle names no private class.
        self._histories: dict[SeriesKey, tuple[Any, ...]] = {}
        self._constant_levels: dict[SeriesKey, dict[int, Any]] = {}

    def transform(self, X: Any) -> Any:
        """Fill the next rows of any of the series, and remember them.

        Parameters
        ----------
        X : table, array of series or list of series
            One or more rows, laid out as in ``fit``. None may be earlier than a row
            that its series had in a previous call. In a list or a 3-D array, the
            position identifies the series.

        Returns
        -------
        ndarray, frame or list
            The filled rows, as :meth:`GRUIImputer.transform` returns them.
        """
        imputer = self.imputer
        data = imputer._validate_and_encode(X)
        model = imputer._filler.model
        if not (isinstance(model, SeriesModel) and len(data.codes)):
            filled = imputer._filler.fill_codes(data.codes, data.order, imputer.verbose)
            return imputer._writer.write_fills(data, filled)
        first_rows = data.order.series.searchsorted(
            np.arange(data.order.series[-1] + 1)
        )
        keys = data.layout.get_series_keys(data.order.rows[first_rows])
        no_rows = SeriesRows.from_no_rows(data.codes.shape[1])
        histories = [SeriesRows(*self._histories.get(key, no_rows)) for key in keys]
        order = self._align_times(data.order, first_rows, histories, keys)
        filled, histories = fill_after_histories(
            model, imputer._filler.sentinels, histories, data.codes, order
        )
        is_constant = model.structure.is_constant
        earlier_levels = self._get_earlier_levels(data, keys, is_constant)
        output = imputer._writer.write_fills(
            data, restore_observed(filled, data.codes), earlier_levels
        )
        # The memory changes last, so that a call that raises can be repeated.
        self._histories.update(zip(keys, map(tuple, histories), strict=True))
        self._store_constant_levels(data, keys, list(earlier_levels))
        return output

    def drop_series(self, series_id: Any) -> None:
        """Free the memory of a series that has ended; an unknown id is ignored.

        Parameters
        ----------
        series_id : scalar or tuple
            Its id; a tuple for several index levels, or its position in a list.
        """
        ids = series_id if isinstance(series_id, tuple) else (series_id,)
        key = tuple(map(as_level, ids))
        self._histories.pop(key, None)
        self._constant_levels.pop(key, None)

    def _align_times(
        self,
        order: RowOrder,
        first_rows: np.ndarray,
        histories: list[SeriesRows],
        keys: list[SeriesKey],
    ) -> RowOrder:
        """Check that the times follow the histories; without times, count the rows."""
        last_times = np.array(
            [rows.times[-1] if len(rows.times) else np.nan for rows in histories]
        )
        if self.imputer._filler.sorter.time_kind == "absent":
            offsets = np.nan_to_num(last_times + 1)
            return order._replace(times=order.times + offsets[order.series])
        is_late = order.times[first_rows] < last_times
        if is_late.any():
            name = ", ".join(map(repr, keys[is_late.argmax()]))
            raise ValueError(
                f"X has a row that is earlier than the last row of its series {name}"
                " in this stream. Pass the rows in time order, or create a new stream."
            )
        return order

    def _get_earlier_levels(
        self, data: EncodedInput, keys: list[SeriesKey], is_constant: np.ndarray
    ) -> dict[int, np.ndarray]:
        """Return each row's level from earlier calls, by constant category; or None.

        A level that ``fit`` never saw has no code from which it could be restored.
        """
        levels = {}
        for variable in np.flatnonzero(is_constant).tolist():
            if data.columns.categories[data.layout.variable_indices[variable]]:
                by_series = np.fromiter(
                    (self._constant_levels.get(key, {}).get(variable) for key in keys),
                    object,
                )
                levels[variable] = np.empty(len(data.codes), object)
                levels[variable][data.order.rows] = by_series[data.order.series]
        return levels

    def _store_constant_levels(
        self, data: EncodedInput, keys: list[SeriesKey], variables: list[int]
    ) -> None:
        for variable in variables:
            column = data.layout.variable_indices[variable]
            values, indices = data.layout.table.factorize_column(column)
            is_observed = ~np.isnan(data.codes[data.order.rows, variable])
            series = data.order.series[is_observed].tolist()
            last_rows = dict(zip(series, data.order.rows[is_observed], strict=True))
            for index, row in last_rows.items():
                levels = self._constant_levels.setdefault(keys[index], {})
                levels[variable] = values[indices[row]]
