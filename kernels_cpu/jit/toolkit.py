"""Every use of Numba's private parts, each with the reason that a public one will not do.

When a new release of Numba breaks this back end, this is the module to mend.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy.ma  # noqa: F401  Numba would import it later, under locks that a fork could catch.

# Helpers for writing LLVM IR. Numba's guide to extensions uses them, but they have no public home.
from numba.core import cgutils, codegen
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler

# A fork must wait for this lock, even if it is the user's own code that is being compiled.
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.serialize import dumps

# A new number type has to say how well it converts to the others, and this is the scale.
from numba.core.typeconv import Conversion

# The base class for typing a new type's attributes, which the public `infer_getattr` expects.
from numba.core.typing.templates import AttributeTemplate

from kernels_cpu.jit import cache

__all__ = ["AttributeTemplate", "Conversion", "cgutils", "global_compiler_lock"]

_OPTIONS = {
    # Kernels raise nothing, and a user's debugging settings must not change that.
    "error_model": "numpy",
    "boundscheck": False,
    # Kernels allocate nothing, so they need no reference counts. No public option says so.
    "_nrt": False,
}

_alive: list[Any] = []  # Machine code is freed with its owner, and callers keep only its address.


def target_features() -> list[str]:
    """The instruction sets that Numba compiles for, such as "+avx2".

    llvmlite can list the host's, but Numba leaves some out on the user's request.
    """
    chosen = numba.config.CPU_FEATURES
    features: str = codegen.get_host_cpu_features() if chosen is None else chosen
    return features.split(",")


def target_name() -> str:
    """The operating system, processor and features that machine code is made for."""
    return repr(cpu_target.target_context.codegen().magic_tuple())


class _Routine(CPUDispatcher):
    """`njit` would compile a copy for each literal argument, and each loop counter's first value.

    That multiplies the time to compile, so this dispatcher forgets that an argument is a literal.
    """

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template([numba.types.unliteral(a) for a in arguments], keywords)


class _LinkOnly(codegen.JITCodeLibrary):
    """A routine's LLVM IR, which gets optimised and emitted only as part of a whole kernel.

    Numba would do both for each routine, with all that it calls, and then never run the result.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _RoutineCompiler(Compiler):
    """Numba's usual compiler, except that it makes no machine code. No public option says so."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        target = self.state.targetctx  # Each compiler has its own copy.
        self.state.library = _LinkOnly(target.codegen(), "routine")
        # Numba files each result under its entry point, which must be a new built-in function.
        target.get_executable = lambda *_: [].clear


def dispatcher(function: Any, forceinline: bool) -> Any:
    """A function that only compiled code can call, which spares the time to compile wrappers."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    options = {**_OPTIONS, **wrappers, "nopython": True, "forceinline": forceinline}
    return _Routine(function, targetoptions=options, pipeline_class=_RoutineCompiler)


def callback_address(function: Any, signature: Any, name: str) -> int:
    """Compile a C function, or load it from the cache entry `name`.

    `numba.cfunc` compiles at once, before the cache could be replaced.
    """
    callback = CFunc(function, (signature.args, signature.return_type), {}, dict(_OPTIONS))
    callback._cache = _open_cache(function, name)
    callback.compile()
    _alive.append(callback)
    return int(callback.address)


def python_entry(jitted: Any, signature: Any, name: str) -> Callable[..., Any]:
    """Compile an `njit` function, or load it from the cache entry `name`.

    The result is the bare machine code, which spares each call the search for its arguments' types.
    """
    jitted._cache = _open_cache(jitted.py_func, name)
    entry: Callable[..., Any] = jitted.compile(signature)
    return entry


def cache_folder() -> str | None:
    """Where Numba's rules put this package's cache, or None if no such folder is writable."""
    folder: str | None = _open_cache(cache_folder, "").cache_path
    return folder


def _open_cache(function: Any, name: str) -> Any:
    try:
        return _Cache(function, name)
    except RuntimeError:  # No folder is writable.
        return NullCache()


class _Cache(FunctionCache):
    """Numba's choice of folder and its way to serialise machine code, with files of our own.

    Its own files have three faults. They go stale when a helper in another module changes, racing
    processes can swap two variants of a function, and damaged machine code is run unchecked.
    """

    def __init__(self, function: Any, name: str) -> None:
        super().__init__(function)
        self._cache_file = _CacheFile(Path(self.cache_path, name + ".kernel"))

    def _index_key(self, signature: Any, codegen: Any) -> None:
        """The file's name already says everything that the code depends on."""

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # A full disk only costs the next process some time.
            super().save_overload(signature, result)


class _CacheFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self, key: None) -> Any:
        content = cache.read(self._path)
        if content is None:
            return None
        self._log("loaded from")
        return pickle.loads(content)

    def save(self, key: None, compiled: Any) -> None:
        cache.write(self._path, dumps(compiled))
        self._log("saved to")

    def _log(self, event: str) -> None:
        if numba.config.DEBUG_CACHE:
            print(f"[cache] data {event} {self._path}")
