"""What both passes of the differentiable slice do: read a block of rows, and find its nodes."""

from typing import NamedTuple

from numba import int64

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.slice_apply.layout import BLOCK_ROWS, Axis, Job, Scratch, Sizes
from kernels_cpu.rows.affine import blend_rows
from kernels_cpu.rows.common import Triple, clear, luma, span
from kernels_cpu.rows.converters import Image
from kernels_cpu.rows.pixels import read_row
from kernels_cpu.rows.prefetching import Upcoming, fetch, upcoming
from kernels_cpu.simd import LANES, Floats, load, maximum, minimum, store, unfused_product, uniform
from refimpl._luma import REC_601
from refimpl.slice_apply_backend import GROUP, TERMS


class Strip(NamedTuple):
    image: int
    band: int  # Its piece of the rows.
    first: int  # Its first piece of the columns.
    pieces: int
    top: int
    bottom: int
    left: int
    width: int


@inline
def node_at(job: Job, scratch: Scratch, image: int, row: int, column: int) -> Floats:
    index = (image * job.y.extent + row) * job.x.extent + column
    return scratch.nodes + index * job.sizes.node_size


@routine
def begin_strip(job: Job, scratch: Scratch, image: int, number: int) -> Strip:
    band, across = divmod(number, job.sizes.strips)
    first = across * job.sizes.strip_pieces
    stop = min(first + job.sizes.strip_pieces, job.x.pieces)
    left = int64(job.x.starts[first])
    for piece in range(first, stop):
        for x in range(job.x.starts[piece], job.x.starts[piece + 1]):
            scratch.x_fractions[x - left] = _fraction(job.x, piece, x)
    width = job.x.starts[stop] - left
    store(scratch.x_fractions + width, uniform(0))
    return Strip(
        image=image,
        band=band,
        first=first,
        pieces=stop - first,
        top=int64(job.y.starts[band]),
        bottom=int64(job.y.starts[band + 1]),
        left=left,
        width=width,
    )


@inline
def _fraction(axis: Axis, piece: int, pixel: int) -> float:
    """How far a pixel is from the node before it towards the next."""
    position = min(pixel * axis.scale + axis.offset, axis.extent - 1)
    return min(max(position - axis.nodes[piece], 0.0), 1.0)


@inline
def columns_of(job: Job, strip: Strip, piece: int) -> tuple[int, int]:
    """Where the strip's piece of this number starts and stops in the planes."""
    starts = job.x.starts + strip.first + piece
    return starts[0] - strip.left, starts[1] - strip.left


@routine
def read_block(job: Job, scratch: Scratch, strip: Strip, top: int) -> int:
    """Fill the planes from row `top` on, find the bins, and return the number of rows."""
    sizes, pitch, rows = job.sizes, job.sizes.pitch, min(BLOCK_ROWS, strip.bottom - top)
    for row in range(rows):
        y, depths = top + row, scratch.depths + row * pitch
        pixels = scratch.pixels + row * sizes.padded_inputs * pitch
        _read_planes(job.image, strip, y, pixels, sizes.padded_inputs, pitch)
        if job.upstream.channels:
            upstream = scratch.upstream + row * sizes.padded_outputs * pitch
            _read_planes(job.upstream, strip, y, upstream, sizes.padded_outputs, pitch)
        if job.guide.channels:
            _read_planes(job.guide, strip, y, depths, 1, pitch)
        for x in range(0, strip.width + LANES, LANES):
            if job.guide.channels:
                guide = load(depths + x)
            else:
                guide = luma(pixels + x, pitch, sizes.inputs, REC_601)
            z = unfused_product(guide, sizes.z_scale) + sizes.z_offset
            store(depths + x, minimum(sizes.bins - 1, maximum(0, z)))  # NaN stays NaN.
        scratch.y_fractions[row] = _fraction(job.y, strip.band, y)
    _find_bins(job, scratch, strip, rows)
    return rows


@inline
def next_block(job: Job, strip: Strip, y: int) -> tuple[Upcoming, Upcoming, Upcoming]:
    """The rows of the inputs that will take the place of row y."""
    return (
        upcoming(job.image, strip.image, y + BLOCK_ROWS, strip.left),
        upcoming(job.guide, strip.image, y + BLOCK_ROWS, strip.left),
        upcoming(job.upstream, strip.image, y + BLOCK_ROWS, strip.left),
    )


@inline
def fetch_inputs(job: Job, rows: tuple[Upcoming, Upcoming, Upcoming], x: int, y: int) -> None:
    fetch(rows[0], x, GROUP, y)
    if job.guide.channels:
        fetch(rows[1], x, 1, y)
    if job.upstream.channels:
        fetch(rows[2], x, GROUP, y)


@inline
def _read_planes(
    images: Image, strip: Strip, y: int, planes: Floats, count: int, pitch: int
) -> None:
    """Read on past the strip, so that no lane holds what some earlier strip left behind."""
    read_row(images, strip.image, y, strip.left, strip.width + LANES, planes, pitch)
    for plane in range(images.channels, count):
        clear(planes + plane * pitch, strip.width + LANES)


@inline
def _find_bins(job: Job, scratch: Scratch, strip: Strip, rows: int) -> None:
    """A vector starts at each piece's edge. What it computes past its piece is of no use."""
    vector, last_bin = 0, job.sizes.bins - 1
    for piece in range(strip.pieces):
        start, stop = columns_of(job, strip, piece)
        piece_lowest, piece_highest = last_bin, 0
        for x in range(start, stop, LANES):
            least, most = uniform(last_bin), uniform(0)
            for row in range(rows):
                z = load(scratch.depths + row * job.sizes.pitch + x)
                least, most = minimum(z, least), maximum(z, most)  # These pass over NaN.
            lowest, highest = span(minimum(least, most), most)
            highest = min(highest + 1, last_bin)
            scratch.lowest[vector], scratch.highest[vector] = lowest, highest
            piece_lowest, piece_highest = min(piece_lowest, lowest), max(piece_highest, highest)
            vector += 1
        scratch.piece_lowest[piece], scratch.piece_highest[piece] = piece_lowest, piece_highest


@inline
def blend_nodes(job: Job, scratch: Scratch, strip: Strip, piece: int, row: int) -> None:
    """Fill `scratch.left` and `scratch.right` for a row of the block, in the bins that it needs."""
    sizes, fraction = job.sizes, scratch.y_fractions[row]
    start = scratch.piece_lowest[piece] * sizes.bin_size
    count = (scratch.piece_highest[piece] + 1) * sizes.bin_size - start
    node = job.y.nodes[strip.band], job.x.nodes[strip.first + piece]
    upper = node_at(job, scratch, strip.image, *node) + start
    # On an axis with a single node, that node is its own neighbour.
    across = sizes.node_size if job.x.extent > 1 else 0
    lower = upper + (job.x.extent * sizes.node_size if job.y.extent > 1 else 0)
    blend_rows(upper, lower, fraction, scratch.left + start, count)
    blend_rows(upper + across, lower + across, fraction, scratch.right + start, count)


@inline
def map_offset(sizes: Sizes, z: int, first_input: int, first_output: int) -> int:
    """Where the coefficients from a group of inputs to an output start, within a node."""
    return z * sizes.bin_size + (first_input // GROUP * sizes.padded_outputs + first_output) * TERMS


@inline
def store_group(planes: Floats, pitch: int, group: Triple) -> None:
    for channel in range(GROUP):
        store(planes + channel * pitch, group[channel])
