"""Plots of the PIP loss and of the eigenvalues. They need the ``plot`` extra."""

from typing import Any, Self

import numpy as np

from skdigest._base.parameters import RealRange, check_parameters
from skdigest._base.plotting import Display, check_displayable
from skdigest._base.serialization import from_fitted_attributes
from skdigest.decomposition._pip.dimension import DimensionSelection
from skdigest.decomposition._pip.spectrum import compute_noise_edges
from skdigest.decomposition.pip_selector import PIPDimensionSelector

# A linear axis would hide the noise below an eigenvalue this many times as large.
MAX_LINEAR_RATIO = 30


class PIPLossDisplay(Display):
    """The PIP loss by dimension, with the range of dimensions near the minimum.

    Make one with ``from_estimator``.

    Parameters
    ----------
    losses : ndarray of shape (n_dimensions,)
        The loss with 1, 2, … dimensions.
    n_components : int
        The selected dimension.
    tolerance : float
        The fraction by which a loss in the range may exceed the minimum.

    Attributes
    ----------
    losses_, n_components_, tolerance_
        The data, as above.
    range_ : tuple of int
        The first and the last dimension within the tolerance.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdigest.decomposition import PIPDimensionSelector, PIPLossDisplay
    >>> selector = PIPDimensionSelector().fit(load_digits().data)
    >>> low, high = PIPLossDisplay.from_estimator(selector).range_
    >>> low <= selector.n_components_ <= high
    True
    """

    def __init__(self, losses: np.ndarray, n_components: int, tolerance: float) -> None:
        self.losses_ = losses
        self.n_components_ = n_components
        self.tolerance_ = tolerance
        dimensions = np.flatnonzero(losses <= (1 + tolerance) * losses.min()) + 1
        self.range_ = (int(dimensions[0]), int(dimensions[-1]))

    @classmethod
    def from_estimator(
        cls, estimator: PIPDimensionSelector, *, tolerance: float = 0.05, ax: Any = None
    ) -> Self:
        """Draw the curve.

        Parameters
        ----------
        estimator : fitted PIPDimensionSelector
            The selector whose loss is drawn.
        tolerance : float, default=0.05
            The fraction by which a loss in the range may exceed the minimum.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        PIPLossDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, PIPDimensionSelector, "a PIPDimensionSelector")
        check_parameters(
            cls.__name__,
            {"tolerance": tolerance},
            {"tolerance": RealRange(0, brackets="[)")},
        )
        return cls(estimator.pip_loss_, estimator.n_components_, tolerance).plot(ax)

    def _draw_axes(self, ax: Any) -> None:
        losses = self.losses_
        selected = self.n_components_
        low, high = self.range_
        shown = losses[: max(3 * high, 2 * selected, 10)]
        marker = "." if len(shown) < 60 else ""
        ax.plot(np.arange(len(shown)) + 1, shown, marker=marker)
        label = f"within {100 * self.tolerance_:g}% of the least loss: {low} to {high}"
        ax.axvspan(low - 0.5, high + 0.5, alpha=0.15, label=label)
        ax.axvline(selected, color="black", linestyle="--", label=f"chosen: {selected}")
        ax.set(xlabel="dimensions", ylabel="PIP loss")
        ax.set_ylim(0, min(1.1 * shown.max(), 4 * losses.min() + shown[-1]))
        _format_axes(ax)


class ScreeDisplay(Display):
    """The eigenvalues in descending order, against the largest that noise would give.

    They are in units of a column's noise variance, so those of noise are about 1. Make
    one with ``from_estimator``.

    Parameters
    ----------
    eigenvalues : ndarray of shape (n_dimensions,)
        The eigenvalues of the scaled covariance matrix.
    noise_bounds : ndarray of shape (n_dimensions,)
        What each eigenvalue rarely exceeds, if only the earlier ones are signal.
    n_factors : int
        The selected dimension.

    Attributes
    ----------
    eigenvalues_, noise_bounds_, n_factors_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skdigest.decomposition import PIPDimensionSelector, ScreeDisplay
    >>> selector = PIPDimensionSelector().fit(load_wine().data)
    >>> display = ScreeDisplay.from_estimator(selector)
    >>> bool(display.eigenvalues_[0] > display.noise_bounds_[0])
    True
    """

    def __init__(
        self, eigenvalues: np.ndarray, noise_bounds: np.ndarray, n_factors: int
    ) -> None:
        self.eigenvalues_ = eigenvalues
        self.noise_bounds_ = noise_bounds
        self.n_factors_ = n_factors

    @classmethod
    def from_estimator(cls, estimator: PIPDimensionSelector, *, ax: Any = None) -> Self:
        """Draw the scree plot.

        Parameters
        ----------
        estimator : fitted PIPDimensionSelector
            The selector whose eigenvalues are drawn.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        ScreeDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, PIPDimensionSelector, "a PIPDimensionSelector")
        selection = from_fitted_attributes(DimensionSelection, vars(estimator))
        n_rows, n_columns = selection.shape
        eigenvalues = (selection.singular_values / selection.noise_level) ** 2 / n_rows
        noise_bounds = compute_noise_edges(n_rows, n_columns, is_lenient=True) / n_rows
        return cls(eigenvalues, noise_bounds, selection.n_factors).plot(ax)

    def _draw_axes(self, ax: Any) -> None:
        n_factors = self.n_factors_
        shown = self.eigenvalues_[: max(3 * n_factors, 15)]
        ranks = np.arange(len(shown)) + 1
        marker = "o" if len(shown) < 60 else ""
        ax.plot(ranks, shown, marker=marker, markersize=4, label="data")
        bounds = self.noise_bounds_[: len(shown)]
        ax.plot(ranks, bounds, color="tab:red", label="noise")
        label = f"selected: {n_factors}" if n_factors else "selected: none, only noise"
        ax.axvline(n_factors + 0.5, color="black", linestyle="--", label=label)
        ax.set(xlabel="factor", ylabel="eigenvalue / noise variance")
        if np.nanmax(shown, initial=0) > MAX_LINEAR_RATIO * bounds[0]:
            ax.set_yscale("log")
        else:
            ax.set_ylim(bottom=0)
        _format_axes(ax)


def _format_axes(ax: Any) -> None:
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, fontsize="small")
