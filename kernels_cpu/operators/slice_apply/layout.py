"""The records and the plans of the differentiable slice.

`refimpl.slice_apply_backend` says how the image is cut into patches and how a node is packed. A
thread takes a *strip* of patches that lie side by side, and works down it a *block* of rows at a
time.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.rows.converters import Image
from kernels_cpu.rows.pixels import address, reading, writing
from kernels_cpu.runtime.plans import Plan, Shared, padded
from kernels_cpu.runtime.records import Double
from kernels_cpu.runtime.tiles import STRIP_ALIGNMENT, Stage
from kernels_cpu.simd import LANES, Floats, Ints
from refimpl.backend import Pixels, require_room
from refimpl.slice_apply_backend import (
    CORNERS,
    LONGEST_PIECE,
    TERMS,
    Pieces,
    cut_into_patches,
    guide_line,
    pack,
)

PATCH_SUMS = CORNERS * TERMS  # A patch has this many for each bin, group of inputs and output.
BLOCK_ROWS = 8  # Sums stay in registers down this many rows. More rows would span more bins.
REPACK, PIXELS, COLLECT = range(3)  # The stages.

_STRIP_COLUMNS = LONGEST_PIECE  # The planes of a block stay in the second-level cache.
STRIP_NODES = STRIP_ALIGNMENT  # One cache line of each of the grid's planes.
_PART_FLOATS = 2**20  # A batch goes in parts whose nodes and sums take about this much.
_NO_IMAGE = Image._make((0,) * len(Image._fields))


class Grid(NamedTuple):
    """The user's grids, or their gradient. Pitches count floats."""

    values: Floats
    image_pitch: int
    coefficient_pitch: int
    bin_pitch: int
    row_pitch: int
    column_pitch: int


class Axis(NamedTuple):
    """The `Line` and the `Pieces` of the rows, or of the columns."""

    scale: Double
    offset: Double
    starts: Ints
    nodes: Ints
    firsts: Ints
    pieces: int
    extent: int  # In nodes.


class Sizes(NamedTuple):
    """The fields of a `Packing`, and then those of the strips and of the guide's `Line`."""

    inputs: int
    outputs: int
    padded_inputs: int
    padded_outputs: int
    bins: int
    bin_size: int
    node_size: int
    strips: int  # Across the image.
    strip_pieces: int
    pitch: int  # Of the planes.
    z_scale: float
    z_offset: float


class Job(NamedTuple):
    """An image that is absent has no channels."""

    grid: Grid
    image: Image
    guide: Image
    upstream: Image
    out: Image  # The result, or in the backward pass the image's gradient.
    guide_gradient: Image
    grid_gradient: Grid
    wants_grid: bool
    y: Axis
    x: Axis
    sizes: Sizes


class Scratch(NamedTuple):
    """`pitch` is the padded width of a strip."""

    # Threads share these two. Each ends in padding.
    nodes: Floats  # (images, rows, columns, node_size)
    sums: Floats  # (images, pieces of rows, pieces of columns, node_size × CORNERS)
    # A block of pixels.
    pixels: Floats  # (BLOCK_ROWS, padded_inputs, pitch)
    upstream: Floats  # (BLOCK_ROWS, padded_outputs, pitch)
    depths: Floats  # (BLOCK_ROWS, pitch): each pixel's place among the bins.
    results: Floats  # (the more of padded inputs and outputs + 1, pitch): one row.
    x_fractions: Floats  # (pitch)
    y_fractions: Floats  # (BLOCK_ROWS)
    # The bins that are spanned in this block: by each vector of a row, and by each piece.
    lowest: Ints  # (pitch), as narrow pieces may give each pixel a vector of its own.
    highest: Ints  # (pitch)
    piece_lowest: Ints  # (strip_pieces)
    piece_highest: Ints  # (strip_pieces)
    left: Floats  # (node_size), padded: a patch's left nodes, interpolated to one row,
    right: Floats  # (node_size), padded: and its right ones.
    terms: Floats  # (TERMS, STRIP_NODES): on their way into the nodes or out of them.
    quads: Floats  # (STRIP_NODES, TERMS): the same, transposed.
    totals: Floats  # (CORNERS, TERMS, LANES): a patch's sums, still with a lane for each column.


class Layout(NamedTuple):
    """All that follows from the shapes of one image and its grid."""

    y: Axis
    x: Axis
    sizes: Sizes
    patch_pixels: int  # On average.
    tables: tuple[Pieces, Pieces]  # The axes point into these.


class Arrays(NamedTuple):
    """The arrays of either pass, named as in `Job`."""

    grid: np.ndarray
    image: np.ndarray
    guide: np.ndarray | None
    out: np.ndarray | None
    upstream: np.ndarray | None = None
    guide_gradient: np.ndarray | None = None
    grid_gradient: np.ndarray | None = None


def run(kernel: Any, alignment: str, arrays: Arrays) -> None:
    images, height, width, inputs = arrays.image.shape
    if width < min(height, LANES):  # Such rows would leave most lanes empty, so take the columns.
        arrays, height, width = Arrays._make(map(_swap_x_and_y, arrays)), width, height
    shapes = alignment, height, width, inputs, arrays.grid.shape[1:]
    layout, wants_grid = _lay_out(*shapes), arrays.grid_gradient is not None
    floats_each = sum(_shared_floats(layout, wants_grid))
    require_room(4 * floats_each, "slicing this grid", "give it fewer nodes or channels")
    step = max(_PART_FLOATS // floats_each, 1)
    for start in range(0, images, step):
        part = Arrays._make(None if each is None else each[start : start + step] for each in arrays)
        _plan(kernel, shapes, len(part.image), wants_grid).run(_job(part, layout))


def _swap_x_and_y(array: np.ndarray | None) -> np.ndarray | None:
    if array is None:
        return None
    return array.swapaxes(3, 4) if array.ndim == 5 else array.swapaxes(1, 2)


def _job(arrays: Arrays, layout: Layout) -> Job:
    def describe(how: Callable[[Pixels[np.ndarray]], Image], array: np.ndarray | None) -> Image:
        return _NO_IMAGE if array is None else how(Pixels(array))

    return Job(
        grid=_describe_grid(arrays.grid),
        image=describe(reading, arrays.image),
        guide=describe(reading, arrays.guide),
        upstream=describe(reading, arrays.upstream),
        out=describe(writing, arrays.out),
        guide_gradient=describe(writing, arrays.guide_gradient),
        grid_gradient=_describe_grid(arrays.grid_gradient),
        wants_grid=arrays.grid_gradient is not None,
        y=layout.y,
        x=layout.x,
        sizes=layout.sizes,
    )


def _describe_grid(grids: np.ndarray | None) -> Grid:
    if grids is None:
        return Grid._make((0,) * len(Grid._fields))
    return Grid._make((address(grids), *(each // grids.itemsize for each in grids.strides)))


def _shared_floats(layout: Layout, wants_grid: bool) -> tuple[int, int]:
    """The sizes of one image's nodes and sums."""
    y, x, node_size = layout.y, layout.x, layout.sizes.node_size
    return y.extent * x.extent * node_size, wants_grid * y.pieces * x.pieces * CORNERS * node_size


@lru_cache(maxsize=64)
def _lay_out(alignment: str, height: int, width: int, inputs: int, grid: tuple[int, ...]) -> Layout:
    coefficients, bins, rows, columns = grid
    down, across = cut_into_patches(alignment, height, width, rows, columns)
    y, x = _describe_axis(down, rows), _describe_axis(across, columns)
    deep = guide_line(alignment, bins)
    strips = -(-x.pieces // (_STRIP_COLUMNS // across.longest))
    strip_pieces = -(-x.pieces // strips)
    sizes = Sizes(
        **pack(inputs, coefficients, bins)._asdict(),
        strips=strips,
        strip_pieces=strip_pieces,
        pitch=padded(strip_pieces * across.longest),
        z_scale=deep.scale,
        z_offset=deep.offset,
    )
    patch_pixels = height * width // (y.pieces * x.pieces)
    return Layout(y=y, x=x, sizes=sizes, patch_pixels=patch_pixels, tables=(down, across))


def _describe_axis(pieces: Pieces, nodes: int) -> Axis:
    return Axis(
        scale=pieces.line.scale,
        offset=pieces.line.offset,
        starts=address(pieces.starts),
        nodes=address(pieces.nodes),
        firsts=address(pieces.firsts),
        pieces=len(pieces.nodes),
        extent=nodes,
    )


@lru_cache(maxsize=64)
def _plan(kernel: Any, shapes: tuple[Any, ...], images: int, wants_grid: bool) -> Plan:
    layout = _lay_out(*shapes)
    y, x, sizes = layout.y, layout.x, layout.sizes
    (nodes, sums), pitch = _shared_floats(layout, wants_grid), sizes.pitch
    scratch = Scratch(
        nodes=Shared(padded(images * nodes)),
        sums=Shared(padded(images * sums)),
        pixels=BLOCK_ROWS * sizes.padded_inputs * pitch,
        upstream=BLOCK_ROWS * sizes.padded_outputs * pitch,
        depths=BLOCK_ROWS * pitch,
        results=(max(sizes.padded_inputs, sizes.padded_outputs) + 1) * pitch,
        x_fractions=pitch,
        y_fractions=BLOCK_ROWS,
        lowest=pitch,
        highest=pitch,
        piece_lowest=sizes.strip_pieces,
        piece_highest=sizes.strip_pieces,
        left=padded(sizes.node_size),
        right=padded(sizes.node_size),
        terms=TERMS * STRIP_NODES,
        quads=TERMS * STRIP_NODES,
        totals=PATCH_SUMS * LANES,
    )
    # A quad of a node takes about as long as a pixel, and a patch at least as long as a block.
    over_nodes = Stage(y.extent, x.extent, STRIP_NODES, pixels_per_item=sizes.node_size // TERMS)
    strip_work = sizes.strip_pieces * (layout.patch_pixels + BLOCK_ROWS * LANES)
    over_strips = Stage(y.pieces * sizes.strips, 1, 1, pixels_per_item=strip_work)
    return Plan(kernel, (), images, scratch, over_nodes, over_strips, *[over_nodes] * wants_grid)
