"""The box blur of any size: one pass sums along the rows, and a second down the columns.

Along a line, a team of threads makes a segment of results, a short run each. A segment is no longer
than the window, so its windows all have the same middle (van Herk, 1992):

    elements   |-- heads --|------ middle ------|-- tails --|
    result i        |== heads from i, middle, tails before i ==|

Each thread loads its own heads and tails and a share of the middle, and the team trades their sums
through shared memory. Nothing is ever subtracted, so no error builds up and NaN does not spread.
Whole repeats of the border are counted, not visited, so a huge window costs no more than the image.

A sum is a `Long`: exact for integers, and for floats the bits of a float32.
"""

import math
from typing import NamedTuple

import numpy as np

from kernels_cuda.device.borders import MODES, NEAREST, extend, period_of
from kernels_cuda.device.elements import KINDS, UINT16, is_whole, load_raw, store_raw
from kernels_cuda.device.intrinsics import (
    as_ints,
    as_longs,
    bits_to_float,
    divide,
    float_to_bits,
    long_registers,
    nearest_int,
    shared_floats,
    store_vector,
)
from kernels_cuda.device.pixels import Image, describe, locate
from kernels_cuda.jit.compiling import Block, block_position, fixed, kernel, thread_index, tiles
from kernels_cuda.jit.language import Bytes, Long, Longs, device, float32, int32, int64, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime.plans import Plan
from kernels_cuda.runtime.views import View
from refimpl.backend import Pixels

_THREADS = 256
_QUAD, _LONGEST_RUN = 4, 8
# A team's work on the middle falls as it grows, and its trading rises. These bound its size.
_USUAL_TEAM, _LARGEST_TEAM = 16, 64
_SHARED_BYTES = 2 * _THREADS * np.dtype(np.int64).itemsize
_UINT16_BIAS = 2**15  # Taken off each pixel, so that a row's sum fits in 32 bits.


class _Job(NamedTuple):
    source: Image  # In both passes, a line runs along the width.
    destination: Image
    kind: int  # Of the image.
    lines: int
    segments: int  # In each line.
    team: int
    run: int
    size: int  # Of the window, less the repeats.
    shift: int  # From a result back to the first element of its window.
    mode: int
    period: int
    repeats: int  # How many whole periods the window has lost on each side.
    shrink: float  # A power of two that keeps sums of floats from overflowing.
    to_mean: float
    area: Long


def plan_wide(plan: Plan, image: View, out: View, size: int, mode: str) -> None:
    (images, height, _, channels), width = image.shape, out.shape[2]
    shape = height, channels, tiles(width, _run_for(size, width)) * _run_for(size, width)
    fix = "pass a Dask array to work in tiles"
    for part in plan.batches(images, 4 * math.prod(shape), "the sums", fix):
        # Each channel has rows of its own, so that a thread's results are adjacent.
        rows = plan.scratch((part.stop - part.start, *shape)).transpose((0, 1, 3, 2))[:, :, :width]
        across = _job(image[part], rows, image.dtype, size, mode)
        teams = _THREADS // across.team
        blocks = tiles(across.lines * across.segments, teams), 1, rows.shape[0]
        plan.launch(
            _blur_x, blocks, across, threads=(across.team, teams), shared_bytes=_SHARED_BYTES
        )

        columns, result = (each.transpose((0, 2, 1, 3)) for each in (rows, out[part]))
        down = _job(columns, result, image.dtype, size, mode)
        teams = _THREADS // down.team
        blocks = tiles(down.lines * down.segments, teams), 1, rows.shape[0]
        plan.launch(_blur_y, blocks, down, threads=(teams, down.team), shared_bytes=_SHARED_BYTES)


def _run_for(size: int, results: int) -> int:
    return _LONGEST_RUN if min(size, results) >= _LONGEST_RUN else _QUAD


def _job(source: View, destination: View, dtype: np.dtype, size: int, mode: str) -> _Job:
    (_, lines, extent, channels), results = source.shape, destination.shape[2]
    run, period = _run_for(size, results), period_of.py_func(extent, MODES[mode])
    # What is left of a window must hold a run. Only past the whole line is the edge all there is.
    least = max(run, extent) if MODES[mode] == NEAREST else run
    repeats = max(size // 2 - least, 0) // period
    left = size - 2 * repeats * period
    largest = min(max(math.isqrt(left), _USUAL_TEAM), _LARGEST_TEAM)
    team, shrink = min(left // run, tiles(results, run), largest), 0.5 ** size.bit_length()
    return _Job(
        source=describe(Pixels(source))._replace(colours=0),
        destination=describe(Pixels(destination))._replace(colours=0),
        kind=fixed(KINDS[dtype]),
        lines=lines * channels,
        segments=tiles(results, team * run),
        team=team,
        run=fixed(run),
        size=left,
        shift=0 if mode == "valid" else left // 2,
        mode=MODES[mode],
        period=period,
        repeats=repeats,
        shrink=shrink,
        to_mean=1 / (shrink * size) if dtype.kind == "f" else 1 / size**2,
        area=size**2,
    )


@device
def _add(job: _Job, a: Long, b: Long) -> Long:
    if is_whole(job.kind):
        return int64(a) + b
    return int64(float_to_bits(bits_to_float(a) + bits_to_float(b)))


@device
def _scale(job: _Job, total: Long, factor: float) -> Long:
    """For floats."""
    return int64(float_to_bits(bits_to_float(total) * factor))


@device
def _term(job: _Job, line: Bytes, index: int) -> Long:
    raw = int64(load_raw(job.source.kind, line + index * job.source.column_stride))
    if not is_whole(job.kind):
        return _scale(job, raw, job.shrink)
    return raw - _UINT16_BIAS if job.source.kind == UINT16 else raw


@device
def _load(job: _Job, line: Bytes, start: int, terms: Longs) -> None:
    """A run of terms. Only one that crosses the border pays for it."""
    if start >= 0 and start + job.run <= job.source.width:
        for i in unrolled(job.run):
            terms[i] = _term(job, line, start + i)
    else:
        for i in unrolled(job.run):
            terms[i] = _term(job, line, extend(start + i, job.source.width, job.mode))


@device
def _sum_share(job: _Job, line: Bytes, start: int, count: int, member: int) -> Long:
    """This thread's share of the sum of some terms."""
    terms, total = long_registers(_LONGEST_RUN), int64(0)
    for done in range(member * job.run, count, job.team * job.run):
        _load(job, line, start + done, terms)
        subtotal = int64(0)
        for i in unrolled(job.run):
            if done + i < count:
                subtotal = _add(job, subtotal, terms[i])
        total = _add(job, total, subtotal)
    return total


@device
def _sum_middle(job: _Job, line: Bytes, start: int, member: int) -> Long:
    length = job.team * job.run
    middle = _sum_share(job, line, start + length, job.size - length, member)
    if job.repeats:
        both = int64(0)
        for side in range(int32(2)):
            beyond = job.source.width if side else -job.period
            both = _add(job, both, _sum_share(job, line, beyond, job.period, member))
        if is_whole(job.kind):
            return _add(job, middle, both * job.repeats)
        return _add(job, middle, _scale(job, both, float32(job.repeats)))
    return middle


@device
def _sum_windows(
    job: _Job, line: Bytes, segment: int, member: int, trade: Longs, pitch: int, sums: Longs
) -> None:
    """The sums for this thread's run. The team's places in `trade` are `pitch` apart."""
    start, tails = segment * job.team * job.run - job.shift, long_registers(_LONGEST_RUN)
    _load(job, line, start + member * job.run, sums)
    _load(job, line, start + member * job.run + job.size, tails)
    middle = _sum_middle(job, line, start, member)
    for i in unrolled(job.run - 1):  # Heads become suffix sums, and tails prefix sums.
        back = job.run - 2 - i
        sums[back] = _add(job, sums[back], sums[back + 1])
        tails[i + 1] = _add(job, tails[i + 1], tails[i])

    trade[member * pitch] = _add(job, middle, sums[0])  # For the members before this one,
    trade[member * pitch + _THREADS] = _add(job, middle, tails[job.run - 1])  # and those after it.
    cuda.syncthreads()
    for other in range(job.team):
        if other != member:
            middle = _add(job, middle, trade[other * pitch + (_THREADS if other < member else 0)])

    for i in unrolled(job.run):
        sums[i] = _add(job, sums[i], _add(job, middle, tails[i - 1]) if i else middle)


@device
def _line(image: Image, n: int, line: int) -> Bytes:
    y, channel = divide(line, image.channels)
    return locate(image, n, y, 0) + channel * image.channel_stride


@device
def _row_sum(job: _Job, total: Long) -> int:
    """What is kept between the passes: the sum of integers, or the mean of floats."""
    return int32(total if is_whole(job.kind) else _scale(job, total, job.to_mean))


@device
def _mean(job: _Job, total: Long) -> int:
    if not is_whole(job.kind):
        return _row_sum(job, total)
    mean = nearest_int(float32(total) * job.to_mean)  # At most one off, which the rest shows.
    twice_the_rest = 2 * (total - mean * job.area)
    mean += int32(twice_the_rest > job.area) - int32(twice_the_rest < -job.area)
    return mean + _UINT16_BIAS if job.kind == UINT16 else mean


@kernel(_THREADS)
@cuda.jit
def _blur_x(first: Block, job: _Job) -> None:
    (block, _, n), (member, team) = block_position(first), thread_index()
    line, segment = divide(block * cuda.blockDim.y + team, job.segments)
    # A team past the last line repeats it, as it has to reach the barrier.
    source, sums = _line(job.source, n, min(line, job.lines - 1)), long_registers(_LONGEST_RUN)
    _sum_windows(job, source, segment, member, as_longs(shared_floats()) + team * job.team, 1, sums)
    x = (segment * job.team + member) * job.run
    if line < job.lines and x < job.destination.width:
        row = as_ints(_line(job.destination, n, line)) + x
        for quad in unrolled(job.run // _QUAD):
            a, b, c, d = sums[4 * quad], sums[4 * quad + 1], sums[4 * quad + 2], sums[4 * quad + 3]
            kept = _row_sum(job, a), _row_sum(job, b), _row_sum(job, c), _row_sum(job, d)
            store_vector(row, quad, kept)


@kernel(_THREADS)
@cuda.jit
def _blur_y(first: Block, job: _Job) -> None:
    (block, _, n), (team, member) = block_position(first), thread_index()
    teams, sums = int32(cuda.blockDim.x), long_registers(_LONGEST_RUN)
    segment, line = divide(block * teams + team, job.lines)
    source, trade = _line(job.source, n, line), as_longs(shared_floats()) + team
    _sum_windows(job, source, segment, member, trade, teams, sums)
    out, top = job.destination, (segment * job.team + member) * job.run
    column = _line(out, n, line)
    for i in unrolled(job.run):
        if top + i < out.width:
            store_raw(out.kind, column + (top + i) * out.column_stride, _mean(job, sums[i]))
