"""Images as kernels see them: any pixel type and any strides, read and written as float32."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kernels_cuda import _intrinsics
from kernels_cuda._intrinsics import (
    copy_bits,
    exact_product,
    exact_sum,
    gather,
    larger,
    magnitude,
    scatter,
    smaller,
)
from kernels_cuda._launch import Vector
from kernels_cuda._toolkit import device, float32

if TYPE_CHECKING:
    from kernels_cuda._arrays import DeviceArray

Range = tuple[float, float]

UNIT: Range = (0.0, 1.0)
ZERO, HALF, ONE = float32(0), float32(0.5), float32(1)
FINITE = np.finfo(np.float32).max
REC_601 = (float32(0.299), float32(0.587), float32(0.114))
FLOAT32 = _intrinsics.FLOAT32

# NumPy's character: (kind, white)
_TYPES = {
    "B": (_intrinsics.UINT8, 255.0),
    "H": (_intrinsics.UINT16, 65535.0),
    "e": (_intrinsics.FLOAT16, 1.0),
    "f": (_intrinsics.FLOAT32, 1.0),
    "d": (_intrinsics.FLOAT64, 1.0),
}


class Image(NamedTuple):
    """A stack of images. Strides are in bytes."""

    address: int
    height: int
    width: int
    channels: int
    image_stride: int
    row_stride: int
    column_stride: int
    channel_stride: int
    kind: int
    opaque: float  # The alpha of this type that hides what is behind it.
    low: float
    span: float
    scale: float  # 1 / span
    reach: float  # How far from the middle of the range, in spans, a good colour may lie.
    flag: int  # The address at which to report bad values, or 0 to skip the check.


def describe(array: "DeviceArray", limits: Range = UNIT, flag: int = 0, reach: float = 1) -> Image:
    """The view of an (N, H, W, C) array that kernels take. It does not keep the array alive."""
    low, span = limits[0], limits[1] - limits[0]
    layout = (array.address, *array.shape[1:], *array.strides)
    return Image._make((*layout, *_TYPES[array.dtype.char], low, span, 1 / span, reach, flag))


@device
def clamp(index: int, lowest: int, highest: int) -> int:
    return min(max(index, lowest), highest)


@device
def clamp_unit(value: float) -> float:
    """NaN becomes 0, so that it is still a valid place in a table."""
    return smaller(larger(value, ZERO), ONE)


@device
def locate(image: Image, n: int, y: int, x: int) -> int:
    """The address of a pixel."""
    return image.address + n * image.image_stride + y * image.row_stride + x * image.column_stride


@device
def load(image: Image, address: int) -> float:
    """One element, unscaled."""
    return gather(image.kind, (address,))[0]


@device
def to_unit(image: Image, value: float) -> float:
    return exact_product(exact_sum(value, -image.low), image.scale)


@device
def load_colour(image: Image, pixel: int) -> Vector:
    """Red, green and blue in 0..1. Grey gives the same value three times."""
    step = image.channel_stride if image.channels >= 3 else 0
    red, green, blue = gather(image.kind, (pixel, pixel + step, pixel + 2 * step))
    return to_unit(image, red), to_unit(image, green), to_unit(image, blue)


@device
def luma(image: Image, colour: Vector, weights: Vector) -> float:
    """The brightness that chooses a pixel's bin, to the last bit as the reference has it."""
    if image.channels < 3:
        return colour[0]
    red_green = exact_sum(
        exact_product(colour[0], weights[0]), exact_product(colour[1], weights[1])
    )
    return exact_sum(red_green, exact_product(colour[2], weights[2]))


@device
def report_unless(image: Image, good: bool) -> None:
    if image.flag and not good:
        scatter(FLOAT32, (image.flag,), (ONE,))


@device
def check(image: Image, pixel: int, colour: Vector) -> None:
    """Raise the image's flag if a colour is far out of range, or if any channel is not finite."""
    if image.flag:
        good = True
        for value in colour:
            good &= magnitude(value - HALF) <= image.reach
        if image.channels == 2 or image.channels == 4:
            alpha = load(image, pixel + (image.channels - 1) * image.channel_stride)
            good &= magnitude(alpha) <= FINITE
        report_unless(image, good)


@device
def from_unit(image: Image, value: float, clip: bool) -> float:
    return (clamp_unit(value) if clip else value) * image.span + image.low


@device
def store_colour(out: Image, pixel: int, colour: Vector, clip: bool) -> None:
    """The inverse of `load_colour`."""
    red, step = from_unit(out, colour[0], clip), out.channel_stride
    if out.channels < 3:
        scatter(out.kind, (pixel,), (red,))
    else:
        values = red, from_unit(out, colour[1], clip), from_unit(out, colour[2], clip)
        scatter(out.kind, (pixel, pixel + step, pixel + 2 * step), values)


@device
def pass_alpha(image: Image, pixel: int, out: Image, result: int, colours: int) -> None:
    """Alpha keeps its share of its type's range, and every bit if the type stays."""
    if out.channels > colours:
        source = pixel + (image.channels - 1) * image.channel_stride
        destination = result + colours * out.channel_stride
        if image.kind == out.kind:
            copy_bits(out.kind, destination, source)
        else:
            scatter(out.kind, (destination,), (load(image, source) * out.opaque / image.opaque,))
