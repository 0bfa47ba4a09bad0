"""How kernels are declared, and how their machine code is found, or else compiled, and loaded."""

import hashlib
from typing import Any

import numba

from kernels_cpu.jit import cache, forks, sources, target, toolkit
from refimpl.backend import BackendUnavailableError

if numba.config.DISABLE_JIT:
    raise BackendUnavailableError(
        "the cpu back end must be compiled, but NUMBA_DISABLE_JIT is set: unset that variable, "
        "or pass backend='reference'"
    )


def routine(function: Any, **options: bool) -> Any:
    """`numba.njit` for a function that only other compiled functions call."""
    sources.remember(function.__module__)
    return toolkit.dispatcher(function, **options)


def inline(function: Any) -> Any:
    """A `routine` that is copied into its callers, because it is called for every vector."""
    return routine(function, forceinline=True)


def compile_callback(function: Any, signature: Any, *variant: Any, parallel: bool = False) -> int:
    """The address of `function` as a C function, for other kernels or for ctypes to call.

    `variant` lists whatever a closure has captured: routines, numbers and Numba's types.
    The code needs nothing of Numba's when it runs, and so serves any version, unless it is
    `parallel`.
    """
    with forks.preparing:
        functions = [function, *(each.py_func for each in variant if hasattr(each, "py_func"))]
        constants = [str(each) for each in variant if not hasattr(each, "py_func")]
        names = [f"{each.__module__}.{each.__qualname__}" for each in functions]
        source = sources.fingerprint(*(each.__module__ for each in functions))
        key = repr((names, constants, source, target.NAME, parallel and numba.__version__))
        # Machine code is linked by name, so each variant needs a name of its own.
        symbol = f"lumagrid_{hashlib.sha256(key.encode()).hexdigest()}"
        label = f"{functions[-1].__module__.split('.', 2)[-1]}.{functions[-1].__name__}"
        code = cache.fetch(
            label, key, lambda: toolkit.compile_object(function, signature, symbol, parallel)
        )
        return toolkit.load_object(code, symbol)
