"""Task graphs whose result does not depend on how Dask schedules them."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from skdigest._base.extras import import_extra
from skdigest._base.partitions import AnySummary

# The number of summaries that one task merges.
MERGE_FAN_IN = 4


def import_dask(module: str = "dask") -> Any:
    """Import a module of the ``dask`` extra."""
    return import_extra(module, "dask")


def reduce_partitions(
    summarize: Callable[[Any, Any], AnySummary | None],
    partitions: Sequence[Any],
    arguments: Iterable[Any],
) -> Any:
    """Merge ``summarize(partition, argument)`` of delayed partitions, in a fixed tree.

    A result of None is skipped.
    """
    delayed = import_dask().delayed
    # As bytes, the function is one node of the graph, and each task has its own copy.
    pickled_function = delayed(pickle.dumps(summarize, protocol=4))
    summaries = [
        delayed(_call_pickled)(pickled_function, partition, argument)
        for partition, argument in zip(partitions, arguments, strict=True)
    ]
    while len(summaries) > 1:
        summaries = [
            delayed(merge_summaries)(summaries[start : start + MERGE_FAN_IN])
            for start in range(0, len(summaries), MERGE_FAN_IN)
        ]
    return summaries[0].compute()


def merge_summaries(summaries: Iterable[AnySummary | None]) -> AnySummary | None:
    """Merge the summaries that are not None, in order; None if there are none."""

    def merge_pair(
        first: AnySummary | None, second: AnySummary | None
    ) -> AnySummary | None:
        if first is None or second is None:
            return second if first is None else first
        return first.merge_with(second)

    return reduce(merge_pair, summaries, None)


def _call_pickled(pickled_function: bytes, *arguments: Any) -> Any:
    return pickle.loads(pickled_function)(*arguments)
