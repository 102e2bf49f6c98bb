"""Model-agnostic meta-learning for classification, on many small related tasks."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import AUTO, NONE, IntegerRange, make_rng, resolve_auto
from skdigest._estimators.classifiers import compute_accuracy
from skdigest._inputs import (
    encode_labels,
    encode_one_hot,
    find_class_indices,
    read_classes,
    read_groups_or_one,
    read_vector,
    read_weights,
)
from skdigest._stats.gaussian import compute_class_means
from skdigest._training.tensors import as_tensor
from skdigest.transfer._base_maml import BaseMAML, TaskPredictions
from skdigest.transfer._episodes import ClassSampler, EpisodeRows, EpisodeSamplers
from skdigest.transfer._learner import (
    MetaLearner,
    Weights,
    compute_cross_entropy,
    make_prototype_head,
)

# Without groups, more classes than this indicate a few-shot problem.
MAX_SHARED_CLASSES = 20
# Five-way episodes, as in Finn et al. (2017).
DEFAULT_WAYS = 5


class MAMLClassifier(ClassifierMixin, BaseMAML):
    """A network that is trained to learn a new group, or new classes, from a few rows.

    The tasks may share their classes, as shops share "churns" and "stays". Or each has
    classes of its own, such as characters or people, and each training episode then
    has ``n_ways`` classes.

    Parameters
    ----------
    hidden_layer_sizes : "auto", int or list of int, default="auto"
        (64, 64) for tables, and (128,) after the convolutions for images.
    n_ways : "auto", int or None, default="auto"
        None if the classes are shared. ``"auto"`` is 5 if most rows have a class that
        occurs in one task only or, without groups, if there are more than 20 classes.
    n_shots : "auto" or int, default="auto"
        The support rows of a training episode, by default 10; with ``n_ways``, those
        of each class, by default 1.
    n_inner_steps : "auto" or int, default="auto"
        The gradient steps of an adaptation; by default 3, or 1 with ``n_ways``.
    inner_learning_rate : float, default=0.1
        The initial size of the inner steps. Training learns one per weight tensor.
    first_order : bool, default=False
        Omit the second derivatives, which is faster and can be less accurate.
    learning_rate : float, default=0.005
        The optimiser's step size at the peak of its one cycle.
    batch_size : "auto" or int, default="auto"
        The tasks per step: 16 for tables and 4 for images.
    max_iter : "auto" or int, default="auto"
        The training steps: a fifth of the rows, from 200 to 2,000, or 6,000 for images.
    validation_fraction : float, default=0.1
        The fraction of tasks held out to select the weights with the least loss.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that contain category codes, by name, position or mask.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text. ``"auto"`` detects them, and None uses no text.
    image_shape : tuple of int, default=None
        Reads flat rows as images of (height, width), with channels first or last.
    shuffle : bool, default=True
        For rows in time order, False holds out the last tasks, and ``score`` adapts to
        each task's first rows.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the problem is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of every 25 steps.
    n_iter_ : int
        The training steps taken.
    classes_ : ndarray
        The class labels, sorted.
    n_ways_ : int or None
        The classes of a training episode; None if the classes are shared.
    class_means_ : ndarray of shape (n_classes, n_hidden)
        The mean features of each class, which initialise an output layer.

    References
    ----------
    Triantafillou et al., "Meta-Dataset", ICLR 2020, for the prototype initialisation.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdigest import MAMLClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> model = MAMLClassifier(n_ways=3, max_iter=50, random_state=0)
    >>> model.fit(X[y < 7], y[y < 7]).adapt(X[7:10], y[7:10]).classes_
    array([7, 8, 9])
    """

    _sample_loss = compute_cross_entropy
    _constraints = BaseMAML._constraints | {
        "n_ways": IntegerRange(2, 1000) | AUTO | NONE
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        *,
        n_ways: Any = "auto",
        n_shots: int | str = "auto",
        n_inner_steps: int | str = "auto",
        inner_learning_rate: float = 0.1,
        first_order: bool = False,
        learning_rate: float = 5e-3,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        validation_fraction: float = 0.1,
        categorical_features: Any = None,
        text_features: Any = "auto",
        image_shape: Any = None,
        shuffle: bool = True,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_ways = n_ways
        self.n_shots = n_shots
        self.n_inner_steps = n_inner_steps
        self.inner_learning_rate = inner_learning_rate
        self.first_order = first_order
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.image_shape = image_shape
        self.shuffle = shuffle
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn an initialisation from which a few gradient steps fit a task.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or images
            The rows of all tasks.
        y : array-like of shape (n_samples,)
            Their labels.
        groups : array-like of shape (n_samples,), default=None
            The task of each row; optional with ``n_ways``.

        Returns
        -------
        self
            The fitted estimator.
        """
        data, n_rows = self._validate_fit_input(X)
        self.classes_, labels = read_classes(read_vector(y, n_rows))
        tasks = read_groups_or_one(groups, n_rows)
        n_classes = len(self.classes_)
        n_ways = self._resolve_n_ways(labels, tasks)
        self.n_outputs_ = n_classes
        self.n_ways_ = n_ways
        self.n_shots_ = resolve_auto(self.n_shots, 1 if n_ways else 10)
        rows = self._fit_inputs(data)
        rng = make_rng(self.random_state)
        if n_ways:
            samplers = self._make_class_samplers(labels, tasks, n_ways, rng)
        else:
            samplers = self._make_task_samplers(tasks, rng, labels)

        def get_one_hot_targets(episode_rows: EpisodeRows) -> np.ndarray:
            indices, ways = episode_rows
            class_indices = labels[indices] if ways is None else ways
            return np.asarray(
                class_indices[..., None] == np.arange(n_ways or n_classes)
            )

        learner = self._train_meta_learner(
            rows, get_one_hot_targets, samplers, rng, n_ways
        )
        means = self._compute_prototypes(learner, rows, labels, n_classes)
        self.class_means_ = means.astype(np.float32)
        if n_ways:  # replace the n_ways outputs by one for each class
            self._update_weights(_make_head(self.class_means_))
        return self

    def adapt(self, X: Any, y: Any) -> Self:
        """Return a new model that is fitted to the rows of one task.

        With ``n_ways``, or if ``y`` has several classes and all are new, its classes
        are those of ``y``. Otherwise it keeps the known ones, and adds any new ones.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A few rows of the task.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        MAMLClassifier
            The adapted copy. This model is not modified.
        """
        rows = self._validate_and_encode(X)
        return self._adapt_encoded(rows, read_vector(y, len(rows)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        logits = self._compute_outputs(self._validate_predict_input(X))
        return np.asarray(softmax(logits, axis=1))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class; before ``adapt``, in a typical task.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        return self._predict_encoded(self._validate_predict_input(X))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> float:
        """Return the accuracy; with ``groups``, after adapting to rows of each.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        y : array-like of shape (n_samples,)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.
        groups : array-like of shape (n_samples,), default=None
            The task of each row. The model adapts to some rows of each, and is tested
            on the others.

        Returns
        -------
        float
            The fraction of correct predictions, from 0 to 1.
        """
        if groups is None:
            rows = self._validate_predict_input(X)
        else:
            rows = self._validate_and_encode(X)
        y = read_vector(y, len(rows))
        weights = read_weights(sample_weight, len(rows))
        if groups is None:
            return compute_accuracy(y, self._predict_encoded(rows), weights)
        indices, predictions, _ = self._predict_queries(rows, y, groups)
        return float(np.average(predictions == y[indices], weights=weights[indices]))

    def _resolve_n_ways(self, labels: np.ndarray, tasks: np.ndarray) -> int | None:
        n_classes = len(self.classes_)
        if self.n_ways is None:
            return None
        if self.n_ways != "auto":
            return int(min(self.n_ways, n_classes))
        if np.ptp(tasks):
            task_class_pairs = np.unique(tasks * n_classes + labels)
            n_tasks_by_class = np.bincount(task_class_pairs % n_classes)
            is_few_shot = np.median(n_tasks_by_class[labels]) == 1
        else:
            is_few_shot = n_classes > MAX_SHARED_CLASSES
        return min(DEFAULT_WAYS, n_classes) if is_few_shot else None

    def _make_class_samplers(
        self,
        labels: np.ndarray,
        tasks: np.ndarray,
        n_ways: int,
        rng: np.random.Generator,
    ) -> EpisodeSamplers:
        """Return samplers for tasks that have their own classes."""

        def make_sampler(mask: np.ndarray) -> ClassSampler:
            indices = np.flatnonzero(mask)
            return ClassSampler(indices, tasks, labels, n_ways, self.n_shots_, rng)

        self.needs_adaptation_ = True
        groups = tasks if np.ptp(tasks) else labels
        validation_mask = self._make_validation_mask(groups, rng)
        training = make_sampler(~validation_mask)
        validation = make_sampler(validation_mask)
        if training.tasks and validation.tasks:
            return EpisodeSamplers(training, validation)
        training = make_sampler(np.ones_like(validation_mask))
        if not training.tasks:
            raise ValueError(
                f"With n_ways={n_ways}, some task needs two classes, one of them with "
                "two rows or more, but no task has that. If the tasks share their "
                "classes, set n_ways=None."
            )
        return EpisodeSamplers(training, None)

    def _compute_prototypes(
        self, learner: MetaLearner, rows: np.ndarray, labels: np.ndarray, n_classes: int
    ) -> np.ndarray:
        """Return the mean features of each class, shape (n_classes, n_hidden)."""
        features = self._inputs.evaluate_network(
            learner.network, rows, learner.compute_features
        )
        return compute_class_means(features, labels, n_classes)

    def _adapt_encoded(self, rows: np.ndarray, y: np.ndarray) -> Self:
        task_classes, labels = encode_labels(y)
        fitted_classes = self.classes_.tolist()
        new_classes = set(task_classes.tolist()) - set(fitted_classes)
        mistyped = set(map(str, new_classes)) & set(map(str, fitted_classes))
        if mistyped:
            raise ValueError(
                f"y has the classes {sorted(mistyped)} in another type than in "
                "fit. Convert them."
            )
        if not self.n_ways_ and not new_classes:
            return self._make_adapted_copy(rows, _encode_targets(y, self.classes_))
        if self.n_ways_ and len(task_classes) == 1:
            raise ValueError(
                f"y has only one class, {task_classes.tolist()[0]!r}. With "
                f"n_ways_={self.n_ways_}, adapt uses only the classes of y, and needs "
                "at least two."
            )
        means = self._compute_prototypes(self._network, rows, labels, len(task_classes))
        if self.n_ways_ or len(new_classes) == len(task_classes) > 1:
            classes, _ = read_classes(task_classes)
        else:
            classes, means = self._merge_with_fitted_classes(task_classes, means)
        targets = _encode_targets(y, classes)
        adapted = self._make_adapted_copy(rows, targets, _make_head(means))
        adapted.classes_ = classes
        adapted.n_outputs_ = len(classes)
        adapted.class_means_ = means.astype(np.float32)
        return adapted

    def _merge_with_fitted_classes(
        self, task_classes: np.ndarray, task_means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the union of the classes, and its means; the task's take priority."""
        names = np.array([*self.classes_.tolist(), *task_classes.tolist()], object)
        classes, indices = read_classes(names)
        n_fitted = len(self.classes_)
        means = np.zeros((len(classes), task_means.shape[1]))
        means[indices[:n_fitted]] = self.class_means_
        means[indices[n_fitted:]] = task_means
        return classes, means

    def _predict_encoded(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.classes_[self._compute_outputs(rows).argmax(axis=1)])

    def _get_support_strata(self, y: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        return encode_labels(y)[1] if self.n_ways_ else tasks

    def _predict_task(
        self, support_rows: np.ndarray, support_y: np.ndarray, query_rows: np.ndarray
    ) -> TaskPredictions:
        if self.n_ways_ and len(set(support_y)) == 1:
            classes = support_y[:1]
            logits = np.zeros((len(query_rows), 1))
        else:
            adapted = self._adapt_encoded(support_rows, support_y)
            classes = adapted.classes_
            logits = adapted._compute_outputs(query_rows)
        predictions = classes[logits.argmax(axis=1)]
        return TaskPredictions(predictions, classes, softmax(logits, axis=1))


def _encode_targets(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return encode_one_hot(find_class_indices(y, classes), len(classes))


def _make_head(means: np.ndarray) -> Weights:
    is_present = np.ones(len(means), bool)
    return make_prototype_head(as_tensor(means), as_tensor(is_present))
