"""The bilateral grid's slice: read the grid where each pixel lies, and divide sums by the count.

The reference's trilinear `sample` is done in two steps. All the rows of a block have the same
columns, so interpolating along x is done once. For each gap between two bins, that leaves a
bilinear patch in each lane:

    value = (corner + per_y * y) + (per_z + per_yz * y) * z

Here y and z run from 0 to 1, down the cell and up the gap. A bin's `corner` and `per_y` are its
*edge*, and the rest is the difference to the next bin's edge. The count and the sums of up to three
channels are the `terms`. They go side by side in one long vector.
"""

from typing import NamedTuple

from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.bilateral.layout import (
    GridRow,
    Job,
    Scratch,
    depth_row,
    find_depths,
    find_span,
)
from kernels_cpu.rows.pixels import read_row, write_row
from kernels_cpu.rows.prefetching import Upcoming, fetch, upcoming
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    keep_rolled,
    lerp,
    load,
    load_like,
    permute,
    repeat,
    split,
    store,
    where_less,
)

# So many blocks are interpolated along x before any is sampled, so that none waits for its edges.
BATCH = 16


class Block(NamedTuple):
    rows: int
    depths: Floats
    gaps: Ints  # The lowest and the highest that it spans.
    edges: Floats
    out: Floats
    ahead: Upcoming  # Its place in the result, which is fetched meanwhile.


@routine
def locate_columns(job: Job, scratch: Scratch, tile: Tile) -> None:
    """Work out each column's place among the nodes, which is the same in all rows of a tile."""
    for x in range(tile.right - tile.left + LANES):
        scratch.left_nodes[x], inside = divmod(tile.left % job.cell + x, job.cell)
        scratch.x_fractions[x] = float32(inside) / float32(job.cell)


@routine
def slice_rows(
    job: Job, scratch: Scratch, grid: GridRow, tile: Tile, terms: int, colours: int
) -> None:
    """Write a tile of one block's height, between the last two finished rows of the grid."""
    top, rows = tile.top, tile.bottom - tile.top
    above = top // job.cell
    for y in range(rows):
        scratch.y_fractions[y] = float32(top + y - above * job.cell) / float32(job.cell)
    count, depths = tile.right - tile.left, depth_row(job, scratch, top) + (tile.left - grid.left)
    if not job.keeps_depths:
        for y in range(rows):
            read_row(job.guide, tile.image, top + y, tile.left, count, scratch.guide, job.pitch)
            find_depths(job, scratch.guide, count, depths + y * job.pitch, scratch.bins, colours)
    for x in range(0, count, LANES):  # The top bin belongs to the gap below it.
        find_span(job, depths + x, rows, count - x, job.top_bin - 1, scratch.spans + x // LANES * 2)
    for start in range(0, job.image.channels, terms - 1):
        first = min(start, job.image.channels - (terms - 1))  # As in the splat.
        for left in range(0, count, BATCH * LANES):
            right, edges = min(left + BATCH * LANES, count), scratch.edges
            for x in range(left, right, LANES):
                edges = _make_edges(job, scratch, grid, above, x, first, edges, terms)
            edges = scratch.edges
            for x in range(left, right, LANES):
                gaps, out = scratch.spans + x // LANES * 2, scratch.pixels + first * job.pitch + x
                ahead, z = upcoming(job.out, tile.image, top, tile.left + x), depths + x
                block = Block(rows=rows, depths=z, gaps=gaps, edges=edges, out=out, ahead=ahead)
                edges = edges + (gaps[1] + 2 - gaps[0]) * 2 * terms * LANES
                if gaps[0] == gaps[1]:  # Most blocks are so, and get a loop without tests.
                    _sample(job, scratch, block, gaps[0], True, terms)
                else:
                    for gap in range(gaps[0], gaps[1] + 1):
                        _sample(job, scratch, block, gap, False, terms)
    for y in range(rows):
        planes = scratch.pixels + y * job.row_pitch
        write_row(job.out, tile.image, top + y, tile.left, count, planes, job.pitch)


@inline
def _make_edges(
    job: Job, scratch: Scratch, grid: GridRow, row: int, x: int, first: int, out: Floats, terms: int
) -> Floats:
    """Make a block's edges below a row of the grid, from channel `first` on. Return their end."""
    gaps = scratch.spans + x // LANES * 2
    nodes, across = scratch.left_nodes + x, load(scratch.x_fractions + x)
    in_one_cell, picks = nodes[0] == nodes[LANES - 1], load(nodes) - nodes[0]
    upper_row = scratch.finished_ring + row % 2 * job.grid_pitch + nodes[0]
    lower_row = scratch.finished_ring + (row + 1) % 2 * job.grid_pitch + nodes[0]
    for z in range(gaps[0], gaps[1] + 2):
        keep_rolled()
        for term in range(terms):
            plane = z * grid.bin_size + (first + term if term else 0) * grid.nodes
            upper, lower = upper_row + plane, lower_row + plane
            if in_one_cell:
                top, bottom = lerp(upper[0], upper[1], across), lerp(lower[0], lower[1], across)
            else:
                top = lerp(permute(load(upper), picks), permute(load(upper + 1), picks), across)
                bottom = lerp(permute(load(lower), picks), permute(load(lower + 1), picks), across)
            store(out + term * LANES, top)
            store(out + (terms + term) * LANES, bottom - top)
        out = out + 2 * terms * LANES
    return out


@inline
def _sample(job: Job, scratch: Scratch, block: Block, gap: int, is_alone: bool, terms: int) -> None:
    """Try one of a block's gaps. A lane keeps the sums from the last gap that starts below it."""
    is_first, is_last = is_alone or gap == block.gaps[0], is_alone or gap == block.gaps[1]
    edge = block.edges + (gap - block.gaps[0]) * 2 * terms * LANES
    like, size = repeat(load(edge), terms), terms * LANES
    corner, per_y = load_like(edge, like), load_like(edge + size, like)
    per_z = load_like(edge + 2 * size, like) - corner
    per_yz = load_like(edge + 3 * size, like) - per_y
    for row in range(block.rows):
        keep_rolled()
        y, kept = scratch.y_fractions[row], scratch.sums + row * size
        z = repeat(load(block.depths + row * job.pitch) - gap, terms)
        sums = (corner + per_y * y) + (per_z + per_yz * y) * z
        if not is_first:
            sums = where_less(z, 0, load_like(kept, like), sums)
        if is_last:
            fetch(block.ahead, 0, terms - 1, row)
            parts, out = split(sums), block.out + row * job.row_pitch
            for term in range(1, terms):
                mean = parts[term] / parts[0] if terms == 2 else parts[term] * (1 / parts[0])
                store(out + (term - 1) * job.pitch, mean)
        else:
            store(kept, sums)
