"""Override a process-wide setting temporarily, from any number of threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


class SharedOverride:
    """Keeps a setting overridden while any thread is inside.

    ``apply_override`` registers the callbacks that restore the setting on its argument.
    If each thread restored the value that it found, the last might restore an override.
    """

    def __init__(self, apply_override: Callable[[ExitStack], None]) -> None:
        self.apply_override = apply_override
        self.lock = threading.Lock()
        self.n_active_calls = 0
        self.restoration = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.n_active_calls:
                self.apply_override(self.restoration)
            self.n_active_calls += 1

    def __exit__(self, *_: Any) -> None:
        with self.lock:
            self.n_active_calls -= 1
            if not self.n_active_calls:
                self.restoration.close()


@contextmanager
def hold_in_new_thread(
    make_context: Callable[[], AbstractContextManager[Any]],
) -> Iterator[None]:
    """Keep a new thread inside ``make_context()`` for the length of the block.

    An executor would refuse the work once the main thread has ended.
    """
    has_entered = threading.Event()
    may_exit = threading.Event()

    def hold_context() -> None:
        try:
            with make_context():
                has_entered.set()
                may_exit.wait()
        finally:
            has_entered.set()

    thread = threading.Thread(target=hold_context, daemon=True)
    thread.start()
    try:
        has_entered.wait()
        yield
    finally:
        may_exit.set()
        thread.join()


@cache
def _find_blas_libraries() -> ThreadpoolController:
    """Return the controller of the loaded libraries. The search takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")


def _limit_blas_libraries() -> AbstractContextManager[Any]:
    """Limit to one thread each library that has more.

    A count of 1 may be another thread's temporary limit, so it must not be restored.
    """
    controller = _find_blas_libraries()
    paths = [
        library.filepath
        for library in controller.lib_controllers
        if library.get_num_threads() != 1
    ]
    limiter: AbstractContextManager[Any]
    limiter = controller.select(filepath=paths).limit(limits=1)
    return limiter


def _hold_blas_limit(restoration: ExitStack) -> None:
    # threadpoolctl lets only the thread that set a process-wide limit restore it.
    restoration.enter_context(hold_in_new_thread(_limit_blas_libraries))


_SHARED_BLAS_LIMIT = SharedOverride(_hold_blas_limit)


@contextmanager
def use_one_blas_thread() -> Iterator[None]:
    """Limit BLAS for many small matrix operations; also a decorator.

    They gain nothing from threads, which spin and stall each other as soon as another
    process needs a core.
    """
    # The second limit is for the libraries that only this thread can limit: MKL, those
    # built on OpenMP, and any that this thread has already limited with threadpoolctl.
    with _SHARED_BLAS_LIMIT, _limit_blas_libraries():
        yield
