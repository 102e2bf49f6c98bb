"""A plot of the result of ``noise_test``. It needs the ``plot`` extra."""

from typing import Any

import numpy as np

from skdigest._base.plotting import ResultDisplay, escape_label
from skdigest.model_selection._noise_test import NoiseResult


class NoiseDisplay(ResultDisplay[NoiseResult]):
    """The null distribution of the best score, with a marker for each candidate.

    Make one with ``from_result``.

    Parameters
    ----------
    result : NoiseResult
        What ``noise_test`` returned.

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
        beats_baselines = result.beats_baselines
        is_eligible = beats_baselines | ~beats_baselines.any()
        best = np.where(is_eligible, result.z, -np.inf).argmax()
        ax.hist(
            result.null_best,
            bins=40,
            color="0.7",
            label="the best candidate, labels shifted",
        )
        for mask, marker, label in (
            (beats_baselines, "|", "candidates"),
            (~beats_baselines, "x", "candidates that lose to a baseline"),
        ):
            if mask.any():
                z = result.z[mask]
                ax.plot(z, 0 * z, marker, markersize=14, clip_on=False, label=label)
        name = escape_label(result.candidate[best])
        p_value = result.corrected_p_value[best]
        if beats_baselines[best]:
            label = f"best: {name}, p = {p_value:.3f}"
            ax.axvline(result.z[best], color="C3", label=label)
        else:
            ax.set_title("No candidate beats the baselines", fontsize="medium")
        ax.set(xlabel="score, in standard deviations above the null mean", yticks=[])
        ax.legend(fontsize="small", framealpha=1, edgecolor="none")
