"""Learning a small task with the help of others."""

from skdigest.transfer._warning import TaskWarning
from skdigest.transfer.maml_classifier import MAMLClassifier
from skdigest.transfer.maml_regressor import MAMLRegressor
from skdigest.transfer.scoring import adapted_scorer
from skdigest.transfer.selective import SelectiveTransferClassifier

__all__ = [
    "MAMLClassifier",
    "MAMLRegressor",
    "SelectiveTransferClassifier",
    "TaskWarning",
    "adapted_scorer",
]
