"""How kernels are declared, and how they are compiled on first use and kept on disk."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

import kernels_cpu
import refimpl
from kernels_cpu.jit import forks, toolkit
from kernels_cpu.simd.core import LANES
from refimpl.backend import BackendUnavailableError

if numba.config.DISABLE_JIT:
    raise BackendUnavailableError(
        "the cpu back end must be compiled, but NUMBA_DISABLE_JIT is set: unset that variable, "
        "or pass backend='reference'"
    )


def routine(function: Any) -> Any:
    """`numba.njit` for a function that only other compiled functions call."""
    return toolkit.dispatcher(function, forceinline=False)


def inline(function: Any) -> Any:
    """A `routine` that is copied into its callers, because it is called for every vector."""
    return toolkit.dispatcher(function, forceinline=True)


def compile_callback(function: Any, signature: Any, *variant: object) -> int:
    """The address of `function`, compiled for other kernels to call.

    `variant` lists whatever a closure's code depends on, apart from this package's source.
    """
    with forks.preparing:
        name = _full_name(function, *variant)
        # Machine code is linked by name, so each variant needs a name of its own.
        twin = FunctionType(
            function.__code__, function.__globals__, name, None, function.__closure__
        )
        twin.__qualname__ = name
        return toolkit.callback_address(twin, signature, name)


def compile_for_python(jitted: Any, signature: Any) -> Callable[..., Any]:
    """An `njit` function, compiled for Python to call with exactly these types."""
    with forks.preparing:
        return toolkit.python_entry(jitted, signature, _full_name(jitted.py_func))


def _full_name(function: Any, *variant: object) -> str:
    return "_".join(map(str, (function.__name__, *variant, _fingerprint())))


@cache
def _fingerprint() -> str:
    """A hash of every kernel's source, the compiler and the target."""
    compiler = (numba.__version__, sys.version, toolkit.target_name(), LANES)
    digest = hashlib.sha256(repr(compiler).encode())
    for package in (
        kernels_cpu.__file__,
        refimpl.__file__,
    ):
        for source in sorted(Path(package).parent.rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
