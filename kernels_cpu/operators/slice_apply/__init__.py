"""The differentiable slice. `layout.py` explains the words; `gradients.py` goes backwards.

The first stage repacks the grid, so that each node's maps lie together. In the second, threads take
strips. For each row of a patch, its nodes are interpolated along y, and the maps are then applied
as `rows/affine.py` describes.
"""

import numpy as np

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.slice_apply.blocks import (
    Strip,
    begin_strip,
    blend_nodes,
    columns_of,
    fetch_inputs,
    map_offset,
    next_block,
    read_block,
    store_group,
)
from kernels_cpu.operators.slice_apply.gradients import backward
from kernels_cpu.operators.slice_apply.layout import (
    BLOCK_ROWS,
    REPACK,
    Arrays,
    Job,
    Scratch,
    Sizes,
    run,
)
from kernels_cpu.operators.slice_apply.nodes import repack
from kernels_cpu.rows.affine import add_bin
from kernels_cpu.rows.common import load_three
from kernels_cpu.rows.pixels import write_row
from kernels_cpu.rows.prefetching import fetch, upcoming
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import LANES, load, uniform
from refimpl.slice_apply_backend import GROUP, Inputs

__all__ = ["backward", "forward"]


def forward(alignment: str, inputs: Inputs[np.ndarray], out: np.ndarray) -> None:
    run(_forward_tile, alignment, Arrays(**inputs._asdict(), out=out))


@routine
def _forward_tile(job: Job, scratch: Scratch, tile: Tile) -> int:
    if tile.stage == REPACK:
        repack(job, scratch, tile)
        return 0
    for number in range(tile.top, tile.bottom):
        strip = begin_strip(job, scratch, tile.image, number)
        for top in range(strip.top, strip.bottom, BLOCK_ROWS):
            for row in range(read_block(job, scratch, strip, top)):
                _slice_row(job, scratch, strip, row, top + row)
    return 0


@inline
def _slice_row(job: Job, scratch: Scratch, strip: Strip, row: int, y: int) -> None:
    next_inputs = next_block(job, strip, y)
    next_out = upcoming(job.out, strip.image, y + 1, strip.left)
    vector = 0
    for piece in range(strip.pieces):
        blend_nodes(job, scratch, strip, piece, row)
        start, stop = columns_of(job, strip, piece)
        for x in range(start, stop, LANES):
            fetch_inputs(job, next_inputs, x, 0)
            fetch(next_out, x, GROUP)
            _slice_vector(job.sizes, scratch, row, x, vector)
            vector += 1
    write_row(job.out, strip.image, y, strip.left, strip.width, scratch.results, job.sizes.pitch)


@inline
def _slice_vector(sizes: Sizes, scratch: Scratch, row: int, x: int, vector: int) -> None:
    pitch, x_fraction = sizes.pitch, load(scratch.x_fractions + x)
    depth = load(scratch.depths + row * pitch + x)
    planes = scratch.pixels + row * sizes.padded_inputs * pitch + x
    for output in range(0, sizes.padded_outputs, GROUP):
        totals = uniform(0), uniform(0), uniform(0)
        for channel in range(0, sizes.padded_inputs, GROUP):
            pixels = load_three(planes + channel * pitch, pitch)
            for z in range(scratch.lowest[vector], scratch.highest[vector] + 1):
                at = map_offset(sizes, z, channel, output)
                maps = scratch.left + at, scratch.right + at
                totals = add_bin(totals, maps, pixels, x_fraction, depth - z, GROUP, GROUP)
        store_group(scratch.results + output * pitch + x, pitch, totals)
