"""Train on a small target set, and on the most similar rows of a large source."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from scipy.special import softmax

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import (
    AUTO,
    IntegerRange,
    Options,
    RealRange,
    make_rng,
    resolve_auto,
)
from skdigest._estimators.classifiers import ProbabilisticClassifierMixin
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._estimators.tables import BaseTableOrImageEstimator
from skdigest._inputs import Table, read_classes, read_vector
from skdigest._training.devices import StepCost
from skdigest._training.engine import OptimizerConfig, count_steps, train_steps
from skdigest._training.inputs import NETWORK_ENCODER_OPTIONS
from skdigest._training.schedules import compute_one_cycle_factor
from skdigest._training.weights import save_weights
from skdigest.transfer._joint_training import JointObjective, LabeledInputs
from skdigest.transfer._migrations import migrate_selective_transfer
from skdigest.transfer._neighborhoods import (
    Neighborhoods,
    check_ranking_size,
    select_neighborhoods,
)
from skdigest.transfer._target_inputs import TargetInputs, measure_target_inputs
from skdigest.transfer._warning import TaskWarning


class SelectiveTransferClassifier(
    ProbabilisticClassifierMixin, BaseTorchEstimator, BaseTableOrImageEstimator
):
    """A classifier for a small set, helped by a large one that has other labels.

    One trunk with two heads trains on the target rows and on each one's nearest source
    rows. After each round, a row with a wrong or uncertain prediction gets more
    neighbours. X is a mixed table or images, and the source has the same columns or
    shape.

    Parameters
    ----------
    hidden_layer_sizes : "auto", int or list of int, default="auto"
        The widths of the trunk's dense layers.
    selection : {"nearest", "random", "all"}, default="nearest"
        The controls: ``"random"`` gives each row a random neighbourhood, and ``"all"``
        samples from the whole source.
    n_neighbors : "auto" or int, default="auto"
        The initial size of a neighbourhood; by default the source's rows divided by
        twice the target's, from 1 to 1,000.
    n_rounds : int, default=5
        The rounds of training, between which the neighbourhoods grow.
    source_weight : float, default=10
        The weight of the source's loss beside the target's. A high one keeps the trunk
        from memorising the is_target target rows.
    dropout : float, default=0.15
        The fraction of hidden units that is zeroed in training.
    weight_decay : float, default=0.1
        The optimiser's decoupled weight decay.
    learning_rate : float, default=0.003
        The optimiser's step size at the peak of its one cycle.
    batch_size : "auto" or int, default="auto"
        The rows of a step, a quarter of them from the target; by default 64 images or
        128 rows of a table.
    max_iter : "auto" or int, default="auto"
        The steps of all rounds: a tenth of all rows, from 200 to 1,500.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that contain category codes, by name, position or mask.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text. ``"auto"`` detects them, and None uses no text.
    image_shape : tuple of int, default=None
        Reads flat rows as images of (height, width), with channels first or last.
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
    classes_ : ndarray
        The class labels, sorted.
    neighbors_ : list of ndarray
        For each target row, its source rows in the last round, the nearest first.
        Empty if all were used.
    source_counts_ : ndarray of shape (n_source_rows,)
        How many target rows selected each source row. With ``neighbors_``, this can
        make a saved model several times the size of its weights.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The training steps taken.

    References
    ----------
    Ge and Yu, "Borrowing Treasures from the Wealthy: Deep Transfer Learning through
    Selective Joint Fine-tuning", CVPR 2017.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdigest import SelectiveTransferClassifier
    >>> X, digits = load_digits(return_X_y=True)
    >>> is_target = (digits[:100] == 3) | (digits[:100] == 8)
    >>> model = SelectiveTransferClassifier(random_state=0)
    >>> y = digits[:100][is_target] == 3
    >>> _ = model.fit(X[:100][is_target], y, X[100:], digits[100:])
    >>> {3, 8} <= set(digits[100:][model.source_counts_ > 3])
    True
    """

    _encoder_options = NETWORK_ENCODER_OPTIONS
    _constraints = {
        "selection": Options("nearest", "random", "all"),
        "n_neighbors": IntegerRange(1) | AUTO,
        "n_rounds": IntegerRange(1),
        "source_weight": RealRange(0, brackets="[)"),
        "max_iter": IntegerRange(1) | AUTO,
    }
    # With metadata routing enabled, the source is requested by default.
    __metadata_request__fit = {"X_source": True, "y_source": True}

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        *,
        selection: str = "nearest",
        n_neighbors: int | str = "auto",
        n_rounds: int = 5,
        source_weight: float = 10.0,
        dropout: float = 0.15,
        weight_decay: float = 0.1,
        learning_rate: float = 3e-3,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        categorical_features: Any = None,
        text_features: Any = "auto",
        image_shape: Any = None,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.selection = selection
        self.n_neighbors = n_neighbors
        self.n_rounds = n_rounds
        self.source_weight = source_weight
        self.dropout = dropout
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.image_shape = image_shape
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any, X_source: Any = None, y_source: Any = None) -> Self:
        """Train on the target and the source; without a source, it warns.

        After other steps, a pipeline needs ``transform_input=["X_source"]``.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or images
            The target's rows.
        y : array-like of shape (n_samples,)
            Their labels.
        X_source : table or images, default=None
            The large set, with the columns or the shape of X.
        y_source : array-like of shape (n_source_rows,), default=None
            Its labels, which may be other classes than those of y.

        Returns
        -------
        self
            The fitted estimator.
        """
        data, n_rows = self._validate_fit_input(X)
        self.classes_, labels = read_classes(read_vector(y, n_rows))
        if (X_source is None) != (y_source is None):
            raise ValueError("X_source and y_source must be given together.")
        if X_source is None:
            warnings.warn(
                "Without X_source and y_source nothing is transferred: the network is "
                "trained on X alone. Pass them to fit.",
                TaskWarning,
                stacklevel=4,
            )
        n_source_rows = 0 if y_source is None else len(np.atleast_1d(y_source))
        default_size = int(np.clip(n_source_rows // (2 * n_rows), 1, 1000))
        initial_size = resolve_auto(self.n_neighbors, default_size)
        check_ranking_size(
            n_rows,
            n_source_rows,
            selection=self.selection,
            initial_size=initial_size,
            n_rounds=self.n_rounds,
        )
        rows = self._fit_encoder(data)
        source_rows = rows[:0]
        source_labels = labels[:0]
        if X_source is not None:
            source_rows, source_labels = self._fit_source(data, X_source, y_source)
            rows = self._validate_and_encode(X)

        self.inputs_ = measure_target_inputs(self._table_encoding, rows)
        self.input_shape_ = self._inputs.shape
        target = LabeledInputs(self._inputs.prepare_for_training(rows), labels)
        source_inputs = target.inputs[:0]
        if len(source_rows):
            source_inputs = self._inputs.prepare_for_training(source_rows)
        source = LabeledInputs(source_inputs, source_labels)

        rng = make_rng(self.random_state)
        neighborhoods = select_neighborhoods(
            target.inputs,
            source.inputs,
            selection=self.selection,
            initial_size=initial_size,
            n_rounds=self.n_rounds,
            n_code_columns=len(self._inputs.embedded),
            rng=rng,
        )
        self._train_network(target, source, neighborhoods, rng)
        self.neighbors_ = neighborhoods.get_neighbors()
        self.source_counts_ = neighborhoods.count_source_selections()
        return self

    def _fit_source(
        self, data: Any, X_source: Any, y_source: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Refit a table's encoder on both sets; return the source's rows and labels."""
        try:
            if isinstance(data, Table):  # the small target set lacks many categories
                source_table = self._check_columns(Table(X_source))
                self._fit_encoder(data.stack_rows(source_table))
            rows = self._validate_and_encode(X_source)
            _, labels = read_classes(read_vector(y_source, len(rows)))
        except ValueError as error:
            raise ValueError(f"In X_source or y_source: {error}") from error
        return rows, labels

    def _train_network(
        self,
        target: LabeledInputs,
        source: LabeledInputs,
        neighborhoods: Neighborhoods,
        rng: np.random.Generator,
    ) -> None:
        """Train with a head for each set, and store the weights with the target's."""
        n_rows = len(target.labels) + len(source.labels)
        n_classes = len(self.classes_)
        batch_size = resolve_auto(self.batch_size, 64 if self._is_image_input else 128)
        n_steps = resolve_auto(self.max_iter, int(np.clip(n_rows // 10, 200, 1500)))
        layer_sizes = self._inputs.resolve_layer_sizes(self.hidden_layer_sizes)
        n_outputs = n_classes + source.labels.max(initial=0) + 1
        row_cost = self._inputs.count_multiplications(layer_sizes, n_outputs)
        generator = self._start_training(rng, StepCost(batch_size * row_cost, 60))
        network = self._inputs.build_network(
            layer_sizes, n_outputs, self.dropout, generator
        )
        objective = JointObjective(
            target=target,
            source=source,
            neighborhoods=neighborhoods,
            n_classes=n_classes,
            batch_size=batch_size,
            source_weight=self.source_weight,
        )
        batches = objective.generate_batches(
            network, n_steps, self.n_rounds, generator.device, rng
        )
        config = OptimizerConfig(
            self.learning_rate,
            weight_decay=self.weight_decay,
            schedule=compute_one_cycle_factor,
        )
        self.history_ = train_steps(
            network,
            objective.compute_loss,
            lambda: next(batches),
            n_steps,
            config,
            **self._monitoring_options,
        )
        self.hidden_layer_sizes_ = layer_sizes
        self.n_iter_ = count_steps(self.history_)
        self.weights_ = {
            name: array[:n_classes].copy() if name.startswith("output.") else array
            for name, array in save_weights(network).items()
        }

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
        rows = self._validate_and_encode(X)
        logits = self._inputs.evaluate_network(self._network, rows)
        return np.asarray(softmax(logits, axis=1))

    @property
    def _inputs(self) -> TargetInputs:
        return TargetInputs(self._table_encoding, **self.inputs_)

    @property
    def _dtype(self) -> torch.dtype:
        return self._inputs.dtype

    def _build_network(self, generator: torch.Generator) -> torch.nn.Module:
        return self._inputs.build_network(
            self.hidden_layer_sizes_, len(self.classes_), dropout=0, generator=generator
        )

    def _migrate(self, version: int) -> None:
        migrate_selective_transfer(self.__dict__, version)
