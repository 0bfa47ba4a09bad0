"""Moving the differentiable slice's grid between the user's planes and packed nodes.

A row of a tile has up to STRIP_NODES nodes. For each row of their maps, a run of each of the four
terms is transposed into a quad for each node, or back.
"""

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.slice_apply.blocks import map_offset, node_at
from kernels_cpu.operators.slice_apply.layout import STRIP_NODES, Grid, Job, Scratch, Sizes
from kernels_cpu.rows.common import clear, load_three
from kernels_cpu.runtime.records import address_of
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import (
    LANES,
    Floats,
    load,
    load_lanes,
    load_pixels,
    prefetch,
    store,
    store_pixels,
)
from refimpl.slice_apply_backend import GROUP, TERMS

_ROWS_AHEAD = 2  # The planes are too many for the hardware to prefetch by itself.


@routine
def repack(job: Job, scratch: Scratch, tile: Tile) -> None:
    _move_tile(job, scratch, tile, job.grid, True)


@routine
def unpack_gradient(job: Job, scratch: Scratch, tile: Tile) -> None:
    _move_tile(job, scratch, tile, job.grid_gradient, False)


@inline
def _move_tile(job: Job, scratch: Scratch, tile: Tile, grid: Grid, inwards: bool) -> None:
    sizes, count = job.sizes, tile.right - tile.left
    for row in range(tile.top, tile.bottom):
        nodes = node_at(job, scratch, tile.image, row, tile.left)
        start = tile.image * grid.image_pitch + row * grid.row_pitch + tile.left * grid.column_pitch
        for channel in range(0, sizes.padded_inputs, GROUP):
            for output in range(sizes.padded_outputs):
                for z in range(sizes.bins):
                    quads = nodes + map_offset(sizes, z, channel, output)
                    if not inwards:
                        _quads_to_terms(quads, sizes.node_size, count, scratch)
                    for term in range(TERMS):
                        coefficient = _coefficient(sizes, channel, output, term)
                        at = start + coefficient * grid.coefficient_pitch + z * grid.bin_pitch
                        terms = scratch.terms + term * STRIP_NODES
                        if coefficient >= 0:
                            _move_run(grid, grid.values + at, terms, count, inwards)
                        else:
                            clear(terms, STRIP_NODES)
                    if inwards:
                        _terms_to_quads(quads, sizes.node_size, count, scratch)


@inline
def _coefficient(sizes: Sizes, channel: int, output: int, term: int) -> int:
    """The user's number for a term of the group that starts at `channel`, or -1 for padding."""
    exists = channel + term < sizes.inputs if term < GROUP else channel == 0
    column = channel + term if term < GROUP else sizes.inputs
    return output * (sizes.inputs + 1) + column if exists and output < sizes.outputs else -1


@inline
def _move_run(grid: Grid, theirs: Floats, terms: Floats, count: int, inwards: bool) -> None:
    prefetch(address_of(theirs + _ROWS_AHEAD * grid.row_pitch))
    source, out = (theirs, terms) if inwards else (terms, theirs)
    if grid.column_pitch == 1 and count == STRIP_NODES:
        for i in range(0, STRIP_NODES, LANES):
            store(out + i, load(source + i))
    else:
        source_pitch, pitch = (grid.column_pitch, 1) if inwards else (1, grid.column_pitch)
        for i in range(count):
            out[i * pitch] = source[i * source_pitch]


@inline
def _terms_to_quads(quads: Floats, node_size: int, count: int, scratch: Scratch) -> None:
    for i in range(0, STRIP_NODES, LANES):
        red, green, blue = load_three(scratch.terms + i, STRIP_NODES)
        offset = load(scratch.terms + GROUP * STRIP_NODES + i)
        store_pixels(scratch.quads + i * TERMS, (red, green, blue, offset))
    for i in range(count):
        store(quads + i * node_size, load_lanes(scratch.quads + i * TERMS, TERMS))


@inline
def _quads_to_terms(quads: Floats, node_size: int, count: int, scratch: Scratch) -> None:
    for i in range(count):
        store(scratch.quads + i * TERMS, load_lanes(quads + i * node_size, TERMS))
    for i in range(0, STRIP_NODES, LANES):
        terms = load_pixels(scratch.quads + i * TERMS, TERMS)
        for term in range(TERMS):
            store(scratch.terms + term * STRIP_NODES + i, terms[term])
