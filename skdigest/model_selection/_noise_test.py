"""Test walk-forward scores on time-ordered rows against circularly shifted labels."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from joblib import delayed
from scipy import fft
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils import _safe_indexing

from skdigest._base.parallel import run_jobs
from skdigest._base.parameters import IntegerRange, RealRange, check_parameters
from skdigest._base.results import Result
from skdigest._inputs import (
    Table,
    encode_labels,
    encode_one_hot,
    find_class_indices,
    read_numeric_target,
    read_vector,
)

# The minimum p-value is 1 / n_test_rows, so this allows 0.02.
MIN_TEST_ROWS = 50


@dataclass(frozen=True)
class NoiseResult(Result):
    """A row for each estimator and series.

    Attributes
    ----------
    candidate : ndarray
        The name of each estimator and series.
    score, majority, persistence : ndarray
        Walk-forward accuracy, or R² for a regressor: of the candidate, of the most
        frequent or mean training label, and of the last available label.
    z : ndarray
        How many standard deviations the score is above those of shifted labels.
    p_value, corrected_p_value : ndarray
        The probability of such a score under the null hypothesis: for one candidate,
        and for the best of all.
    beats_luck : ndarray of bool
        Whether the corrected p-value is at most ``alpha``.
    beats_baselines : ndarray of bool
        Whether the score beats both baselines, and any net return buy-and-hold.
    net_return, break_even_cost : ndarray or None
        The mean return per row after costs, and the cost at which it would be 0.
    buy_and_hold : ndarray or None
        The same net return for a position that is always long.
    null_best : ndarray
        The best candidate's z under each shift.
    """

    candidate: np.ndarray
    score: np.ndarray
    majority: np.ndarray
    persistence: np.ndarray
    z: np.ndarray
    p_value: np.ndarray
    corrected_p_value: np.ndarray
    beats_luck: np.ndarray
    beats_baselines: np.ndarray
    net_return: np.ndarray | None
    break_even_cost: np.ndarray | None
    buy_and_hold: np.ndarray | None
    null_best: np.ndarray


def noise_test(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_splits: int = 5,
    gap: int = 0,
    returns: Any = None,
    cost: float = 0.0,
    alpha: float = 0.05,
    n_jobs: int | None = None,
) -> NoiseResult:
    """Predict walk-forward, and compare with the same labels shifted in time.

    A circular shift keeps the autocorrelation of both labels and predictions, and the
    correlations between series. Pass every candidate that you tried, not only the best.

    Parameters
    ----------
    estimator : estimator, or a dict of them by name
        The candidates. They are cloned for each block.
    X : table of shape (n_samples, n_features)
        The features, in the order of time.
    y : array-like of shape (n_samples,) or (n_samples, n_series)
        The labels or values to predict.
    n_splits : int, default=5
        The test blocks, each of which is predicted from all earlier rows.
    gap : int, default=0
        The rows left out before each test block. If a label looks h rows ahead, h − 1.
    returns : array-like of the shape of y, default=None
        What a long position earns from a row until the next. A regressor's position is
        its sign; a classifier's runs from −1 to 1 over the sorted classes.
    cost : float, default=0
        The cost of changing the position by 1.
    alpha : float, default=0.05
        The accepted probability that any candidate passes under the null hypothesis.
    n_jobs : int, default=None
        The processes that fit in parallel; None is one, and -1 one for each core.

    Returns
    -------
    NoiseResult
        The scores, baselines and p-values of each candidate.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skdigest import noise_test
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(600, 2))
    >>> y = rng.normal(X * [1, 0]) > 0
    >>> noise_test(LogisticRegression(), X, y).beats_luck
    array([ True, False])
    """
    arguments = {
        "n_splits": n_splits,
        "gap": gap,
        "cost": cost,
        "alpha": alpha,
        "n_jobs": n_jobs,
    }
    constraints = {
        "n_splits": IntegerRange(2),
        "gap": IntegerRange(0),
        "cost": RealRange(0, brackets="[)"),
        "alpha": RealRange(0, 1),
    }
    check_parameters("noise_test", arguments, constraints)
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    folds = list(TimeSeriesSplit(n_splits, gap=gap).split(np.arange(n_rows)))
    test_rows = np.concatenate([test for _, test in folds])
    min_test_rows = max(MIN_TEST_ROWS, 10 * gap)
    if len(test_rows) < min_test_rows:
        raise ValueError(
            f"With n_splits={n_splits} and gap={gap}, only {len(test_rows)} rows would "
            f"be tested; {min_test_rows} are needed."
        )
    models = estimator if isinstance(estimator, Mapping) else {"": estimator}
    targets = _read_targets(y, n_rows)
    test_returns = None
    if returns is not None:
        test_returns = _read_returns(returns, y, targets, n_rows)[:, test_rows]
    _warn_if_random_walk(X)

    jobs = (
        delayed(_evaluate_walk_forward)(model, X, labels, folds, gap)
        for model in models.values()
        for labels in targets.values()
    )
    evaluations = list(run_jobs(jobs, n_jobs))
    # Shape (n_candidates, n_shifts); shift 0 has the true labels.
    scores = np.array([evaluation.shifted_scores for evaluation in evaluations])
    majority = np.array([evaluation.majority for evaluation in evaluations])
    persistence = np.array([evaluation.persistence for evaluation in evaluations])
    centered = scores - scores.mean(axis=1, keepdims=True)
    z = (centered / (scores.std(axis=1, keepdims=True) + 1e-9)).round(4)
    best_z = z.max(axis=0)
    corrected_p_value = np.mean(best_z >= z[:, :1], axis=1)
    beats_baselines = scores[:, 0] > np.maximum(majority, persistence) + 1e-9

    net_return = None
    break_even_cost = None
    buy_and_hold = None
    if test_returns is not None:
        positions = np.array([evaluation.positions for evaluation in evaluations])
        net_return, break_even_cost, buy_and_hold = _compute_trading_metrics(
            positions, test_returns, cost
        )
        beats_baselines &= net_return > buy_and_hold + 1e-12
    names = [
        _format_candidate_name(model_name, target_name)
        for model_name in models
        for target_name in targets
    ]
    return NoiseResult(
        candidate=np.array(names, object),
        score=scores[:, 0],
        majority=majority,
        persistence=persistence,
        z=z[:, 0],
        p_value=np.mean(z >= z[:, :1], axis=1),
        corrected_p_value=corrected_p_value,
        beats_luck=corrected_p_value <= alpha,
        beats_baselines=beats_baselines,
        net_return=net_return,
        break_even_cost=break_even_cost,
        buy_and_hold=buy_and_hold,
        null_best=best_z[1:],
    )


def _read_targets(y: Any, n_rows: int) -> dict[Any, np.ndarray]:
    """Return each series of ``y`` by its name, which is empty if ``y`` is a vector."""
    if np.ndim(y) < 2:
        return {"": read_vector(y, n_rows)}
    if hasattr(y, "columns"):
        return {name: read_vector(y[name], n_rows) for name in y.columns}
    return {j: read_vector(column, n_rows) for j, column in enumerate(np.asarray(y).T)}


def _read_returns(
    returns: Any, y: Any, targets: dict[Any, np.ndarray], n_rows: int
) -> np.ndarray:
    """Check ``returns`` against ``y``; return it with shape (n_series, n_rows)."""
    values = read_numeric_target(returns, n_rows).reshape(n_rows, -1).T
    if len(values) != len(targets):
        raise ValueError(
            f"returns has {len(values)} columns, and y has {len(targets)}."
        )
    are_frames = hasattr(returns, "columns") and hasattr(y, "columns")
    if are_frames and np.ndim(y) == 2 and list(returns.columns) != list(y.columns):
        raise ValueError(
            f"returns must have the columns of y in the same order, {list(y.columns)}; "
            f"got {list(returns.columns)}."
        )
    if any(isinstance(labels[0], str) for labels in targets.values()):
        raise ValueError(
            "With returns, the classes of y are positions from short to long, and "
            "text labels do not define which is long. Use numbers or booleans."
        )
    return values


def _warn_if_random_walk(X: Any) -> None:
    """Warn for each numeric column whose increments are small for its variance."""
    if len(np.shape(X)) != 2 or issparse(X):
        return
    for column in Table(X).columns:
        if column.kind != "number":
            continue
        values = column.to_float()
        values = values[np.isfinite(values)]
        if len(values) > 1 and np.sum(np.diff(values) ** 2) < 30 * values.var():
            warnings.warn(
                f"Column {column.name} resembles a random walk, such as a price level, "
                "which makes the p-values too small. Pass its differences instead.",
                stacklevel=3,
            )


class _WalkForwardEvaluation(NamedTuple):
    """A candidate's score by shift, its baselines' scores, and its position by row."""

    shifted_scores: np.ndarray
    majority: float
    persistence: float
    positions: np.ndarray


def _evaluate_walk_forward(
    model: Any,
    X: Any,
    y: np.ndarray,
    folds: list[tuple[np.ndarray, np.ndarray]],
    gap: int,
) -> _WalkForwardEvaluation:
    """Fit a clone of ``model`` in each fold, and score the joined predictions."""
    is_classification = is_classifier(model)
    if is_classification:
        classes, class_indices = encode_labels(y)
        y = classes[class_indices]
        encoded_y = encode_one_hot(class_indices, len(classes))
    else:
        y = read_numeric_target(y, len(y))
        encoded_y = y[:, None]

    fold_predictions = []
    majority_predictions = []
    for train, test in folds:
        fitted = clone(model).fit(_safe_indexing(X, train), y[train])
        fold_predictions.append(np.ravel(fitted.predict(_safe_indexing(X, test))))
        constant = encoded_y[train].mean(axis=0)
        if is_classification:
            constant = np.eye(len(constant))[constant.argmax()]
        majority_predictions += [constant] * len(test)
    predictions = np.concatenate(fold_predictions)
    if is_classification:
        predicted_indices = find_class_indices(predictions, classes)
        encoded_predictions = encode_one_hot(predicted_indices, len(classes))
        positions = np.linspace(-1, 1, len(classes))[predicted_indices]
    else:
        encoded_predictions = predictions[:, None]
        positions = np.sign(predictions)

    test_rows = np.concatenate([test for _, test in folds])

    def compute_scores(predicted: np.ndarray) -> np.ndarray:
        return compute_shifted_scores(
            predicted, encoded_y[test_rows], is_classification
        )

    return _WalkForwardEvaluation(
        shifted_scores=compute_scores(encoded_predictions),
        majority=compute_scores(np.array(majority_predictions))[0],
        persistence=compute_scores(encoded_y[test_rows - gap - 1])[0],
        positions=positions,
    )


def compute_shifted_scores(
    predicted: np.ndarray, expected: np.ndarray, is_classification: bool
) -> np.ndarray:
    """Return the accuracy or R² under each circular shift of ``expected``, by FFT.

    Both arrays have shape (n_rows, n_classes), one-hot, or for regression (n_rows, 1).
    """
    n_rows = len(expected)
    if not is_classification:
        mean = expected.mean()
        predicted = predicted - mean
        expected = expected - mean
    cross_spectra = fft.rfft(predicted, axis=0) * fft.rfft(expected, axis=0).conj()
    dot_products = fft.irfft(np.sum(cross_spectra, axis=1), n_rows)
    if is_classification:
        return np.asarray(dot_products.round() / n_rows)
    total_squares = np.sum(expected**2) or 1
    return np.asarray((2 * dot_products - np.sum(predicted**2)) / total_squares)


def _compute_trading_metrics(
    positions: np.ndarray, returns: np.ndarray, cost: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each candidate's net return, break-even cost and buy-and-hold return.

    ``returns`` has shape (n_series, n_rows), and ``positions`` has shape
    (n_models * n_series, n_rows).
    """
    n_series, n_rows = returns.shape
    n_models = len(positions) // n_series
    gross_return = np.mean(positions * np.tile(returns, (n_models, 1)), axis=1)
    turnover = np.abs(np.diff(positions, prepend=0)).mean(axis=1)
    net_return = gross_return - cost * turnover
    break_even_cost = gross_return / np.where(turnover > 0, turnover, np.inf)
    buy_and_hold = np.tile(returns.mean(axis=1), n_models) - cost / n_rows
    return net_return, break_even_cost, buy_and_hold


def _format_candidate_name(model_name: Any, target_name: Any) -> str:
    parts = [part for part in (str(model_name), str(target_name)) if part]
    return ", ".join(parts) or "model"
