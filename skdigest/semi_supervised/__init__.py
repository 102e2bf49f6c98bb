"""Learning from few labels."""

from skdigest.semi_supervised.displays import LatentDisplay
from skdigest.semi_supervised.flow_gmm import FlowGMMClassifier

__all__ = ["FlowGMMClassifier", "LatentDisplay"]
