"""Every use of Numba's private parts, each with the reason that a public one will not do.

When a new release of Numba breaks this back end, this is the module to mend.
"""

from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir

# Helpers for writing LLVM IR. Numba's guide to extensions uses them, but they have no public home.
from numba.core import cgutils, codegen
from numba.core.compiler import Compiler

# A fork must wait for this lock, even if it is the user's own code that is being compiled.
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target

# A new number type has to say how well it converts to the others, and this is the scale.
from numba.core.typeconv import Conversion

# The base class for typing a new type's attributes, which the public `infer_getattr` expects.
from numba.core.typing.templates import AttributeTemplate

from kernels_cpu.jit import target

__all__ = ["AttributeTemplate", "Conversion", "cgutils", "global_compiler_lock"]

_OPTIONS = {
    # Kernels raise nothing, and a user's debugging settings must not change that.
    "error_model": "numpy",
    "boundscheck": False,
    # Kernels allocate nothing, so they need no reference counts. No public option says so.
    "_nrt": False,
    # Python never calls a routine, which spares the time to compile wrappers.
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "nopython": True,
}


class _Codegen(codegen.JITCPUCodegen):
    """Numba's optimiser and linker, for our level of instructions and not for this model of CPU.

    The public way is a variable, which would also change the user's own code.
    """

    def _get_host_cpu_name(self) -> str:
        return target.LEVEL

    def _get_host_cpu_features(self) -> str:
        return ""


_codegen = cache(lambda: _Codegen("lumagrid"))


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
        self.state.library = _LinkOnly(_codegen(), "routine")
        # Numba files each result under its entry point, which must be a new built-in function.
        # Each compiler has its own copy of the context.
        self.state.targetctx.get_executable = lambda *_: [].clear


def dispatcher(function: Any, **options: bool) -> Any:
    """What `numba.njit` makes with these options, but for compiled code alone to call."""
    return _Routine(function, targetoptions=_OPTIONS | options, pipeline_class=_RoutineCompiler)


def compile_object(function: Any, signature: Any, symbol: str, parallel: bool) -> bytes:
    """An object file that defines the C function `symbol`, and nothing else.

    `numba.cfunc` gives only an address, and its cache is tied to one Numba and one Python.
    """
    with global_compiler_lock:
        body = dispatcher(function, parallel=parallel).get_compile_result(signature)
        library = _LinkOnly(_codegen(), symbol)
        library.add_ir_module(_c_entry(library, body, symbol))
        library.add_linking_library(body.library)
        library.finalize()
        codegen.JITCodeLibrary._optimize_final_module(library)
        module = library._final_module
        # Numba's names are unique only within one process, so no other object may see them.
        for each in (*module.functions, *module.global_variables):
            if not each.is_declaration and each.name != symbol and "llvm." not in each.name:
                each.linkage = "internal"
        return bytes(_codegen()._tm.emit_object(module))


def _c_entry(library: Any, body: Any, symbol: str) -> ir.Module:
    """Numba's own entry would report exceptions through Python, but kernels raise none."""
    context, module = body.target_context, library.create_ir_module(symbol)
    result, parameters = body.fndesc.restype, body.fndesc.argtypes
    kinds = [context.get_value_type(each) for each in (result, *parameters)]
    entry = ir.Function(module, ir.FunctionType(kinds[0], kinds[1:]), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    callee = context.declare_function(module, body.fndesc)
    call = context.call_conv.call_function
    builder.ret(call(builder, callee, result, parameters, entry.args, attrs=("noinline",))[1])
    return module


def load_object(code: bytes, symbol: str) -> int:
    """Link an object file into this process, for good, and return the address of its function."""
    with global_compiler_lock:
        engine = _codegen()._engine._ee
        cpu_target.target_context  # noqa: B018  Making it tells LLVM where C's functions are.
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return int(engine.get_function_address(symbol))
