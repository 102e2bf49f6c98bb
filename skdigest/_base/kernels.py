"""Decorators that compile numba kernels."""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NoReturn

from numba import config, njit
from numba.extending import intrinsic, register_jitable


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on first use, and cache the result on disk if possible.

    With ``NUMBA_DISABLE_JIT`` set, it runs as Python until it calls an intrinsic.
    """
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    # numba invalidates its cache only when the kernel's own file changes, although it
    # inlines kernels and constants from other files. The name is part of the cache key.
    function.__qualname__ += "_" + _record_source_hash(function)
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:  # no cache directory is writable
        return njit(function, **options)


def compile_vector_kernel(function: Callable[..., Any]) -> Any:
    """Like ``compile_kernel``, but sums may be reordered, which enables SIMD."""
    return compile_kernel(function, fastmath={"reassoc", "contract", "nsz"})


def compile_lean_kernel(function: Callable[..., Any]) -> Any:
    """Like ``compile_kernel``, for a function that allocates and returns no array.

    Without reference counting, it compiles several times faster.
    """
    return compile_kernel(function, _nrt=False)


def compile_subroutine(function: Callable[..., Any]) -> Any:
    """Let lean kernels call a function, which gets no compiled entry from Python."""
    _record_source_hash(function)
    return register_jitable(_nrt=False, error_model="numpy", no_cfunc_wrapper=True)(
        function
    )


def compile_intrinsic(function: Callable[..., Any]) -> Any:
    """Define an operation that emits LLVM code, and so cannot run as Python."""

    def raise_jit_disabled(*arguments: Any) -> NoReturn:
        raise RuntimeError(
            "This computation needs numba's compiler, which the environment variable "
            "NUMBA_DISABLE_JIT disables. Unset it and restart Python. A model that is "
            "already fitted can predict without the compiler."
        )

    _record_source_hash(function)
    return raise_jit_disabled if config.DISABLE_JIT else intrinsic(function)


def _record_source_hash(function: Callable[..., Any]) -> str:
    """Store the hash of a function's module on it, for the modules that import it."""
    source_hash = _hash_module(function.__module__)
    vars(function)["source_hash"] = source_hash  # numba's wrappers copy it
    return source_hash


@cache
def _hash_module(name: str) -> str:
    """Hash a module's source, the kernels and numbers that it imports, and this file.

    A module's first kernel calls this, so the namespace has all of its imports.
    """
    module = sys.modules[name]
    digest = sha256(Path(__file__).read_bytes())
    digest.update(Path(inspect.getfile(module)).read_bytes())
    for value in list(vars(module).values()):
        if isinstance(value, int | float):
            digest.update(repr(value).encode())
        elif callable(value):
            digest.update(getattr(value, "source_hash", "").encode())
    return digest.hexdigest()[:12]
