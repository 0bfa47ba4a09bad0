"""The bilateral grid's splat: each node counts and sums the pixels of its cell, bin by bin.

A block first sums down its columns, for one bin at a time, with the pixels of other bins masked
out. It then sums across the lanes of each cell. Blocks start where cells do, so the order of a
cell's sums does not depend on how the image was cut into tiles.
"""

from typing import NamedTuple

from numba import float32, int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.bilateral.layout import (
    LARGEST_WHOLE_CELL,
    RADIUS,
    GridRow,
    Job,
    Scratch,
    depth,
    guide_planes,
)
from kernels_cpu.rows.borders import Run, next_run
from kernels_cpu.rows.common import LANE_BITS, add_rows, clear, span
from kernels_cpu.rows.pixels import read_row
from kernels_cpu.rows.prefetching import Upcoming, fetch, upcoming
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    bitcast,
    broadcast,
    convert,
    iota,
    keep_rolled,
    load,
    maximum,
    minimum,
    permute,
    store,
    total,
    uniform,
    where_equal,
    where_less,
)

_ALL_BITS = -1


class Block(NamedTuple):
    """Pixels that are splatted together: several narrow cells side by side, or part of one."""

    x: int  # In `Scratch.pixels`.
    rows: int
    cells: int
    columns: int  # Of each cell.
    repeats: int  # More than 1 if the pixels also stand for copies beyond the image's edge.
    nodes: Floats  # The first cell's count in bin 0.
    below: Upcoming  # The rows that are read next, which are fetched meanwhile.


@routine
def splat(
    job: Job, scratch: Scratch, grid: GridRow, image: int, row: int, terms: int, colours: int
) -> int:
    """Sum one row of cells into `scratch.histogram`, and return the faults."""
    size = (RADIUS + job.top_bin + 1 + RADIUS) * grid.bin_size
    for lane in range(LANES):
        scratch.columns_in_cell[lane] = lane % job.cell
    clear(scratch.histogram, size)
    top = row * job.cell - job.cell // 2  # A cell is centred on its node.
    y, faults = top, 0
    while y < top + job.cell:
        rows = next_run(y, top + job.cell, job.image.height, job.block_rows)
        in_parts = job.cell > LARGEST_WHOLE_CELL
        sums = scratch.partial_histogram if in_parts else scratch.histogram
        if in_parts:
            clear(sums, size)
        faults |= _splat_rows(job, scratch, grid, image, rows, sums, terms, colours)
        if in_parts:
            add_rows(scratch.histogram, sums, scratch.histogram, size)
        y += rows.length * rows.repeats
    return faults


@inline
def _splat_rows(
    job: Job,
    scratch: Scratch,
    grid: GridRow,
    image: int,
    rows: Run,
    histogram: Floats,
    terms: int,
    colours: int,
) -> int:
    cell, width, cells_in_block = job.cell, job.image.width, max(LANES // job.cell, 1)
    start = grid.first_node * cell - cell // 2
    left, right = start, start + grid.nodes * cell
    if cell > LANES:  # Narrow cells read their few copies of the edge, and wide ones count them.
        left, right = max(left, 0), min(right, width)
    faults = _read_rows(job, scratch, image, rows, left, right - left)
    below = upcoming(job.image, image, rows.start + rows.length, left)
    for node in range(0, grid.nodes, cells_in_block):
        x, stop = start + node * cell, start + (node + 1) * cell
        while x < stop:
            columns = Run(start=x, length=cell, repeats=1)
            if cell > LANES:
                columns = next_run(x, stop, width, LANES)
            block = Block(
                x=columns.start - left,
                rows=rows.length,
                cells=min(cells_in_block, grid.nodes - node),
                columns=columns.length,
                repeats=rows.repeats * columns.repeats,
                nodes=histogram + RADIUS * grid.bin_size + node,
                below=below,
            )
            _splat_block(job, scratch, grid, block, terms, colours)
            x += columns.length * columns.repeats
    return faults


@inline
def _read_rows(job: Job, scratch: Scratch, image: int, rows: Run, left: int, count: int) -> int:
    faults = 0
    for y in range(rows.length):
        planes = scratch.pixels + y * job.row_pitch
        faults |= read_row(job.image, image, rows.start + y, left, count, planes, job.pitch)
        if job.guided:
            guide = guide_planes(job, scratch) + y * job.row_pitch
            faults |= read_row(job.guide, image, rows.start + y, left, count, guide, job.pitch)
    return faults


@inline
def _splat_block(
    job: Job, scratch: Scratch, grid: GridRow, block: Block, terms: int, colours: int
) -> None:
    guide = guide_planes(job, scratch) + block.x
    least, most = broadcast(job.top_bin, int32, LANES), broadcast(0, int32, LANES)
    for y in range(block.rows):
        keep_rolled()
        fetch(block.below, block.x, terms - 1, y)
        nearest_bin = convert(depth(job, guide + y * job.row_pitch, colours) + 0.5, int32)
        store(scratch.bins + y * LANES, nearest_bin)
        least, most = minimum(least, nearest_bin), maximum(most, nearest_bin)
    # Lanes past the block's last column must not widen its span.
    used = block.cells * block.columns
    lowest, highest = span(
        where_less(iota(), used, least, job.top_bin), where_less(iota(), used, most, 0)
    )
    for z in range(lowest, highest + 1):
        keep_rolled()
        counts_plane = block.nodes + z * grid.bin_size
        for channel in range(job.image.channels):
            keep_rolled()
            values = scratch.pixels + channel * job.pitch + block.x
            sums, counts = uniform(0), broadcast(0, int32, LANES)
            for y in range(block.rows):
                keep_rolled()
                in_bin = where_equal(load(scratch.bins + y * LANES), z, _ALL_BITS, 0)
                sums += _masked(load(values + y * job.row_pitch), in_bin)
                counts -= in_bin  # Each pixel of the bin takes off -1.
            _add_to_nodes(job, scratch, block, sums, counts_plane + (1 + channel) * grid.nodes)
            if channel == 0:
                _add_to_nodes(job, scratch, block, convert(counts, float32), counts_plane)


@inline
def _masked(values: Vector, mask: Vector) -> Vector:
    """The values where the mask has all its bits, and zero where it has none.

    `where_equal` cannot choose floats by comparing integers, and a product with 0 would let in the
    NaN of a pixel in another bin.
    """
    return bitcast(bitcast(values, int32) & mask, float32)


@inline
def _add_to_nodes(job: Job, scratch: Scratch, block: Block, sums: Vector, nodes: Floats) -> None:
    """Add up the lanes of each cell, and add the totals to a plane's nodes.

    With several cells, each lane takes in the lane 1, 2, 4, ... to its right, if that is in the
    same cell. A cell's first lane then holds its total.
    """
    # A narrow cell that is left over at a tile's end must be summed in the others' order.
    if 2 * job.cell > LANES:
        in_cell = where_less(convert(iota(), float32), block.columns, sums, 0)
        nodes[0] += total(in_cell) * float32(block.repeats)
        return
    columns_left = block.columns - load(scratch.columns_in_cell)
    for doublings in range(LANE_BITS):
        step = 1 << doublings
        sums = where_less(step, columns_left, sums + permute(sums, iota() + step), sums)
    totals = permute(sums, iota() * block.columns)
    totals = where_less(convert(iota(), float32), block.cells, totals, 0)
    store(nodes, load(nodes) + totals * block.repeats)
