"""A UMAP plot of rows or of an estimator's features. It needs the ``plot`` extra."""

from typing import Any, Self

import numpy as np
from sklearn.base import is_outlier_detector
from sklearn.pipeline import Pipeline
from threadpoolctl import ThreadpoolController

from skdigest._base.arrays import to_dense
from skdigest._base.extras import import_extra
from skdigest._base.plotting import Display, draw_class_legend, get_class_colors
from skdigest._inputs import encode_labels, is_image_stack, is_labeled, read_vector
from skdigest.inspection.depth import PredictionDepth
from skdigest.preprocessing.table_encoder import TableEncoder

# UMAP needs a few neighbours for each row.
MIN_ROWS = 5
MAX_UMAP_NEIGHBORS = 15
# More classes would make the legend illegible.
MAX_LEGEND_CLASSES = 20


class EmbeddingDisplay(Display):
    """Rows in two dimensions, by UMAP. Cluster sizes and distances mean little.

    Make one with ``from_estimator``.

    Parameters
    ----------
    points : ndarray of shape (n_samples, 2)
        The coordinates of each row.
    values : ndarray of shape (n_samples,)
        The labels or the numbers that colour the rows.
    bar_title : str or None
        The title of the colour bar for numbers; None if the values are labels.

    Attributes
    ----------
    points_, values_, bar_title_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(
        self, points: np.ndarray, values: np.ndarray, bar_title: str | None
    ) -> None:
        self.points_ = points
        self.values_ = values
        self.bar_title_ = bar_title

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        layer: str | None = None,
        color: Any = None,
        guided: bool = False,
        random_state: int | None = 0,
        ax: Any = None,
    ) -> Self:
        """Embed and draw the rows.

        Parameters
        ----------
        estimator : fitted estimator, pipeline or None
            A network gives a layer, and a transformer its output. A detector or a
            ``PredictionDepth`` gives the colours, and like None leaves the rows as
            they are.
        X : table or images
            The rows to embed.
        y : array-like of shape (n_samples,), default=None
            Labels, with -1, None or NaN for unknown ones. They are the default colours.
            Non-integers, or more than 20 distinct numbers, get a colour bar.
        layer : str, default=None
            By default, the last before the output.
        color : array-like of shape (n_samples,), default=None
            Numbers or labels.
        guided : bool, default=False
            Use supervised UMAP, which separates the classes even if X does not.
        random_state : int or None, default=0
            The seed of UMAP.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        EmbeddingDisplay
            The drawn display, which keeps its data.
        """
        features, title, values = _extract_features(estimator, X, layer)
        n_rows = len(features)
        if n_rows < MIN_ROWS:
            raise ValueError(f"The plot needs {MIN_ROWS} rows or more; got {n_rows}.")
        target = None
        if guided:
            if y is None:
                raise ValueError("guided=True needs y; got y=None.")
            _, target = _encode_partial_labels(read_vector(y, n_rows))
        n_neighbors = min(MAX_UMAP_NEIGHBORS, n_rows - 1)
        # UMAP starts numba's threads, which resets the OpenMP count that torch uses.
        with ThreadpoolController().select(user_api="openmp").limit():
            umap = import_extra("umap", "plot")
            mapper = umap.UMAP(n_neighbors, random_state=random_state, n_jobs=1)
            points = np.asarray(mapper.fit_transform(features, target))

        if color is not None:
            title = ""
            values = read_vector(color, n_rows, "color")
        is_measurement = values is not None and values.dtype.kind == "f"
        if values is None:
            values = np.full(n_rows, -1) if y is None else read_vector(y, n_rows)
        are_classes = color is None and hasattr(estimator, "classes_")
        has_color_bar = is_measurement or (_is_quantity(values) and not are_classes)
        return cls(points, values, title if has_color_bar else None).plot(ax)

    def _get_figure_size(self) -> tuple[float, float]:
        return 6.5, 5

    def _draw_axes(self, ax: Any) -> None:
        ax.set(xticks=[], yticks=[])
        if self.bar_title_ is None:
            self._draw_labels(*_encode_partial_labels(self.values_))
        else:
            scatter = ax.scatter(*self.points_.T, c=self.values_, s=8)
            self.figure_.colorbar(scatter, ax=ax, label=self.bar_title_)

    def _draw_labels(self, classes: np.ndarray, class_indices: np.ndarray) -> None:
        labeled_mask = class_indices >= 0
        class_colors = get_class_colors(len(classes))
        point_colors = class_colors[class_indices[labeled_mask]]
        self.ax_.scatter(*self.points_[~labeled_mask].T, color="0.75", s=6)
        self.ax_.scatter(*self.points_[labeled_mask].T, c=point_colors, s=8)
        if 0 < len(classes) <= MAX_LEGEND_CLASSES:
            draw_class_legend(self.ax_, classes, class_colors)


def _is_quantity(values: np.ndarray) -> bool:
    """Return whether numbers include non-integers, or too many values for a legend."""
    if values.dtype.kind not in "iuf":
        return False
    return bool((values % 1 > 0).any() or len(np.unique(values)) > MAX_LEGEND_CLASSES)


def _encode_partial_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and each row's class index or -1 if it is unlabeled."""
    labeled_mask = is_labeled(labels)
    class_indices = np.full(len(labels), -1)
    classes, class_indices[labeled_mask] = encode_labels(labels[labeled_mask])
    return classes, class_indices


def _extract_features(
    estimator: Any, X: Any, layer: str | None
) -> tuple[np.ndarray, str, np.ndarray | None]:
    """Return the features to embed, a colour bar's title, and its values or None."""
    if isinstance(estimator, Pipeline):
        if len(estimator) > 1:
            X = estimator[:-1].transform(X)
        return _extract_features(estimator[-1], X, layer)
    if hasattr(estimator, "layer_features"):
        # The last layer before the output, or the output if there is no other.
        name = layer or estimator.layer_names_[-2:][0]
        return estimator.layer_features(X, name)[name], "", None
    if layer is not None:
        raise ValueError(
            "layer needs a NeuralClassifier or a NeuralRegressor as estimator; got "
            f"{type(estimator).__name__}."
        )
    if hasattr(estimator, "transform") and not isinstance(estimator, PredictionDepth):
        return to_dense(estimator.transform(X)), "", None

    if is_image_stack(X):
        rows = np.reshape(X, (len(X), -1))
    else:
        rows = np.asarray(TableEncoder(scaling="robust").fit_transform(X))
    if isinstance(estimator, PredictionDepth):
        return rows, "depth", np.asarray(estimator.transform(X))[:, 0]
    if estimator is not None and is_outlier_detector(estimator):
        return rows, "score: higher is more normal", estimator.score_samples(X)
    return rows, "", None
