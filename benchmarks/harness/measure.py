"""Measure CPU time and memory."""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Metrics = dict[str, float]


@contextmanager
def measure_cpu_time(metrics: Metrics, name: str) -> Iterator[None]:
    """Record the CPU seconds of a block as ``metrics[name]``."""
    start = time.process_time()
    yield
    metrics[name] = time.process_time() - start


def measure_milliseconds(call: Callable[[], Any]) -> float:
    """Return the CPU time of a slow call, or the least of several quick ones."""
    times: list[float] = []
    while len(times) < 20 and sum(times) < 0.2:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def get_peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
