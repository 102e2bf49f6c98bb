"""For images: a network that classifies the flip, shift and rotation applied."""

from functools import partial
from itertools import product

import torch
from torch import Generator, Tensor, nn

from skdigest.nn import ConvNet, WideResNet

# A time bound: larger images are shrunk to this side.
MAX_SIDE = 64
# A memory bound on the transformed images of one forward pass.
VIEWS_PER_PASS = 1024


def make_pixel_indices(side: int, n_transformations: int) -> Tensor:
    """Return each output pixel's source pixel; shape (n_transformations, side²).

    All 72 are flip × shift in x × shift in y × rotation; 8 are those without shifts.
    """
    quarter = side // 4
    shifts = (0, -quarter, quarter) if n_transformations == 72 else (0,)
    pixels = torch.arange(side * side).reshape(side, side)

    def shift_indices(shift: int) -> Tensor:  # reflected at both edges
        indices = (torch.arange(side) - shift).abs()
        return side - 1 - (side - 1 - indices).abs()

    transformations = []
    for flip, right, down, turns in product((False, True), shifts, shifts, range(4)):
        flipped = pixels.flip(1) if flip else pixels
        shifted = flipped[shift_indices(down)][:, shift_indices(right)]
        transformations.append(shifted.rot90(turns).flatten())
    return torch.stack(transformations)


def fit_dirichlet(log_p: Tensor, n_iterations: int = 200) -> Tensor:
    """Return the most likely α for log-probabilities of shape (…, rows, classes)."""
    mean_log_p = log_p.double().mean(dim=-2)
    p = log_p.double().exp()
    # The method of moments gives the start of a fixed-point iteration.
    mean = p.mean(dim=-2)
    total_variance = p.var(dim=-2, correction=0).sum(-1, keepdim=True)
    precision = (mean * (1 - mean)).sum(-1, keepdim=True) / (total_variance + 1e-12)
    alpha = mean * precision.clamp(1, 1e4) + 1e-6
    for _ in range(n_iterations):
        alpha = _invert_digamma(alpha.sum(dim=-1, keepdim=True).digamma() + mean_log_p)
    return alpha


def _invert_digamma(y: Tensor) -> Tensor:
    """Solve digamma(x) = y by Newton's method, from the start of Minka (2000)."""
    x = torch.where(y >= -2.22, y.exp() + 0.5, -1 / (y + 0.5772156649))
    for _ in range(4):
        x = x - (x.digamma() - y) / x.polygamma(1)
    return x


class TransformationNet(nn.Module):
    """Classify transformed images, and score how typical the predictions are."""

    pixel_indices: Tensor
    alpha: Tensor
    pixel_scaling: Tensor

    def __init__(
        self,
        n_channels: int,
        side: int,
        n_transformations: int,
        hidden_size: int,
        network: str,
        scoring: str,
        generator: Generator,
    ) -> None:
        super().__init__()
        self.side = side
        self.scoring = scoring
        self.classify: nn.Module
        if network == "wide_resnet":
            self.classify = WideResNet(n_channels, n_transformations, generator)
        else:
            shape = (n_channels, side, side)
            self.classify = ConvNet(
                shape, [hidden_size], n_transformations, 0.0, generator, (16, 32, 64)
            )

        device = generator.device
        pixel_indices = make_pixel_indices(side, n_transformations).to(device)
        self.register_buffer("pixel_indices", pixel_indices, persistent=False)
        make_ones = partial(torch.ones, device=device, dtype=torch.float32)
        self.register_buffer("alpha", make_ones(n_transformations, n_transformations))
        # Each channel's mean and standard deviation.
        self.register_buffer("pixel_scaling", make_ones(2, n_channels, 1, 1))

    def fit_input_statistics(self, x: Tensor) -> None:
        """Estimate each channel's mean and standard deviation."""
        std, mean = torch.std_mean(x, dim=(0, 2, 3), correction=0)
        self.pixel_scaling[..., 0, 0] = torch.stack(
            [mean, torch.where(std > 0, std, 1)]
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return logits of shape (transformations, images, transformations)."""
        if x.shape[2:] != (self.side, self.side):  # a quarter turn needs a square
            x = nn.functional.interpolate(
                x, (self.side, self.side), mode="bilinear", antialias=True
            )
        x = (x - self.pixel_scaling[0]) / self.pixel_scaling[1]
        # Channels last is the layout in which convolutions are fastest on a CPU.
        views = x.flatten(2).permute(0, 2, 1)[:, self.pixel_indices]
        views = views.reshape(-1, self.side, self.side, x.shape[1]).permute(0, 3, 1, 2)
        logits: Tensor = self.classify(views)
        return logits.unflatten(0, (len(x), -1)).transpose(0, 1)

    @torch.no_grad()
    def fit_score_statistics(self, x: Tensor) -> None:
        """Fit a Dirichlet to the network's softmax outputs for each transformation."""
        if self.scoring == "dirichlet":
            batches = x.split(self.images_per_pass)
            logits = torch.cat([self(batch) for batch in batches], dim=1)
            self.alpha.copy_(fit_dirichlet(logits.log_softmax(dim=2)))

    @property
    def images_per_pass(self) -> int:
        """The number of images to transform at once."""
        return max(VIEWS_PER_PASS // len(self.pixel_indices), 1)

    def compute_anomaly_scores(self, x: Tensor) -> Tensor:
        """Return minus the score, taken over all transformations."""
        log_p = self(x).log_softmax(dim=2)
        if self.scoring == "softmax":
            # log Σ(1 − p) ranks like the mean p, which loses precision near 1.
            is_correct = torch.eye(len(log_p), dtype=torch.bool, device=x.device)
            errors: Tensor = log_p.masked_fill(is_correct[:, None], -torch.inf)
            return errors.logsumexp((0, 2))
        return -torch.einsum("kij,kj->i", log_p, self.alpha - 1) / len(log_p)


def compute_transformation_loss(logits: Tensor) -> Tensor:
    """Return the cross-entropy of predicting which transformation was applied."""
    return -logits.log_softmax(dim=2).diagonal(dim1=0, dim2=2).mean()
