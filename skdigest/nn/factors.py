"""A factor analysis model, which imputes missing values by Gaussian conditioning."""

import math

import torch
from torch import Generator, Tensor, nn

# A time bound: each row solves a system of this size.
MAX_FACTORS = 32
# More iterations and rows reduce the noise of stochastic EM, and take longer.
EM_ITERATIONS = 12
MIN_EM_ROWS = 2_000
MAX_EM_ROWS = 10_000
# Standardised values are clipped to this, to limit the influence of an outlier.
MAX_SCALED_VALUE = 10


class FactorModel(nn.Module):
    """A Gaussian whose covariance is WWᵀ + diag(noise), for standardised rows.

    NaN marks a missing value.

    Parameters
    ----------
    n_variables : int
        The number of columns. There are as many factors, up to 32.
    device : torch.device
        The device of the parameters.
    """

    mean: Tensor
    loadings: Tensor
    noise: Tensor

    def __init__(self, n_variables: int, device: torch.device) -> None:
        super().__init__()
        zeros = torch.zeros(
            n_variables,
            min(n_variables, MAX_FACTORS),
            device=device,
            dtype=torch.float32,
        )
        self.register_buffer("mean", zeros.sum(dim=1))
        self.register_buffer("loadings", zeros)
        self.register_buffer("noise", zeros.sum(dim=1) + 1)

    def forward(self, rows: Tensor, shocks: Tensor | None = None) -> Tensor:
        """Return each cell's mean given the row's observed cells.

        Parameters
        ----------
        rows : Tensor of shape (n, n_variables)
            Standardised rows, with NaN for missing values.
        shocks : Tensor of shape (n, n_factors), default=None
            Standard normal numbers, with which the factors are drawn.

        Returns
        -------
        Tensor of shape (n, n_variables)
            The means, also of the observed cells.
        """
        cholesky, information = self._compute_posterior(_clip_values(rows))
        if shocks is not None:
            information = information + cholesky @ shocks.double()[..., None]
        factors = torch.cholesky_solve(information, cholesky)[..., 0]
        return self.mean + (factors @ self.loadings.double().T).to(rows)

    def fill(self, rows: Tensor, shocks: Tensor | None = None) -> Tensor:
        """Fill the missing values with their conditional means, or with draws.

        Parameters
        ----------
        rows : Tensor of shape (n, n_variables)
            Standardised rows, with NaN for missing values.
        shocks : Tensor of shape (n, n_shocks), default=None
            Standard normal numbers, for a draw.

        Returns
        -------
        Tensor of shape (n, n_variables)
            The completed rows.
        """
        if shocks is None:
            return rows.where(~rows.isnan(), self(rows))
        factor_noise, cell_noise = shocks.tensor_split([self.loadings.shape[1]], -1)
        draws = self(rows, factor_noise) + self.noise.sqrt() * cell_noise
        return rows.where(~rows.isnan(), draws)

    def moments(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the conditional means and standard deviations of the missing values.

        Parameters
        ----------
        rows : Tensor of shape (n, n_variables)
            Standardised rows, with NaN for missing values.

        Returns
        -------
        filled : Tensor of shape (n, n_variables)
            The completed rows.
        deviations : Tensor of shape (n, n_variables)
            They apply to the missing cells.
        """
        cholesky, information = self._compute_posterior(_clip_values(rows))
        identity = torch.eye(cholesky.shape[1], device=cholesky.device).to(cholesky)
        inverse = torch.linalg.solve_triangular(cholesky, identity, upper=False)
        factors = (inverse.mT @ (inverse @ information))[..., 0].to(rows)
        variance = (inverse.to(rows) @ self.loadings.T).square().sum(dim=1) + self.noise
        means = self.mean + factors @ self.loadings.T
        return rows.where(~rows.isnan(), means), variance.sqrt()

    @property
    def n_shocks(self) -> int:
        """The number of standard normal values in the draw of one row."""
        return sum(self.loadings.shape)

    def log_chance(self, rows: Tensor, filled: Tensor) -> Tensor:
        """Return the log-density with which ``fill`` draws the values in ``filled``.

        Parameters
        ----------
        rows : Tensor of shape (n, n_variables)
            Standardised rows, with NaN for missing values.
        filled : Tensor of shape (n, n_variables)
            The same rows, completed.

        Returns
        -------
        Tensor of shape (n,)
            Natural logarithms.
        """
        rows = _clip_values(rows)
        completed = rows.where(~rows.isnan(), filled)
        return self._compute_log_density(completed) - self._compute_log_density(rows)

    def _compute_log_density(self, rows: Tensor) -> Tensor:
        """Return the marginal log-density of each row's observed cells."""
        cholesky, information = self._compute_posterior(rows)
        # Woodbury's identity: the diagonal model's terms, less the factors' part.
        scaled_squares = (rows - self.mean).square() / self.noise
        cell_terms = scaled_squares + (2 * math.pi * self.noise).log()
        explained = torch.linalg.solve_triangular(cholesky, information, upper=False)
        half_log_determinant = cholesky.diagonal(dim1=1, dim2=2).log().sum(dim=1)
        squares = cell_terms.nansum(dim=1) - explained.square().sum(dim=(1, 2))
        return -squares / 2 - half_log_determinant

    def _compute_posterior(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior of the k factors in information form.

        That is the lower Cholesky factor of its precision, of shape (n, k, k), and the
        precision times its mean, of shape (n, k, 1).
        """
        loadings = self.loadings.double()
        weights = ~rows.isnan() / self.noise.double()
        outer_products = loadings[:, :, None] * loadings[:, None]
        precision = torch.tensordot(weights, outer_products, 1)
        precision.diagonal(dim1=1, dim2=2).add_(1)
        information = (weights * (rows - self.mean).nan_to_num()) @ loadings
        cholesky = torch.linalg.cholesky_ex(precision, upper=True).L.mT
        return cholesky, information[..., None]

    def fit(self, rows: Tensor, generator: Generator) -> None:
        """Alternate between drawing missing values and fitting the completed rows.

        Parameters
        ----------
        rows : Tensor of shape (n, n_variables)
            Standardised rows, with NaN for missing values.
        generator : torch.Generator
            The source of all random numbers. New tensors are made on its device.
        """
        n_rows, n_variables = rows.shape
        order = torch.randperm(n_rows, generator=generator, device=rows.device)
        has_missing = bool(rows.isnan().any())
        rows = _clip_values(rows[order[:MAX_EM_ROWS]])
        ridge = 1e-3 + 0.3 * n_variables / n_rows
        # Repeating a small sample averages over the draws.
        n_repeats = min(math.ceil(MIN_EM_ROWS / n_rows), 10) if has_missing else 1
        rows = rows.repeat(n_repeats, 1)
        if not has_missing:
            self._fit_complete_rows(rows.double(), ridge)
            return
        n_factors = self.loadings.shape[1]
        for _ in range(EM_ITERATIONS):
            shocks = rows.new_empty(len(rows), self.n_shocks)
            shocks.normal_(generator=generator)
            # Exclude the ridge from the draws, or it accumulates over the iterations.
            shocks[:, n_factors:] *= (1 - ridge / self.noise).clamp(0).sqrt()
            self._fit_complete_rows(self.fill(rows, shocks).double(), ridge)

    def _fit_complete_rows(self, rows: Tensor, ridge: float) -> None:
        """Set the loadings by probabilistic PCA, and the noise to the residuals'."""
        n_variables, n_factors = self.loadings.shape
        mean = rows.mean(dim=0)
        centered = rows - mean
        covariance = centered.T @ centered / len(rows)
        eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
        n_discarded = max(n_variables - n_factors, 1)
        residual_variance = eigenvalues[:-n_factors].sum() / n_discarded
        scales = (eigenvalues[-n_factors:] - residual_variance).clamp(min=0).sqrt()
        self.mean.copy_(mean)
        self.loadings.copy_(eigenvectors[:, -n_factors:] * scales)
        unexplained = covariance.diagonal() - self.loadings.square().sum(dim=1)
        self.noise.copy_(unexplained.clamp(min=0) + ridge)


def _clip_values(rows: Tensor) -> Tensor:
    return rows.clamp(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
