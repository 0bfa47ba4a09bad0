"""The one module that uses private parts of numba-cuda, each with its reason.

numba-cuda turns Python into LLVM IR, and NVIDIA's libraries turn that into machine code. Loading
and launching are left to `driver`, as Numba's own launch costs more time than most kernels.
"""

import importlib
import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numba_cuda
import numpy as np
from cuda.bindings import nvjitlink
from cuda.core import Linker, LinkerOptions, ObjectCode
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, extending, types

# The public `compile_ptx` stops only at PTX. Constants have to go in earlier, while it is IR.
from numba.cuda.compiler import compile_cuda

# Numba's compiler is not safe for threads without this lock, which its public functions take.
from numba.cuda.core.compiler_lock import global_compiler_lock

# There is no public way to define what a `for` loop can iterate over.
from numba.cuda.core.imputils import RefType, iternext_impl

# These find libnvvm, and adapt llvmlite's dialect of IR to it.
from numba.cuda.cudadrv import libs, nvvm

# `_DeviceFunction` and `define_typing` say why they need these.
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.typing.templates import (
    AbstractTemplate,
    infer_global,
    make_concrete_template,
    signature,
)

from kernels_cuda.jit.errors import OLDEST_CAPABILITY, Capability

__all__ = ["RefType", "cgutils", "cuda", "extending", "iternext_impl", "signature", "types"]


class Lowered(NamedTuple):
    """A function as LLVM IR."""

    function: ir.Function  # It takes the place for its result, and then its flattened arguments.
    modules: list[str]  # Its own module, and those of everything that it calls.


class Binary(NamedTuple):
    """A kernel, compiled for one architecture."""

    ptx: str
    cubin: bytes
    report: str  # The assembler's account of registers, stack and spills.

    def spills(self) -> bool:
        """Whether any values, or any arrays of `registers`, have had to go to memory."""
        return re.search(r"[1-9]\d* bytes (spill|stack)", self.report) is not None


class _DeviceFunction(CUDADispatcher):
    """What `cuda.jit(device=True, forceinline=True)` makes, with two differences.

    It does not ask for the current GPU, so kernels compile without one. And `adapt` chooses the
    type of each argument, where Numba would compile a copy for every literal that is passed.
    """

    adapt: Callable[[Any], Any]

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        parameters, arguments = self.fold_argument_types(arguments, keywords)
        arguments = tuple(map(self.adapt, arguments))
        if arguments not in self.overloads:
            result = self.overloads[arguments] = _compile(self.py_func, arguments)
            context = result.target_context
            context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        name, signatures = self.py_func.__name__, [self.overloads[arguments].signature]
        return make_concrete_template(name, name, signatures), parameters, arguments, {}


def device_function(function: Callable[..., Any], adapt: Callable[[Any], Any]) -> Any:
    dispatcher = _DeviceFunction(function, targetoptions={"device": True})
    dispatcher.adapt = adapt
    return dispatcher


def define_typing(function: Any, typer: Callable[..., Any]) -> None:
    """Let `typer` give a call's signature, or None. The public way cannot convert arguments."""

    @infer_global(function)
    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, arguments: Any, keywords: Any) -> Any:
            try:
                inspect.signature(typer).bind(*arguments, **keywords)
            except TypeError:  # This is another form of a built-in, such as `min` of three.
                return None
            return typer(*arguments)


def lower(kernel: Any, parameters: Sequence[Any]) -> Lowered:
    """The IR of a `cuda.jit` function. It is the same for all architectures."""
    with global_compiler_lock:
        result = _compile(kernel.py_func, tuple(parameters))
        libraries = [result.library]
        # Numba's own list of modules repeats a function for each path that leads to it.
        for library in libraries:
            libraries += [each for each in library._linking_libraries if each not in libraries]
        function = result.library.get_function(result.fndesc.llvm_func_name)
        function.linkage = "linkonce_odr"  # Or else a general copy would be compiled beside it.
        return Lowered(function, [str(library._module) for library in libraries])


def entry_module(name: str, parameters: Sequence[Any], bounds: tuple[int, int]) -> ir.Function:
    """An empty kernel in a module of its own, with the bounds of CUDA C. 0 is no bound."""
    module = ir.Module(name)
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), name)
    nvvm.add_ir_version(module)
    nvvm.set_cuda_kernel(entry)
    nvvm.set_launch_bounds(entry, tuple(filter(None, bounds)))
    return entry


def assemble(modules: Sequence[str], capability: Capability) -> Binary:
    """Machine code, not only PTX, so that the driver may be older than the toolkit."""
    architecture = "{}{}".format(*capability)
    with global_compiler_lock:  # A fork waits for this lock, so it never catches libnvvm halfway.
        ptx = nvvm.compile_ir(list(modules), arch=f"compute_{architecture}", opt=3).strip(b"\0")
        options = LinkerOptions(arch=f"sm_{architecture}", ptxas_options="-v")
        linker = Linker(ObjectCode.from_ptx(ptx), options=options)
        return Binary(ptx.decode(), bytes(linker.link("cubin").code), linker.get_info_log())


def cuda_version() -> tuple[int, int]:
    """That of the assembler, whose machine code the driver has to accept."""
    major, minor = nvjitlink.version()
    return major, minor


@cache
def versions() -> str:
    """Everything outside this package that decides a kernel's machine code."""
    compiler = Path(libs.get_cudalib("nvvm"))  # Its own version number is the same in all releases.
    size = compiler.stat().st_size if compiler.is_absolute() else None
    return repr((numba.__version__, numba_cuda.__version__, cuda_version(), compiler.name, size))


def numba_array(shape: tuple[int, ...], dtype: np.dtype, like: Any, stream: int) -> Any:
    """A new Numba array in the current context, on `stream`, which is that of `like`."""
    if hasattr(like, "__cuda_ndarray__"):
        return cuda.device_array(shape, dtype, stream=like.stream)
    return cuda.device_array(shape, dtype, stream=cuda.external_stream(stream))


def _compile(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Everything is inlined, as a real call would need a stack frame and would stop constants."""
    return compile_cuda(function, None, arguments, forceinline=True, cc=OLDEST_CAPABILITY)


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
