"""Cross-validation on partly labelled data, and significance tests of backtests."""

from skdigest.model_selection._noise_test import NoiseResult, noise_test
from skdigest.model_selection.displays import NoiseDisplay
from skdigest.model_selection.labeled import (
    LabeledKFold,
    labeled_cross_val_predict,
    labeled_scorer,
)

__all__ = [
    "LabeledKFold",
    "NoiseDisplay",
    "NoiseResult",
    "labeled_cross_val_predict",
    "labeled_scorer",
    "noise_test",
]
