"""Noisy batches of labelled and unlabelled rows, and the loss on them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from skdigest._training.batches import Batch, draw_rows

# Noise blurs the density, so the rows that fit it get only this fraction of the noise.
# Selected on the "Few labels" benchmark.
DENSITY_NOISE_FRACTION = 0.3

# Maps indices of training rows to the network input of their augmented versions.
Augmenter = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class FlowTrainingConfig:
    """The hyperparameters of a fit."""

    batch_size: int  # rows drawn from all rows
    labeled_batch_size: int  # additional rows drawn from the labelled ones
    n_numbers: int  # the leading input columns, which get Gaussian noise
    noise: float
    n_steps: int
    unlabeled_weight: float  # of the first part of a batch, relative to the second
    posterior_weight: float  # of the cross-entropy, relative to the likelihood
    temperature: float = 1.0  # divides the logits in the cross-entropy
    jitter: Callable[[Tensor, Generator], Tensor] | None = None  # preserves the class
    consistency_weight: float = 0.0
    fix_means: bool = False


@dataclass
class FlowObjective:
    """Draws the training batches, and computes their loss.

    ``inputs`` are imputed with conditional means, and adding ``imputation_noise`` turns
    those into conditional draws. ``targets`` holds each row's class probabilities, or
    zeros if they are unknown. ``density_weights`` multiply the rows' likelihood terms.

    Noise regularises the posterior but blurs the density. So, if there is a posterior
    term, every second row gets less noise, and only those rows fit the density.
    """

    inputs: Tensor
    imputation_noise: Tensor | None
    targets: Tensor
    weights: Tensor
    density_weights: Tensor
    training_indices: Tensor
    labeled_indices: Tensor
    config: FlowTrainingConfig
    augment: Augmenter | None
    generator: Generator
    index_generator: Generator

    def __post_init__(self) -> None:
        # A tensor, as a CUDA graph would replay a Python number's first value.
        self.step_count = self.inputs.new_zeros(())

    @property
    def density_noise_fraction(self) -> float:
        """The fraction of ``config.noise`` under which the density is fitted."""
        return DENSITY_NOISE_FRACTION if self.config.posterior_weight else 1.0

    def draw_batch(self) -> Batch:
        """Return the inputs, and the arguments of ``compute_loss`` after the first.

        With a consistency loss, the inputs contain every row twice.
        """
        config = self.config
        mixed = draw_rows(
            self.training_indices, config.batch_size, self.index_generator
        )
        labeled = draw_rows(
            self.labeled_indices, config.labeled_batch_size, self.index_generator
        )
        indices = torch.cat([mixed, labeled])
        input_indices = indices.repeat(2) if config.consistency_weight else indices
        if self.augment is None:
            inputs = self.inputs[input_indices]
        else:
            inputs = self.augment(input_indices)
        inputs, mixed, labeled, indices, input_indices = (
            tensor.to(self.generator.device, non_blocking=True)
            for tensor in (inputs, mixed, labeled, indices, input_indices)
        )
        self.step_count += 1
        if self.imputation_noise is not None:
            inputs += self.imputation_noise[input_indices]
        if config.jitter is not None:
            inputs = config.jitter(inputs, self.generator)
        self._add_noise(inputs)

        mixed_weights = self.weights[mixed]
        mixed_weights = config.unlabeled_weight * mixed_weights / mixed_weights.sum()
        labeled_weights = self.weights[labeled]
        weights = torch.cat([mixed_weights, labeled_weights / labeled_weights.sum()])
        weights /= 1 + config.unlabeled_weight
        density_weights = self.density_weights[indices]
        if config.posterior_weight:
            density_weights[0::2] *= 2
            density_weights[1::2] = 0
        return inputs, self.targets[indices], weights, density_weights

    def _add_noise(self, inputs: Tensor) -> None:
        """Add Gaussian noise to the numbers and mask random codes, in place."""
        numbers, codes = inputs.tensor_split([self.config.n_numbers], dim=1)
        noise = torch.empty_like(numbers)
        noise.normal_(0, self.config.noise, generator=self.generator)
        noise[0::2] *= self.density_noise_fraction
        numbers += noise
        uniforms = torch.empty_like(codes).uniform_(generator=self.generator)
        codes *= uniforms >= min(self.config.noise, 0.5)

    def compute_loss(
        self,
        log_joint: Tensor,
        targets: Tensor,
        weights: Tensor,
        density_weights: Tensor | float = 1,
    ) -> Tensor:
        """Return the weighted sum of the likelihood, posterior and consistency losses.

        ``log_joint`` has shape (n_rows, n_classes), or twice the rows with a
        consistency loss. Log-likelihoods are divided by the number of input columns.
        """
        config = self.config
        n_columns = max(self.inputs.shape[1], 1)
        first_view, second_view = log_joint.tensor_split([len(targets)])
        log_density = first_view.logsumexp(dim=1, keepdim=True)
        cross_entropy = (targets * (log_density - first_view)).sum(dim=1)
        # For a labelled row the difference is −log p(row, class).
        likelihood_loss = (cross_entropy - log_density[:, 0]) / n_columns
        log_posterior = (first_view / config.temperature).log_softmax(dim=1)
        losses = density_weights * likelihood_loss
        losses = losses - config.posterior_weight * (targets * log_posterior).sum(dim=1)
        if len(second_view):
            has_target = targets.any(dim=1, keepdim=True)
            scores = torch.where(has_target, targets, first_view)
            agreement = second_view.gather(1, scores.argmax(dim=1, keepdim=True))[:, 0]
            # Early predictions are arbitrary, so the term's weight is warmed up.
            warmup = (2 * self.step_count / config.n_steps).clamp(max=1).square()
            losses = losses - warmup * config.consistency_weight * agreement / n_columns
        return losses @ weights
