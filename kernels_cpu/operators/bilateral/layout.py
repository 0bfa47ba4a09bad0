"""Where the bilateral filter keeps things, and the one step that its splat and slice share.

A row of the grid is a flat run of planes, each with one number for every node across the tile:

    bin 0: counts, sums of channel 0, sums of channel 1, ... | bin 1: counts, sums, ... | ...

The next node is one float on, and the next bin is `bin_size` floats on. So the blurs along x and
along the bins are the same loop, with another step.

Pixels are taken in *blocks*, one vector wide and up to BLOCK_ROWS high. A block visits only the
bins that its pixels span, and its rows share all the work along x.
"""

from typing import NamedTuple

from kernels_cpu.jit.compiling import inline
from kernels_cpu.rows.common import clamp_unit, luma
from kernels_cpu.rows.pixels import Image
from kernels_cpu.simd import Floats, Ints, Vector, unfused_product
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
    grid_pitch: int  # From row to row of the grid.
    pitch: int  # From plane to plane of pixels.
    row_pitch: int  # From row to row of pixels.
    bins_per_unit: float


class Scratch(NamedTuple):
    """`pitch` is a padded row of cells, and `grid_pitch` is (bins, bin_size) and then padding."""

    # (block_rows, row_pitch), where a row is (planes, pitch): the image's channels, then up to four
    # of the guide's.
    pixels: Floats
    # For the splat.
    bins: Ints  # (block_rows, LANES): each pixel's nearest bin.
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
    depths: Floats  # (block_rows, LANES): each pixel's place along the bins.
    patches: Floats  # (bins, PATCH_VECTORS, terms, LANES): a `Patch` for each gap that is spanned.


class GridRow(NamedTuple):
    """The shape of a tile's part of a row of the grid."""

    first_node: int
    nodes: int  # This is also the size of a plane.
    bin_size: int


@inline
def guide_planes(job: Job, scratch: Scratch) -> Floats:
    return scratch.pixels + (job.image.channels * job.pitch if job.guided else 0)


@inline
def depth(job: Job, guide: Floats, colours: int) -> Vector:
    """The reference's z: where a vector of the guide's pixels lies along the bins."""
    return unfused_product(clamp_unit(luma(guide, job.pitch, colours, REC_601)), job.bins_per_unit)
