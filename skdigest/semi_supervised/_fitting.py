"""Compute the soft targets of unlabelled rows, and train the mixture on them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from torch import Generator, Tensor

from skdigest._inputs import encode_one_hot
from skdigest._stats.gaussian import compute_class_means
from skdigest._training.batches import Batch, RowBatches
from skdigest._training.devices import make_generator
from skdigest._training.engine import STEPS_PER_EPOCH, OptimizerConfig, train_steps
from skdigest._training.schedules import compute_one_cycle_factor
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import evaluate_module, get_rows_per_pass
from skdigest.semi_supervised._dataset import (
    MAX_VALIDATION_ROWS,
    SemiSupervisedDataset,
    SoftTargets,
    sample_rows,
)
from skdigest.semi_supervised._image_model import ImageFlowModel
from skdigest.semi_supervised._mixture import FlowMixture
from skdigest.semi_supervised._objective import (
    Augmenter,
    FlowObjective,
    FlowTrainingConfig,
)
from skdigest.semi_supervised._table_model import TableFlowModel
from skdigest.semi_supervised._teachers import TeacherInput, average_teachers

FlowModel = TableFlowModel | ImageFlowModel

# The default of max_iter with teacher=False.
PAPER_N_STEPS = 2000
# The default of unlabeled_weight with teacher=False and means="fixed".
PAPER_UNLABELED_WEIGHT = 0.15


def get_default_config(
    model: FlowModel, dataset: SemiSupervisedDataset, teacher: bool, fix_means: bool
) -> FlowTrainingConfig:
    """Return the hyperparameters for the teachers' objective, or for the paper's."""
    n_rows = dataset.n_distinct_rows
    if teacher:
        return model.get_default_config(n_rows, dataset.labeled_fraction)
    config = model.get_default_config(n_rows, labeled_fraction=1.0)
    config = replace(config, n_steps=PAPER_N_STEPS, posterior_weight=0)
    if not fix_means:
        return config
    # Only labelled rows can move a class to its randomly drawn mean.
    half_batch_size = (config.batch_size + config.labeled_batch_size) // 2
    return replace(
        config,
        batch_size=half_batch_size,
        labeled_batch_size=half_batch_size,
        unlabeled_weight=PAPER_UNLABELED_WEIGHT,
    )


def compute_soft_targets(
    model: FlowModel,
    dataset: SemiSupervisedDataset,
    word_vectors: sparse.csr_array | None,
    prior: np.ndarray | None,
    rng: np.random.Generator,
) -> SoftTargets:
    """Return one-hot labels, and the teachers' posteriors for the unlabelled rows."""
    labels = dataset.labels
    labeled_mask = labels >= 0
    n_classes = labels.max() + 1
    targets = encode_one_hot(labels, n_classes)
    rows = sample_rows(labels, rng, for_teacher=True)
    # Duplicates of a labelled row add no evidence.
    rows = rows[dataset.is_first_occurrence[rows] | ~labeled_mask[rows]]

    # Normalise the weights within each class and within the unlabelled rows, so that
    # they do not affect the prior.
    strata = labels[rows] + 1
    weights = dataset.weights[rows]
    mean_weights = compute_class_means(weights[:, None], strata, n_classes + 1)
    weights = weights / mean_weights[strata, 0]

    data = dataset.data[rows]
    features = model.to_distance_features(data)
    teacher_input = TeacherInput(
        features=features,
        linear_features=model.to_distance_features(data, compress_tails=False),
        word_vectors=None if word_vectors is None else word_vectors[rows],
        non_text_mask=~np.isin(np.arange(features.shape[1]), model.text_features),
        targets=targets[rows],
        weights=weights,
        folds=dataset.folds[rows],
    )
    predicted = average_teachers(teacher_input, prior, rng)
    targets[~labeled_mask] = predicted.probabilities
    novelty = np.zeros(len(labels))
    novelty[~labeled_mask] = predicted.novelty
    return SoftTargets(targets, novelty)


def train_mixture(
    mixture: FlowMixture,
    model: FlowModel,
    dataset: SemiSupervisedDataset,
    soft_targets: SoftTargets,
    validation_mask: np.ndarray,
    config: FlowTrainingConfig,
    *,
    augment: Augmenter | None,
    learning_rate: float,
    monitoring_options: dict[str, Any],
    generator: Generator,
    rng: np.random.Generator,
) -> list[dict[str, Any]]:
    """Initialise ``mixture`` from the targets and train it; return the history."""
    # The user's augmentation needs the batch indices on the CPU.
    index_generator = generator if augment is None else make_generator(rng)

    def to_tensor(array: np.ndarray) -> Tensor:
        return as_tensor(array.astype(np.float32), generator.device)

    def to_indices(mask: np.ndarray) -> Tensor:
        return as_tensor(np.flatnonzero(mask), index_generator.device)

    inputs = model.to_network_input(dataset.data)
    imputed_inputs = model.draw_imputed_input(dataset.data, rng)
    if imputed_inputs is None:
        imputed_inputs = inputs
        imputation_noise = None
    else:
        imputation_noise = to_tensor(imputed_inputs - inputs)
    weights = dataset.weights / dataset.weights.mean()
    training_mask = ~validation_mask
    targets = soft_targets.smoothed
    known_probabilities = 1 - soft_targets.novelty
    objective = FlowObjective(
        inputs=to_tensor(inputs),
        imputation_noise=imputation_noise,
        targets=to_tensor(targets),
        weights=to_tensor(weights),
        density_weights=to_tensor(known_probabilities),
        training_indices=to_indices(training_mask),
        labeled_indices=to_indices(training_mask & (dataset.labels >= 0)),
        config=config,
        augment=augment,
        generator=generator,
        index_generator=index_generator,
    )

    if config.fix_means and config.n_numbers:
        mixture.gaussians.freeze_random_means(generator)
    else:
        has_target = targets.any(axis=1) & training_mask
        known_weights = (weights * known_probabilities)[has_target, None]
        responsibilities = soft_targets.probabilities[has_target] * known_weights
        mixture.initialize(
            to_tensor(imputed_inputs[has_target]),
            responsibilities=to_tensor(responsibilities / known_weights.mean()),
            noise=config.noise * objective.density_noise_fraction,
        )

    validation_batches = None
    patience = None
    needs_validation = config.posterior_weight or monitoring_options["callbacks"]
    if needs_validation and validation_mask.any():
        arrays = (
            imputed_inputs[validation_mask],
            targets[validation_mask],
            weights[validation_mask] / weights[validation_mask].sum(),
            known_probabilities[validation_mask],
        )
        validation_batches = RowBatches(
            tuple(array.astype(np.float32) for array in arrays),
            2 * MAX_VALIDATION_ROWS,
            generator,
            shuffle=False,
        )
        if config.posterior_weight:
            patience = max(config.n_steps // STEPS_PER_EPOCH // 3, 8)

    optimizer_config = OptimizerConfig(
        learning_rate,
        weight_decay=0.05,
        schedule=compute_one_cycle_factor,
        clip_norm=5,
        patience=patience,
    )
    return train_steps(
        mixture,
        objective.compute_loss,
        objective.draw_batch,
        config.n_steps,
        optimizer_config,
        validation=validation_batches,
        classes=range(targets.shape[1]),
        extract_predictions=_extract_predictions,
        **monitoring_options,
    )


def _extract_predictions(log_joint: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the logits and the target class of the rows that have a target."""
    targets = batch[1]
    has_target = targets.any(dim=1)
    return log_joint[: len(targets)][has_target], targets[has_target].argmax(dim=1)


def evaluate_mixture(
    mixture: FlowMixture,
    model: FlowModel,
    data: np.ndarray,
    method: Callable[[Tensor], Tensor] | None = None,
) -> np.ndarray:
    """Apply a method of ``mixture`` to ``data``; by default log p(row, class)."""
    rows_per_pass = min(get_rows_per_pass(data.shape[1:]), mixture.max_rows_per_pass)
    return evaluate_module(mixture, data, model.to_network_input, method, rows_per_pass)
