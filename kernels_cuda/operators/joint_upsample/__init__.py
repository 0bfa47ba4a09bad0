"""Joint bilateral upsampling, in two kernels.

The first finds the guide's mean colour and variance under each small pixel: a thread for each, or a
warp if they cover much. The second has a thread for each large pixel. It keeps the weights of its
four near neighbours in registers for all channels, and goes to the far ones only beside holes.
Positions come from tables, which the reference's own arithmetic fills.
"""

from typing import NamedTuple

import numpy as np

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.common import HALF, ONE, ZERO
from kernels_cuda.device.intrinsics import WARP, divide, larger, reciprocal, registers, warp_sum
from kernels_cuda.device.pixels import Image, load, locate, select, store
from kernels_cuda.device.samples import describe_any, read, read_checked, read_weight
from kernels_cuda.jit.compiling import Block, block_position, fixed, kernel, thread_index
from kernels_cuda.jit.language import Floats, Ints, device, float32, int32, int64, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.backend import Call
from refimpl.joint_upsample import DISTRUST, FAR, FAR_SHARE, NEAR, Axis, JointUpsample

_ACROSS, _DOWN = WARP, 8
_RGB = 3
_NEAR_SIDE, _NEAR_COUNT = 2 * NEAR, (2 * NEAR) ** 2
_AREA_FOR_A_WARP = 128  # Large pixels under a small one.
_DISTRUST, _FAR_SHARE = float32(DISTRUST), float32(FAR_SHARE)


class _Axis(NamedTuple):
    """Tables of the reference's `Axis`."""

    before: Ints
    fraction: Floats
    first: Ints
    stop: Ints


class _Job(NamedTuple):
    guide: Image
    small: Image
    weights: Image
    out: Image
    weighted: bool
    is_rgb: bool
    rows: _Axis
    columns: _Axis
    means: Floats  # For each small pixel: its part of the distance, and then its colour.
    strictness: float


class _Pixel(NamedTuple):
    """A large pixel among the small ones."""

    n: int
    y: int
    x: int
    row: int
    column: int
    down: float
    across: float
    colour: Floats  # In registers, if the guide is RGB.


def run(settings: JointUpsample, call: Call[DeviceArray]) -> int:
    return plans.run(plan_upsample, settings, call)


def plan_upsample(plan: plans.Plan, settings: JointUpsample, call: Call[View]) -> None:
    assert call.companion is not None
    (images, height, width, colours), window = call.image.array.shape, call.window
    _, rows, columns, _ = call.companion.array.shape
    down = _tables(plan, Axis(rows, window.height, window.top, height))
    across = _tables(plan, Axis(columns, window.width, window.left, width))
    team = WARP if window.height * window.width >= _AREA_FOR_A_WARP * rows * columns else 1
    size = 4 * rows * columns * (1 + colours)
    for part in plan.batches(images, size, "the guide's small copy", "pass a smaller map"):
        count = part.stop - part.start
        job = _Job(
            guide=describe_any(select(call.image, part)),
            small=describe_any(select(call.companion, part)),
            weights=describe_any(select(call.weights or call.companion, part)),
            out=describe_any(select(call.out, part)),
            weighted=fixed(call.weights is not None),
            is_rgb=fixed(colours == _RGB),
            rows=down,
            columns=across,
            means=plan.scratch((count, rows, columns, 1 + colours)),
            strictness=settings.strictness(colours),
        )
        plan.cover(_shrink, (columns * team, rows, count), job, team)
        plan.cover(_average, (width, height, count), job)


def _tables(plan: plans.Plan, axis: Axis) -> _Axis:
    first, stop = axis.covered()
    return _Axis(
        before=plan.table(axis.before.astype(np.int32)),
        fraction=plan.table(axis.fraction.astype(np.float32)),
        first=plan.table(first.astype(np.int32)),
        stop=plan.table(stop.astype(np.int32)),
    )


@device
def _means_at(job: _Job, n: int, row: int, column: int) -> Floats:
    index = (int64(n) * job.small.height + row) * job.small.width + column
    return job.means + index * (1 + job.guide.channels)


@kernel(_ACROSS, _DOWN)
@cuda.jit
def _shrink(first: Block, job: _Job, team: int) -> None:
    """This also checks the small pixels, since it meets each just once."""
    (block_x, block_y, n), small, guide = block_position(first), job.small, job.guide
    column, member = divide(block_x * _ACROSS + thread_index()[0], team)
    row = block_y * _DOWN + thread_index()[1]
    is_inside = row < small.height and column < small.width  # All must reach the warp's sums.
    row, column = min(row, small.height - 1), min(column, small.width - 1)
    top, bottom = job.rows.first[row], job.rows.stop[row]
    left, right = job.columns.first[column], job.columns.stop[column]
    means, variance = _means_at(job, n, row, column), ZERO
    per_pixel = ONE / (float32(bottom - top) * float32(right - left))
    for c in range(guide.channels):
        # Sums of differences from one of the pixels stay small, so float32 is enough for them.
        base, total, squares = read(guide, locate(guide, n, top, left), c), ZERO, ZERO
        for y in range(top, bottom if is_inside else top):
            in_row, squares_in_row = ZERO, ZERO
            for x in range(left + member, right, team):
                difference = read(guide, locate(guide, n, y, x), c) - base
                in_row += difference
                squares_in_row += difference * difference
            total, squares = total + in_row, squares + squares_in_row
        if team > 1:
            total, squares = warp_sum(total), warp_sum(squares)
        mean = total * per_pixel
        variance += squares * per_pixel - mean * mean
        if is_inside and member == 0:
            means[1 + c] = base + mean
    if is_inside and member == 0:
        means[0] = larger(variance, ZERO) * _DISTRUST
        if read_weight(job.weights, job.weighted, n, row, column) != ZERO and small.is_checked:
            for c in range(small.channels):
                read_checked(small, locate(small, n, row, column), c)


@device
def _neighbour(job: _Job, pixel: _Pixel, i: int, j: int) -> tuple[int, int]:
    row = min(max(pixel.row + i, 0), job.small.height - 1)
    return row, min(max(pixel.column + j, 0), job.small.width - 1)


@device
def _height(step: int, fraction: float, radius: int) -> float:
    return float32(radius - abs(step)) + (fraction if step > 0 else -fraction)


@device
def _tent(pixel: _Pixel, i: int, j: int, radius: int) -> float:
    return _height(i, pixel.down, radius) * _height(j, pixel.across, radius)


@device
def _weight(job: _Job, pixel: _Pixel, i: int, j: int) -> float:
    row, column = _neighbour(job, pixel, i, j)
    return read_weight(job.weights, job.weighted, pixel.n, row, column)


@device
def _likeness(job: _Job, pixel: _Pixel, i: int, j: int) -> float:
    row, column = _neighbour(job, pixel, i, j)
    means, guide = _means_at(job, pixel.n, row, column), job.guide
    distance = means[0]
    if job.is_rgb:
        for c in unrolled(_RGB):
            difference = means[1 + c] - pixel.colour[c]
            distance += difference * difference
    else:
        for c in range(guide.channels):
            difference = means[1 + c] - read(guide, locate(guide, pixel.n, pixel.y, pixel.x), c)
            distance += difference * difference
    inverse = reciprocal(ONE + distance * job.strictness)
    return (inverse * inverse) * (inverse * inverse)


@device
def _value(job: _Job, pixel: _Pixel, i: int, j: int, channel: int) -> float:
    row, column = _neighbour(job, pixel, i, j)
    return load(job.small, locate(job.small, pixel.n, row, column), channel)


@device
def _far_sums(job: _Job, pixel: _Pixel, channel: int) -> tuple[float, float]:
    total, weighted_sum = ZERO, ZERO
    for i in range(int32(1 - FAR), FAR + 1):
        for j in range(int32(1 - FAR), FAR + 1):
            tent, weight = _tent(pixel, i, j, FAR), _weight(job, pixel, i, j)
            if weight != ZERO:
                share = tent * tent * weight * _likeness(job, pixel, i, j)
                total += share
                weighted_sum += share * _value(job, pixel, i, j, channel)
    return total, weighted_sum


@kernel(_ACROSS, _DOWN)
@cuda.jit
def _average(first: Block, job: _Job) -> None:
    (block_x, block_y, n), guide = block_position(first), job.guide
    x, y = block_x * _ACROSS + thread_index()[0], block_y * _DOWN + thread_index()[1]
    if x >= guide.width or y >= guide.height:
        return
    colour, shares = registers(_RGB), registers(_NEAR_COUNT)
    if job.is_rgb:
        for c in unrolled(_RGB):
            colour[c] = read_checked(guide, locate(guide, n, y, x), c)
    elif guide.is_checked:
        for c in range(guide.channels):
            read_checked(guide, locate(guide, n, y, x), c)
    pixel = _Pixel(
        n=n,
        y=y,
        x=x,
        row=job.rows.before[y],
        column=job.columns.before[x],
        down=job.rows.fraction[y],
        across=job.columns.fraction[x],
        colour=colour,
    )

    near_total, missing = ZERO, ZERO
    for k in unrolled(_NEAR_COUNT):
        i, j = divide(k, _NEAR_SIDE)
        tent, weight = _tent(pixel, i, j, NEAR), _weight(job, pixel, i, j)
        shares[k] = tent * weight * _likeness(job, pixel, i, j)
        near_total += shares[k]
        missing += tent if weight == ZERO else ZERO

    for c in range(job.small.channels):
        total, weighted_sum = near_total, ZERO
        for k in unrolled(_NEAR_COUNT):
            if shares[k] != ZERO:  # A hole may hold NaN.
                i, j = divide(k, _NEAR_SIDE)
                weighted_sum += shares[k] * _value(job, pixel, i, j, c)
        if missing > ZERO:  # The holes' share goes to the far tent.
            far_total, far_sum = _far_sums(job, pixel, c)
            total += missing * _FAR_SHARE * far_total
            weighted_sum += missing * _FAR_SHARE * far_sum
        mean = weighted_sum / total
        if total == ZERO:
            mean = _value(job, pixel, int32(pixel.down >= HALF), int32(pixel.across >= HALF), c)
        store(job.out, locate(job.out, n, y, x), c, mean)
