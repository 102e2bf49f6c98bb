"""Model-agnostic meta-learning for regression, for many small related tasks."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import make_rng, resolve_auto
from skdigest._inputs import read_groups_or_one, read_numeric_target, read_weights
from skdigest._stats.scaling import compute_mean_and_scale, standardize_targets
from skdigest._training.tensors import as_tensor
from skdigest.nn.losses import compute_squared_error
from skdigest.transfer._base_maml import BaseMAML, TaskPredictions

# The inner steps cannot correct a larger offset, in standard deviations of the target.
MAX_TARGET_OFFSET = 3


class MAMLRegressor(RegressorMixin, BaseMAML):
    """A network that is trained to fit a new group from a few of its rows.

    ``fit`` learns an initialisation from many groups, such as shops or patients, and
    ``adapt`` takes a few gradient steps from it. X is a mixed table or images. A search
    must enable metadata routing, and wrap any ``scoring=`` in ``adapted_scorer``, or it
    scores the model before ``adapt``.

    Parameters
    ----------
    hidden_layer_sizes : "auto", int or list of int, default="auto"
        (64, 64) for tables, and (128,) after the convolutions for images.
    n_shots : "auto" or int, default="auto"
        The support rows of a training episode; by default 10. Set it near the number
        of rows that ``adapt`` will get.
    n_inner_steps : "auto" or int, default="auto"
        The gradient steps of an adaptation; by default 3.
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

    References
    ----------
    Finn, Abbeel and Levine, "Model-Agnostic Meta-Learning for Fast Adaptation of Deep
    Networks", ICML 2017. Antoniou, Edwards and Storkey, "How to Train Your MAML", 2019.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest import MAMLRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 1))
    >>> shops = np.arange(1000) % 50
    >>> y = rng.normal(size=50)[shops] * X[:, 0]
    >>> model = MAMLRegressor(max_iter=50, random_state=0).fit(X, y, groups=shops)
    >>> model.adapt(X[:10], -X[:10, 0]).score(X, -X[:, 0]) > 0.8
    True
    """

    _sample_loss = compute_squared_error

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        *,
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
            Their targets.
        groups : array-like of shape (n_samples,), default=None
            The task of each row.

        Returns
        -------
        self
            The fitted estimator.
        """
        data, n_rows = self._validate_fit_input(X)
        y = read_numeric_target(y, n_rows)
        tasks = read_groups_or_one(groups, n_rows)
        mean, scale = compute_mean_and_scale(y, np.ones(n_rows))
        self.target_mean_ = mean
        self.target_scale_ = scale
        targets = standardize_targets(y, mean, scale)
        self.n_outputs_ = targets.shape[1]
        self.n_shots_ = resolve_auto(self.n_shots, 10)
        rows = self._fit_inputs(data)
        rng = make_rng(self.random_state)
        samplers = self._make_task_samplers(tasks, rng)
        self._train_meta_learner(
            rows, lambda episode_rows: targets[episode_rows.indices], samplers, rng
        )
        return self

    def adapt(self, X: Any, y: Any) -> Self:
        """Return a new model that is fitted to the rows of one task.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A few rows of the task.
        y : array-like of shape (n_samples,)
            Their targets.

        Returns
        -------
        MAMLRegressor
            The adapted copy. This model is not modified.
        """
        rows = self._validate_and_encode(X)
        return self._adapt_encoded(rows, read_numeric_target(y, len(rows)))

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted targets; before ``adapt``, those of a typical task.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            In the units of y.
        """
        return self._predict_encoded(self._validate_predict_input(X))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> float:
        """Return R²; with ``groups``, after adapting to ``n_shots`` rows of each.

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
            At most 1; 0 is no better than the mean of y.
        """
        if groups is None:
            rows = self._validate_predict_input(X)
        else:
            rows = self._validate_and_encode(X)
        y = read_numeric_target(y, len(rows))
        weights = read_weights(sample_weight, len(rows))
        if groups is None:
            predictions = self._predict_encoded(rows)
            return float(r2_score(y, predictions, sample_weight=weights))
        indices, predictions, _ = self._predict_queries(rows, y, groups)
        return float(r2_score(y[indices], predictions, sample_weight=weights[indices]))

    def _adapt_encoded(self, rows: np.ndarray, y: np.ndarray) -> Self:
        if y[0].size != self.target_mean_.size:
            raise ValueError(
                f"y has {y[0].size} targets, and fit had {self.target_mean_.size}."
            )
        targets = standardize_targets(y, self.target_mean_, self.target_scale_)
        offset = np.median(targets - self._compute_outputs(rows), axis=0)
        is_large = np.abs(offset) > MAX_TARGET_OFFSET
        bias = self.weights_["network.output.bias"] + offset * is_large
        return self._make_adapted_copy(rows, targets, {"output.bias": as_tensor(bias)})

    def _predict_encoded(self, rows: np.ndarray) -> np.ndarray:
        outputs = self._compute_outputs(rows).reshape(-1, *np.shape(self.target_mean_))
        scale = np.where(self.target_scale_, self.target_scale_, 1)
        return np.asarray(self.target_mean_ + scale * outputs)

    def _predict_task(
        self, support_rows: np.ndarray, support_y: np.ndarray, query_rows: np.ndarray
    ) -> TaskPredictions:
        adapted = self._adapt_encoded(support_rows, support_y)
        return TaskPredictions(adapted._predict_encoded(query_rows))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
