"""Logistic, least-squares and Poisson regression by the sub-sampled Newton method."""

from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import (
    AUTO,
    BOOLEAN,
    NONE,
    IntegerRange,
    Options,
    RealRange,
)
from skdigest._estimators.classifiers import ProbabilisticClassifierMixin
from skdigest._estimators.tables import BaseTableEstimator
from skdigest._inputs import (
    Table,
    compute_training_weights,
    encode_one_hot,
    read_classes,
    read_numeric_target,
    read_vector,
    read_weights,
)
from skdigest._stats.scaling import compute_mean_and_scale
from skdigest.linear_model._migrations import migrate_linear_model
from skdigest.linear_model._model import GLMProblem, LinearModel, NewSampFitter
from skdigest.linear_model._solver import BINOMIAL, GAUSSIAN, MULTINOMIAL, POISSON


class BaseNewSamp(BaseTableEstimator):
    """Base of the linear models that the sub-sampled Newton method fits."""

    _constraints = {
        "C": RealRange(0, brackets="(]"),
        "alpha": RealRange(0, brackets="[)"),
        "loss": Options("squared_error", "poisson"),
        "scale": BOOLEAN,
        "subsample": IntegerRange(2) | AUTO,
        "rank": IntegerRange(1) | NONE,
    }
    scale: bool
    subsample: int | str
    rank: int | None
    max_iter: int
    tol: float
    text_features: Any
    random_state: Any
    verbose: Any

    def _fit_model(self, table: Table, problem: GLMProblem) -> LinearModel:
        fitter = NewSampFitter(
            scale=self.scale,
            subsample=self.subsample,
            rank=self.rank,
            max_iter=self.max_iter,
            tol=self.tol,
            categorical_features=self.categorical_features,
            text_features=self.text_features,
            random_state=self.random_state,
            verbose=self.verbose,
            progress_title=type(self).__name__,
        )
        return fitter.fit(table, problem)

    def _compute_scores(self, X: Any) -> np.ndarray:
        """Return the linear predictor, shape (n_samples, n_outputs)."""
        codes = self._validate_and_encode(X)
        model = self._get_cached(lambda: LinearModel.from_state(vars(self)))
        return model.compute_scores(codes)

    def _migrate(self, version: int) -> None:
        migrate_linear_model(self.__dict__, version)


class NewSampClassifier(ProbabilisticClassifierMixin, BaseNewSamp):
    """Logistic regression that is fast on many rows of correlated columns.

    Each step takes the gradient from all rows, and the Hessian from a sample of them.

    Parameters
    ----------
    C : float, default=1
        The inverse of the L2 penalty, as in ``LogisticRegression``.
    scale : bool, default=True
        Penalise the coefficients of standardised columns, so that units do not matter.
        False gives scikit-learn's optimum for the unscaled columns.
    subsample : "auto" or int, default="auto"
        The number of rows sampled for each Hessian; by default 2,000 plus 40 for each
        column.
    rank : int, default=None
        Keep this many of the Hessian's eigenvalues and raise the others to the next, as
        in the paper. None keeps all, which is faster unless the sample is tiny.
    max_iter : int, default=200
        The maximum number of Newton steps, each of which reads all rows.
    tol : float, default=1e-8
        Stop once no standardised coefficient changes by more than this in a step.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows. ``"balanced"`` gives all classes the same
        total.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes, by name, position or mask.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text. ``"auto"`` detects them, and None uses no text.
    random_state : int, numpy generator or None, default=None
        Seeds the Hessians' samples. It affects the iterates, but not the optimum.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    classes_ : ndarray
        The class labels, sorted.
    coef_ : ndarray of shape (1 or n_classes, n_encoded)
        The coefficients in the columns' original units, in the order of
        ``encoder_.get_feature_names_out()``.
    intercept_ : ndarray of shape (1 or n_classes,)
        The log-odds, or the logits, of a row of zeros.
    dropped_rows_ : ndarray of int
        The indices of the rows that were excluded, as their extreme values degraded the
        fit to the other rows.
    n_iter_ : int
        The number of Newton steps taken.

    References
    ----------
    Erdogdu and Montanari, "Convergence Rates of Sub-sampled Newton Methods", NeurIPS
    2015.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from skdigest import NewSampClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> round(NewSampClassifier().fit(X, y).score(X, y), 2)
    0.99
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        scale: bool = True,
        subsample: int | str = "auto",
        rank: int | None = None,
        max_iter: int = 200,
        tol: float = 1e-8,
        class_weight: Any = None,
        categorical_features: Any = None,
        text_features: Any = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.C = C
        self.scale = scale
        self.subsample = subsample
        self.rank = rank
        self.max_iter = max_iter
        self.tol = tol
        self.class_weight = class_weight
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the coefficients; more than two classes use a multinomial loss.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The training rows: numbers, text, dates and missing values.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = self._record_columns(Table(X))
        classes, labels = read_classes(read_vector(y, table.n_rows))
        sample_weight = read_weights(sample_weight, table.n_rows)
        loss_weights = compute_training_weights(
            self.class_weight, classes, labels, sample_weight
        )
        if self.class_weight == "balanced":
            loss_weights *= sample_weight.sum() / loss_weights.sum()

        indicators = encode_one_hot(labels, len(classes)).T.copy()
        is_binary = len(classes) == 2
        problem = GLMProblem(
            family=BINOMIAL if is_binary else MULTINOMIAL,
            targets=indicators[1:] if is_binary else indicators,
            sample_weight=sample_weight,
            loss_weights=loss_weights,
            alpha=1 / (self.C * loss_weights.sum()),
        )
        model = self._fit_model(table, problem)
        self._store_state(model.to_state() | {"classes_": classes})
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of the second class, or one logit for each class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            Higher means more likely. The columns follow ``classes_``.
        """
        scores = self._compute_scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        scores = self._compute_scores(X)
        if scores.shape[1] == 1:
            return np.asarray(expit(scores * [-1, 1]))
        return np.asarray(softmax(scores, axis=1))


class NewSampRegressor(RegressorMixin, BaseNewSamp):
    """Least-squares or Poisson regression by the sub-sampled Newton method.

    Each step takes the gradient from all rows, and the Hessian from a sample of them.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        Ridge regression, or Poisson regression with a log link.
    alpha : float, default=1
        The L2 penalty added to the summed loss, as in ``Ridge``. That of
        ``PoissonRegressor`` is this divided by the number of rows.
    scale : bool, default=True
        Penalise the coefficients of standardised columns, so that units do not matter.
        False gives scikit-learn's optimum for the unscaled columns.
    subsample : "auto" or int, default="auto"
        The number of rows sampled for each Hessian; by default 2,000 plus 40 for each
        column.
    rank : int, default=None
        Keep this many of the Hessian's eigenvalues and raise the others to the next, as
        in the paper. None keeps all, which is faster unless the sample is tiny.
    max_iter : int, default=200
        The maximum number of Newton steps, each of which reads all rows.
    tol : float, default=1e-08
        Stop once no standardised coefficient changes by more than this in a step.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes, by name, position or mask.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text. ``"auto"`` detects them, and None uses no text.
    random_state : int, numpy generator or None, default=None
        Seeds the Hessians' samples. It affects the iterates, but not the optimum.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    coef_ : ndarray of shape (n_encoded,)
        The coefficients in the columns' original units, in the order of
        ``encoder_.get_feature_names_out()``.
    intercept_ : float
        The linear predictor of a row of zeros.
    dropped_rows_ : ndarray of int
        The indices of the rows that were excluded, as their extreme values degraded the
        fit to the other rows.
    n_iter_ : int
        The number of Newton steps taken.

    Examples
    --------
    >>> from skdigest import NewSampRegressor
    >>> model = NewSampRegressor(loss="poisson", alpha=0)
    >>> model.fit([[0], [1], [2]], [1, 2, 4]).predict([[3]]).round(6)
    array([8.])
    """

    loss_: str

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        alpha: float = 1.0,
        scale: bool = True,
        subsample: int | str = "auto",
        rank: int | None = None,
        max_iter: int = 200,
        tol: float = 1e-8,
        categorical_features: Any = None,
        text_features: Any = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.loss = loss
        self.alpha = alpha
        self.scale = scale
        self.subsample = subsample
        self.rank = rank
        self.max_iter = max_iter
        self.tol = tol
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the coefficients for one target.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The training rows: numbers, text, dates and missing values.
        y : array-like of shape (n_samples,)
            The numbers to predict.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = self._record_columns(Table(X))
        y = read_vector(read_numeric_target(y, table.n_rows), table.n_rows)
        weights = read_weights(sample_weight, table.n_rows)
        mean, std = compute_mean_and_scale(y, weights)
        alpha = self.alpha / weights.sum()

        # The solver sees a normalised target, so that tol does not depend on its units.
        if self.loss == "poisson":
            if y.min() < 0 or mean <= 0:
                raise ValueError(
                    "loss='poisson' needs y >= 0 with a positive mean; got a minimum "
                    f"of {y.min():g} and a mean of {mean:g}."
                )
            problem = GLMProblem(
                POISSON, y[None] / mean, weights, weights, alpha / mean
            )
            model = self._fit_model(table, problem)
            model = model.rescale_scores(scale=1, shift=np.log(mean))
        else:
            standardized = (y[None] - mean) / (std or 1)
            problem = GLMProblem(GAUSSIAN, standardized, weights, weights, alpha)
            model = self._fit_model(table, problem)
            model = model.rescale_scores(scale=float(std), shift=float(mean))
        self._store_state(model.to_state(squeeze_outputs=True) | {"loss_": self.loss})
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the expected target.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            In the units of y.
        """
        scores = self._compute_scores(X)[:, 0]
        return np.exp(scores) if self.loss_ == "poisson" else scores

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags
