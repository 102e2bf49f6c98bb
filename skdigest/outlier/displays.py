"""A plot of a detector's scores. It needs the ``plot`` extra."""

from typing import Any, Self

import numpy as np

from skdigest._base.plotting import Display, check_displayable
from skdigest.outlier._base import BaseOutlierDetector

N_BINS = 40
COLORS = {
    "held-out training rows": "0.45",
    "rows of X": "tab:blue",
    "normal rows of X": "tab:blue",
    "known outliers": "tab:red",
}


class ScoreDisplay(Display):
    """Histograms of a detector's scores, with its threshold.

    Scores far below the threshold are counted in the leftmost bar. Make one with
    ``from_estimator``.

    Parameters
    ----------
    scores : dict of ndarray
        The scores of each histogram, by its name.
    threshold : float
        The score below which a row is flagged.

    Attributes
    ----------
    scores_, threshold_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdigest.outlier import MahalanobisOODDetector, ScoreDisplay
    >>> X, _ = load_iris(return_X_y=True)
    >>> detector = MahalanobisOODDetector(random_state=0).fit(X[:100])
    >>> list(ScoreDisplay.from_estimator(detector, X[100:]).scores_)
    ['held-out training rows', 'rows of X']
    """

    def __init__(self, scores: dict[str, np.ndarray], threshold: float) -> None:
        self.scores_ = scores
        self.threshold_ = threshold

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseOutlierDetector,
        X: Any = None,
        y: Any = None,
        *,
        ax: Any = None,
    ) -> Self:
        """Draw the distributions.

        Parameters
        ----------
        estimator : fitted detector
            The detector whose scores are drawn.
        X : table or images, default=None
            Rows to compare with those that set the threshold.
        y : array-like, default=None
            Rows with the detector's ``outlier_label`` are drawn separately.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        ScoreDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, BaseOutlierDetector, "a detector")
        scores = {"held-out training rows": estimator.calibration_scores_}
        if X is not None:
            new_scores = estimator.score_samples(X)
            is_normal = estimator._read_test_labels(len(new_scores), y).mask
            normal_name = "rows of X" if y is None else "normal rows of X"
            scores[normal_name] = new_scores[is_normal]
            scores["known outliers"] = new_scores[~is_normal]
        scores = {name: values for name, values in scores.items() if len(values)}
        return cls(scores, estimator.offset_).plot(ax)

    def _draw_axes(self, ax: Any) -> None:
        threshold = self.threshold_
        all_scores = np.concatenate(list(self.scores_.values()))
        high = max(all_scores.max(), threshold)
        normal_range = (high - threshold) or 1.0
        low = min(all_scores.min(), threshold - normal_range / 10)
        low = max(low, threshold - 3 * normal_range)

        # One edge lies on the threshold, so that no bin mixes both predictions.
        bin_width = (high - low) / N_BINS
        first_edge = np.floor((low - threshold) / bin_width)
        last_edge = np.floor((high - threshold) / bin_width) + 1
        edges = threshold + bin_width * np.arange(first_edge, last_edge + 1)
        for name, scores in self.scores_.items():
            fractions = np.histogram(scores.clip(low), edges)[0] / len(scores)
            flagged_fraction = np.mean(scores < threshold)
            ax.stairs(
                100 * fractions,
                edges,
                fill=True,
                alpha=0.5,
                color=COLORS.get(name),
                label=f"{name}: {flagged_fraction:.0%} of {len(scores):,} flagged",
            )
        ax.axvline(threshold, color="black", linestyle="--", label="threshold")

        note = ""
        if all_scores.min() < low:
            note = "; the leftmost bar holds all lower scores"
        ax.set_xlabel(f"score (higher is more normal{note})")
        ax.set_ylabel("% of rows")
        ax.spines[["top", "right"]].set_visible(False)
        ax.margins(y=0.45)
        ax.legend(frameon=False, loc="upper left", fontsize="small")
