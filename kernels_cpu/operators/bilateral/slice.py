"""The bilateral grid's slice: read the grid where each pixel lies, and divide sums by the count.

The reference's trilinear `sample` is done in two steps. All the rows of a block have the same
columns, so interpolating along x is done once. For each gap between two bins, that leaves a
bilinear `Patch` in each lane:

    value = (corner + per_y * y) + (per_z + per_yz * y) * z

Here y and z run from 0 to 1, down the cell and up the gap. The count and the sums of up to three
channels are the `terms`. They go side by side in one long vector.
"""

from typing import NamedTuple

from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.bilateral.layout import GridRow, Job, Scratch, depth, guide_planes
from kernels_cpu.rows.common import span
from kernels_cpu.rows.pixels import read_row, write_row
from kernels_cpu.rows.prefetching import Upcoming, fetch, upcoming
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    keep_rolled,
    lerp,
    load,
    load_like,
    maximum,
    minimum,
    permute,
    repeat,
    split,
    store,
    uniform,
    where_less,
)


class Patch(NamedTuple):
    """The coefficients of the formula above. `Scratch.patches` holds them in this order."""

    corner: Vector
    per_y: Vector
    per_z: Vector
    per_yz: Vector


PATCH_VECTORS = len(Patch._fields)


class Block(NamedTuple):
    x: int  # Counted from the tile's left.
    rows: int
    in_one_cell: bool  # Then all lanes have the same nodes.
    upper: Floats  # The finished rows of the grid above and below the block.
    lower: Floats
    ahead: Upcoming  # Its place in the result, which is fetched meanwhile.


@routine
def locate_columns(job: Job, scratch: Scratch, tile: Tile) -> None:
    """Work out each column's place among the nodes, which is the same in all rows of a tile."""
    node, inside = 0, tile.left % job.cell
    for x in range(tile.right - tile.left + LANES):
        scratch.left_nodes[x] = node
        scratch.x_fractions[x] = float32(inside) / float32(job.cell)
        node, inside = (node + 1, 0) if inside + 1 == job.cell else (node, inside + 1)


@routine
def slice_rows(
    job: Job, scratch: Scratch, grid: GridRow, tile: Tile, terms: int, colours: int
) -> None:
    """Write a tile of one block's height, between the last two finished rows of the grid."""
    top, rows = tile.top, tile.bottom - tile.top
    above = top // job.cell
    upper = scratch.finished_ring + above % 2 * job.grid_pitch
    lower = scratch.finished_ring + (above + 1) % 2 * job.grid_pitch
    for y in range(rows):
        scratch.y_fractions[y] = float32(top + y - above * job.cell) / float32(job.cell)
    count, guide = tile.right - tile.left, guide_planes(job, scratch)
    for y in range(rows):
        planes = guide + y * job.row_pitch
        read_row(job.guide, tile.image, top + y, tile.left, count, planes, job.pitch)
    for x in range(0, count, LANES):
        one_cell = scratch.left_nodes[x] == scratch.left_nodes[x + LANES - 1]
        ahead = upcoming(job.out, tile.image, top, tile.left + x)
        block = Block(x=x, rows=rows, in_one_cell=one_cell, upper=upper, lower=lower, ahead=ahead)
        _slice_block(job, scratch, grid, block, terms, colours)
    for y in range(rows):
        planes = scratch.pixels + y * job.row_pitch
        write_row(job.out, tile.image, top + y, tile.left, count, planes, job.pitch)


@inline
def _slice_block(
    job: Job, scratch: Scratch, grid: GridRow, block: Block, terms: int, colours: int
) -> None:
    """Put a block's results in the place of its pixels."""
    guide = guide_planes(job, scratch) + block.x
    least, most = uniform(job.top_bin), uniform(0)
    for y in range(block.rows):
        keep_rolled()
        z = depth(job, guide + y * job.row_pitch, colours)
        store(scratch.depths + y * LANES, z)
        least, most = minimum(least, z), maximum(most, z)
    lowest, highest = span(minimum(least, job.top_bin - 1), minimum(most, job.top_bin - 1))
    together = terms - 1
    for start in range(0, job.image.channels, together):
        keep_rolled()
        first = min(start, job.image.channels - together)  # The last few may overlap the others.
        for term in range(terms):
            plane = lowest * grid.bin_size + (first + term if term else 0) * grid.nodes
            patches = scratch.patches + term * LANES
            _make_patches(scratch, grid, block, plane, highest - lowest + 1, patches, terms)
        out = scratch.pixels + first * job.pitch + block.x
        _sample_rows(job, scratch, block, lowest, highest, out, terms)


@inline
def _make_patches(
    scratch: Scratch, grid: GridRow, block: Block, plane: int, gaps: int, out: Floats, terms: int
) -> None:
    """Make one term of the patches for so many gaps, from the bin that `plane` is in upwards."""
    size = terms * LANES
    corner, per_y = _along_x(scratch, block, plane)
    for gap in range(gaps):
        keep_rolled()
        next_corner, next_per_y = _along_x(scratch, block, plane + (gap + 1) * grid.bin_size)
        patch = Patch(
            corner=corner, per_y=per_y, per_z=next_corner - corner, per_yz=next_per_y - per_y
        )
        for field in range(PATCH_VECTORS):
            store(out + (gap * PATCH_VECTORS + field) * size, patch[field])
        corner, per_y = next_corner, next_per_y


@inline
def _along_x(scratch: Scratch, block: Block, plane: int) -> tuple[Vector, Vector]:
    """A plane's value at the top of each column's cell, and its change down to the bottom."""
    first, fraction = scratch.left_nodes[block.x], load(scratch.x_fractions + block.x)
    upper, lower = block.upper + plane + first, block.lower + plane + first
    if block.in_one_cell:
        top, bottom = lerp(upper[0], upper[1], fraction), lerp(lower[0], lower[1], fraction)
    else:
        nodes = load(scratch.left_nodes + block.x) - first
        top = lerp(permute(load(upper), nodes), permute(load(upper + 1), nodes), fraction)
        bottom = lerp(permute(load(lower), nodes), permute(load(lower + 1), nodes), fraction)
    return top, bottom - top


@inline
def _sample_rows(
    job: Job, scratch: Scratch, block: Block, lowest: int, highest: int, out: Floats, terms: int
) -> None:
    """Try each gap in turn. A lane keeps the value from the last gap that starts below it."""
    like = repeat(load(scratch.depths), terms)
    first_patch = _load_patch(scratch.patches, 0, like, terms)
    if lowest == highest:  # Most blocks are so, and then the patch stays in registers.
        for row in range(block.rows):
            keep_rolled()
            fetch(block.ahead, 0, terms - 1, row)
            y, z = _place(scratch, row, lowest, terms)
            _store_means(job, out + row * job.row_pitch, _evaluate(first_patch, y, z), terms)
        return
    for row in range(block.rows):
        fetch(block.ahead, 0, terms - 1, row)
        y, z = _place(scratch, row, lowest, terms)
        sums = _evaluate(first_patch, y, z)
        for gap in range(1, highest - lowest + 1):
            keep_rolled()
            patch, z = _load_patch(scratch.patches, gap, like, terms), z - 1
            sums = where_less(z, 0, sums, _evaluate(patch, y, z))
        _store_means(job, out + row * job.row_pitch, sums, terms)


@inline
def _place(scratch: Scratch, row: int, lowest: int, terms: int) -> tuple[float, Vector]:
    """The y and z of a block's row. z counts from the lowest bin, and is repeated for each term."""
    return scratch.y_fractions[row], repeat(load(scratch.depths + row * LANES) - lowest, terms)


@inline
def _store_means(job: Job, out: Floats, sums: Vector, terms: int) -> None:
    parts = split(sums)
    for term in range(1, terms):
        mean = parts[term] / parts[0] if terms == 2 else parts[term] * (1 / parts[0])
        store(out + (term - 1) * job.pitch, mean)


@inline
def _load_patch(patches: Floats, gap: int, like: Vector, terms: int) -> Patch:
    size = terms * LANES
    start = patches + gap * PATCH_VECTORS * size
    return Patch(
        corner=load_like(start, like),
        per_y=load_like(start + size, like),
        per_z=load_like(start + 2 * size, like),
        per_yz=load_like(start + 3 * size, like),
    )


@inline
def _evaluate(patch: Patch, y: float, z: Vector) -> Vector:
    return (patch.corner + patch.per_y * y) + (patch.per_z + patch.per_yz * y) * z
