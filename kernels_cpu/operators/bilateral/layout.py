"""Where the bilateral filter keeps things, and the steps that its splat and slice share.

A row of the grid is a flat run of planes, each with one number for every node across the tile:

    bin 0: counts, sums of channel 0, sums of channel 1, ... | bin 1: counts, sums, ... | ...

The next node is one float on, and the next bin is `bin_size` floats on. So the blurs along x and
along the bins are the same loop, with another step.

Pixels are taken in *blocks*, one vector wide and up to BLOCK_ROWS high. A block visits only the
bins that its pixels span, and its rows share all the work along x. The spans of a whole
row of blocks are found first, so that the processor knows early how long each block's loop is.
"""

from typing import NamedTuple

from numba import int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.rows.common import clamp_unit, luma, span
from kernels_cpu.rows.pixels import Image
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    Pointer,
    convert,
    iota,
    keep_rolled,
    load,
    maximum,
    minimum,
    store,
    unfused_product,
    where_less,
)
from refimpl._luma import REC_601

RADIUS = 2  # Of the blur, in nodes.
TAPS = 2 * RADIUS + 1
BLOCK_ROWS = 16
LARGEST_WHOLE_CELL = 32  # One long float32 sum would drift, so a larger cell is summed in parts.


class Job(NamedTuple):
    image: Image
    guide: Image  # The image again if there is no guide.
    out: Image
    guided: bool
    cell: int
    top_bin: int
    block_rows: int
    depth_rows: int  # In the ring of depths.
    keeps_depths: bool  # Whether that ring reaches from the splat back to the slice.
    grid_pitch: int  # From row to row of the grid.
    pitch: int  # From plane to plane of pixels.
    row_pitch: int  # From row to row of pixels.
    bins_per_unit: float


class Scratch(NamedTuple):
    """`pitch` is a padded row of cells, and `grid_pitch` is (bins, bin_size) and then padding."""

    pixels: Floats  # (block_rows, row_pitch), where a row is (channels, pitch).
    guide: Floats  # (its channels, pitch): one row.
    depths: Floats  # (depth_rows, pitch): each pixel's place along the bins, in a ring of rows.
    spans: Ints  # (blocks, 2): the lowest and the highest bin of each block in a row.
    # For the splat.
    places: Ints  # (blocks, PLACE_FIELDS): a `Place` for each block in a row.
    bins: Ints  # (block_rows, pitch): each pixel's nearest bin.
    columns_in_cell: Floats  # (LANES): each lane's column within its cell.
    histogram: Floats  # (grid_pitch), with RADIUS more empty bins on each side.
    partial_histogram: Floats  # The same for part of a large cell. Small cells have none.
    # For the blur.
    blurred_bins: Floats  # (grid_pitch): a row that has been blurred along the bins only.
    blurred_ring: Floats  # (TAPS, grid_pitch): the last rows, blurred along the bins and x.
    finished_ring: Floats  # (2, grid_pitch): the last rows, blurred along y too.
    # For the slice.
    left_nodes: Ints  # (strip), padded: the node on each column's left,
    x_fractions: Floats  # (strip), padded: and how far the column is towards the next.
    y_fractions: Floats  # (block_rows): how far down its cell each row is.
    edges: Floats  # (BATCH * bins, 2, terms, LANES): those of a batch of blocks, end to end.
    sums: Floats  # (block_rows, terms, LANES): a block's sums from the gaps that have been tried.


class GridRow(NamedTuple):
    """The shape of a tile's part of a row of the grid."""

    first_node: int
    nodes: int  # This is also the size of a plane.
    bin_size: int
    left: int  # The columns of pixels that are read for it.
    right: int


@inline
def depth_row(job: Job, scratch: Scratch, y: int) -> Floats:
    return scratch.depths + y % job.depth_rows * job.pitch


@routine
def find_depths(
    job: Job, guide: Floats, count: int, depths: Floats, bins: Ints, colours: int
) -> None:
    """The reference's `z` and `nearest_bin`, for a row of the guide."""
    pitch, bins_per_unit = job.pitch, job.bins_per_unit
    for x in range(0, count, LANES):
        z = unfused_product(clamp_unit(luma(guide + x, pitch, colours, REC_601)), bins_per_unit)
        store(depths + x, z)
        store(bins + x, convert(z + 0.5, int32))


@inline
def find_span(job: Job, block: Pointer, rows: int, columns: int, top: int, out: Ints) -> None:
    """Note the lowest and highest of a block's bins, or of those below its depths, up to `top`."""
    least = most = load(block)
    for y in range(1, rows):
        keep_rolled()
        row = load(block + y * job.pitch)
        least, most = minimum(least, row), maximum(most, row)
    least, most = minimum(convert(least, int32), top), minimum(convert(most, int32), top)
    lane = iota()
    out[0], out[1] = span(where_less(lane, columns, least, top), where_less(lane, columns, most, 0))
