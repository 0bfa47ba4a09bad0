"""The local Laplacian filter, without ever storing its two largest pyramid levels.

Going down, level 1 is made a row at a time from the pixels, and only level 2 is kept. Coming back
up, level 1 is made again, which costs less than fetching it from memory; each of its rows is
collapsed at once, and gives two rows of the result. Every level's pass is a stage, in which
threads take bands of rows, in strips. `pyramids` has the arithmetic.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import int32

from kernels_cpu.common import REC_601, blend_rows, clamp_unit, clear, luma
from kernels_cpu.compiling import inline, routine
from kernels_cpu.pyramids import STACK_LANES, Row, Selection, downsample, keep_residuals, select
from kernels_cpu.rows import (
    Range,
    Rows,
    address,
    colours_of,
    read_row,
    reading,
    restore_alpha,
    write_row,
    writing,
)
from kernels_cpu.runtime import Plan, Shared, padded
from kernels_cpu.simd import LANES, Floats, Ints, absolute, convert, iota, load, load_lanes, store
from kernels_cpu.tiles import Stage, Tile, round_up

STORED = 2  # The finest level that is kept whole.
# A level reaches beyond the image until it is constant, which on the top and left is at -2.
MARGIN = 2
_APRON = 4  # Copies of the edge on each side of a stored row, for the next level's taps.
_STRIP = 768  # Pixels. The rows in flight stay in the second-level cache.
_PYRAMID_FLOATS_AT_ONCE = 2**22  # A large batch goes in parts, to bound its memory.


class Job(NamedTuple):
    image: Rows
    out: Rows
    table: Floats
    last_row: int  # Of the table.
    gaps: int  # Between intensity levels.
    stack_size: int
    levels: int
    pyramid_size: int  # In samples, for one image.
    pitch: int
    stacks_pitch: int
    slope: float
    epsilon: float


class Scratch(NamedTuple):
    greys: Floats  # Of the stored levels.
    stacks: Floats
    planes: Floats  # A ring of four rows of pixels, each followed by its luma,
    table_rows: Ints  # and where their stacks are in the table.
    row_greys: Floats  # Four rows of coarser levels: two carries, and two of level 1.
    row_stacks: Floats
    ramp: Ints  # The offsets of stacks that lie in order.
    between: Floats
    outputs: Floats
    fine: Ints
    coarse: Ints
    fractions: Floats


class Level(NamedTuple):
    """A stored level of one image."""

    origin: int  # The place of sample (0, 0).
    pitch: int
    last_row: int
    last_column: int


def local_laplacian(
    image: np.ndarray,
    out: np.ndarray,
    table: np.ndarray,
    slope: float,
    pyramid_levels: int,
    epsilon: float,
    value_range: Range,
    clip: bool,
    check: bool,
) -> int:
    images, height, width, channels = image.shape
    rows, levels = table.shape
    stack_size, colours = round_up(levels, STACK_LANES), colours_of(channels)
    if stack_size > levels:
        table = np.concatenate([table, np.zeros((rows, stack_size - levels), np.float32)], axis=1)
    part = max(1, _PYRAMID_FLOATS_AT_ONCE // ((height + 64) * (width + 512) * stack_size // 12))
    faults = 0
    for first in range(0, images, part):
        pixels, result = image[first : first + part], out[first : first + part]
        plan, sizes = _plan(pixels.shape, pyramid_levels, stack_size)
        ends = (
            reading(pixels, colours, value_range, check),
            writing(result, colours, value_range, clip),
        )
        faults |= plan.run(Job(*ends, address(table), rows - 1, levels - 1, *sizes, slope, epsilon))
    restore_alpha(image, out, colours)
    return faults


@lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], levels: int, stack_size: int) -> tuple[Plan, tuple[int, ...]]:
    images, height, width, channels = shape
    strip = round_up(min(_STRIP, width + 16), 64)
    down, up, samples = [], [], 0
    for number in range(STORED, levels):
        level = _level.py_func(height, width, number)
        rows, columns = level.last_row + MARGIN + 1, level.last_column + MARGIN + 1
        samples += rows * level.pitch
        pixels = 16 if number == STORED else 4
        down.append(Stage(rows, columns, strip // 4, band=16, pixels_per_item=pixels))
        up.insert(0, Stage(rows, columns, strip // 2))
    pitch = padded(strip + 6 * LANES)
    stacks_pitch = padded(pitch // 2 * stack_size)
    scratch = Scratch(
        Shared(images * samples),
        Shared(images * samples * stack_size),
        planes=4 * (channels + 1) * pitch,
        table_rows=4 * pitch,
        row_greys=4 * pitch,
        row_stacks=4 * stacks_pitch,
        ramp=pitch,
        between=stacks_pitch,
        outputs=pitch,
        fine=pitch,
        coarse=pitch,
        fractions=pitch,
    )
    plan = Plan(_run_stage, (), images, scratch, *down, *up, Stage(height, width, strip, band=64))
    return plan, (stack_size, levels, samples, pitch, stacks_pitch)


@routine
def _level(height: int, width: int, number: int) -> Level:
    """Where a level lies in an image's pyramid, and from which row and column on it is constant."""
    start, last_row, last_column, pitch = 0, height - 1, width - 1, 0
    for finer in range(number):
        if finer >= STORED:
            start += (last_row + MARGIN + 1) * pitch
        last_row, last_column = last_row // 2 + 1, last_column // 2 + 1
        pitch = last_column + MARGIN + 1 + 2 * _APRON + 2 * LANES
    return Level(start + MARGIN * pitch + MARGIN + _APRON, pitch, last_row, last_column)


@routine
def _stored_row(job: Job, scratch: Scratch, image: int, number: int, y: int, x: int) -> Row:
    level = _level(job.image.height, job.image.width, number)
    y = min(max(y, -MARGIN), level.last_row)
    place = image * job.pyramid_size + level.origin + y * level.pitch + x
    return Row(scratch.greys + place, scratch.stacks + place * job.stack_size, scratch.ramp)


@inline
def _scratch_row(job: Job, scratch: Scratch, index: int) -> Row:
    stacks = scratch.row_stacks + index * job.stacks_pitch
    return Row(scratch.row_greys + index * job.pitch, stacks, scratch.ramp)


@inline
def _planes(job: Job, scratch: Scratch, y: int) -> Floats:
    return scratch.planes + (y & 3) * (job.image.channels + 1) * job.pitch


@inline
def _pixel_row(job: Job, scratch: Scratch, y: int, x: int) -> Row:
    greys = _planes(job, scratch, y) + job.image.channels * job.pitch
    return Row(greys + x, job.table, scratch.table_rows + (y & 3) * job.pitch + x)


@routine
def _run_stage(job: Job, scratch: Scratch, tile: Tile) -> int:
    for x in range(0, job.pitch, LANES):
        store(scratch.ramp + x, (iota() + x) * job.stack_size)
    stored = max(job.levels - STORED, 0)
    if tile.stage < stored:
        _build(job, scratch, tile, STORED + tile.stage)
    elif tile.stage < 2 * stored:
        _collapse(job, scratch, tile, STORED + 2 * stored - 1 - tile.stage)
    else:
        return _finish(job, scratch, tile)
    return 0


@routine
def _remap(
    job: Job, scratch: Scratch, image: int, y: int, left: int, count: int
) -> tuple[Row, int]:
    """Read two more rows of pixels, which complete `count` samples of row y of level 1.

    The pixels start a vector before column `2 * left`, so that the later passes are aligned.
    """
    faults, pixels = 0, 2 * count + 1 + LANES
    for row in (2 * y + 1, 2 * y + 2):
        planes, target = _planes(job, scratch, row), _pixel_row(job, scratch, row, 0)
        faults |= read_row(job.image, image, row, 2 * left + 2 - LANES, pixels, planes, job.pitch)
        for x in range(0, pixels, LANES):
            grey = luma(planes + x, job.pitch, job.image.colours, REC_601)
            store(target.greys + x, grey)
            store(
                target.offsets + x, convert(clamp_unit(grey) * job.last_row, int32) * job.stack_size
            )
    upper = _pixel_row(job, scratch, 2 * y + 1, LANES - 3)
    lower = _pixel_row(job, scratch, 2 * y + 2, LANES - 3)
    out = _scratch_row(job, scratch, 2 + (y & 1))
    downsample(upper, lower, _scratch_row(job, scratch, 0), out, count, job.stack_size)
    return out, faults


@routine
def _build(job: Job, scratch: Scratch, tile: Tile, number: int) -> None:
    """Make a tile of a stored level from the level below it."""
    top, left, count = tile.top - MARGIN, tile.left - MARGIN, tile.right - tile.left
    image, start, carry = tile.image, 2 * left - 1, _scratch_row(job, scratch, 1)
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
        downsample(upper, lower, carry, out, count, job.stack_size)
        if left == -MARGIN:
            _repeat_sample(out, 0, -1, job.stack_size)
        if left + count > last_column:
            _repeat_sample(out, count - 1, 1, job.stack_size)


@routine
def _repeat_sample(row: Row, edge: int, direction: int, stack_size: int) -> None:
    for step in range(1, _APRON + 1):
        x = edge + step * direction
        row.greys[x] = row.greys[edge]
        for lane in range(0, stack_size, STACK_LANES):
            stack = row.stacks + lane
            store(stack + x * stack_size, load_lanes(stack + edge * stack_size, STACK_LANES))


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
    """Replace a row's stacks by its residuals."""
    upper = lower = scratch.between
    if number + 1 < job.levels:
        upper = _stored_row(job, scratch, image, number + 1, (y - 1) >> 1, (left - 1) >> 1).stacks
        lower = _stored_row(job, scratch, image, number + 1, (y + 1) >> 1, (left - 1) >> 1).stacks
    _output_row(job, scratch, number, row, upper, lower, y, left, count)
    keep_residuals(scratch.outputs, row.stacks, count, job.stack_size)


@routine
def _output_row(
    job: Job,
    scratch: Scratch,
    number: int,
    row: Row,
    upper: Floats,
    lower: Floats,
    y: int,
    left: int,
    count: int,
) -> None:
    """Fill `scratch.outputs`, given the coarser level's residuals above and below the row."""
    size = (count // 2 + 2) * job.stack_size
    if number + 1 < job.levels:
        blend_rows(upper, lower, 0.25 if y & 1 else 0.75, scratch.between, size)
    else:
        clear(scratch.between, size)
    selection = Selection(scratch.fine, scratch.coarse, scratch.fractions)
    select(
        row, scratch.between, left & 1, selection, scratch.outputs, count, job.gaps, job.stack_size
    )


@routine
def _finish(job: Job, scratch: Scratch, tile: Tile) -> int:
    """Make a tile of the result, and the rows of level 1 that it needs."""
    image, count = tile.image, tile.right - tile.left
    top, left, samples = (tile.top - 1) >> 1, tile.left // 2 - 1, count // 2 + 2
    _, faults = _remap(job, scratch, image, top - 1, left, samples)
    for coarse_y in range(top, tile.bottom // 2 + 1):
        lower, found = _remap(job, scratch, image, coarse_y, left, samples)
        faults |= found
        _collapse_row(job, scratch, image, 1, lower, coarse_y, left, samples)
        upper = _scratch_row(job, scratch, 3 - (coarse_y & 1))
        for y in range(max(2 * coarse_y - 1, tile.top), min(2 * coarse_y + 1, tile.bottom)):
            row, planes = _pixel_row(job, scratch, y, LANES), _planes(job, scratch, y) + LANES
            _output_row(job, scratch, 0, row, upper.stacks, lower.stacks, y, tile.left, count)
            _recolour(job, planes, row.greys, scratch.outputs, count)
            write_row(job.out, image, y, tile.left, count, planes, job.pitch)
    return faults


@inline
def _recolour(job: Job, planes: Floats, greys: Floats, outputs: Floats, count: int) -> None:
    for x in range(0, count, LANES):
        grey = load(greys + x)
        change = load(outputs + x) + grey * (job.slope - 1)
        gain = change / (absolute(grey) + job.epsilon) + 1
        store(planes + x, load(planes + x) * gain)
        if job.image.colours == 3:
            for plane in (planes + job.pitch, planes + 2 * job.pitch):
                store(plane + x, load(plane + x) * gain)
