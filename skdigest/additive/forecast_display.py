"""Plot a GA2M's forecast of one series. It needs the ``plot`` extra."""

from typing import Any, Self

import numpy as np

from skdigest._base.plotting import (
    check_displayable,
    check_panel_axes,
    create_axes,
    escape_label,
)
from skdigest._inputs import read_vector
from skdigest.additive._model.bins import convert_to_dates
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._panels import get_score_unit, set_date_ticks
from skdigest.additive.ga2m import GA2M

OTHER_COLUMNS = "other columns"


class ForecastDisplay:
    """A series' history, forecast and interval, above the components of its score.

    The components are the trend, each calendar part of the date, and all other columns.
    A pair of the date and another feature counts for that feature if it is a calendar
    part, and otherwise for the trend; a pair of two parts counts for the later one.
    Create a display with ``from_estimator``.

    Parameters
    ----------
    table : dict of ndarray of shape (n_samples,)
        In order of time: the ``"date"``, the ``"actual"`` value or NaN, the
        ``"prediction"``, and its ``"lower"`` and ``"upper"`` bounds.
    components : dict of ndarray of shape (n_samples,)
        By name, what each component adds to the raw score.
    end : numpy.datetime64
        The end of the training period.
    coverage : float
        The coverage of the bounds.
    unit : str
        The unit of the components.

    Attributes
    ----------
    table_ : dict of ndarray of shape (n_samples,)
        The forecast, as above.
    components_ : dict of ndarray of shape (n_samples,)
        Its components, as above.
    end_, coverage_, unit_
        The other data, as above.
    axes_ : ndarray of matplotlib Axes
        The panels that were last drawn on: the forecast, then each component.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from skdigest.additive import ForecastDisplay, GA2MRegressor
    >>> X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200)})
    >>> y = X.index / 10 + 5 * (X["day"].dt.day_of_week > 4)
    >>> model = GA2MRegressor(random_state=0).fit(X[:150], y[:150])
    >>> list(ForecastDisplay.from_estimator(model, X, y).components_)
    ['trend', 'day (weekday)']
    """

    def __init__(
        self,
        table: dict[str, np.ndarray],
        components: dict[str, np.ndarray],
        end: np.datetime64,
        coverage: float,
        unit: str,
    ) -> None:
        self.table_ = table
        self.components_ = components
        self.end_ = end
        self.coverage_ = coverage
        self.unit_ = unit

    @classmethod
    def from_estimator(
        cls,
        estimator: GA2M,
        X: Any,
        y: Any = None,
        *,
        coverage: float = 0.9,
        ax: Any = None,
    ) -> Self:
        """Draw the rows of one series, before and after the last training date.

        Parameters
        ----------
        estimator : fitted GA2M
            A regression with a date.
        X : table of shape (n_samples, n_features)
            One row for each date; of a panel, select one series.
        y : array-like of shape (n_samples,), default=None
            The actual values, with NaN where they are not known.
        coverage : float, default=0.9
            The fraction of true values that the interval should contain.
        ax : list of matplotlib Axes, default=None
            One for the forecast and one for each component; by default a new figure.

        Returns
        -------
        ForecastDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, GA2M, "a GA2M")
        model = AdditiveModel.from_state(vars(estimator))
        date, end = _find_forecast_date(model)
        name = model.features.names[date]
        seconds = estimator.feature_table(X)[name]
        order = np.argsort(seconds)
        if np.isnan(seconds).any() or not np.diff(seconds[order]).all():
            raise ValueError(
                f"X must have one row for each date, but column {name!r} has a missing "
                "or repeated value. Select the rows of one series."
            )
        actual = np.full(len(order), np.nan)
        if y is not None:
            actual = read_vector(y, len(order)).astype(float)
        lower, upper = estimator.predict_interval(X, coverage).T
        columns = {
            "date": convert_to_dates(seconds),
            "actual": actual,
            "prediction": estimator.predict(X),
            "lower": lower,
            "upper": upper,
        }
        table = {key: values[order] for key, values in columns.items()}
        components = _sum_components(model, date, estimator.contributions(X)[order])
        end_date = convert_to_dates(np.array([end]))[0]
        return cls(table, components, end_date, coverage, get_score_unit(model)).plot(
            ax
        )

    def plot(self, ax: Any = None) -> Self:
        """Draw the stored data, without computing anything again.

        Parameters
        ----------
        ax : list of matplotlib Axes, default=None
            One for the forecast and one for each component; by default a new figure.

        Returns
        -------
        self
            The display, with its ``axes_`` and ``figure_`` set.
        """
        heights = [3.0] + [1.1] * len(self.components_)
        if ax is None:
            ax = create_axes(
                9, sum(heights), nrows=len(heights), sharex=True, height_ratios=heights
            )
        self.axes_ = check_panel_axes(ax, len(heights))
        self.figure_ = self.axes_[0].figure.figure
        self._draw_forecast(self.axes_[0])
        for panel, name in zip(self.axes_[1:], self.components_, strict=True):
            panel.plot(self.table_["date"], self.components_[name], linewidth=0.9)
            title = f"{escape_label(name, 45)}: {self.unit_}"
            panel.set_title(title, loc="left", fontsize="medium")
        for panel in self.axes_:
            panel.axvline(self.end_, color="0.4", linewidth=0.8, linestyle="--")
            panel.spines[["top", "right"]].set_visible(False)
            set_date_ticks(panel)
        return self

    def _draw_forecast(self, ax: Any) -> None:
        table = self.table_
        is_future = table["date"] > self.end_
        past = {key: values[~is_future] for key, values in table.items()}
        future = {key: values[is_future] for key, values in table.items()}
        ax.plot(past["date"], past["prediction"], linewidth=0.9, label="fitted")
        ax.plot(future["date"], future["prediction"], linewidth=0.9, label="forecast")
        ax.fill_between(
            future["date"],
            future["lower"],
            future["upper"],
            color="C1",
            alpha=0.25,
            linewidth=0,
            label=f"{100 * self.coverage_:g}% interval",
        )
        if not np.isnan(table["actual"]).all():
            ax.plot(table["date"], table["actual"], "k.", markersize=2, label="actual")
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)


def _find_forecast_date(model: AdditiveModel) -> tuple[int, float]:
    """Return the column of the date, and the end of its training period in seconds."""
    if model.backtest is not None:
        return model.backtest["feature"], model.backtest["end"]
    kinds = model.features.schema.kinds
    if model.classes is not None or "date" not in kinds:
        raise ValueError("estimator must be a regression with a column of dates.")
    date = kinds.index("date")
    return date, model.feature_bounds[date, 1]


def _sum_components(
    model: AdditiveModel, date: int, contributions: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the sum of the terms of each component that has an effect."""
    features = model.features
    components = {"trend": np.zeros(len(contributions))}
    for index in model.find_nonzero_terms():
        term_features = model.terms[index].features
        parts = [
            j for j in term_features if j != date and features.get_column(j) == date
        ]
        if parts:
            name = features.names[parts[-1]]
        else:
            name = "trend" if date in term_features else OTHER_COLUMNS
        components[name] = components.get(name, 0) + contributions[:, index]
    return components
