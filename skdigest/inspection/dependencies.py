"""Find the columns that a model does not need, and those that have drifted."""

import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from joblib import delayed
from scipy import stats
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

from skdigest._base.parallel import run_jobs
from skdigest._base.parameters import (
    AUTO,
    COLUMN,
    NONE,
    DictOf,
    ListOf,
    RealRange,
    check_parameters,
    resolve_auto,
)
from skdigest._base.results import Result
from skdigest._inputs import Table
from skdigest.inspection._columns import compute_adjusted_r2, make_columns_constant
from skdigest.inspection.drift import feature_drift
from skdigest.preprocessing.table_encoder import TableEncoder

# The R² from which a removable column is labelled "redundant" or "correlated".
REDUNDANT_R2 = 0.95
CORRELATED_R2 = 0.25
# The default tolerance, as a fraction of the model's gain over a constant prediction.
DEFAULT_TOLERANCE_FRACTION = 0.02
# A customary threshold for the population stability index.
MAX_STABLE_INDEX = 0.2

# The training and test indices of each fold.
Folds = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class DependencyResult(Result):
    """The loss of score without each column, and then without each feature group.

    Attributes
    ----------
    feature : ndarray
        The name of each column.
    loss, low, high : ndarray
        The mean loss of score, and its 90% interval.
    joint_loss : ndarray
        For a column that is removable alone, the loss without it and all columns that
        were removed before it. Otherwise it equals ``loss``.
    removable : ndarray of bool
        The removable columns can all be removed together.
    kind : ndarray
        "needed" if the joint loss is significantly above 0, and "unclear" if not. A
        removable column is "redundant" if the retained ones explain 95% of it,
        "correlated" if 25%, "bundled" if it is in a group with a retained one, and
        otherwise "negligible".
    drift : ndarray
        The population stability index in the newer data; 0 without any.
    unstable : ndarray of bool
        Whether that is above 0.2.
    tolerance : float
        The loss of score that was accepted.
    gain : float
        How much better the model scores than a constant prediction.
    """

    feature: np.ndarray
    loss: np.ndarray
    low: np.ndarray
    high: np.ndarray
    joint_loss: np.ndarray
    removable: np.ndarray
    kind: np.ndarray
    drift: np.ndarray
    unstable: np.ndarray
    tolerance: float
    gain: float


def feature_dependencies(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    feature_groups: dict[str, Any] | None = None,
    X_new: Any = None,
    tolerance: float | str = "auto",
    groups: Any = None,
    cv: Any = 5,
    scoring: Any = None,
    categorical_features: Any = None,
    n_jobs: int | None = None,
) -> DependencyResult:
    """Refit without each column on the same folds, after Sculley et al. (2015).

    A column is omitted by making it constant. This takes up to two cross-validations
    for each column.

    Parameters
    ----------
    estimator : estimator or pipeline
        It is cloned for each fit.
    X : table of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their targets.
    feature_groups : dict, default=None
        Names for lists of related columns, such as those from one supplier.
    X_new : table, default=None
        Newer rows, to compare with X.
    tolerance : "auto" or float, default="auto"
        The loss of score that you would accept, in the score's own units. By default
        it is 2% of what the model gains over a constant prediction.
    groups : array-like of shape (n_samples,), default=None
        The group of each row, for a splitter such as ``GroupKFold``.
    cv : int or splitter, default=5
        As in ``cross_validate``. A model without a ``random_state`` is given one.
    scoring : str or callable, default=None
        As in ``cross_validate``, but a classifier with probabilities is by default
        scored by log-loss, as accuracy misses a rare class.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes, by name, position or mask.
    n_jobs : int, default=None
        The processes that fit in parallel; None is one, and -1 one for each core.

    Returns
    -------
    DependencyResult
        The loss without each column, and whether the column is removable.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> from skdigest import feature_dependencies
    >>> signal, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> X = np.column_stack([signal, signal, noise])
    >>> feature_dependencies(Ridge(), X, signal).kind.tolist()
    ['needed', 'redundant', 'negligible']
    """
    arguments = {
        "feature_groups": feature_groups,
        "tolerance": tolerance,
        "n_jobs": n_jobs,
    }
    constraints = {
        "feature_groups": DictOf(ListOf(COLUMN)) | NONE,
        "tolerance": RealRange(0) | AUTO,
    }
    check_parameters("feature_dependencies", arguments, constraints)
    encoder = TableEncoder(
        encoding="ordinal", categorical_features=categorical_features
    )
    codes = encoder.set_output(transform="default").fit_transform(X)
    table = Table(X)
    n_columns = codes.shape[1]
    feature_groups = feature_groups or {}
    group_columns = [
        [table.find_column(column, "feature_groups") for column in columns]
        for columns in feature_groups.values()
    ]

    drift = np.zeros(n_columns)
    if X_new is not None:
        comparison = feature_drift(X, X_new, categorical_features=categorical_features)
        drift = comparison.stability_index
    group_drift = [drift[columns].max(initial=0) for columns in group_columns]
    drift = np.append(drift, group_drift)

    splitter = check_cv(cv, y, classifier=is_classifier(estimator))
    folds = list(splitter.split(codes, y, groups))
    if len(folds) < 2:
        raise ValueError(f"cv must have two or more folds; got {len(folds)}.")
    model = _clone_with_seeds(estimator)
    scorer = _make_scorer(estimator, scoring)

    def score_without(omissions: list[Collection[int]]) -> np.ndarray:
        """Return the scores without each set of columns: (n_omissions, n_folds)."""

        def generate_jobs() -> Iterator[Any]:
            for columns in omissions:
                X_reduced = make_columns_constant(X, codes, columns)
                names = [table.labels[j] for j in columns]
                for fold in folds:
                    yield delayed(_fit_and_score)(
                        model, scorer, X_reduced, y, fold, constant_columns=names
                    )

        scores = list(run_jobs(generate_jobs(), n_jobs))
        return np.reshape(scores, (len(omissions), len(folds)))

    single_columns = [[j] for j in range(n_columns)]
    full_scores, *reduced_scores = score_without([[], *single_columns, *group_columns])
    dummy = DummyClassifier() if is_classifier(estimator) else DummyRegressor()
    dummy_scores = [_fit_and_score(dummy, scorer, X, y, fold, []) for fold in folds]
    gain = _compute_corrected_interval(full_scores - dummy_scores, folds)
    if gain.low <= 0:
        warnings.warn(
            "estimator is not significantly better than a constant prediction, so no "
            "column can be shown to be needed.",
            stacklevel=2,
        )
    default_tolerance = max(DEFAULT_TOLERANCE_FRACTION * gain.mean, 1e-12)
    max_loss = resolve_auto(tolerance, default_tolerance)

    def compute_joint_loss(columns: list[int]) -> MeanInterval:
        (scores,) = score_without([columns])
        return _compute_corrected_interval(full_scores - scores, folds)

    losses = [
        _compute_corrected_interval(full_scores - scores, folds)
        for scores in reduced_scores
    ]
    joint_losses = _eliminate_columns(losses[:n_columns], max_loss, compute_joint_loss)
    joint_losses += losses[n_columns:]
    loss, low, high = np.transpose(losses)
    joint_loss, joint_low, joint_high = np.transpose(joint_losses)

    removable = joint_high <= max_loss
    for index, columns in enumerate(group_columns, start=n_columns):
        removable[index] &= removable[columns].all()
    r2 = compute_adjusted_r2(codes, encoder.kinds_, is_predictor=~removable[:n_columns])
    return DependencyResult(
        feature=np.array([*map(str, table.labels), *feature_groups], object),
        loss=loss,
        low=low,
        high=high,
        joint_loss=joint_loss,
        removable=removable,
        kind=_classify_features(removable, joint_low > 0, group_columns, r2),
        drift=drift,
        unstable=drift > MAX_STABLE_INDEX,
        tolerance=max_loss,
        gain=gain.mean,
    )


def _clone_with_seeds(estimator: Any) -> Any:
    """Return a clone in which every ``random_state`` of None is 0."""
    seeds = {
        name: 0
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    }
    return clone(estimator).set_params(**seeds)


def _make_scorer(estimator: Any, scoring: Any) -> Any:
    is_probabilistic = is_classifier(estimator) and hasattr(estimator, "predict_proba")
    if scoring is None and is_probabilistic:
        scoring = "neg_log_loss"
    return check_scoring(estimator, scoring)


def _fit_and_score(
    model: Any,
    scorer: Any,
    X: Any,
    y: Any,
    fold: tuple[np.ndarray, np.ndarray],
    constant_columns: list[Any],
) -> float:
    train, test = fold
    try:
        fitted = clone(model).fit(_safe_indexing(X, train), _safe_indexing(y, train))
    except ValueError as error:
        error.add_note(
            f"In this fit, feature_dependencies made {constant_columns} constant."
        )
        raise
    score = scorer(fitted, _safe_indexing(X, test), _safe_indexing(y, test))
    if not np.isfinite(score):
        raise ValueError(
            f"A fold's score is {score}. Use a cv with larger folds or another scoring."
        )
    return float(score)


class MeanInterval(NamedTuple):
    """A mean over folds, with its 90% confidence interval."""

    mean: float
    low: float
    high: float


def _compute_corrected_interval(differences: np.ndarray, folds: Folds) -> MeanInterval:
    """Return an interval that is widened for the overlap of the training sets.

    The correction is that of Nadeau and Bengio (2003).
    """
    test_to_train_ratio = np.mean([len(test) / len(train) for train, test in folds])
    variance = differences.var(ddof=1) * (1 / len(folds) + test_to_train_ratio)
    half_width = float(np.sqrt(variance) * stats.t.ppf(0.95, len(folds) - 1))
    mean = float(differences.mean())
    return MeanInterval(mean, mean - half_width, mean + half_width)


def _eliminate_columns(
    losses: list[MeanInterval],
    tolerance: float,
    compute_joint_loss: Callable[[list[int]], MeanInterval],
) -> list[MeanInterval]:
    """Return each column's joint loss under backward elimination.

    Of two duplicate columns, either is removable alone, but not both.
    """
    candidates = [j for j, loss in enumerate(losses) if loss.high <= tolerance]
    # The smallest loss comes first; of equal losses, the later column.
    candidates.sort(key=lambda j: (np.round(losses[j].mean / tolerance, 6), -j))
    joint_losses = list(losses)
    removed: list[int] = []
    for j in candidates:
        if removed:
            joint_losses[j] = compute_joint_loss([*removed, j])
        if joint_losses[j].high <= tolerance:
            removed.append(j)
    return joint_losses


def _classify_features(
    removable: np.ndarray,
    has_significant_loss: np.ndarray,
    group_columns: list[list[int]],
    r2: np.ndarray,
) -> np.ndarray:
    """Return ``DependencyResult.kind``; ``r2`` has no entries for the groups."""
    kinds = np.where(has_significant_loss, "needed", "unclear").astype(object)
    kinds[removable] = "negligible"
    for columns in group_columns:
        if not removable[columns].all():
            kinds[[j for j in columns if removable[j]]] = "bundled"
    is_removable_column = removable[: len(r2)]
    kinds[np.flatnonzero(is_removable_column & (r2 >= CORRELATED_R2))] = "correlated"
    kinds[np.flatnonzero(is_removable_column & (r2 >= REDUNDANT_R2))] = "redundant"
    return kinds
