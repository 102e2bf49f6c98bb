"""The networks of ``PredictionDepth``: one audit for each, and their summary."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.stats import entropy
from sklearn.base import clone

from skdigest.inspection._probes import NeighborProbes, PredictionRecorder
from skdigest.neural import NeuralClassifier
from skdigest.neural.backbone import Backbone

# Bounds the time of each probe's search, and the model's size.
MAX_REFERENCE_ROWS = 4000
# Indexed by (is deep in training) + 2 * (is deep when held out).
DIFFICULTY_GROUPS = (
    "easy",
    "looks like another class",
    "ambiguous without its label",
    "ambiguous",
)


@dataclass(frozen=True)
class FoldAudit:
    """One network, and its measurements: arrays of shape (n_samples,)."""

    model: NeuralClassifier
    n_probes: int
    reference_indices: np.ndarray  # (n_references,)
    reference_cells: list[np.ndarray | None]  # for each probe
    is_held_out: np.ndarray
    depth: np.ndarray
    predicted: np.ndarray
    label_quality: np.ndarray
    learned_epoch: np.ndarray  # 0 for held-out rows
    output_margin: np.ndarray  # 0 for training rows
    input_margin: np.ndarray  # 0 for training rows


def audit_fold(
    template: NeuralClassifier,
    X: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None,
    *,
    is_held_out: np.ndarray,
    row_order: np.ndarray,
    n_neighbors: int,
    seed: int,
) -> FoldAudit:
    """Train one network without the held-out rows, and measure every row with it.

    The first training rows in ``row_order`` are the probes' references.
    """
    is_training = ~is_held_out
    X_train = X[is_training]
    training_groups = None if groups is None else groups[is_training]
    model = clone(template).set_params(random_state=seed)
    recorder = PredictionRecorder(model, X_train)
    user_callbacks = model.callbacks
    model.callbacks = [*(user_callbacks or []), recorder]
    model.fit(X_train, labels[is_training], groups=training_groups)
    model.callbacks = user_callbacks

    rows = Backbone(model).read_rows(X)
    references = row_order[is_training[row_order]][:MAX_REFERENCE_ROWS]
    indices_among_references = np.full(len(X), -1)
    indices_among_references[references] = np.arange(len(references))
    # The network lacks any class whose rows are all held out.
    model_labels = model.classes_.searchsorted(labels).clip(max=len(model.classes_) - 1)
    class_prior = np.bincount(labels)[model.classes_] / len(labels)
    probes = NeighborProbes(
        model, rows[references], model_labels[references], n_neighbors, torch.float32
    )
    depths, votes, probabilities, top_classes = probes.evaluate_rows(
        rows, class_prior, model_labels, indices_among_references
    )
    is_label = labels[:, None] == model.classes_

    learned_epochs = np.zeros(len(X))
    learned_epochs[is_training] = recorder.find_learned_epochs(top_classes[is_training])
    margins = np.zeros((len(X), 2))
    margins[is_held_out] = probes.compute_margins(rows[is_held_out])
    return FoldAudit(
        model=model,
        n_probes=len(probes.searches),
        reference_indices=references,
        reference_cells=probes.cells,
        is_held_out=is_held_out,
        depth=depths,
        predicted=model.classes_[probabilities.argmax(axis=1)],
        label_quality=np.sum((votes + probabilities) / 2 * is_label, axis=1),
        learned_epoch=learned_epochs,
        output_margin=margins[:, 0],
        input_margin=margins[:, 1],
    )


@dataclass(frozen=True)
class RowDifficulty:
    """Arrays of shape (n_samples,). Each field becomes a fitted attribute."""

    label_quality: np.ndarray
    group: np.ndarray
    training_depth: np.ndarray
    held_out_depth: np.ndarray
    consistency: np.ndarray
    consensus_class: np.ndarray
    consensus_consistency: np.ndarray
    entropy: np.ndarray
    output_margin: np.ndarray
    input_margin: np.ndarray
    learned_epoch: np.ndarray


def summarize_audits(
    audits: list[FoldAudit], labels: np.ndarray, classes: np.ndarray, n_repeats: int
) -> RowDifficulty:
    """Average each row's measurements over the networks."""
    is_held_out = np.array([audit.is_held_out for audit in audits])
    is_training = ~is_held_out

    def average_networks(values: list[np.ndarray], mask: np.ndarray) -> np.ndarray:
        stacked = np.array(values, np.float64)  # (n_networks, n_samples)
        return np.asarray(np.average(stacked, axis=0, weights=mask))

    depths = [audit.depth for audit in audits]
    training_depth = average_networks(depths, is_training)
    held_out_depth = average_networks(depths, is_held_out)

    vote_counts = np.zeros((len(labels), len(classes)))
    for audit in audits:
        vote_counts[audit.is_held_out, audit.predicted[audit.is_held_out]] += 1
    vote_fractions = vote_counts / n_repeats

    # With early stopping, a network never learns the rows that would be deepest.
    is_correct = [audit.predicted == labels for audit in audits]
    is_unlearned = average_networks(is_correct, is_training) < 0.5
    depth_threshold = audits[0].n_probes / 2
    is_deep_in_training = (training_depth > depth_threshold) | is_unlearned
    group_indices = is_deep_in_training + 2 * (held_out_depth > depth_threshold)

    label_qualities = [audit.label_quality for audit in audits]
    output_margins = [audit.output_margin for audit in audits]
    input_margins = [audit.input_margin for audit in audits]
    learned_epochs = [audit.learned_epoch for audit in audits]
    return RowDifficulty(
        label_quality=average_networks(label_qualities, is_held_out),
        group=np.array(DIFFICULTY_GROUPS, object)[group_indices],
        training_depth=training_depth,
        held_out_depth=held_out_depth,
        consistency=vote_fractions[np.arange(len(labels)), labels],
        consensus_class=classes[vote_fractions.argmax(axis=1)],
        consensus_consistency=vote_fractions.max(axis=1),
        entropy=entropy(vote_fractions, axis=1),
        output_margin=average_networks(output_margins, is_held_out),
        input_margin=average_networks(input_margins, is_held_out),
        learned_epoch=average_networks(learned_epochs, is_training),
    )


@dataclass(frozen=True)
class ProbeEnsemble:
    """Computes the depth of new rows. Each field becomes a fitted attribute."""

    estimators: list[NeuralClassifier]
    class_prior: np.ndarray
    n_probes: int
    n_neighbors: int
    # The union of all networks' references, and each network's indices into it.
    reference_rows: np.ndarray
    reference_labels: np.ndarray
    references: list[np.ndarray]
    # For each network and probe, the cells of the search index, if it has one.
    reference_cells: list[list[np.ndarray | None]]

    @classmethod
    def from_audits(
        cls,
        audits: list[FoldAudit],
        rows: np.ndarray,
        labels: np.ndarray,
        n_neighbors: int,
    ) -> Self:
        """Collect the networks, and the rows that their probes refer to."""
        reference_indices = [audit.reference_indices for audit in audits]
        stored = np.unique(np.concatenate(reference_indices))
        return cls(
            estimators=[audit.model for audit in audits],
            class_prior=np.bincount(labels) / len(labels),
            n_probes=audits[0].n_probes,
            n_neighbors=n_neighbors,
            reference_rows=rows[stored],
            reference_labels=labels[stored],
            references=[stored.searchsorted(indices) for indices in reference_indices],
            reference_cells=[audit.reference_cells for audit in audits],
        )

    def compute_mean_depths(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's depth, averaged over the networks."""
        depths = []
        for model, probes in zip(self.estimators, self._probes, strict=True):
            model_rows = probes.backbone.read_rows(rows)
            class_prior = self.class_prior[model.classes_]
            depths.append(probes.evaluate_rows(model_rows, class_prior).depths)
        return np.asarray(np.mean(depths, axis=0))

    @cached_property
    def _probes(self) -> list[NeighborProbes]:
        """Each network's probes; in float64, so that a row's batch does not matter."""
        return [
            NeighborProbes(
                model,
                Backbone(model).read_rows(self.reference_rows[indices]),
                model.classes_.searchsorted(self.reference_labels[indices]),
                self.n_neighbors,
                torch.float64,
                cells,
            )
            for model, indices, cells in zip(
                self.estimators, self.references, self.reference_cells, strict=True
            )
        ]
