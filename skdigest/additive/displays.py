"""Plots of a fitted GA2M. They need the ``plot`` extra."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from skdigest._base.extras import import_extra
from skdigest._base.parameters import IntegerRange, check_parameters
from skdigest._base.plotting import (
    Display,
    check_displayable,
    check_panel_axes,
    escape_label,
)
from skdigest._inputs import WEEKDAYS, is_missing_value
from skdigest.additive._model.bins import convert_to_dates
from skdigest.additive._model.explanations import build_term_table
from skdigest.additive._model.model import AdditiveModel, TermKey
from skdigest.additive._panels import (
    TermPanel,
    create_panels,
    draw_class_legend,
    get_score_unit,
)
from skdigest.additive._target import check_offset
from skdigest.additive.ga2m import GA2M

N_DEFAULT_TERMS = 6
MAX_CLASSES_SHOWN = 10


class ShapeDisplay:
    """What a GA2M's terms have learned: curves, categories, words and heat maps.

    Bands span ±2.4 jackknife standard errors. They show how much a score depends on
    the sample, and are not confidence intervals: they ignore the bias of shrinkage.
    Grey bars show the distribution of the training rows. Create a display with
    ``from_estimator``.

    Parameters
    ----------
    estimator : fitted GA2M
        The model. Fitting it again does not change the display.
    terms : list of terms
        The terms to draw, by name, index or tuple of features.
    label : class label, default=None
        With more than two classes, the one to show; by default all.

    Attributes
    ----------
    tables_ : dict
        By name, each term's lookup table, as ``term_table`` gives it.
    axes_ : ndarray of matplotlib Axes
        The panels that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skdigest.additive import GA2MRegressor, ShapeDisplay
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = GA2MRegressor(random_state=0).fit(X, y)
    >>> len(ShapeDisplay.from_estimator(model, ["bmi", "bp"]).axes_)
    2
    """

    def __init__(
        self, estimator: GA2M, terms: Sequence[TermKey], label: Any = None
    ) -> None:
        model = AdditiveModel.from_state(vars(estimator))
        outputs = _select_outputs(model, label)
        self._model = model
        self._panels: list[TermPanel] = []
        self.tables_ = {}
        for index in map(model.find_term, terms):
            self._panels += create_panels(model, index, outputs)
            self.tables_[model.term_names[index]] = build_term_table(model, index)
        if not self._panels:
            raise ValueError("There are no terms to draw.")

    @classmethod
    def from_estimator(
        cls,
        estimator: GA2M,
        terms: TermKey | Sequence[TermKey] | None = None,
        *,
        label: Any = None,
        n_cols: int = 3,
        ax: Any = None,
    ) -> Self:
        """Draw one panel for each term.

        Parameters
        ----------
        estimator : fitted GA2M
            The model to draw.
        terms : term or list of terms, default=None
            Names, indices or tuples of features; by default the six most important.
        label : class label, default=None
            With more than two classes, the one to show. By default curves are drawn for
            all classes, and a pair gets a panel for each.
        n_cols : int, default=3
            The number of panels in each row of a new figure.
        ax : matplotlib Axes or list of Axes, default=None
            One for each panel; by default a new figure.

        Returns
        -------
        ShapeDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, GA2M, "a GA2M")
        term_keys: Sequence[TermKey]
        if terms is None:
            ranking = _rank_by_importance(estimator.term_importances_)
            term_keys = ranking[:N_DEFAULT_TERMS].tolist()
        elif isinstance(terms, str | tuple | int | np.integer):
            term_keys = [terms]
        else:
            term_keys = terms
        return cls(estimator, term_keys, label).plot(ax, n_cols=n_cols)

    def plot(self, ax: Any = None, *, n_cols: int = 3) -> Self:
        """Draw the stored data, without computing anything again.

        Parameters
        ----------
        ax : matplotlib Axes or a list of them, default=None
            One for each panel; by default they are in a new figure.
        n_cols : int, default=3
            The number of panels in each row of a new figure.

        Returns
        -------
        self
            The display, with its ``axes_`` and ``figure_`` set.
        """
        check_parameters(
            "ShapeDisplay", {"n_cols": n_cols}, {"n_cols": IntegerRange(1)}
        )
        if ax is None:
            self.axes_ = _create_axes_grid(len(self._panels), n_cols)
        else:
            self.axes_ = check_panel_axes(ax, len(self._panels))
        self.figure_ = self.axes_[0].figure.figure
        for panel, panel_axes in zip(self._panels, self.axes_, strict=True):
            panel.draw(panel_axes)
        if any(len(panel.outputs) > 1 for panel in self._panels):
            location = "outside upper center" if ax is None else "upper center"
            draw_class_legend(self.figure_, self._model.get_classes(), location)
        return self


class ContributionDisplay(Display):
    """How a GA2M's terms add up to one row's score, or how much each matters overall.

    Create one with ``from_estimator``.

    Parameters
    ----------
    labels : list of str
        The names of the bars, from top to bottom.
    values : ndarray of shape (n_bars,)
        Their lengths, in the units of the model's raw score.
    start : float or None
        Where a waterfall begins; None for importances.
    title, unit : str
        The title of the plot and the label of its axis.

    Attributes
    ----------
    labels_, values_, start_, title_, unit_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skdigest.additive import ContributionDisplay, GA2MRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = GA2MRegressor(random_state=0).fit(X, y)
    >>> display = ContributionDisplay.from_estimator(model, X[:1])
    >>> bool(abs(model.intercept_ + display.values_.sum() - model.predict(X)[0]) < 1e-9)
    True
    """

    def __init__(
        self,
        labels: list[str],
        values: np.ndarray,
        start: float | None,
        title: str,
        unit: str,
    ) -> None:
        self.labels_ = labels
        self.values_ = values
        self.start_ = start
        self.title_ = title
        self.unit_ = unit

    @classmethod
    def from_estimator(
        cls,
        estimator: GA2M,
        X: Any = None,
        *,
        label: Any = None,
        max_terms: int = 12,
        ax: Any = None,
    ) -> Self:
        """Draw a row's waterfall or, without ``X``, the terms' importances.

        Parameters
        ----------
        estimator : fitted GA2M
            The model to explain.
        X : table of one row, default=None
            The row to explain.
        label : class label, default=None
            With more than two classes, the one whose score is explained; by default the
            predicted one.
        max_terms : int, default=12
            A waterfall sums the remaining terms into one bar.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        ContributionDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, GA2M, "a GA2M")
        model = AdditiveModel.from_state(vars(estimator))
        if X is None:
            return cls._from_importances(model, max_terms).plot(ax)
        contributions = estimator.contributions(X)
        if len(contributions) != 1:
            raise ValueError(
                f"A waterfall explains one row, but X has {len(contributions)}."
            )
        row = {name: values[0] for name, values in estimator.feature_table(X).items()}
        return cls._from_row(model, row, contributions[0], label, max_terms).plot(ax)

    @classmethod
    def _from_importances(cls, model: AdditiveModel, max_terms: int) -> Self:
        term_indices = _rank_by_importance(model.term_importances)[:max_terms]
        return cls(
            labels=[model.term_names[index] for index in term_indices],
            values=model.term_importances[term_indices],
            start=None,
            title="Importance of the terms",
            unit=f"mean absolute contribution ({get_score_unit(model)})",
        )

    @classmethod
    def _from_row(
        cls,
        model: AdditiveModel,
        row: Mapping[str, Any],
        contributions: np.ndarray,
        label: Any,
        max_terms: int,
    ) -> Self:
        """Build the waterfall of a row's feature values and term contributions."""
        start = model.intercept
        origin = "intercept"
        if model.fixed_columns.offset is not None:
            offset_name = model.features.names[model.fixed_columns.offset]
            start = start + check_offset(row[offset_name])
            origin = "intercept and offset"

        output = 0
        sign = 1
        unit = get_score_unit(model).removeprefix("effect on ")
        if model.is_multiclass and label is None:
            label = model.get_classes()[(start + contributions.sum(axis=0)).argmax()]
        if model.classes is not None or label is not None:
            class_index = model.find_class(label)
            unit += f" of {escape_label(model.get_classes()[class_index])}"
            if model.is_multiclass:
                output = class_index
                start = start[class_index]
                contributions = contributions[:, class_index]
            elif class_index == 0:
                sign = -1
                start = -start
                contributions = -contributions

        term_indices = np.array(model.find_nonzero_terms(), int)
        term_indices = term_indices[np.argsort(-np.abs(contributions[term_indices]))]
        shown_terms = term_indices[:max_terms]
        other_terms = term_indices[max_terms:]
        directions = sign * np.sign(contributions)
        labels = [
            _label_contribution(model, index, row, output, directions[index])
            for index in shown_terms
        ]
        values = contributions[shown_terms]
        if len(other_terms):
            labels.append(f"{len(other_terms)} other terms")
            values = np.append(values, contributions[other_terms].sum())
        title = f"From the {origin} {start:.4g} to {start + contributions.sum():.4g}"
        return cls(labels, values, float(start), title, unit)

    def _get_figure_size(self) -> tuple[float, float]:
        return 8, 1.4 + 0.3 * len(self.labels_)

    def _draw_axes(self, ax: Any) -> None:
        positions = np.arange(len(self.labels_))
        if self.start_ is None:
            ax.barh(positions, self.values_)
        else:
            self._draw_waterfall(ax, positions, self.start_)
        ax.set_yticks(positions, [escape_label(label, 55) for label in self.labels_])
        ax.yaxis.set_inverted(True)
        ax.set_xlabel(self.unit_)
        ax.set_title(self.title_, loc="left", fontweight="bold")
        ax.spines[["top", "right"]].set_visible(False)

    def _draw_waterfall(self, ax: Any, positions: np.ndarray, start: float) -> None:
        values = self.values_
        totals = start + np.cumsum(values)
        colors = np.where(values > 0, "tab:red", "tab:blue")
        bars = ax.barh(positions, values, left=totals - values, color=colors)
        bar_labels = [f"{value:+.3g}" for value in values]
        ax.bar_label(bars, bar_labels, padding=3, fontsize="small")
        ax.vlines(totals[:-1], positions[:-1], positions[1:], "0.4", linewidth=0.6)
        ax.axvline(start, color="0.6", linewidth=0.8, linestyle="--", zorder=0)
        ax.use_sticky_edges = False
        ax.margins(x=0.15, y=0.02)


def _rank_by_importance(importances: np.ndarray) -> np.ndarray:
    """Return the indices of the nonzero importances, from the largest."""
    return np.argsort(-importances)[: np.count_nonzero(importances)]


def _label_contribution(
    model: AdditiveModel,
    term_index: int,
    row: Mapping[str, Any],
    output: int,
    direction: float,
) -> str:
    """Return a term's name and, for a main effect, the row's value.

    For text, that is the tokens that move ``output`` most in ``direction``.
    """
    term = model.terms[term_index]
    name = model.term_names[term_index]
    if term.is_pair:
        return name
    value = row[name]
    kind = model.features.get_kind(term.features[0])
    if is_missing_value(value):
        return f"{name} is missing"
    if term.features[0] in model.text_scorers:
        scorer = model.text_scorers[term.features[0]]
        (tokens,) = scorer.list_top_tokens([value], output, direction)
        return f"{name}: {tokens}" if tokens else name
    if kind == "category":
        return f"{name} = {value}"
    if kind == "weekday":
        return f"{name} = {WEEKDAYS[int(value)]}"
    if kind == "date":
        return f"{name} = {np.datetime_as_string(convert_to_dates(value), unit='auto')}"
    return f"{name} = {value:.6g}"


def _select_outputs(model: AdditiveModel, label: Any) -> Sequence[int]:
    """Return the indices of the outputs to draw for ``label``."""
    if not model.is_multiclass:
        if label is not None and model.find_class(label) != 1:
            raise ValueError(
                "With two classes the terms are the log-odds of "
                f"{model.get_classes()[1]!r}. Omit label."
            )
        return [0]
    if label is not None:
        return [model.find_class(label)]
    if model.n_outputs > MAX_CLASSES_SHOWN:
        raise ValueError(f"{model.n_outputs} classes are too many to show; pass label.")
    return range(model.n_outputs)


def _create_axes_grid(n_panels: int, n_cols: int) -> np.ndarray:
    n_cols = min(n_cols, n_panels)
    n_rows = math.ceil(n_panels / n_cols)
    pyplot = import_extra("matplotlib.pyplot", "plot")
    figure = pyplot.figure(figsize=(4.4 * n_cols, 3.5 * n_rows), layout="constrained")
    # In a subfigure, one panel's long labels do not narrow its whole column.
    subfigures = figure.subfigures(n_rows, n_cols, squeeze=False).flat[:n_panels]
    return np.array([subfigure.add_subplot() for subfigure in subfigures])
