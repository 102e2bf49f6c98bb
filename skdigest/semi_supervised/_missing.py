"""Impute missing numbers for the flow, and integrate them out of its density."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from skdigest._base.arrays import apply_in_chunks
from skdigest._stats.imputation import iter_missing_batches
from skdigest._training.devices import make_generator
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import restore_module, save_weights
from skdigest.nn.factors import MAX_SCALED_VALUE, FactorModel

# More importance samples lower the density's variance; each is a pass of the flow.
N_IMPORTANCE_SAMPLES = 32
# A memory bound on one pass.
CHUNK_ROWS = 1024


class MissingValueModel:
    """A Gaussian factor model of a row's leading numbers, divided by ``scales``."""

    def __init__(self, weights: dict[str, np.ndarray], scales: np.ndarray) -> None:
        self.weights = weights
        self.scales = scales
        self.gaussian = restore_module(
            lambda generator: FactorModel(len(scales), generator.device), weights, "cpu"
        )

    @classmethod
    def from_numbers(
        cls, numbers: np.ndarray, scales: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """Fit on ``numbers``, whose columns have the standard deviations ``scales``."""
        generator = make_generator(rng)
        gaussian = FactorModel(numbers.shape[1], generator.device)
        if numbers.size:
            gaussian.fit(as_tensor(numbers / scales).float(), generator)
        return cls(save_weights(gaussian), scales)

    def condition_rows(
        self, rows: np.ndarray, directions: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Impute conditional means; also return each row's remaining variance.

        That is the summed conditional variance of ``numbers @ directions``.
        """
        n_numbers = len(self.scales)
        is_missing = np.isnan(rows[:, :n_numbers])
        variances = np.zeros(len(rows))
        if not is_missing.any():
            return rows, variances
        if directions is None:
            directions = np.zeros((n_numbers, 0))
        means, deviations, basis = self._whitened_model
        limits = MAX_SCALED_VALUE * self.scales
        residuals = (rows[:, :n_numbers].clip(-limits, limits) - means) / deviations
        residuals[is_missing] = 0
        projections = residuals @ basis
        directions = directions * deviations[:, None]

        imputed = rows.copy()
        n_right_sides = basis.shape[1] + directions.shape[1]
        for batch, columns in iter_missing_batches(is_missing, n_right_sides):
            missing_basis = basis[columns]
            missing_directions = directions[columns]
            information = missing_basis @ projections[batch, :, None]
            solutions = _solve_missing_block(
                missing_basis, np.concatenate([information, missing_directions], axis=2)
            )
            corrections = deviations[columns] * solutions[..., 0]
            imputed[batch[:, None], columns] = means[columns] + corrections
            variances[batch] = np.einsum(
                "ijk,ijk->i", missing_directions, solutions[..., 1:]
            )
        return imputed, variances

    @cached_property
    def _whitened_model(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The numbers' means, their noise's standard deviations, and a matrix Q.

        Divided by those deviations, the numbers have the precision matrix I − QQᵀ.
        """
        deviations = self.gaussian.noise.sqrt().numpy()
        loadings = self.gaussian.loadings.numpy() / deviations[:, None]
        cholesky = np.linalg.cholesky(loadings.T @ loadings + np.eye(loadings.shape[1]))
        basis = solve_triangular(cholesky, loadings.T, lower=True).T
        means = self.gaussian.mean.numpy() * self.scales
        return means, deviations * self.scales, np.ascontiguousarray(basis)

    def draw_missing_numbers(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Impute draws from the conditional distribution; a number must be missing."""

        def impute_chunk(indices: np.ndarray) -> np.ndarray:
            noise = rng.standard_normal((len(indices), self.gaussian.n_shocks))
            numbers = self.standardize_numbers(rows[indices])
            imputed = self.gaussian.fill(numbers, as_tensor(noise))
            return self.replace_numbers(rows[indices], imputed)

        incomplete = np.flatnonzero(np.isnan(rows).any(axis=1))
        result = rows.copy()
        result[incomplete] = apply_in_chunks(impute_chunk, incomplete, CHUNK_ROWS)
        return result

    def integrate_density(
        self, log_density: Callable[[np.ndarray], np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        """Return the log-density of the observed cells, by importance sampling."""
        noise_draws = self.draw_antithetic_noise(N_IMPORTANCE_SAMPLES)

        def integrate_chunk(chunk: np.ndarray) -> np.ndarray:
            numbers = self.standardize_numbers(chunk)
            log_ratios = []
            for noise in as_tensor(noise_draws):
                imputed = self.gaussian.fill(numbers, noise.expand(len(chunk), -1))
                log_proposal = self.gaussian.log_chance(numbers, imputed).numpy()
                log_target = log_density(self.replace_numbers(chunk, imputed))
                log_ratios.append(log_target - log_proposal)
            log_sum = logsumexp(log_ratios, axis=0)
            return np.asarray(log_sum - np.log(N_IMPORTANCE_SAMPLES))

        is_missing = np.isnan(rows[:, : len(self.scales)])
        is_incomplete = is_missing.any(axis=1)
        # The proposal is a density of standardised numbers; this is its Jacobian.
        result = is_missing @ np.log(self.scales)
        if is_incomplete.any():
            result[is_incomplete] += apply_in_chunks(
                integrate_chunk, rows[is_incomplete], CHUNK_ROWS
            )
        if not is_incomplete.all():
            result[~is_incomplete] = log_density(rows[~is_incomplete])
        return np.asarray(result)

    def draw_antithetic_noise(self, n_draws: int) -> np.ndarray:
        """Return standard normal draws of shape (n_draws, n_shocks), in ± pairs."""
        # The seed is fixed, so that a row's result does not depend on its batch.
        rng = np.random.default_rng(0)
        half = rng.standard_normal((n_draws // 2, self.gaussian.n_shocks))
        return np.vstack([half, -half])

    def standardize_numbers(self, rows: np.ndarray) -> torch.Tensor:
        """Return the numbers in the units of the factor model."""
        return as_tensor(rows[:, : len(self.scales)] / self.scales)

    def replace_numbers(
        self, rows: np.ndarray, standardized: torch.Tensor
    ) -> np.ndarray:
        """Return ``rows`` with other numbers, given in the factor model's units."""
        numbers = standardized.numpy() * self.scales
        return np.hstack([numbers, rows[:, len(self.scales) :]])


def _solve_missing_block(basis: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """Solve (I − QQᵀ) X = B for stacks of Q = ``basis`` and B = ``right_sides``."""
    _, n_missing, n_factors = basis.shape
    transposed = basis.swapaxes(1, 2)
    if n_missing <= n_factors:
        return np.linalg.solve(np.eye(n_missing) - basis @ transposed, right_sides)
    # Woodbury's identity gives the smaller system.
    systems = np.eye(n_factors) - transposed @ basis
    solutions = np.linalg.solve(systems, transposed @ right_sides)
    return np.asarray(right_sides + basis @ solutions)
