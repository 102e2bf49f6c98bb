"""Draw one term of a model on one matplotlib Axes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from skdigest._base.extras import import_extra
from skdigest._base.plotting import MAX_LABEL_LENGTH, escape_label
from skdigest.additive._losses import LOG_HAZARD_LINK
from skdigest.additive._model.bins import (
    MISSING_LABEL,
    convert_to_dates,
    find_special_bins,
)
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm
from skdigest.additive._model.text import rank_tokens
from skdigest.additive._response_axis import draw_response_axis, round_significant

# The half-width of a band in standard errors: Student's t at 97.5%, for the 7 degrees
# of freedom of eight bags.
BAND_ERRORS = 2.365
MAX_LEVELS_SHOWN = 16
MAX_TICKS = 6
MAX_DENSITY_BARS = 40
# A forecast is shown for this fraction of the training span.
FUTURE_FRACTION = 0.2
DENSITY_COLOR = "0.85"
# The height of the tallest density bar, as a fraction of the axes.
DENSITY_HEIGHT = 0.15
_FEATURE_UNITS = {
    "duration": " (seconds)",
    "time": " (seconds)",
    "season": ", day of year",
}
_SCORE_UNITS = {
    "identity": "effect on prediction",
    "log": "log of the mean",
    "logit": "log-odds",
    "softmax": "class score",
    LOG_HAZARD_LINK: "log hazard ratio",
}
_FACTOR_UNITS = {
    "logit": " (factor on the odds)",
    "log": " (factor)",
    LOG_HAZARD_LINK: " (hazard ratio)",
}


class ScoreSeries(NamedTuple):
    """One output's scores and band half-widths, by bin, and its colour."""

    scores: np.ndarray
    half_widths: np.ndarray
    color: str


@dataclass(frozen=True)
class TermPanel(ABC):
    """The plot of one term, for the outputs (class indices) in ``outputs``."""

    model: AdditiveModel
    term: ModelTerm
    outputs: Sequence[int]

    @abstractmethod
    def draw(self, ax: Any) -> None:
        """Draw the term on ``ax``."""

    def _list_series(self) -> list[ScoreSeries]:
        shape = (*self.term.weights.shape, self.model.n_outputs)
        scores = self.term.scores.reshape(shape)
        half_widths = BAND_ERRORS * self.term.errors.reshape(shape)
        return [
            ScoreSeries(scores[..., output], half_widths[..., output], f"C{output}")
            for output in self.outputs
        ]

    def _draw_dots(self, ax: Any, bins: np.ndarray) -> None:
        """Draw each output's score and band for ``bins``, from the bottom up."""
        all_series = self._list_series()
        for index, series in enumerate(all_series):
            y_offset = 0.6 * ((index + 0.5) / len(all_series) - 0.5)
            ax.errorbar(
                series.scores[bins],
                np.arange(len(bins)) + y_offset,
                xerr=series.half_widths[bins],
                fmt="o",
                color=series.color,
                markersize=4,
            )

    def _label_feature(self, feature: int, max_length: int = MAX_LABEL_LENGTH) -> str:
        features = self.model.features
        unit = _FEATURE_UNITS.get(features.get_kind(feature), "")
        return escape_label(features.names[feature], max_length) + unit

    def _label_off_axis_bins(self, axis: int, missing_label: str) -> dict[int, str]:
        """Return labels by bin index for missing and special values."""
        special_bins = find_special_bins(
            self.model.special_values, self.term.features[axis], self.term.edges[axis]
        )
        labels = {index: f"{value:.12g}" for index, value in special_bins.items()}
        return {0: missing_label} | labels

    def _has_ordered_levels(self, feature: int) -> bool:
        features = self.model.features
        is_weekday = features.get_kind(feature) == "weekday"
        return is_weekday or "ordered" in features.get_format(feature)

    def _is_date(self, feature: int) -> bool:
        return self.model.features.get_kind(feature) == "date"

    def _find_future_bins(self, axis: int) -> np.ndarray:
        """Return a date's first bins after training, which hold its forecast."""
        feature = self.term.features[axis]
        if not self._is_date(feature):
            return np.zeros(0, int)
        low, high = self.model.feature_bounds[feature]
        distances = self.term.edges[axis] - high
        is_shown = (distances > 0) & (distances < FUTURE_FRACTION * (high - low))
        return np.flatnonzero(is_shown) + 2

    def _style_main_effect(self, ax: Any) -> None:
        ax.spines[["top", "right"]].set_visible(False)
        title = self._label_feature(self.term.features[0], max_length=45)
        ax.set_title(title, loc="left", fontweight="bold")


class CurvePanel(TermPanel):
    """A numeric main effect as a step curve, above the density of the training rows."""

    def draw(self, ax: Any) -> None:
        self._style_main_effect(ax)
        (feature,) = self.term.features
        (edges,) = self.term.edges
        off_axis_labels = self._label_off_axis_bins(0, missing_label="missing")
        weights = self.term.weights.copy()
        weights[list(off_axis_labels)] = 0

        low, high = self.model.feature_bounds[feature]
        future_bins = self._find_future_bins(0)
        if len(future_bins):
            ax.axvline(
                self._convert_x(high), color="0.4", linewidth=0.8, linestyle="--"
            )
            high += FUTURE_FRACTION * (high - low)
        x = np.concatenate([[low], edges, [high]]).clip(low, high)
        cdf = np.cumsum([0, *weights[1:]]) / (weights.sum() or 1)
        # A few outliers must not compress the range of all other rows.
        inner_range = np.interp([0.002, 0.998], cdf, x)
        span = np.ptp(inner_range) or abs(low) or 1.0
        low = max(low, inner_range[0] - span / 4)
        high = min(high, inner_range[1] + span / 4)
        x = x.clip(low, high)
        # The bin drawn from each x. Bins beyond the view must not stretch the y axis.
        first_bin, last_bin = 1 + edges.searchsorted([low, high])
        step_bins = np.arange(1, len(x) + 1).clip(first_bin, last_bin)
        step_bins[np.isin(step_bins, list(off_axis_labels))] -= 1

        # Missing and special values are markers to the left of the curve.
        marker_bins = [index for index in off_axis_labels if self.term.weights[index]]
        marker_x = low - span * (0.14 + 0.08 * np.arange(len(marker_bins)))
        self._draw_density(ax, x, cdf, weights[1:], low, high)
        for series in self._list_series():
            self._draw_steps(ax, x, step_bins, series)
            ax.errorbar(
                self._convert_x(marker_x),
                series.scores[marker_bins],
                series.half_widths[marker_bins],
                fmt="D",
                color=series.color,
                markersize=4,
            )
        for index, position in zip(marker_bins, self._convert_x(marker_x), strict=True):
            self._annotate_marker(ax, index, position, off_axis_labels[index])

        ax.axhline(0, color="0.6", linewidth=0.6, zorder=0)
        bottom, top = ax.get_ylim()
        ax.set_ylim(bottom - DENSITY_HEIGHT * (top - bottom), top)
        ax.set_ylabel(get_score_unit(self.model))
        draw_response_axis(self.model, ax, "right")
        self._set_x_ticks(ax, low, high, span)

    def _convert_x(self, codes: np.ndarray) -> np.ndarray:
        if self._is_date(self.term.features[0]):
            return convert_to_dates(codes)
        return codes

    def _draw_density(
        self,
        ax: Any,
        x: np.ndarray,
        cdf: np.ndarray,
        bin_weights: np.ndarray,
        low: float,
        high: float,
    ) -> None:
        bar_edges = x
        heights = bin_weights
        if len(heights) > MAX_DENSITY_BARS:
            bar_edges = np.linspace(low, high, MAX_DENSITY_BARS + 1)
            heights = np.diff([0, *np.interp(bar_edges[1:-1], x, cdf), 1])
        ax.fill_between(
            self._convert_x(bar_edges),
            DENSITY_HEIGHT * np.append(heights, 0) / (heights.max() or 1),
            step="post",
            color=DENSITY_COLOR,
            linewidth=0,
            transform=ax.get_xaxis_transform(),
        )

    def _draw_steps(
        self, ax: Any, x: np.ndarray, bins: np.ndarray, series: ScoreSeries
    ) -> None:
        x = self._convert_x(x)
        y = series.scores[bins]
        half_widths = series.half_widths[bins]
        ax.fill_between(
            x,
            y - half_widths,
            y + half_widths,
            step="post",
            color=series.color,
            alpha=0.2,
            linewidth=0,
        )
        ax.step(x, y, where="post", color=series.color, linewidth=1.4)

    def _annotate_marker(self, ax: Any, bin_index: int, x: Any, label: str) -> None:
        """Write a marker's label and frequency at the opposite end of the y axis."""
        frequency = self.term.weights[bin_index] / self.term.weights.sum()
        is_low = self._list_series()[0].scores[bin_index] < np.mean(ax.get_ylim())
        ax.annotate(
            f"{label} ({frequency:.1%})",
            (x, 0.98 if is_low else 0.02),
            xycoords=ax.get_xaxis_transform(),
            ha="center",
            va="top" if is_low else "bottom",
            rotation=90,
            fontsize="x-small",
        )

    def _set_x_ticks(self, ax: Any, low: float, high: float, span: float) -> None:
        if self._is_date(self.term.features[0]):
            set_date_ticks(ax)
            return
        ticker = import_extra("matplotlib.ticker", "plot")
        ticks = ticker.MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
        # No ticks under the markers, whose x positions are arbitrary.
        ax.set_xticks(ticks[(low - span / 20 <= ticks) & (ticks <= high)])
        ax.ticklabel_format(axis="x", scilimits=(-3, 6))


class CategoryPanel(TermPanel):
    """A categorical main effect, with a dot for each of its most frequent levels."""

    def draw(self, ax: Any) -> None:
        self._style_main_effect(ax)
        weights = self.term.weights
        all_series = self._list_series()
        bins = _find_most_frequent_bins(weights)
        if self._has_ordered_levels(self.term.features[0]):
            bins = bins[np.argsort(-bins)]
        else:
            bins = bins[np.argsort(all_series[0].scores[bins])]
        y = np.arange(len(bins))
        frequencies = weights[bins] / weights.sum()
        ax.barh(
            y,
            DENSITY_HEIGHT * frequencies / frequencies.max(),
            color=DENSITY_COLOR,
            transform=ax.get_yaxis_transform(),
        )
        self._draw_dots(ax, bins)
        labels = _label_levels(self.model, self.term, axis=0)
        tick_labels = [escape_label(labels[index]) for index in bins]
        ax.set_yticks(y, tick_labels, fontsize="small")
        ax.axvline(0, color="0.6", linewidth=0.6, zorder=0)
        left, right = ax.get_xlim()
        ax.set_xlim(left - DENSITY_HEIGHT * (right - left), right)
        ax.set_xlabel(get_score_unit(self.model) + _describe_truncation(bins, weights))
        ax.locator_params(axis="x", nbins=5)
        draw_response_axis(self.model, ax, "top")


class TextPanel(TermPanel):
    """The tokens that matter most, each with its score and its fraction of the rows."""

    def draw(self, ax: Any) -> None:
        self._style_main_effect(ax)
        all_series = self._list_series()
        bins = self._select_bins(np.column_stack([item.scores for item in all_series]))
        y = np.arange(len(bins))
        self._draw_dots(ax, bins)
        tokens = self.model.label_bins(self.term.features[0], self.term.edges[0])
        fractions = self.term.weights / self.term.weights[-1]
        labels = [f"{escape_label(tokens[i])} ({fractions[i]:.1%})" for i in bins]
        ax.set_yticks(y, labels, fontsize="small")
        ax.axvline(0, color="0.6", linewidth=0.6, zorder=0)
        ax.set_xlabel(
            f"{get_score_unit(self.model)} × √(tokens in the text)\n"  # noqa: RUF001
            f"{len(bins)} of {np.count_nonzero(fractions[:-1]):,} tokens"
        )
        ax.locator_params(axis="x", nbins=5)

    def _select_bins(self, scores: np.ndarray) -> np.ndarray:
        """Return the leading tokens of each sign or class, from the bottom up."""
        if scores.shape[1] == 1:
            scores = np.hstack([-scores, scores])
        scores = scores[:-1].clip(0)
        weights = self.term.weights[:-1]
        bins: list[int] = []
        for column in scores.T:
            top = rank_tokens(column, weights)[: MAX_LEVELS_SHOWN // scores.shape[1]]
            bins += top[column[top] > 0].tolist()
        distinct_bins = np.array(list(dict.fromkeys(bins)), int)
        if len(self.outputs) > 1:
            return distinct_bins[::-1]
        signed_scores = self._list_series()[0].scores[distinct_bins]
        return np.asarray(distinct_bins[np.argsort(signed_scores)])


class HeatMapPanel(TermPanel):
    """One output of a pair, as a heat map with equally wide bins."""

    def draw(self, ax: Any) -> None:
        x_bins, x_window = self._lay_out_axis(ax.xaxis, axis=0)
        y_bins, y_window = self._lay_out_axis(ax.yaxis, axis=1)
        cells = np.ix_(x_bins, y_bins)
        (series,) = self._list_series()
        # Scores far from every training row are extrapolated, and are left blank.
        has_support = maximum_filter(self.term.weights[cells], (x_window, y_window)) > 0
        has_support |= np.isin(x_bins, self._find_future_bins(0))[:, None]
        has_support |= np.isin(y_bins, self._find_future_bins(1))
        scores = np.ma.array(series.scores[cells], mask=~has_support).T
        # The rounding error of a pair without effect must not fill the colour scale.
        min_limit = 1e-6 * self.model.term_importances.max()
        limit = max(np.abs(scores).max(), min_limit) or 1
        mesh = ax.pcolormesh(
            scores, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True
        )
        ax.set_facecolor(DENSITY_COLOR)
        self._draw_colorbar(ax, mesh)

        title = " & ".join(
            self._label_feature(feature, max_length=20)
            for feature in self.term.features
        )
        if self.model.is_multiclass:
            label = self.model.get_classes()[self.outputs[0]]
            title += f"\nclass {escape_label(label)}"
        ax.set_title(title, loc="left", fontweight="bold")

    def _lay_out_axis(self, plot_axis: Any, axis: int) -> tuple[np.ndarray, int]:
        """Label an axis; return its bins, and the window in which rows support one."""
        feature = self.term.features[axis]
        marginal_weights = self.term.weights.sum(axis=1 - axis)
        labels = _label_levels(self.model, self.term, axis)
        if labels:
            bins = _find_most_frequent_bins(marginal_weights)
            if self._has_ordered_levels(feature):
                bins = np.sort(bins)
            ticks = {
                position + 0.5: escape_label(labels[index], 16)
                for position, index in enumerate(bins)
            }
            window = 1
        else:
            bins = np.flatnonzero(marginal_weights)
            ticks = self._choose_numeric_ticks(axis, bins)
            if len(future_bins := self._find_future_bins(axis)):
                # The last of these bins stands for the forecast, in a wide cell.
                width = len(bins) // 5 + 1
                ticks = {tick: ticks[tick] for tick in ticks if tick < 0.95 * len(bins)}
                ticks[len(bins) + width / 2] = "forecast"
                bins = np.append(bins, [future_bins[-1]] * width)
            window = 1 + 2 * (len(self.term.edges[axis]) // 16)

        text_width = max(map(len, ticks.values()), default=0) * len(ticks)
        style = {}
        if plot_axis.axis_name == "x" and text_width >= 30:
            style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        plot_axis.set_ticks(
            list(ticks), list(ticks.values()), fontsize="small", **style
        )
        truncation = _describe_truncation(bins, marginal_weights)
        plot_axis.set_label_text(self._label_feature(feature) + truncation)
        return bins, window

    def _choose_numeric_ticks(self, axis: int, bins: np.ndarray) -> dict[float, str]:
        """Return labels by position: the centres of off-axis bins, then some edges."""
        off_axis_labels = self._label_off_axis_bins(axis, MISSING_LABEL)
        candidates = {
            position + 0.5: off_axis_labels[index]
            for position, index in enumerate(bins)
            if index in off_axis_labels
        }
        for position, (index, next_index) in enumerate(pairwise(bins), start=1):
            if index in off_axis_labels or next_index in off_axis_labels:
                continue
            edge = self.term.edges[axis][index - 1]
            if self._is_date(self.term.features[axis]):
                candidates[position] = str(convert_to_dates(edge))[:10]
            else:
                candidates[position] = f"{round_significant(edge, 4):,.10g}"
        ticks: dict[float, str] = {}
        for tick, label in candidates.items():
            is_center = tick % 1 != 0
            max_ticks = 2 * MAX_LEVELS_SHOWN if is_center else MAX_TICKS
            if all(abs(tick - other) >= len(bins) / max_ticks for other in ticks):
                ticks[tick] = label
        return ticks

    def _draw_colorbar(self, ax: Any, mesh: Any) -> None:
        label = get_score_unit(self.model)
        formatter = None
        if self.model.link in _FACTOR_UNITS:
            label += _FACTOR_UNITS[self.model.link]
            formatter = import_extra("matplotlib.ticker", "plot").FuncFormatter(
                lambda score, _: f"{score:.3g} (\u00d7{np.exp(score):.3g})"
            )
        ax.figure.colorbar(mesh, ax=ax, label=label, format=formatter)


def create_panels(
    model: AdditiveModel, term_index: int, outputs: Sequence[int]
) -> list[TermPanel]:
    """Return one panel for a main effect, or one per output for a pair."""
    term = model.terms[term_index]
    if term.is_pair:
        return [HeatMapPanel(model, term, [output]) for output in outputs]
    if term_index in model.text_terms.values():
        return [TextPanel(model, term, outputs)]
    if _label_levels(model, term, axis=0):
        return [CategoryPanel(model, term, outputs)]
    return [CurvePanel(model, term, outputs)]


def get_score_unit(model: AdditiveModel) -> str:
    """Return the axis label of the model's raw score."""
    return _SCORE_UNITS[model.link]


def set_date_ticks(ax: Any) -> None:
    """Give the x axis a few short labels of dates."""
    dates = import_extra("matplotlib.dates", "plot")
    locator = dates.AutoDateLocator(minticks=2, maxticks=7)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def draw_class_legend(figure: Any, classes: np.ndarray, location: str) -> None:
    """Add a legend of the classes' colours to a figure."""
    lines = import_extra("matplotlib.lines", "plot")
    figure.legend(
        [lines.Line2D([], [], color=f"C{output}") for output in range(len(classes))],
        list(map(escape_label, classes)),
        loc=location,
        ncols=min(len(classes), 5),
        frameon=False,
    )


def _label_levels(model: AdditiveModel, term: ModelTerm, axis: int) -> list[str]:
    """Return the bin labels of a categorical or 0/1 feature, or else an empty list."""
    feature = term.features[axis]
    edges = term.edges[axis]
    if model.features.get_kind(feature) in ("category", "weekday"):
        return model.label_bins(feature, edges)
    if edges.tolist() == [0.5] and model.feature_bounds[feature].tolist() == [0, 1]:
        return [MISSING_LABEL, "0", "1"]
    return []


def _describe_truncation(shown_bins: np.ndarray, weights: np.ndarray) -> str:
    """Return a suffix for an axis label if bins with training rows are omitted."""
    n_levels = int(np.count_nonzero(weights))
    if n_levels <= len(shown_bins):
        return ""
    return f" ({len(shown_bins)} commonest of {n_levels:,})"


def _find_most_frequent_bins(weights: np.ndarray) -> np.ndarray:
    order = np.argsort(-weights, kind="stable")[:MAX_LEVELS_SHOWN]
    return order[weights[order] > 0]
