"""Normalisation in one pass.

Threads take bands of pixels. If both arrays are interleaved, the pixels stay so: one shuffle makes
room for the zeros, and each lane has its channel's mean and gain. If both are planar, each plane is
done in turn. Other layouts go through scratch planes, a strip at a time.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32

from kernels_cpu.jit.compiling import routine
from kernels_cpu.rows.common import clear, load_three
from kernels_cpu.rows.pixels import (
    Image,
    in_place,
    is_interleaved,
    read_row,
    reading,
    row_address,
    write_row,
    writing,
)
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.tiles import STRIP_ALIGNMENT, Stage, Tile, round_up
from kernels_cpu.simd import (
    LANES,
    STORAGE,
    Floats,
    convert,
    load,
    load_padded,
    narrow,
    pointer,
    store,
)
from refimpl.backend import Call, Pixels
from refimpl.normalize import Normalization

_STRIP = 1024  # Four planes of this many floats stay in the first-level cache.
_MOST_CHANNELS = 4
_PITCH = padded(_STRIP)


class Triple(NamedTuple):
    red: float
    green: float
    blue: float


class Job(NamedTuple):
    image: Image
    out: Image
    mean: Triple
    gain: Triple
    input_scale: float


class Scratch(NamedTuple):
    # (4 channels, _PITCH), which is a padded strip. `_interleaved` keeps its means and gains here
    # instead, as (2, 4, LANES).
    planes: Floats


def run(settings: Normalization, call: Call[np.ndarray]) -> int:
    image, out = call.image.array, call.out.array
    if image.flags.c_contiguous and out.flags.c_contiguous:
        image, out = image.reshape(1, 1, -1, 3), out.reshape(1, 1, -1, out.shape[3])
    # The kernels use the same arithmetic, so that the layout does not change the result.
    kernel, fills_a_vector = _through_planes, image.shape[2] >= LANES
    if fills_a_vector and is_interleaved(image) and is_interleaved(out):
        kernel = _interleaved
    elif fills_a_vector and is_interleaved(image[..., :1]) and is_interleaved(out[..., :1]):
        kernel = _planar
    plan = _plan(kernel, image.shape[:3], image.dtype.char, out.dtype.char, out.shape[3])
    direct = kernel is not _through_planes
    mean, gain, input_scale = _terms(settings, image.dtype)
    job = Job(
        image=in_place(image) if direct else reading(Pixels(image)),
        out=in_place(out) if direct else writing(Pixels(out)),
        mean=mean,
        gain=gain,
        input_scale=input_scale,
    )
    return plan.run(job)


@lru_cache(maxsize=64)
def _terms(settings: Normalization, dtype: np.dtype) -> tuple[Triple, Triple, float]:
    gains = (1 / std for std in settings.std)
    return Triple(*settings.mean), Triple(*gains), settings.scale_of(dtype)


@lru_cache(maxsize=64)
def _plan(kernel: Any, size: tuple[int, ...], source: str, target: str, channels: int) -> Plan:
    images, height, width = size
    if kernel is _through_planes:
        stage = Stage(rows=height, columns=width, strip=_STRIP)
        return Plan(kernel, (), images, Scratch(planes=_MOST_CHANNELS * _PITCH), stage)
    constants = (STORAGE[source], STORAGE[target], channels)
    stage = Stage(rows=height, columns=width, strip=round_up(width, STRIP_ALIGNMENT))
    return Plan(kernel, constants, images, Scratch(planes=2 * _MOST_CHANNELS * LANES), stage)


@routine
def _interleaved(
    job: Job, scratch: Scratch, tile: Tile, source: Any, target: Any, channels: int
) -> int:
    # The pattern of the channels repeats every `channels` vectors.
    means, gains = scratch.planes, scratch.planes + _MOST_CHANNELS * LANES
    for lane in range(channels * LANES):
        channel = lane % channels
        means[lane] = job.mean[channel] if channel < 3 else -1  # So that 0 * gain is never -0.
        gains[lane] = job.gain[channel] if channel < 3 else 0
    # These stay in registers. With four channels, all vectors have the same pattern.
    mean, gain = load_three(means, LANES), load_three(gains, LANES)
    input_scale = job.input_scale
    for y in range(tile.top, tile.bottom):
        row = pointer(row_address(job.image, tile.image, y), source)
        out = pointer(row_address(job.out, tile.image, y), target)
        for next_x in range(tile.left, tile.right, LANES):
            x = min(next_x, tile.right - LANES)
            parts = load_padded(row + 3 * x, channels)
            for part in range(channels):
                turn = part if channels == 3 else 0
                values = (parts[part] * input_scale - mean[turn]) * gain[turn]
                store(out + channels * x + part * LANES, narrow(values, target))
    return 0


@routine
def _planar(job: Job, scratch: Scratch, tile: Tile, source: Any, target: Any, channels: int) -> int:
    for channel in range(channels):
        for y in range(tile.top, tile.bottom):
            start = row_address(job.out, tile.image, y) + channel * job.out.channel_stride
            out = pointer(start, target)
            if channel == 3:
                clear(out + tile.left, tile.right - tile.left)
                continue
            start = row_address(job.image, tile.image, y) + channel * job.image.channel_stride
            row, mean, gain = pointer(start, source), job.mean[channel], job.gain[channel]
            for next_x in range(tile.left, tile.right, LANES):
                x = min(next_x, tile.right - LANES)
                values = (convert(load(row + x), float32) * job.input_scale - mean) * gain
                store(out + x, narrow(values, target))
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
                centred = load(plane + x) * job.input_scale - job.mean[channel]
                store(plane + x, centred * job.gain[channel])
        write_row(job.out, tile.image, y, tile.left, count, scratch.planes, _PITCH)
    return 0
