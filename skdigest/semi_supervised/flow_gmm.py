"""Semi-supervised classification with a normalising flow."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import atomic_fit
from skdigest._base.limits import check_input_width, count_numbers_per_row
from skdigest._base.parameters import (
    AUTO,
    BOOLEAN,
    NONE,
    Constraint,
    IntegerRange,
    ListOf,
    Options,
    RealRange,
    check_parameters,
    make_rng,
    resolve_auto,
)
from skdigest._estimators.classifiers import SemiSupervisedMixin
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._estimators.tables import BaseTableOrImageEstimator
from skdigest._inputs import (
    Table,
    compute_training_weights,
    encode_one_hot,
    find_class_indices,
    is_image_stack,
    is_labeled,
    read_groups,
    read_vector,
    read_weights,
)
from skdigest._training.engine import count_steps
from skdigest._training.tensors import as_tensor
from skdigest._training.threads import default_to_one_thread
from skdigest._training.weights import restore_module, save_weights
from skdigest.semi_supervised._active_learning import MAX_CANDIDATES, suggest_rows
from skdigest.semi_supervised._calibration import calibrate_probabilities
from skdigest.semi_supervised._dataset import (
    SemiSupervisedDataset,
    SoftTargets,
    build_dataset,
    select_validation_rows,
)
from skdigest.semi_supervised._fitting import (
    FlowModel,
    compute_soft_targets,
    evaluate_mixture,
    get_default_config,
    train_mixture,
)
from skdigest.semi_supervised._image_model import ImageFlowModel, check_image_size
from skdigest.semi_supervised._migrations import migrate_flow_gmm
from skdigest.semi_supervised._mixture import (
    MAX_FEATURES,
    FlowMixture,
    compute_log_joint,
)
from skdigest.semi_supervised._objective import Augmenter, FlowTrainingConfig
from skdigest.semi_supervised._table_model import TableFlowModel
from skdigest.semi_supervised._words import compute_word_vectors


class FlowGMMClassifier(
    SemiSupervisedMixin, TransformerMixin, BaseTorchEstimator, BaseTableOrImageEstimator
):
    """Classify from a few labelled rows and many unlabelled ones.

    An invertible flow maps rows to a space in which each class is one Gaussian,
    and Bayes' rule gives the class. It also gives a density and new rows. The
    unlabelled rows first get class probabilities from teachers, which are averaged by
    their evidence: Gaussian processes, and labels spread over graphs of neighbours.
    Rows that seem to be of a class without labels get low confidence and a low density.
    X is a table, which may hold text, or images. Of more than 20,000 unlabelled rows, a
    sample of that size is used.

    Parameters
    ----------
    teacher : bool, default=True
        If False, an unlabelled row only has to be likely under the mixture, and a
        labelled one under its class, as in the paper.
    means : {"learned", "fixed"}, default="learned"
        ``"fixed"`` draws the latent class means at random and gives every class unit
        covariance, as in the paper. Otherwise the covariances are learned too, unless
        classes times squared numeric columns exceed 65,536 or, if most rows are
        unlabelled, the number of rows.
    unlabeled_weight : "auto" or float, default="auto"
        The weight of the mean loss of all rows, beside that of the labelled ones. By
        default 7 to 25 for a table and 3 for images, or 0.15 with fixed means and no
        teacher.
    class_prior : array-like of shape (n_classes,), default=None
        The class proportions, in the order of ``classes_``. By default
        they are estimated, also from the unlabelled rows. Passing them declares that
        every class has a label.
    class_weight : dict or "balanced", default=None
        Multiplies the classes' probabilities. ``"balanced"`` predicts as if all classes
        were equally common.
    consistency_weight : float, default=0
        The weight of the paper's consistency loss: one perturbed copy of a row must
        be likely under the class that is predicted for another.
    augmentation : callable, default=None
        ``augmentation(rows, rng)`` returns perturbed copies of a batch of X, given a
        numpy generator. It perturbs every training batch, before the noise.
    noise : "auto" or float, default="auto"
        The scale of the noise that is added to scaled numbers in training, and the
        fraction of categories that is masked. By default larger for fewer rows.
    n_couplings : int, default=4
        The flow's coupling layers; 0 leaves a linear model of the numbers. For
        images, those of each scale.
    hidden_size : int, default=64
        The width of each coupling's two hidden layers; for images, at the coarsest
        scale.
    max_iter : "auto" or int, default="auto"
        The maximum number of steps; by default 50 to 2,000, by the size of X.
    learning_rate : float, default=0.005
        The optimiser's largest step size.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text. ``"auto"`` detects them, and None uses no text.
    image_shape : tuple of int, default=None
        The shape of one image, if X holds them as flat rows.
    shuffle : bool, default=True
        If False, rows are held out in contiguous blocks.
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
        The labels, without the mark of unlabelled rows.
    class_prior_ : ndarray of shape (n_classes,)
        The class proportions among the training rows.
    means_ : ndarray of shape (n_classes, n_numbers)
        The class means in the first columns of ``transform``.
    covariances_ : ndarray of shape (n_classes, n_numbers, n_numbers)
        The classes' covariances there.
    temperature_ : float
        Divides the log-odds. It is fitted on held-out rows.
    intercept_ : ndarray of shape (n_classes,)
        Added to the log-odds, to match the class prior and the class weights.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch of 25 steps.
    n_iter_ : int
        The number of training steps.
    encoder_ : TableEncoder
        How the columns are read.

    Notes
    -----
    X may have at most 10,000 encoded columns, or values in an image. The Gaussian
    processes learn from up to 2,000 labels, and the flow from all. A graph links each
    row to its neighbours among 4,000.

    The labels' own proportions affect ``class_prior_`` only if they are unequal and the
    other rows do not contradict them. Rows of a class without labels are left out of it
    and of the density. More labels reveal smaller such classes, and a table with text
    is judged by its words alone.

    ``score_samples`` errs low if many numbers are missing. ``sample`` and
    ``inverse_transform`` return no text, and give a category that is no number, text,
    date or interval as its string.

    For images, the flow is :class:`skdigest.nn.ImageFlow`, and training shifts each
    image by up to 7% of its side. An image is squeezed to a coarser scale only while
    its sides are even, so crop odd ones.

    References
    ----------
    Izmailov, Kirichenko, Finzi and Wilson, "Semi-Supervised Learning with
    Normalizing Flows", ICML 2020.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_wine
    >>> from skdigest import FlowGMMClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> y_partial = np.where(np.arange(len(y)) % 12 == 0, y, -1)
    >>> model = FlowGMMClassifier(random_state=0).fit(X, y_partial)
    >>> model.score(X, y) > 0.9
    True
    """

    class_prior_: np.ndarray
    means_: np.ndarray
    intercept_: np.ndarray
    temperature_: float
    n_rows_: int

    # sample draws the levels that share one indicator, unless they occur only once.
    _encoder_options = {"scaling": "robust", "min_extra_count": 2}
    _constraints = {
        "teacher": BOOLEAN,
        "means": Options("learned", "fixed"),
        "unlabeled_weight": RealRange(0, brackets="[)") | AUTO,
        "class_prior": Constraint(
            "a list of probabilities in (0, 1], in the order of the sorted classes",
            ListOf(RealRange(0, 1, brackets="(]")).accepts,
        )
        | NONE,
        "consistency_weight": RealRange(0, brackets="[)"),
        "augmentation": Constraint("a function of rows and a generator", callable)
        | NONE,
        "noise": RealRange(0, brackets="[)") | AUTO,
        "n_couplings": IntegerRange(0),
        "max_iter": IntegerRange(1) | AUTO,
    }

    def __init__(
        self,
        *,
        teacher: bool = True,
        means: str = "learned",
        unlabeled_weight: float | str = "auto",
        class_prior: Any = None,
        class_weight: Any = None,
        consistency_weight: float = 0.0,
        augmentation: Callable[[Any, np.random.Generator], Any] | None = None,
        noise: float | str = "auto",
        n_couplings: int = 4,
        hidden_size: int = 64,
        max_iter: int | str = "auto",
        learning_rate: float = 0.005,
        categorical_features: Any = None,
        text_features: Any = "auto",
        image_shape: Any = None,
        shuffle: bool = True,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.teacher = teacher
        self.means = means
        self.unlabeled_weight = unlabeled_weight
        self.class_prior = class_prior
        self.class_weight = class_weight
        self.consistency_weight = consistency_weight
        self.augmentation = augmentation
        self.noise = noise
        self.n_couplings = n_couplings
        self.hidden_size = hidden_size
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.image_shape = image_shape
        self.shuffle = shuffle
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    @default_to_one_thread()
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Fit on labelled and unlabelled rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or images
            The labelled and the unlabelled rows together.
        y : array-like of shape (n_samples,)
            ``-1``, ``None`` or NaN marks an unlabelled row, except that labels of
            exactly -1 and 1 are two classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Of labelled and unlabelled rows alike. The class prior is estimated from the
            unlabelled rows, so use ``class_weight`` to favour a class.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group are held out together.

        Returns
        -------
        self
            The fitted estimator.
        """
        validated_X, n_samples = self._validate_fit_input(X)
        y = read_vector(y, n_samples)
        weights = read_weights(sample_weight, n_samples)
        groups = read_groups(groups, n_samples)
        has_weight = weights > 0
        labels = np.full(n_samples, -1)
        labels[has_weight] = self._read_labels(y[has_weight])
        n_classes = len(self.classes_)
        prior = self._validate_class_prior()
        rng = make_rng(self.random_state)

        # Give each row its class probabilities.
        model, data, generator = self._fit_preprocessing(
            X, validated_X, has_weight, rng
        )
        dataset = build_dataset(data, labels, weights, groups, self.shuffle, rng)
        targets = self._compute_targets(model, validated_X, dataset, prior, rng)
        validation_mask = select_validation_rows(
            dataset.labels, targets.probabilities, dataset.folds, dataset.groups
        )

        # Train the flow and the latent Gaussians.
        architecture = model.get_architecture(
            dataset, n_classes, learn_covariances=self.means == "learned"
        ) | {
            "n_classes": n_classes,
            "n_couplings": self.n_couplings,
            "hidden_size": self.hidden_size,
        }
        build_mixture = partial(model.build_mixture, architecture)
        mixture: FlowMixture = build_mixture(generator)
        config = self._resolve_training_config(model, dataset)
        history = train_mixture(
            mixture,
            model,
            dataset,
            targets,
            validation_mask,
            config,
            augment=self._make_augmenter(model, X, dataset.row_indices, rng),
            learning_rate=self.learning_rate,
            monitoring_options=self._monitoring_options,
            generator=generator,
            rng=rng,
        )
        mixture_weights = save_weights(mixture)

        # Calibrate in the precision that predictions use.
        fitted_mixture: Any = restore_module(
            build_mixture, mixture_weights, self._device, model.dtype
        )
        temperature, class_prior, intercept = calibrate_probabilities(
            partial(evaluate_mixture, fitted_mixture, model),
            dataset,
            targets,
            validation_mask,
            prior,
            config.temperature,
        )
        model = model.fit_margin_directions(fitted_mixture, dataset.data, temperature)
        self._store_state(
            model.to_state()
            | {
                "n_rows_": dataset.n_distinct_rows,
                "architecture_": architecture,
                "history_": history,
                "n_iter_": count_steps(history),
                "weights_": mixture_weights,
                "means_": mixture_weights["gaussians.means"].astype(np.float64),
                "temperature_": temperature,
                "class_prior_": class_prior,
                "intercept_": intercept + self._compute_log_class_weights(class_prior),
            }
        )
        return self

    def _validate_fit_input(self, X: Any) -> tuple[Any, int]:
        if self.image_shape is not None or is_image_stack(X):
            check_image_size(count_numbers_per_row(X))
        else:
            check_input_width(X, MAX_FEATURES)
        return super()._validate_fit_input(X)

    def _fit_preprocessing(
        self, X: Any, validated_X: Any, mask: np.ndarray, rng: np.random.Generator
    ) -> tuple[FlowModel, np.ndarray, torch.Generator]:
        """Return the model, the ordinal codes or images, and the training generator."""
        if not isinstance(validated_X, Table):
            step_cost = ImageFlowModel.estimate_step_cost(validated_X[0].size)
            image_model = ImageFlowModel.from_images(
                validated_X, mask, np.shape(X)[1:], self.image_shape
            )
            return image_model, validated_X, self._start_training(rng, step_cost)
        step_cost = TableFlowModel.estimate_step_cost(
            len(validated_X.labels), self.n_couplings, self.hidden_size
        )
        generator = self._start_training(rng, step_cost)
        n_classes = len(getattr(self, "classes_", ()))
        n_components = TableFlowModel.count_text_components(n_classes)
        codes = self._fit_encoder(validated_X, mask, text_components=n_components)
        model = TableFlowModel.from_table(validated_X, self._encoding, codes[mask], rng)
        return model, codes, generator

    def _compute_targets(
        self,
        model: FlowModel,
        validated_X: Any,
        dataset: SemiSupervisedDataset,
        prior: np.ndarray | None,
        rng: np.random.Generator,
    ) -> SoftTargets:
        """Return the rows' targets; without a teacher, unlabelled rows get zeros."""
        if not self.teacher or (dataset.labels >= 0).all():
            labels = encode_one_hot(dataset.labels, len(self.classes_))
            return SoftTargets(labels, novelty=np.zeros(len(labels)))
        word_vectors = None
        if isinstance(validated_X, Table):
            word_vectors = compute_word_vectors(
                validated_X, self._schema, dataset.row_indices
            )
        return compute_soft_targets(model, dataset, word_vectors, prior, rng)

    def _validate_class_prior(self) -> np.ndarray | None:
        """Return ``class_prior`` normalised to a sum of 1, or None if it is not set."""
        if self.class_prior is None:
            return None
        prior = np.asarray(self.class_prior, float)
        if len(prior) != len(self.classes_) or abs(prior.sum() - 1) > 0.01:
            raise ValueError(
                f"class_prior must have {len(self.classes_)} probabilities that sum to "
                f"1, for the classes {self.classes_.tolist()}; got {prior.tolist()}."
            )
        return np.asarray(prior / prior.sum())

    def _resolve_training_config(
        self, model: FlowModel, dataset: SemiSupervisedDataset
    ) -> FlowTrainingConfig:
        """Return the model's default configuration, overridden by the parameters."""
        fix_means = self.means == "fixed"
        config = get_default_config(model, dataset, self.teacher, fix_means)
        return replace(
            config,
            noise=float(resolve_auto(self.noise, config.noise)),
            n_steps=int(resolve_auto(self.max_iter, config.n_steps)),
            unlabeled_weight=resolve_auto(
                self.unlabeled_weight, config.unlabeled_weight
            ),
            consistency_weight=self.consistency_weight,
            fix_means=fix_means,
        )

    def _make_augmenter(
        self,
        model: FlowModel,
        X: Any,
        row_indices: np.ndarray,
        rng: np.random.Generator,
    ) -> Augmenter | None:
        """Wrap ``augmentation`` as a function from dataset indices to network input."""
        augmentation = self.augmentation
        if augmentation is None:
            return None

        def augment_batch(batch_indices: torch.Tensor) -> torch.Tensor:
            rows = _safe_indexing(X, row_indices[batch_indices.numpy()])
            augmented = self._validate_and_encode(augmentation(rows, rng))
            if len(augmented) != len(batch_indices):
                raise ValueError(
                    "augmentation must return as many rows as it receives; got "
                    f"{len(augmented)} for {len(batch_indices)}."
                )
            return as_tensor(model.to_network_input(augmented).astype(np.float32))

        return augment_batch

    def _compute_log_class_weights(self, class_prior: np.ndarray) -> np.ndarray:
        """Return the logarithm of ``class_weight``, of shape (n_classes,)."""
        class_indices = np.arange(len(self.classes_))
        weighted_prior = compute_training_weights(
            self.class_weight, self.classes_, class_indices, class_prior
        )
        return np.asarray(np.log((weighted_prior / class_prior).clip(1e-300)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class; missing numbers make it less certain.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        data = self._validate_and_encode(X)

        def compute_logits(inputs: np.ndarray) -> np.ndarray:
            log_joint = compute_log_joint(self._network, inputs)
            return np.asarray(log_joint / self.temperature_ + self.intercept_)

        return self._model.predict_probabilities(compute_logits, data)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the log-density of each row, in the units of X.

        It is a density in the observed numbers and a probability in the categories
        and in which values are missing. Columns that were constant in training are left
        out. It is exact for a row without missing numbers; those are integrated out
        with 32 draws.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            Natural logarithms. Higher is more typical.
        """
        data = self._validate_and_encode(X)
        return self._model.compute_log_density(self._network, data, self.n_rows_)

    def transform(self, X: Any) -> np.ndarray:
        """Return the latent rows.

        Each numeric column that varies has a latent one, after imputation.
        Indicators follow for the categories, the columns of 0 and 1, missing values,
        and the dates' hours, weekdays and seasons. An image has a latent value for each
        pixel and channel.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, n_latent)
            ``get_feature_names_out`` names the columns.
        """
        data = self._validate_and_encode(X)
        mixture = self._network
        latent = evaluate_mixture(
            mixture, self._model, data, lambda inputs: mixture.encode(inputs)[0]
        )
        return np.hstack([latent, self._model.to_indicators(data)])

    def inverse_transform(self, X: Any) -> Any:
        """Map latent rows back to rows of the table.

        Among a column's indicators, the largest is decoded. Rare categories share one
        indicator, so they come back as missing values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_latent)
            Latent rows, as ``transform`` gives them.

        Returns
        -------
        table of shape (n_samples, n_features), or images
            With the columns and dtypes seen in ``fit``.
        """
        check_is_fitted(self)
        X = check_array(X, dtype=np.float64)
        n_columns = len(self.get_feature_names_out())
        if X.shape[1] != n_columns:
            raise ValueError(
                f"X must have the {n_columns} columns that transform returns; "
                f"got {X.shape[1]}."
            )
        latent, indicators = np.hsplit(X, [self.means_.shape[1]])
        return self._model.decode(self._network, latent, indicators)

    def sample(
        self, n_samples: int = 1, y: Any = None, random_state: Any = None
    ) -> tuple[Any, np.ndarray]:
        """Draw new rows. Numbers stay in their training range, and integers integral.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows to draw.
        y : label or array-like of shape (n_samples,), default=None
            The class of all rows, or of each; by default drawn from ``class_prior_``.
        random_state : int, numpy generator or None, default=None
            None uses the classifier's ``random_state``.

        Returns
        -------
        X : table of shape (n_samples, n_features), or images
            With the columns and dtypes seen in ``fit``.
        y : ndarray of shape (n_samples,)
            The class of each row.
        """
        rng = self._make_sampling_rng(random_state, n_samples=n_samples)
        if y is None:
            class_indices = rng.choice(
                len(self.classes_), n_samples, p=self.class_prior_
            )
        else:
            if np.ndim(y) == 0:
                y = [y] * n_samples
            class_indices = find_class_indices(read_vector(y, n_samples), self.classes_)
        rows = self._model.sample(self._network, class_indices, rng)
        return rows, self.classes_[class_indices]

    def suggest_labels(self, X: Any, y: Any = None, n: int = 10) -> np.ndarray:
        """Select a diverse, representative batch of unlabelled rows to label.

        The estimator need not be fitted, so this can select the first batch.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or images
            The labelled and the unlabelled rows together.
        y : array-like of shape (n_samples,), default=None
            The labels so far, as for ``fit``; None if there are none.
        n : int, default=10
            The number of rows to select, at most 1,500.

        Returns
        -------
        ndarray of shape (n,)
            Row indices, the most useful first; fewer if fewer rows are unlabelled.
        """
        check_parameters(
            "suggest_labels", {"n": n}, {"n": IntegerRange(1, MAX_CANDIDATES)}
        )
        rng = make_rng(self.random_state)
        if hasattr(self, "weights_"):
            model = self._model
            data = self._validate_and_encode(X)
        else:
            estimator = clone(self)
            validated_X, n_samples = estimator._validate_fit_input(X)
            model, data, _ = estimator._fit_preprocessing(
                X, validated_X, np.ones(n_samples, bool), rng
            )
        labeled_mask = np.zeros(len(data), bool)
        if y is not None:
            classes = getattr(self, "classes_", None)
            labeled_mask = is_labeled(read_vector(y, len(data)), classes)
        return suggest_rows(model.to_distance_features, data, labeled_mask, n, rng)

    def boundary_distance(self, X: Any) -> np.ndarray:
        """Return how far each row's latent numbers are from those of another class.

        Categories and missingness are held fixed. Where the classes have different
        covariances the boundary is curved, and this is its first-order estimate.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            In latent units. Near 0, the prediction is uncertain.
        """
        data = self._validate_and_encode(X)
        compute_distances = partial(
            self._network.compute_boundary_distance,
            offsets=self.temperature_ * self.intercept_,
        )
        distances = evaluate_mixture(
            self._network, self._model, data, compute_distances
        )
        return np.where(distances < 0, np.inf, distances)

    def move_channel(
        self, X: Any, coupling: int, channel: int, shifts: Any = (-2, -1, 0, 1, 2)
    ) -> np.ndarray:
        """Visualise a channel of the image flow by shifting it, as in the paper.

        The images pass through the flow up to a coupling. One channel of its output is
        moved at every position, and the result is inverted.

        Parameters
        ----------
        X : images
            Laid out as in ``fit``.
        coupling : int
            Its index in the flow; -1 is the last.
        channel : int
            Each squeeze makes four times as many channels.
        shifts : array-like of shape (n_shifts,), default=(-2, -1, 0, 1, 2)
            In latent units, in which a class has a standard deviation of 1.

        Returns
        -------
        ndarray of shape (n_samples, n_shifts, ...)
            Images in the layout and units of X.
        """
        images = self._validate_and_encode(X)
        model = self._model
        if not isinstance(model, ImageFlowModel):
            raise ValueError(
                "move_channel requires a model that was fitted on images. For a table, "
                "change a column of transform(X) and call inverse_transform."
            )
        return model.move_channel(self._network, images, coupling, channel, shifts)

    @property
    def covariances_(self) -> np.ndarray:
        """The classes' covariances in the latent space."""
        check_is_fitted(self)
        return np.asarray(self._network.gaussians.compute_covariances().cpu().numpy())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that ``transform`` gives.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input's columns; they must match those of ``fit``, if it had
            any.

        Returns
        -------
        ndarray of str of shape (n_columns,)
            The names, in the order of the columns.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(self._model.get_output_names(names), object)

    @property
    def _model(self) -> FlowModel:
        return self._get_cached(self._restore_model, "model")

    def _restore_model(self) -> FlowModel:
        if self._is_image_input:
            return ImageFlowModel.from_state(vars(self))
        return TableFlowModel.from_state(vars(self), self._encoding)

    @property
    def _dtype(self) -> torch.dtype:
        return self._model.dtype

    def _build_network(self, generator: torch.Generator) -> FlowMixture:
        return self._model.build_mixture(self.architecture_, generator)

    def _migrate(self, version: int) -> None:
        migrate_flow_gmm(self.__dict__, version)
