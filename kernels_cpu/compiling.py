"""Compiling kernels on first use, and keeping them on disk."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy.ma  # noqa: F401  Numba would import it later, under locks that a fork could catch.
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.core.registry import CPUDispatcher, cpu_target

from kernels_cpu import forks
from kernels_cpu.simd.core import LANES

# Kernels raise nothing and allocate nothing, and a user's debugging settings must not change that.
OPTIONS = {"error_model": "numpy", "boundscheck": False, "_nrt": False}

_alive: list[Any] = []  # Machine code is freed with its owner, and callers keep only its address.


class _Routine(CPUDispatcher):
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Otherwise each literal argument, and each loop counter's first value, compiles a copy.
        return super().get_call_template([numba.types.unliteral(a) for a in arguments], keywords)


def routine(function: Any, forceinline: bool = False) -> Any:
    """`numba.njit` for a function that only other compiled functions call."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    options = {**OPTIONS, **wrappers, "nopython": True, "forceinline": forceinline}
    return _Routine(function, targetoptions=options)


def inline(function: Any) -> Any:
    """A `routine` that is small enough to be called for every vector."""
    return routine(function, forceinline=True)


def compile_callback(function: Any, signature: Any, *variant: object) -> int:
    """The address of `function`, compiled for other kernels to call. `variant` tells it apart."""
    with forks.preparing:
        function = _renamed(function, variant)
        callback = CFunc(function, (signature.args, signature.return_type), {}, dict(OPTIONS))
        callback._cache = _open_cache(function)
        callback.compile()
        _alive.append(callback)
        return int(callback.address)


def compile_driver(function: Any, signature: Any, parallel: bool) -> Callable[..., int]:
    """`function`, compiled for Python to call without the GIL and without a search for types."""
    with forks.preparing:
        function = _renamed(function, ("parallel" if parallel else "serial",))
        dispatcher = numba.njit(nogil=True, parallel=parallel, error_model="numpy")(function)
        dispatcher._cache = _open_cache(function)
        _alive.append(dispatcher)
        entry: Callable[..., int] = dispatcher.compile(signature)
        return entry


def cache_folder() -> str | None:
    folder: str | None = _open_cache(cache_folder).cache_path
    return folder


class _Cache(FunctionCache):
    """Numba's cache, for functions whose name says everything that their code depends on.

    Numba notices changes only in a function's own file, so it would run stale code after a change
    to a helper. It also numbers a function's variants as they come, so racing processes can swap
    them. With one name for each variant and version, neither can happen.
    """

    def _index_key(self, signature: Any, codegen: Any) -> None:
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A damaged file can make unpickling raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # A full disk only costs the next process some time.
            super().save_overload(signature, result)


def _open_cache(function: Any) -> Any:
    try:
        return _Cache(function)
    except RuntimeError:  # No folder is writable.
        return NullCache()


def _renamed(function: Any, variant: tuple[object, ...]) -> Any:
    name = "_".join(map(str, (function.__name__, *variant, _fingerprint())))
    twin = FunctionType(function.__code__, function.__globals__, name, None, function.__closure__)
    twin.__qualname__ = name
    return twin


@cache
def _fingerprint() -> str:
    """A hash of every kernel's source, the compiler and the target."""
    target = cpu_target.target_context.codegen().magic_tuple()
    digest = hashlib.sha256(repr((numba.__version__, sys.version, target, LANES)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
