"""Weights that cannot underflow, as in the CPU's module of this name."""

from typing import NamedTuple

from kernels_cuda.device.common import ONE, ZERO
from kernels_cuda.device.intrinsics import bits_to_float, float_to_bits
from kernels_cuda.jit.language import device, float32, int32
from refimpl.global_smooth import NEGLIGIBLE, NO_WEIGHT

_MANTISSA_BITS, _BIAS = 23, 127
_MANTISSA = 2**_MANTISSA_BITS - 1
_LIFT = 64  # A power of 2 that makes any subnormal number a normal one.
_LIFTED = float32(2.0**_LIFT)


class Weight(NamedTuple):
    digits: float  # At least 1, and not much more.
    power: int


@device
def as_weight(number: float) -> Weight:
    if number < ONE:
        return scaled(Weight(_LIFTED, int32(NO_WEIGHT if number == ZERO else -_LIFT)), number)
    return scaled(Weight(ONE, int32(0)), number)


@device
def scaled(weight: Weight, factor: float) -> Weight:
    bits = float_to_bits(weight.digits * factor)
    shift = (bits >> _MANTISSA_BITS) - _BIAS
    digits = bits_to_float(bits & _MANTISSA | _BIAS << _MANTISSA_BITS)
    return Weight(digits, max(weight.power + shift, NO_WEIGHT))


@device
def add(own: Weight, other: Weight) -> tuple[Weight, float]:
    """The sum, and the lighter one's share of it, which is negative if that is `own`."""
    power = max(own.power, other.power)
    mine, theirs = _digits_at(own, power), _digits_at(other, power)
    digits = mine + theirs
    return Weight(digits, power), (-mine if mine < theirs else theirs) / digits


@device
def _digits_at(weight: Weight, power: int) -> float:
    shift = max(weight.power - power, NEGLIGIBLE)
    return bits_to_float(float_to_bits(weight.digits) + (shift << _MANTISSA_BITS))
