"""Score a meta-learned model as it is used: after it has adapted to each task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if

from skdigest._inputs import find_class_indices, read_weights
from skdigest.transfer._base_maml import BaseMAML, QueryPredictions, predict_queries


def adapted_scorer(scoring: Any) -> Any:
    """Wrap a scorer so that it evaluates a MAML model after ``adapt``.

    The model adapts to ``n_shots`` rows of each task, and all other rows are scored
    together. The scorer needs ``groups``, which a search routes to it after
    ``sklearn.set_config(enable_metadata_routing=True)``.

    Parameters
    ----------
    scoring : str, callable, list or dict
        What ``GridSearchCV`` takes as ``scoring``.

    Returns
    -------
    callable, or a dict of them for a list or a dict
        It takes a MAML model or a pipeline that ends in one, X, y and ``groups``.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest import MAMLRegressor, adapted_scorer
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 1))
    >>> shops = np.arange(1000) % 50
    >>> y = rng.normal(size=50)[shops] * X[:, 0]
    >>> model = MAMLRegressor(max_iter=50, random_state=0).fit(X, y, shops)
    >>> round(adapted_scorer("r2")(model, X, y, groups=shops))
    1
    """
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, Mapping):
        return {name: adapted_scorer(scorer) for name, scorer in scoring.items()}
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be a scorer or its name; got {scoring!r}.")
    return AdaptedScorer(get_scorer(scoring))


@dataclass(frozen=True)
class AdaptedScorer:
    """The callable that ``adapted_scorer`` returns."""

    scorer: Any

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        """Adapt to some rows of each task, and score the others."""
        while isinstance(estimator, Pipeline):
            if len(estimator) > 1:
                X = estimator[:-1].transform(X)
            estimator = estimator[-1]
        if not isinstance(estimator, BaseMAML):
            raise ValueError(
                f"adapted_scorer needs a MAML model; got {type(estimator).__name__}."
            )
        if groups is None:
            raise ValueError(
                "adapted_scorer needs groups. A search routes them only after "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        y, queries = predict_queries(estimator, X, y, groups)
        options = {}
        if sample_weight is not None:
            weights = read_weights(sample_weight, len(y))
            options["sample_weight"] = weights[queries.indices]
        X_query = _safe_indexing(X, queries.indices)
        predictor = PrecomputedPredictor(estimator, X_query, queries)
        return self.scorer(predictor, X_query, y[queries.indices], **options)

    def get_metadata_routing(self) -> Any:
        """Request ``groups`` for ``score``."""
        request = MetadataRequest(owner="adapted_scorer")
        request.score.add_request(param="groups", alias=True)
        return request


class PrecomputedPredictor(BaseEstimator):
    """Presents the predictions for ``X_query`` to a scorer, as ``model``'s."""

    def __init__(
        self, model: BaseMAML, X_query: Any, queries: QueryPredictions
    ) -> None:
        self.model = model
        self.X_query = X_query
        self.queries = queries

    @property
    def classes_(self) -> np.ndarray:
        """The union of the tasks' classes."""
        if not is_classifier(self.model):
            raise AttributeError("A regressor has no classes_.")
        task_classes: list[Any] = [task.classes for task in self.queries.by_task]
        return np.unique(np.concatenate(task_classes))

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions; X must be ``X_query``."""
        self._check_input(X)
        return self.queries.predictions.copy()

    @available_if(lambda self: is_classifier(self.model))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities, which are 0 for the classes of other tasks."""
        self._check_input(X)
        classes = self.classes_
        blocks = []
        for task in self.queries.by_task:
            block = np.zeros((len(task.predictions), len(classes)))
            columns = find_class_indices(np.asarray(task.classes), classes)
            block[:, columns] = task.probabilities
            blocks.append(block)
        return np.concatenate(blocks)

    def _check_input(self, X: Any) -> None:
        if X is not self.X_query:
            raise ValueError(
                "A scorer in adapted_scorer must predict the X object that it "
                "receives, as the tasks of other rows are unknown."
            )

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.model)
