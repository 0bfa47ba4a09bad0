"""Where a pixel lies among a grid's nodes: in fixed point, as float32 is too coarse far out."""

from typing import NamedTuple

from kernels_cuda.jit.language import Long, device, float32, int32, int64

FRACTION_BITS, _FLOAT_BITS = 36, 24  # Of a position, and as many of them as a float32 keeps.
_PER_UNIT = float32(2.0**-_FLOAT_BITS)


class Axis(NamedTuple):
    origin: Long  # The position of the image's first pixel, in cells.
    step: Long  # Cells per pixel.
    nodes: int


@device
def position(axis: Axis, pixel: int) -> tuple[int, float]:
    """The node before a pixel, and how far past it the pixel lies."""
    place = axis.origin + pixel * axis.step
    before = min(int32(place >> FRACTION_BITS), axis.nodes - 2)
    past = (place >> FRACTION_BITS - _FLOAT_BITS) - (int64(before) << _FLOAT_BITS)
    return before, float32(int32(past)) * _PER_UNIT
