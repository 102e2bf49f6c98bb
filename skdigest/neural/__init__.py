"""General neural networks as estimators, and their optional techniques."""

from skdigest.neural.estimators import NeuralClassifier, NeuralRegressor
from skdigest.neural.techniques.base import Technique
from skdigest.neural.techniques.dropmax import DropMax
from skdigest.neural.techniques.focal import Focal
from skdigest.neural.techniques.images import Augmentation, CoordConv
from skdigest.neural.techniques.normalisation import BatchNorm, VarianceConstancy
from skdigest.neural.techniques.pruning import Pruning
from skdigest.neural.techniques.variational import VariationalDropout
from skdigest.neural.techniques.yellowfin import YellowFinTuning

__all__ = [
    "Augmentation",
    "BatchNorm",
    "CoordConv",
    "DropMax",
    "Focal",
    "NeuralClassifier",
    "NeuralRegressor",
    "Pruning",
    "Technique",
    "VarianceConstancy",
    "VariationalDropout",
    "YellowFinTuning",
]
