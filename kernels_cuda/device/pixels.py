"""Images as kernels see them: any type and any strides, read and written as float32.

There are two ways in. `load`, `store` and `load_colour` take one pixel. `read_pixels` and
`write_pixels` take a run of adjacent pixels with wide accesses, to and from registers, where each
pixel has `SLOTS` places: its one or three colours, and alpha in the last.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernels_cuda.device.common import FINITE, HALF, clamp_unit
from kernels_cuda.device.elements import (
    FLOAT64,
    KINDS,
    access_size,
    copy_bits,
    from_raw,
    is_whole,
    load_raw,
    load_run,
    size_of,
    store_raw,
    store_run,
    to_raw,
)
from kernels_cuda.device.intrinsics import int_registers, magnitude, unfused_product, unfused_sum
from kernels_cuda.jit.compiling import fixed
from kernels_cuda.jit.language import Bytes, Floats, Ints, Long, Vector, device, unrolled
from kernels_cuda.runtime.plans import flag_of
from kernels_cuda.runtime.views import View
from refimpl.backend import TYPE_RANGES, UNIT, Pixels, colours_of, opaque

SLOTS = 4
ALPHA = SLOTS - 1
MAX_GROUP = 4
_GROUP_SLOTS = MAX_GROUP * SLOTS


class Image(NamedTuple):
    """A stack of images. Strides are in bytes."""

    address: Bytes
    height: int
    width: int
    channels: int
    colours: int  # If there are more channels than colours, the last is alpha.
    image_stride: Long
    row_stride: Long
    column_stride: Long
    channel_stride: Long
    kind: int
    group: int  # How many adjacent pixels move together. It divides the width.
    is_interleaved: bool  # Whether a group's channels move together too.
    opaque: float  # The alpha of this type that hides what is behind it.
    is_shifted: bool  # Whether `low` is not 0,
    is_scaled: bool  # and whether `span` is not 1.
    low: float
    span: float
    scale: float  # 1 / span
    reach: float  # How far from the middle of the range, in spans, a good colour may lie.
    is_checked: bool
    flag: Ints  # Where to report a bad value.


def describe(pixels: Pixels[View], run: int = 1) -> Image:
    """The record that kernels take, for one that reads or writes `run` pixels at a time.

    The type and the colours are always constants of the kernel. The layout is one only if it
    allows wide accesses; all other layouts share one variant.
    """
    array, (low, high) = pixels.array, pixels.limits
    images, height, width, channels = array.shape
    image_stride, row_stride, column_stride, channel_stride = array.strides
    colours, is_interleaved = pixels.colours or colours_of(channels), array.is_packed(2)
    group = _widest_group(array, min(run, MAX_GROUP), is_interleaved)
    if group > 1:
        channels, column_stride = fixed(channels), fixed(column_stride)
        channel_stride = fixed(array.dtype.itemsize) if is_interleaved else channel_stride
    is_checked = bool(pixels.fault) and _may_be_bad(pixels)
    return Image(
        address=array.address,
        height=height,
        width=width,
        channels=channels,
        colours=fixed(colours) if colours in (1, 3) else colours,
        image_stride=image_stride if images > 1 else 0,  # One image serves a whole batch.
        row_stride=row_stride,
        column_stride=column_stride,
        channel_stride=channel_stride,
        kind=fixed(KINDS[array.dtype]),
        group=fixed(group),
        is_interleaved=fixed(is_interleaved and group > 1),
        opaque=opaque(array.dtype),
        is_shifted=fixed(low != 0),
        is_scaled=fixed(high - low != 1),
        low=low,
        span=high - low,
        scale=1 / (high - low),
        reach=1.0 if pixels.colours else float(FINITE),
        is_checked=fixed(is_checked),
        flag=flag_of(pixels.fault) if is_checked else None,
    )


def select(pixels: Pixels[View], images: slice) -> Pixels[View]:
    """Part of a batch. A single image serves every part."""
    return pixels if pixels.array.shape[0] == 1 else pixels._replace(array=pixels.array[images])


def channel_groups(pixels: Pixels[View]) -> Iterator[tuple[int, Pixels[View]]]:
    """Any number of channels as views of three or of one, each with its first channel's number."""
    in_threes, start = pixels.colours - pixels.colours % 3, 0
    while start < pixels.array.shape[3]:
        count = 3 if start < in_threes else 1
        colours, limits = (count, pixels.limits) if start < pixels.colours else (0, UNIT)
        array = pixels.array[:, :, :, start : start + count]
        yield start, pixels._replace(array=array, colours=colours, limits=limits)
        start += count


def _widest_group(array: View, group: int, is_interleaved: bool) -> int:
    _, _, width, channels = array.shape
    size, is_planar = array.dtype.itemsize, array.strides[2] == array.dtype.itemsize
    if channels > SLOTS or array.dtype == np.float64 or not (is_interleaved or is_planar):
        return 1
    pixel, axes = (channels * size, (0, 1)) if is_interleaved else (size, (0, 1, 3))
    while group > 1:
        if width % group == 0 and array.is_aligned(access_size.py_func(group * pixel), axes):
            break
        group //= 2
    return group


def _may_be_bad(pixels: Pixels[View]) -> bool:
    """Integers are good if the range is their type's, or if they are unsigned and have none."""
    dtype = pixels.array.dtype
    if not pixels.colours:
        return dtype.kind != "u"
    return dtype.kind == "f" or pixels.limits != TYPE_RANGES[dtype]


# One pixel


@device
def locate(image: Image, n: int, y: int, x: int) -> Bytes:
    return image.address + (n * image.image_stride + y * image.row_stride + x * image.column_stride)


@device
def load(image: Image, pixel: Bytes, channel: int) -> float:
    """One element, unscaled."""
    return from_raw(image.kind, load_raw(image.kind, pixel + channel * image.channel_stride))


@device
def store(out: Image, pixel: Bytes, channel: int, value: float) -> None:
    """One element, unscaled. Integers round and saturate."""
    store_raw(out.kind, pixel + channel * out.channel_stride, to_raw(out.kind, value))


@device
def to_unit(image: Image, value: float) -> float:
    if image.is_shifted:
        value = unfused_sum(value, -image.low)
    return unfused_product(value, image.scale) if image.is_scaled else value


@device
def from_unit(out: Image, value: float, clip: bool) -> float:
    if clip:
        value = clamp_unit(value)
    return value * out.span + out.low if out.is_shifted or out.is_scaled else value


@device
def load_colour(image: Image, pixel: Bytes) -> Vector:
    """Red, green and blue in 0..1. Grey gives the same value three times."""
    red = to_unit(image, load(image, pixel, 0))
    if image.colours == 1:
        return red, red, red
    return red, to_unit(image, load(image, pixel, 1)), to_unit(image, load(image, pixel, 2))


@device
def is_good(image: Image, value: float) -> bool:
    """Whether a colour, scaled to 0..1, is finite and not far out of range."""
    return magnitude(value - HALF) <= image.reach


@device
def report_unless(image: Image, good: bool) -> None:
    if image.is_checked and not good:
        image.flag[0] = 1


@device
def check(image: Image, pixel: Bytes, colour: Vector) -> None:
    """Report the image's fault if a colour or the pixel's alpha is bad."""
    if image.is_checked:
        good = is_good(image, colour[0]) & is_good(image, colour[1]) & is_good(image, colour[2])
        if image.channels > image.colours:
            good &= magnitude(load(image, pixel, image.colours)) <= FINITE
        report_unless(image, good)


# Runs of pixels. `count` is a constant that the image's group divides, and `x` is a multiple of it.


@device
def read_pixels(image: Image, n: int, y: int, x: int, count: int, pixels: Floats) -> None:
    """Unscaled. Pixels past the right edge repeat the row's last group."""
    raw, group = int_registers(_GROUP_SLOTS), image.group
    for turn in unrolled(count // group):
        start = locate(image, n, y, min(x + turn * group, image.width - group))
        if image.is_interleaved:
            load_run(image.kind, start, group * image.channels, raw)
        for channel in unrolled(image.colours + 1):
            if channel < image.colours or image.channels > image.colours:
                if not image.is_interleaved:
                    load_run(image.kind, start + channel * image.channel_stride, group, raw)
                for i in unrolled(group):
                    value = raw[i * image.channels + channel if image.is_interleaved else i]
                    slot = channel if channel < image.colours else ALPHA
                    pixels[(turn * group + i) * SLOTS + slot] = from_raw(image.kind, value)


@device
def write_pixels(out: Image, n: int, y: int, x: int, count: int, pixels: Floats) -> None:
    """The inverse of `read_pixels`. Pixels past the right edge are left out."""
    raw, group = int_registers(_GROUP_SLOTS), out.group
    for turn in unrolled(count // group):
        start, is_inside = locate(out, n, y, x + turn * group), x + turn * group < out.width
        for channel in unrolled(out.colours + 1):
            if channel < out.colours or out.channels > out.colours:
                for i in unrolled(group):
                    slot = channel if channel < out.colours else ALPHA
                    value = to_raw(out.kind, pixels[(turn * group + i) * SLOTS + slot])
                    raw[i * out.channels + channel if out.is_interleaved else i] = value
                if is_inside and not out.is_interleaved:
                    store_run(out.kind, start + channel * out.channel_stride, group, raw)
        if is_inside and out.is_interleaved:
            store_run(out.kind, start, group * out.channels, raw)


@device
def write_keeping_alpha(
    image: Image, out: Image, n: int, y: int, x: int, count: int, pixels: Floats
) -> None:
    """`write_pixels`, where alpha was read from `image`. It keeps its share of its type's range."""
    if image.kind != out.kind:
        for i in unrolled(count):
            pixels[i * SLOTS + ALPHA] = pixels[i * SLOTS + ALPHA] * out.opaque / image.opaque
    write_pixels(out, n, y, x, count, pixels)
    if image.kind == out.kind == FLOAT64 and out.channels > out.colours:  # Registers lose bits.
        for each in range(x, min(x + count, out.width)):
            to = locate(out, n, y, each) + out.colours * out.channel_stride
            source = locate(image, n, y, each) + image.colours * image.channel_stride
            copy_bits(size_of(FLOAT64), to, source)


@device
def colour_at(image: Image, pixels: Floats, i: int) -> Vector:
    """As `load_colour`, for pixel `i` of a run."""
    red = to_unit(image, pixels[i * SLOTS])
    if image.colours == 1:
        return red, red, red
    return red, to_unit(image, pixels[i * SLOTS + 1]), to_unit(image, pixels[i * SLOTS + 2])


@device
def set_colour(out: Image, pixels: Floats, i: int, colour: Vector, clip: bool) -> None:
    """The inverse of `colour_at`."""
    for channel in unrolled(out.colours):
        pixels[i * SLOTS + channel] = from_unit(out, colour[channel], clip)


@device
def check_pixels(image: Image, pixels: Floats, count: int) -> None:
    """As `check`, for pixels as they were read."""
    if image.is_checked:
        good = True
        for i in unrolled(count):
            red, green, blue = colour_at(image, pixels, i)
            good &= is_good(image, red) & is_good(image, green) & is_good(image, blue)
            if image.channels > image.colours and not is_whole(image.kind):
                good &= magnitude(pixels[i * SLOTS + ALPHA]) <= FINITE
        report_unless(image, good)
