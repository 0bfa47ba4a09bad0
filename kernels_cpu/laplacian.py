"""The local Laplacian filter, without ever storing its two largest pyramid levels.

Going down, level 1 is made a row at a time from the pixels, and only level 2 is kept. Coming back
up, level 1 is made again, which costs less than fetching it from memory; each of its rows is
collapsed at once, and gives two rows of the result. Every level's pass is a stage, in which
threads take bands of rows, in strips. `pyramids` has the arithmetic.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numba import int32

from kernels_cpu.common import REC_601, clamp_unit, copy, luma
from kernels_cpu.compiling import inline, routine
from kernels_cpu.pixels import Image, address, read_row, reading, restore_alpha, write_row, writing
from kernels_cpu.prefetching import upcoming
from kernels_cpu.pyramids import (
    GREYS,
    STACK_LANES,
    Row,
    Selection,
    Stacks,
    add_upsampled,
    downsample,
    downsample_stacks,
    locate,
    plane,
    select,
    select_stacks,
)
from kernels_cpu.runtime import Plan, Shared, padded
from kernels_cpu.simd import LANES, Floats, Ints, absolute, convert, load, store
from kernels_cpu.tiles import Stage, Tile, round_up
from refimpl.backend import Call, require_room

if TYPE_CHECKING:
    from lumagrid._operators.laplacian import Laplacian

STORED = 2  # The finest level that is kept whole.
# A level reaches beyond the image until it is constant, which on the top and left is at -2.
MARGIN = 2
_APRON = 4  # Copies of the edge on each side of a stored row, for the next level's taps.
_PIECE = 512  # Pixels that are read, and used again while they are in the first-level cache.
_LEAD = 16  # Room for the left apron that keeps rows aligned.
_STRIP_STACKS = 16384  # Pixels times levels. The rows in flight stay in the second-level cache.
_PYRAMID_FLOATS_AT_ONCE = 2**22  # A large batch goes in parts, to bound its memory.


class Job(NamedTuple):
    image: Image
    out: Image
    table: Floats
    last_row: int  # Of the table.
    gaps: int  # Between intensity levels.
    stack_size: int
    levels: int
    pyramid_size: int  # Of one image, counted in one plane.
    pitch: int
    coarse_pitch: int
    slope: float
    epsilon: float


class Scratch(NamedTuple):
    pyramids: Floats  # The stored levels.
    pixels: Floats  # A ring of four rows of planes, each followed by its luma,
    table_rows: Ints  # and where their stacks are in the table.
    coarse_rows: Floats  # Two carries, and two rows of level 1.
    carried_stacks: Floats  # These two make up a `Stacks`.
    made_stacks: Floats
    belows: Ints  # From here on, a `Selection`.
    fractions: Floats
    spans: Ints
    outputs: Floats


class Level(NamedTuple):
    """A stored level of one image."""

    start: int  # Counted in one plane.
    pitch: int
    last_row: int
    last_column: int


def run(settings: "Laplacian", call: Call[np.ndarray]) -> int:
    image, out, table = call.image, call.out, call.table
    assert table is not None
    (images, height, width, _), (rows, levels) = image.array.shape, table.shape
    fix = "use fewer intensity_levels, or pass a Dask array to work in tiles"
    require_room(height * width * (levels + 1) / 3, "the pyramids", fix)
    stack_size = round_up(levels, STACK_LANES)
    if stack_size > levels:
        table = np.concatenate([table, np.zeros((rows, stack_size - levels), np.float32)], axis=1)
    part = max(1, _PYRAMID_FLOATS_AT_ONCE // ((height + 64) * (width + 512) * stack_size // 12))
    faults = 0
    for first in range(0, images, part):
        if images > part:
            image = image._replace(array=call.image.array[first : first + part])
            out = out._replace(array=call.out.array[first : first + part])
        plan, sizes = _plan(image.array.shape, settings.pyramid_levels, stack_size)
        ends, look = (
            (reading(image), writing(out, settings.clip)),
            (settings.slope, settings.epsilon),
        )
        faults |= plan.run(Job(*ends, address(table), rows - 1, levels - 1, *sizes, *look))
    restore_alpha(call.image.array, call.out.array, out.colours)
    return faults


@lru_cache(maxsize=64)
def _plan(
    shape: tuple[int, ...], levels: int, stack_size: int
) -> tuple[Plan, tuple[int, int, int, int, int]]:
    images, height, width, channels = shape
    strip = round_up(min(max(_STRIP_STACKS // stack_size, 512), width + 16), 64)
    down, up, samples = list[Stage](), list[Stage](), 0
    for number in range(STORED, levels):
        level = _level.py_func(height, width, number)
        rows, columns = level.last_row + MARGIN + 1, level.last_column + MARGIN + 1
        samples += rows * level.pitch
        pixels = 16 if number == STORED else 4
        down.append(Stage(rows, columns, strip // 4, band=16, pixels_per_item=pixels))
        up.insert(0, Stage(rows, columns, strip // 2))
    pitch, coarse_pitch = padded(strip + 6 * LANES), padded(strip // 2 + 2 * LANES)
    scratch = Scratch(
        Shared(images * samples * (stack_size + 1) + 4 * LANES),
        pixels=4 * (channels + 1) * pitch,
        table_rows=4 * pitch,
        coarse_rows=4 * (stack_size + 1) * coarse_pitch,
        carried_stacks=stack_size * coarse_pitch,
        made_stacks=STACK_LANES * LANES,
        belows=pitch,
        fractions=pitch,
        spans=pitch,
        outputs=pitch,
    )
    stages = (*down, *up, Stage(height, width, strip, band=64))
    plan = Plan(_run_stage, (), images, scratch, *stages, on_unit_scale=True)
    return plan, (stack_size, levels, samples, pitch, coarse_pitch)


@routine
def _level(height: int, width: int, number: int) -> Level:
    """Where a level lies in an image's pyramid, and from which row and column on it is constant."""
    start, last_row, last_column, pitch = 0, height - 1, width - 1, 0
    for finer in range(number):
        if finer >= STORED:
            start += (last_row + MARGIN + 1) * pitch
        last_row, last_column = last_row // 2 + 1, last_column // 2 + 1
        pitch = (_LEAD + MARGIN + last_column + 1 + _APRON + 15) // 16 * 16
    return Level(start, pitch, last_row, last_column)


@routine
def _stored_row(job: Job, scratch: Scratch, image: int, number: int, y: int, x: int) -> Row:
    level = _level(job.image.height, job.image.width, number)
    rows_above = min(max(y, -MARGIN), level.last_row) + MARGIN
    start = image * job.pyramid_size + level.start + rows_above * level.pitch
    return Row(scratch.pyramids + start * (job.stack_size + 1) + _LEAD + MARGIN + x, level.pitch)


@inline
def _coarse_row(job: Job, scratch: Scratch, index: int) -> Row:
    start = index * (job.stack_size + 1) * job.coarse_pitch
    return Row(scratch.coarse_rows + start, job.coarse_pitch)


@inline
def _pixel_row(job: Job, scratch: Scratch, y: int, x: int) -> tuple[Floats, Floats, Ints]:
    """A row's planes, its luma, and its offsets in the table."""
    planes = scratch.pixels + (y & 3) * (job.image.channels + 1) * job.pitch + x
    offsets = scratch.table_rows + (y & 3) * job.pitch + x
    return planes, planes + job.image.channels * job.pitch, offsets


@routine
def _run_stage(job: Job, scratch: Scratch, tile: Tile) -> int:
    stored = max(job.levels - STORED, 0)
    if tile.stage < stored:
        _build(job, scratch, tile, STORED + tile.stage)
    elif tile.stage < 2 * stored:
        _collapse(job, scratch, tile, STORED + 2 * stored - 1 - tile.stage)
    else:
        return _finish(job, scratch, tile)
    return 0


@routine
def _read_pixels(job: Job, scratch: Scratch, image: int, y: int, left: int, count: int) -> int:
    """Read a row, and work out its luma and its places in the table."""
    faults, done = 0, 0
    while done < count:
        # The last piece is a long one, because a short one might lie wholly beyond the image.
        piece = _PIECE if count - done > _PIECE + 64 else count - done
        planes, greys, offsets = _pixel_row(job, scratch, y, done)
        faults |= read_row(job.image, image, y, left + done, piece, planes, job.pitch)
        done += piece
        # The last vector of samples looks up stacks well past the pixels.
        for x in range(0, piece + 2 * LANES * (done == count), LANES):
            grey = luma(planes + x, job.pitch, job.image.colours, REC_601)
            store(greys + x, grey)
            store(offsets + x, convert(clamp_unit(grey) * job.last_row, int32) * job.stack_size)
    return faults


@routine
def _remap(
    job: Job, scratch: Scratch, image: int, y: int, left: int, count: int
) -> tuple[Row, int]:
    """Read two more rows of pixels, which complete `count` samples of row y of level 1.

    The pixels start a vector before column `2 * left + 1`, so that the later passes are aligned.
    """
    start, pixels = 2 * left + 1 - LANES, 2 * count + LANES
    faults = _read_pixels(job, scratch, image, 2 * y + 1, start, pixels)
    faults |= _read_pixels(job, scratch, image, 2 * y + 2, start, pixels)
    _, upper_greys, upper = _pixel_row(job, scratch, 2 * y + 1, LANES - 2)
    _, lower_greys, lower = _pixel_row(job, scratch, 2 * y + 2, LANES - 2)
    carry, out = _coarse_row(job, scratch, 0), _coarse_row(job, scratch, 2 + (y & 1))
    downsample(Row(upper_greys, 0), Row(lower_greys, 0), carry, out, count, 0)
    ahead = upcoming(job.image, image, 2 * y + 3, start)
    for first in range(0, job.stack_size, STACK_LANES):
        carried = scratch.carried_stacks + first * job.coarse_pitch
        stacks = Stacks(carried, scratch.made_stacks)
        part = Row(out.greys + first * out.pitch, out.pitch)
        downsample_stacks(job.table + first, upper, lower, stacks, part, count, ahead)
    return out, faults


@routine
def _build(job: Job, scratch: Scratch, tile: Tile, number: int) -> None:
    """Make a tile of a stored level from the level below it."""
    top, left, count = tile.top - MARGIN, tile.left - MARGIN, tile.right - tile.left
    image, start, carry = tile.image, 2 * left - 1, _coarse_row(job, scratch, 1)
    last_column = _level(job.image.height, job.image.width, number).last_column
    if number == STORED:
        _remap(job, scratch, image, 2 * top - 2, start, 2 * count + 2)
    for y in range(top - 1, tile.bottom - MARGIN):
        if number == STORED:
            upper, _ = _remap(job, scratch, image, 2 * y + 1, start, 2 * count + 2)
            lower, _ = _remap(job, scratch, image, 2 * y + 2, start, 2 * count + 2)
        else:
            upper = _stored_row(job, scratch, image, number - 1, 2 * y + 1, start)
            lower = _stored_row(job, scratch, image, number - 1, 2 * y + 2, start)
        # The first round only fills the carry. What it writes is replaced by the second.
        out = _stored_row(job, scratch, image, number, max(y, top), left)
        downsample(upper, lower, carry, out, count, job.gaps + 1)
        if left == -MARGIN:
            _repeat_sample(out, 0, -1, job.gaps + 1)
        if left + count > last_column:
            _repeat_sample(out, count - 1, 1, job.gaps + 1)


@routine
def _repeat_sample(row: Row, edge: int, direction: int, levels: int) -> None:
    for level in range(GREYS, levels):
        samples = plane(row, level) + edge
        for step in range(1, _APRON + 1):
            samples[step * direction] = samples[0]


@routine
def _collapse(job: Job, scratch: Scratch, tile: Tile, number: int) -> None:
    left, count = tile.left - MARGIN, tile.right - tile.left
    for y in range(tile.top - MARGIN, tile.bottom - MARGIN):
        row = _stored_row(job, scratch, tile.image, number, y, left)
        _collapse_row(job, scratch, tile.image, number, row, y, left, count)


@routine
def _collapse_row(
    job: Job, scratch: Scratch, image: int, number: int, row: Row, y: int, left: int, count: int
) -> None:
    """Replace a row's greys by its output."""
    back, selection = 1 - (left & 1), _selection(scratch)  # Back to an odd column.
    locate(row.greys + -back, selection, count + back, job.gaps)
    select(Row(row.greys + -back, row.pitch), selection, count + back)
    if number + 1 < job.levels:
        near = _stored_row(job, scratch, image, number + 1, y >> 1, (left - 1) >> 1)
        far = _stored_row(job, scratch, image, number + 1, _far_row(y), (left - 1) >> 1)
        add_upsampled(near, far, selection, count + back)
    copy(selection.outputs + back, row.greys, count)


@inline
def _selection(scratch: Scratch) -> Selection:
    return Selection(scratch.belows, scratch.fractions, scratch.spans, scratch.outputs)


@inline
def _far_row(y: int) -> int:
    """The second nearest row of the next coarser level."""
    return (y >> 1) + (1 if y & 1 else -1)


@routine
def _finish(job: Job, scratch: Scratch, tile: Tile) -> int:
    """Make a tile of the result, and the rows of level 1 that it needs."""
    image, selection = tile.image, _selection(scratch)
    count = tile.right - tile.left + 1  # Rows start one pixel early, at an odd column.
    top, left, samples = (tile.top - 1) >> 1, tile.left // 2 - 1, (count - 1) // 2 + 2
    _, faults = _remap(job, scratch, image, top - 1, left, samples)
    for coarse_y in range(top, tile.bottom // 2 + 1):
        coarse, found = _remap(job, scratch, image, coarse_y, left, samples)
        faults |= found
        _collapse_row(job, scratch, image, 1, coarse, coarse_y, left, samples)
        for y in range(max(2 * coarse_y - 1, tile.top), min(2 * coarse_y + 1, tile.bottom)):
            planes, greys, offsets = _pixel_row(job, scratch, y, LANES)
            ahead = upcoming(job.out, image, y, tile.left)
            locate(greys, selection, count, job.gaps)
            select_stacks(job.table, offsets, selection, count, ahead)
            if job.levels > 1:
                near = _coarse_row(job, scratch, 2 + (y >> 1 & 1))
                far = _coarse_row(job, scratch, 2 + (_far_row(y) & 1))
                add_upsampled(near, far, selection, count)
            _recolour(job, planes, greys, selection.outputs, count)
            write_row(job.out, image, y, tile.left, count - 1, planes + 1, job.pitch)
    return faults


@inline
def _recolour(job: Job, planes: Floats, greys: Floats, outputs: Floats, count: int) -> None:
    for x in range(0, count, LANES):
        grey = load(greys + x)
        change = load(outputs + x) + grey * (job.slope - 1)
        gain = change / (absolute(grey) + job.epsilon) + 1
        store(planes + x, load(planes + x) * gain)
        if job.image.colours == 3:
            for colour in range(1, 3):
                values = planes + colour * job.pitch + x
                store(values, load(values) * gain)
