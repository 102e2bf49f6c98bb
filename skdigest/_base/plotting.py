"""What the displays share. They need the ``plot`` extra."""

from typing import Any, Generic, Self, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skdigest._base.extras import import_extra

MAX_LABEL_LENGTH = 28

AnyResult = TypeVar("AnyResult")


def escape_label(text: Any, limit: int = MAX_LABEL_LENGTH) -> str:
    """Truncate a user's text to ``limit`` characters, and escape mathtext."""
    text = str(text)
    if len(text) > limit:  # keep the end: names often share a prefix
        text = text[: limit - limit // 3 - 1] + "…" + text[-(limit // 3) :]
    return text.replace("$", r"\$")


def check_displayable(estimator: Any, estimator_class: type, description: str) -> None:
    """Raise an error unless ``estimator`` is a fitted ``estimator_class``."""
    if not isinstance(estimator, estimator_class):
        raise TypeError(
            f"This display takes {description}, not a {type(estimator).__name__}. Pass "
            "a pipeline's last step, or a search's best_estimator_."
        )
    check_is_fitted(estimator)


def create_axes(width: float, height: float, **grid: Any) -> Any:
    """Return the axes of a new figure."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(width, height), layout="constrained", **grid)[1]


class Display:
    """A plot in one pair of axes. It keeps its data, and ``plot`` draws them."""

    def plot(self, ax: Any = None) -> Self:
        """Draw the stored data, without computing anything again.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        self
            The display, with its ``ax_`` and ``figure_`` set.
        """
        self.ax_ = create_axes(*self._get_figure_size()) if ax is None else ax
        self.figure_ = self.ax_.figure.figure
        self._draw_axes(self.ax_)
        return self

    def _get_figure_size(self) -> tuple[float, float]:
        return 7, 3.6

    def _draw_axes(self, ax: Any) -> None:
        raise NotImplementedError


class ResultDisplay(Display, Generic[AnyResult]):
    """A plot of what an auditing function returned."""

    def __init__(self, result: AnyResult) -> None:
        self.result_ = result

    @classmethod
    def from_result(cls, result: AnyResult, *, ax: Any = None) -> Self:
        """Make the display, and draw it.

        Parameters
        ----------
        result : result object
            What the function that belongs to this display returned.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        display
            The drawn display, which keeps the result as ``result_``.
        """
        return cls(result).plot(ax)


def check_panel_axes(ax: Any, n_panels: int) -> np.ndarray:
    """Return a user's axes as a flat array, which must have one for each panel."""
    axes = np.ravel(ax)
    if len(axes) != n_panels:
        raise ValueError(
            f"ax must hold {n_panels} axes, one for each panel; got {len(axes)}."
        )
    return axes


def get_class_colors(n_classes: int) -> np.ndarray:
    """Return a colour for each class."""
    colormaps = import_extra("matplotlib", "plot").colormaps
    if n_classes <= 10:
        return np.asarray(colormaps["tab10"](np.arange(n_classes)))
    return np.asarray(colormaps["turbo"](np.linspace(0, 1, n_classes)))


def draw_class_legend(ax: Any, names: np.ndarray, colors: np.ndarray) -> None:
    """Add a legend of the classes to the right of a scatter plot."""
    handles = [ax.scatter([], [], color=color) for color in colors]
    ax.legend(
        handles,
        map(escape_label, names),
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=len(names) // 16 + 1,
    )
