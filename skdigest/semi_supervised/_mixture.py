"""A flow into a latent space that has one Gaussian for each class."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor, nn

from skdigest._base.arrays import CHUNK_ROWS
from skdigest._training.tensors import compute_whitening_tensor
from skdigest._training.weights import evaluate_module
from skdigest.nn import CouplingFlow, ImageFlow
from skdigest.semi_supervised._categories import CONTEXT_SIZE, CategoricalNADE
from skdigest.semi_supervised._gaussians import LatentGaussians, invert_whitening

# A memory bound: a float64 covariance takes up to 800 MB.
MAX_FEATURES = 10_000
# A memory bound on an intermediate tensor of a prediction: 8 MB of float64.
MAX_INTERMEDIATE_VALUES = 2**20
# An estimate, by which device="auto" compares a GPU with the CPU.
KERNEL_LAUNCHES_PER_STEP = 250


class FlowMixture(nn.Module):
    """A Gaussian mixture in the latent space of a flow, which a subclass defines."""

    def __init__(
        self,
        n_classes: int,
        n_features: int,
        full_covariance: bool,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.gaussians = LatentGaussians(n_classes, n_features, full_covariance, device)
        self.prior_logits = nn.Parameter(
            torch.zeros(n_classes, device=device, dtype=torch.float32)
        )

    @property
    def values_per_row(self) -> int:
        """The size of a row's largest intermediate tensor in the class densities."""
        if self.gaussians.precision_factors is None:
            return max(self.gaussians.means.shape)
        return self.gaussians.means.numel()

    @property
    def max_rows_per_pass(self) -> int:
        """The batch size of a prediction, which bounds its memory."""
        n_rows = MAX_INTERMEDIATE_VALUES // max(self.values_per_row, 1)
        return min(max(n_rows, 1), CHUNK_ROWS)

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent rows, and log p(row, class) for each class."""
        raise NotImplementedError

    def initialize(self, rows: Tensor, responsibilities: Tensor, noise: float) -> None:
        """Set the weights to those of discriminant analysis on noisy ``rows``."""
        raise NotImplementedError

    def forward(self, rows: Tensor) -> Tensor:
        """Return log p(row, class), of shape (n_rows, n_classes)."""
        return self.encode(rows)[1]

    def sample_latent(self, inputs: Tensor) -> Tensor:
        """Return latent rows; an input is a class index, then standard normal draws."""
        classes = inputs[:, 0]
        z = inputs[:, 1:].clone()
        for class_index in classes.long().unique().tolist():
            in_class = classes == class_index
            z[in_class] = self.gaussians.sample(class_index, z[in_class])
        return z

    def compute_boundary_distance(self, rows: Tensor, offsets: np.ndarray) -> Tensor:
        """Return the minimum over the classes of margin / |gradient of the margin|.

        ``offsets`` are added to the logits. The result is -1 if every gradient is 0.
        """
        z, log_joint = self.encode(rows)
        logits = log_joint + log_joint.new_tensor(offsets)
        max_logits, predicted = logits.max(dim=1)
        margins = max_logits[:, None] - logits
        gradients = self.gaussians.compute_gradients(z)
        margin_gradients = gradients - gradients[predicted, torch.arange(len(z))]
        gradient_norms = margin_gradients.norm(dim=2).T
        distances = (margins / gradient_norms).where(gradient_norms > 0, torch.inf)
        return distances.amin(dim=1).nan_to_num(posinf=-1)


class TableFlowMixture(FlowMixture):
    """p(row, class) = p(class)·p(codes | class)·N(flow(numbers | codes); class)·|det|.

    A row holds ``n_numbers`` numbers, none of them missing, followed by codes.
    """

    whitening: Tensor

    def __init__(
        self,
        n_numbers: int,
        n_levels: Sequence[int],
        n_classes: int,
        n_couplings: int,
        hidden_size: int,
        full_covariance: bool,
        generator: Generator,
    ) -> None:
        device = generator.device
        super().__init__(n_classes, n_numbers, full_covariance, device)
        self.n_numbers = n_numbers
        self.categories: CategoricalNADE | None = None
        context_size = 0
        if n_levels:
            self.categories = CategoricalNADE(n_levels, n_classes, generator)
            context_size = CONTEXT_SIZE
        self.flow = CouplingFlow(
            n_numbers, n_couplings, hidden_size, generator, context_size
        )
        self.register_buffer(
            "whitening", torch.eye(n_numbers, device=device, dtype=torch.float32)
        )

    @property
    def values_per_row(self) -> int:
        if self.categories is None:
            return super().values_per_row
        return max(super().values_per_row, self.categories.values_per_row)

    @torch.enable_grad()
    def compute_margin_gradients(self, rows: Tensor) -> Tensor:
        """Return ∂ margin / ∂ numbers, for the margin of the two likeliest classes."""
        rows = rows.clone().requires_grad_()
        log_joint = self(rows)
        largest = log_joint.topk(min(2, log_joint.shape[1])).values
        (gradients,) = torch.autograd.grad((largest[:, 0] - largest[:, -1]).sum(), rows)
        return gradients[:, : self.n_numbers]

    @torch.no_grad()
    def initialize(self, rows: Tensor, responsibilities: Tensor, noise: float) -> None:
        numbers, codes = self._split_columns(rows)
        numbers = numbers.double()
        weights = responsibilities.double()
        class_sizes = weights.sum(dim=0)
        means = weights.T @ numbers / class_sizes[:, None]
        total_scatter = numbers.T * weights.sum(dim=1) @ numbers
        between_scatter = means.T * class_sizes @ means
        pooled_covariance = (total_scatter - between_scatter) / len(rows)
        # One pseudo-row of unit variance regularises few rows of many columns.
        ridge = noise**2 + 1e-4 + 1 / len(rows)
        pooled_covariance.diagonal().add_(ridge)
        whitening = compute_whitening_tensor(pooled_covariance)
        self.whitening.copy_(whitening)
        self.gaussians.initialize(
            numbers @ whitening, weights, ridge=ridge * whitening.T @ whitening
        )
        self.prior_logits.copy_((class_sizes / len(rows)).log())
        if self.categories is not None:
            self.categories.initialize(codes, responsibilities)

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        numbers, codes = self._split_columns(rows)
        log_joint = self.prior_logits.log_softmax(dim=0)
        context = None
        if self.categories is not None:
            code_log_likelihood, context = self.categories(codes)
            log_joint = log_joint + code_log_likelihood
        z, log_determinant = self.flow(numbers @ self.whitening, context)
        log_determinant = log_determinant + self.whitening.diagonal().log().sum()
        return z, log_joint + self.gaussians(z) + log_determinant[:, None]

    def decode(self, rows: Tensor) -> Tensor:
        """Return the numbers for rows of latent values and codes."""
        z, codes = self._split_columns(rows)
        context = None
        if self.categories is not None:
            _, context = self.categories.embed_codes(codes)
        return invert_whitening(self.flow.inverse(z, context), self.whitening)

    def _split_columns(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        numbers, codes = rows.tensor_split([self.n_numbers], dim=1)
        return numbers, codes.long()


class ImageFlowMixture(FlowMixture):
    """p(image, class) = p(class)·N(flow(image); class)·|det|, for flattened images."""

    def __init__(
        self,
        shape: Sequence[int],
        n_classes: int,
        n_couplings: int,
        hidden_size: int,
        generator: Generator,
    ) -> None:
        super().__init__(
            n_classes, math.prod(shape), full_covariance=False, device=generator.device
        )
        self.flow = ImageFlow(shape, n_couplings, hidden_size, generator)

    @torch.no_grad()
    def initialize(self, rows: Tensor, responsibilities: Tensor, noise: float) -> None:
        self.gaussians.initialize(rows, responsibilities, ridge=rows.new_zeros(()))
        self.prior_logits.copy_(responsibilities.mean(dim=0).log())

    def encode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        z, log_determinant = self.flow(rows)
        log_joint = self.prior_logits.log_softmax(dim=0) + self.gaussians(z)
        return z, log_joint + log_determinant[:, None]


def compute_log_joint(mixture: FlowMixture, inputs: np.ndarray) -> np.ndarray:
    """Return log p(row, class) for rows of network input."""
    return evaluate_module(
        mixture, inputs, np.asarray, chunk_rows=mixture.max_rows_per_pass
    )


def draw_latent_rows(
    mixture: FlowMixture, classes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw a latent row for each class index in ``classes``."""
    normals = rng.standard_normal((len(classes), mixture.gaussians.means.shape[1]))
    inputs = np.column_stack([classes, normals])
    return evaluate_module(mixture, inputs, np.asarray, mixture.sample_latent)
