"""The bilateral grid, streamed so that the whole grid never exists.

Threads take bands of rows, in strips narrow enough for their rows of the grid to stay in cache.
The reference's three stages run one behind the other, a row of nodes at a time:

    splat row r, and blur it along the bins and x     into the ring of five blurred rows
    blur rows r - 4 to r along y, giving row r - 2    into the ring of two finished rows
    slice the pixels between rows r - 3 and r - 2     into the result

`layout.py` says where things are kept. `splat.py` and `slice.py` have the
arithmetic of those two stages.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.bilateral.layout import (
    BLOCK_ROWS,
    LARGEST_WHOLE_CELL,
    RADIUS,
    TAPS,
    GridRow,
    Job,
    Scratch,
)
from kernels_cpu.operators.bilateral.slice import BATCH, locate_columns, slice_rows
from kernels_cpu.operators.bilateral.splat import PLACE_FIELDS, place_blocks, splat
from kernels_cpu.rows.pixels import reading, writing
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.tiles import Stage, Tile, strip_width
from kernels_cpu.simd import LANES, Floats, load, store
from refimpl.backend import Call, Pixels
from refimpl.bilateral import Bilateral

_GRID_ROW_FLOATS = 8192  # Nine such rows are in use, and fit a second-level cache of 512 KB.
# Each strip splats five cells that its neighbours splat too, so it must not be too narrow.
_FEWEST_STRIP_CELLS, _FEWEST_LARGE_CELLS, _WIDEST_STRIP = 32, 16, 2048
_BAND_CELLS = 32  # The same holds for the height of a thread's band.
_TERMS_SLICED_PER_PIXEL, _TERMS_BLURRED_PER_PIXEL = 64, 8  # As much work as one plain pixel.
_MOST_GUIDE_CHANNELS = 4
# The slice runs less than this many cells behind the splat. For cells up to the second size, a ring
# of so many rows of depths costs less than reading the guide again.
_CELLS_BEHIND, _LARGEST_KEPT_CELL = 4, 32


def run(settings: Bilateral, call: Call[np.ndarray]) -> int:
    image = call.image
    # Without a guide, the slice may read the image again, but need not check it a second time.
    guide = call.companion or Pixels(image.array, image.colours, image.limits)
    plan, sizes = _plan(image.array.shape, guide.colours, settings.cell, settings.sigma_color)
    job = Job(
        image=reading(image),
        guide=reading(guide),
        out=writing(call.out),
        guided=call.companion is not None,
        **sizes,
    )
    return plan.run(job)


@lru_cache(maxsize=64)
def _plan(
    shape: tuple[int, ...], colours: int, cell: int, sigma_color: float
) -> tuple[Plan, dict[str, Any]]:
    images, height, width, channels = shape
    terms = 4 if channels >= 3 else 2  # The count, and the channels that are sliced together.
    bins_per_unit = float(np.float32(1 / sigma_color))
    bins = math.ceil(bins_per_unit) + 1
    cells = max(_GRID_ROW_FLOATS // (bins * (1 + channels)), _FEWEST_STRIP_CELLS)
    strip = strip_width(width, min(cells * cell, max(_WIDEST_STRIP, _FEWEST_LARGE_CELLS * cell)))
    widest = _grid_row.py_func(cell - 1, cell - 1 + strip, cell, channels, width)
    grid_pitch = padded(bins * widest.bin_size)
    histogram = grid_pitch + 2 * RADIUS * widest.bin_size

    block_rows = math.ceil(cell / math.ceil(cell / BLOCK_ROWS))  # Equal parts of a cell.
    # Of cells that are wider than a vector, only what lies inside the image is read.
    pitch = padded(widest.nodes * cell if cell <= LANES else min(widest.nodes * cell, width))
    row_pitch = (channels | 1) * pitch  # Odd, as in `padded`.
    keeps_depths = cell <= _LARGEST_KEPT_CELL
    depth_rows = _CELLS_BEHIND * cell if keeps_depths else block_rows
    blocks = pitch // LANES + 3 * widest.nodes  # Each cell may add a remainder and two edges.
    scratch = Scratch(
        pixels=min(block_rows, height) * row_pitch,
        guide=_MOST_GUIDE_CHANNELS * pitch,
        depths=min(depth_rows, height) * pitch,
        spans=blocks * 2,
        places=blocks * PLACE_FIELDS,
        bins=min(block_rows, height) * pitch,
        columns_in_cell=LANES,
        histogram=histogram,
        partial_histogram=histogram if cell > LARGEST_WHOLE_CELL else 0,
        blurred_bins=grid_pitch,
        blurred_ring=TAPS * grid_pitch,
        finished_ring=2 * grid_pitch,
        left_nodes=padded(strip),
        x_fractions=padded(strip),
        y_fractions=block_rows,
        edges=BATCH * bins * 2 * terms * LANES,
        sums=block_rows * terms * LANES,
    )
    # In noise each pixel visits every bin, and small cells add the blurring of a large grid.
    column = bins * (1 + channels)
    work = 1 + column // _TERMS_SLICED_PER_PIXEL + column // (_TERMS_BLURRED_PER_PIXEL * cell**2)
    stage = Stage(height, width, strip, band=_BAND_CELLS * cell, pixels_per_item=work)
    return Plan(_filter_tile, (terms, colours), images, scratch, stage, on_unit_scale=True), {
        "cell": cell,
        "top_bin": bins - 1,
        "block_rows": block_rows,
        "depth_rows": depth_rows,
        "keeps_depths": keeps_depths,
        "grid_pitch": grid_pitch,
        "pitch": pitch,
        "row_pitch": row_pitch,
        "bins_per_unit": bins_per_unit,
    }


@routine
def _grid_row(left: int, right: int, cell: int, channels: int, width: int) -> GridRow:
    """The nodes that enclose these columns, and RADIUS more on each side."""
    first, last = left // cell - RADIUS, (right - 1) // cell + 1 + RADIUS
    nodes = last + 1 - first
    vectors = ((1 + channels) * nodes + LANES - 1) // LANES
    left = first * cell - cell // 2
    right = left + nodes * cell
    if cell > LANES:  # Narrow cells read their few copies of the edge, and wide ones count them.
        left, right = max(left, 0), min(right, width)
    return GridRow(first_node=first, nodes=nodes, bin_size=vectors * LANES, left=left, right=right)


@routine
def _filter_tile(job: Job, scratch: Scratch, tile: Tile, terms: int, colours: int) -> int:
    grid = _grid_row(tile.left, tile.right, job.cell, job.image.channels, job.image.width)
    cell, pitch, size = job.cell, job.grid_pitch, (job.top_bin + 1) * grid.bin_size
    first_row, last_row = tile.top // cell, (tile.bottom - 1) // cell + 1
    locate_columns(job, scratch, tile)
    blocks, faults = place_blocks(job, scratch, grid), 0
    for row in range(first_row - RADIUS, last_row + RADIUS + 1):
        faults |= splat(job, scratch, grid, blocks, tile.image, row, terms, colours)
        _blur_along(scratch.histogram, grid.bin_size, scratch.blurred_bins, size)
        _blur_along(scratch.blurred_bins, 1, scratch.blurred_ring + row % TAPS * pitch, size)
        finished = row - RADIUS
        if finished >= first_row:
            out = scratch.finished_ring + finished % 2 * pitch
            _blur_along_y(scratch.blurred_ring, pitch, finished, out, size)
        top, bottom = max((finished - 1) * cell, tile.top), min(finished * cell, tile.bottom)
        while top < bottom:
            # A block's depths must not wrap around the end of their ring.
            stop = min(top + min(job.block_rows, job.depth_rows - top % job.depth_rows), bottom)
            rows = Tile(tile.stage, tile.image, top, stop, tile.left, tile.right)
            slice_rows(job, scratch, grid, rows, terms, colours)
            top = stop
    return faults


@routine
def _blur(a: Floats, b: Floats, c: Floats, d: Floats, e: Floats, out: Floats, count: int) -> None:
    """Weigh five runs by 1, 4, 6, 4, 1. The division by the count will undo their gain."""
    for i in range(0, count, LANES):
        far, near = load(a + i) + load(e + i), load(b + i) + load(d + i)
        store(out + i, far + near * 4 + load(c + i) * 6)


@inline
def _blur_along(row: Floats, step: int, out: Floats, count: int) -> None:
    """The result starts at the row's third tap, so it drops the margin that the blur uses up."""
    _blur(row, row + step, row + 2 * step, row + 3 * step, row + 4 * step, out, count)


@inline
def _blur_along_y(ring: Floats, pitch: int, centre: int, out: Floats, count: int) -> None:
    a, b = ring + (centre - 2) % TAPS * pitch, ring + (centre - 1) % TAPS * pitch
    d, e = ring + (centre + 1) % TAPS * pitch, ring + (centre + 2) % TAPS * pitch
    _blur(a, b, ring + centre % TAPS * pitch, d, e, out, count)
