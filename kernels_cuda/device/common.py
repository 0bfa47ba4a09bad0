"""Constants and small functions that the operators share."""

import numpy as np

from kernels_cuda.device.intrinsics import saturate, unfused_product, unfused_sum
from kernels_cuda.jit.language import Vector, device, float32
from refimpl import _luma

ZERO, HALF, ONE = float32(0), float32(0.5), float32(1)
FINITE = np.finfo(np.float32).max
NO_QUAD = (ZERO,) * 4
REC_601 = tuple(map(float32, _luma.REC_601))

clamp_unit = saturate  # NaN becomes 0, so that it is still a valid place in a table.


@device
def luma(colour: Vector, colours: int, weights: Vector) -> float:
    """The brightness that chooses a pixel's bin, to the last bit as the reference has it."""
    if colours == 1:
        return colour[0]
    red, green = unfused_product(colour[0], weights[0]), unfused_product(colour[1], weights[1])
    return unfused_sum(unfused_sum(red, green), unfused_product(colour[2], weights[2]))
