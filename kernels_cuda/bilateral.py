"""The bilateral grid.

Splat: a block takes a row of cells. Each thread walks down one column of pixels with a histogram
of its own in shared memory, so loads are coalesced and nothing needs an atomic. The block then adds
up each cell's columns, blurs along z, and stores. Bins that outgrow shared memory are cut into
slabs, a block for each. Large cells are splatted in parts that a second kernel merges, so that no
float32 sum has more than 32 terms. `_grid` blurs along x and y, and a thread slices each pixel.

A bin is one vector: a channel and the count, or three channels and the count. Other images go
through in such groups.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kernels_cuda._arrays import DeviceArray, Faults, batches, empty
from kernels_cuda._grid import Grid, blurrer
from kernels_cuda._intrinsics import (
    add_scaled,
    divide,
    exact_product,
    exact_sum,
    mix,
    shared_floats,
    store_vector,
    vector_loader,
)
from kernels_cuda._launch import (
    Block,
    Floats,
    Kernel,
    Vector,
    block_position,
    kernel,
    thread_position,
    tiles,
)
from kernels_cuda._pixels import (
    FINITE,
    HALF,
    ONE,
    REC_601,
    UNIT,
    ZERO,
    Image,
    Range,
    check,
    clamp,
    clamp_unit,
    describe,
    load_colour,
    locate,
    luma,
    store_colour,
)
from kernels_cuda._toolkit import cuda, device, float32, int32
from refimpl.backend import Call, colours_of

if TYPE_CHECKING:
    from lumagrid._operators.bilateral import Bilateral

_TAPS = tuple(float32(tap) for tap in (1, 4, 6, 4, 1))
_MARGIN = len(_TAPS) // 2
_LARGEST_PART = 32
_THREADS = 128
_SLAB = 12  # The depth of the default grid. With margins, 33 KB of the 48 that a block may have.
_SLAB_BINS = _SLAB + 2 * _MARGIN
_PITCH = _THREADS + 1  # Puts one column's bins in different banks.

_blur = blurrer(_TAPS, Floats)


class _Cells(NamedTuple):
    size: int
    parts: int  # Along each side.
    part_size: int
    depth: int
    slabs: int
    bins_per_unit: float
    self_guided: bool  # Whether the channels being filtered are the guide's own colours.


def run(settings: "Bilateral", call: Call[DeviceArray]) -> int:
    image, out, value_range, check = (
        call.image.array,
        call.out.array,
        call.image.limits,
        bool(call.image.fault),
    )
    guide = call.companion.array if call.companion else None
    guide_range, cell, sigma_color = (
        (call.companion or call.image).limits,
        settings.cell,
        settings.sigma_color,
    )
    images, height, width, channels = image.shape
    bins_per_unit = float(np.float32(1 / sigma_color))
    parts, depth = tiles(cell, _LARGEST_PART), int(bins_per_unit) + 2
    cells = _Cells(
        cell, parts, tiles(cell, parts), depth, tiles(depth, _SLAB), bins_per_unit, False
    )
    rows, columns = (tiles(extent, cell) + 1 + 2 * _MARGIN for extent in (height, width))
    working = 4 * rows * columns * depth * (2 if channels < 3 else 4) * (parts**2 + 1)
    fix = "use a larger sigma_spatial or sigma_color, or pass a Dask array to work in tiles"
    faults = Faults(out.stream, 2, check)

    for part in batches(images, working, "the grid", fix):
        if guide is None:
            edges = describe(image[part], value_range, faults.flag(0))
        else:
            edges = describe(guide[part], guide_range, faults.flag(1))
        for group, is_alpha in _groups(channels):
            limits, reach = (UNIT, float(FINITE)) if is_alpha else (value_range, 1.0)
            values = describe(image[part, :, :, group], limits, faults.flag(0), reach)
            these = cells._replace(self_guided=guide is None and not is_alpha)
            _filter(values, edges, out[part, :, :, group], limits, these, rows, columns)
    return faults.bits()


def _groups(channels: int) -> Iterator[tuple[slice, bool]]:
    """Runs of three channels or of one, and whether each is alpha."""
    colours = colours_of(channels)
    in_threes = colours - colours % 3
    yield from ((slice(start, start + 3), False) for start in range(0, in_threes, 3))
    yield from ((slice(one, one + 1), one >= colours) for one in range(in_threes, channels))


def _filter(
    image: Image,
    guide: Image,
    out: DeviceArray,
    limits: Range,
    cells: _Cells,
    rows: int,
    columns: int,
) -> None:
    stream, images, lanes = out.stream, out.shape[0], image.channels + 1
    node = cells.depth * lanes
    pieces = Grid(rows * cells.parts, columns * cells.parts, cells.depth)
    grid = empty(stream, (images, pieces.rows, pieces.columns, node))
    blocks = (tiles(pieces.columns, _THREADS // cells.part_size) * cells.slabs, pieces.rows, images)
    _SPLAT[lanes].launch(stream, blocks, image, guide, grid, pieces, cells)
    if cells.parts > 1:
        merged = empty(stream, (images, rows, columns, node))
        shape = Grid(rows, columns, node)
        _merge.cover(stream, (columns * node, rows, images), grid, merged, shape, cells.parts)
        grid = merged
    grid = _blur(grid)
    shape = Grid(grid.shape[1], grid.shape[2], cells.depth)
    items = (image.width, image.height, images)
    _SLICE[lanes].cover(stream, items, grid, guide, describe(out, limits), shape, cells)


@device
def _depth(guide: Image, colour: Vector, cells: _Cells) -> float:
    return exact_product(clamp_unit(luma(guide, colour, REC_601)), cells.bins_per_unit)


@device
def _pixels_of(piece: int, cells: _Cells) -> tuple[int, int]:
    """The first pixel of a part of a cell, along one axis, and how many it has."""
    node, part = divide(piece, cells.parts)
    start = (node - _MARGIN) * cells.size - cells.size // 2 + part * cells.part_size
    return start, min(cells.part_size, cells.size - part * cells.part_size)


@device
def _sample(
    image: Image, guide: Image, n: int, y: int, x: int, cells: _Cells
) -> tuple[Vector, int]:
    """The terms and the nearest bin of a pixel, which may lie beyond the edge."""
    y, x = clamp(y, 0, image.height - 1), clamp(x, 0, image.width - 1)
    pixel = locate(guide, n, y, x)
    colour = load_colour(guide, pixel)
    check(guide, pixel, colour)
    nearest = int32(exact_sum(_depth(guide, colour, cells), HALF))
    if not cells.self_guided:
        pixel = locate(image, n, y, x)
        colour = load_colour(image, pixel)
        check(image, pixel, colour)
    return (colour[0], colour[1], colour[2], ONE), nearest


def _splatter(lanes: int) -> Kernel:
    load, nothing, skipped = vector_loader(lanes), (ZERO,) * lanes, 4 - lanes
    histogram_memory = shared_floats(_SLAB_BINS * _PITCH * lanes)

    @device
    def add_columns(bins: Floats, start: int, count: int) -> Vector:
        total = nothing
        for at in range(start, start + count):
            total = add_scaled(total, load(bins, at), ONE)
        return total

    @device
    def blur_z(bins: Floats, start: int) -> Vector:
        total = nothing
        for tap in range(len(_TAPS)):
            total = add_scaled(total, load(bins, start + tap * _PITCH), _TAPS[tap])
        return total

    @kernel(_THREADS)
    def splat(
        first: Block, image: Image, guide: Image, out: Floats, grid: Grid, cells: _Cells
    ) -> None:
        block, row, n = block_position(first)
        tile, slab = divide(block, cells.slabs)
        per_block = divide(_THREADS, cells.part_size)[0]
        left, lowest = tile * per_block, slab * _SLAB
        count = min(per_block, grid.columns - left)
        bins, thread = histogram_memory(), cuda.threadIdx.x

        for z in range(_SLAB_BINS):
            store_vector(bins, z * _PITCH + thread, nothing)
        piece, offset = divide(thread, cells.part_size)
        (top, height), (x, width) = _pixels_of(row, cells), _pixels_of(left + piece, cells)
        if piece < count and offset < width:
            for y in range(top, top + height):
                terms, nearest = _sample(image, guide, n, y, x + offset, cells)
                z = nearest - lowest + _MARGIN
                if 0 <= z < _SLAB_BINS:
                    at = z * _PITCH + thread
                    store_vector(bins, at, add_scaled(load(bins, at), terms[skipped:], ONE))
        cuda.syncthreads()

        for item in range(thread, count * _SLAB_BINS, _THREADS):  # Into each cell's first column.
            piece, z = divide(item, _SLAB_BINS)
            at = z * _PITCH + piece * cells.part_size
            store_vector(bins, at, add_columns(bins, at, cells.part_size))
        cuda.syncthreads()

        for item in range(thread, count * _SLAB, _THREADS):
            piece, z = divide(item, _SLAB)
            if lowest + z < grid.node:
                at = z * _PITCH + piece * cells.part_size
                node = (n * grid.rows + row) * grid.columns + left + piece
                store_vector(out, node * grid.node + lowest + z, blur_z(bins, at))

    splat.name += f"[{lanes} lanes]"
    return splat


@kernel(_THREADS)
def _merge(first: Block, pieces: Floats, out: Floats, grid: Grid, parts: int) -> None:
    number, row, n = thread_position(first)
    column, term = divide(number, grid.node)
    if column >= grid.columns:
        return
    row += n * grid.rows
    total = ZERO
    for piece_row in range(row * parts, (row + 1) * parts):
        start, across = (piece_row * grid.columns + column) * parts * grid.node + term, ZERO
        for piece in range(parts):
            across += pieces[start + piece * grid.node]
        total += across
    out[row * grid.columns * grid.node + number] = total


def _slicer(lanes: int) -> Kernel:
    load, colours = vector_loader(lanes), lanes - 1
    green, blue = min(1, colours - 1), colours - 1

    @device
    def sample_row(nodes: Floats, at: int, depth: int, across: float, deep: float) -> Vector:
        left = mix(load(nodes, at), load(nodes, at + 1), deep)
        right = mix(load(nodes, at + depth), load(nodes, at + depth + 1), deep)
        return mix(left, right, across)

    @kernel(32, 8)
    def slice_grid(
        first: Block, nodes: Floats, guide: Image, out: Image, grid: Grid, cells: _Cells
    ) -> None:
        x, y, n = thread_position(first)
        if x >= out.width or y >= out.height:
            return
        z = _depth(guide, load_colour(guide, locate(guide, n, y, x)), cells)
        (row, down), (column, right) = divide(y, cells.size), divide(x, cells.size)
        below, per_pixel = int32(z), ONE / float32(cells.size)
        at = ((n * grid.rows + row) * grid.columns + column) * grid.node + below
        across, deep = float32(int32(right)) * per_pixel, z - float32(below)
        upper = sample_row(nodes, at, grid.node, across, deep)
        lower = sample_row(nodes, at + grid.columns * grid.node, grid.node, across, deep)
        sums = mix(upper, lower, float32(int32(down)) * per_pixel)
        share = ONE / sums[colours]
        colour = sums[0] * share, sums[green] * share, sums[blue] * share
        store_colour(out, locate(out, n, y, x), colour, False)

    slice_grid.name += f"[{lanes} lanes]"
    return slice_grid


_SPLAT = {lanes: _splatter(lanes) for lanes in (2, 4)}
_SLICE = {lanes: _slicer(lanes) for lanes in (2, 4)}
