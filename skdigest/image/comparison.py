"""Rank augmentations by cross-validation."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, check_cv

from skdigest._base.parameters import IntegerRange, check_parameters
from skdigest.neural import Augmentation, NeuralClassifier, NeuralRegressor
from skdigest.neural.techniques.base import list_techniques
from skdigest.nn import AUGMENTATIONS


def compare_augmentations(
    estimator: Any,
    X: Any,
    y: Any,
    augmentations: Any = None,
    *,
    n_epochs: int = 20,
    groups: Any = None,
    cv: Any = 3,
    scoring: Any = None,
    n_jobs: int | None = None,
) -> dict[str, np.ndarray]:
    """Score each augmentation, and none, with the same folds, seed and steps.

    Parameters
    ----------
    estimator : NeuralClassifier or NeuralRegressor
        Its other techniques stay on. Early stopping is turned off.
    X : images
        The training images.
    y : array-like of shape (n_samples,)
        Their targets.
    augmentations : list, default=None
        Each a kind, a list of kinds or an ``Augmentation``; by default each kind.
    n_epochs : int, default=20
        The passes over the training images in each fit.
    groups : array-like of shape (n_samples,), default=None
        The entity of each image, for a splitter such as ``GroupKFold``.
    cv : int or splitter, default=3
        The folds, as in ``cross_validate``.
    scoring : str or callable, default=None
        As in ``cross_validate``; by default the estimator's ``score``.
    n_jobs : int, default=None
        The processes that fit in parallel; None is one, and -1 one for each core.

    Returns
    -------
    dict of ndarray
        Columns for a frame, best first: ``augmentation``, ``score``, the ``gain`` over
        none, and that gain's standard deviation over the folds, ``gain_std``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdigest import NeuralClassifier, compare_augmentations
    >>> digits = load_digits()
    >>> model = NeuralClassifier(random_state=0)
    >>> X, y = digits.images[:300], digits.target[:300]
    >>> ranking = compare_augmentations(model, X, y, ["flip"], n_epochs=2)
    >>> ranking["augmentation"].tolist()
    ['none', 'flip']
    """
    if not isinstance(estimator, NeuralClassifier | NeuralRegressor):
        raise ValueError(
            "estimator must be a NeuralClassifier or a NeuralRegressor; got "
            f"{estimator!r}."
        )
    check_parameters(
        "compare_augmentations", {"n_epochs": n_epochs}, {"n_epochs": IntegerRange(1)}
    )
    candidates = _list_augmentations(augmentations)
    other_techniques = [
        technique
        for technique in list_techniques(estimator.techniques)
        if not isinstance(technique, Augmentation)
    ]
    settings = [other_techniques] + [
        [*other_techniques, candidate] for candidate in candidates
    ]
    model = clone(estimator).set_params(
        early_stopping=False, max_iter=n_epochs, n_iter_no_change=4 * n_epochs
    )
    if model.random_state is None:
        model.set_params(random_state=int(np.random.default_rng().integers(2**31)))
    folds = list(check_cv(cv, y, classifier=is_classifier(model)).split(X, y, groups))
    search = GridSearchCV(
        model,
        {"techniques": settings},
        scoring=scoring,
        cv=folds,
        n_jobs=n_jobs,
        refit=False,
        error_score="raise",
    )
    results = search.fit(X, y).cv_results_
    scores = np.column_stack(
        [results[f"split{i}_test_score"] for i in range(len(folds))]
    )
    gains = scores - scores[0]
    columns = {
        "augmentation": np.array(["none", *map(_format_augmentation, candidates)]),
        "score": scores.mean(axis=1),
        "gain": gains.mean(axis=1),
        "gain_std": gains.std(axis=1),
    }
    order = np.argsort(-columns["score"], kind="stable")
    return {name: column[order] for name, column in columns.items()}


def _list_augmentations(augmentations: Any) -> list[Augmentation]:
    if augmentations is None:
        augmentations = list(AUGMENTATIONS)
    elif isinstance(augmentations, str | Augmentation):
        augmentations = [augmentations]
    return [
        item if isinstance(item, Augmentation) else Augmentation(item)
        for item in augmentations
    ]


def _format_augmentation(augmentation: Augmentation) -> str:
    name = " + ".join(np.atleast_1d(augmentation.kinds))
    if augmentation.strength == 1:
        return name
    return f"{name} at {augmentation.strength:g}"
