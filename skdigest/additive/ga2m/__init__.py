"""Generalised additive models with pairwise interactions.

Saved models of formats 1 and 2 import their classes from this module.
"""

from skdigest.additive.ga2m.classifier import GA2MClassifier
from skdigest.additive.ga2m.estimator import GA2M
from skdigest.additive.ga2m.regressor import GA2MRegressor
from skdigest.additive.ga2m.survival import GA2MSurvival

__all__ = ["GA2M", "GA2MClassifier", "GA2MRegressor", "GA2MSurvival"]
