"""Logarithms and powers of 2, for vectors."""

import math

from numba import float32, int32

from kernels_cpu.jit.compiling import inline
from kernels_cpu.simd import Vector, bitcast, convert, fraction_of_power, nearest, scale_by_power

_MANTISSA_BITS = 23
_ROOT_HALF_AS_BITS = 0x3F3504F3
_LN2 = math.log(2)
# 1 + a x + b x² + c x³ + d x⁴ with the least relative error from 2 to the x, for x in 0..1.
_A, _B, _C, _D = 0.69304484, 0.24128021, 0.05224246, 0.01342669


@inline
def log2(positive: Vector) -> Vector:
    """The exponent, plus the series of atanh for a mantissa between √½ and √2."""
    bits = bitcast(positive, int32)
    exponent = (bits - _ROOT_HALF_AS_BITS) >> _MANTISSA_BITS
    mantissa = bitcast(bits - (exponent << _MANTISSA_BITS), float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = 1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7)))
    return convert(exponent, float32) + ratio * series * (2 / _LN2)


@inline
def exp2(power: Vector) -> Vector:
    """Taylor's series for the fraction, with the whole part added to its exponent."""
    whole = nearest(power)
    x = (power - whole) * _LN2
    series = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return bitcast(bitcast(series, int32) + (convert(whole, int32) << _MANTISSA_BITS), float32)


@inline
def quick_exp2(power: Vector) -> Vector:
    """Within 3e-6 of the true power, and exactly 0 for minus infinity. For weights."""
    x = fraction_of_power(power)
    return scale_by_power(1 + x * (_A + x * (_B + x * (_C + x * _D))), power)
