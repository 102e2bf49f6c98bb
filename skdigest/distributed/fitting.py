"""Fit an estimator on the partitions of a Dask frame."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import pandas as pd
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from skdigest._base.parameters import IntegerRange, check_parameters, make_rng
from skdigest._base.partitions import SupportsPartitions
from skdigest._inputs import Table, find_categorical_columns
from skdigest.distributed._counts import TableCounts, count_partition
from skdigest.distributed._graphs import import_dask, reduce_partitions
from skdigest.distributed._sampling import SamplingDesign
from skdigest.distributed._table import ColumnRoles, DaskTable, collect_partitions

# A smaller sample could not choose terms, or leave rows to calibrate on.
MIN_SAMPLE_SIZE = 1000


def fit_partitions(
    estimator: Any,
    frame: Any,
    target: Hashable | None = None,
    *,
    sample_weight: Hashable | None = None,
    groups: Hashable | None = None,
    sample_size: int = 200_000,
) -> Any:
    """Fit a GA2M or a Mahalanobis detector on a table that need not fit in memory.

    A random sample of all partitions determines how columns are read, and a GA2M's bins
    and terms. Passes over all rows then fit its scores, or the detector's moments.
    Each pass computes ``frame`` anew, so persist one that is expensive or random. The
    result depends on ``random_state``, and not on the scheduler or its workers.

    Parameters
    ----------
    estimator : GA2M or MahalanobisOODDetector
        The estimator to fit a clone of.
    frame : dask.dataframe.DataFrame
        The table. X is all columns but those of the next three parameters.
    target : str, default=None
        The name of the column that holds y. A detector needs none.
    sample_weight : str, default=None
        For a GA2M, the name of the column that holds each row's weight.
    groups : str, default=None
        The name of the column that holds each row's entity. Complete entities are then
        held out.
    sample_size : int, default=200000
        The number of rows in the uniform part of the sample. With rare values and
        validation rows, the calling process holds up to about four times as many. A
        table of at most ``sample_size`` rows is fitted in memory.

    Returns
    -------
    estimator
        A fitted clone of ``estimator``, which does not depend on Dask.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> from sklearn.datasets import load_iris
    >>> from skdigest import MahalanobisOODDetector
    >>> from skdigest.distributed import fit_partitions
    >>> frame = dd.from_pandas(load_iris(as_frame=True).frame, npartitions=3)
    >>> fit_partitions(MahalanobisOODDetector(), frame, "target").classes_
    array([0, 1, 2])
    """
    if not isinstance(frame, import_dask("dask.dataframe").DataFrame):
        raise TypeError(
            f"frame must be a Dask DataFrame; got {type(frame).__name__}. Call the "
            "estimator's fit for a table in memory."
        )
    estimator = _clone_supported_estimator(estimator)
    constraints = {"sample_size": IntegerRange(MIN_SAMPLE_SIZE)}
    check_parameters("fit_partitions", {"sample_size": sample_size}, constraints)
    roles = _assign_column_roles(estimator, frame, target, sample_weight, groups)

    partitions = frame.to_delayed()
    counts = _count_table(estimator, frame, partitions, roles)
    n_rows = sum(counts.partition_sizes)
    if not n_rows:
        raise ValueError("frame has no rows in any partition.")
    if n_rows <= sample_size:
        return _fit_in_memory(estimator, collect_partitions(partitions), roles)
    rng = make_rng(estimator.random_state)
    design = SamplingDesign.from_counts(counts, target, sample_size, rng)
    table = DaskTable(partitions, counts.partition_sizes, roles, design)
    return estimator._fit_partitions(table)


def _clone_supported_estimator(estimator: Any) -> Any:
    if not isinstance(estimator, SupportsPartitions):
        raise TypeError(
            "estimator must be a GA2M, GA2MClassifier, GA2MRegressor or "
            f"MahalanobisOODDetector; got {type(estimator).__name__}."
        )
    unfitted = clone(estimator)
    parameters = unfitted.get_params(deep=False)
    check_parameters(type(unfitted).__name__, parameters, unfitted._constraints)
    unfitted._check_partition_support()
    return unfitted


def _assign_column_roles(
    estimator: Any,
    frame: Any,
    target: Hashable | None,
    sample_weight: Hashable | None,
    groups: Hashable | None,
) -> ColumnRoles:
    """Validate the parameters that name columns."""
    names = {"target": target, "sample_weight": sample_weight, "groups": groups}
    columns = frame.columns.tolist()
    for parameter, name in names.items():
        if name is not None and not (pd.api.types.is_scalar(name) and name in columns):
            raise ValueError(
                f"{parameter} must be the name of a column of frame; got {name!r:.80}."
            )
    estimator_name = type(estimator).__name__
    if target is None and get_tags(estimator).target_tags.required:
        raise ValueError(f"{estimator_name} needs target, the name of y's column.")
    if sample_weight is not None and not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(
            f"sample_weight must be None for {estimator_name}; got {sample_weight!r}."
        )
    features = [name for name in columns if name not in names.values()]
    if not features or len(set(columns)) < len(columns):
        raise ValueError(
            "frame must have distinct column names, and a column besides target, "
            f"sample_weight and groups; got {columns!r:.200}."
        )
    return ColumnRoles(features, target, sample_weight, groups)


def _count_table(
    estimator: Any, frame: Any, partitions: list[Any], roles: ColumnRoles
) -> TableCounts:
    """Count the rows, and the values of the features and of the target."""
    header = Table(pd.DataFrame(columns=roles.features), allow_empty=True)
    declared = find_categorical_columns(header, estimator.categorical_features)
    dtypes = frame.dtypes
    level_columns = {
        name
        for index, name in enumerate(roles.features)
        if index in declared or dtypes[name].kind not in "iufmM"
    }
    targets = [] if roles.target is None else [roles.target]
    count = partial(
        count_partition,
        columns=[*roles.features, *targets],
        level_columns={*level_columns, *targets},
        target=roles.target,
    )
    counts: TableCounts = reduce_partitions(count, partitions, range(len(partitions)))
    return counts


def _fit_in_memory(estimator: Any, frame: pd.DataFrame, roles: ColumnRoles) -> Any:
    names = {
        "y": roles.target,
        "sample_weight": roles.sample_weight,
        "groups": roles.groups,
    }
    arguments = {key: frame[name] for key, name in names.items() if name is not None}
    return estimator.fit(frame[roles.features], **arguments)
