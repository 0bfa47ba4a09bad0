"""What the stages of the bilateral filter share: its bins, and their place in the grid.

A bin is one vector: a channel and the count, or three channels and the count. Kernels hold both as
a quad whose last number is the count, and the compiler drops the two that grey does not use.
The grid is [row][bin][column], so that threads along x read adjacent memory.
"""

from typing import NamedTuple

from kernels_cuda.device.common import ONE, REC_601, ZERO, clamp_unit, luma
from kernels_cuda.device.intrinsics import (
    add_scaled,
    load_pair,
    load_quad,
    store_vector,
    unfused_product,
)
from kernels_cuda.device.pixels import Image
from kernels_cuda.jit.language import Floats, Vector, device, float32
from refimpl import bilateral

TAPS = tuple(map(float32, bilateral.TAPS))
MARGIN = len(TAPS) // 2


class Bins(NamedTuple):
    cell: int
    depth: int
    per_unit: float
    lanes: int  # The numbers in a bin: 2 or 4.


@device
def depth_of(guide: Image, colour: Vector, bins: Bins) -> float:
    """Where a pixel lies along the grid's axis of brightness."""
    return unfused_product(clamp_unit(luma(colour, guide.colours, REC_601)), bins.per_unit)


@device
def load_bin(nodes: Floats, index: int, bins: Bins) -> Vector:
    if bins.lanes == 2:
        value, count = load_pair(nodes, index)
        return value, ZERO, ZERO, count
    return load_quad(nodes, index)


@device
def store_bin(nodes: Floats, index: int, bins: Bins, sums: Vector) -> None:
    if bins.lanes == 2:
        store_vector(nodes, index, (sums[0], sums[3]))
    else:
        store_vector(nodes, index, sums)


@device
def blur_bins(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector) -> Vector:
    """Five neighbours along any axis, weighed by `TAPS`, whose ends are 1."""
    ends_and_middle = add_scaled(add_scaled(a, e, ONE), c, TAPS[2])
    return add_scaled(ends_and_middle, add_scaled(b, d, ONE), TAPS[1])
