"""Plots of the audits. They need the ``plot`` extra."""

from typing import Any, Self

import numpy as np

from skdigest._base.plotting import (
    Display,
    ResultDisplay,
    check_displayable,
    escape_label,
)
from skdigest.inspection._depth_ensemble import DIFFICULTY_GROUPS
from skdigest.inspection.dependencies import DependencyResult
from skdigest.inspection.depth import PredictionDepth
from skdigest.inspection.drift import DriftResult
from skdigest.inspection.saliency import SaliencyResult
from skdigest.inspection.transfer import TransferResult

# More would be illegible.
MAX_POINTS = 5000
MAX_FEATURES = 40
# Mean depths often tie, so points are moved randomly by up to this much.
JITTER = 0.15


class DepthDisplay(Display):
    """Rows by their two depths, in the colour of their label's quality.

    Up to 5,000 rows are drawn, jittered, with the lowest quality on top. Make one with
    ``from_estimator``.

    Parameters
    ----------
    depths : ndarray of shape (n_samples, 2)
        Each row's depth when trained on and when held out, in probes.
    label_quality : ndarray of shape (n_samples,)
        From 0, for a suspect label, to 1.
    n_probes : int
        The greatest possible depth.

    Attributes
    ----------
    depths_, label_quality_, n_probes_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(
        self, depths: np.ndarray, label_quality: np.ndarray, n_probes: int
    ) -> None:
        self.depths_ = depths
        self.label_quality_ = label_quality
        self.n_probes_ = n_probes

    @classmethod
    def from_estimator(cls, estimator: PredictionDepth, *, ax: Any = None) -> Self:
        """Draw the training rows.

        Parameters
        ----------
        estimator : fitted PredictionDepth
            The audit to draw.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        DepthDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, PredictionDepth, "a PredictionDepth")
        depths = np.c_[estimator.training_depth_, estimator.held_out_depth_]
        max_depth = estimator.n_probes_
        # A row in a group that is deep in training, but shallow, was never learned.
        is_in_deep_group = np.isin(estimator.group_, DIFFICULTY_GROUPS[1::2])
        is_unlearned = is_in_deep_group & (depths[:, 0] <= max_depth / 2)
        depths[is_unlearned, 0] = max_depth
        return cls(depths, estimator.label_quality_, max_depth).plot(ax)

    def _get_figure_size(self) -> tuple[float, float]:
        return 6.5, 5

    def _draw_axes(self, ax: Any) -> None:
        quality = self.label_quality_
        max_depth = self.n_probes_
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(quality))[:MAX_POINTS]
        rows = rows[np.argsort(-quality[rows])]
        depths = self.depths_[rows].T
        points = ax.scatter(
            *rng.uniform(depths - JITTER, depths + JITTER),
            c=quality[rows],
            s=9,
            vmin=0,
            vmax=1,
        )
        self.figure_.colorbar(points, ax=ax, label="label quality")
        ax.axvline(max_depth / 2, color="0.6", linewidth=0.8)
        ax.axhline(max_depth / 2, color="0.6", linewidth=0.8)
        for i, name in enumerate(DIFFICULTY_GROUPS):
            quadrant_row, quadrant_column = divmod(i, 2)
            ax.text(
                0.25 + quadrant_column / 2,
                0.02 + 0.95 * quadrant_row,
                name,
                ha="center",
                size="small",
                transform=ax.transAxes,
            )
        limits = (-0.6, max_depth + 0.6)
        ax.set(
            xlabel="depth when trained on; the most, if never learned",
            ylabel="depth when held out",
            xlim=limits,
            ylim=limits,
        )


class SaliencyDisplay(ResultDisplay[SaliencyResult]):
    """The similarity of saliency maps, as layers are randomised from the output down.

    Make one with ``from_result``.

    Parameters
    ----------
    result : SaliencyResult
        What ``saliency_sanity_check`` returned.

    Attributes
    ----------
    result_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def _draw_axes(self, ax: Any) -> None:
        result = self.result_
        for test in ("cascading", "independent"):
            ax.plot(result.similarity[result.test == test], marker="o", label=test)
        for value in result.similarity[result.test == "permuted labels"]:
            ax.axhline(value, color="C2", label="permuted labels")
        ax.axhline(result.threshold, color="black", linestyle="--", label="threshold")
        layers = result.layer[result.test == "cascading"]
        ax.set_xticks(
            range(len(layers)), map(escape_label, layers), rotation=30, ha="right"
        )
        ax.set(
            ylabel="rank correlation with the original",
            ylim=(min(result.similarity.min(), 0) - 0.05, 1.05),
        )
        ax.legend(frameon=False, fontsize="small")


class TransferDisplay(ResultDisplay[TransferResult]):
    """Accuracy against the size of the perturbation, under attack and under noise.

    Make one with ``from_result``.

    Parameters
    ----------
    result : TransferResult
        What ``adversarial_transfer`` returned.

    Attributes
    ----------
    result_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def _draw_axes(self, ax: Any) -> None:
        result = self.result_
        order = result.epsilon.argsort()
        for name in ("control", "attacked", "surrogates"):
            ax.plot(
                result.epsilon[order],
                getattr(result, name)[order],
                marker="o",
                label=name,
            )
        ax.set(xlabel="largest change, in standard deviations", ylabel="accuracy")
        ax.legend(frameon=False, fontsize="small")


class DependencyDisplay(ResultDisplay[DependencyResult]):
    """The score that is lost without each input, for the 40 largest losses.

    Make one with ``from_result``.

    Parameters
    ----------
    result : DependencyResult
        What ``feature_dependencies`` returned.

    Attributes
    ----------
    result_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def _get_figure_size(self) -> tuple[float, float]:
        return _compute_figure_size(self.result_)

    def _draw_axes(self, ax: Any) -> None:
        result = self.result_
        rows = result.loss.argsort()[-MAX_FEATURES:]
        indices = np.arange(len(rows))
        colors = np.where(result.removable[rows], "C1", "C0").tolist()
        ax.hlines(indices, result.low[rows], result.high[rows], colors=colors)
        ax.scatter(result.loss[rows], indices, c=colors, s=16)
        ax.axvline(result.tolerance, color="black", linestyle="--", linewidth=0.8)
        labels = []
        for i in rows:
            suffix = ", unstable" if result.unstable[i] else ""
            labels.append(
                f"{escape_label(result.feature[i])}: {result.kind[i]}{suffix}"
            )
        ax.set_yticks(indices, labels)
        ax.set(xlabel="loss of score; the line is the tolerance")


class DriftDisplay(ResultDisplay[DriftResult]):
    """The 40 largest stability indices, with what changed in each drifted column.

    Make one with ``from_result``.

    Parameters
    ----------
    result : DriftResult
        What ``feature_drift`` returned.

    Attributes
    ----------
    result_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def _get_figure_size(self) -> tuple[float, float]:
        return _compute_figure_size(self.result_)

    def _draw_axes(self, ax: Any) -> None:
        result = self.result_
        rows = result.stability_index.argsort()[-MAX_FEATURES:]
        indices = np.arange(len(rows))
        colors = np.where(result.drifted[rows], "C3", "0.7").tolist()
        bars = ax.barh(indices, result.stability_index[rows], color=colors)
        notes = [_describe_drift(result, i) if result.drifted[i] else "" for i in rows]
        ax.bar_label(bars, notes, padding=3, fontsize="small")
        ax.set_yticks(indices, [escape_label(result.feature[i]) for i in rows])
        ax.set_xlim(0, 1.7 * max(result.stability_index.max(), 0.1))
        x_label = "population stability index; red has drifted"
        if len(rows) < len(result.feature):
            x_label += f" ({len(rows)} of {len(result.feature)} columns)"
        ax.set_xlabel(x_label)
        ax.spines[["top", "right"]].set_visible(False)


def _compute_figure_size(result: DependencyResult | DriftResult) -> tuple[float, float]:
    return 7.5, 1.2 + 0.27 * min(len(result.feature), MAX_FEATURES)


def _describe_drift(result: DriftResult, column: int) -> str:
    """Return a label that lists a column's notable changes."""
    shift = result.shift[column]
    missing_before = result.missing_before[column]
    missing_now = result.missing_now[column]
    new_fraction = result.new_categories[column]
    notes = []
    if abs(shift) >= 0.05:
        notes.append(f"median {shift:+.1f} SD")
    if abs(missing_now - missing_before) >= 0.02:
        notes.append(f"missing {missing_before:.0%} to {missing_now:.0%}")
    if new_fraction >= 0.01:
        notes.append(f"{new_fraction:.0%} new")
    return ", ".join(notes)
