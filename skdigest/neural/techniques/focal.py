"""The focal loss as a technique."""

from functools import partial

from skdigest._base.parameters import RealRange
from skdigest.neural.techniques.base import Technique, TrainingSetup
from skdigest.nn import focal_loss


class Focal(Technique):
    """Down-weight the rows that are already classified well (Lin et al., 2017).

    The probabilities become underconfident; calibrate them if you need them. The
    paper's α is the classifier's ``class_weight``.

    Parameters
    ----------
    gamma : float, default=2
        The focusing exponent; 0 gives the cross-entropy.
    """

    name = "focal"
    needs = ("classes",)
    role = "loss"
    _constraints = {"gamma": RealRange(0, brackets="[)")}

    def __init__(self, gamma: float = 2.0) -> None:
        self.gamma = gamma

    def prepare(self, job: TrainingSetup) -> None:
        job.loss = partial(focal_loss, gamma=self.gamma)
