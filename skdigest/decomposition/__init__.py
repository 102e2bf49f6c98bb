"""Factorisations of matrices and word counts."""

from typing import TYPE_CHECKING

from skdigest._base.lazy import make_lazy_exports

if TYPE_CHECKING:
    from skdigest.decomposition._pip.loss import pip_loss
    from skdigest.decomposition.displays import PIPLossDisplay, ScreeDisplay
    from skdigest.decomposition.moment_lda import MomentLDA
    from skdigest.decomposition.pip_selector import PIPDimensionSelector
    from skdigest.decomposition.supervised_lda import (
        SupervisedLDAClassifier,
        SupervisedLDARegressor,
    )

__all__ = [
    "MomentLDA",
    "PIPDimensionSelector",
    "PIPLossDisplay",
    "ScreeDisplay",
    "SupervisedLDAClassifier",
    "SupervisedLDARegressor",
    "pip_loss",
]
__getattr__, __dir__ = make_lazy_exports(
    __name__,
    {
        "MomentLDA": "moment_lda",
        "PIPDimensionSelector": "pip_selector",
        "PIPLossDisplay": "displays",
        "ScreeDisplay": "displays",
        "SupervisedLDAClassifier": "supervised_lda",
        "SupervisedLDARegressor": "supervised_lda",
        "pip_loss": "_pip.loss",
    },
)
