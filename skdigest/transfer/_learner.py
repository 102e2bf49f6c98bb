"""A network that adapts to a task by a few steps of gradient descent."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

# A network's parameters, by name.
Weights = dict[str, Tensor]
# Maps outputs and targets to one loss per sample.
SampleLoss = Callable[[Tensor, Tensor], Tensor]

# Inner gradients are clipped to this norm, which bounds the effect of an outlier.
MAX_GRADIENT_NORM = 10.0
# Initially, the logit of a class at its own mean exceeds the others by about this.
LOGIT_SCALE = 4.0
ABSENT_CLASS_LOGIT = -1e4


class WeightedSamples(NamedTuple):
    """Inputs, targets (one-hot for classes), and weights that sum to 1 or to 0."""

    inputs: Tensor
    targets: Tensor
    sample_weights: Tensor


def compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each sample's cross-entropy with one-hot ``targets``."""
    return -(targets * logits.log_softmax(-1)).sum(-1)


def make_prototype_head(means: Tensor, is_present: Tensor) -> Weights:
    """Return an output layer that predicts the present class with the nearest mean.

    ``means`` has shape (n_classes, n_features).
    """
    class_weights = is_present.to(means.dtype) / is_present.sum().clamp(min=1)
    center = class_weights @ means
    offsets = means - center
    squared_norms = offsets.square().sum(1)
    scale = LOGIT_SCALE / (class_weights @ squared_norms + 1e-6)
    bias = -scale * (offsets @ center + squared_norms / 2)
    return {
        "output.weight": scale * offsets * is_present[:, None],
        "output.bias": torch.where(is_present, bias, ABSENT_CLASS_LOGIT),
    }


class MetaLearner(nn.Module):
    """The initial weights, and a learned inner learning rate for each weight tensor.

    With ``uses_prototypes``, a task's output layer is initialised from the mean
    features of its classes, so the classes may differ between tasks.
    """

    def __init__(
        self,
        network: nn.Sequential,
        loss: SampleLoss,
        n_steps: int,
        learning_rate: float,
        *,
        first_order: bool = False,
        uses_prototypes: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        self.loss = loss
        self.n_steps = n_steps
        self.first_order = first_order
        self.uses_prototypes = uses_prototypes
        tensors = list(network.parameters())
        log_rates = tensors[0].new_full([len(tensors)], math.log(learning_rate))
        self.log_rates = nn.Parameter(log_rates)

    def forward(self, episodes: tuple[WeightedSamples, WeightedSamples]) -> Tensor:
        """Return ``compute_query_loss`` for batched supports and queries."""
        return vmap(self.compute_query_loss)(*episodes)

    def compute_query_loss(
        self, support: WeightedSamples, query: WeightedSamples
    ) -> Tensor:
        """Return the loss on ``query`` after adaptation to ``support``."""
        weights: Weights = dict(self.network.named_parameters())
        if self.uses_prototypes:
            memberships = support.targets * support.sample_weights[:, None]
            class_totals = memberships.sum(0)
            feature_sums = memberships.T @ self.compute_features(support.inputs)
            means = feature_sums / class_totals.clamp(min=1e-12)[:, None]
            weights |= make_prototype_head(means, is_present=class_totals > 0)
        return self._compute_mean_loss(self.adapt_weights(weights, [support]), query)

    def compute_features(self, inputs: Tensor) -> Tensor:
        """Return the input of the output layer."""
        return nn.Sequential(*list(self.network)[:-1])(inputs)

    def adapt_weights(
        self, weights: Weights, support_chunks: list[WeightedSamples]
    ) -> Weights:
        """Return ``weights`` after the inner steps on the union of the chunks."""
        rates = self.log_rates.exp().unbind()
        for _ in range(self.n_steps):
            gradients = self._compute_gradients(weights, support_chunks[0])
            for chunk in support_chunks[1:]:
                chunk_gradients = self._compute_gradients(weights, chunk)
                gradients = list(map(torch.add, gradients, chunk_gradients))
            squares = [gradient.square().sum() for gradient in gradients]
            squared_norm = torch.stack(squares).sum()
            clip_factor = (squared_norm / MAX_GRADIENT_NORM**2).clamp(min=1).rsqrt()
            weights = {
                name: weight - rate * clip_factor * gradient
                for (name, weight), rate, gradient in zip(
                    weights.items(), rates, gradients, strict=True
                )
            }
        return weights

    def _compute_gradients(
        self, weights: Weights, samples: WeightedSamples
    ) -> list[Tensor]:
        # Without a graph the gradients are constants, so second derivatives vanish.
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.first_order):
            return list(grad(self._compute_mean_loss)(weights, samples).values())

    def _compute_mean_loss(self, weights: Weights, samples: WeightedSamples) -> Tensor:
        outputs = functional_call(self.network, weights, samples.inputs)
        return (self.loss(outputs, samples.targets) * samples.sample_weights).sum()
