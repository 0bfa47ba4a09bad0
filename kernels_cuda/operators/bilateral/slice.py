"""The bilateral grid's blur along x and y, and its slice.

A block takes a tile of pixels. It blurs the nodes under that tile into shared memory, first along y
as it loads them and then along x in place, so the blurred grid never reaches the GPU's memory. A
thread then slices patches four pixels wide, whose loads are in flight together. A grid too
deep for shared memory is blurred by a kernel of its own, and is sliced where it lies.
"""

from typing import NamedTuple

from kernels_cuda.device import grid
from kernels_cuda.device.common import HALF, NO_QUAD
from kernels_cuda.device.grid import Grid
from kernels_cuda.device.intrinsics import WARP, divide, lerp, reciprocal, registers, shared_floats
from kernels_cuda.device.pixels import (
    SLOTS,
    Image,
    colour_at,
    describe,
    read_pixels,
    set_colour,
    write_pixels,
)
from kernels_cuda.jit.compiling import Block, block_position, fixed, kernel, thread_index, tiles
from kernels_cuda.jit.language import Floats, Vector, device, float32, int32, step, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.bilateral.layout import (
    MARGIN,
    TAPS,
    Bins,
    blur_bins,
    depth_of,
    load_bin,
    store_bin,
)
from kernels_cuda.runtime.plans import MAX_SHARED_BYTES, Plan
from kernels_cuda.runtime.views import View
from refimpl.backend import Pixels

_THREADS = 384  # A warp for each bin of the default grid.
_CELLS_ACROSS = 24  # With their last node and the margins, a warp loads them in one go.
_CELLS_DOWN = (8, 4)  # A tile takes the first that fits in shared memory.
_PITCH = WARP + 1  # This puts a node's bins in different banks of shared memory.
# A tile holds whole cells up to this size. Beyond it, it is as large as with cells of the second.
_LARGEST_WHOLE_CELL, _USUAL_CELL = 11, 8
_PATCH = 4  # Its width, and its height for grey.
_COLOUR_PATCH_ROWS = 2  # More would take the registers that a second resident block needs.
_ROW_SLOTS = _PATCH * SLOTS
_PATCH_SLOTS = _PATCH * _ROW_SLOTS


class _Job(NamedTuple):
    guide: Image
    out: Image
    bins: Bins
    nodes: Floats
    shape: Grid  # Of `nodes`.
    is_fused: bool  # Whether the nodes have yet to be blurred.
    cells_down: int
    tile_height: int
    tile_width: int
    patch_rows: int
    per_pixel: float  # 1 / cell


def blur_and_slice(
    plan: Plan, nodes: View, guide: Pixels[View], out: Pixels[View], bins: Bins
) -> None:
    row_bytes = 4 * bins.depth * _PITCH * bins.lanes
    fitting = [cells for cells in _CELLS_DOWN if (cells + 1) * row_bytes <= MAX_SHARED_BYTES]
    if not fitting:
        nodes = grid.blur(plan, _blur, nodes, len(TAPS))
    cells_down = (fitting or _CELLS_DOWN)[0]
    unit = bins.cell if bins.cell <= _LARGEST_WHOLE_CELL else _USUAL_CELL
    job = _Job(
        guide=describe(guide._replace(fault=0), _PATCH),
        out=describe(out, _PATCH),
        bins=bins,
        nodes=nodes,
        shape=Grid._make(nodes.shape[1:]),
        is_fused=fixed(bool(fitting)),
        cells_down=fixed(cells_down),
        tile_height=cells_down * unit,
        tile_width=_CELLS_ACROSS * unit,
        patch_rows=fixed(_PATCH if guide.colours == out.colours == 1 else _COLOUR_PATCH_ROWS),
        per_pixel=1 / bins.cell,
    )
    images, height, width, _ = out.array.shape
    blocks = tiles(width, job.tile_width), tiles(height, job.tile_height), images
    plan.launch(_slice, blocks, job, shared_bytes=(cells_down + 1) * row_bytes if fitting else 0)


@kernel(grid.THREADS)
@cuda.jit
def _blur(first: Block, source: Floats, out: Floats, shape: Grid, length: int) -> None:
    grid.blur_nodes(first, source, out, shape, length, TAPS)


@device
def _grid_row(job: _Job, n: int, row: int) -> Floats:
    shape = job.shape
    pitch = shape.planes * shape.columns * job.bins.lanes
    return step(job.nodes, n * shape.rows + min(row, shape.rows - 1), pitch)


@device
def _blur_y(job: _Job, n: int, row: int, column: int, staged: Floats) -> None:
    """A warp takes a bin, and each of its threads a column of nodes."""
    (warp, lane), bins = divide(thread_index()[0], WARP), job.bins
    for z in range(warp, bins.depth, _THREADS // WARP):
        at = z * job.shape.columns + min(column + lane, job.shape.columns - 1)
        a = b = c = d = NO_QUAD
        for j in unrolled(job.cells_down + 1 + 2 * MARGIN):
            e = load_bin(_grid_row(job, n, row + j), at, bins)
            if j >= 2 * MARGIN:
                line = (j - 2 * MARGIN) * bins.depth + z
                store_bin(staged, line * _PITCH + lane, bins, blur_bins(a, b, c, d, e))
            a, b, c, d = b, c, d, e


@device
def _blur_x(job: _Job, staged: Floats) -> None:
    """A thread takes a line of nodes, and blurs it in place."""
    bins = job.bins
    for line in range(thread_index()[0], (job.cells_down + 1) * bins.depth, _THREADS):
        nodes = staged + line * _PITCH * bins.lanes
        a = b = c = d = NO_QUAD
        for i in unrolled(_CELLS_ACROSS + 1 + 2 * MARGIN):
            e = load_bin(nodes, i, bins)
            if i >= 2 * MARGIN:
                store_bin(nodes, i - 2 * MARGIN, bins, blur_bins(a, b, c, d, e))
            a, b, c, d = b, c, d, e


@device
def _between_nodes(job: _Job, offset: int) -> tuple[int, float]:
    """The node before a pixel, and how far past it the pixel lies, counted from a nearby node."""
    node = int32((float32(offset) + HALF) * job.per_pixel)
    return node, float32(offset - node * job.bins.cell) * job.per_pixel


@device
def _sample_row(nodes: Floats, pitch: int, bins: Bins, across: float, deep: float) -> Vector:
    deeper = nodes + pitch * bins.lanes
    left = lerp(load_bin(nodes, 0, bins), load_bin(deeper, 0, bins), deep)
    return lerp(left, lerp(load_bin(nodes, 1, bins), load_bin(deeper, 1, bins), deep), across)


@device
def _slice_patch(
    job: _Job, n: int, top: int, left: int, origin: tuple[int, int], nodes: Floats, pitch: int
) -> None:
    """`nodes` starts with the node at the pixel `origin`, and its lines are `pitch` bins apart."""
    guide, bins, pixels = job.guide, job.bins, registers(_PATCH_SLOTS)
    for j in unrolled(job.patch_rows):
        read_pixels(guide, n, min(top + j, guide.height - 1), left, _PATCH, pixels + j * _ROW_SLOTS)
    for j in unrolled(job.patch_rows):
        run = pixels + j * _ROW_SLOTS
        row, down = _between_nodes(job, min(top + j, guide.height - 1) - origin[0])
        for i in unrolled(_PATCH):
            column, across = _between_nodes(job, min(left + i, guide.width - 1) - origin[1])
            z = depth_of(guide, colour_at(guide, run, i), bins)
            below = int32(z)
            above = nodes + ((row * bins.depth + below) * pitch + column) * bins.lanes
            under, deep = above + bins.depth * pitch * bins.lanes, z - float32(below)
            upper = _sample_row(above, pitch, bins, across, deep)
            red, green, blue, count = lerp(
                upper, _sample_row(under, pitch, bins, across, deep), down
            )
            share = reciprocal(count)
            set_colour(job.out, run, i, (red * share, green * share, blue * share), False)
    for j in unrolled(job.patch_rows):
        if top + j < guide.height:
            write_pixels(job.out, n, top + j, left, _PATCH, pixels + j * _ROW_SLOTS)


@kernel(_THREADS, resident=2)
@cuda.jit
def _slice(first: Block, job: _Job) -> None:
    (tile_x, tile_y, n), cell = block_position(first), job.bins.cell
    top, left = tile_y * job.tile_height, tile_x * job.tile_width
    row, column = divide(top, cell)[0], divide(left, cell)[0]
    if job.is_fused:
        nodes, pitch = shared_floats(), _PITCH
        _blur_y(job, n, row, column, nodes)
        cuda.syncthreads()
        _blur_x(job, nodes)
        cuda.syncthreads()
    else:
        nodes, pitch = _grid_row(job, n, row) + column * job.bins.lanes, job.shape.columns

    rows = job.patch_rows
    down = divide(min(job.tile_height, job.out.height - top) + rows - 1, rows)[0]
    across = divide(min(job.tile_width, job.out.width - left) + _PATCH - 1, _PATCH)[0]
    for patch in range(thread_index()[0], down * across, _THREADS):
        y, x = divide(patch, across)
        origin = row * cell, column * cell
        _slice_patch(job, n, top + y * rows, left + x * _PATCH, origin, nodes, pitch)
