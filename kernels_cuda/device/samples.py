"""Reading single pixels of any number of channels, for operators that weigh many neighbours."""

import numpy as np

from kernels_cuda.device.common import FINITE, ONE, ZERO
from kernels_cuda.device.pixels import (
    Image,
    describe,
    is_good,
    load,
    locate,
    report_unless,
    to_unit,
)
from kernels_cuda.jit.language import Bytes, device
from kernels_cuda.runtime.views import View
from refimpl.backend import Pixels

NOTHING = np.float32(-np.inf)  # The exponent of no weight.


def describe_any(pixels: Pixels[View]) -> Image:
    """Reading is the lesser part of these kernels, so one variant serves every type."""
    image = describe(pixels)
    return image._replace(kind=int(image.kind), colours=int(image.colours))


@device
def read(image: Image, pixel: Bytes, channel: int) -> float:
    """One element on the scale of 0..1, or as it is if the image has no range."""
    return to_unit(image, load(image, pixel, channel))


@device
def read_checked(image: Image, pixel: Bytes, channel: int) -> float:
    value = read(image, pixel, channel)
    report_unless(image, is_good(image, value))
    return value


@device
def read_weight(weights: Image, weighted: bool, n: int, y: int, x: int) -> float:
    if not weighted:
        return ONE
    weight = load(weights, locate(weights, n, y, x), 0)
    report_unless(weights, ZERO <= weight <= FINITE)
    return weight
