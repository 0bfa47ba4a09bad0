"""Normalisation in one pass.

Threads take whole pixels. When both arrays are interleaved, a vector of pixels goes from the
input's type to the output's in registers. Other layouts go through planes, a strip at a time.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32

from kernels_cpu.common import clear
from kernels_cpu.compiling import inline, routine
from kernels_cpu.rows import (
    Rows,
    in_place,
    is_interleaved,
    read_row,
    reading,
    row_address,
    write_row,
    writing,
)
from kernels_cpu.runtime import Plan, padded
from kernels_cpu.simd import (
    LANES,
    STORAGE,
    Floats,
    Vector,
    load,
    load_pixels,
    pointer,
    splat,
    store,
    store_pixels,
)
from kernels_cpu.tiles import Stage, Tile, round_up

_STRIP = 1024  # Four planes of this many floats stay in the first-level cache.
_PITCH = padded(_STRIP)


class Triple(NamedTuple):
    red: float
    green: float
    blue: float


class Job(NamedTuple):
    image: Rows
    out: Rows
    mean: Triple
    gain: Triple
    input_scale: float


class Scratch(NamedTuple):
    planes: Floats


def normalize(
    image: np.ndarray,
    out: np.ndarray,
    input_scale: float,
    mean: tuple[float, ...],
    std: tuple[float, ...],
) -> None:
    if image.flags.c_contiguous and out.flags.c_contiguous:
        image, out = image.reshape(1, 1, -1, 3), out.reshape(1, 1, -1, out.shape[3])
    # Both kernels use the same arithmetic, so that the layout does not change the result.
    if image.shape[2] >= LANES and is_interleaved(image) and is_interleaved(out):
        plan = _plan(image.shape, (image.dtype.char, out.dtype.char, out.shape[3]))
        rows = in_place(image), in_place(out)
    else:
        plan = _plan(image.shape, None)
        rows = reading(image), writing(out)
    plan.run(Job(*rows, Triple(*mean), Triple(1 / std[0], 1 / std[1], 1 / std[2]), input_scale))


@lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], direct: tuple[str, str, int] | None) -> Plan:
    images, height, width, _ = shape
    if direct is None:
        return Plan(_through_planes, (), images, Scratch(4 * _PITCH), Stage(height, width, _STRIP))
    source, target, channels = direct
    constants = (STORAGE[source], STORAGE[target], channels)
    return Plan(_direct, constants, images, Scratch(0), Stage(height, width, round_up(width, 16)))


@inline
def _normalized(job: Job, channel: int, values: Vector) -> Vector:
    return (values * job.input_scale - job.mean[channel]) * job.gain[channel]


@routine
def _direct(job: Job, scratch: Scratch, tile: Tile, source: Any, target: Any, channels: int) -> int:
    zeros = splat(0, float32, LANES)
    for y in range(tile.top, tile.bottom):
        row = pointer(row_address(job.image, tile.image, y), source)
        out = pointer(row_address(job.out, tile.image, y), target)
        for next_x in range(tile.left, tile.right, LANES):
            x = min(next_x, tile.right - LANES)
            red, green, blue = load_pixels(row + 3 * x, 3)
            pixels = _normalized(job, 0, red), _normalized(job, 1, green), _normalized(job, 2, blue)
            if channels == 4:
                store_pixels(out + 4 * x, (pixels[0], pixels[1], pixels[2], zeros))
            else:
                store_pixels(out + 3 * x, pixels)
    return 0


@routine
def _through_planes(job: Job, scratch: Scratch, tile: Tile) -> int:
    count = tile.right - tile.left
    clear(scratch.planes + 3 * _PITCH, count)
    for y in range(tile.top, tile.bottom):
        read_row(job.image, tile.image, y, tile.left, count, scratch.planes, _PITCH)
        for channel in range(3):
            plane = scratch.planes + channel * _PITCH
            for x in range(0, count, LANES):
                store(plane + x, _normalized(job, channel, load(plane + x)))
        write_row(job.out, tile.image, y, tile.left, count, scratch.planes, _PITCH)
    return 0
