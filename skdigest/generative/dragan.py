"""Draw new rows or images of a class, from a conditional GAN."""

import zlib
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy.spatial.distance import cdist

from skdigest._base.estimator import atomic_fit
from skdigest._base.limits import count_numbers_per_row
from skdigest._base.parameters import (
    AUTO,
    IntegerRange,
    RealRange,
    make_rng,
    resolve_auto,
)
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._estimators.tables import BaseTableOrImageEstimator
from skdigest._inputs import (
    Table,
    find_class_indices,
    read_vector,
    read_weights,
    require_target,
)
from skdigest._training.batches import Batch, draw_rows
from skdigest._training.devices import StepCost, make_generator
from skdigest._training.engine import OptimizerConfig, count_steps, train_steps
from skdigest._training.schedules import compute_cosine_factor
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import evaluate_module, save_weights
from skdigest.generative._codecs import GANCodec, ImageGANCodec, TableGANCodec
from skdigest.generative._frames import append_rows
from skdigest.generative._migrations import migrate_sampler
from skdigest.generative._networks import ConditionalGAN, RowGenerator
from skdigest.generative._tags import (
    encode_tags,
    find_classes,
    get_tag_names,
    read_labels_or_tags,
)

# A memory bound on the networks' outer layers.
MAX_INPUTS = 20_000
# Trades the time of a step against the variance of its gradient.
BATCH_SIZE = 128
# A memory bound: the energy distance is quadratic in the rows.
MAX_SCORED_ROWS = 2000


class DRAGANSampler(BaseTorchEstimator, BaseTableOrImageEstimator):
    """Generate rows of a mixed table, or small images, for given classes or tags.

    A generator is trained against a discriminator that is regularised by DRAGAN's
    penalty, and that also predicts the labels. Constraints that hold in every training
    row are enforced. Identifiers and values that occur once are neither stored nor
    drawn, but the rows resemble the training rows, and carry no guarantee of privacy.

    Parameters
    ----------
    hidden_size : int, default=256
        The width of each network's dense hidden layers. For images of 12 pixels a side
        or more, the convolutions have an eighth as many channels.
    penalty_weight : float, default=0.1
        The weight of DRAGAN's gradient penalty.
    tag_weight : float, default=0.1
        The weight of the classification loss for the generator. A larger one gives
        more recognisable, but less varied rows.
    max_iter : "auto" or int, default="auto"
        The number of steps; by default 300 to 4,000, by the size of X.
    learning_rate : float, default=0.003
        The optimiser's largest step size.
    image_shape : tuple of int, default=None
        Reads flat rows as images of (height, width), with channels first or last.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes, by name, index or mask.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the fit is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    classes_ : ndarray
        The labels; for tags, the rows of 0 and 1 that training had.
    class_prior_ : ndarray of shape (n_classes,)
        The class proportions among the training rows.
    weights_ : dict of ndarray
        The generator's weights, by name.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The number of training steps.

    References
    ----------
    Kodali, Abernethy, Hays and Kira, "On Convergence and Stability of GANs", 2017. Jin
    et al., "Towards the Automatic Anime Characters Creation with Generative
    Adversarial Networks", 2017.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdigest import DRAGANSampler
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> rows, labels = DRAGANSampler(random_state=0).fit(X, y).sample(100, y=0)
    >>> bool(rows["petal length (cm)"].median() < 2)
    True
    """

    classes_: np.ndarray
    class_prior_: np.ndarray
    has_labels_: bool
    tag_names_: list[str]

    _network_class = RowGenerator
    _constraints = {
        "penalty_weight": RealRange(0, brackets="[)"),
        "tag_weight": RealRange(0, brackets="[)"),
        "max_iter": IntegerRange(1) | AUTO,
    }

    def __init__(
        self,
        *,
        hidden_size: int = 256,
        penalty_weight: float = 0.1,
        tag_weight: float = 0.1,
        max_iter: int | str = "auto",
        learning_rate: float = 3e-3,
        image_shape: Any = None,
        categorical_features: Any = None,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.hidden_size = hidden_size
        self.penalty_weight = penalty_weight
        self.tag_weight = tag_weight
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.image_shape = image_shape
        self.categorical_features = categorical_features
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the generator.

        Parameters
        ----------
        X : table or images
            The real rows.
        y : array-like, default=None
            A label for each row, or a column of 0 and 1 for each tag.

        Returns
        -------
        self
            The fitted estimator.
        """
        _check_row_size(count_numbers_per_row(X))
        data, n_samples = self._validate_fit_input(X)
        if n_samples < 2:
            raise ValueError("X must have at least 2 rows; got 1 sample.")
        target = read_labels_or_tags(y, n_samples)
        classes, class_indices = find_classes(target)
        class_prior = np.bincount(class_indices) / n_samples
        tags = encode_tags(target, classes)
        has_exclusive_tags = target.ndim == 1
        rng = make_rng(self.random_state)

        # Fit the codec, which maps between X and the generator's output.
        codec: GANCodec
        if isinstance(data, Table):
            has_classes = has_exclusive_tags and len(classes) > 1
            codec, data = TableGANCodec.from_table(
                data,
                self.categorical_features,
                labels=class_indices if has_classes else None,
                n_classes=len(classes),
                rng=rng,
            )
        else:
            codec = ImageGANCodec.from_images(data, np.asarray(X), self.image_shape)
        row_layout = codec.get_architecture()
        _check_row_size(row_layout["n_numbers"] + sum(row_layout["sizes"]))
        rows = codec.encode(data, rng)
        n_rows, n_inputs = rows.shape

        # Train the generator against the discriminator.
        architecture: dict[str, Any] = row_layout | {
            "n_tags": tags.shape[1],
            "hidden_size": self.hidden_size,
        }
        step_cost = 3 * BATCH_SIZE * self.hidden_size * (self.hidden_size + n_inputs)
        generator = self._start_training(rng, StepCost(step_cost, 250))
        gan = ConditionalGAN(
            RowGenerator(**architecture, generator=generator),
            hidden_size=self.hidden_size,
            has_exclusive_tags=has_exclusive_tags,
            penalty_weight=self.penalty_weight,
            tag_weight=self.tag_weight,
            generator=generator,
        )
        # Oversample the rare classes, which would otherwise be underfitted.
        class_repeats = np.round(np.sqrt(class_prior.max() / class_prior)).astype(int)
        row_indices = np.arange(n_rows).repeat(class_repeats[class_indices])
        default_n_steps = np.clip(30 * np.sqrt(n_rows) * codec.step_factor, 300, 4000)
        n_steps = int(resolve_auto(self.max_iter, default_n_steps))
        history = self._train_gan(gan, rows, tags, row_indices, n_steps)

        self._store_state(
            codec.to_state()
            | {
                "has_labels_": y is not None,
                "tag_names_": get_tag_names(y),
                "classes_": classes,
                "class_prior_": class_prior,
                "architecture_": architecture,
                "history_": history,
                "n_iter_": count_steps(history),
                "weights_": save_weights(gan.row_generator),
            }
        )
        return self

    def _train_gan(
        self,
        gan: ConditionalGAN,
        rows: np.ndarray,
        tags: np.ndarray,
        row_indices: np.ndarray,
        n_steps: int,
    ) -> list[dict[str, Any]]:
        """Train on batches that are drawn from ``row_indices``; return the history."""
        device = gan.generator.device
        row_tensor = as_tensor(rows, device)
        tag_tensor = as_tensor(tags, device)
        index_tensor = as_tensor(row_indices, device)

        def draw_batch() -> Batch:
            indices = draw_rows(index_tensor, BATCH_SIZE, gan.generator)
            return ((row_tensor[indices], tag_tensor[indices]),)

        optimizer_config = OptimizerConfig(
            self.learning_rate,
            schedule=compute_cosine_factor,
            optimizer=partial(torch.optim.Adam, betas=(0.5, 0.9), fused=True),
        )
        return train_steps(
            gan,
            torch.mean,
            draw_batch,
            n_steps,
            optimizer_config,
            **self._monitoring_options,
        )

    def sample(
        self, n_samples: int = 1, y: Any = None, random_state: Any = None
    ) -> tuple[Any, Any]:
        """Draw new rows.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows to draw.
        y : label or row of tags, or one for each row, default=None
            By default drawn from ``class_prior_``.
        random_state : int, numpy generator or None, default=None
            None uses the sampler's ``random_state``; vary it to draw in batches.

        Returns
        -------
        X : table of shape (n_samples, n_features), or images
            With the columns and dtypes seen in ``fit``.
        y : ndarray or None
            The rows' labels or tags; None after a fit without y.
        """
        rng = self._make_sampling_rng(random_state, n_samples=n_samples)
        tag_names = get_tag_names(y)
        if tag_names and self.tag_names_ and tag_names != self.tag_names_:
            raise ValueError(
                f"y must have the columns {self.tag_names_}, in that order; "
                f"got {tag_names}."
            )
        if y is None:
            y = self.classes_[
                rng.choice(len(self.classes_), n_samples, p=self.class_prior_)
            ]
        elif not self.has_labels_:
            raise ValueError("y must be None, as the sampler was fitted without y.")
        if np.ndim(y) < self.classes_.ndim:
            y = [y] * n_samples
        y = read_labels_or_tags(y, n_samples)
        tags = encode_tags(y, self.classes_)
        class_indices = np.zeros(n_samples, int)
        if y.ndim == 1:
            class_indices = find_class_indices(y, self.classes_)
            y = self.classes_[class_indices]

        # Seed the noise by the tags, or the draws of two classes would be correlated.
        rng = np.random.default_rng(
            [int(rng.integers(2**63)), zlib.crc32(tags.tobytes())]
        )
        rows = self._codec.sample(
            lambda indices: self._generate_rows(tags[indices], rng), class_indices, rng
        )
        return rows, y if self.has_labels_ else None

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Fit, and add drawn rows until each class is as large as the largest.

        Parameters
        ----------
        X : table or images
            The real rows.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        X : table or images
            The real rows, and then the drawn ones.
        y : ndarray
            The labels of both.
        """
        require_target(y)
        if np.shape(y)[1:] not in ((), (1,)):
            raise ValueError(
                "fit_resample balances classes, so y must be one column; got shape "
                f"{np.shape(y)}."
            )
        self.fit(X, y)
        class_sizes = np.round(self.class_prior_ * len(y)).astype(int)
        new_labels = self.classes_.repeat(class_sizes.max() - class_sizes)
        if len(new_labels) == 0:
            return X, y
        new_rows, _ = self.sample(len(new_labels), new_labels)
        labels = np.concatenate([read_vector(y, len(y)), new_labels])
        return append_rows(X, new_rows), labels

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure how closely drawn rows resemble those of X, labels included.

        Parameters
        ----------
        X : table or images
            Real rows, preferably ones that ``fit`` has not seen.
        y : array-like, default=None
            Their labels or tags, if ``fit`` had any.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            The negative energy distance between the encoded rows. Higher is better.
        """
        data = self._validate_and_encode(X)
        weights = read_weights(sample_weight, len(data))
        target = read_labels_or_tags(y if self.has_labels_ else None, len(data))
        rng = np.random.default_rng(0)
        indices = rng.permutation(np.flatnonzero(weights))[:MAX_SCORED_ROWS]
        tags = encode_tags(target, self.classes_)[indices]
        real = self._codec.encode(data[indices], rng)
        generated = self._generate_rows(tags, rng)
        points = np.block([[real, tags], [generated, tags]])
        weights = weights[indices] / weights[indices].sum()
        signed_weights = np.concatenate([weights, -weights])
        return float(signed_weights @ cdist(points, points) @ signed_weights)

    def _generate_rows(self, tags: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the generator's output for each row of ``tags``."""
        row_generator = self._network
        generator = make_generator(rng)
        return evaluate_module(
            row_generator,
            tags,
            lambda chunk: row_generator.append_noise(
                as_tensor(chunk), generator
            ).numpy(),
        )

    @property
    def _codec(self) -> GANCodec:
        if self._is_image_input:
            return ImageGANCodec.from_state(vars(self), self.image_shape)
        return TableGANCodec.from_state(vars(self))

    def _migrate(self, version: int) -> None:
        migrate_sampler(self.__dict__, version)


def _check_row_size(n_values: int) -> None:
    if n_values > MAX_INPUTS:
        raise ValueError(
            f"X has {n_values:,} values in a row, and the limit is {MAX_INPUTS:,}."
        )
