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
    depth_row,
    find_depths,
    find_span,
)
from kernels_cpu.rows.borders import Run, next_run
from kernels_cpu.rows.common import LANE_BITS, add_rows, clear
from kernels_cpu.rows.pixels import read_row
from kernels_cpu.rows.prefetching import fetch, upcoming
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
    permute,
    store,
    total,
    uniform,
    where_equal,
    where_less,
)

_ALL_BITS = -1


class Place(NamedTuple):
    """Columns that are splatted together: several narrow cells side by side, or part of one."""

    x: int  # In `Scratch.pixels`.
    columns: int
    node: int  # Of the first cell.
    repeats: int  # More than 1 if the pixels also stand for copies beyond the image's edge.


PLACE_FIELDS = len(Place._fields)


@routine
def place_blocks(job: Job, scratch: Scratch, grid: GridRow) -> int:
    """List the blocks across a tile, which are the same in all its rows, and count them."""
    cell, cells_in_block, blocks = job.cell, max(LANES // job.cell, 1), 0
    for lane in range(LANES):
        scratch.columns_in_cell[lane] = lane % cell
    for node in range(0, grid.nodes, cells_in_block):
        x = (grid.first_node + node) * cell - cell // 2  # A cell is centred on its node.
        stop = x + min(cells_in_block, grid.nodes - node) * cell
        while x < stop:
            run = Run(start=x, length=stop - x, repeats=1)
            if cell > LANES:
                run = next_run(x, stop, job.image.width, LANES)
            at = Place(x=run.start - grid.left, columns=run.length, node=node, repeats=run.repeats)
            for field in range(PLACE_FIELDS):
                scratch.places[blocks * PLACE_FIELDS + field] = at[field]
            x, blocks = x + run.length * run.repeats, blocks + 1
    return blocks


@inline
def _place(scratch: Scratch, block: int) -> Place:
    fields = scratch.places + block * PLACE_FIELDS
    return Place(x=fields[0], columns=fields[1], node=fields[2], repeats=fields[3])


@routine
def splat(
    job: Job,
    scratch: Scratch,
    grid: GridRow,
    blocks: int,
    image: int,
    row: int,
    terms: int,
    colours: int,
) -> int:
    """Sum one row of cells into `scratch.histogram`, and return the faults."""
    size = (RADIUS + job.top_bin + 1 + RADIUS) * grid.bin_size
    clear(scratch.histogram, size)
    in_parts = job.cell > LARGEST_WHOLE_CELL
    sums = scratch.partial_histogram if in_parts else scratch.histogram
    top = row * job.cell - job.cell // 2
    y, faults = top, 0
    while y < top + job.cell:
        rows = next_run(y, top + job.cell, job.image.height, job.block_rows)
        faults |= _read_rows(job, scratch, grid, image, rows, colours)
        if in_parts:
            clear(sums, size)
        for block in range(blocks):
            at, span = _place(scratch, block), scratch.spans + 2 * block
            find_span(job, scratch.bins + at.x, rows.length, at.columns, job.top_bin, span)
        below = upcoming(job.image, image, rows.start + rows.length, grid.left)
        for block in range(blocks):
            at = _place(scratch, block)
            for ahead in range(rows.length):
                keep_rolled()
                fetch(below, at.x, terms - 1, ahead)
            for z in range(scratch.spans[2 * block], scratch.spans[2 * block + 1] + 1):
                nodes = sums + (RADIUS + z) * grid.bin_size + at.node
                _splat_bin(job, scratch, at, rows, z, nodes, grid.nodes, terms)
        if in_parts:
            add_rows(scratch.histogram, sums, scratch.histogram, size)
        y += rows.length * rows.repeats
    return faults


@inline
def _read_rows(
    job: Job, scratch: Scratch, grid: GridRow, image: int, rows: Run, colours: int
) -> int:
    faults, count = 0, grid.right - grid.left
    for row in range(rows.length):
        y, planes = rows.start + row, scratch.pixels + row * job.row_pitch
        faults |= read_row(job.image, image, y, grid.left, count, planes, job.pitch)
        if job.guided:
            planes = scratch.guide
            faults |= read_row(job.guide, image, y, grid.left, count, planes, job.pitch)
        bins = scratch.bins + row * job.pitch
        find_depths(job, planes, count, depth_row(job, scratch, y), bins, colours)
    return faults


@inline
def _splat_bin(
    job: Job, scratch: Scratch, at: Place, rows: Run, z: int, nodes: Floats, step: int, terms: int
) -> None:
    """Add a block's pixels in bin z to its `nodes`, whose planes are `step` apart."""
    together, repeats = terms - 1, float32(rows.repeats * at.repeats)
    for start in range(0, job.image.channels, together):
        keep_rolled()
        first = min(start, job.image.channels - together)  # The last few may overlap the others.
        values, bins = scratch.pixels + first * job.pitch + at.x, scratch.bins + at.x
        counts, a, b, c = broadcast(0, int32, LANES), uniform(0), uniform(0), uniform(0)
        for _ in range(rows.length):
            keep_rolled()
            in_bin = where_equal(load(bins), z, _ALL_BITS, 0)
            counts -= in_bin  # Each pixel of the bin takes off -1.
            a += _masked(load(values), in_bin)
            if together > 1:
                b += _masked(load(values + job.pitch), in_bin)
                c += _masked(load(values + 2 * job.pitch), in_bin)
            values, bins = values + job.row_pitch, bins + job.pitch
        if start == 0:
            _add_to_nodes(job, scratch, at, convert(counts, float32), repeats, nodes)
        for channel in range(together):
            if first + channel >= start:
                plane = nodes + (1 + first + channel) * step
                _add_to_nodes(job, scratch, at, (a, b, c)[channel], repeats, plane)


@inline
def _masked(values: Vector, mask: Vector) -> Vector:
    """The values where the mask has all its bits, and zero where it has none.

    `where_equal` cannot choose floats by comparing integers, and a product with 0 would let in the
    NaN of a pixel in another bin.
    """
    return bitcast(bitcast(values, int32) & mask, float32)


@inline
def _add_to_nodes(
    job: Job, scratch: Scratch, at: Place, sums: Vector, repeats: float, nodes: Floats
) -> None:
    """Add up the lanes of each cell, and add the totals to a plane's nodes.

    With several cells, each lane takes in the lane 1, 2, 4, ... to its right, if that is in the
    same cell. A cell's first lane then holds its total.
    """
    # A narrow cell that is left over at a tile's end must be summed in the others' order.
    if 2 * job.cell > LANES:
        in_cell = where_less(convert(iota(), float32), at.columns, sums, 0)
        nodes[0] += total(in_cell) * repeats
        return
    columns_left = job.cell - load(scratch.columns_in_cell)
    for doublings in range(LANE_BITS):
        step = 1 << doublings
        sums = where_less(step, columns_left, sums + permute(sums, iota() + step), sums)
    starts = iota() * job.cell
    totals = where_less(convert(starts, float32), at.columns, permute(sums, starts), 0)
    store(nodes, load(nodes) + totals * repeats)
