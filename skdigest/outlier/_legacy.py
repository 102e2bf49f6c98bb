"""The score of geometric table detectors that were saved in format 1 or 2."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from skdigest._training.weights import evaluate_module
from skdigest.nn import dense_stack
from skdigest.nn.neighbors import compute_relative_distances, find_nearest_neighbors
from skdigest.outlier._imputation import ImputingEncoder
from skdigest.outlier._labeled_outliers import LabeledOutlierModel
from skdigest.outlier._model import BaseDetectorModel
from skdigest.outlier._projections import FeatureGaussians

PROJECTED_SIZE = 32
N_NEIGHBORS = 2
N_HULL_NEIGHBORS = 16
HULL_RIDGE = 0.3
N_SUBSETS = 16
SUBSET_ROWS = 20
N_SAMPLE_ROWS = 1000
N_INTEGRATION_STEPS = 3
CHUNK_ROWS = 256


class LegacyProjectionNet(nn.Module):
    """Scores by the features of random projections, and by neighbours."""

    projections: Tensor
    reference: Tensor
    column_scale: Tensor
    exponents: Tensor
    attribution_weights: Tensor
    exclude_self: Tensor

    def __init__(self, weights: dict[str, np.ndarray], generator: Generator) -> None:
        """Build a network into which ``weights`` can be loaded."""
        super().__init__()
        n_transformations, _, hidden_size = weights["gaussians.means"].shape
        sizes = (PROJECTED_SIZE, hidden_size, hidden_size)
        self.body = nn.Sequential(*dense_stack(sizes, nn.Tanh, generator), nn.Tanh())
        self.gaussians = FeatureGaussians(
            n_transformations, hidden_size, generator.device
        )
        for name, array in weights.items():
            if "." not in name:
                self.register_buffer(name, torch.tensor(array))

    def compute_anomaly_scores(self, x: Tensor) -> Tensor:
        """Multiply powers of the features' distance and that to nearby training rows.

        The features saturate far from the data, where the neighbours' distance grows.
        """
        return (self._compute_distances(x).log() @ self.exponents).exp()

    def compute_attributions(self, x: Tensor) -> Tensor:
        """Return each input's fraction of the anomaly score; a row sums to 1.

        It averages three attributions: integrated gradients from the nearest reference
        row, the squared difference from that row, and each input's prediction error
        given the others.
        """
        baseline = self._find_neighbors(x, 1)[:, 0]
        difference = x - baseline
        gradient = torch.zeros_like(x)
        for step in range(N_INTEGRATION_STEPS):
            with torch.enable_grad():
                point = baseline + difference * (step + 0.5) / N_INTEGRATION_STEPS
                distances = self._compute_feature_distances(point.requires_grad_())
                gradient += torch.autograd.grad(distances.sum(), point)[0]

        terms = [
            (difference * gradient).relu(),
            difference.square(),
            self._compute_prediction_errors(x),
        ]
        attributions = torch.stack(terms) + 1e-30  # (3, rows, inputs)
        fractions = attributions / attributions.sum(dim=2, keepdim=True)
        weights = self.attribution_weights / self.attribution_weights.sum()
        return torch.tensordot(weights, fractions, 1)

    def _compute_prediction_errors(self, x: Tensor) -> Tensor:
        """Return the fourth power of each input's standardised error given the others.

        The prediction is linear, from the residuals of rows about their neighbours.
        """
        sample = self.reference[:N_SAMPLE_ROWS]
        sample_residuals = sample - self._find_neighbors(sample, 5).mean(dim=1)
        covariance = sample_residuals.T @ sample_residuals / len(sample_residuals)
        covariance.diagonal().add_(1e-3 * covariance.diagonal().mean() + 1e-9)
        precision = torch.linalg.inv(covariance)

        residuals = x - self._find_neighbors(x, 5).mean(dim=1)
        squared_errors = (residuals @ precision).square() / precision.diagonal()
        return torch.as_tensor(squared_errors) ** 2

    def _compute_distances(self, x: Tensor) -> Tensor:
        """Return distances of shape (rows, 4).

        They are that of the features, and those to the nearest neighbours, to the
        nearest row in small subsets, and to the affine hull of more neighbours.
        """
        neighbors = self._find_neighbors(x, N_HULL_NEIGHBORS)
        offsets = (neighbors - x[:, None]) / self.column_scale
        gram = offsets @ offsets.transpose(1, 2)  # (rows, neighbours, neighbours)
        diagonal = gram.diagonal(dim1=1, dim2=2)  # a view of the squared distances
        to_neighbors = diagonal[:, :N_NEIGHBORS].sqrt().mean(dim=1)

        # The squared distance to the affine hull is 1 / (1ᵀ G⁻¹ 1).
        diagonal.add_(HULL_RIDGE * diagonal.mean(dim=1, keepdim=True) + 1e-9)
        cholesky, _ = torch.linalg.cholesky_ex(gram)
        ones = torch.ones_like(gram[:, :, :1])
        solution = torch.linalg.solve_triangular(cholesky, ones, upper=False)
        to_hull = 1 / solution.norm(dim=(1, 2))

        to_subsets = self._compute_subset_distances(x)
        to_rows = torch.stack([to_neighbors, to_subsets, to_hull], dim=1) + 0.01
        return torch.column_stack([self._compute_feature_distances(x), to_rows])

    def _compute_feature_distances(self, x: Tensor) -> Tensor:
        """Return the root of the features' d², averaged over the transformations."""
        return torch.as_tensor(self.gaussians(self.body(x @ self.projections)))

    def _compute_subset_distances(self, x: Tensor) -> Tensor:
        """Return the mean distance to the nearest row of each subset; 1 if unused."""
        if not self.exponents[2]:
            return x.new_ones(len(x))
        subset_rows = min(SUBSET_ROWS, len(self.reference))
        n_subsets = min(N_SUBSETS, len(self.reference) // subset_rows)
        rows = self.reference[: subset_rows * n_subsets]
        relative_distances = compute_relative_distances(x, rows)
        minima = relative_distances.unflatten(1, (-1, subset_rows)).amin(dim=2)
        squared_distances = minima + x.square().sum(dim=1, keepdim=True)
        return squared_distances.relu().sqrt().mean(dim=1)

    def _find_neighbors(self, x: Tensor, n_neighbors: int) -> Tensor:
        """Return the nearest reference rows in order; shape (rows, neighbours, inputs).

        With ``exclude_self``, a reference row that equals the query is skipped.
        """
        reference = self.reference
        scale = self.column_scale
        # A search in float32 finds extra candidates, which are then ranked exactly.
        queries = (x / scale).clamp(-1e15, 1e15).float()
        n_candidates = min(n_neighbors + 3, len(reference))
        _, candidates = find_nearest_neighbors(
            queries, (reference / scale).float(), n_candidates
        )
        differences = (reference[candidates] - x[:, None]) / scale
        squared_distances = differences.square().sum(dim=2)
        squared_distances, order = squared_distances.sort(dim=1, stable=True)

        n_skipped = int(bool(self.exclude_self) and len(reference) > 1)
        n_returned = min(n_neighbors, len(reference) - n_skipped)
        is_reference_row = squared_distances[:, :1] < 1e-10 * x.shape[1]
        ranks = torch.arange(n_returned, device=x.device) + n_skipped * is_reference_row
        return reference[candidates.gather(1, order.gather(1, ranks))]


@dataclass(frozen=True, kw_only=True)
class LegacyTableModel(BaseDetectorModel):
    """An encoder and a ``LegacyProjectionNet``. It cannot be fitted or updated."""

    DTYPE: ClassVar = torch.float64

    encoder: ImputingEncoder
    plausible_range: np.ndarray  # (2, n_columns); a code outside it counts as unseen
    network: LegacyProjectionNet
    labeled_outliers: LabeledOutlierModel | None

    @classmethod
    def from_state(cls, state: Mapping[str, Any], network: LegacyProjectionNet) -> Self:
        """Return the model of a migrated estimator, given the restored network."""
        encoder = ImputingEncoder.from_state(state)
        return cls(
            encoder=encoder,
            plausible_range=state["weights_"]["limits"],
            network=network,
            labeled_outliers=LabeledOutlierModel.from_state(
                encoder.encoding, state["labeled_outliers_"]
            ),
        )

    def compute_raw_scores(self, rows: np.ndarray) -> np.ndarray:
        return -self._evaluate_method(self.network.compute_anomaly_scores, rows)

    def count_unseen(self, rows: np.ndarray) -> np.ndarray:
        low, high = self.plausible_range
        is_implausible = (rows < low) | (rows > high)
        return np.asarray(self.encoder.encoding.mask_unseen(rows) | is_implausible)

    def find_unexpected_missing(self, rows: np.ndarray) -> np.ndarray:
        return self.encoder.find_unexpected_missing(rows)

    def compute_contributions(self, rows: np.ndarray) -> np.ndarray:
        fractions = self._evaluate_method(self.network.compute_attributions, rows)
        anomaly_scores = -self.compute_raw_scores(rows)
        return self.encoder.encoding.sum_by_column(anomaly_scores[:, None] * fractions)

    def _evaluate_method(
        self, method: Callable[[Tensor], Tensor], codes: np.ndarray
    ) -> np.ndarray:
        expand_codes = self.encoder.encoding.expand_codes
        return evaluate_module(self.network, codes, expand_codes, method, CHUNK_ROWS)
