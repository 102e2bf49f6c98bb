"""pyGAM with its default splines and penalty, behind scikit-learn's interface."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator


class PyGAM(BaseEstimator):
    """A spline for each number and a factor for each text column; no pairs."""

    def __init__(self, loss: str) -> None:
        self.loss = loss

    def fit(self, X: pd.DataFrame, y: np.ndarray, sample_weight: Any = None) -> Self:
        """Fit; gaps become the median or a level of their own."""
        import pygam

        self.medians_ = X.median(numeric_only=True)
        text = X.drop(columns=self.medians_.index).fillna("missing")
        self.levels_ = {name: text[name].value_counts().index for name in text}
        terms = [
            (pygam.f if name in self.levels_ else pygam.s)(j)
            for j, name in enumerate(X)
        ]
        terms = pygam.terms.TermList(*terms)
        if self.loss == "poisson":
            self.gam_ = pygam.PoissonGAM(terms)
            exposure = np.asarray(sample_weight)
            self.gam_.fit(
                self._encode(X), np.round(y * exposure).to_numpy(), exposure=exposure
            )
        elif self.loss == "log_loss":
            self.gam_ = pygam.LogisticGAM(terms).fit(self._encode(X), y == np.max(y))
        else:
            self.gam_ = pygam.LinearGAM(terms).fit(self._encode(X), y)
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Return the mean."""
        return self.gam_.predict_mu(self._encode(X))

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        """Return the second class's probability."""
        return np.nan_to_num(self.predict(X), nan=1.0)  # pyGAM's link overflows

    def _encode(self, X: pd.DataFrame) -> np.ndarray:
        codes = {
            name: levels.get_indexer(X[name].fillna("missing")).clip(0)
            for name, levels in self.levels_.items()
        }
        return X.assign(**codes).fillna(self.medians_).to_numpy(float)
