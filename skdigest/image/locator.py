"""Find the area that an image of a map shows."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import (
    AUTO,
    NONE,
    Constraint,
    IntegerRange,
    RealRange,
    check_parameters,
    make_rng,
    resolve_auto,
)
from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._base.splits import make_validation_mask
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._inputs import check_length, read_weights
from skdigest._training.batches import Batch, draw_rows
from skdigest._training.devices import (
    MULTIPLICATIONS_PER_PIXEL,
    StepCost,
    make_generator,
)
from skdigest._training.engine import OptimizerConfig, count_steps, train_steps
from skdigest._training.schedules import compute_one_cycle_factor
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import evaluate_module, save_weights
from skdigest.image._base import set_image_tags
from skdigest.image._boxes import (
    compute_iou,
    find_overlapping_views,
    read_extents,
    to_boxes,
)
from skdigest.image._gazetteer import find_mentions, read_gazetteer
from skdigest.image._map_network import (
    IMAGE_SIZE,
    MapEncoder,
    compute_contrastive_loss,
    randomize_style,
)
from skdigest.image._migrations import migrate_locator
from skdigest.image._view_index import MIN_IOU, ConfidenceCalibration, ViewIndex
from skdigest.image.views import count_images, iterate_map_images, read_map_images
from skdigest.neural import NeuralClassifier

MIN_VIEWS = 10
PAIRS_PER_BATCH = 96
MAX_CALIBRATION_VIEWS = 1000
# For each of the gate's two classes.
MAX_GATE_ROWS = 3000


class ViewportLocator(BaseTorchEstimator):
    """Turn an image of a map into the area that it shows, or into no answer.

    A network learns to embed views by their location, under random changes of style. A
    new image gets the mean box of the most similar training views, if it passes the
    gate and enough of them agree.

    Parameters
    ----------
    precision : float or None, default=0.9
        The confidence that a prediction needs: on held-out views in random styles, at
        least this fraction of equally confident predictions was correct. None predicts
        for every map. It can be changed after ``fit``.
    gate : classifier with predict_proba, default=None
        Tells maps (class 1) from other images, given rows of 32 × 32 × 3 values from
        0 to 1. By default it is a ``NeuralClassifier`` if ``fit`` gets other images;
        if not, a map is whatever resembles some training view.
    gazetteer : table, default=None
        Places, with the columns "name", "longitude" and "latitude". skops cannot save
        a data frame, so for it pass a list of rows.
    hidden_size : int, default=24
        The channels of the first convolution.
    max_iter : "auto" or int, default="auto"
        The training steps; by default 100 to 1,000, by the number of views.
    learning_rate : float, default=0.004
        The optimiser's largest step size.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the job is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    vectors_ : ndarray of shape (n_views, 64)
        Each training view's embedding.
    cells_ : ndarray of shape (n_views,)
        Each embedding's k-means cell. A search scans the cells nearest to the image.
    gate_ : classifier or None
        The fitted gate, if there is one.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The training steps taken.

    References
    ----------
    Evans et al., "LiveMaps: Converting Map Images into Interactive Maps", SIGIR 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest.image import ViewportLocator, cut_views
    >>> world = np.random.default_rng(0).random((18, 36)).repeat(10, 0).repeat(10, 1)
    >>> images, boxes = cut_views(world, n_views=200, widths=(80, 90), random_state=0)
    >>> locator = ViewportLocator(precision=None, hidden_size=4, max_iter=5)
    >>> locator.fit(images, boxes).predict(images[:3]).shape
    (3, 4)
    """

    _network_class = MapEncoder
    _constraints = {
        "precision": RealRange(0, 1) | NONE,
        "gate": Constraint(
            "a classifier with predict_proba",
            lambda value: hasattr(value, "predict_proba"),
        )
        | NONE,
        "gazetteer": Constraint("a table", lambda value: len(np.shape(value)) == 2)
        | NONE,
        "hidden_size": Constraint(
            "a multiple of 4",
            lambda value: IntegerRange(4).accepts(value) and not value % 4,
        ),
        "max_iter": IntegerRange(1) | AUTO,
    }

    def __init__(
        self,
        *,
        precision: float | None = 0.9,
        gate: Any = None,
        gazetteer: Any = None,
        hidden_size: int = 24,
        max_iter: int | str = "auto",
        learning_rate: float = 4e-3,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.precision = precision
        self.gate = gate
        self.gazetteer = gazetteer
        self.hidden_size = hidden_size
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any) -> Self:
        """Learn from views with known bounds, and index them.

        Parameters
        ----------
        X : stack or list of images, of any size
            They must cover the area densely, as those of ``cut_views`` do.
        y : array-like of shape (n_images, 4)
            West, south, east and north in degrees. Across the 180th meridian, west is
            greater than east. Four NaN mark an image that is no map, for the gate. A
            frame's columns with those four names may come in any order.

        Returns
        -------
        self
            The fitted estimator.
        """
        images = read_map_images(X)
        extents = read_extents(y, len(images))
        is_map = ~np.isnan(extents[:, 0])
        if is_map.sum() < MIN_VIEWS:
            raise ValueError(
                f"At least {MIN_VIEWS} maps are needed, each with a box; got "
                f"{is_map.sum()} sample(s)."
            )
        rng = make_rng(self.random_state)
        gazetteer = {} if self.gazetteer is None else read_gazetteer(self.gazetteer)
        self.places_ = list(gazetteer.items())
        self.gate_ = self._fit_gate(images, is_map, rng)

        map_rows = np.flatnonzero(is_map)
        extents = extents[is_map]
        fraction = min(0.1, MAX_CALIBRATION_VIEWS / len(extents))
        is_held_out = make_validation_mask(len(extents), fraction, rng)
        self._train_encoder(images, map_rows[~is_held_out], extents[~is_held_out], rng)
        index = ViewIndex.from_views(self._embed_images(images)[is_map], extents)

        calibration = ConfidenceCalibration.from_queries(
            index.select_views(~is_held_out),
            self._embed_images(_restyle_images(images[map_rows[is_held_out]], rng)),
            extents[is_held_out],
        )
        self._store_state(
            to_fitted_attributes(index) | to_fitted_attributes(calibration)
        )
        return self

    def predict(self, X: Any, text: Any = None) -> np.ndarray:
        """Return the area of each image, or NaN for a non-map or a low confidence.

        Parameters
        ----------
        X : stack or list of images
            The images, of any size.
        text : list of str or None, one for each image, default=None
            Captions, or text from OCR. The gazetteer's names in them favour the views
            that hold those places.

        Returns
        -------
        boxes : ndarray of shape (n_images, 4)
            West, south, east and north, in degrees.
        """
        check_is_fitted(self)
        check_parameters(
            type(self).__name__, {"precision": self.precision}, self._constraints
        )
        n_images = count_images(X)
        mentions = self._find_mentions(text, n_images)
        threshold = self._find_threshold()
        extents = np.empty((n_images, 4))
        for rows, images in iterate_map_images(X):
            vectors = self._embed_images(images)
            result = self._index.search_extents(vectors, mentions[rows])
            map_scores = self._compute_map_scores(images, result.max_similarities)
            is_accepted = (result.confidences >= threshold) & (map_scores >= 0)
            extents[rows] = np.where(is_accepted[:, None], result.extents, np.nan)
        return to_boxes(extents)

    def map_score(self, X: Any) -> np.ndarray:
        """Return how much each image looks like a map.

        Parameters
        ----------
        X : stack or list of images
            The images, of any size.

        Returns
        -------
        ndarray of shape (n_images,)
            Below 0 if the gate rejects the image.
        """
        check_is_fitted(self)
        map_scores = np.empty(count_images(X))
        for rows, images in iterate_map_images(X):
            result = self._index.search_extents(self._embed_images(images))
            map_scores[rows] = self._compute_map_scores(images, result.max_similarities)
        return map_scores

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, text: Any = None
    ) -> float:
        """Return the fraction of maps whose predicted box has an IoU of at least 0.5.

        A map without an answer counts as a miss, and other images do not count.

        Parameters
        ----------
        X : stack or list of images
            The images, of any size.
        y : array-like of shape (n_images, 4)
            The true boxes, as in ``fit``.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.
        text : list of str or None, one for each image, default=None
            Captions, or text from OCR. The gazetteer's names in them favour the views
            that hold those places.

        Returns
        -------
        float
            From 0 to 1.
        """
        boxes = self.predict(X, text)
        predicted = read_extents(boxes, len(boxes))
        expected = read_extents(y, len(boxes))
        weights = read_weights(sample_weight, len(boxes)) * ~np.isnan(expected[:, 0])
        if not weights.any():
            raise ValueError(
                "y has no box to score: every row is NaN or has no weight."
            )
        is_correct = compute_iou(predicted, expected) >= MIN_IOU
        return float(np.average(is_correct, weights=weights))

    def _fit_gate(
        self, images: np.ndarray, is_map: np.ndarray, rng: np.random.Generator
    ) -> Any:
        if self.gate is None and is_map.all():
            return None
        default_gate = NeuralClassifier(
            image_shape=(IMAGE_SIZE, IMAGE_SIZE, 3),
            max_iter=8,
            device=self.device,
            random_state=int(rng.integers(2**31)),
            verbose=False,
        )
        gate = clone(default_gate if self.gate is None else self.gate)
        rows = np.concatenate(
            [
                rng.permutation(np.flatnonzero(mask))[:MAX_GATE_ROWS]
                for mask in (is_map, ~is_map)
            ]
        )
        # Later maps come in styles that the training images do not have.
        augmented = np.concatenate([images[rows], _restyle_images(images[rows], rng)])
        try:
            return gate.fit(
                _flatten_images(augmented), np.tile(is_map[rows], 2).astype(int)
            )
        except ValueError as error:
            error.add_note("A gate learns from the images whose boxes are NaN.")
            raise

    def _train_encoder(
        self,
        images: np.ndarray,
        image_rows: np.ndarray,
        extents: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Train on pairs of overlapping views, each in a random style.

        The views are ``images[image_rows]``, which would be a large copy.
        """
        n_views = len(image_rows)
        n_pairs = min(PAIRS_PER_BATCH, n_views)
        multiplications = 2 * n_pairs * IMAGE_SIZE**2 * MULTIPLICATIONS_PER_PIXEL
        generator = self._start_training(rng, StepCost(multiplications, launches=300))
        self.architecture_ = {"width": self.hidden_size}
        network = self._build_network(generator)

        neighbors = find_overlapping_views(extents, count=12, min_iou=0.55)
        anchors = np.arange(len(neighbors)).repeat(neighbors.shape[1])
        pairs = as_tensor(np.c_[anchors, neighbors.ravel()], generator.device)
        image_tensor = as_tensor(images, generator.device)
        row_tensor = as_tensor(image_rows, generator.device)
        extent_tensor = as_tensor(extents.astype(np.float32), generator.device)

        def draw_batch() -> Batch:
            views = draw_rows(pairs, n_pairs, generator).T.flatten()
            styled = randomize_style(image_tensor[row_tensor[views]], generator)
            return styled, extent_tensor[views]

        n_steps = int(resolve_auto(self.max_iter, np.clip(n_views // 8, 100, 1000)))
        config = OptimizerConfig(
            self.learning_rate, weight_decay=0.05, schedule=compute_one_cycle_factor
        )
        self.history_ = train_steps(
            network,
            compute_contrastive_loss,
            draw_batch,
            n_steps,
            config,
            **self._monitoring_options,
        )
        self.n_iter_ = count_steps(self.history_)
        self.weights_ = save_weights(network)

    def _embed_images(self, images: np.ndarray) -> np.ndarray:
        return evaluate_module(self._network, images, np.asarray, chunk_rows=256)

    def _find_threshold(self) -> float:
        """Return the lowest confidence at which ``predict`` returns a box."""
        if self.precision is None:
            return 0
        max_precision = self._calibration.precisions.max()
        if max_precision < self.precision:
            warnings.warn(
                f"No image gets a box: precision={self.precision}, but the most "
                f"confident held-out predictions reach {max_precision:.2f}. Lower "
                "precision, or fit on more views.",
                stacklevel=3,
            )
        return self._calibration.find_threshold(self.precision)

    def _find_mentions(self, text: Any, n_images: int) -> list[list[np.ndarray]]:
        if text is None:
            return [[]] * n_images
        if isinstance(text, str):
            raise ValueError("text must be a list, with a caption for each image.")
        if not self.places_:
            raise ValueError(
                "text needs a gazetteer of places. Pass gazetteer=, and fit again."
            )
        gazetteer = self._get_cached(lambda: dict(self.places_), "gazetteer")
        mentions = find_mentions(text, gazetteer)
        check_length(mentions, n_images, "text")
        return mentions

    def _compute_map_scores(
        self, images: np.ndarray, max_similarities: np.ndarray
    ) -> np.ndarray:
        if self.gate_ is None:
            return max_similarities - self._calibration.min_similarity
        return np.asarray(self.gate_.predict_proba(_flatten_images(images))[:, 1] - 0.5)

    @property
    def _index(self) -> ViewIndex:
        return self._get_cached(
            lambda: from_fitted_attributes(ViewIndex, vars(self)), "index"
        )

    @property
    def _calibration(self) -> ConfidenceCalibration:
        return from_fitted_attributes(ConfidenceCalibration, vars(self))

    @property
    def _dtype(self) -> torch.dtype:
        return torch.float32  # float64 is slow in convolutions

    def _migrate(self, version: int) -> None:
        migrate_locator(self.__dict__, version)

    def __sklearn_tags__(self) -> Tags:
        return set_image_tags(super().__sklearn_tags__())


def _restyle_images(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    styled = randomize_style(as_tensor(images), make_generator(rng))
    return read_map_images(styled.numpy())


def _flatten_images(images: np.ndarray) -> np.ndarray:
    return images.transpose(0, 2, 3, 1).reshape(len(images), -1)
