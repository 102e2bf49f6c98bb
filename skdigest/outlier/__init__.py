"""Detectors of novel and out-of-distribution rows."""

from typing import TYPE_CHECKING

from skdigest._base.lazy import make_lazy_exports
from skdigest.outlier._calibration import CalibrationWarning
from skdigest.outlier.displays import ScoreDisplay
from skdigest.outlier.mahalanobis import MahalanobisOODDetector

if TYPE_CHECKING:
    from skdigest.outlier.geometric import GeometricAnomalyDetector

__all__ = [
    "CalibrationWarning",
    "GeometricAnomalyDetector",
    "MahalanobisOODDetector",
    "ScoreDisplay",
]
# Imported on first use, because it loads torch.
__getattr__, __dir__ = make_lazy_exports(
    __name__, {"GeometricAnomalyDetector": "geometric"}
)
