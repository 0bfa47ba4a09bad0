"""The compiled functions that move one row between an image and planes of float32.

Each is compiled for one type of pixel and one `group`, which is the number of interleaved channels
that it converts together. Kernels reach them through `pixels.py`.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, int64

from kernels_cpu.jit.compiling import compile_callback, inline
from kernels_cpu.runtime.records import compiled_type, reference
from kernels_cpu.simd import (
    LANES,
    STORAGE,
    Floats,
    Vector,
    absolute,
    bitcast,
    broadcast,
    convert,
    largest,
    load,
    load_lanes,
    load_pixels,
    maximum,
    minimum,
    narrow,
    pointer,
    store,
    store_pixels,
    unfused_product,
    uniform,
)
from refimpl.backend import colours_of

_ONE_AS_BITS = 0x3F800000


class Image(NamedTuple):
    """A batch of images, as a kernel sees it. Strides are in bytes."""

    address: int
    image_stride: int
    row_stride: int
    pixel_stride: int
    channel_stride: int
    height: int
    width: int
    channels: int
    converter: int = 0  # The address of a `reader` or a `writer`.
    # The first `colours` channels go between `low` to `low + span` in the image and 0 to 1 in the
    # planes. The others, such as alpha, are read as they are.
    colours: int = 0
    low: float = 0.0
    span: float = 1.0
    # For reading.
    inverse_span: float = 1.0
    fault: int = 0  # What to report for a bad value. With 0, nothing is checked.
    # For writing.
    clip: bool = False
    alpha_scale: float = 1.0


class _ToUnit(NamedTuple):
    """How one channel is read. A value is good if `|unit * weight - middle|` is at most 1."""

    low: float
    scale: float
    weight: float
    middle: float


class _FromUnit(NamedTuple):
    """How one channel is written."""

    low: float
    scale: float
    least: float  # The limits for clipping.
    most: float


@inline
def _way_in(image: Image, channel: int) -> _ToUnit:
    zero, one = float32(0), float32(1)
    if channel < image.colours:
        return _ToUnit(low=image.low, scale=image.inverse_span, weight=one, middle=float32(0.5))
    # Any finite alpha is good. Infinity times a weight of 0 is NaN, which is not.
    return _ToUnit(low=zero, scale=one, weight=zero, middle=zero)


@inline
def _way_out(image: Image, channel: int) -> _FromUnit:
    zero, endless = float32(0), float32(np.inf)
    if channel < image.colours:
        return _FromUnit(low=image.low, scale=image.span, least=zero, most=float32(1))
    return _FromUnit(low=zero, scale=image.alpha_scale, least=-endless, most=endless)


@inline
def _to_unit(raw: Vector, scaling: _ToUnit) -> tuple[Vector, Vector]:
    """The values for the planes, and a measure of them that is above 1 where they are bad.

    The measure is given as a float's bits. Compared as integers, NaN's are the largest of all, so
    a running maximum cannot lose it.
    """
    unit = unfused_product(raw - scaling.low, scaling.scale)
    return unit, bitcast(absolute(unit * scaling.weight - scaling.middle), int32)


@inline
def _from_unit(unit: Vector, scaling: _FromUnit, clip: bool) -> Vector:
    if clip:
        unit = minimum(scaling.most, maximum(scaling.least, unit))
    return unit * scaling.scale + scaling.low


@cache
def reader(kind: str, group: int) -> int:
    """The address of the reader for the NumPy type with the character code `kind`."""
    dtype, dense_stride = STORAGE[kind], group * STORAGE[kind].bitwidth // 8
    alpha = colours_of(group)

    def read(image: Image, row: int, left: int, count: int, planes: Floats, pitch: int) -> int:
        # The pixels from `start` to `stop` lie inside the image.
        start, stop = max(-left, 0), min(image.width - left, count)
        worst, fault = 0, image.fault
        if image.pixel_stride == dense_stride and stop - start >= LANES:
            worst_lanes = broadcast(0, int32, LANES)
            for first in range(0, image.channels, group):
                source = pointer(row + first * image.channel_stride + left * dense_stride, dtype)
                # Only the last channel of a group can differ from the first.
                colour, last = _way_in(image, first), _way_in(image, first + group - 1)
                for next_x in range(start, stop, LANES):
                    x = min(next_x, stop - LANES)
                    pixels = load_pixels(source + x * group, group)
                    for c in range(group):
                        unit, measure = _to_unit(pixels[c], last if c == alpha else colour)
                        store(planes + (first + c) * pitch + x, unit)
                        if fault:
                            worst_lanes = maximum(worst_lanes, measure)
            worst = largest(worst_lanes)
        else:
            for c in range(image.channels):
                scaling = _way_in(image, c)
                for x in range(start, stop):
                    place = row + c * image.channel_stride + (left + x) * image.pixel_stride
                    raw = convert(load_lanes(pointer(place, dtype), 1), float32)
                    single, single_measure = _to_unit(raw, scaling)
                    store(planes + c * pitch + x, single)
                    worst = max(worst, largest(single_measure))
        for c in range(image.channels):
            _repeat_edges(planes + c * pitch, start, stop, count)
        return fault if worst > _ONE_AS_BITS else 0

    return _compile(read, kind, group)


@inline
def _repeat_edges(plane: Floats, start: int, stop: int, count: int) -> None:
    for x in range(start):
        plane[x] = plane[start]
    for x in range(stop, count, LANES):
        store(plane + x, uniform(plane[stop - 1]))


@cache
def writer(kind: str, group: int) -> int:
    """The address of the writer for the NumPy type with the character code `kind`."""
    dtype, dense_stride = STORAGE[kind], group * STORAGE[kind].bitwidth // 8
    # Four planes are named below, and the compiler drops those that a smaller group leaves unused.
    second, third, fourth = (min(c, group - 1) for c in (1, 2, 3))

    def write(image: Image, row: int, left: int, count: int, planes: Floats, pitch: int) -> int:
        clip = image.clip != 0
        if image.pixel_stride == dense_stride and count >= LANES:
            for first in range(0, image.channels, group):
                target = pointer(row + first * image.channel_stride + left * dense_stride, dtype)
                colour, last = _way_out(image, first), _way_out(image, first + group - 1)
                green_or_alpha = last if group == 2 else colour
                for next_x in range(0, count, LANES):
                    x = min(next_x, count - LANES)
                    unit = planes + first * pitch + x
                    pixels = (
                        _from_unit(load(unit), colour, clip),
                        _from_unit(load(unit + second * pitch), green_or_alpha, clip),
                        _from_unit(load(unit + third * pitch), colour, clip),
                        _from_unit(load(unit + fourth * pitch), last, clip),
                    )
                    store_pixels(target + x * group, pixels[:group])
        else:
            for c in range(image.channels):
                scaling = _way_out(image, c)
                for x in range(count):
                    place = row + c * image.channel_stride + (left + x) * image.pixel_stride
                    value = _from_unit(load_lanes(planes + c * pitch + x, 1), scaling, clip)
                    store(pointer(place, dtype), narrow(value, dtype))
        return 0

    return _compile(write, kind, group)


def _compile(converter: Any, kind: str, group: int) -> int:
    signature = int64(reference(Image), int64, int64, int64, compiled_type(Floats), int64)
    return compile_callback(converter, signature, STORAGE[kind], group)
