"""Turning subnormal numbers off for a while.

x86 takes about a hundred times as long over them. They arise in the tails of curves, and in the
lanes past the end of a row, which hold whatever was in memory. Other targets need nothing done.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernels_cpu.jit.toolkit import cgutils
from kernels_cpu.simd.core import I32, call_llvm

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_RESULTS_AND_INPUTS_AS_ZERO = 0x8040  # Bits of the MXCSR register, which is the thread's own.


def _set_mode(builder: Any, mode: Any) -> None:
    place = cgutils.alloca_once_value(builder, mode)
    call_llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), place)


@intrinsic
def flush_subnormals(_: Any) -> Any:
    """Treat them as zero from here on, and return what `restore_subnormals` needs."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not _IS_X86:
            return I32(0)
        place = cgutils.alloca_once(builder, I32)
        call_llvm(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), place)
        mode = builder.load(place)
        _set_mode(builder, builder.or_(mode, I32(_RESULTS_AND_INPUTS_AS_ZERO)))
        return mode

    return types.int32(), generate


@intrinsic
def restore_subnormals(_: Any, mode: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if _IS_X86:
            _set_mode(builder, arguments[0])

    return types.void(types.int32), generate
