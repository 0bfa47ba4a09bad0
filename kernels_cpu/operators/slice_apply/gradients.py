"""The gradients of the differentiable slice, all from one reading of the images.

Those of the image and the guide are found a row at a time, as the result is. The grid's is
gathered, so it needs no atomics: for each bin that a patch spans, its pixels are summed into its
four corners, with the columns in the lanes. A last stage adds up the patches around each node.
"""

import numpy as np
from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.slice_apply.blocks import (
    Strip,
    begin_strip,
    blend_nodes,
    columns_of,
    fetch_inputs,
    map_offset,
    next_block,
    node_at,
    read_block,
    store_group,
)
from kernels_cpu.operators.slice_apply.layout import (
    BLOCK_ROWS,
    COLLECT,
    PATCH_SUMS,
    REPACK,
    Arrays,
    Job,
    Scratch,
    Sizes,
    run,
)
from kernels_cpu.operators.slice_apply.nodes import repack, unpack_gradient
from kernels_cpu.rows.affine import bin_weight
from kernels_cpu.rows.common import Triple, clear, load_three
from kernels_cpu.rows.pixels import write_row
from kernels_cpu.rows.prefetching import fetch, upcoming
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    columns,
    convert,
    floor,
    gather,
    iota,
    join,
    lerp,
    load,
    load_lanes,
    repeat,
    store,
    uniform,
    where_equal,
    where_less,
)
from refimpl._luma import REC_601
from refimpl.slice_apply_backend import CORNERS, GROUP, TERMS, Gradients, Inputs

_RUN = 4  # The floats that `gather` takes from each vector at a time.


def backward(
    alignment: str,
    inputs: Inputs[np.ndarray],
    upstream: np.ndarray,
    gradients: Gradients[np.ndarray],
) -> None:
    if upstream.strides[1:3] == (0, 0):  # As after `sum()`. One real row can be read in vectors.
        upstream = np.broadcast_to(upstream[:, :1].copy(), upstream.shape)
    arrays = Arrays(
        **inputs._asdict(),
        upstream=upstream,
        out=gradients.image,
        guide_gradient=gradients.guide,
        grid_gradient=gradients.grid,
    )
    run(_backward_tile, alignment, arrays)


@routine
def _backward_tile(job: Job, scratch: Scratch, tile: Tile) -> int:
    if tile.stage == REPACK:
        if _wants_pixels(job):
            repack(job, scratch, tile)
    elif tile.stage == COLLECT:
        _collect(job, scratch, tile)
    else:
        for number in range(tile.top, tile.bottom):
            strip = begin_strip(job, scratch, tile.image, number)
            for top in range(strip.top, strip.bottom, BLOCK_ROWS):
                rows = read_block(job, scratch, strip, top)
                if _wants_pixels(job):
                    for row in range(rows):
                        _pixel_gradients(job, scratch, strip, row, top + row)
                if job.wants_grid:
                    _sum_block(job, scratch, strip, top, rows)
    return 0


# The image and the guide


@inline
def _wants_pixels(job: Job) -> bool:
    return job.out.channels > 0 or job.guide_gradient.channels > 0


@inline
def _pixel_gradients(job: Job, scratch: Scratch, strip: Strip, row: int, y: int) -> None:
    sizes, pitch = job.sizes, job.sizes.pitch
    next_inputs = next_block(job, strip, y)
    next_out = upcoming(job.out, strip.image, y + 1, strip.left)
    vector, of_guide = 0, scratch.results + sizes.padded_inputs * pitch
    for piece in range(strip.pieces):
        blend_nodes(job, scratch, strip, piece, row)
        start, stop = columns_of(job, strip, piece)
        for x in range(start, stop, LANES):
            fetch_inputs(job, next_inputs, x, 0)
            if job.out.channels:
                fetch(next_out, x, GROUP)
            gradient = _vector_gradients(sizes, scratch, row, x, vector)
            if job.guide.channels:
                store(of_guide + x, gradient)
            else:
                _add_through_luma(scratch.results + x, pitch, sizes.inputs, gradient)
            vector += 1
    if job.out.channels:
        write_row(job.out, strip.image, y, strip.left, strip.width, scratch.results, pitch)
    if job.guide_gradient.channels:
        write_row(job.guide_gradient, strip.image, y, strip.left, strip.width, of_guide, pitch)


@inline
def _vector_gradients(sizes: Sizes, scratch: Scratch, row: int, x: int, vector: int) -> Vector:
    """Put the image's gradient in `scratch.results`, and return the guide's."""
    pitch, x_fraction = sizes.pitch, load(scratch.x_fractions + x)
    depth = load(scratch.depths + row * pitch + x)
    planes = scratch.pixels + row * sizes.padded_inputs * pitch + x
    upstream_planes = scratch.upstream + row * sizes.padded_outputs * pitch + x
    below, slope = floor(depth), uniform(0)
    for channel in range(0, sizes.padded_inputs, GROUP):
        red, green, blue = load_three(planes + channel * pitch, pitch)
        of_red = of_green = of_blue = uniform(0)
        for output in range(0, sizes.padded_outputs, GROUP):
            upstream = load_three(upstream_planes + output * pitch, pitch)
            for z in range(scratch.lowest[vector], scratch.highest[vector] + 1):
                at = map_offset(sizes, z, channel, output)
                left, right = scratch.left + at, scratch.right + at
                by_red = _pull_back(left, right, 0, upstream, x_fraction)
                by_green = _pull_back(left, right, 1, upstream, x_fraction)
                by_blue = _pull_back(left, right, 2, upstream, x_fraction)
                offset = _pull_back(left, right, GROUP, upstream, x_fraction)
                weight = bin_weight(depth - z)
                of_red += by_red * weight
                of_green += by_green * weight
                of_blue += by_blue * weight
                # The slope along z is this value in the bin above, less that in the bin below.
                value = by_blue * blue + (by_green * green + (by_red * red + offset))
                slope = where_equal(below - z, 0, slope - value, slope)
                slope = where_equal(below - z, -1, slope + value, slope)
        store_group(scratch.results + channel * pitch + x, pitch, (of_red, of_green, of_blue))
    return where_less(0, depth, where_less(depth, sizes.bins - 1, slope * sizes.z_scale, 0), 0)


@inline
def _pull_back(
    left: Floats, right: Floats, term: int, upstream: Triple, x_fraction: Vector
) -> Vector:
    """One column of the map, times the upstream gradient."""
    return lerp(_dot(left + term, upstream), _dot(right + term, upstream), x_fraction)


@inline
def _dot(column: Floats, upstream: Triple) -> Vector:
    return upstream[2] * column[2 * TERMS] + (upstream[1] * column[TERMS] + upstream[0] * column[0])


@inline
def _add_through_luma(planes: Floats, pitch: int, colours: int, gradient: Vector) -> None:
    if colours == 1:
        store(planes, load(planes) + gradient)
    else:
        for channel in range(GROUP):
            plane = planes + channel * pitch
            store(plane, load(plane) + gradient * REC_601[channel])


# The grid


@routine
def _sum_block(job: Job, scratch: Scratch, strip: Strip, top: int, rows: int) -> None:
    sizes, vector = job.sizes, 0
    for piece in range(strip.pieces):
        sums = _sums_at(job, scratch, strip.image, strip.band, strip.first + piece)
        if top == strip.top:
            clear(sums, sizes.node_size * CORNERS)
        start, stop = columns_of(job, strip, piece)
        if not _wants_pixels(job):  # Otherwise their loop has done this.
            for row in range(rows):
                for x in range(start, stop, LANES):
                    fetch_inputs(job, next_block(job, strip, top), x, row)
        for z in range(scratch.piece_lowest[piece], scratch.piece_highest[piece] + 1):
            for channel in range(0, sizes.padded_inputs, GROUP):
                for output in range(sizes.outputs):
                    _sum_patch(sizes, scratch, (start, stop, vector), rows, z, channel, output)
                    at = map_offset(sizes, z, channel, output) * CORNERS
                    _add_lanes(scratch.totals, sums + at)
        vector += (stop - start + LANES - 1) // LANES


@inline
def _sums_at(job: Job, scratch: Scratch, image: int, band: int, piece: int) -> Floats:
    patch = (image * job.y.pieces + band) * job.x.pieces + piece
    return scratch.sums + patch * job.sizes.node_size * CORNERS


@inline
def _sum_patch(
    sizes: Sizes,
    scratch: Scratch,
    piece: tuple[int, int, int],
    rows: int,
    z: int,
    channel: int,
    output: int,
) -> None:
    """Fill `scratch.totals` with (CORNERS, TERMS, LANES) sums, for one bin and one output.

    The piece is its first column, its end, and the number of its first vector.
    """
    start, stop, vector = piece
    upper_left = upper_right = lower_left = lower_right = repeat(uniform(0), TERMS)
    for x in range(start, stop, LANES):
        if scratch.lowest[vector] <= z <= scratch.highest[vector]:
            upper, lower = _sum_columns(sizes, scratch, x, rows, z, channel, output)
            # Lanes past the piece are dropped. A weight of zero would let their NaN in.
            lanes, count = repeat(convert(iota(), float32), TERMS), stop - x
            upper, lower = where_less(lanes, count, upper, 0), where_less(lanes, count, lower, 0)
            x_fraction = load(scratch.x_fractions + x)
            left, right = repeat(1 - x_fraction, TERMS), repeat(x_fraction, TERMS)
            upper_left, upper_right = upper_left + upper * left, upper_right + upper * right
            lower_left, lower_right = lower_left + lower * left, lower_right + lower * right
        vector += 1
    corners = upper_left, upper_right, lower_left, lower_right
    for corner in range(CORNERS):
        store(scratch.totals + corner * TERMS * LANES, corners[corner])


@inline
def _sum_columns(
    sizes: Sizes, scratch: Scratch, x: int, rows: int, z: int, channel: int, output: int
) -> tuple[Vector, Vector]:
    """Sum a vector of columns down the block, towards the nodes above it and those below it."""
    pitch, ones = sizes.pitch, uniform(1)
    upper = lower = repeat(uniform(0), TERMS)
    for row in range(rows):
        pixels = scratch.pixels + (row * sizes.padded_inputs + channel) * pitch + x
        red, green, blue = load_three(pixels, pitch)
        terms = join((red, green, blue, ones))
        upstream = load(scratch.upstream + (row * sizes.padded_outputs + output) * pitch + x)
        weighted = upstream * bin_weight(load(scratch.depths + row * pitch + x) - z)
        downwards = weighted * scratch.y_fractions[row]
        upper += terms * repeat(weighted - downwards, TERMS)
        lower += terms * repeat(downwards, TERMS)
    return upper, lower


@inline
def _add_lanes(vectors: Floats, sums: Floats) -> None:
    """Add the sum of each of PATCH_SUMS vectors to one of the sums."""
    for first in range(0, PATCH_SUMS, LANES):
        runs = gather(vectors + first * LANES, LANES, _RUN)
        for lane in range(_RUN, LANES, _RUN):
            runs += gather(vectors + first * LANES + lane, LANES, _RUN)
        a, b, c, d = columns(runs)
        store(sums + first, load(sums + first) + ((a + b) + (c + d)))


@routine
def _collect(job: Job, scratch: Scratch, tile: Tile) -> None:
    """The repacked grid has served by now, so its gradient takes its place."""
    size, y, x = job.sizes.node_size, job.y, job.x
    for row in range(tile.top, tile.bottom):
        for column in range(tile.left, tile.right):
            node = node_at(job, scratch, tile.image, row, column)
            clear(node, size)
            for band in range(y.firsts[max(row - 1, 0)], y.firsts[row + 1]):
                for piece in range(x.firsts[max(column - 1, 0)], x.firsts[column + 1]):
                    corner = 2 * (row - y.nodes[band]) + column - x.nodes[piece]
                    sums = _sums_at(job, scratch, tile.image, band, piece) + corner * TERMS
                    for i in range(0, size, TERMS):
                        part = load_lanes(sums + i * CORNERS, TERMS)
                        store(node + i, load_lanes(node + i, TERMS) + part)
    unpack_gradient(job, scratch, tile)
