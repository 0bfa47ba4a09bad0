"""The local Laplacian filter, without ever storing its two largest pyramid levels.

It takes four steps, of which the second and third are one `Stage` for each level. In every stage,
threads take bands of rows, in strips.

1. Remap the pixels and downsample them twice, which gives level 2.
2. Downsample each stored level to the next.
3. Collapse each stored level, from the coarsest back to level 2.
4. Make level 1 again, which costs less than fetching it from memory would. Collapse it and the
   pixels a few rows at a time, and recolour them.

Read `layout.py` first: it says what each ring holds. `down.py`, `up.py` and
`recolour.py` have the arithmetic, under the names of the reference's stages.
"""

from functools import lru_cache

import numpy as np

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.laplacian.down import (
    STEP_ROWS,
    downsample,
    downsample_greys,
    read_pixels,
    remap_to_level_1,
    remap_to_level_2,
)
from kernels_cpu.operators.laplacian.layout import (
    APRON,
    FIRST_STORED,
    GREYS,
    GROUP,
    HALF_RING,
    MARGIN,
    PIXEL_RING,
    Job,
    Row,
    Scratch,
    colour_row,
    count_planes,
    grey_row,
    half_row,
    level_shape,
    offset_row,
    plane,
    pyramid_floats,
    stored_row,
)
from kernels_cpu.operators.laplacian.parts import THIN, Part, cut_into_parts
from kernels_cpu.operators.laplacian.recolour import PixelRow, recolour
from kernels_cpu.operators.laplacian.table import arranged
from kernels_cpu.operators.laplacian.up import BLOCK, RowPair, collapse
from kernels_cpu.rows.common import clear, copy, whole_vectors
from kernels_cpu.rows.pixels import reading, restore_alpha, write_row, writing
from kernels_cpu.rows.prefetching import LINE_PIXELS, upcoming
from kernels_cpu.runtime.plans import Plan, Shared, padded
from kernels_cpu.runtime.tiles import STRIP_ALIGNMENT, Stage, Tile, round_up
from kernels_cpu.simd import LANES
from refimpl.backend import Call, Pixels, require_room
from refimpl.laplacian import Laplacian

_STRIP = 2048  # Pixels. Long runs of memory gain more than smaller rings would.
_MARGINS = 16  # Pixels. The margins of level 2 make it stand for up to this many more than a row.
_NARROW = 8  # A tall image with fewer columns would leave the vectors empty, so it is transposed.


def run(settings: Laplacian, call: Call[np.ndarray]) -> int:
    assert call.table is not None
    image, out = call.image.array, call.out.array
    if image.shape[2] < _NARROW and image.shape[1] > THIN:
        image, out = image.swapaxes(1, 2), out.swapaxes(1, 2)
    parts = cut_into_parts(image.shape[:3], settings.pyramid_levels, call.table.shape[1])
    faults = 0
    for part in parts:
        pixels, result = call.image, call.out
        if len(parts) > 1 or image is not pixels.array:
            pixels = pixels._replace(array=image[part.read])
            result = result._replace(array=out[part.read])
        faults |= _run_part(settings, pixels, result, call.table, part)
    restore_alpha(call.image.array, call.out.array, call.out.colours)
    return faults


def _run_part(
    settings: Laplacian,
    image: Pixels[np.ndarray],
    out: Pixels[np.ndarray],
    table: np.ndarray,
    part: Part,
) -> int:
    levels, (table_rows, intensities) = settings.pyramid_levels, table.shape
    plan, sizes = _plan(image.array.shape, part.rows, part.columns, levels, intensities)
    tables = arranged(table)  # This keeps their memory alive during the call.
    job = Job(
        image=reading(image),
        out=writing(out, settings.clip),
        top=part.top,
        left=part.left,
        stacks=tables.stacks,
        lines=tables.lines,
        table_rows=table_rows,
        gaps=intensities - 1,
        levels=levels,
        slope=settings.slope,
        epsilon=settings.epsilon,
        roll_off=settings.roll_off,
        **sizes,
    )
    return plan.run(job)


@lru_cache(maxsize=64)
def _plan(
    shape: tuple[int, ...], rows: int, columns: int, levels: int, intensities: int
) -> tuple[Plan, dict[str, int]]:
    """For images of `shape`, of which so many rows and columns are written."""
    images, height, width, channels = shape
    planes = count_planes(intensities)
    pyramid_size = pyramid_floats(height, width, levels, intensities)
    fix = "use fewer intensity_levels, or pass a Dask array to work in tiles"
    require_room(4 * images * pyramid_size, "the pyramids", fix)

    strip = round_up(min(_STRIP, width + _MARGINS), 4 * STRIP_ALIGNMENT)
    work = -(-intensities // GROUP)  # Each group of intensities is remapped in a pass of its own.
    down, up = list[Stage](), list[Stage]()
    for level in range(FIRST_STORED, levels):
        _, _, last_row, last_column = level_shape.py_func(height, width, level)
        size = {"rows": MARGIN + last_row + 1, "columns": MARGIN + last_column + 1}
        if level == FIRST_STORED:
            down.append(Stage(**size, strip=strip // 4, band=32, pixels_per_item=16 * work))
        else:
            down.append(Stage(**size, strip=strip // 2, pixels_per_item=planes // 2))
        up.insert(0, Stage(**size, strip=strip // 2))
    finish = Stage(rows=rows, columns=columns, strip=strip, band=128, pixels_per_item=work)

    pitch, half_pitch = padded(strip + 2 * BLOCK), padded(strip // 2 + BLOCK)
    scratch = Scratch(
        pyramids=Shared(images * pyramid_size + 2 * BLOCK),
        colour_ring=PIXEL_RING * channels * pitch,
        grey_ring=PIXEL_RING * pitch,
        offset_ring=PIXEL_RING * pitch,
        half_ring=HALF_RING * planes * half_pitch,
        carried_stacks=round_up(intensities, GROUP) * strip // 4,
        made_stacks=2 * LANES * GROUP,
        line=pitch,
        zeros=half_pitch,
        spans=pitch // LANES,
        outputs=2 * pitch,
    )
    plan = Plan(_run_stage, (), images, scratch, *down, *up, finish, on_unit_scale=True)
    sizes = {"planes": planes, "pyramid_size": pyramid_size}
    return plan, {**sizes, "pitch": pitch, "half_pitch": half_pitch}


@routine
def _run_stage(job: Job, scratch: Scratch, tile: Tile) -> int:
    stored = max(job.levels - FIRST_STORED, 0)
    if tile.stage == 2 * stored:
        return _finish(job, scratch, tile)
    # The stages of the stored levels count rows and columns from the start of the margin.
    tile = _moved(tile, -MARGIN, -MARGIN)
    if tile.stage == 0:
        _remap_and_downsample(job, scratch, tile)
    elif tile.stage < stored:
        _downsample_stored(job, scratch, tile, FIRST_STORED + tile.stage)
    else:
        _collapse_stored(job, scratch, tile, job.levels - 1 - (tile.stage - stored))
    return 0


@inline
def _moved(tile: Tile, down: int, across: int) -> Tile:
    top, bottom = tile.top + down, tile.bottom + down
    return Tile(tile.stage, tile.image, top, bottom, tile.left + across, tile.right + across)


@routine
def _remap_and_downsample(job: Job, scratch: Scratch, tile: Tile) -> None:
    """Make a tile of level 2. Its row y takes rows 2y - 1 to 2y + 2 of level 1, from two steps."""
    count = tile.right - tile.left
    samples = 2 * whole_vectors(count) + 2  # Of level 1.
    left, next_y = 2 * (2 * tile.left - 1) - 1, STEP_ROWS * tile.top - 3
    for step in range(tile.top, tile.bottom + 1):
        while next_y <= STEP_ROWS * step + 2:
            read_pixels(job, scratch, tile.image, next_y, left, 2 * samples + 2, False)
            next_y += 1
        downsample_greys(job, scratch, step, 0, samples)
        # The first step only begins a row. What it writes is replaced by the second.
        y = max(step - 1, tile.top)
        out = stored_row(job, scratch, tile.image, FIRST_STORED, y, tile.left)
        ahead = upcoming(job.image, tile.image, next_y, left, LINE_PIXELS)
        remap_to_level_2(job, scratch, step, out, count, ahead)
        greys = (
            half_row(job, scratch, 2 * y - 1).greys,
            half_row(job, scratch, 2 * y).greys,
            half_row(job, scratch, 2 * y + 1).greys,
            half_row(job, scratch, 2 * y + 2).greys,
        )
        downsample(greys, scratch.line, out.greys, count)
        _fill_aprons(job, tile, FIRST_STORED, out)


@routine
def _downsample_stored(job: Job, scratch: Scratch, tile: Tile, level: int) -> None:
    image, finer, left = tile.image, level - 1, 2 * tile.left - 1
    for y in range(tile.top, tile.bottom):
        a = stored_row(job, scratch, image, finer, 2 * y - 1, left)
        b = stored_row(job, scratch, image, finer, 2 * y, left)
        c = stored_row(job, scratch, image, finer, 2 * y + 1, left)
        d = stored_row(job, scratch, image, finer, 2 * y + 2, left)
        out = stored_row(job, scratch, image, level, y, tile.left)
        for number in range(GREYS, job.gaps + 1):
            rows = plane(a, number), plane(b, number), plane(c, number), plane(d, number)
            downsample(rows, scratch.line, plane(out, number), tile.right - tile.left)
        _fill_aprons(job, tile, level, out)


@routine
def _fill_aprons(job: Job, tile: Tile, level: int, row: Row) -> None:
    last_column = level_shape(job.image.height, job.image.width, level).last_column
    for number in range(GREYS, job.gaps + 1):
        first = plane(row, number)
        last = first + (last_column - tile.left)
        for distance in range(1, APRON + 1):
            if tile.left == -MARGIN:
                first[-distance] = first[0]
            if tile.right > last_column:
                last[distance] = last[0]


@routine
def _collapse_stored(job: Job, scratch: Scratch, tile: Tile, level: int) -> None:
    count = tile.right - tile.left
    # A whole block could reach into another thread's tile, so outputs are made aside and copied.
    outs = scratch.outputs, scratch.outputs + job.pitch
    for pair in range((tile.top + 1) // 2, tile.bottom // 2 + 1):
        upper, lower = max(2 * pair - 1, tile.top), min(2 * pair, tile.bottom - 1)
        fine = (
            stored_row(job, scratch, tile.image, level, upper, tile.left),
            stored_row(job, scratch, tile.image, level, lower, tile.left),
        )
        coarse = _coarser_rows(job, scratch, tile.image, level, pair, tile.left, count)
        collapse(job, scratch.spans, fine, coarse, outs, count)
        for y in range(upper, lower + 1):
            which = y - (2 * pair - 1)
            copy(outs[which], fine[which].greys, count)


@routine
def _coarser_rows(
    job: Job, scratch: Scratch, image: int, level: int, pair: int, left: int, count: int
) -> RowPair:
    """The two rows of the next level between which a pair lies. The last level lies over zeros."""
    if level + 1 == job.levels:
        clear(scratch.zeros, count // 2 + BLOCK)
        zeros = Row(greys=scratch.zeros + 1, pitch=0)
        return zeros, zeros
    if level == 0:
        above, below = half_row(job, scratch, pair - 1), half_row(job, scratch, pair)
        return Row(above.greys + MARGIN, above.pitch), Row(below.greys + MARGIN, below.pitch)
    return (
        stored_row(job, scratch, image, level + 1, pair - 1, left // 2),
        stored_row(job, scratch, image, level + 1, pair, left // 2),
    )


@routine
def _finish(job: Job, scratch: Scratch, tile: Tile) -> int:
    """Make a tile of the result.

    Step s makes pair s of level 1, and then pairs 2s - 1 and 2s of pixels. The ring of level 1
    starts MARGIN samples before the tile. The rings of pixels start a whole vector before it, so
    that the tile's own pixels are aligned.
    """
    tile = _moved(tile, job.top, job.left)
    half_left, left = tile.left // 2 - MARGIN, tile.left - LANES
    samples = (tile.right + 1) // 2 + 1 - half_left
    first_tap, pixels = 2 * half_left - 1 - left, LANES + 2 * whole_vectors(samples)
    first_pair, last_pair = (tile.top + 1) // 2, tile.bottom // 2
    faults, next_y = 0, STEP_ROWS * (first_pair // 2) - 3
    for step in range(first_pair // 2, (last_pair + 1) // 2 + 1):
        while next_y <= STEP_ROWS * step + 2:
            faults |= read_pixels(job, scratch, tile.image, next_y, left, pixels, True)
            next_y += 1
        if job.levels > 1:
            downsample_greys(job, scratch, step, first_tap, samples)
            ahead = upcoming(job.image, tile.image, next_y, left, LINE_PIXELS)
            remap_to_level_1(job, scratch, step, first_tap, samples, ahead)
            fine = half_row(job, scratch, 2 * step - 1), half_row(job, scratch, 2 * step)
            coarse = _coarser_rows(job, scratch, tile.image, 1, step, half_left, samples)
            collapse(job, scratch.spans, fine, coarse, (fine[0].greys, fine[1].greys), samples)
        for pair in range(max(2 * step - 1, first_pair), min(2 * step, last_pair) + 1):
            _write_pair(job, scratch, tile, pair)
    return faults


@inline
def _write_pair(job: Job, scratch: Scratch, tile: Tile, pair: int) -> None:
    count, upper = tile.right - tile.left, 2 * pair - 1
    fine = (
        Row(greys=grey_row(job, scratch, upper) + LANES, pitch=0),
        Row(greys=grey_row(job, scratch, upper + 1) + LANES, pitch=0),
    )
    coarse = _coarser_rows(job, scratch, tile.image, 0, pair, tile.left, count)
    outs = scratch.outputs, scratch.outputs + job.pitch
    collapse(job, scratch.spans, fine, coarse, outs, count)
    for y in range(max(upper, tile.top), min(upper + 2, tile.bottom)):
        row = PixelRow(
            colours=colour_row(job, scratch, y) + LANES,
            greys=fine[y - upper].greys,
            offsets=offset_row(job, scratch, y) + LANES,
            outputs=outs[y - upper],
        )
        recolour(job, row, count, upcoming(job.out, tile.image, y, tile.left))
        write_row(job.out, tile.image, y, tile.left, count, row.colours, job.pitch)
