"""Generate questionnaires with planted factors."""

from typing import NamedTuple

import numpy as np

# The fraction of an item's variance that is due to minor factors, if there are any.
MINOR_VARIANCE = 0.08
ITEM_KINDS = ("binary", "skewed", "symmetric")


class Questionnaire(NamedTuple):
    """The size of a questionnaire, and the range of its latent loadings."""

    n_factors: int
    items_per_factor: int
    loading_range: tuple[float, float]


def make_latent_answers(
    questionnaire: Questionnaire,
    n_rows: int,
    factor_correlation: float,
    n_minor_factors: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return standard normal items. Each loads on one factor; a third are reversed."""
    n_factors, items_per_factor, loading_range = questionnaire
    n_items = n_factors * items_per_factor
    shared = np.sqrt(factor_correlation) * rng.normal(size=(n_rows, 1))
    specific = np.sqrt(1 - factor_correlation) * rng.normal(size=(n_rows, n_factors))
    factors = (shared + specific).repeat(items_per_factor, axis=1)
    loadings = rng.uniform(*loading_range, n_items) * rng.choice([1, 1, -1], n_items)

    minor_loadings = rng.normal(size=(n_minor_factors, n_items))
    minor_loadings *= np.sqrt(MINOR_VARIANCE / max(n_minor_factors, 1))
    minor_part = rng.normal(size=(n_rows, n_minor_factors)) @ minor_loadings
    noise_variances = 1 - loadings**2 - np.square(minor_loadings).sum(axis=0)
    noise = np.sqrt(noise_variances.clip(0.05)) * rng.normal(size=factors.shape)
    return factors * loadings + minor_part + noise


def discretize_answers(
    latent: np.ndarray, item_kind: str, rng: np.random.Generator
) -> np.ndarray:
    """Cut each item into 2 levels of any difficulty, or into 5 levels."""
    shape = (latent.shape[1], 1)
    if item_kind == "binary":
        thresholds = rng.uniform(-1.5, 1.5, shape)
    elif item_kind == "skewed":
        thresholds = np.array([0.3, 0.9, 1.4, 2]) + rng.uniform(-0.3, 0.3, shape)
    else:
        thresholds = np.array([-1.5, -0.5, 0.5, 1.5]) + rng.uniform(-0.3, 0.3, shape)
    return np.sum(latent[:, :, None] > thresholds, axis=2).astype(float)
