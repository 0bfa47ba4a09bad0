"""Fitting the maps of guided upsampling, in float64. `layout.py` says where things are kept.

The first two stages find each image's prior. The third streams like the bilateral filter: a row of
cells is splatted and blurred along the bins and x into a ring, and blurring the ring along y gives
a row of systems to solve. Each band must splat six rows more than it solves. So a small grid, whose
bands would be thin, is kept whole by the third stage and solved by a fourth.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.bgu_fit.layout import RADIUS, TAPS, Job, Scratch
from kernels_cpu.operators.bgu_fit.splat import (
    add_systems,
    locate_nodes,
    node_spacing,
    splat,
    sum_bands,
)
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
    strip_size = padded((cells * (depth + RADIUS) + RADIUS) * system_size)
    grid_pitch = padded(columns * depth * system_size)
    grid_size = images * (rows + 2 * RADIUS) * grid_pitch
    whole_grid = grid_size <= _WHOLE_GRID_DOUBLES_PER_THREAD * plans.POOL_SIZE
    if not whole_grid:
        grid_pitch = padded(min(_STRIP_NODES, columns) * depth * system_size)
    ring_size = 0 if whole_grid else TAPS * grid_pitch
    require_room(8 * (2 * strip_size + ring_size), "the fit", "use fewer bins or fewer channels")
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
        blurred=strip_size,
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
    if tile.stage == _SUM_BANDS:
        sum_bands(job, scratch, tile)
    elif tile.stage == _CHOOSE_PRIOR:
        _choose_prior(job, scratch, tile.image)
    elif tile.stage == _SPLAT:
        locate_nodes(job, scratch, tile)
        # With a whole grid, the stage's rows already include the margins.
        for row in range(tile.top - RADIUS, tile.bottom + (-RADIUS if job.whole_grid else RADIUS)):
            faults |= splat(job, scratch, tile, row)
            _blur_bins_and_x(job, scratch, tile, row)
            if not job.whole_grid and row - RADIUS >= tile.top:
                _blur_y_and_solve(job, scratch, tile, row - RADIUS)
    elif tile.stage == _SOLVE:
        for row in range(tile.top, tile.bottom):
            _blur_y_and_solve(job, scratch, tile, row)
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
    """A tile's part of a row of nodes that has been blurred along the bins and x."""
    if not job.whole_grid:
        return scratch.ring + row % TAPS * job.grid_pitch
    rows_before = tile.image * (job.rows + 2 * RADIUS) + RADIUS + row
    return scratch.grid + rows_before * job.grid_pitch + tile.left * job.depth * job.system_size


@inline
def _taps(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector, g: Vector) -> Vector:
    return d + (c + e) * (1 / 8) + (b + f) * (1 / 27) + (a + g) * (1 / 64)


@inline
def _blur_bins_and_x(job: Job, scratch: Scratch, tile: Tile, row: int) -> None:
    nodes, node_size = tile.right - tile.left, job.depth * job.system_size
    for node in range(nodes + 2 * RADIUS):
        bins, out = scratch.histogram + node * node_spacing(job), scratch.blurred + node * node_size
        _blur_along(bins, job.system_size, job.depth, out)
    _blur_along(scratch.blurred, node_size, nodes, _grid_row(job, scratch, tile, row))


@routine
def _blur_along(items: Doubles, size: int, count: int, out: Doubles) -> None:
    """Blur a run of items of `size` doubles, which has RADIUS more on each side than the result.

    The taps slide along in registers, so each number is loaded only once.
    """
    for next_i in range(0, size, _DOUBLES):
        i = min(next_i, size - _DOUBLES)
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
def _blur_y_and_solve(job: Job, scratch: Scratch, tile: Tile, row: int) -> None:
    systems = (tile.right - tile.left) * job.depth
    outputs, terms = job.outputs, job.source.colours + 1
    a, b = _grid_row(job, scratch, tile, row - 3), _grid_row(job, scratch, tile, row - 2)
    c, d = _grid_row(job, scratch, tile, row - 1), _grid_row(job, scratch, tile, row)
    e, f = _grid_row(job, scratch, tile, row + 1), _grid_row(job, scratch, tile, row + 2)
    g = _grid_row(job, scratch, tile, row + 3)
    node = (tile.image * job.rows + row) * job.columns + tile.left
    maps = job.maps + node * job.depth * outputs * terms
    prior = scratch.priors + tile.image * outputs * SIZE
    for first in range(0, systems, LANES):
        count, start = min(LANES, systems - first), first * job.system_size
        for i in range(start, start + count * job.system_size, LANES):
            above = load(a + i), load(b + i), load(c + i)
            below = load(e + i), load(f + i), load(g + i)
            store(scratch.blurred + (i - start), _taps(*above, load(d + i), *below))
        store(scratch.offsets, minimum(iota(), count - 1) * job.system_size)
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
