"""Filling missing values in series and tables."""

from skdigest.impute.displays import ImputationDisplay
from skdigest.impute.grui import GRUIImputer
from skdigest.impute.pooling import PooledEstimates, pool_estimates
from skdigest.impute.stream import ImputationStream

__all__ = [
    "GRUIImputer",
    "ImputationDisplay",
    "ImputationStream",
    "PooledEstimates",
    "pool_estimates",
]
