"""Normalisation, in one pass.

Packed arrays are flat runs of elements, cut into tiles. A block loads its tile four elements at a
time, with adjacent threads on adjacent memory, and stores it the same way. Between the two the
tile rests in shared memory, as three channels going in and four coming out do not line up. In other
layouts, and after the last whole tile, a thread takes a run of pixels.
"""

import math
from typing import NamedTuple

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.common import ZERO
from kernels_cuda.device.elements import from_raw, load_run, size_of, store_run, to_raw
from kernels_cuda.device.intrinsics import (
    divide,
    int_registers,
    registers,
    shared_floats,
    store_vector,
)
from kernels_cuda.device.pixels import (
    ALPHA,
    MAX_GROUP,
    SLOTS,
    Image,
    describe,
    read_pixels,
    write_pixels,
)
from kernels_cuda.jit.compiling import (
    Block,
    block_position,
    fixed,
    kernel,
    thread_index,
    thread_position,
    tiles,
)
from kernels_cuda.jit.language import Vector, device, step, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import WIDEST_ACCESS, View
from refimpl.backend import Call, Pixels
from refimpl.normalize import Normalization

_THREADS = 256
_COLOURS, _QUAD = 3, 4
_TILE_PIXELS = _QUAD * _THREADS  # Three quads of input for each thread.
_THREAD_ELEMENTS = _COLOURS * _QUAD
_RUN_SLOTS = MAX_GROUP * SLOTS


class _Colours(NamedTuple):
    red: float
    green: float
    blue: float


class _Job(NamedTuple):
    image: Image
    out: Image
    input_scale: float
    means: _Colours
    gains: _Colours


def run(settings: Normalization, call: Call[DeviceArray]) -> int:
    return plans.run(plan_normalize, settings, call)


def plan_normalize(plan: plans.Plan, settings: Normalization, call: Call[View]) -> None:
    def job(image: View, out: View, run: int) -> _Job:
        return _Job(
            image=describe(Pixels(image), run),
            out=describe(Pixels(out), run),
            input_scale=settings.scale_of(image.dtype),
            means=_Colours._make(settings.mean),
            gains=_Colours._make(1 / each for each in settings.std),
        )

    image, out, longest = call.image.array, call.out.array, MAX_GROUP
    if _has_aligned_quads(image) and _has_aligned_quads(out):
        pixels, channels = math.prod(image.shape[:3]), out.shape[3]
        image, out = image.reshape((1, 1, pixels, _COLOURS)), out.reshape((1, 1, pixels, channels))
        whole, rest = divmod(pixels, _TILE_PIXELS)
        tile = job(image[:, :, :_TILE_PIXELS], out[:, :, :_TILE_PIXELS], 1)
        tile_bytes = 4 * _COLOURS * _TILE_PIXELS
        plan.launch(_by_tile, (whole, 1, 1), tile, fixed(channels), shared_bytes=tile_bytes)
        image, out, longest = image[:, :, pixels - rest :], out[:, :, pixels - rest :], 1
    images, height, width, _ = image.shape
    runs = job(image, out, longest)
    count = max(runs.image.group, runs.out.group)
    plan.cover(_by_run, (tiles(width, count), height, images), runs, fixed(int(count)))


def _has_aligned_quads(array: View) -> bool:
    quad_bytes = min(_QUAD * array.dtype.itemsize, WIDEST_ACCESS)
    return array.is_packed() and array.is_aligned(quad_bytes, ())


@device
def _normalize(job: _Job, value: float, mean: float, gain: float) -> float:
    return (value * job.input_scale - mean) * gain


@device
def _rotated(colours: _Colours, first: int) -> Vector:
    """The three numbers in their order, from that of this channel on."""
    red, green, blue = colours
    if first == 0:
        return red, green, blue
    return (green, blue, red) if first == 1 else (blue, red, green)


@kernel(_THREADS)
@cuda.jit
def _by_tile(first: Block, job: _Job, channels: int) -> None:
    block, thread = block_position(first)[0], thread_index()[0]
    tile, raw = shared_floats(), int_registers(_THREAD_ELEMENTS)
    quad_bytes = _QUAD * size_of(job.image.kind)
    source = step(job.image.address, block, _COLOURS * _THREADS * quad_bytes) + thread * quad_bytes
    for turn in unrolled(_COLOURS):
        load_run(job.image.kind, source + turn * _THREADS * quad_bytes, _QUAD, raw + turn * _QUAD)
    # Quad number q starts at element 4q, and so in channel q mod 3.
    channel, quad = divide(thread, _COLOURS)[1], registers(_QUAD)
    means, gains = _rotated(job.means, channel), _rotated(job.gains, channel)
    for turn in unrolled(_COLOURS):
        for i in unrolled(_QUAD):
            value = from_raw(job.image.kind, raw[turn * _QUAD + i])
            on = (turn * _THREADS + i) % _COLOURS
            quad[i] = _normalize(job, value, means[on], gains[on])
        store_vector(tile, thread + turn * _THREADS, (quad[0], quad[1], quad[2], quad[3]))
    cuda.syncthreads()

    quad_bytes, taken = _QUAD * size_of(job.out.kind), _COLOURS if channels == _QUAD else _QUAD
    result = step(job.out.address, block, channels * _THREADS * quad_bytes) + thread * quad_bytes
    for turn in unrolled(channels):
        values = tile + (thread + turn * _THREADS) * taken
        for i in unrolled(_QUAD):
            raw[i] = to_raw(job.out.kind, values[i] if i < taken else ZERO)
        store_run(job.out.kind, result + turn * _THREADS * quad_bytes, _QUAD, raw)


@kernel(_THREADS)
@cuda.jit
def _by_run(first: Block, job: _Job, count: int) -> None:
    (thread, y, n), pixels = thread_position(first), registers(_RUN_SLOTS)
    if thread * count < job.image.width:
        read_pixels(job.image, n, y, thread * count, count, pixels)
        for i in unrolled(count):
            pixel = pixels + i * SLOTS
            for channel in unrolled(_COLOURS):
                mean, gain = job.means[channel], job.gains[channel]
                pixel[channel] = _normalize(job, pixel[channel], mean, gain)
            pixel[ALPHA] = ZERO
        write_pixels(job.out, n, y, thread * count, count, pixels)
