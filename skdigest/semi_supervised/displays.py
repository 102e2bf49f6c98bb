"""A plot of the latent space. It needs the ``plot`` extra."""

from typing import Any, Self

import numpy as np
from scipy.stats import multivariate_normal

from skdigest._base.plotting import (
    Display,
    check_displayable,
    draw_class_legend,
    get_class_colors,
)
from skdigest._inputs import find_class_indices, is_labeled, read_vector
from skdigest._stats.subsampling import subsample_rows
from skdigest.semi_supervised.flow_gmm import FlowGMMClassifier

GRID_SIZE = 250
MAX_POINTS = 3000


class LatentDisplay(Display):
    """Rows and class regions, in the latent plane that best separates the class means.

    The regions are what Bayes' rule gives from that plane alone. The classifier also
    uses the other directions and the categories, so a row's colour may differ from
    that of its region. Make one with ``from_estimator``.

    Parameters
    ----------
    points : ndarray of shape (n_samples, 2)
        The coordinates of each row in the plane.
    codes : ndarray of int of shape (n_samples,)
        The index in ``classes`` of each row's label, or else of its prediction.
    labeled : ndarray of bool of shape (n_samples,)
        Which rows have a label.
    classes, priors : ndarray of shape (n_classes,)
        The classes' names and prior probabilities.
    means : ndarray of shape (n_classes, 2)
        Each class's mean in the plane.
    covariances : ndarray of shape (n_classes, 2, 2)
        Each class's covariance in the plane.

    Attributes
    ----------
    points_, codes_, labeled_, classes_, priors_, means_, covariances_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdigest.semi_supervised import FlowGMMClassifier, LatentDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = FlowGMMClassifier(max_iter=20, random_state=0).fit(X, y)
    >>> LatentDisplay.from_estimator(model, X).points_.shape
    (150, 2)
    """

    def __init__(
        self,
        points: np.ndarray,
        codes: np.ndarray,
        labeled: np.ndarray,
        classes: np.ndarray,
        priors: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
    ) -> None:
        self.points_ = points
        self.codes_ = codes
        self.labeled_ = labeled
        self.classes_ = classes
        self.priors_ = priors
        self.means_ = means
        self.covariances_ = covariances

    @classmethod
    def from_estimator(
        cls, estimator: FlowGMMClassifier, X: Any, y: Any = None, *, ax: Any = None
    ) -> Self:
        """Draw up to 3,000 rows in the colour of their predicted class.

        Parameters
        ----------
        estimator : fitted FlowGMMClassifier
            The classifier whose latent space is drawn.
        X : table of shape (n_samples, n_features)
            The rows to draw.
        y : array-like of shape (n_samples,), default=None
            Labelled rows are drawn larger, in the colour of their label.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        LatentDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, FlowGMMClassifier, "a FlowGMMClassifier")
        n_numbers = estimator.means_.shape[1]
        if n_numbers < 2:
            raise ValueError(
                f"The plot needs 2 numeric columns that vary; X has {n_numbers}."
            )
        latent = np.asarray(estimator.transform(X))[:, :n_numbers]
        projection = _compute_projection(estimator.means_, latent)
        codes = estimator.predict_proba(X).argmax(axis=1)
        labeled_mask = np.zeros(len(latent), bool)
        if y is not None:
            y = read_vector(y, len(latent))
            labeled_mask = is_labeled(y, estimator.classes_)
            codes[labeled_mask] = find_class_indices(
                y[labeled_mask], estimator.classes_
            )
        display = cls(
            points=latent @ projection,
            codes=codes,
            labeled=labeled_mask,
            classes=estimator.classes_,
            priors=estimator.class_prior_,
            means=estimator.means_ @ projection,
            covariances=projection.T @ estimator.covariances_ @ projection,
        )
        return display.plot(ax)

    def _get_figure_size(self) -> tuple[float, float]:
        return 7, 4.8

    def _draw_axes(self, ax: Any) -> None:
        colors = get_class_colors(len(self.classes_))

        def draw_points(mask: np.ndarray, **style: Any) -> None:
            rows = subsample_rows(np.flatnonzero(mask), MAX_POINTS + 1)
            ax.scatter(*self.points_[rows].T, c=colors[self.codes_[rows]], **style)

        draw_points(~self.labeled_, s=6, alpha=0.6, linewidths=0)
        draw_points(self.labeled_, s=28, edgecolors="black", linewidths=0.6)
        draw_class_legend(ax, self.classes_, colors)
        ax.set(xlabel="first latent direction", ylabel="second latent direction")
        self._draw_regions(colors)

    def _draw_regions(self, colors: np.ndarray) -> None:
        limits = [self.ax_.get_xlim(), self.ax_.get_ylim()]
        coordinates = [np.linspace(low, high, GRID_SIZE) for low, high in limits]
        grid = np.dstack(np.meshgrid(*coordinates))
        log_joint = [
            multivariate_normal(mean, covariance).logpdf(grid) + np.log(prior)
            for mean, covariance, prior in zip(
                self.means_, self.covariances_, self.priors_, strict=True
            )
        ]
        image = colors[np.argmax(log_joint, axis=0)]
        self.ax_.imshow(
            image, extent=np.ravel(limits), origin="lower", aspect="auto", alpha=0.15
        )


def _compute_projection(means: np.ndarray, latent: np.ndarray) -> np.ndarray:
    """Return the two principal axes of the class means, of shape (n_numbers, 2).

    Two classes span only one axis; the rows' covariance then determines the second.
    """
    scatter = np.cov(means.T) + 1e-6 * np.cov(np.vstack([latent, means]).T)
    eigenvectors = np.linalg.eigh(scatter)[1]
    return np.asarray(eigenvectors[:, :-3:-1])
