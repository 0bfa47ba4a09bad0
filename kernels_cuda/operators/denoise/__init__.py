"""The denoiser: mix planes, find their blocks' means, shrink three times, and subtract the noise.

Planes are whole in scratch memory, with their halos, for a part of the stack at a time. In a pass,
each thread shrinks one 4×4 block in its registers and leaves what that loses in shared memory.
Each pixel then gathers from its 16 blocks, in an order that never changes.
"""

from typing import NamedTuple

import numpy as np

from kernels_cuda.device import copying
from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.borders import REFLECT, extend
from kernels_cuda.device.common import FINITE, HALF, ONE, ZERO, clamp_unit
from kernels_cuda.device.intrinsics import divide, magnitude, reciprocal, registers, shared_floats
from kernels_cuda.device.pixels import Image, check, describe, load, load_colour, locate, store
from kernels_cuda.jit.compiling import (
    Block,
    block_position,
    fixed,
    kernel,
    thread_index,
    thread_position,
    tiles,
)
from kernels_cuda.jit.language import Floats, Long, device, float32, step, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl import denoise
from refimpl.backend import Call, colours_of, require_room
from refimpl.denoise import COARSE, COARSE_REACH, HALO, PILOT, PLANES, RAMPS, REACH, WIENER
from refimpl.noise import BLOCK, TERMS, cosines, mixing

_ACROSS, _DOWN = 32, 16  # The threads of a pass. The first REACH along each side finish no pixel.
_THREADS = _ACROSS * _DOWN
_OUTER, _INNER = map(float32, cosines(BLOCK)[1, :2])
_PER_THRESHOLD = tuple(float32(1 / each) for each in denoise.THRESHOLDS)
_STARTS, _SLOPES, _RISES = (row * TERMS for row in (denoise.STARTS, denoise.SLOPES, denoise.RISES))


class _Job(NamedTuple):
    profiles: Floats  # (volumes, PLANES + planes, TERMS)
    mixing: Floats  # (planes, slices, colours)
    depth: int
    slices: int  # Of a window.
    planes: int  # Of a window.
    first: int  # Where in the stack this part's first window starts.
    rows: int  # These three are of a plane with its halo.
    columns: int
    area: Long
    # Each of these is (windows, planes, rows, columns). A block is known by its first pixel.
    mixed: Floats
    means: Floats
    blotches: Floats
    pilot: Floats
    noise: Floats


def run(settings: denoise.Denoising, call: Call[DeviceArray]) -> int:
    return plans.run(plan_denoise, settings, call)


def plan_denoise(plan: plans.Plan, settings: denoise.Denoising, call: Call[View]) -> None:
    assert call.companion is not None
    images, height, width, channels = call.image.array.shape
    depth, colours = images // call.companion.array.shape[0], colours_of(channels)
    slices, rows, columns = min(denoise.SLICES, depth), height + 2 * HALO, width + 2 * HALO
    planes, buffers = slices * colours, _Job._fields[-5:]
    image, out = describe(call.image), describe(call.out)
    mix = plan.table(mixing(slices, colours).astype(np.float32))
    size = 4 * len(buffers) * planes * rows * columns
    windows, what, fix = images - slices + 1, "the planes", "pass a Dask array to work in tiles"
    require_room(min(slices, windows) * size, what, fix)  # One slice lies in this many windows.
    for part in plan.batches(images, size, what, fix):
        # Windows that span two volumes are never used, but would be hard to leave out.
        first = max(part.start - slices + 1, 0)
        count = (min(part.stop, windows) - first) * planes
        job = _Job(
            profiles=call.companion.array,
            mixing=mix,
            depth=depth,
            slices=slices,
            planes=planes,
            first=first,
            rows=rows,
            columns=columns,
            area=rows * columns,
            **{name: plan.scratch((count, rows, columns)) for name in buffers},
        )
        plan.cover(_mix, (columns, rows, count), job, image)
        plan.cover(_find_means, (columns, rows, count), job)
        for kind, gap, border in ((COARSE, BLOCK, REACH), (PILOT, 1, REACH), (WIENER, 1, 0)):
            # The coarse pass has 4×4 times as many teams, each of which takes every fourth pixel.
            across = gap * tiles(width + 2 * border + REACH, gap * (_ACROSS - REACH))
            down = gap * tiles(height + 2 * border + REACH, gap * (_DOWN - REACH))
            blocks = across, down, count
            plan.launch(_shrink, blocks, job, fixed(kind), shared_bytes=4 * TERMS * _THREADS)
        plan.cover(_subtract, (width, height, part.stop - part.start), job, image, out, part.start)
    if (kept := 0 if settings.is_off else colours) < channels:
        copying.copy(plan, call.out.array[:, :, :, kept:], call.image.array[:, :, :, kept:])


@device
def _at(job: _Job, planes: Floats, index: int, y: int, x: int) -> Floats:
    return step(planes + index * job.area, y, job.columns) + x


@kernel(32, 8)
@cuda.jit
def _mix(first: Block, job: _Job, image: Image) -> None:
    x, y, index = thread_position(first)
    if x < job.columns and y < job.rows:
        (window, plane), total = divide(index, job.planes), ZERO
        row, column = (
            extend(y - HALO, image.height, REFLECT),
            extend(x - HALO, image.width, REFLECT),
        )
        for z in range(job.slices):
            pixel = locate(image, job.first + window + z, row, column)
            colour, weights = load_colour(image, pixel), job.mixing + plane * job.planes
            check(image, pixel, colour)
            for c in unrolled(image.colours):
                total += colour[c] * weights[z * image.colours + c]
        _at(job, job.mixed, index, y, x)[0] = total


@kernel(32, 8)
@cuda.jit
def _find_means(first: Block, job: _Job) -> None:
    (x, y, index), total = thread_position(first), ZERO
    if x < job.columns - REACH and y < job.rows - REACH:
        for i in unrolled(TERMS):
            total += _at(job, job.mixed, index, y + i // BLOCK, x + i % BLOCK)[0]
        _at(job, job.means, index, y, x)[0] = total * float32(1 / BLOCK)


@device
def _transform(job: _Job, corner: Floats, gap: int, terms: Floats) -> None:
    """Load a block whose pixels are `gap` apart, and transform its rows and then its columns."""
    for i in unrolled(TERMS):
        terms[i] = step(corner, i // BLOCK * gap, job.columns)[i % BLOCK * gap]
    for line in unrolled(2 * BLOCK):
        at, on = (terms + line * BLOCK, 1) if line < BLOCK else (terms + (line - BLOCK), BLOCK)
        a, b, c, d = at[0], at[on], at[2 * on], at[3 * on]
        ends, middle, outer, inner = a + d, b + c, a - d, b - c
        at[0], at[2 * on] = (ends + middle) * HALF, (ends - middle) * HALF
        at[on], at[3 * on] = outer * _OUTER + inner * _INNER, outer * _INNER - inner * _OUTER


@device
def _untransform(terms: Floats) -> None:
    for line in unrolled(2 * BLOCK):
        at, on = (terms + line * BLOCK, 1) if line < BLOCK else (terms + (line - BLOCK), BLOCK)
        a, b, c, d = at[0], at[on], at[2 * on], at[3 * on]
        ends, middle = (a + c) * HALF, (a - c) * HALF
        outer, inner = b * _OUTER + d * _INNER, b * _INNER - d * _OUTER
        at[0], at[3 * on] = ends + outer, ends - outer
        at[on], at[2 * on] = middle + inner, middle - inner


@device
def _lost(job: _Job, kind: int, index: int, y: int, x: int, terms: Floats) -> None:
    """What each pixel of the block at (y, x) loses."""
    (window, plane), pilot, factor = divide(index, job.planes), registers(TERMS), ONE
    volume = divide(job.first + window, job.depth)[0]
    profile = step(job.profiles, volume, (PLANES + job.planes) * TERMS)
    centre = COARSE_REACH // 2 if kind == COARSE else 0
    mean = _at(job, job.means, index - plane, y + centre, x + centre)[0]
    for i in unrolled(RAMPS):
        climbed = clamp_unit((mean - profile[_STARTS + i]) * profile[_SLOPES + i])
        factor += climbed * profile[_RISES + i]
    source, gap = (job.means, BLOCK) if kind == COARSE else (job.mixed, 1)
    _transform(job, _at(job, source, index, y, x), gap, terms)
    if kind == WIENER:
        _transform(job, _at(job, job.pilot, index, y, x), 1, pilot)
    for i in unrolled(TERMS):
        signal = (pilot[i] if kind == WIENER else terms[i]) * (factor * _PER_THRESHOLD[kind])
        ratio = signal * profile[(PLANES + plane) * TERMS + (0 if kind == COARSE else i)]
        power = ratio * ratio
        terms[i] *= reciprocal(ONE + (power if kind == WIENER else power * power * power * power))
    terms[0] = ZERO if kind == COARSE else _at(job, job.blotches, index, y, x)[0]
    _untransform(terms)


@kernel(_ACROSS, _DOWN)
@cuda.jit
def _shrink(first: Block, job: _Job, kind: int) -> None:
    (left, top, index), (i, j) = block_position(first), thread_index()
    gap = BLOCK if kind == COARSE else 1
    border = 0 if kind == COARSE else COARSE_REACH + (REACH if kind == WIENER else 0)
    x = border + (left // gap * (_ACROSS - REACH) + i) * gap + left % gap
    y = border + (top // gap * (_DOWN - REACH) + j) * gap + top % gap
    end = border + REACH + (COARSE_REACH if kind == COARSE else 0)
    is_inside, terms = x < job.columns - end and y < job.rows - end, registers(TERMS)
    own = shared_floats() + (j * _ACROSS + i)  # (TERMS, _DOWN, _ACROSS)
    if is_inside:
        _lost(job, kind, index, y, x, terms)
        for k in unrolled(TERMS):
            own[k * _THREADS] = terms[k]
    cuda.syncthreads()
    if is_inside and i >= REACH and j >= REACH:
        noise = ZERO
        for k in unrolled(TERMS):
            noise += own[k * _THREADS - k // BLOCK * _ACROSS - k % BLOCK] * float32(1 / TERMS)
        if kind == PILOT:
            _at(job, job.pilot, index, y, x)[0] = _at(job, job.mixed, index, y, x)[0] - noise
        elif kind == COARSE:
            _at(job, job.blotches, index, y, x)[0] = noise
        else:  # A wild value must spoil no neighbour.
            _at(job, job.noise, index, y, x)[0] = noise if magnitude(noise) <= FINITE else ZERO


@kernel(32, 8)
@cuda.jit
def _subtract(first: Block, job: _Job, image: Image, out: Image, start: int) -> None:
    x, y, n = thread_position(first)
    if x < image.width and y < image.height:
        n += start
        z = divide(n, job.depth)[1]
        # These are the places that the slice has in the windows that hold it.
        least, stop = max(z + job.slices - job.depth, 0), min(z + 1, job.slices)
        for c in unrolled(image.colours):
            noise = ZERO
            for place in range(least, stop):
                for plane in range(job.planes):
                    index = (n - place - job.first) * job.planes + plane
                    weight = job.mixing[plane * job.planes + place * image.colours + c]
                    noise += weight * _at(job, job.noise, index, y + HALO, x + HALO)[0]
            value = load(image, locate(image, n, y, x), c) - noise / float32(stop - least)
            store(out, locate(out, n, y, x), c, value)
