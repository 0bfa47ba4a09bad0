"""Reading rows that come with weights. A pixel of weight 0 is a hole, and may hold anything."""

from numba import float32, int32

from kernels_cpu.jit.compiling import routine
from kernels_cpu.rows.pixels import Image
from kernels_cpu.simd import (
    LANES,
    Floats,
    absolute,
    convert,
    iota,
    largest,
    load,
    maximum,
    store,
    uniform,
    where_equal,
    where_less,
)


@routine
def check_weights(weights: Image, row: Floats, count: int) -> int:
    """The fault if any of a row's weights is negative. Reading them has checked the rest."""
    negative = uniform(0)
    for x in range(0, count if weights.fault else 0, LANES):
        in_row = where_less(convert(iota(), float32), count - x, load(row + x), 0)
        negative = maximum(where_less(in_row, 0, 1, 0), negative)
    return weights.fault if largest(convert(negative, int32)) else 0


@routine
def clear_holes(
    image: Image, planes: Floats, pitch: int, weights: Floats, count: int, fault: int
) -> int:
    """Set a row's holes to zero. Return the fault from reading it, unless holes were the cause."""
    bad = uniform(0)
    for channel in range(image.channels):
        plane = planes + channel * pitch
        for x in range(0, count, LANES):
            store(plane + x, where_equal(load(weights + x), 0, 0, load(plane + x)))
        # This is the converters' rule. Infinity times 0 is NaN, which fails it.
        scale, middle = (1.0, 0.5) if channel < image.colours else (0.0, 0.0)
        for x in range(0, count if fault else 0, LANES):
            in_row = where_less(convert(iota(), float32), count - x, load(plane + x), 0)
            measure = absolute(in_row * scale - middle)
            bad = where_less(measure, 1, bad, where_equal(measure, 1, bad, 1))
    return fault if largest(convert(bad, int32)) else 0
