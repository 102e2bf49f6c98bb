"""Auditing data and models."""

from skdigest.inspection.dependencies import DependencyResult, feature_dependencies
from skdigest.inspection.depth import PredictionDepth
from skdigest.inspection.displays import (
    DependencyDisplay,
    DepthDisplay,
    DriftDisplay,
    SaliencyDisplay,
    TransferDisplay,
)
from skdigest.inspection.drift import DriftResult, feature_drift
from skdigest.inspection.embedding import EmbeddingDisplay
from skdigest.inspection.saliency import SaliencyResult, saliency_sanity_check
from skdigest.inspection.transfer import TransferResult, adversarial_transfer

__all__ = [
    "DependencyDisplay",
    "DependencyResult",
    "DepthDisplay",
    "DriftDisplay",
    "DriftResult",
    "EmbeddingDisplay",
    "PredictionDepth",
    "SaliencyDisplay",
    "SaliencyResult",
    "TransferDisplay",
    "TransferResult",
    "adversarial_transfer",
    "feature_dependencies",
    "feature_drift",
    "saliency_sanity_check",
]
