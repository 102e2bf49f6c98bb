"""Train a ``NeuralModel``, from its initial or its fitted weights."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from skdigest._base.arrays import apply_in_chunks
from skdigest._base.parameters import make_rng, resolve_auto
from skdigest._base.splits import make_subset_validation_mask
from skdigest._inputs import read_groups
from skdigest._training.batches import Batch, Batches, RowBatches
from skdigest._training.callbacks import index_callbacks
from skdigest._training.devices import make_generator, select_training_device
from skdigest._training.engine import (
    OptimizerConfig,
    train_module,
)
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import (
    get_rows_per_pass,
    load_weights,
    pack_weights,
    save_weights,
)
from skdigest.neural._architectures import DEFAULT_LEARNING_RATE
from skdigest.neural._late_epoch import WeightRecorder
from skdigest.neural._model import NeuralModel
from skdigest.neural._targets import RowLoss
from skdigest.neural._torch_objects import (
    are_probabilities,
    check_output,
    convert_to_logits,
    make_row_loss,
)
from skdigest.neural.techniques.base import TrainingSetup


class EncodedSamples(NamedTuple):
    """Table codes or images, with their encoded targets and final sample weights."""

    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def select_rows(self, index: Any) -> "EncodedSamples":
        return EncodedSamples(*(array[index] for array in self))


class NeuralFitResult(NamedTuple):
    """A trained model, and the fitted attributes that its techniques returned.

    ``monitored_samples`` are the validation rows, or without any the training rows.
    """

    model: NeuralModel
    technique_attributes: dict[str, Any]
    monitored_samples: EncodedSamples


class _SplitBatches(NamedTuple):
    training: RowBatches
    validation: RowBatches | None
    # Selects the validation rows or, without any, the training rows.
    monitored_mask: np.ndarray
    # Whether the validation loss is that of single members, not of their mean.
    validates_members: bool = False


@dataclass(frozen=True, kw_only=True)
class NeuralTrainer:
    """The training procedure. Its fields are the estimator's parameters of that name.

    ``monitoring_options`` are keywords of ``train_module``. With ``is_partial_fit``,
    it trains for one epoch without validation, and keeps the optimizer's state.
    """

    criterion: Any
    optimizer: Any
    learning_rate: Any
    weight_decay: float
    batch_size: Any
    max_iter: int
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    tol: float
    shuffle: bool
    device: str
    random_state: Any
    monitoring_options: dict[str, Any]
    is_partial_fit: bool

    def train_model(
        self,
        model: NeuralModel,
        samples: EncodedSamples,
        groups: Any,
        validation_samples: EncodedSamples | None,
    ) -> NeuralFitResult:
        """Return a trained copy of ``model``."""
        architecture = model.architecture
        rng = make_rng(self.random_state)
        if model.history:
            # Reseed, or every call repeats the batch order and dropout masks.
            rng = np.random.default_rng([int(rng.integers(2**63)), len(model.history)])
        else:
            model = replace(model, split_seed=int(rng.integers(2**31)))

        example = model.inputs.prepare_for_training(samples.rows[:2])
        batch_size = self._select_batch_size(model, samples)
        step_cost = architecture.estimate_step_cost(
            batch_size, self.device, example, model.build_network
        )
        device = select_training_device(self.device, step_cost)
        generator = make_generator(rng, device)
        batches = self._make_batches(
            model, samples, groups, validation_samples, batch_size, generator
        )
        n_rows = batches.training.n_rows

        with architecture.seed_training(generator):
            model, network = _initialize_network(model, example, generator)
            setup = TrainingSetup(
                network=network,
                loss=self._make_loss(model, samples.weights, device),
                plan=self._make_optimizer_config(model, n_rows),
                generator=generator,
                n_rows=n_rows,
                batch_rows=n_rows // len(batches.training),
                example=as_tensor(example).to(generator.device),
                members=architecture.wrap_members(network),
            )
            history, technique_attributes = self._run_training(model, setup, batches)
        model = replace(
            model,
            weights=pack_weights(save_weights(setup.network)),
            layer_names=[name for name, _ in setup.network.named_children()],
            history=model.history + history,
            optimizer_state=setup.plan.optimizer_state or {},
            device=str(device),
        )
        source = samples if validation_samples is None else validation_samples
        monitored_samples = source.select_rows(batches.monitored_mask)
        return NeuralFitResult(model, technique_attributes, monitored_samples)

    def _select_batch_size(self, model: NeuralModel, samples: EncodedSamples) -> int:
        if not isinstance(self.batch_size, str):
            return self.batch_size
        minima = [technique.least_batch for technique in model.techniques]
        n_rows = int(np.count_nonzero(samples.weights))
        return model.architecture.select_batch_size(n_rows, max(minima, default=1))

    def _make_batches(
        self,
        model: NeuralModel,
        samples: EncodedSamples,
        groups: Any,
        validation_samples: EncodedSamples | None,
        batch_size: int,
        generator: Generator,
    ) -> _SplitBatches:
        """Split ``samples``, and batch their network inputs."""
        groups = read_groups(groups, len(samples.rows))
        n_members = model.architecture.n_members
        # The masks have shape (n_samples, n_members).
        training_mask = np.tile(samples.weights[:, None] > 0, n_members)
        if validation_samples is None:
            validation_samples = samples
            validation_mask = np.zeros_like(training_mask)
            if self.early_stopping and not self.is_partial_fit:
                validation_mask = self._make_validation_mask(model, samples, groups)
            training_mask &= ~validation_mask
        else:
            validation_mask = np.tile(
                validation_samples.weights[:, None] > 0, n_members
            )

        arrays = _select_arrays(model, samples, training_mask)
        training = RowBatches(arrays, batch_size, generator)
        if not validation_mask.any():
            return _SplitBatches(training, None, np.asarray(training_mask.any(axis=1)))
        arrays = _select_arrays(model, validation_samples, validation_mask)
        rows_per_pass = get_rows_per_pass(model.inputs.shape)
        validation = RowBatches(arrays, rows_per_pass, generator, shuffle=False)
        return _SplitBatches(
            training,
            validation,
            np.asarray(validation_mask.any(axis=1)),
            validates_members=not validation_mask.all(axis=1).any(),
        )

    def _make_validation_mask(
        self, model: NeuralModel, samples: EncodedSamples, groups: np.ndarray | None
    ) -> np.ndarray:
        """Mask each member's validation rows; the shape is (n_samples, n_members)."""
        n_members = model.architecture.n_members
        has_weight = samples.weights > 0
        mask = np.zeros((len(samples.rows), n_members), bool)
        mask[has_weight] = make_subset_validation_mask(
            samples.rows,
            samples.targets,
            has_weight,
            self.validation_fraction,
            np.random.default_rng(model.split_seed),
            classes=samples.targets if model.target_codec.is_classification else None,
            groups=groups,
            shuffle=self.shuffle,
            n_masks=n_members,
        )
        # The loss of one extreme row would determine when training stops.
        mask[model.inputs.find_extreme_rows(samples.rows)] = False
        return mask

    def _make_loss(
        self, model: NeuralModel, weights: np.ndarray, device: torch.device
    ) -> RowLoss:
        criterion = None
        if self.criterion is not None:
            has_unequal_weights = np.ptp(weights[weights > 0]) > 0
            is_weighted = has_unequal_weights or model.architecture.n_members > 1
            criterion = make_row_loss(self.criterion, is_weighted, device)
        return model.target_codec.make_loss(criterion, device)

    def _make_optimizer_config(
        self, model: NeuralModel, n_rows: int
    ) -> OptimizerConfig:
        optimizer = self.optimizer
        default_learning_rate = DEFAULT_LEARNING_RATE
        if optimizer is None:
            optimizer, default_learning_rate = model.architecture.select_optimizer(
                n_rows, self.weight_decay
            )
        config = OptimizerConfig(
            resolve_auto(self.learning_rate, default_learning_rate),
            max_epochs=self.max_iter,
            weight_decay=self.weight_decay,
            patience=self.n_iter_no_change,
            tol=self.tol,
            optimizer=optimizer,
            averaged_epochs=model.architecture.averaged_epochs,
        )
        if self.is_partial_fit:
            # A copy, because training updates it in place.
            optimizer_state = dict(model.optimizer_state)
            return replace(config, max_epochs=1, optimizer_state=optimizer_state)
        return config

    def _run_training(
        self,
        model: NeuralModel,
        setup: TrainingSetup,
        batches: _SplitBatches,
    ) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """Train with the techniques; return the history and their attributes."""
        classes = None
        if model.target_codec.is_classification:
            classes = range(model.architecture.n_outputs)
        history: list[dict[str, Any]] = []

        def extract_predictions(outputs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
            return model.target_codec.predict_encoded_targets(outputs), batch[1]

        def train_network(
            config: OptimizerConfig, validation: Batches | None = batches.validation
        ) -> None:
            records = train_module(
                setup.build_training_module(),
                setup.compute_total_loss,
                batches.training,
                config,
                validation=validation,
                classes=classes,
                extract_predictions=extract_predictions,
                **self.monitoring_options,
            )
            history.extend(records)

        for technique in model.techniques:
            technique.prepare(setup)
        with self._learn_member_scales(model, setup):
            if batches.validates_members and not self._has_load_best_callback():
                assert batches.validation is not None
                n_epochs = self.n_iter_no_change + 1
                recorder = WeightRecorder(batches.validation, setup.network, n_epochs)
                train_network(setup.plan, recorder)
                recorder.load_late_epoch(history)
            else:
                train_network(setup.plan)
        attributes: dict[str, Any] = {}
        for technique in model.techniques:
            attributes.update(technique.finish(setup, train_network))
        return history, attributes

    def _has_load_best_callback(self) -> bool:
        callbacks = index_callbacks(self.monitoring_options["callbacks"]).values()
        return any(getattr(callback, "load_best", False) for callback in callbacks)

    def _learn_member_scales(
        self, model: NeuralModel, setup: TrainingSetup
    ) -> AbstractContextManager[None]:
        """Return the context of an ensemble's main training."""
        # The scales last for one call, and partial_fit's optimizer state for many.
        if setup.members is None or self.is_partial_fit:
            return nullcontext()
        # The units and the offset of a regression's criterion are unknown.
        has_units = model.target_codec.is_classification or self.criterion is None
        return setup.members.learn_member_scales(1 / setup.n_rows if has_units else 0)


def _select_arrays(
    model: NeuralModel, samples: EncodedSamples, member_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs, targets and normalised weights of the rows of any member."""

    def prepare_chunk(indices: np.ndarray) -> np.ndarray:
        inputs = model.inputs.prepare_rows(samples.rows[indices], np.float32)
        return model.architecture.append_member_mask(inputs, member_mask[indices])

    row_indices = np.flatnonzero(member_mask.any(axis=1))
    weights = samples.weights[row_indices]
    return (
        # The inputs are the largest array of a fit, so they are never copied whole.
        apply_in_chunks(prepare_chunk, row_indices),
        samples.targets[row_indices],
        (weights / weights.mean()).astype(np.float32),
    )


def _initialize_network(
    model: NeuralModel, example: np.ndarray, generator: Generator
) -> tuple[NeuralModel, torch.nn.Module]:
    """Return ``model`` with ``outputs_probabilities`` set, and a trainable network."""
    network = model.build_network(generator).to(generator.device, torch.float32)
    inputs = as_tensor(example).to(generator.device)
    outputs = check_output(network, inputs, model.architecture.n_outputs)
    if model.is_trained:
        load_weights(network, model.weights)
    elif model.target_codec.is_classification and are_probabilities(outputs):
        model = replace(model, outputs_probabilities=True)
        network.register_forward_hook(convert_to_logits)
    return model, network
