"""Joint bilateral upsampling, streamed through a ring of the small rows that a pixel reaches.

Threads take bands of the guide's rows, in strips. `shrink.py` makes each small row as
it is needed. A vector of large pixels lies over at most a vector of small ones, so each of its
neighbours is one load and one permute. The neighbours' weights are found once and kept, and each
channel then takes a product with them.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numba import float32, int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.joint_upsample.shrink import (
    COLOUR,
    QUAD,
    VARIANCE,
    WEIGHT,
    Job,
    Scratch,
    place_columns,
    shrink,
)
from kernels_cpu.rows.pixels import Shape, read_row, reading, write_row, writing
from kernels_cpu.rows.prefetching import fetch, upcoming
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.tiles import Stage, Tile, round_up, strip_width
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    bitcast,
    largest,
    load,
    maximum,
    minimum,
    permute,
    store,
    uniform,
    where_equal,
    where_less,
)
from refimpl.backend import Call, Window
from refimpl.joint_upsample import FAR, FAR_SHARE, NEAR, JointUpsample

_NEAR_COUNT, _FAR_COUNT = (2 * NEAR) ** 2, (2 * FAR) ** 2
_STRIP_FLOATS = 2**14  # In a row of the guide and one of the result.
_NARROWEST_STRIP = 64
# A tile shrinks a few small pixels beyond its own, so it should have at least this many.
_SMALL_COLUMNS, _SMALL_ROWS = 32, 4


class _Place(NamedTuple):
    """Where a vector of large pixels lies among the small ones."""

    x: int  # In the tile.
    first: int  # The small column at which the ring's rows start.
    down: float  # How far it is from the small row before it to the next.


def run(settings: JointUpsample, call: Call[np.ndarray]) -> int:
    assert call.companion is not None
    guide, small = reading(call.image), reading(call.companion)
    weights = reading(call.weights) if call.weights else small
    shapes = call.image.array.shape, call.companion.array.shape
    plan, make_job = _plan(settings, *shapes, call.window, call.weights is not None)
    return plan.run(make_job(guide=guide, small=small, weights=weights, out=writing(call.out)))


@lru_cache(maxsize=64)
def _plan(
    settings: JointUpsample, shape: Shape, small_shape: Shape, window: Window, weighted: bool
) -> tuple[Plan, partial[Job]]:
    (images, height, width, colours), (_, rows, columns, channels) = shape, small_shape
    radius, ratio = FAR if weighted else NEAR, -(-window.width // columns)
    fitting = _STRIP_FLOATS // (colours + channels + QUAD)
    strip = strip_width(width, max(fitting, _NARROWEST_STRIP, _SMALL_COLUMNS * ratio))
    across = min((strip + 2) * columns // window.width + 2 * radius + 2, columns)
    pitch, small_pitch = padded(min(max(across * ratio, strip), width)), padded(across)
    terms = COLOUR + colours + channels * (2 if weighted else 1)
    scratch = Scratch(
        ring=2 * radius * terms * small_pitch,
        rows=2 * FAR,
        guide=colours * pitch,
        result=channels * pitch,
        before=pitch,
        fractions=pitch,
        shares=(_NEAR_COUNT + _FAR_COUNT) * LANES,
        starts=small_pitch,
        stops=small_pitch,
        columns=(colours + QUAD) * pitch,
        quads=QUAD * pitch,
        sums=round_up(colours + 1, QUAD) * small_pitch,
    )
    band = _SMALL_ROWS * -(-window.height // rows)
    stage = Stage(height, width, strip, band=band, pixels_per_item=1 + channels // QUAD)
    constants = (3 if colours == 3 else 0, NEAR, FAR)
    make_job = partial(
        Job,
        weighted=weighted,
        strictness=settings.strictness(colours),
        **window._asdict(),
        radius=radius,
        lanes=min((LANES - 1) * window.width // columns + 1, LANES),
        pitch=pitch,
        small_pitch=small_pitch,
        ring_pitch=terms * small_pitch,
    )
    return Plan(_upsample_tile, constants, images, scratch, stage, on_unit_scale=True), make_job


@inline
def _locate(index: int, small: int, large: int) -> tuple[int, int]:
    """The small pixel before a large one's centre, and the rest in units of 1 / (2 × large)."""
    return divmod((2 * index + 1) * small - large, 2 * large)


@inline
def _reached(start: int, stop: int, small: int, large: int, radius: int) -> tuple[int, int]:
    """The small pixels that some large ones reach, and any that lie between them and the next.

    So every small pixel is read by some tile, and checked, even if it is smaller than a large one.
    """
    first, last = _locate(start - 1, small, large)[0], _locate(stop, small, large)[0]
    return max(first + 1 - radius, 0), min(last + radius + 1, small)


@inline
def _upsample_tile(
    job: Job, scratch: Scratch, tile: Tile, colours: int, near: int, far: int
) -> int:
    """`colours` is the number of the guide's channels, or 0 for a loop over any number.

    The tents' radii come as constants too, so that each gets loops of its own length.
    """
    small, radius, count = job.small, job.radius, tile.right - tile.left
    left, top = job.left + tile.left, job.top + tile.top
    first, stop = _reached(left, left + count, small.width, job.width, radius)
    next_row, end = _reached(top, job.top + tile.bottom, small.height, job.height, radius)
    place_columns(job, scratch, first, stop)
    _locate_columns(job, scratch, left, count)
    faults = 0
    for y in range(tile.top, tile.bottom + 1):  # The last turn only reads small rows that are left.
        before, rest = _locate(job.top + y, small.height, job.height)
        while next_row < min(before + radius + 1, end):
            planes = scratch.ring + next_row % (2 * radius) * job.ring_pitch
            faults |= shrink(job, scratch, tile.image, next_row, first, stop - first, planes)
            next_row += 1
        if y < tile.bottom:
            for step in range(1 - radius, radius + 1):
                row = min(max(before + step, 0), small.height - 1)
                scratch.rows[FAR - 1 + step] = row % (2 * radius) * job.ring_pitch
            faults |= read_row(job.guide, tile.image, y, tile.left, count, scratch.guide, job.pitch)
            start = _Place(x=0, first=first, down=float32(rest) / float32(2 * job.height))
            _average_row(job, scratch, tile, y, start, colours, near, far)
            write_row(job.out, tile.image, y, tile.left, count, scratch.result, job.pitch)
    return faults


@routine
def _locate_columns(job: Job, scratch: Scratch, left: int, count: int) -> None:
    before, rest = _locate(left, job.small.width, job.width)
    for x in range(count + LANES):
        scratch.before[x], scratch.fractions[x] = before, float32(rest) / float32(2 * job.width)
        rest += 2 * job.small.width if x + 1 < count else 0
        while rest >= 2 * job.width:
            before, rest = before + 1, rest - 2 * job.width


@inline
def _average_row(
    job: Job, scratch: Scratch, tile: Tile, y: int, at: _Place, colours: int, near: int, far: int
) -> None:
    near_shares, far_shares = scratch.shares, scratch.shares + _NEAR_COUNT * LANES
    values, ones = COLOUR + job.guide.channels, uniform(1)
    ahead = (job.radius + 1) * job.height // job.small.height + 1
    guide_row = upcoming(job.guide, tile.image, y + ahead, tile.left)
    out_row = upcoming(job.out, tile.image, y, tile.left)
    x = 0
    while x < tile.right - tile.left:
        fetch(guide_row, x, job.guide.channels)
        fetch(out_row, x, job.small.channels)
        place = _Place(x=x, first=at.first, down=at.down)
        total, missing = _weigh(job, scratch, place, near, ones, near_shares, colours)
        has_holes = job.weighted and largest(bitcast(missing, int32)) > 0
        if has_holes:  # Their share goes to the far tent.
            total += _weigh(job, scratch, place, far, missing * FAR_SHARE, far_shares, colours)[0]
        inverse = 1 / total
        for c in range(job.small.channels):
            mean = _combine(job, scratch, place, near, near_shares, values + c) * inverse
            if has_holes:
                mean += _combine(job, scratch, place, far, far_shares, values + c) * inverse
                own = _nearest(job, scratch, place, values + job.small.channels + c)
                mean = where_equal(total, 0, own, mean)
            store(scratch.result + c * job.pitch + x, mean)
        x += job.lanes


@inline
def _neighbours(job: Job, scratch: Scratch, place: _Place, i: int, j: int) -> tuple[Floats, Vector]:
    """Where the small pixels start that are i rows and j columns on, and which is each lane's."""
    last = job.small.width - 1
    start = min(max(scratch.before[place.x] + j, 0), last)
    columns = minimum(maximum(load(scratch.before + place.x) + j, 0), last)
    return scratch.ring + (scratch.rows[FAR - 1 + i] + start - place.first), columns - start


@inline
def _weigh(
    job: Job,
    scratch: Scratch,
    place: _Place,
    radius: int,
    scale: Vector,
    shares: Floats,
    colours: int,
) -> tuple[Vector, Vector]:
    """Store the weights of the small pixels under a tent. Return their sum, and the holes' part."""
    pitch, across = job.small_pitch, load(scratch.fractions + place.x)
    total = missing = uniform(0)
    for i in range(1 - radius, radius + 1):
        height = float32(radius - i) + place.down if i > 0 else float32(radius + i) - place.down
        for j in range(1 - radius, radius + 1):
            tent = (across + (radius - j) if j > 0 else (radius + j) - across) * height
            small, picks = _neighbours(job, scratch, place, i, j)
            spatial = tent if radius == NEAR else tent * tent * scale
            if job.weighted:
                weight = permute(load(small + WEIGHT * pitch), picks)
                missing += where_equal(weight, 0, tent, 0)
                spatial *= weight
            distance = permute(load(small + VARIANCE * pitch), picks)
            for c in range(colours if colours else job.guide.channels):
                own = load(scratch.guide + c * job.pitch + place.x)
                difference = permute(load(small + (COLOUR + c) * pitch), picks) - own
                distance += difference * difference
            unlikeness = 1 + distance * job.strictness
            squared = unlikeness * unlikeness
            share = spatial / (squared * squared)
            store(shares, share)
            total, shares = total + share, shares + LANES
    return total, missing


@inline
def _combine(
    job: Job, scratch: Scratch, place: _Place, radius: int, shares: Floats, plane: int
) -> Vector:
    """The sum of one plane's small pixels under a tent, times their stored weights."""
    total = uniform(0)
    for i in range(1 - radius, radius + 1):
        for j in range(1 - radius, radius + 1):
            small, picks = _neighbours(job, scratch, place, i, j)
            total += load(shares) * permute(load(small + plane * job.small_pitch), picks)
            shares = shares + LANES
    return total


@inline
def _nearest(job: Job, scratch: Scratch, place: _Place, plane: int) -> Vector:
    row, offset = 1 if place.down >= 0.5 else 0, plane * job.small_pitch
    left, left_picks = _neighbours(job, scratch, place, row, 0)
    right, right_picks = _neighbours(job, scratch, place, row, 1)
    on_left = permute(load(left + offset), left_picks)
    on_right = permute(load(right + offset), right_picks)
    return where_less(load(scratch.fractions + place.x), 0.5, on_left, on_right)
