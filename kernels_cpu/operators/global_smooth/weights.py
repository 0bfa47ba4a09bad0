"""Weights that cannot underflow: a float32 for the digits, and an int32 for the power of 2.

Each edge that a weight crosses shrinks it by up to 2¹⁰⁰, and a wide hole has hundreds of edges.
"""

from typing import NamedTuple

from numba import float32, int32

from kernels_cpu.jit.compiling import inline
from kernels_cpu.simd import (
    Floats,
    Vector,
    bitcast,
    convert,
    load,
    maximum,
    store,
    uniform,
    where_equal,
    where_less,
)
from refimpl.global_smooth import NEGLIGIBLE, NO_WEIGHT

_MANTISSA_BITS, _BIAS = 23, 127


class Weight(NamedTuple):
    digits: Vector  # At least 1, and not much more.
    power: Vector


@inline
def as_weight(floats: Vector) -> Weight:
    """No float is subnormal, since the executor rescales such weights."""
    power = convert(where_equal(floats, 0, NO_WEIGHT, 0), int32)
    return scaled(Weight(uniform(1), power), floats)


@inline
def scaled(weight: Weight, factor: Vector) -> Weight:
    bits = bitcast(weight.digits * factor, int32)
    shift = (bits >> _MANTISSA_BITS) - _BIAS
    digits = bitcast(bits - (shift << _MANTISSA_BITS), float32)
    return Weight(digits, maximum(weight.power + shift, NO_WEIGHT))


@inline
def add(own: Weight, other: Weight) -> tuple[Weight, Vector]:
    """The sum, and the lighter one's share of it, which is negative if that is `own`."""
    power = maximum(own.power, other.power)
    mine, theirs = _digits_at(own, power), _digits_at(other, power)
    digits = mine + theirs
    return Weight(digits, power), where_less(mine, theirs, 0 - mine, theirs) / digits


@inline
def _digits_at(weight: Weight, power: Vector) -> Vector:
    shift = maximum(weight.power - power, NEGLIGIBLE)
    return bitcast(bitcast(weight.digits, int32) + (shift << _MANTISSA_BITS), float32)


@inline
def load_weight(place: Floats, plane: int) -> Weight:
    """The power's bits lie one plane after the digits, and are moved about as floats are."""
    return Weight(load(place), bitcast(load(place + plane), int32))


@inline
def store_weight(place: Floats, plane: int, weight: Weight) -> None:
    store(place, weight.digits)
    store(place + plane, bitcast(weight.power, float32))
