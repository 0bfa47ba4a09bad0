"""Normalisation, in one pass.

Packed arrays are flat runs of elements, cut into tiles. A block loads its tile four elements at a
time, with adjacent threads on adjacent memory, and stores it the same way. Between the two the
tile rests in shared memory, as three channels going in and four coming out do not line up. Other
layouts, and the pixels after the last whole tile, take one thread for each pixel.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

from kernels_cuda._arrays import DeviceArray
from kernels_cuda._intrinsics import (
    divide,
    gather,
    gather_quads,
    scatter,
    shared_floats,
    store_vector,
)
from kernels_cuda._launch import Block, Vector, block_position, kernel, thread_position
from kernels_cuda._pixels import ZERO, Image, describe, locate
from kernels_cuda._toolkit import cuda, device
from refimpl.backend import Call, Fault

if TYPE_CHECKING:
    from lumagrid._operators.normalize import Normalization

_THREADS = 256
_TILE_PIXELS = 4 * _THREADS  # Three quads of input for each thread.
_tile_memory = shared_floats(3 * _TILE_PIXELS)


class _Scaling(NamedTuple):
    input_scale: float
    red_mean: float
    green_mean: float
    blue_mean: float
    red_gain: float
    green_gain: float
    blue_gain: float


def run(settings: "Normalization", call: Call[DeviceArray]) -> int:
    image, out, gains = call.image.array, call.out.array, (1 / each for each in settings.std)
    scaling = _Scaling(settings.scale_of(image.dtype), *settings.mean, *gains)
    if image.has_aligned_quads() and out.has_aligned_quads():
        pixels = math.prod(image.shape[:3])
        image, out = image.reshape((1, 1, pixels, 3)), out.reshape((1, 1, pixels, out.shape[3]))
        whole, rest = divmod(pixels, _TILE_PIXELS)
        if whole:
            _by_tile.launch(out.stream, (whole, 1, 1), describe(image), describe(out), scaling)
        if not rest:
            return Fault.NONE
        image, out = image[:, :, -rest:], out[:, :, -rest:]
    images, height, width, _ = image.shape
    _by_pixel.cover(out.stream, (width, height, images), describe(image), describe(out), scaling)
    return Fault.NONE


@device
def _normalize(value: float, channel: int, scaling: _Scaling) -> float:
    mean, gain = scaling.red_mean, scaling.red_gain
    if channel == 1:
        mean, gain = scaling.green_mean, scaling.green_gain
    elif channel == 2:
        mean, gain = scaling.blue_mean, scaling.blue_gain
    return (value * scaling.input_scale - mean) * gain


@device
def _normalize_quad(values: Vector, quad: int, scaling: _Scaling) -> Vector:
    """Quad number q starts at element 4q, and so in channel q mod 3."""
    channel = divide(quad, 3)[1]
    return (
        _normalize(values[0], channel, scaling),
        _normalize(values[1], 0 if channel == 2 else channel + 1, scaling),
        _normalize(values[2], 2 if channel == 0 else channel - 1, scaling),
        _normalize(values[3], channel, scaling),
    )


@kernel(_THREADS)
def _by_tile(first: Block, image: Image, out: Image, scaling: _Scaling) -> None:
    tile, thread = _tile_memory(), cuda.threadIdx.x
    first_pixel = block_position(first)[0] * _TILE_PIXELS
    start = locate(image, 0, 0, first_pixel) + 4 * thread * image.channel_stride
    step = 4 * _THREADS * image.channel_stride
    values = gather_quads(image.kind, (start, start + step, start + 2 * step))
    second, third = thread + _THREADS, thread + 2 * _THREADS
    store_vector(tile, thread, _normalize_quad(values[0:4], thread, scaling))
    store_vector(tile, second, _normalize_quad(values[4:8], second, scaling))
    store_vector(tile, third, _normalize_quad(values[8:12], third, scaling))
    cuda.syncthreads()

    padded = out.channels == 4
    for turn in range(out.channels):
        quad = thread + turn * _THREADS
        at = quad * (3 if padded else 4)
        result = tile[at], tile[at + 1], tile[at + 2], ZERO if padded else tile[at + 3]
        address = locate(out, 0, 0, first_pixel) + 4 * quad * out.channel_stride
        scatter(out.kind, (address,), result)


@kernel(_THREADS)
def _by_pixel(first: Block, image: Image, out: Image, scaling: _Scaling) -> None:
    x, y, n = thread_position(first)
    if x >= image.width:
        return
    pixel, step = locate(image, n, y, x), image.channel_stride
    red, green, blue = gather(image.kind, (pixel, pixel + step, pixel + 2 * step))
    colour = (
        _normalize(red, 0, scaling),
        _normalize(green, 1, scaling),
        _normalize(blue, 2, scaling),
    )
    result, step = locate(out, n, y, x), out.channel_stride
    scatter(out.kind, (result, result + step, result + 2 * step), colour)
    if out.channels == 4:
        scatter(out.kind, (result + 3 * step,), (ZERO,))
