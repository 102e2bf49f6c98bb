"""pytorch-ood's Mahalanobis detector, on features that are already computed."""

import sys
from importlib.util import find_spec, module_from_spec
from typing import Any, Self

import numpy as np


class PytorchOOD:
    """It is installed without torchvision, which this detector never uses."""

    def __init__(self) -> None:
        # Register the packages without running their imports of everything else.
        for name in ("pytorch_ood", "pytorch_ood.detector"):
            sys.modules[name] = module_from_spec(find_spec(name))
        from pytorch_ood.detector.mahalanobis import Mahalanobis

        self.detector: Any = Mahalanobis(None)

    def fit(self, features: np.ndarray, y: np.ndarray) -> Self:
        """Fit on classes that are numbered from 0."""
        import torch

        self.detector.fit_features(
            torch.tensor(features).float(), torch.tensor(y).long()
        )
        return self

    def score_samples(self, features: np.ndarray) -> np.ndarray:
        """Return scores that are higher for normal rows."""
        import torch

        return -self.detector.predict_features(
            torch.from_numpy(features).float()
        ).numpy()
