"""A plot of a series with its fills. It needs the ``plot`` extra."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, Self

import numpy as np

from skdigest._base.extras import import_extra
from skdigest._base.parameters import RealRange, check_parameters, make_rng
from skdigest._base.plotting import (
    check_displayable,
    check_panel_axes,
    create_axes,
    escape_label,
)
from skdigest.impute._tables.encoded_input import EncodedInput
from skdigest.impute._tables.layout import InputLayout
from skdigest.impute.grui import GRUIImputer

# Leaves ten draws in each tail of a 90% interval.
N_DRAWS = 200
# More panels are not legible.
MAX_DEFAULT_PANELS = 6
# A memory bound: the draws take up to 800 MB.
MAX_CELLS = 500_000


class ImputationDisplay:
    """One series, with its observed values, its fills and their intervals.

    Make one with ``from_estimator``.

    Parameters
    ----------
    times : ndarray of shape (n_times,)
        The rows' timestamps, or their indices.
    filled, lower, upper : ndarray of shape (n_times, n_variables)
        The observed or filled values, and the bounds of their intervals, in the
        variables' own units. A category is its index among the levels.
    missing : ndarray of bool of shape (n_times, n_variables)
        Which cells were filled.
    names : list of str
        The variables' names.
    levels : list of (list of str or None)
        Each variable's categories; None for a number.
    coverage : float
        The fraction of true values that an interval should contain.
    time_label, note : str
        The label of the time axis, and a note above the first panel.

    Attributes
    ----------
    times_, filled_, lower_, upper_, missing_, names_, levels_, coverage_
        The data, as above.
    axes_ : ndarray of matplotlib Axes
        The panels that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest.impute import GRUIImputer, ImputationDisplay
    >>> X = np.sin(np.arange(100) / 5)[:, None]
    >>> X[50:55] = np.nan
    >>> imputer = GRUIImputer(random_state=0).fit(X)
    >>> ImputationDisplay.from_estimator(imputer, X).filled_.shape
    (100, 1)
    """

    def __init__(
        self,
        times: np.ndarray,
        filled: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
        *,
        missing: np.ndarray,
        names: list[str],
        levels: list[Any],
        coverage: float,
        time_label: str,
        note: str,
    ) -> None:
        self.times_ = times
        self.filled_ = filled
        self.lower_ = lower
        self.upper_ = upper
        self.missing_ = missing
        self.names_ = names
        self.levels_ = levels
        self.coverage_ = coverage
        self._time_label = time_label
        self._note = note

    @classmethod
    def from_estimator(
        cls,
        estimator: GRUIImputer,
        X: Any,
        *,
        variables: Sequence[str | int] | str | int | None = None,
        coverage: float = 0.9,
        ax: Any = None,
    ) -> Self:
        """Draw a panel for each variable.

        Parameters
        ----------
        estimator : fitted GRUIImputer
            The imputer whose fills are drawn.
        X : table
            The rows of one series, with the columns that ``fit`` had.
        variables : list of str or int, default=None
            The columns of X to show; by default the first six with missing values,
            under a note of how many more there are.
        coverage : float, default=0.9
            The fraction of true values that an interval should contain.
        ax : matplotlib Axes or a list of them, default=None
            One for each variable; by default they are in a new figure.

        Returns
        -------
        ImputationDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, GRUIImputer, "a GRUIImputer")
        constraints = {"coverage": RealRange(0, 1)}
        check_parameters(cls.__name__, {"coverage": coverage}, constraints)
        data = estimator._validate_and_encode(X)
        layout = data.layout
        if layout.series is not None and np.ptp(layout.series):
            raise ValueError("X holds several series. Pass the rows of one.")
        if data.codes.size > MAX_CELLS:
            raise ValueError(
                f"X has {data.codes.size:,} cells, and at most {MAX_CELLS:,} can be "
                f"sampled {N_DRAWS} times. Pass fewer rows of the series."
            )
        note = ""
        if variables is None:
            selected, n_omitted = _select_default_variables(data)
            if n_omitted:
                note = f"{n_omitted} more with missing values: see variables="
        else:
            selected = _find_variables(layout, variables)

        model = estimator._filler.model
        cells = np.ix_(data.order.rows, np.array(selected, int))
        filled = estimator._filler.fill_codes(
            data.codes, data.order, estimator.verbose
        )[cells]
        rng = make_rng(estimator.random_state)
        draws = islice(estimator._filler.generate_draws(data, rng), N_DRAWS)
        tail_probabilities = [(1 - coverage) / 2, (1 + coverage) / 2]
        bounds = np.quantile(
            [draw[cells] for draw in draws], tail_probabilities, axis=0
        )
        # Levels without an order have no interval.
        lower, upper = np.where(model.encoding.is_categorical[selected], filled, bounds)
        times, time_label = _get_time_axis(layout, data.order.rows)
        column_indices = [layout.variable_indices[variable] for variable in selected]
        display = cls(
            times,
            filled,
            lower,
            upper,
            missing=np.isnan(data.codes[cells]),
            names=[str(layout.table.labels[j]) for j in column_indices],
            levels=[data.columns.categories[j] for j in column_indices],
            coverage=coverage,
            time_label=time_label,
            note=note,
        )
        return display.plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the stored data, without computing anything again.

        Parameters
        ----------
        ax : matplotlib Axes or a list of them, default=None
            One for each panel; by default they are in a new figure.

        Returns
        -------
        self
            The display, with its ``axes_`` and ``figure_`` set.
        """
        n_panels = len(self.names_)
        if ax is None:
            ax = create_axes(8, 0.9 + 1.6 * n_panels, nrows=n_panels, sharex=True)
        axes = check_panel_axes(ax, n_panels)
        self.axes_ = axes
        self.figure_ = axes[0].figure.figure
        for panel in range(n_panels):
            self._draw_panel(panel)
        axes[-1].set_xlabel(self._time_label)
        if self._note:
            axes[0].set_title(self._note, loc="right", fontsize="small", pad=28)
        axes[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
        return self

    def _draw_panel(self, panel: int) -> None:
        ax = self.axes_[panel]
        times = self.times_
        filled = self.filled_[:, panel]
        missing = self.missing_[:, panel]
        # The fills and intervals extend to the adjacent observed values.
        is_drawn = np.convolve(missing, np.ones(3))[1:-1] > 0
        observed = np.where(missing, np.nan, filled)
        ax.plot(times, observed, ".-", color="0.2", ms=4, lw=0.8, label="observed")
        line = np.where(is_drawn, filled, np.nan)
        ax.plot(times, line, color="tab:orange", zorder=1.5, label="filled")
        ax.fill_between(
            times,
            self.lower_[:, panel],
            self.upper_[:, panel],
            where=is_drawn,
            color="tab:orange",
            alpha=0.25,
            linewidth=0,
            label=f"{100 * self.coverage_:g}% interval",
        )
        ax.set_ylabel(escape_label(self.names_[panel], 20))
        levels = self.levels_[panel]
        if levels is not None:
            codes = np.unique(filled).astype(int)
            labels = [escape_label([*levels, "(unseen)"][code], 20) for code in codes]
            ax.set_yticks(codes, labels)
        ax.spines[["top", "right"]].set_visible(False)
        if times.dtype.kind == "M":
            dates = import_extra("matplotlib.dates", "plot")
            locator = ax.xaxis.get_major_locator()
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _select_default_variables(data: EncodedInput) -> tuple[list[int], int]:
    """Return the variables to plot, and the number of omitted incomplete ones."""
    has_missing = np.isnan(data.codes).any(axis=0)
    is_candidate = has_missing if has_missing.any() else ~data.columns.is_pass_through
    candidates = np.flatnonzero(is_candidate).tolist()
    n_omitted = int(has_missing[candidates[MAX_DEFAULT_PANELS:]].sum())
    return candidates[:MAX_DEFAULT_PANELS], n_omitted


def _find_variables(
    layout: InputLayout, variables: Sequence[str | int] | str | int
) -> list[int]:
    """Return the variable indices of columns that are given by name or index."""
    keys = [variables] if isinstance(variables, str | int) else variables
    column_indices = [layout.table.find_column(key, "variables") for key in keys]
    if not column_indices or not set(column_indices) <= set(layout.variable_indices):
        raise ValueError(
            "variables must name one or more columns, other than the keys "
            f"id_column and time_column; got {variables!r}."
        )
    return [layout.variable_indices.index(j) for j in column_indices]


def _get_time_axis(layout: InputLayout, rows: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the x coordinates of ``rows``, and the axis label."""
    if layout.times is None or layout.time_format is None:
        return np.arange(len(rows)), "row"
    times = layout.times[rows]
    if layout.time_kind == "dates":
        label = "time (UTC)" if layout.time_format["zone"] else "time"
        return (1e6 * times).astype("M8[us]"), label
    label = "seconds" if layout.time_kind == "durations" else "time"
    return times, label
