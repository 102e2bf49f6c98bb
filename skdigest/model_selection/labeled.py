"""Cross-validation on partly labelled data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from joblib import delayed
from sklearn.base import clone
from sklearn.metrics import get_scorer, log_loss, make_scorer
from sklearn.model_selection import (
    BaseCrossValidator,
    StratifiedGroupKFold,
    StratifiedKFold,
)
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.metadata_routing import get_routing_for_object

from skdigest._base.parallel import run_jobs
from skdigest._base.parameters import (
    InstanceOf,
    IntegerRange,
    Options,
    check_parameters,
    make_rng,
)
from skdigest._inputs import (
    encode_labels,
    find_labeled_rows,
    is_labeled,
    is_minus_one,
    read_groups,
    read_vector,
)


class LabeledKFold(BaseCrossValidator):
    """Stratified folds that test on labelled rows only, and train on all others.

    ``-1``, ``None`` or NaN marks an unlabelled row, except that labels of exactly -1
    and 1 are two classes. If ``split`` gets ``groups``, a whole group is tested, and
    its unlabelled rows are then excluded from training too.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds, at least 2.
    shuffle : bool, default=False
        Whether to shuffle each class's rows before the folds are assigned.
    random_state : int, numpy generator or None, default=None
        The seed of that shuffle.

    Examples
    --------
    >>> from skdigest import LabeledKFold
    >>> y = [0, 1, -1, -1, 0, 1]
    >>> for train, test in LabeledKFold(2).split([[0]] * 6, y):
    ...     print(train, test)
    [2 3 4 5] [0 1]
    [0 1 2 3] [4 5]
    """

    __metadata_request__split = {"groups": True}

    def __init__(
        self, n_splits: int = 5, *, shuffle: bool = False, random_state: Any = None
    ) -> None:
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state
        check_parameters("LabeledKFold", vars(self), {"n_splits": IntegerRange(2)})

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X : None, default=None
            Ignored.
        y : None, default=None
            Ignored.
        groups : None, default=None
            Ignored.

        Returns
        -------
        int
            ``n_splits``.
        """
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices of each fold's training and test rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,), default=None
            The labels, with -1, None or NaN for an unlabelled row. They are required.
        groups : array-like of shape (n_samples,), default=None
            The entity of each row, such as a customer. Whole entities are held out.

        Yields
        ------
        train, test : ndarray of int
            Row indices in X. The test rows are all labelled.
        """
        y = _read_labels(X, y)
        labeled_mask = is_labeled(y)
        labeled = np.flatnonzero(labeled_mask)
        if len(labeled) < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits} needs at least as many labelled rows; "
                f"y has {len(labeled)}."
            )
        splitter_class = StratifiedKFold if groups is None else StratifiedGroupKFold
        seed = make_rng(self.random_state).integers(2**31) if self.shuffle else None
        splitter = splitter_class(
            self.n_splits, shuffle=self.shuffle, random_state=seed
        )
        groups = read_groups(groups, len(y))
        if groups is None:
            row_groups = np.arange(len(y))
            labeled_groups = None
        else:
            row_groups = groups
            labeled_groups = groups[labeled]
        _, class_indices = encode_labels(y[labeled])
        for _, fold in splitter.split(labeled, class_indices, labeled_groups):
            test = labeled[fold]
            train = np.flatnonzero(~np.isin(row_groups, row_groups[test]))
            if (is_labeled(y[train]) != labeled_mask[train]).any():
                raise ValueError(
                    "A fold removes all labels of a class from y, which changes "
                    "whether -1 is a class or the marker of unlabelled rows. Use "
                    "class labels other than -1 and 1."
                )
            yield train, test


def labeled_scorer(scoring: Any = "accuracy") -> Any:
    """Wrap a scorer so that it skips unlabelled rows.

    Parameters
    ----------
    scoring : str, callable, list or dict, default="accuracy"
        What ``GridSearchCV`` takes as ``scoring``.

    Returns
    -------
    callable, or a dict of them for a list or a dict
        Pass it as ``scoring``.

    Examples
    --------
    >>> from sklearn.semi_supervised import LabelSpreading
    >>> from skdigest import labeled_scorer
    >>> X, y = [[0], [0.1], [1], [1.1]], [0, -1, 1, -1]
    >>> model = LabelSpreading().fit(X, y)
    >>> model.score(X, y), labeled_scorer("accuracy")(model, X, y)
    (0.5, 1.0)
    """
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, Mapping):
        return {name: labeled_scorer(scorer) for name, scorer in scoring.items()}
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be a scorer or its name; got {scoring!r}.")
    return LabeledScorer(get_scorer(scoring), scoring == "neg_log_loss")


@dataclass(frozen=True)
class LabeledScorer:
    """A scorer that is applied to the labelled rows only."""

    scorer: Any
    # The labelled rows may lack a class, so log_loss needs its labels argument.
    is_log_loss: bool = False

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, **metadata: Any
    ) -> Any:
        """Score the labelled rows. Metadata with an entry per row is subset too."""
        y = _read_labels(X, y)
        _check_semi_supervised(estimator)
        rows = find_labeled_rows(y, getattr(estimator, "classes_", None))
        if sample_weight is not None:
            metadata["sample_weight"] = sample_weight
        metadata = {
            name: _take_rows(value, rows) if np.shape(value)[:1] == y.shape else value
            for name, value in metadata.items()
        }
        # With None in y, the labels have dtype object, which metrics reject.
        classes, codes = encode_labels(y[rows])
        scorer = self.scorer
        if self.is_log_loss:
            scorer = make_scorer(
                log_loss,
                greater_is_better=False,
                response_method="predict_proba",
                labels=estimator.classes_,
            )
        return scorer(estimator, _take_rows(X, rows), classes[codes], **metadata)

    def _accept_sample_weight(self) -> bool:
        """Tell a search without metadata routing whether to pass ``sample_weight``.

        scikit-learn 1.7 and later call this; earlier versions never pass weights.
        """
        if hasattr(self.scorer, "_accept_sample_weight"):
            return bool(self.scorer._accept_sample_weight())
        return "sample_weight" in signature(self.scorer).parameters

    def get_metadata_routing(self) -> Any:
        """Ask for the metadata that the wrapped scorer asks for."""
        return get_routing_for_object(self.scorer)


def labeled_cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: int | LabeledKFold = 5,
    method: str = "predict",
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return a held-out prediction for each labelled row, in the order of X.

    scikit-learn's ``cross_val_predict`` cannot: it requires every row to be tested, and
    for probabilities it renumbers the labels, which makes a class of ``-1``.

    Parameters
    ----------
    estimator : semi-supervised classifier
        It is cloned for each fold.
    X : table of shape (n_samples, n_features)
        The labelled and the unlabelled rows together.
    y : array-like of shape (n_samples,)
        The labels, with -1, None or NaN for an unlabelled row.
    groups : array-like of shape (n_samples,), default=None
        The entity of each row, such as a customer. Whole entities are held out.
    cv : int or LabeledKFold, default=5
        The number of folds, or their splitter.
    method : {"predict", "predict_proba"}, default="predict"
        Probabilities have a column for each class, in sorted order.
    n_jobs : int, default=None
        The processes that fit in parallel; None is one, and -1 one for each core.

    Returns
    -------
    ndarray of shape (n_labeled,) or (n_labeled, n_classes)
        The predictions.

    Examples
    --------
    >>> from sklearn.semi_supervised import LabelSpreading
    >>> from skdigest import labeled_cross_val_predict
    >>> X, y = [[0], [0.1], [0.2], [1], [1.1], [1.2]], [0, -1, 0, 1, -1, 1]
    >>> labeled_cross_val_predict(LabelSpreading(), X, y, cv=2)
    array([0, 0, 1, 1])
    """
    constraints = {
        "cv": IntegerRange(2) | InstanceOf(LabeledKFold, "a LabeledKFold"),
        "method": Options("predict", "predict_proba"),
    }
    check_parameters(
        "labeled_cross_val_predict", {"cv": cv, "method": method}, constraints
    )
    y = _read_labels(X, y)
    classes, fit_labels = _mark_unlabeled_rows(y)

    splitter = cv if isinstance(cv, LabeledKFold) else LabeledKFold(cv)
    folds = list(splitter.split(X, y, groups))
    jobs = (
        delayed(_predict_fold)(estimator, X, fit_labels, fold, classes, method)
        for fold in folds
    )
    predictions = list(run_jobs(jobs, n_jobs))
    test_rows = np.concatenate([test for _, test in folds])
    return np.concatenate(predictions)[test_rows.argsort()]


def _predict_fold(
    estimator: Any,
    X: Any,
    y: np.ndarray,
    fold: tuple[np.ndarray, np.ndarray],
    classes: np.ndarray,
    method: str,
) -> np.ndarray:
    """Fit a clone on the fold's training rows, and predict its test rows."""
    train, test = fold
    model = clone(estimator).fit(_take_rows(X, train), y[train])
    _check_semi_supervised(model)
    X_test = _take_rows(X, test)
    if method == "predict":
        return np.asarray(model.predict(X_test))
    # A class with one label is absent from one fold's training rows.
    probabilities = np.zeros((len(test), len(classes)))
    fitted_columns = classes.searchsorted(model.classes_)
    probabilities[:, fitted_columns] = model.predict_proba(X_test)
    return probabilities


def _mark_unlabeled_rows(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and y with -1 (scikit-learn's marker) where unlabelled."""
    labeled_mask = is_labeled(y)
    classes, class_indices = encode_labels(y[labeled_mask])
    if labeled_mask.all() or is_minus_one(classes).any():
        return classes, y
    dtype = object if classes.dtype.kind in "OU" else np.result_type(classes, np.int8)
    labels = np.full(len(y), -1, dtype)
    labels[labeled_mask] = classes[class_indices]
    return classes, labels


def _check_semi_supervised(model: Any) -> None:
    classes = np.asarray(getattr(model, "classes_", []))
    if not is_labeled(classes).all():
        raise ValueError(
            f"{type(model).__name__} treats the marker of unlabelled rows as a "
            "class. Use a semi-supervised estimator, or drop those rows."
        )


def _read_labels(X: Any, y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("y is required to identify the labelled rows; got None.")
    return read_vector(y, X.shape[0] if hasattr(X, "shape") else len(X))


def _take_rows(data: Any, rows: np.ndarray) -> Any:
    return _safe_indexing(indexable(data)[0], rows)
