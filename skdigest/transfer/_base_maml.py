"""The base of the MAML estimators: meta-training and adaptation."""

import copy
import warnings
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from skdigest._base.arrays import group_indices
from skdigest._base.parameters import (
    AUTO,
    BOOLEAN,
    IntegerRange,
    RealRange,
    resolve_auto,
)
from skdigest._base.splits import make_validation_mask
from skdigest._base.torch_modes import suspend_torch_modes
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._estimators.tables import BaseTableOrImageEstimator
from skdigest._inputs import read_groups_or_one, read_vector
from skdigest._training.batches import Batch
from skdigest._training.devices import StepCost
from skdigest._training.engine import OptimizerConfig, count_steps, train_steps
from skdigest._training.inference import prepare_inference
from skdigest._training.inputs import (
    NETWORK_ENCODER_OPTIONS,
    NetworkInputs,
    measure_inputs,
)
from skdigest._training.schedules import compute_one_cycle_factor
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import get_rows_per_pass, save_weights
from skdigest.transfer._episodes import (
    N_QUERIES,
    ClassSampler,
    EpisodeSamplers,
    TargetGetter,
    TaskSampler,
    make_episode_batch,
)
from skdigest.transfer._learner import MetaLearner, SampleLoss, WeightedSamples, Weights
from skdigest.transfer._migrations import migrate_maml
from skdigest.transfer._warning import TaskWarning

# More batches reduce the variance of the validation loss, and cost time.
N_VALIDATION_BATCHES = 8


class TaskPredictions(NamedTuple):
    """Predictions for a task's query rows, after adaptation to its support rows."""

    predictions: np.ndarray
    classes: np.ndarray | None = None
    probabilities: np.ndarray | None = None  # (n_query_rows, len(classes))


class QueryPredictions(NamedTuple):
    """The query rows of all tasks, concatenated, and the results of each task."""

    indices: np.ndarray
    predictions: np.ndarray
    by_task: list[TaskPredictions]


class BaseMAML(BaseTorchEstimator, BaseTableOrImageEstimator):
    """Learns an initialisation from which a few gradient steps fit a new task."""

    _encoder_options = NETWORK_ENCODER_OPTIONS
    _constraints = {
        "n_shots": IntegerRange(1, 1000) | AUTO,
        "n_inner_steps": IntegerRange(0, 100) | AUTO,
        "inner_learning_rate": RealRange(0),
        "first_order": BOOLEAN,
        "max_iter": IntegerRange(1) | AUTO,
    }
    # With metadata routing enabled, groups are requested by default.
    __metadata_request__fit = {"groups": True}
    __metadata_request__score = {"groups": True}

    _sample_loss: ClassVar[SampleLoss]
    batch_size: Any
    first_order: bool
    hidden_layer_sizes: Any
    inner_learning_rate: float
    learning_rate: float
    max_iter: Any
    n_inner_steps: Any
    n_outputs_: int
    n_shots_: int
    shuffle: bool
    validation_fraction: float

    def _fit_inputs(self, data: Any) -> np.ndarray:
        """Fit the encoding and scaling of a table or images; return the rows."""
        rows = self._fit_encoder(data)
        self.inputs_ = measure_inputs(self._table_encoding, rows)
        self.input_shape_ = self._inputs.shape
        return rows

    def _make_task_samplers(
        self,
        tasks: np.ndarray,
        rng: np.random.Generator,
        classes: np.ndarray | None = None,
    ) -> EpisodeSamplers:
        """Return samplers for tasks that share their outputs."""
        n_tasks = tasks.max() + 1
        self.needs_adaptation_ = bool(1 < n_tasks < len(tasks))
        if not self.needs_adaptation_:
            warnings.warn(
                f"The {len(tasks)} rows form {n_tasks} task(s), so adaptation cannot "
                "be learned. Pass groups of several rows; GridSearchCV routes groups "
                "to fit and score only after "
                "sklearn.set_config(enable_metadata_routing=True).",
                TaskWarning,
                stacklevel=5,
            )
        validation_mask = self._make_validation_mask(tasks, rng, classes)
        training_indices = np.flatnonzero(~validation_mask)
        training = TaskSampler(training_indices, tasks, self.n_shots_, rng)
        if not validation_mask.any():
            return EpisodeSamplers(training, None)
        validation_indices = np.flatnonzero(validation_mask)
        validation = TaskSampler(validation_indices, tasks, self.n_shots_, rng)
        return EpisodeSamplers(training, validation)

    def _make_validation_mask(
        self,
        groups: np.ndarray,
        rng: np.random.Generator,
        classes: np.ndarray | None = None,
    ) -> np.ndarray:
        """Hold out entire groups, or single rows if there is only one group."""
        return make_validation_mask(
            len(groups),
            self.validation_fraction,
            rng,
            classes=classes,
            groups=groups if np.ptp(groups) else None,
            shuffle=self.shuffle,
        )

    def _train_meta_learner(
        self,
        rows: np.ndarray,
        get_targets: TargetGetter,
        samplers: EpisodeSamplers,
        rng: np.random.Generator,
        n_ways: int | None = None,
    ) -> MetaLearner:
        """Train on episodes; store the weights with the least validation loss."""
        if self._is_image_input:
            default_sizes: Any = "auto"
            default_batch_size = 4
            max_default_steps = 6000
        else:
            default_sizes = [64, 64]
            default_batch_size = 16
            max_default_steps = 2000
        layer_sizes = resolve_auto(self.hidden_layer_sizes, default_sizes)
        self.hidden_layer_sizes_ = self._inputs.resolve_layer_sizes(layer_sizes)
        self.n_inner_steps_ = resolve_auto(self.n_inner_steps, 1 if n_ways else 3)
        batch_size = resolve_auto(self.batch_size, default_batch_size)
        default_steps = int(np.clip(len(rows) // 5, 200, max_default_steps))
        n_steps = resolve_auto(self.max_iter, default_steps)

        row_cost = self._inputs.count_multiplications(
            self.hidden_layer_sizes_, n_ways or self.n_outputs_
        )
        rows_per_step = batch_size * (self.n_shots_ + N_QUERIES)
        step_cost = StepCost(row_cost * rows_per_step, 250 * self.n_inner_steps_)
        generator = self._start_training(rng, step_cost)
        learner = self._build_network(generator, n_ways)
        inputs = self._inputs.prepare_for_training(rows)

        def sample_batch(sampler: TaskSampler | ClassSampler) -> Batch:
            episodes = sampler.sample_episodes(batch_size)
            return make_episode_batch(episodes, inputs, get_targets, generator.device)

        validation_batches = None
        if samplers.validation is not None:
            validation_batches = [
                sample_batch(samplers.validation) for _ in range(N_VALIDATION_BATCHES)
            ]
        config = OptimizerConfig(
            self.learning_rate,
            schedule=compute_one_cycle_factor,
            clip_norm=1.0,
            weight_decay=0.01,
            # Restore the best weights, but complete the schedule.
            patience=n_steps if validation_batches else None,
        )
        self.history_ = train_steps(
            learner,
            Tensor.mean,
            lambda: sample_batch(samplers.training),
            n_steps,
            config,
            validation=validation_batches,
            **self._monitoring_options,
        )
        self.n_iter_ = count_steps(self.history_)
        self.weights_ = save_weights(learner)
        return learner

    def _build_network(
        self, generator: torch.Generator, n_ways: int | None = None
    ) -> MetaLearner:
        network = self._inputs.build_network(
            self.hidden_layer_sizes_,
            n_outputs=n_ways or self.n_outputs_,
            dropout=0,
            generator=generator,
        )
        return MetaLearner(
            network,
            type(self)._sample_loss,
            self.n_inner_steps_,
            self.inner_learning_rate,
            first_order=self.first_order,
            uses_prototypes=bool(n_ways),
        )

    @suspend_torch_modes()
    def _make_adapted_copy(
        self, rows: np.ndarray, targets: np.ndarray, head: Weights | None = None
    ) -> Self:
        """Return a copy after the inner steps, which start from ``head`` if given."""
        # functional_call modifies the module temporarily, and threads share this one.
        learner = copy.deepcopy(self._network)
        like = learner.log_rates
        chunk_size = get_rows_per_pass(self.input_shape_)
        sample_weights = np.full(len(rows), 1 / len(rows))
        arrays = (self._inputs.prepare_rows(rows), targets, sample_weights)
        splits = [as_tensor(array).to(like).split(chunk_size) for array in arrays]
        chunks = [WeightedSamples(*chunk) for chunk in zip(*splits, strict=True)]
        initial_weights: Weights = dict(learner.network.named_parameters())
        for name, tensor in (head or {}).items():
            initial_weights[name] = tensor.to(like)

        adapted = copy.copy(self)
        with prepare_inference(learner, rows.size):
            adapted._update_weights(learner.adapt_weights(initial_weights, chunks))
        adapted.needs_adaptation_ = False
        if not all(np.isfinite(array).all() for array in adapted.weights_.values()):
            raise ValueError(
                "adapt produced non-finite weights with "
                f"n_inner_steps={self.n_inner_steps_}. Check that X and y are on the "
                "scale of the training data."
            )
        return adapted

    def _update_weights(self, network_weights: Weights) -> None:
        arrays = {
            f"network.{name}": tensor.detach().float().cpu().numpy()
            for name, tensor in network_weights.items()
        }
        self._store_state({"weights_": self.weights_ | arrays})

    def _validate_predict_input(self, X: Any) -> np.ndarray:
        """Return the encoded rows, and warn if ``adapt`` has not been called."""
        rows = self._validate_and_encode(X)
        if self.needs_adaptation_:
            warnings.warn(
                f"This {type(self).__name__} has not adapted to a task, so it predicts "
                "for a typical one. Call adapt first; in a search, pass "
                "scoring=adapted_scorer(...).",
                TaskWarning,
                stacklevel=3,
            )
        return rows

    def _compute_outputs(self, rows: np.ndarray) -> np.ndarray:
        return self._inputs.evaluate_network(self._network.network, rows)

    def _predict_queries(
        self, rows: np.ndarray, y: np.ndarray, groups: Any
    ) -> QueryPredictions:
        """Adapt to at most half of each task's rows, and predict its other rows."""
        tasks = read_groups_or_one(groups, len(rows))
        strata = self._get_support_strata(y, tasks)
        rng = np.random.default_rng(0)
        queries = []
        by_task = []
        for task_indices in group_indices(np.arange(len(rows)), tasks):
            shots = []
            for indices in group_indices(task_indices, strata):
                candidates = rng.permutation(indices) if self.shuffle else indices
                shots.append(candidates[: min(self.n_shots_, len(indices) // 2)])
            support = np.concatenate(shots)
            if len(support):
                query = np.setdiff1d(task_indices, support)
                queries.append(query)
                by_task.append(
                    self._predict_task(rows[support], y[support], rows[query])
                )
        if not queries:
            raise ValueError(
                "Scoring with groups needs a task with enough rows for both a support "
                "and a query set."
            )
        predictions = np.concatenate([task.predictions for task in by_task])
        return QueryPredictions(np.concatenate(queries), predictions, by_task)

    def _get_support_strata(self, y: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        """Return each row's stratum; a task has ``n_shots_`` support rows of each."""
        return tasks

    def _predict_task(
        self, support_rows: np.ndarray, support_y: np.ndarray, query_rows: np.ndarray
    ) -> TaskPredictions:
        raise NotImplementedError

    @property
    def _inputs(self) -> NetworkInputs:
        return NetworkInputs(self._table_encoding, **self.inputs_)

    @property
    def _dtype(self) -> torch.dtype:
        return self._inputs.dtype

    def _migrate(self, version: int) -> None:
        migrate_maml(self.__dict__, version)


def predict_queries(
    estimator: BaseMAML, X: Any, y: Any, groups: Any
) -> tuple[np.ndarray, QueryPredictions]:
    """Return the validated y, and the predictions that ``score`` uses with groups."""
    rows = estimator._validate_and_encode(X)
    y = np.asarray(y)
    if y.ndim == 1:
        y = read_vector(y, len(rows))
    return y, estimator._predict_queries(rows, y, groups)
