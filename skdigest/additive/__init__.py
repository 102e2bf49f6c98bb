"""Glass-box additive models."""

from skdigest.additive.displays import ContributionDisplay, ShapeDisplay
from skdigest.additive.forecast_display import ForecastDisplay
from skdigest.additive.ga2m import GA2M, GA2MClassifier, GA2MRegressor, GA2MSurvival

__all__ = [
    "GA2M",
    "ContributionDisplay",
    "ForecastDisplay",
    "GA2MClassifier",
    "GA2MRegressor",
    "GA2MSurvival",
    "ShapeDisplay",
]
