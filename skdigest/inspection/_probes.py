"""Nearest-neighbour probes on a network's layers, and the network's margins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from skdigest._base.arrays import apply_in_chunks
from skdigest._training.inference import prepare_inference
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import evaluate_module, load_weights, save_weights
from skdigest.inspection._layer_search import (
    ExactSearch,
    IndexedSearch,
    assign_layer_cells,
)
from skdigest.neural import NeuralClassifier
from skdigest.neural.backbone import Backbone
from skdigest.nn import LayerTap

# A memory bound on one forward pass.
CHUNK_ROWS = 512
# Feature maps are pooled to this side, which bounds the references' memory.
MAX_MAP_SIDE = 4


class ProbeOutputs(NamedTuple):
    """What the probes and the network give for each row."""

    depths: np.ndarray  # (n_samples,)
    mean_votes: np.ndarray  # (n_samples, n_classes), averaged over the probes
    probabilities: np.ndarray  # (n_samples, n_classes), the network's
    top_classes: np.ndarray  # (n_samples,), the most probable before any discount


class NeighborProbes:
    """A k-NN classifier on the input, each layer and the probabilities of a network.

    Rows are as ``Backbone.read_rows`` returns them. Labels index ``model.classes_``.
    ``cells`` has each probe's result of ``assign_layer_cells``, which by default is
    computed.
    """

    def __init__(
        self,
        model: NeuralClassifier,
        reference_rows: np.ndarray,
        reference_labels: np.ndarray,
        n_neighbors: int,
        dtype: torch.dtype,
        cells: list[np.ndarray | None] | None = None,
    ) -> None:
        self.backbone = Backbone(model)
        self.dtype = dtype
        if dtype == torch.float32:
            self.backbone.module.float()
        layers = [name for name in model.layer_names_[:-1] if name != "embedding"]
        self.tap = LayerTap(self.backbone.module, layers, None)
        with prepare_inference(self.backbone.module, reference_rows.size):
            chunks = [
                self._extract_features(reference_rows[start : start + CHUNK_ROWS])
                for start in range(0, len(reference_rows), CHUNK_ROWS)
            ]
            # One tensor of shape (n_references, n_features) for each probe.
            references = [torch.cat(layer) for layer in zip(*chunks, strict=True)]
        self.labels = as_tensor(reference_labels, references[0].device)
        self.n_neighbors = max(min(n_neighbors, len(reference_rows) - 1), 1)
        self.cells = cells or [
            assign_layer_cells(layer, self.n_neighbors) for layer in references
        ]
        self.searches = [
            ExactSearch(layer) if cells is None else IndexedSearch(layer, cells)
            for layer, cells in zip(references, self.cells, strict=True)
        ]

    def evaluate_rows(
        self,
        rows: np.ndarray,
        class_prior: np.ndarray,
        labels: np.ndarray | None = None,
        reference_indices: np.ndarray | None = None,
    ) -> ProbeOutputs:
        """Return the outputs; votes and probabilities are discounted for any labels.

        ``reference_indices`` is each row's index among the references, or -1. A row is
        not its own neighbour.
        """
        if reference_indices is None:
            reference_indices = np.full(len(rows), -1)

        def evaluate_chunk(indices: np.ndarray) -> np.ndarray:
            features = self._extract_features(rows[indices])
            votes = self._compute_votes(features, reference_indices[indices])
            probabilities = features[-1]
            prior = probabilities.new_tensor(class_prior)
            reported_votes = votes
            if labels is not None:
                chunk_labels = as_tensor(labels[indices], prior.device)
                probabilities = discount_votes(probabilities, prior, chunk_labels)
                reported_votes = discount_votes(votes, prior, chunk_labels)
            predicted = probabilities.argmax(dim=1)
            depths = compute_depths(discount_votes(votes, prior, predicted), predicted)
            top_classes = features[-1].argmax(dim=1)
            columns = [depths, top_classes, reported_votes.mean(dim=0), probabilities]
            return torch.column_stack(columns).cpu().numpy()

        with prepare_inference(self.backbone.module, rows.size):
            outputs = apply_in_chunks(evaluate_chunk, np.arange(len(rows)), CHUNK_ROWS)
        mean_votes, probabilities = np.hsplit(outputs[:, 2:], 2)
        top_classes = outputs[:, 1].astype(int)
        return ProbeOutputs(outputs[:, 0], mean_votes, probabilities, top_classes)

    def compute_margins(self, rows: np.ndarray) -> np.ndarray:
        """Return the top logit's margin, and that over its input gradient's norm."""

        @torch.enable_grad()
        def compute_chunk_margins(chunk: np.ndarray) -> np.ndarray:
            inputs = self.backbone.to_tensor(chunk).requires_grad_()
            logits, _ = self.tap(inputs)
            top_logits = logits.topk(2).values
            output_margins = top_logits[:, 0] - top_logits[:, 1]
            (gradient,) = torch.autograd.grad(output_margins.sum(), inputs)
            input_margins = output_margins / (gradient.flatten(1).norm(dim=1) + 1e-12)
            margins = torch.column_stack([output_margins, input_margins])
            return margins.detach().cpu().numpy()

        with prepare_inference(self.backbone.module, rows.size):
            return apply_in_chunks(compute_chunk_margins, rows, CHUNK_ROWS)

    def _compute_votes(
        self, features: list[Tensor], reference_indices: np.ndarray
    ) -> Tensor:
        """Return the neighbours' class fractions: (n_probes, n_samples, n_classes)."""
        votes = []
        for queries, search in zip(features, self.searches, strict=True):
            neighbors = search.find_neighbors(
                queries, self.n_neighbors, reference_indices
            )
            neighbor_labels = self.labels[neighbors]
            counts = torch.zeros_like(features[-1])
            counts.scatter_add_(1, neighbor_labels, queries.new_ones(neighbors.shape))
            votes.append(counts / self.n_neighbors)
        return torch.stack(votes)

    @torch.no_grad()
    def _extract_features(self, rows: np.ndarray) -> list[Tensor]:
        """Return a tensor of shape (n_samples, n_features) for each probe."""
        inputs = self.backbone.to_tensor(rows)
        logits, layer_outputs = self.tap(inputs)
        encoding = self.backbone.encoding
        if encoding is not None:
            # The codes of embedded categories follow; their differences mean nothing.
            inputs = inputs[:, : encoding.width]
        features = [inputs, *map(_pool_feature_map, layer_outputs)]
        features.append(logits.softmax(dim=1))
        return [tensor.flatten(1).to(self.dtype) for tensor in features]


def _pool_feature_map(output: Tensor) -> Tensor:
    """Shrink a feature map to ``MAX_MAP_SIDE``; return any other output unchanged."""
    if output.ndim != 4:
        return output
    height, width = output.shape[2:]
    size = (min(height, MAX_MAP_SIDE), min(width, MAX_MAP_SIDE))
    return adaptive_avg_pool2d(output, size)


def discount_votes(votes: Tensor, class_prior: Tensor, classes: Tensor) -> Tensor:
    """Scale down the votes for classes more frequent than each row's in ``classes``.

    Otherwise a rare class is always outvoted. Balancing all classes would instead lower
    the votes of the many rows of a frequent class that lie near a rare one.
    """
    weights = (class_prior[classes, None] / class_prior).clamp(max=1)
    weighted = votes * weights
    return weighted / weighted.sum(dim=-1, keepdim=True)


def compute_depths(votes: Tensor, predicted: Tensor) -> Tensor:
    """Return the first probe from which no class outvotes ``predicted``."""
    indices = predicted[None, :, None].expand(len(votes), -1, 1)
    predicted_votes = votes.gather(2, indices)[..., 0]
    return find_agreement_start(predicted_votes == votes.amax(dim=2))


def find_agreement_start(agrees: Tensor) -> Tensor:
    """Return, for each column, the first row from which all entries are True."""
    return len(agrees) - agrees.flip(0).cumprod(dim=0).sum(dim=0)


@dataclass
class PredictionRecorder(Callback):
    """Records a network's predictions for ``X`` in the epochs before its best one.

    The fit keeps the weights of the best epoch. An epoch's weights are therefore
    stored, and evaluated only once a later epoch has a lower loss.
    """

    model: NeuralClassifier
    X: Any

    def __post_init__(self) -> None:
        self.predictions: list[np.ndarray] = []
        self.pending_weights: list[dict[str, np.ndarray]] = []

    def __deepcopy__(self, memo: Any) -> "PredictionRecorder":
        return self  # the engine copies callbacks, and this one is read afterwards

    def on_train_begin(self, net: Any, **_: Any) -> None:
        self.pending_weights.clear()  # a technique resumes from the best weights

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        record = net.history[-1]
        current_weights = save_weights(net.module_)
        if record.get("valid_loss_best", record["train_loss_best"]):
            for weights in self.pending_weights:
                self._record_predictions(load_weights(net.module_, weights))
            load_weights(net.module_, current_weights)
            self.pending_weights.clear()
        self.pending_weights.append(current_weights)

    def find_learned_epochs(self, final_predictions: np.ndarray) -> np.ndarray:
        """Return the epoch, from 1, since which each row has its final prediction."""
        predictions = np.array([*self.predictions, final_predictions])  # (epochs, rows)
        agrees = torch.tensor(predictions == final_predictions)
        return find_agreement_start(agrees).numpy() + 1

    def _record_predictions(self, module: torch.nn.Module) -> None:
        logits = evaluate_module(
            module.eval(), self._inputs, np.asarray, chunk_rows=CHUNK_ROWS
        )
        self.predictions.append(logits.argmax(axis=1).astype(np.int16))

    @cached_property
    def _inputs(self) -> np.ndarray:
        backbone = Backbone(self.model)
        return backbone.prepare_rows(backbone.read_rows(self.X)).astype(np.float32)
