"""Reading and writing images a row at a time, whatever their type and layout.

Kernels compute on planes of float32 in scratch memory. A small converter, compiled for each type
and number of interleaved channels, moves a row between those planes and the user's array. It is
reached by its address, so one compiled kernel serves every type and layout.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from kernels_cpu.jit.compiling import inline
from kernels_cpu.rows.converters import Image, reader, writer
from kernels_cpu.runtime.records import call
from kernels_cpu.simd import Floats
from refimpl.backend import TYPE_RANGES, UNIT, Pixels, Range, opaque

_MOST_INTERLEAVED = 4  # More channels than this are converted one by one.

Shape = tuple[int, ...]
Fields = tuple[Any, ...]  # All of an `Image` but its address, which comes first.


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def reading(pixels: Pixels[np.ndarray]) -> Image:
    """An input, for `read_row`."""
    array = pixels.array
    fields = _input(array.dtype, array.shape, array.strides, *pixels[1:4])
    return Image(address(array), *fields)


def writing(
    pixels: Pixels[np.ndarray], clip: bool = False, alpha_from: np.ndarray | None = None
) -> Image:
    """A result, for `write_row`. Its alpha is on the scale of `alpha_from`, if that is given."""
    array = pixels.array
    alpha_type = array.dtype if alpha_from is None else alpha_from.dtype
    fields = _result(array.dtype, array.shape, array.strides, *pixels[1:3], clip, alpha_type)
    return Image(address(array), *fields)


def in_place(array: np.ndarray) -> Image:
    """For kernels that reach the pixels themselves, with no converter."""
    return Image(address(array), *_extents(array.shape, array.strides))


def is_interleaved(array: np.ndarray) -> bool:
    """Whether each row is one unbroken run of pixels."""
    return array.flags.c_contiguous or _is_interleaved(array.shape, array.strides, array.itemsize)


def restore_alpha(images: np.ndarray, out: np.ndarray, colours: int) -> None:
    """Copy float64 alpha, which is the only kind that the float32 planes would change."""
    if out.shape[3] > colours and images.dtype.char == out.dtype.char == "d":
        out[..., -1] = images[..., -1]


@inline
def row_address(images: Image, index: int, y: int) -> int:
    return images.address + index * images.image_stride + y * images.row_stride


@inline
def read_row(
    images: Image, index: int, y: int, left: int, count: int, planes: Floats, pitch: int
) -> int:
    """Fill planes `pitch` apart with `count` pixels, and return the fault if any is bad.

    Beyond the image, in any direction and at any distance, its edge is repeated.
    """
    row = row_address(images, index, min(max(y, 0), images.height - 1))
    left = min(max(left, 1 - count), images.width - 1)  # Further out, the pixels are the same.
    return call(images.converter, (images, row, left, count, planes, pitch))


@inline
def write_row(
    images: Image, index: int, y: int, left: int, count: int, planes: Floats, pitch: int
) -> None:
    call(images.converter, (images, row_address(images, index, y), left, count, planes, pitch))


def _extents(shape: Shape, strides: Shape) -> Fields:
    """The fields of an `Image` that follow its address."""
    return *strides, *shape[1:]


# The next two are cached to keep small calls quick.
@lru_cache(maxsize=256)
def _input(
    dtype: np.dtype, shape: Shape, strides: Shape, colours: int, limits: Range, fault: int
) -> Fields:
    return Image(0, *_extents(shape, strides))._replace(
        converter=reader(dtype.char, _group(dtype, shape, strides)),
        colours=colours,
        fault=0 if _cannot_leave(dtype, limits) else fault,
        low=limits[0],
        span=limits[1] - limits[0],
        inverse_span=1 / (limits[1] - limits[0]),
    )[1:]


@lru_cache(maxsize=256)
def _result(
    dtype: np.dtype,
    shape: Shape,
    strides: Shape,
    colours: int,
    limits: Range,
    clip: bool,
    alpha_type: np.dtype,
) -> Fields:
    return Image(0, *_extents(shape, strides))._replace(
        converter=writer(dtype.char, _group(dtype, shape, strides)),
        colours=colours,
        clip=clip and not _cannot_leave(dtype, limits),
        low=limits[0],
        span=limits[1] - limits[0],
        alpha_scale=opaque(dtype) / opaque(alpha_type),
    )[1:]


def _cannot_leave(dtype: np.dtype, limits: Range) -> bool:
    """Whether these are integers that use their type's whole range."""
    return dtype.kind in "ui" and limits == TYPE_RANGES.get(dtype, UNIT)


def _group(dtype: np.dtype, shape: Shape, strides: Shape) -> int:
    """How many channels are converted together."""
    channels = shape[3]
    together = channels <= _MOST_INTERLEAVED and _is_interleaved(shape, strides, dtype.itemsize)
    return channels if together else 1


def _is_interleaved(shape: Shape, strides: Shape, itemsize: int) -> bool:
    (_, _, width, channels), (_, _, pixel_stride, channel_stride) = shape, strides
    return (width == 1 or pixel_stride == channels * itemsize) and (
        channels == 1 or channel_stride == itemsize
    )
