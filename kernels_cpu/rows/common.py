"""Small steps that several operators take."""

from numba import int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.simd import (
    LANES,
    Floats,
    Pointer,
    Vector,
    convert,
    largest,
    load,
    maximum,
    minimum,
    store,
)
from kernels_cpu.simd import unfused_product as times

LANE_BITS = LANES.bit_length() - 1
Triple = tuple[Vector, Vector, Vector]


@inline
def load_three(planes: Floats, pitch: int) -> Triple:
    """A vector from each of three planes. With a pitch of 0, grey serves as all three colours."""
    return load(planes), load(planes + pitch), load(planes + 2 * pitch)


@inline
def luma(planes: Floats, pitch: int, colours: int, weights: tuple[float, float, float]) -> Vector:
    """Bit for bit the reference's, since bins depend on it."""
    first = load(planes)
    if colours < 3:
        return first
    red_and_green = times(first, weights[0]) + times(load(planes + pitch), weights[1])
    return red_and_green + times(load(planes + 2 * pitch), weights[2])


@inline
def clamp_unit(values: Vector) -> Vector:
    """NaN becomes 0, so whatever the pixels hold, an index made from the result is in bounds."""
    return minimum(maximum(values, 0), 1)


@inline
def span(least: Vector, most: Vector) -> tuple[int, int]:
    """The smallest lane of one vector and the largest of another, cut to whole numbers.

    Neighbouring pixels are mostly alike. So instead of looking up each pixel's bin, kernels visit
    the few bins that a block of pixels spans, with the pixels in the lanes.
    """
    return -largest(0 - convert(least, int32)), largest(convert(most, int32))


@routine
def clear(row: Pointer, count: int) -> None:
    for i in range(count):
        row[i] = 0


@routine
def copy(source: Pointer, destination: Pointer, count: int) -> None:
    for i in range(count):
        destination[i] = source[i]


@routine
def add_rows(first: Pointer, second: Pointer, out: Pointer, count: int) -> None:
    for i in range(0, count, LANES):
        store(out + i, load(first + i) + load(second + i))


@inline
def whole_vectors(count: int) -> int:
    """A count of elements, rounded up to a multiple of LANES."""
    return (count + LANES - 1) & -LANES
