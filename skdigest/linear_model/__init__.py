"""Linear models for many rows."""

from skdigest.linear_model.newsamp import NewSampClassifier, NewSampRegressor

__all__ = ["NewSampClassifier", "NewSampRegressor"]
