"""Regress each channel on the few others that are most associated with it."""

import torch
from torch import Tensor, nn

# Each subset of the covariates has its own regression, so the cost is exponential.
MAX_COVARIATES = 5
# Iterations of reweighted least squares, which converge to least absolute errors. With
# fewer, a linear relation that holds in only some series is not recovered exactly.
N_ITERATIONS = 15
# A time bound on one channel's regressions.
MAX_ROWS = 2000
# The ridge penalty, in units of rows.
RIDGE = 1.0
MIN_ERROR_RATIO = 0.05


class CovariateRegressions(nn.Module):
    """A median regression for each channel and each subset of its covariates.

    The optimal coefficients depend on which covariates are observed in a row. A network
    learns that dependence slowly, so it is tabulated.

    Attributes
    ----------
    covariates : Tensor of shape (n_channels, n_covariates)
        Channel indices. Bit k of a subset's index stands for covariate k.
    coefficients : Tensor of shape (n_channels, n_subsets, n_covariates + 1)
        The intercept is last.
    error_ratios : Tensor of shape (n_channels, n_subsets)
        The absolute error relative to that of predicting 0.
    """

    covariates: Tensor
    coefficients: Tensor
    error_ratios: Tensor

    def __init__(self, n_channels: int, device: torch.device) -> None:
        super().__init__()
        n_covariates = min(n_channels - 1, MAX_COVARIATES)
        shape = (n_channels, 2**n_covariates)
        error_ratios = torch.ones(shape, device=device, dtype=torch.float32)
        covariates = error_ratios.new_zeros(n_channels, n_covariates, dtype=torch.int64)
        coefficients = error_ratios.new_zeros(*shape, n_covariates + 1)
        self.register_buffer("covariates", covariates)
        self.register_buffer("coefficients", coefficients)
        self.register_buffer("error_ratios", error_ratios)

    def forward(
        self, filled: Tensor, is_observed: Tensor, cells: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return predictions of the shape of ``cells``, and error ratios (n, 1).

        ``cells``, of shape (n, k), has flat indices of one channel per row. The
        covariates observed at ``cells[:, 0]`` select the regression for all k.
        """
        channels = cells[:, 0] % len(self.covariates)
        offsets = self.covariates[channels] - channels[:, None]
        covariate_cells = cells[..., None] + offsets[:, None]
        bits = 2 ** torch.arange(covariate_cells.shape[2], device=cells.device)
        subsets = (is_observed.take(covariate_cells[:, 0]) * bits).sum(dim=1)
        coefficients = self.coefficients[channels, subsets, None]
        design = _append_intercept(filled.take(covariate_cells))
        predictions = (coefficients * design).sum(dim=2)
        return predictions, self.error_ratios[channels, subsets, None]

    def fit(self, rows: Tensor, differences: Tensor, channel_variables: Tensor) -> None:
        """Select covariates by association in ``rows`` and ``differences``, and fit.

        Both have shape (n_rows, n_channels), with NaN where missing.
        """
        association = _compute_association(rows) + _compute_association(differences)
        # The channels of one variable are missing together.
        association[channel_variables[:, None] == channel_variables] = -1
        n_covariates = self.covariates.shape[1]
        self.covariates.copy_(association.topk(n_covariates).indices)

        subsets = torch.arange(2**n_covariates, device=rows.device)[:, None]
        bit_indices = torch.arange(n_covariates, device=rows.device)
        membership = ((subsets >> bit_indices) & 1).double()
        column_masks = _append_intercept(membership)
        contains_subset = (subsets & subsets.T) == subsets.T
        for channel, covariates in enumerate(self.covariates):
            observed_rows = (~rows[:, channel].isnan()).nonzero()[:MAX_ROWS, 0]
            X = rows[observed_rows[:, None], covariates].double()
            y = rows[observed_rows, channel].double()
            row_masks = (membership @ X.isnan().double().T == 0).double()
            solutions, errors = _fit_least_absolute_errors(
                _append_intercept(X.nan_to_num()), y, row_masks, column_masks
            )
            # Correct the training error for the number of coefficients.
            n_rows = row_masks.sum(dim=1)
            penalty = 2 * column_masks.sum(dim=1)
            optimism = (n_rows + penalty) / (n_rows - penalty).clamp(min=1e-3)
            ratios = optimism * (errors + 1e-6) / (row_masks @ y.abs() + 1e-6)
            # Each subset uses the best regression among its own subsets, or none.
            ratios, best = ratios.where(contains_subset, 2).min(dim=1)
            self.coefficients[channel] = solutions[best] * (ratios < 1)[:, None]
            self.error_ratios[channel] = ratios.clamp(MIN_ERROR_RATIO, 1)


def _fit_least_absolute_errors(
    X: Tensor, y: Tensor, row_masks: Tensor, column_masks: Tensor
) -> tuple[Tensor, Tensor]:
    """Return coefficients and total absolute errors, by reweighted least squares.

    Each row of the 0/1 matrices ``row_masks`` and ``column_masks`` is one regression.
    """
    n_columns = X.shape[1]
    augmented = torch.cat([X, y[:, None]], dim=1)
    outer_products = (X[:, :, None] * augmented[:, None]).flatten(1)
    n_rows = row_masks.sum(dim=1, keepdim=True).clamp(min=1)
    weights = row_masks
    for _ in range(N_ITERATIONS):
        moments = (weights @ outer_products).view(-1, n_columns, n_columns + 1)
        moments = moments * column_masks[..., None]
        gram = moments[..., :-1] * column_masks[:, None]
        gram.diagonal(dim1=1, dim2=2).add_(RIDGE)
        solutions = torch.linalg.solve(gram, moments[..., -1])
        errors = (y - solutions @ X.T).abs_().mul_(row_masks)
        total_errors = errors.sum(dim=1, keepdim=True)
        mean_errors = total_errors / n_rows + 1e-6
        weights = row_masks * mean_errors / errors.clamp_(min=0.01 * mean_errors)
    return solutions, total_errors[:, 0]


def _compute_association(rows: Tensor) -> Tensor:
    """Return the absolute correlations plus the absolute partial correlations."""
    centered = (rows - rows.nanmean(dim=0)).nan_to_num().double()
    scatter = centered.T @ centered
    scatter.diagonal().mul_(1.01).add_(RIDGE)
    correlations = _normalize_diagonal(scatter)
    partial_correlations = _normalize_diagonal(scatter.inverse())
    return correlations.abs() + partial_correlations.abs()


def _normalize_diagonal(matrix: Tensor) -> Tensor:
    scale = matrix.diagonal().rsqrt()
    return matrix * scale * scale[:, None]


def _append_intercept(inputs: Tensor) -> Tensor:
    return nn.functional.pad(inputs, (0, 1), value=1)
