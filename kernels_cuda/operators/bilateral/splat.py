"""The bilateral grid's splat, and its blur along brightness.

A thread takes a whole cell, and has a histogram of its own in shared memory, so nothing needs an
atomic or a barrier. It loads up to 32 pixels before it adds the first. A histogram too deep for
shared memory is kept in the grid itself. Large cells are cut into pieces that a second kernel
merges, which keeps float32 sums short. A pixel on the edge is added once, for all of its copies.
"""

from typing import NamedTuple

from kernels_cuda.device.borders import clamp, copies
from kernels_cuda.device.common import HALF, NO_QUAD, ONE, ZERO
from kernels_cuda.device.grid import Grid
from kernels_cuda.device.intrinsics import add_scaled, divide, registers, shared_floats, unfused_sum
from kernels_cuda.device.pixels import (
    MAX_GROUP,
    SLOTS,
    Image,
    check_pixels,
    colour_at,
    describe,
    read_pixels,
)
from kernels_cuda.jit.compiling import Block, fixed, kernel, thread_index, thread_position, tiles
from kernels_cuda.jit.language import Floats, device, float32, int32, step, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.bilateral.layout import (
    MARGIN,
    Bins,
    blur_bins,
    depth_of,
    load_bin,
    store_bin,
)
from kernels_cuda.runtime.plans import MAX_SHARED_BYTES, Plan
from kernels_cuda.runtime.views import View
from refimpl.backend import Pixels

_THREADS = 128
_LARGEST_PIECE = 10  # Pixels along a side.
_RUN, _MOST_ROWS = 8, 4  # The pixels that are loaded together.
_RUN_SLOTS = _RUN * SLOTS
_LOADED = _MOST_ROWS * _RUN_SLOTS


class _Cut(NamedTuple):
    """How the cells are cut along one axis."""

    pieces: int  # In each cell.
    size: int


class _Job(NamedTuple):
    image: Image
    guide: Image
    is_self_guided: bool  # Whether the image is the guide's own colours.
    bins: Bins
    down: _Cut
    across: _Cut
    rows: int  # Loaded together.
    is_shallow: bool  # Whether the histograms fit in shared memory.
    pieces: Floats
    shape: Grid  # Of `pieces`.


def pieces_in_cell(height: int, width: int, cell: int) -> int:
    return _cut(height, cell).pieces * _cut(width, cell).pieces


def splat(
    plan: Plan, image: Pixels[View] | None, guide: Pixels[View], bins: Bins, shape: Grid
) -> View:
    """The grid of an image, or with None of the guide's colours, blurred along brightness."""
    images, height, width, _ = guide.array.shape
    down, across = _cut(height, bins.cell), _cut(width, bins.cell)
    cut = shape._replace(rows=shape.rows * down.pieces, columns=shape.columns * across.pieces)
    pieces, histograms = plan.scratch((images, *cut)), 4 * _THREADS * bins.depth * bins.lanes
    channels = guide.colours + (image.array.shape[3] if image else 0)
    job = _Job(
        image=describe(image or guide, MAX_GROUP),
        guide=describe(guide, MAX_GROUP),
        is_self_guided=fixed(image is None),
        bins=bins,
        down=down,
        across=across,
        rows=fixed(max(_MOST_ROWS // channels, 1)),
        is_shallow=fixed(histograms <= MAX_SHARED_BYTES),
        pieces=pieces,
        shape=cut,
    )
    shared_bytes = histograms if job.is_shallow else 0
    plan.cover(_splat, (cut.columns, cut.rows, images), job, shared_bytes=shared_bytes)
    if cut == shape:
        return pieces
    grid = plan.scratch((images, *shape))
    items = (shape.planes * shape.columns * shape.numbers, shape.rows, images)
    plan.cover(_merge, items, pieces, grid, shape, down.pieces, across.pieces)
    return grid


def _cut(extent: int, cell: int) -> _Cut:
    pixels = min(cell, extent)
    pieces = tiles(pixels, _LARGEST_PIECE)
    return _Cut(pieces=pieces, size=tiles(pixels, pieces))


@device
def _pixels_of(piece: int, cut: _Cut, cell: int, extent: int) -> tuple[int, int, int]:
    """Along one axis: where a piece's cell starts, and the piece's first and last real pixels."""
    node, part = divide(piece, cut.pieces)
    start = (node - MARGIN) * cell - (cell >> 1)
    first = clamp(start, 0, extent - 1) + part * cut.size
    return start, first, min(first + cut.size - 1, clamp(start + cell - 1, 0, extent - 1))


@device
def _read(job: _Job, image: Image, n: int, y: int, x: int, pixels: Floats) -> None:
    for j in unrolled(job.rows):
        read_pixels(image, n, min(y + j, image.height - 1), x, _RUN, pixels + j * _RUN_SLOTS)
    check_pixels(image, pixels, job.rows * _RUN)


@device
def _add_pixels(job: _Job, n: int, row: int, column: int, histogram: Floats, pitch: int) -> None:
    guide, image, bins, cell = job.guide, job.image, job.bins, job.bins.cell
    top, first_y, last_y = _pixels_of(row, job.down, cell, guide.height)
    left, first_x, last_x = _pixels_of(column, job.across, cell, guide.width)
    edges, values, weights = registers(_LOADED), registers(_LOADED), registers(_RUN)
    aligned_x = first_x & -max(guide.group, image.group) if first_x <= last_x else last_x + 1
    for x in range(aligned_x, last_x + 1, _RUN):
        for i in unrolled(_RUN):
            is_inside = (first_x <= x + i) & (x + i <= last_x)
            weights[i] = copies(x + i, left, left + cell, guide.width) if is_inside else 0
        for y in range(first_y, last_y + 1, job.rows):
            _read(job, guide, n, y, x, edges)
            if not job.is_self_guided:
                _read(job, image, n, y, x, values)
            for j in unrolled(job.rows):
                rows = float32(
                    copies(y + j, top, top + cell, guide.height) if y + j <= last_y else 0
                )
                for i in unrolled(_RUN):
                    colour, weight = colour_at(guide, edges, j * _RUN + i), rows * weights[i]
                    at = int32(unfused_sum(depth_of(guide, colour, bins), HALF)) * pitch
                    if not job.is_self_guided:
                        colour = colour_at(image, values, j * _RUN + i)
                    if weight > ZERO:
                        terms = colour[0], colour[1], colour[2], ONE
                        sums = add_scaled(load_bin(histogram, at, bins), terms, weight)
                        store_bin(histogram, at, bins, sums)


@device
def _blur_z(bins: Bins, histogram: Floats, pitch: int, out: Floats, out_pitch: int) -> None:
    """A bin is read before it is written, so the histogram may be the result too."""
    a, b, c, d = NO_QUAD, NO_QUAD, load_bin(histogram, 0, bins), load_bin(histogram, pitch, bins)
    for z in range(bins.depth):
        e = load_bin(histogram, (z + 2) * pitch, bins) if z + 2 < bins.depth else NO_QUAD
        store_bin(out, z * out_pitch, bins, blur_bins(a, b, c, d, e))
        a, b, c, d = b, c, d, e


@kernel(_THREADS)
@cuda.jit
def _splat(first: Block, job: _Job) -> None:
    (column, row, n), bins, shape = thread_position(first), job.bins, job.shape
    if column >= shape.columns:
        return
    row_pitch = shape.planes * shape.columns * bins.lanes
    out = step(job.pieces, n * shape.rows + row, row_pitch) + column * bins.lanes
    histogram, pitch = out, shape.columns
    if job.is_shallow:
        histogram, pitch = shared_floats() + thread_index()[0] * bins.lanes, _THREADS
    for z in range(bins.depth):
        store_bin(histogram, z * pitch, bins, NO_QUAD)
    _add_pixels(job, n, row, column, histogram, pitch)
    _blur_z(bins, histogram, pitch, out, shape.columns)


@kernel(_THREADS)
@cuda.jit
def _merge(first: Block, pieces: Floats, out: Floats, grid: Grid, down: int, across: int) -> None:
    number, row, n = thread_position(first)
    length = grid.planes * grid.columns * grid.numbers
    if number >= length:
        return
    row += n * grid.rows
    place, lane = divide(number, grid.numbers)
    total = ZERO
    for piece_row in range(row * down, (row + 1) * down):
        line = step(pieces, piece_row, length * across) + (place * across * grid.numbers + lane)
        subtotal = ZERO
        for piece in range(across):
            subtotal += line[piece * grid.numbers]
        total += subtotal
    step(out, row, length)[number] = total
