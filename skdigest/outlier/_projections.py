"""For tables: a network that classifies which random projection was applied."""

from functools import partial

import torch
from torch import Generator, Tensor, nn

from skdigest._training.tensors import compute_whitening_tensor
from skdigest.nn import seeded

# These were chosen on the design sets of the "Detectors" benchmark.
PROJECTED_SIZE = 32
PROJECTION_SCALE = 0.7
# As a fraction of the features' mean variance.
RIDGE = 0.01


class FeatureGaussians(nn.Module):
    """A Gaussian for each transformation, of features (transformations, rows, size)."""

    means: Tensor
    whitenings: Tensor

    def __init__(self, n_transformations: int, size: int, device: torch.device) -> None:
        super().__init__()
        make_zeros = partial(torch.zeros, device=device, dtype=torch.float32)
        self.register_buffer("means", make_zeros(n_transformations, 1, size))
        self.register_buffer("whitenings", make_zeros(n_transformations, size, size))

    @torch.no_grad()
    def fit(self, features: Tensor) -> None:
        """Estimate the means and the covariances, in float64."""
        self.means[:] = features.mean(dim=1, keepdim=True)
        centered = features.double() - self.means
        covariances = centered.mT @ centered / features.shape[1]
        variances = covariances.diagonal(dim1=1, dim2=2)  # a view
        variances += RIDGE * variances.mean(dim=1, keepdim=True) + 1e-8
        for i, covariance in enumerate(covariances):
            self.whitenings[i] = compute_whitening_tensor(covariance)

    def forward(self, features: Tensor) -> Tensor:
        """Return each row's root mean d² over the transformations."""
        whitened = (features - self.means) @ self.whitenings
        squared_distances = torch.linalg.vector_norm(whitened, dim=2).square()
        return torch.as_tensor((squared_distances.mean(dim=0) + 1e-12).sqrt())


class ProjectionNet(nn.Module):
    """Classifies fixed random projections, and scores rows by its hidden features."""

    projections: Tensor

    def __init__(
        self,
        n_inputs: int,
        n_transformations: int,
        hidden_size: int,
        generator: Generator,
    ) -> None:
        super().__init__()
        make_layer = partial(seeded, nn.Linear, generator=generator)
        self.hidden = make_layer(PROJECTED_SIZE, hidden_size)
        self.classify = make_layer(hidden_size, n_transformations)
        self.gaussians = FeatureGaussians(
            n_transformations, hidden_size, generator.device
        )
        shape = (n_transformations, n_inputs, PROJECTED_SIZE)
        projections = torch.empty(shape, device=generator.device, dtype=torch.float32)
        projections.normal_(0, PROJECTION_SCALE * n_inputs**-0.5, generator=generator)
        self.register_buffer("projections", projections)

    def compute_features(self, x: Tensor) -> Tensor:
        """Return hidden features of shape (transformations, rows, hidden_size)."""
        # The projections and the hidden layer make one linear map, which is faster.
        weights = (self.projections @ self.hidden.weight.T).transpose(0, 1).flatten(1)
        biases = self.hidden.bias.repeat(len(self.projections))
        features = torch.addmm(biases, x, weights).relu_()
        return features.unflatten(1, (len(self.projections), -1)).transpose(0, 1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.as_tensor(self.classify(self.compute_features(x)))

    @torch.no_grad()
    def fit_score_statistics(self, x: Tensor) -> None:
        """Fit the Gaussians of the trained features."""
        self.gaussians.fit(self.compute_features(x))

    def compute_distances(self, x: Tensor) -> Tensor:
        """Return the Mahalanobis distance of each row's hidden features."""
        return torch.as_tensor(self.gaussians(self.compute_features(x)))
