"""The two ends of an exponential: taking a power's fraction, and applying its whole part.

AVX-512 has an instruction for each. Elsewhere they take a few, with the same results.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kernels_cpu.jit.target import HAS_WIDE_PERMUTE, LANES
from kernels_cpu.simd.arithmetic import choose
from kernels_cpu.simd.core import I32, call_llvm, concatenate, constant, shuffle, suffix

_HAS_INSTRUCTIONS = HAS_WIDE_PERMUTE and LANES == 16
_EVERY_LANE, _CURRENT_ROUNDING, _DOWN_WITHOUT_SIGNALS = ir.IntType(16)(-1), I32(4), I32(9)
_BIAS, _MANTISSA_BITS = 127, 23


def _avx512(builder: Any, name: str, floats: Any, other: Any) -> Any:
    """The instruction takes one register, so a long vector goes part by part."""
    results = []
    for start in range(0, floats.type.count, LANES):
        lanes = range(start, start + LANES)
        part = shuffle(builder, floats, floats, lanes)
        second = shuffle(builder, other, other, lanes) if other.type == floats.type else other
        unmasked = (part, _EVERY_LANE, _CURRENT_ROUNDING)
        full_name = f"llvm.x86.avx512.mask.{name}.ps.512"
        results.append(call_llvm(builder, full_name, part.type, part, second, *unmasked))
    return concatenate(builder, results)


def _limit_and_floor(builder: Any, power: Any) -> tuple[Any, Any]:
    """At the limit, the exponent's bits are those of zero."""
    power = choose(builder, types.float32, ">", power, constant(power, -_BIAS))
    return power, call_llvm(builder, f"llvm.floor.{suffix(power.type)}", power.type, power)


@intrinsic
def fraction_of_power(_: Any, power: Any) -> Any:
    """`power - floor(power)` for powers from -127 up, and some number in 0..1 for lower ones."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if _HAS_INSTRUCTIONS:
            return _avx512(builder, "reduce", arguments[0], _DOWN_WITHOUT_SIGNALS)
        return builder.fsub(*_limit_and_floor(builder, arguments[0]))

    return power(power), generate


@intrinsic
def scale_by_power(_: Any, floats: Any, power: Any) -> Any:
    """`floats * 2 ** floor(power)`, for floats from 1 to 2 and powers below 128.

    A subnormal result may be any subnormal number, and 1 with a power of -127 or less gives zero.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if _HAS_INSTRUCTIONS:
            return _avx512(builder, "scalef", *arguments)
        integers = ir.VectorType(I32, floats.lanes)
        whole = builder.fptosi(_limit_and_floor(builder, arguments[1])[1], integers)
        exponent = builder.shl(whole, constant(whole, _MANTISSA_BITS))
        bits = builder.add(builder.bitcast(arguments[0], integers), exponent)
        return builder.bitcast(bits, arguments[0].type)

    return floats(floats, power), generate
