"""What compiled code needs to work in a team: atomic counters, clocks, and a way to stand aside."""

import ctypes
import sys
import time
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from kernels_cpu.jit.toolkit import cgutils
from kernels_cpu.simd.core import I32, call_llvm

_I64 = ir.IntType(64)
_NANOSECONDS = 10**9

# Cached machine code cannot hold addresses, so it finds these functions by names of our own.
if sys.platform == "win32":
    _FUNCTIONS = {"lumagrid_yield": ctypes.windll.kernel32.SwitchToThread}
    _WALL_CLOCK = _THREAD_CLOCK = None  # Windows counts a thread's time in steps of 16 ms.
else:
    _C = ctypes.CDLL(None)
    _FUNCTIONS = {"lumagrid_yield": _C.sched_yield, "lumagrid_clock": _C.clock_gettime}
    _WALL_CLOCK, _THREAD_CLOCK = time.CLOCK_MONOTONIC, time.CLOCK_THREAD_CPUTIME_ID
for _name, _function in _FUNCTIONS.items():
    binding.add_symbol(_name, ctypes.cast(_function, ctypes.c_void_p).value)


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(_: Any, counter: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.atomic_rmw(operation, *arguments, "seq_cst")

        return types.int64(counter, types.int64), generate

    return update


# Each changes the int64 at a pointer in one step, and returns what it was before.
atomic_add, atomic_or = _atomic("add"), _atomic("or")


@intrinsic
def atomic_load(_: Any, counter: Any) -> Any:
    """Read a counter. Whatever a thread wrote before it added to the counter is then visible."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", align=8)

    return types.int64(counter), generate


@intrinsic
def stand_aside(_: Any) -> Any:
    """Offer this core to any thread that is waiting for one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_llvm(builder, "lumagrid_yield", I32)

    return types.void(), generate


def _clock(number: int | None) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if number is None:
            return _I64(0)
        timespec = cgutils.alloca_once(builder, ir.LiteralStructType([_I64, _I64]))
        call_llvm(builder, "lumagrid_clock", I32, I32(number), timespec)
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(timespec), 2)
        return builder.add(builder.mul(seconds, _I64(_NANOSECONDS)), rest)

    @intrinsic
    def read(_: Any) -> Any:
        return types.int64(), generate

    return read


# Both count nanoseconds, and stand still on Windows. The second runs only while this thread does.
wall_time, thread_time = _clock(_WALL_CLOCK), _clock(_THREAD_CLOCK)
