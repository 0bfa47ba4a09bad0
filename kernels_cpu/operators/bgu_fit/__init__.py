"""Fitting the maps of guided upsampling, in float64. `layout.py` says where things are kept.

The first two stages find each image's prior. The third streams like the bilateral filter: a row of
cells is splatted and blurred along x into a ring, and blurring the ring along y and the bins gives
a row of systems to solve. The bins come last, because until then many are empty and can be skipped.

Each band must splat six rows more than it solves. So a small grid, whose bands would be thin, is
kept whole by the third stage and solved by a fourth.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.bgu_fit.layout import RADIUS, TAPS, Job, Scratch
from kernels_cpu.operators.bgu_fit.splat import add_systems, prepare_histogram, splat, sum_bands
from kernels_cpu.rows.common import clear
from kernels_cpu.rows.pixels import address, reading
from kernels_cpu.rows.solve import SIZE, solve
from kernels_cpu.runtime import plans
from kernels_cpu.runtime.plans import Plan, Shared, padded
from kernels_cpu.runtime.tiles import Stage, Tile
from kernels_cpu.simd import (
    LANES,
    Doubles,
    Floats,
    Vector,
    convert,
    iota,
    load,
    load_lanes,
    minimum,
    store,
    store_pixels,
)
from refimpl.backend import Call, require_room
from refimpl.bgu_fit import GLOBAL_REGULARIZATION, LUMA, Fit

_SUM_BANDS, _CHOOSE_PRIOR, _SPLAT, _SOLVE = range(4)  # The stages.
_BAND_PIXELS = 8192
_STRIP_NODES, _BAND_NODES = 32, 16
_WHOLE_GRID_DOUBLES_PER_THREAD = 2**17  # About twice what each thread's ring would take.
_DOUBLES = LANES // 2  # In one register.
# The cost of splatting a pixel and of blurring or solving a system, in pixels of a simple filter.
_PIXEL_COST, _SYSTEM_COST = 4, 16


def run(settings: Fit, call: Call[np.ndarray]) -> int:
    target, weights, maps = call.companion, call.weights, call.out.array
    assert target is not None
    plan, sizes = _plan(settings, target.array.shape, maps.shape[1:3], target.colours)
    source = reading(call.image)
    job = Job(
        source=source,
        target=reading(target),
        weights=reading(weights) if weights else source,
        maps=address(maps),
        weighted=weights is not None,
        **sizes,
    )
    return plan.run(job)


@lru_cache(maxsize=64)
def _plan(
    settings: Fit, target_shape: tuple[int, ...], nodes: tuple[int, ...], outputs: int
) -> tuple[Plan, dict[str, Any]]:
    (images, height, width, channels), (rows, columns) = target_shape, nodes
    cell, depth, system_size = settings.cell, settings.bins + 1, SIZE * (SIZE + outputs)
    band_rows = -(-_BAND_PIXELS // width)
    bands = -(-height // band_rows) if settings.prior == "global" else 0
    cells = min(_STRIP_NODES, columns) + 2 * RADIUS
    pitch = padded(min(cells * cell, width))
    strip_size = padded(cells * depth * system_size)
    grid_pitch = padded(columns * depth * system_size)
    grid_size = images * (rows + 2 * RADIUS) * grid_pitch
    whole_grid = grid_size <= _WHOLE_GRID_DOUBLES_PER_THREAD * plans.POOL_SIZE
    if not whole_grid:
        grid_pitch = padded(min(_STRIP_NODES, columns) * depth * system_size)
    ring_size = 0 if whole_grid else TAPS * grid_pitch
    doubles = strip_size + ring_size + (LANES + 1) * depth * system_size
    require_room(8 * doubles, "the fit", "use fewer bins or fewer channels")
    scratch = Scratch(
        band_sums=Shared(images * bands * system_size),
        priors=Shared(images * outputs * SIZE),
        grid=Shared(grid_size if whole_grid else 0),
        source=SIZE * pitch,
        target=channels * pitch,
        weights=pitch,
        pixels=SIZE * pitch,
        factors=(SIZE + outputs) * pitch,
        nodes=pitch,
        offsets=pitch,
        histogram=strip_size,
        filled=2 * TAPS,
        node=(depth + 2 * RADIUS) * system_size,
        blurred=LANES * depth * system_size,
        ring=ring_size,
        solutions=outputs * SIZE * LANES,
        coefficients=SIZE * LANES,
    )
    solving = _SYSTEM_COST * depth
    splatting = _PIXEL_COST * min(cell, height) * min(cell, width) + solving
    stages = [
        Stage(rows=bands, columns=1, strip=1, pixels_per_item=_PIXEL_COST * band_rows * width),
        Stage(rows=1, columns=1, strip=1),
    ]
    across = {"columns": columns, "strip": _STRIP_NODES}
    if whole_grid:
        stages.append(Stage(rows=rows + 2 * RADIUS, **across, pixels_per_item=splatting))
        stages.append(Stage(rows=rows, **across, pixels_per_item=solving))
    else:
        stages.append(Stage(rows=rows, **across, band=_BAND_NODES, pixels_per_item=splatting))
    return Plan(_run_stage, (), images, scratch, *stages, on_unit_scale=True), {
        "regularization": settings.regularization,
        "rows": rows,
        "columns": columns,
        "depth": depth,
        "outputs": outputs,
        "cell": cell,
        "bands": bands,
        "band_rows": band_rows,
        "whole_grid": whole_grid,
        "system_size": system_size,
        "grid_pitch": grid_pitch,
        "pitch": pitch,
    }


@routine
def _run_stage(job: Job, scratch: Scratch, tile: Tile) -> int:
    faults = 0
    for slot in range(TAPS):  # Nothing is known yet about the rows, so no bin may be skipped.
        scratch.filled[slot], scratch.filled[TAPS + slot] = 0, job.depth
    if tile.stage == _SUM_BANDS:
        sum_bands(job, scratch, tile)
    elif tile.stage == _CHOOSE_PRIOR:
        _choose_prior(job, scratch, tile.image)
    elif tile.stage == _SPLAT:
        prepare_histogram(job, scratch, tile)
        # With a whole grid, the stage's rows already include the margins.
        for row in range(tile.top - RADIUS, tile.bottom + (-RADIUS if job.whole_grid else RADIUS)):
            found, first_bin, stop_bin = splat(job, scratch, tile, row)
            faults |= found
            _blur_x(job, scratch, tile, row, first_bin, stop_bin)
            if not job.whole_grid and row - RADIUS >= tile.top:
                _finish_row(job, scratch, tile, row - RADIUS)
    elif tile.stage == _SOLVE:
        for row in range(tile.top, tile.bottom):
            _finish_row(job, scratch, tile, row)
    return faults


@routine
def _choose_prior(job: Job, scratch: Scratch, image: int) -> None:
    """The reference's `fallback`: the identity, or else the one map that best fits all pixels."""
    prior = scratch.priors + image * job.outputs * SIZE
    clear(prior, job.outputs * SIZE)
    for output in range(job.outputs):
        if job.source.colours == 1:
            prior[output * SIZE] = 1
        elif job.outputs == 3:
            prior[output * SIZE + output] = 1
        else:
            for colour in range(3):
                prior[output * SIZE + colour] = LUMA[colour]
    if job.bands:
        total, size = scratch.histogram, job.system_size
        add_systems(scratch.band_sums + image * job.bands * size, job.bands, size, total)
        weight = total[SIZE * SIZE - 1]
        clear(scratch.offsets, LANES)  # Every lane solves this one system.
        strength = GLOBAL_REGULARIZATION * (weight + 1)
        solve(total, scratch.offsets, job.outputs, prior, strength, scratch.solutions)
        for i in range(job.outputs * SIZE):
            prior[i] = scratch.solutions[i * LANES]


@inline
def _grid_row(job: Job, scratch: Scratch, tile: Tile, row: int) -> Doubles:
    """A tile's part of a row of nodes that has been blurred along x."""
    if not job.whole_grid:
        return scratch.ring + row % TAPS * job.grid_pitch
    rows_before = tile.image * (job.rows + 2 * RADIUS) + RADIUS + row
    return scratch.grid + rows_before * job.grid_pitch + tile.left * job.depth * job.system_size


@inline
def _taps(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector, g: Vector) -> Vector:
    return d + (c + e) * (1 / 8) + (b + f) * (1 / 27) + (a + g) * (1 / 64)


@inline
def _blur_x(job: Job, scratch: Scratch, tile: Tile, row: int, first: int, stop: int) -> None:
    """Blur the histogram, whose pixels lie in the bins from `first` to `stop`, and empty it."""
    nodes, size, slot = tile.right - tile.left, job.system_size, row % TAPS
    # The bins that the ring's oldest row filled are blurred too, which overwrites them with zeros.
    low, high = min(first, scratch.filled[slot]), max(stop, scratch.filled[TAPS + slot])
    cells, out = scratch.histogram + low * size, _grid_row(job, scratch, tile, row) + low * size
    _blur_along(cells, (high - low) * size, job.depth * size, nodes, out)
    for cell in range(nodes + 2 * RADIUS):
        clear(scratch.histogram + (cell * job.depth + first) * size, (stop - first) * size)
    if not job.whole_grid:
        scratch.filled[slot], scratch.filled[TAPS + slot] = first, stop


@routine
def _blur_along(items: Doubles, length: int, size: int, count: int, out: Doubles) -> None:
    """Blur the first `length` doubles of items of `size`, which have RADIUS more on each side.

    The taps slide along in registers, so each number is loaded only once.
    """
    for next_i in range(0, length, _DOUBLES):
        i = min(next_i, length - _DOUBLES)
        a, b, c = _three_items(items + i, size)
        d, e, f = _three_items(items + 3 * size + i, size)
        for item in range(count):
            g = load_lanes(items + (item + 2 * RADIUS) * size + i, _DOUBLES)
            store(out + item * size + i, _taps(a, b, c, d, e, f, g))
            a, b, c, d, e, f = b, c, d, e, f, g


@inline
def _three_items(first: Doubles, size: int) -> tuple[Vector, Vector, Vector]:
    second, third = load_lanes(first + size, _DOUBLES), load_lanes(first + 2 * size, _DOUBLES)
    return load_lanes(first, _DOUBLES), second, third


@routine
def _finish_row(job: Job, scratch: Scratch, tile: Tile, row: int) -> None:
    """Blur along y and the bins, and solve: LANES nodes at a time, so that they stay in cache."""
    size, node_size = job.system_size, job.depth * job.system_size
    low, high = job.depth, 0
    for slot in range(TAPS):
        low, high = min(low, scratch.filled[slot]), max(high, scratch.filled[TAPS + slot])
    a, b = _grid_row(job, scratch, tile, row - 3), _grid_row(job, scratch, tile, row - 2)
    c, d = _grid_row(job, scratch, tile, row - 1), _grid_row(job, scratch, tile, row)
    e, f = _grid_row(job, scratch, tile, row + 1), _grid_row(job, scratch, tile, row + 2)
    g = _grid_row(job, scratch, tile, row + 3)
    clear(scratch.node, node_size + 2 * RADIUS * size)
    for first in range(0, tile.right - tile.left, LANES):
        nodes = min(LANES, tile.right - tile.left - first)
        for node in range(nodes):
            for next_i in range(low * size, high * size, LANES):
                in_node = min(next_i, high * size - LANES)
                i = (first + node) * node_size + in_node
                above = load(a + i), load(b + i), load(c + i)
                below = load(e + i), load(f + i), load(g + i)
                store(scratch.node + RADIUS * size + in_node, _taps(*above, load(d + i), *below))
            _blur_along(scratch.node, size, size, job.depth, scratch.blurred + node * node_size)
        _solve_nodes(job, scratch, tile.image, row * job.columns + tile.left + first, nodes)


@inline
def _solve_nodes(job: Job, scratch: Scratch, image: int, node: int, nodes: int) -> None:
    """Turn the systems in `scratch.blurred` into the maps of an image's nodes from `node` on."""
    outputs, terms, systems = job.outputs, job.source.colours + 1, nodes * job.depth
    maps = job.maps + (image * job.rows * job.columns + node) * job.depth * outputs * terms
    prior = scratch.priors + image * outputs * SIZE
    for first in range(0, systems, LANES):
        count = min(LANES, systems - first)
        store(scratch.offsets, (first + minimum(iota(), count - 1)) * job.system_size)
        solve(
            scratch.blurred, scratch.offsets, outputs, prior, job.regularization, scratch.solutions
        )
        for output in range(outputs):
            out = maps + (first * outputs + output) * terms
            _store_maps(job, scratch, scratch.solutions + output * SIZE * LANES, count, out)


@inline
def _store_maps(job: Job, scratch: Scratch, solved: Doubles, count: int, out: Floats) -> None:
    """Write one output's coefficients for `count` systems, which `solved` holds in its lanes."""
    red, green = convert(load(solved), float32), convert(load(solved + LANES), float32)
    blue = convert(load(solved + 2 * LANES), float32)
    offset = convert(load(solved + 3 * LANES), float32)
    if job.source.colours == 3:
        store_pixels(scratch.coefficients, (red, green, blue, offset))
        for lane in range(count):
            store(out + lane * job.outputs * 4, load_lanes(scratch.coefficients + lane * 4, 4))
    else:
        store_pixels(scratch.coefficients, (red, offset))
        for lane in range(count):
            store(out + lane * job.outputs * 2, load_lanes(scratch.coefficients + lane * 2, 2))
