"""Run jobs on whichever joblib backend the user has configured."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from joblib.parallel import MultiprocessingBackend, get_active_backend
from sklearn.utils.parallel import Parallel, delayed

# What ``joblib.delayed`` returns: a function, its arguments and its keyword arguments.
Job = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def run_jobs(jobs: Iterable[Job], n_jobs: int | None) -> Iterator[Any]:
    """Return the jobs' results in order, each as early as the backend allows.

    No job may be a closure, which the multiprocessing backend cannot pickle.
    """
    backend, _ = get_active_backend()
    if isinstance(backend, MultiprocessingBackend):
        jobs = (
            (partial(_call_after_fork, os.getpid(), function), args, kwargs)
            for function, args, kwargs in jobs
        )
    supports_generator = getattr(backend, "supports_return_generator", False)
    parallel = Parallel(n_jobs, return_as="generator" if supports_generator else "list")
    # scikit-learn's ``delayed`` passes its configuration on to the workers.
    calls = (delayed(function)(*args, **kwargs) for function, args, kwargs in jobs)
    return iter(parallel(calls))


def _call_after_fork(
    parent_pid: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call ``function``; in a worker process, first limit torch to one thread.

    A forked process inherits OpenMP's thread pool without its threads, and deadlocks
    in the first operation that uses it.
    """
    torch = sys.modules.get("torch")
    if torch is not None and os.getpid() != parent_pid:
        torch.set_num_threads(1)
    return function(*args, **kwargs)
