"""The latent space: one Gaussian for each class."""

import math

import torch
from torch import Generator, Tensor, nn

from skdigest._training.tensors import compute_whitening_tensor


class LatentGaussians(nn.Module):
    """One Gaussian per class, with identity covariance unless ``full_covariance``.

    A class's ``precision_factors`` parametrise the upper triangular matrix that whitens
    its residuals. The diagonal holds logarithms, and the lower triangle is unused.
    """

    def __init__(
        self,
        n_classes: int,
        n_features: int,
        full_covariance: bool,
        device: torch.device,
    ) -> None:
        super().__init__()
        means = torch.zeros(n_classes, n_features, device=device, dtype=torch.float32)
        self.means = nn.Parameter(means)
        self.precision_factors: nn.Parameter | None = None
        if full_covariance:
            self.precision_factors = nn.Parameter(
                means.new_zeros(n_classes, n_features, n_features)
            )

    @torch.no_grad()
    def initialize(self, z: Tensor, responsibilities: Tensor, ridge: Tensor) -> None:
        """Set the moments of each class, with ``ridge`` added to its covariance."""
        class_sizes = responsibilities.sum(dim=0)
        means = responsibilities.T @ z / class_sizes[:, None]
        self.means.copy_(means)
        if self.precision_factors is None:
            return
        n_features = z.shape[1]
        identity = torch.eye(n_features).to(z)
        for factor, mean, weights, size in zip(
            self.precision_factors, means, responsibilities.T, class_sizes, strict=True
        ):
            covariance = (z - mean).T * weights @ (z - mean) / size + ridge
            # Shrink a small class towards the pooled covariance, which is the identity.
            covariance = identity.lerp(covariance, size / (size + 2 * n_features))
            factor.copy_(compute_whitening_tensor(covariance))
            factor.diagonal().log_()

    @torch.no_grad()
    def freeze_random_means(self, generator: Generator) -> None:
        """Draw the means at random and freeze them, as in the paper."""
        self.means.normal_(generator=generator)
        # In few dimensions random means often overlap, so scale them 3 units apart.
        min_distance = torch.pdist(self.means).min().clamp(min=1e-3)
        self.means.mul_((3 / min_distance).clamp(min=1))
        self.means.requires_grad_(False)

    def forward(self, z: Tensor) -> Tensor:
        """Return log p(z | class), of shape (n_rows, n_classes)."""
        log_normalizer = z.shape[1] * math.log(2 * math.pi) / 2
        if self.precision_factors is None:
            row_norms = z.square().sum(dim=1, keepdim=True)
            squared_norms = row_norms + self.means.square().sum(dim=1)
            return z @ self.means.T - squared_norms / 2 - log_normalizer
        whitened = (z - self.means[:, None]) @ self._build_whitening_matrices()
        log_determinants = self.precision_factors.diagonal(dim1=1, dim2=2).sum(dim=1)
        squared_distances = (whitened * whitened).sum(dim=2).T
        return log_determinants - squared_distances / 2 - log_normalizer

    def sample(self, class_index: int, normals: Tensor) -> Tensor:
        """Transform standard normal draws into latent rows of one class."""
        if self.precision_factors is not None:
            matrix = self._build_whitening_matrices()[class_index]
            normals = invert_whitening(normals, matrix)
        return self.means[class_index] + normals

    def compute_gradients(self, z: Tensor) -> Tensor:
        """Return ∂ log p(z | class) / ∂z, of shape (n_classes, n_rows, n_features)."""
        differences = self.means[:, None] - z
        if self.precision_factors is None:
            return differences
        matrices = self._build_whitening_matrices()
        return differences @ matrices @ matrices.mT

    def compute_covariances(self) -> Tensor:
        """Return a tensor of shape (n_classes, n_features, n_features)."""
        if self.precision_factors is None:
            n_classes, n_features = self.means.shape
            return torch.eye(n_features).to(self.means).expand(n_classes, -1, -1)
        matrices = self._build_whitening_matrices()
        return (matrices @ matrices.mT).inverse()

    def _build_whitening_matrices(self) -> Tensor:
        factors = self.precision_factors
        assert factors is not None
        return factors.triu(1) + factors.diagonal(dim1=1, dim2=2).exp().diag_embed()


def invert_whitening(whitened: Tensor, matrix: Tensor) -> Tensor:
    """Solve ``rows @ matrix = whitened`` for an upper triangular ``matrix``."""
    return torch.linalg.solve_triangular(matrix, whitened, upper=True, left=False)
