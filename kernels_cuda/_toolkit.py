"""The only door to numba-cuda, which serves as the compiler and as nothing else."""

import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.cudadrv import nvvm
from numba.cuda.extending import intrinsic

__all__ = ["cgutils", "cuda", "float32", "float64", "int32", "intrinsic", "types"]

float32, float64, int32 = types.float32, types.float64, types.int32


class Binary(NamedTuple):
    """A kernel, compiled for one architecture."""

    entry: str
    ptx: str
    cubin: bytes
    report: str  # The assembler's account of registers, stack and spills.


def device(function: Callable[..., Any]) -> Any:
    """Make a function callable from kernels. A real call would need a stack frame."""
    return cuda.jit(function, device=True, forceinline=True, lto=False)


def compile_kernel(kernel: Any, signature: Sequence[Any], capability: tuple[int, int]) -> Binary:
    """Machine code, not PTX, so that the driver may be older than the toolkit."""
    ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(signature), cc=capability)
    options = LinkerOptions(arch="sm_{}{}".format(*capability), ptxas_options="-v")
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    cubin = bytes(linker.link("cubin").code)
    (entry,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
    return Binary(entry, ptx, cubin, linker.get_info_log())


def has_compiler() -> bool:
    return bool(nvvm.is_available())


def numba_array(shape: tuple[int, ...], dtype: np.dtype, like: Any, stream: int) -> Any:
    """A new Numba array in the current context, on `stream`, which is that of `like`."""
    if hasattr(like, "__cuda_ndarray__"):
        return cuda.device_array(shape, dtype, stream=like.stream)
    return cuda.device_array(shape, dtype, stream=cuda.external_stream(stream))


def _load_array_support() -> None:
    """numba-cuda 0.30 looks up `np.row_stack`, which NumPy 2.5 removed, when it first compiles.

    The name is lent for that one import, so that other code sees NumPy as it is.
    """

    def row_stack(tup: Any) -> np.ndarray:
        return np.vstack(tup)

    if not hasattr(np, "row_stack"):
        vars(np)["row_stack"] = row_stack
        try:
            importlib.import_module("numba.cuda.np.arrayobj")
        finally:
            del vars(np)["row_stack"]


_load_array_support()
