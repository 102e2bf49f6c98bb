"""Neural networks for classification and regression.

Saved models of formats 1 and 2 import their classes from this module.
"""

from skdigest.neural.estimators.classifier import NeuralClassifier
from skdigest.neural.estimators.regressor import NeuralRegressor

__all__ = ["NeuralClassifier", "NeuralRegressor"]
