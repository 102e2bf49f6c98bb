"""Apply a fitted estimator to the partitions of a Dask frame."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skdigest._base.partitions import has_dependent_rows
from skdigest.distributed._graphs import import_dask

# The output's columns and dtypes are those of this many rows.
N_PROBE_ROWS = 5
# By method, the attribute that may name its output's columns.
NAME_ATTRIBUTES = {
    "predict_proba": "classes_",
    "predict_log_proba": "classes_",
    "decision_function": "classes_",
    "raw_score": "classes_",
    "feature_contributions": "feature_names_in_",
}


def predict_partitions(
    estimator: Any, frame: Any, method: str = "predict", **method_params: Any
) -> Any:
    """Apply a method of a fitted estimator to each partition, lazily.

    The first non-empty partition is computed at once, to find the output's columns.

    Parameters
    ----------
    estimator : fitted estimator or Pipeline
        If a row's output depends on other rows, as for ``RollingFeatures``,
        ``KnowledgeTracer`` or a ``GRUIImputer`` of series, ``frame`` must have one
        partition.
    frame : dask.dataframe.DataFrame or Series
        The rows. Columns that ``fit`` did not have, such as the target, are ignored.
    method : str, default="predict"
        A method that returns one value or one vector for each row, such as
        ``"predict_proba"``, ``"score_samples"`` or ``"transform"``.
    **method_params : dict
        Further arguments of the method, such as ``coverage``.

    Returns
    -------
    dask.dataframe.Series or DataFrame
        With the index and partitions of ``frame``. A series is named ``method``. A
        frame's columns are the classes, terms or features, "lower" and "upper" for an
        interval, or else integers.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> from sklearn.datasets import load_iris
    >>> from skdigest import MahalanobisOODDetector
    >>> from skdigest.distributed import predict_partitions
    >>> X = load_iris(as_frame=True).data
    >>> detector = MahalanobisOODDetector(random_state=0).fit(X)
    >>> frame = dd.from_pandas(X, npartitions=3)
    >>> predict_partitions(detector, frame, "p_values").compute().shape
    (150,)
    """
    dd = import_dask("dask.dataframe")
    if not isinstance(frame, dd.DataFrame | dd.Series):
        raise TypeError(
            f"frame must be a Dask DataFrame or Series; got {type(frame).__name__}."
        )
    check_is_fitted(estimator)
    _check_method(estimator, method)
    if frame.npartitions > 1:
        _check_independent_rows(estimator)
    if isinstance(frame, dd.DataFrame):
        frame = _select_fitted_columns(estimator, frame)

    # The caller may refit the estimator before it computes the result.
    predictor = PartitionPredictor(deepcopy(estimator), method, method_params)
    empty_output = predictor.predict_rows(_take_probe_rows(frame)).iloc[:0]
    return frame.map_partitions(
        _predict_partition,
        import_dask().delayed(predictor, traverse=False),  # one node for all tasks
        meta=empty_output,
        enforce_metadata=False,
        empty_output=import_dask().delayed(empty_output, traverse=False),
    )


@dataclass(frozen=True)
class PartitionPredictor:
    """Calls a method, and converts its output to pandas."""

    estimator: Any
    method: str
    method_params: Mapping[str, Any]

    def predict_rows(self, rows: Any) -> Any:
        """Return a series or a frame with the index of ``rows``."""
        output = getattr(self.estimator, self.method)(rows, **self.method_params)
        if sparse.issparse(output):
            output = output.toarray()
        if isinstance(output, list):  # of sequences, whose lengths may differ
            output = np.fromiter(output, object, len(output))
        shape: tuple[int, ...] = getattr(output, "shape", ())
        if len(shape) not in (1, 2) or shape[0] != len(rows):
            raise ValueError(
                f"method={self.method!r} must return a value or a vector for each row; "
                f"got a {type(output).__name__} of shape {shape} for {len(rows)} rows."
            )
        if hasattr(output, "to_pandas"):
            output = output.to_pandas()
        if isinstance(output, pd.DataFrame):
            return output.set_axis(rows.index)
        if len(shape) == 1:
            return pd.Series(np.asarray(output), rows.index, name=self.method)
        return pd.DataFrame(output, rows.index, self._get_column_names(shape[1]))

    def _get_column_names(self, n_columns: int) -> Any:
        """Return the names of the output's columns, or None if there are none."""
        estimator = self.estimator
        names: Any
        if self.method == "predict_interval":
            names = ["lower", "upper"]
        elif self.method == "transform":
            names = _get_output_names(estimator)
        elif self.method == "contributions":
            feature_names = getattr(estimator, "feature_names_in_", ())
            layer_names = getattr(estimator, "layers_", feature_names)
            names = getattr(estimator, "term_names_", layer_names)
        else:
            names = getattr(estimator, NAME_ATTRIBUTES.get(self.method, ""), ())
        return list(names) if np.shape(names) == (n_columns,) else None


def _predict_partition(
    partition: Any, predictor: PartitionPredictor, empty_output: Any
) -> Any:
    if not len(partition):  # scikit-learn's estimators reject an empty X
        return empty_output
    return predictor.predict_rows(partition)


def _get_output_names(transformer: Any) -> Any:
    try:
        return transformer.get_feature_names_out()
    except AttributeError:  # a Pipeline raises it for a step without the method
        return ()


def _check_method(estimator: Any, method: str) -> None:
    if not (isinstance(method, str) and callable(getattr(estimator, method, None))):
        raise ValueError(
            f"method must name a method of {type(estimator).__name__}; got {method!r}."
        )
    if "fit" in method.split("_"):
        raise ValueError(
            f"method={method!r} would fit on each partition. Use fit_partitions."
        )


def _check_independent_rows(estimator: Any) -> None:
    for part in _iter_estimators(estimator, visited=set()):
        if has_dependent_rows(part):
            raise ValueError(
                f"The output of {type(part).__name__} for a row depends on other rows, "
                "so it would change at the boundaries of partitions. Put each series "
                "in one partition and use map_partitions, or pass one partition."
            )


def _iter_estimators(value: Any, visited: set[int]) -> Iterator[BaseEstimator]:
    """Yield the estimators in ``value``, such as a Pipeline and its steps."""
    if id(value) in visited:
        return
    visited.add(id(value))
    if isinstance(value, BaseEstimator):
        yield value
        value = vars(value)
    children = value.values() if isinstance(value, dict) else value
    if isinstance(value, dict | list | tuple):
        for child in children:
            yield from _iter_estimators(child, visited)


def _select_fitted_columns(estimator: Any, frame: Any) -> Any:
    """Return the columns that ``fit`` had; the estimator reports absent ones."""
    names = getattr(estimator, "feature_names_in_", None)
    if names is None or not set(names) <= set(frame.columns):
        return frame
    return frame[list(names)]


def _take_probe_rows(frame: Any) -> Any:
    """Return the first rows of the first non-empty partition, or else no rows."""
    for partition in frame.partitions:
        rows = partition.map_partitions(_take_first_rows, meta=frame._meta).compute()
        if len(rows):
            break
    return rows


def _take_first_rows(partition: Any) -> Any:
    return partition.iloc[:N_PROBE_ROWS]
