"""Reading and writing images a row at a time, whatever their type and layout.

Kernels compute on planes of float32 in scratch memory. A small converter, compiled for each type
and number of interleaved channels, moves a row between those planes and the user's array. It is
reached by address, so one compiled kernel serves every type and layout.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, int64

from kernels_cpu.compiling import compile_callback, inline
from kernels_cpu.records import call, compiled_type
from kernels_cpu.simd import (
    LANES,
    STORAGE,
    Floats,
    Vector,
    absolute,
    bitcast,
    convert,
    largest,
    load,
    load_lanes,
    load_pixels,
    maximum,
    minimum,
    narrow,
    pointer,
    prefetch,
    splat,
    store,
    store_pixels,
    unfused_product,
)
from refimpl.backend import TYPE_RANGES, Pixels, colours_of, opaque

_ONE_AS_BITS = 0x3F800000


class Rows(NamedTuple):
    """A batch of images, as a kernel sees it. Strides are in bytes."""

    address: int
    image_stride: int
    row_stride: int
    pixel_stride: int
    channel_stride: int
    height: int
    width: int
    channels: int
    converter: int
    colours: int  # These first channels go between the range and 0..1. The rest are alpha.
    careful: int  # The fault to report for a bad value that is read, or whether to clip on writing.
    low: float
    scale: float
    alpha_scale: float


def address(array: np.ndarray) -> int:
    return int(array.ctypes.data)


def reading(pixels: Pixels[np.ndarray]) -> Rows:
    images, (low, high) = pixels.array, pixels.limits
    fault = 0 if _cannot_leave_range(pixels) else pixels.fault
    converter = _reader(images.dtype.char, _group(images))
    layout = (address(images), *images.strides, *images.shape[1:])
    return Rows._make((*layout, converter, pixels.colours, fault, low, 1 / (high - low), 1.0))


def writing(
    pixels: Pixels[np.ndarray], clip: bool = False, alpha_from: np.ndarray | None = None
) -> Rows:
    images, (low, high) = pixels.array, pixels.limits
    alpha = 1.0 if alpha_from is None else opaque(images.dtype) / opaque(alpha_from.dtype)
    clip = clip and not _cannot_leave_range(pixels)
    converter = _writer(images.dtype.char, _group(images))
    layout = (address(images), *images.strides, *images.shape[1:])
    return Rows._make((*layout, converter, pixels.colours, clip, low, high - low, alpha))


def _cannot_leave_range(pixels: Pixels[np.ndarray]) -> bool:
    """Whether they are integers that use their type's whole range."""
    dtype = pixels.array.dtype
    return dtype.kind in "ui" and pixels.limits == TYPE_RANGES[dtype]


def in_place(images: np.ndarray) -> Rows:
    """For kernels that reach the pixels themselves."""
    layout = (address(images), *images.strides, *images.shape[1:])
    return Rows._make((*layout, 0, 0, False, 0.0, 1.0, 1.0))


def is_interleaved(images: np.ndarray) -> bool:
    """Whether each row is one unbroken run of pixels."""
    _, _, width, channels = images.shape
    _, _, pixel_stride, channel_stride = images.strides
    return (width == 1 or pixel_stride == channels * images.itemsize) and (
        channels == 1 or channel_stride == images.itemsize
    )


def restore_alpha(images: np.ndarray, out: np.ndarray, colours: int) -> None:
    """Alpha passes through the float32 planes unchanged, unless it is float64."""
    if out.shape[3] > colours and images.dtype.char == out.dtype.char == "d":
        out[..., -1] = images[..., -1]


@inline
def row_address(rows: Rows, image: int, y: int) -> int:
    return rows.address + image * rows.image_stride + y * rows.row_stride


@inline
def read_row(
    rows: Rows, image: int, y: int, left: int, count: int, planes: Floats, pitch: int
) -> int:
    """Fill planes `pitch` apart with `count` pixels, and return the fault if any is bad.

    The edge is repeated beyond the image, but some of the columns must lie inside it.
    """
    row = row_address(rows, image, min(max(y, 0), rows.height - 1))
    return call(rows.converter, (rows, row, left, count, planes, pitch))


@inline
def write_row(
    rows: Rows, image: int, y: int, left: int, count: int, planes: Floats, pitch: int
) -> None:
    call(rows.converter, (rows, row_address(rows, image, y), left, count, planes, pitch))


class Upcoming(NamedTuple):
    """Part of a row that will soon be read or written."""

    address: int
    row_stride: int
    pixel_stride: int
    third: int  # From one third of a vector of pixels to the next, or from plane to plane.


@inline
def upcoming(rows: Rows, image: int, y: int, left: int) -> Upcoming:
    start = row_address(rows, image, y) + left * rows.pixel_stride
    planar = rows.channels > 1 and rows.channel_stride > rows.pixel_stride
    third = rows.channel_stride if planar else LANES * rows.pixel_stride // 3
    return Upcoming(start, rows.row_stride, rows.pixel_stride, third)


@inline
def fetch(row: Upcoming, x: int, colours: int, y: int = 0) -> None:
    """Start to fetch a vector of pixels, which need not exist.

    A converter does too little arithmetic to hide the wait for memory, so each kernel calls this
    from its busiest loop.
    """
    place = row.address + y * row.row_stride + x * row.pixel_stride
    prefetch(place)
    if colours > 1:
        prefetch(place + row.third)
        prefetch(place + 2 * row.third)


def _group(images: np.ndarray) -> int:
    """How many channels are converted together."""
    channels: int = images.shape[3]
    return channels if 1 < channels <= 4 and is_interleaved(images) else 1


def _compile(converter: Any, kind: str, group: int) -> int:
    signature = int64(compiled_type(Rows), int64, int64, int64, compiled_type(Floats), int64)
    return compile_callback(converter, signature, STORAGE[kind], group)


class _Scaling(NamedTuple):
    """How one channel goes between the user's array and the planes."""

    low: float
    scale: float
    # Reading: |unit * first - second| must be at most 1. Writing: the limits for clipping.
    first: float
    second: float


@inline
def _reading(rows: Rows, channel: int) -> _Scaling:
    if channel < rows.colours:
        return _Scaling(rows.low, rows.scale, float32(1), float32(0.5))
    return _Scaling(float32(0), float32(1), float32(0), float32(0))  # Infinity times 0 is NaN.


@inline
def _writing(rows: Rows, channel: int) -> _Scaling:
    if channel < rows.colours:
        return _Scaling(rows.low, rows.scale, float32(0), float32(1))
    return _Scaling(float32(0), rows.alpha_scale, float32(-np.inf), float32(np.inf))


@inline
def _to_unit(raw: Vector, scaling: _Scaling) -> tuple[Vector, Vector]:
    """The values for the planes, and a measure of them that is above 1 where they are bad.

    The measure is a float's bits, so that an integer maximum keeps NaN too.
    """
    unit = unfused_product(raw - scaling.low, scaling.scale)
    return unit, bitcast(absolute(unit * scaling.first - scaling.second), int32)


@inline
def _from_unit(unit: Vector, scaling: _Scaling, clip: bool) -> Vector:
    if clip:
        unit = minimum(scaling.second, maximum(scaling.first, unit))
    return unit * scaling.scale + scaling.low


@cache
def _reader(kind: str, group: int) -> int:
    dtype, dense_stride = STORAGE[kind], group * STORAGE[kind].bitwidth // 8
    alpha = colours_of(group)

    def read(rows: Rows, row: int, left: int, count: int, planes: Floats, pitch: int) -> int:
        start, stop = max(-left, 0), min(rows.width - left, count)
        worst = 0
        if rows.pixel_stride == dense_stride and stop - start >= LANES:
            worst_lanes = splat(0, int32, LANES)
            for first in range(0, rows.channels, group):
                source = pointer(row + first * rows.channel_stride + left * dense_stride, dtype)
                # Only the last channel of a group can differ from the first.
                colour, last = _reading(rows, first), _reading(rows, first + group - 1)
                for next_x in range(start, stop, LANES):
                    x = min(next_x, stop - LANES)
                    pixels = load_pixels(source + x * group, group)
                    for c in range(group):
                        unit, measure = _to_unit(pixels[c], last if c == alpha else colour)
                        store(planes + (first + c) * pitch + x, unit)
                        if rows.careful:
                            worst_lanes = maximum(worst_lanes, measure)
            worst = largest(worst_lanes)
        else:
            for c in range(rows.channels):
                scaling = _reading(rows, c)
                for x in range(start, stop):
                    place = row + c * rows.channel_stride + (left + x) * rows.pixel_stride
                    raw = convert(load_lanes(pointer(place, dtype), 1), float32)
                    single, single_measure = _to_unit(raw, scaling)
                    store(planes + c * pitch + x, single)
                    worst = max(worst, largest(single_measure))
        for c in range(rows.channels):
            _repeat_edges(planes + c * pitch, start, stop, count)
        return rows.careful if worst > _ONE_AS_BITS else 0

    return _compile(read, kind, group)


@inline
def _repeat_edges(plane: Floats, start: int, stop: int, count: int) -> None:
    for x in range(start):
        plane[x] = plane[start]
    for x in range(stop, count, LANES):
        store(plane + x, splat(plane[stop - 1], float32, LANES))


@cache
def _writer(kind: str, group: int) -> int:
    dtype, dense_stride = STORAGE[kind], group * STORAGE[kind].bitwidth // 8
    # Four planes are named below, and the compiler drops those that a smaller group leaves unused.
    second, third, fourth = (min(c, group - 1) for c in (1, 2, 3))

    def write(rows: Rows, row: int, left: int, count: int, planes: Floats, pitch: int) -> int:
        clip = rows.careful != 0
        if rows.pixel_stride == dense_stride and count >= LANES:
            for first in range(0, rows.channels, group):
                target = pointer(row + first * rows.channel_stride + left * dense_stride, dtype)
                colour, last = _writing(rows, first), _writing(rows, first + group - 1)
                for next_x in range(0, count, LANES):
                    x = min(next_x, count - LANES)
                    unit = planes + first * pitch + x
                    pixels = (
                        _from_unit(load(unit), colour, clip),
                        _from_unit(
                            load(unit + second * pitch), last if group == 2 else colour, clip
                        ),
                        _from_unit(load(unit + third * pitch), colour, clip),
                        _from_unit(load(unit + fourth * pitch), last, clip),
                    )
                    store_pixels(target + x * group, pixels[:group])
        else:
            for c in range(rows.channels):
                scaling = _writing(rows, c)
                for x in range(count):
                    place = row + c * rows.channel_stride + (left + x) * rows.pixel_stride
                    value = _from_unit(load_lanes(planes + c * pitch + x, 1), scaling, clip)
                    store(pointer(place, dtype), narrow(value, dtype))
        return 0

    return _compile(write, kind, group)
