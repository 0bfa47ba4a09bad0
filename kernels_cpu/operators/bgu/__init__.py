"""Applying the maps of guided upsampling. `bgu_fit` makes them.

Threads take bands of rows, in strips. For each row, the nodes are first interpolated along y into
a table that stays in cache. The maps are then applied as `rows/affine.py` describes.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.rows.affine import add_bin, blend_rows
from kernels_cpu.rows.common import clamp_unit, clear, copy, load_three, luma, whole_vectors
from kernels_cpu.rows.pixels import (
    Image,
    address,
    read_row,
    reading,
    restore_alpha,
    write_row,
    writing,
)
from kernels_cpu.rows.prefetching import LINE_PIXELS, Upcoming, fetch, upcoming
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.records import Double
from kernels_cpu.runtime.tiles import STRIP_ALIGNMENT, Stage, Tile, round_up
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    columns,
    convert,
    gather,
    load,
    maximum,
    minimum,
    store,
    uniform,
)
from refimpl.backend import Call
from refimpl.bgu import Slice
from refimpl.bgu_fit import LUMA

_WIDEST_STRIP, _NARROWEST_STRIP = 2048, 128
_TABLE_FLOATS = 8192  # A larger table would leave the cache, and a smaller one narrows the strips.
_FLOATS_PER_PIXEL_OF_WORK = 256  # Of a node, all of which a pixel visits in noise.
_BAND = 16  # Rows. Each band must first work out where its columns lie.
_MOST_CHANNELS = 4


class Job(NamedTuple):
    image: Image
    out: Image
    maps: Floats
    top: int  # Where the image lies in the whole picture.
    left: int
    y_step: Double  # Cells per pixel.
    x_step: Double
    fits: int  # One for all the images, or one for each.
    rows: int  # Of nodes.
    columns: int
    depth: int  # The bins of a node.
    outputs: int
    pitch: int


class Scratch(NamedTuple):
    """`pitch` is a padded strip. A `table` is (nodes under a strip, node size) and then padding."""

    # One row of pixels.
    planes: Floats  # (4 channels, pitch)
    results: Floats  # (outputs + 1, pitch), of which the last is for alpha.
    x_fractions: Floats  # (pitch)
    depths: Floats  # (pitch)
    # For each vector of that row. Narrow cells may give each pixel a vector of its own.
    starts: Ints  # (pitch): its first pixel,
    nodes: Ints  # (pitch): where its left node is in the table,
    lowest: Ints  # (pitch): its first bin,
    highest: Ints  # (pitch): and its last.
    # The nodes under a strip.
    node_ring: Floats  # (2, table): those above and below, copied because maps have no padding.
    table: Floats  # (table): the same nodes, interpolated to the pixels' row.


def run(settings: Slice, call: Call[np.ndarray]) -> int:
    assert call.companion is not None
    image, maps = call.image.array, np.ascontiguousarray(call.companion.array)
    y_step, x_step = settings.step(call.window)
    plan, sizes = _plan(image.shape[:3], maps.shape, settings.inputs, settings.outputs, x_step)
    job = Job(
        image=reading(call.image),
        out=writing(call.out, settings.clip, alpha_from=image),
        maps=address(maps),
        top=call.window.top,
        left=call.window.left,
        y_step=y_step,
        x_step=x_step,
        **sizes,
    )
    faults = plan.run(job)
    restore_alpha(image, call.out.array, settings.outputs)
    return faults


@lru_cache(maxsize=64)
def _plan(
    size: tuple[int, ...], grid: tuple[int, ...], colours: int, outputs: int, x_step: float
) -> tuple[Plan, dict[str, Any]]:
    (images, height, width), (fits, rows, columns, node_size) = size, grid
    fitting = int(_TABLE_FLOATS / node_size / x_step)
    strip = round_up(min(max(fitting, _NARROWEST_STRIP), _WIDEST_STRIP, width), STRIP_ALIGNMENT)
    pitch = padded(strip)
    # A strip may start and end inside cells, and rounding may add a node.
    table = padded(min(math.ceil(strip * x_step) + 3, columns) * node_size)
    scratch = Scratch(
        planes=_MOST_CHANNELS * pitch,
        results=(outputs + 1) * pitch,
        x_fractions=pitch,
        depths=pitch,
        starts=pitch,
        nodes=pitch,
        lowest=pitch,
        highest=pitch,
        node_ring=2 * table,
        table=table,
    )
    group = 3 if outputs >= 3 else 1  # The outputs that are made together.
    work = 1 + node_size // _FLOATS_PER_PIXEL_OF_WORK
    stage = Stage(rows=height, columns=width, strip=strip, band=_BAND, pixels_per_item=work)
    return Plan(_apply_tile, (colours, group), images, scratch, stage, on_unit_scale=True), {
        "fits": fits,
        "rows": rows,
        "columns": columns,
        "depth": node_size // (outputs * (colours + 1)),
        "outputs": outputs,
        "pitch": pitch,
    }


@routine
def _apply_tile(job: Job, scratch: Scratch, tile: Tile, colours: int, group: int) -> int:
    count, pitch = tile.right - tile.left, job.pitch
    node_size = job.depth * job.outputs * (colours + 1)
    first = _locate(job.left + tile.left, job.x_step, job.columns)[0]
    last = _locate(job.left + tile.right - 1, job.x_step, job.columns)[0] + 1
    table_size = (last + 1 - first) * node_size
    vectors = _cut_into_vectors(job, scratch, tile, first, node_size)
    slot = whole_vectors(table_size)
    faults, copied = 0, -1
    for y in range(tile.top, tile.bottom):
        row, y_fraction = _locate(job.top + y, job.y_step, job.rows)
        for needed in range(max(row, copied + 1), row + 2):
            node = (tile.image % job.fits * job.rows + needed) * job.columns + first
            copy(job.maps + node * node_size, scratch.node_ring + needed % 2 * slot, table_size)
            copied = needed
        upper, lower = scratch.node_ring + row % 2 * slot, scratch.node_ring + (row + 1) % 2 * slot
        faults |= read_row(job.image, tile.image, y, tile.left, count, scratch.planes, pitch)
        blend_rows(upper, lower, y_fraction, scratch.table, table_size)
        _find_bins(job, scratch, vectors, colours)
        next_in = upcoming(job.image, tile.image, y + 1, tile.left, LINE_PIXELS)
        next_out = upcoming(job.out, tile.image, y + 1, tile.left, LINE_PIXELS)
        for start in range(0, job.outputs, group):
            output = min(start, job.outputs - group)
            _slice(job, scratch, vectors, output, next_in, next_out, colours, group)
        if job.out.channels > job.outputs:
            copy(scratch.planes + colours * pitch, scratch.results + job.outputs * pitch, count)
        write_row(job.out, tile.image, y, tile.left, count, scratch.results, pitch)
    return faults


@inline
def _locate(pixel: int, step: float, nodes: int) -> tuple[int, float]:
    """The node before a pixel, and how far the pixel is towards the next."""
    position = pixel * step
    node = min(int(position), nodes - 2)
    return node, float32(position - node)


@routine
def _cut_into_vectors(job: Job, scratch: Scratch, tile: Tile, first: int, node_size: int) -> int:
    """Start a new vector at the edge of each cell, and return their number.

    A vector may reach into the next cell. The next vector overwrites its results there.
    """
    vectors, start, current = 0, 0, -1
    for x in range(tile.right - tile.left):
        node, scratch.x_fractions[x] = _locate(job.left + tile.left + x, job.x_step, job.columns)
        if node != current or x == start + LANES:
            scratch.starts[vectors], scratch.nodes[vectors] = x, (node - first) * node_size
            vectors, start, current = vectors + 1, x, node
    clear(scratch.starts + vectors, LANES)  # `_find_bins` may run on by so many.
    return vectors


@inline
def _find_bins(job: Job, scratch: Scratch, vectors: int, colours: int) -> None:
    """This is a loop of its own so that the processor knows early how long each inner loop is."""
    top = job.depth - 1
    for x in range(0, scratch.starts[vectors - 1] + LANES, LANES):
        brightness = luma(scratch.planes + x, job.pitch, colours, LUMA)
        store(scratch.depths + x, clamp_unit(brightness) * top)
    # Comparing across lanes is slow. So here each lane takes one of the vectors, in runs of four.
    for first in range(0, vectors, LANES):
        least = most = gather(scratch.depths, scratch.starts + first, 4)
        for lane in range(4, LANES, 4):
            run = gather(scratch.depths + lane, scratch.starts + first, 4)
            least, most = minimum(least, run), maximum(most, run)
        (a, b, c, d), (e, f, g, h) = columns(least), columns(most)
        store(scratch.lowest + first, convert(minimum(minimum(a, b), minimum(c, d)), int32))
        highest = convert(maximum(maximum(e, f), maximum(g, h)), int32)
        store(scratch.highest + first, minimum(highest + 1, top))


@inline
def _slice(
    job: Job,
    scratch: Scratch,
    vectors: int,
    output: int,
    next_in: Upcoming,
    next_out: Upcoming,
    colours: int,
    group: int,
) -> None:
    """Compute `group` outputs, which is 1 or 3, from number `output` on."""
    pitch, terms = job.pitch, colours + 1
    bin_size = job.outputs * terms
    for vector in range(vectors):
        x = scratch.starts[vector]
        if vector % (LINE_PIXELS // LANES) == 0:
            fetch(next_in, x, colours)
            fetch(next_out, x, group)
        pixels = load_three(scratch.planes + x, pitch if colours == 3 else 0)
        x_fraction, lowest = load(scratch.x_fractions + x), scratch.lowest[vector]
        above = load(scratch.depths + x) - lowest  # Above the bin being visited.
        left = scratch.table + scratch.nodes[vector] + lowest * bin_size + output * terms
        totals = uniform(0), uniform(0), uniform(0)
        for _ in range(lowest, scratch.highest[vector] + 1):
            maps = left, left + job.depth * bin_size
            totals = add_bin(totals, maps, pixels, x_fraction, above, colours, group)
            left, above = left + bin_size, above - 1
        results = scratch.results + output * pitch + x
        for each in range(group):
            store(results + each * pitch, totals[each])
