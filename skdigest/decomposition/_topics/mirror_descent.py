"""Topic proportions by unrolled mirror descent, and a linear model on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Generator, Tensor, nn

from skdigest._training.batches import Batch
from skdigest._training.tensors import as_tensor

# Keeps denominators and logarithms finite.
EPSILON = 1e-12
# Proportions are small numbers, so their weights must be able to grow quickly.
OUTPUT_SCALE = 3

# Maps outputs and targets to one loss per document.
DocumentLoss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class BagsOfWords:
    """Word counts in coordinate format: each entry's document, word and count."""

    n_documents: int
    documents: Tensor
    words: Tensor
    counts: Tensor

    @classmethod
    def from_counts(cls, counts: sparse.csr_array, like: Tensor) -> Self:
        """Convert ``counts`` to the device and dtype of ``like``."""
        n_documents = counts.shape[0]
        documents = np.arange(n_documents).repeat(np.diff(counts.indptr))
        return cls(
            n_documents,
            as_tensor(documents, like.device),
            as_tensor(counts.indices.astype(np.int64), like.device),
            as_tensor(counts.data, like.device).to(like.dtype),
        )

    def __len__(self) -> int:
        return self.n_documents

    def sum_by_document(self, values: Tensor) -> Tensor:
        """Reduce shape (n_entries, width) to (n_documents, width)."""
        sums = values.new_zeros(self.n_documents, values.shape[1])
        return sums.index_add(0, self.documents, values)


class TopicNetwork(nn.Module):
    """Each layer is one step towards a document's maximum a posteriori proportions."""

    def __init__(
        self,
        n_words: int,
        n_topics: int,
        n_outputs: int,
        n_layers: int,
        prior: float,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.n_layers = n_layers
        self.prior = prior
        device = generator.device
        logits = torch.empty(n_words, n_topics, device=device, dtype=torch.float32)
        self.logits = nn.Parameter(logits.normal_(0, 0.1, generator=generator))
        weights = torch.empty(n_topics, n_outputs, device=device, dtype=torch.float32)
        self.weights = nn.Parameter(weights.normal_(generator=generator))

    def forward(self, bags: BagsOfWords) -> Tensor:
        """Return the outputs, then the log-likelihood per word as a last column."""
        proportions, log_likelihood = self.infer_proportions(
            bags, self.compute_topics()
        )
        outputs = proportions @ self.weights * OUTPUT_SCALE
        return torch.cat([outputs, log_likelihood], dim=1)

    def compute_topics(self) -> Tensor:
        """Return p(word | topic), shape (n_words, n_topics)."""
        return self.logits.softmax(dim=0)

    def infer_proportions(
        self, bags: BagsOfWords, topics: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return proportions (n_documents, n_topics), and log-likelihoods per word."""
        entry_topics = topics.index_select(0, bags.words)  # (n_entries, n_topics)
        counts = bags.counts[:, None]

        def compute_word_probabilities(proportions: Tensor) -> Tensor:
            joint = entry_topics * proportions.index_select(0, bags.documents)
            return joint.sum(dim=1, keepdim=True) + EPSILON

        uniform_logits = topics.new_zeros(len(bags), topics.shape[1])
        log_proportions = uniform_logits.log_softmax(dim=1)
        for _ in range(self.n_layers):
            proportions = log_proportions.exp()
            ratios = counts / compute_word_probabilities(proportions)
            gradient = bags.sum_by_document(entry_topics * ratios)
            gradient = gradient + (self.prior - 1) / (proportions + EPSILON)
            # The largest entry bounds the curvature, so no line search is needed.
            step_size = 1 / (gradient.detach().amax(dim=1, keepdim=True) + EPSILON)
            logits = log_proportions + step_size * gradient
            log_proportions = logits.log_softmax(dim=1)
        proportions = log_proportions.exp()
        log_probabilities = compute_word_probabilities(proportions).log()
        log_likelihood = bags.sum_by_document(counts * log_probabilities)
        return proportions, log_likelihood / (bags.sum_by_document(counts) + EPSILON)


@dataclass(frozen=True)
class LabeledDocuments:
    """The training data of a ``TopicNetwork``, with batches for its loss."""

    counts: sparse.csr_array
    targets: np.ndarray
    weights: np.ndarray

    def make_batch(
        self,
        indices: np.ndarray,
        like: Tensor,
        rng: np.random.Generator,
        dropout: float = 0,
        generative_weight: float = 0,
    ) -> Batch:
        """Return the input, then the last three arguments of ``compute_joint_loss``."""
        counts = self.counts[indices]
        counts.data *= rng.random(counts.nnz) >= dropout
        counts.eliminate_zeros()
        return (
            BagsOfWords.from_counts(counts, like),
            as_tensor(self.targets[indices], like.device),
            as_tensor(self.weights[indices], like.device),
            generative_weight,
        )


def compute_joint_loss(
    supervised_loss: DocumentLoss,
    outputs: Tensor,
    targets: Tensor,
    weights: Tensor,
    generative_weight: float,
) -> Tensor:
    """Return the weighted mean of the supervised loss minus the log-likelihood."""
    supervised_losses = supervised_loss(outputs[:, :-1], targets)
    losses = supervised_losses - generative_weight * outputs[:, -1]
    return (losses * weights).mean()
