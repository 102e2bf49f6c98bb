"""Limit torch to as many CPU threads as an operation's work can fill.

Idle OpenMP threads spin. When two processes compete for the cores, every parallel
operation waits for a time slice, which is far longer than a small operation.
"""

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from threadpoolctl import ThreadpoolController

from skdigest._base.process_settings import hold_in_new_thread, use_one_blas_thread
from skdigest._training.devices import StepCost

# The multiplications per kernel launch of a training step, for each thread.
WORK_PER_THREAD = 2e5
# The input values of a prediction, for each thread.
VALUES_PER_THREAD = 2**14
# The weights of a network, for each thread: even a pass over one row reads them all.
WEIGHTS_PER_THREAD = 2**20
# A thread that gets less of a core over this many seconds competes with other work.
MIN_CORE_FRACTION = 0.85
MONITORING_SECONDS = 0.05
# torch fills a tensor of this size in parallel.
PARALLEL_FILL_SIZE = 2**16

# torch's thread count outside the outermost ``use_threads`` of this thread.
_USER_COUNT = ContextVar("user_count", default=0)
# Counting would add a tenth to the time of a one-row prediction.
_WEIGHT_COUNTS: WeakKeyDictionary[torch.nn.Module, int] = WeakKeyDictionary()


def count_step_threads(step_cost: StepCost) -> int:
    """Return the number of threads that a training step can fill."""
    work_per_operation = step_cost.multiplications / step_cost.launches
    return max(int(work_per_operation / WORK_PER_THREAD), 1)


def count_pass_threads(module: torch.nn.Module, n_values: int) -> int:
    """Return the number of threads that a prediction of ``n_values`` can fill."""
    if module not in _WEIGHT_COUNTS:
        _WEIGHT_COUNTS[module] = sum(weight.numel() for weight in module.parameters())
    n_weights = _WEIGHT_COUNTS[module]
    return max(n_values // VALUES_PER_THREAD, n_weights // WEIGHTS_PER_THREAD, 1)


@contextmanager
def use_threads(n_threads: int, *, may_spin: bool = False) -> Iterator[None]:
    """Give torch ``n_threads`` in this thread, or the user's count if that is lower.

    Idle threads sleep, unless ``may_spin``.
    """
    current_count = torch.get_num_threads()
    user_count = _USER_COUNT.get() or current_count
    n_threads = min(n_threads, user_count)
    with ExitStack() as stack:
        stack.callback(_USER_COUNT.reset, _USER_COUNT.set(user_count))
        if n_threads > 1 and not may_spin:
            stack.enter_context(_disable_spinning())
        if n_threads != current_count:
            stack.enter_context(_set_local_thread_count(n_threads))
        yield


class ContentionMonitor:
    """Disables spinning, until ``stack`` closes, once other work competes for a core.

    On free cores, spinning makes training a fifth faster. It changes no result.
    """

    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.is_spinning = torch.get_num_threads() > 1
        self._start_interval()

    def check_contention(self) -> None:
        """Compare the CPU time of this thread with the clock; call after each step."""
        elapsed_seconds = time.perf_counter() - self.clock_start
        if not self.is_spinning or elapsed_seconds < MONITORING_SECONDS:
            return
        if time.thread_time() - self.cpu_start < MIN_CORE_FRACTION * elapsed_seconds:
            self.stack.enter_context(_disable_spinning())
            self.is_spinning = False
        self._start_interval()

    def _start_interval(self) -> None:
        self.clock_start = time.perf_counter()
        self.cpu_start = time.thread_time()


@contextmanager
def default_to_one_thread() -> Iterator[None]:
    """Run all but training steps and predictions on one thread; also a decorator.

    This is for a fit whose other phases are many small operations.
    """
    # A BLAS may share torch's OpenMP count, which use_threads must read first.
    with use_threads(1), use_one_blas_thread():
        yield


@contextmanager
def _set_local_thread_count(n_threads: int) -> Iterator[None]:
    """Set the count of OpenMP and MKL, in the calling thread only.

    ``torch.set_num_threads`` would also, and permanently, set the count of every thread
    that starts to use torch in the meantime.
    """
    runtimes = _find_openmp_runtimes()
    previous_counts = [runtime.get_num_threads() for runtime in runtimes]
    set_mkl_threads = _find_mkl_thread_setter()
    previous_mkl_count = set_mkl_threads(n_threads)
    try:
        for runtime in runtimes:
            runtime.set_num_threads(n_threads)
        yield
    finally:
        set_mkl_threads(previous_mkl_count)
        for runtime, count in zip(runtimes, previous_counts, strict=True):
            runtime.set_num_threads(count)


def _disable_spinning() -> AbstractContextManager[None]:
    """Make the idle threads of GNU OpenMP sleep, by keeping a second, unused team.

    That runtime reads its wait policy only when it is loaded, but it stops spinning
    while it has more threads than there are cores. A team lasts as long as the thread
    that started it.
    """
    start_team = partial(torch.ones, PARALLEL_FILL_SIZE, device="cpu")
    return hold_in_new_thread(lambda: nullcontext(start_team()))


@cache
def _find_openmp_runtimes() -> list[Any]:
    """Return a controller for each loaded runtime. The search takes milliseconds."""
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


@cache
def _find_mkl_thread_setter() -> Callable[[int], int]:
    """Return the function that sets MKL's count in a thread, and returns the last.

    MKL follows OpenMP's count only until the user sets one. torch links it statically,
    so threadpoolctl does not find it. Builds without MKL get a function with no effect.
    """
    library = ctypes.CDLL(torch._C.__file__)
    return getattr(library, "MKL_Set_Num_Threads_Local", int)
