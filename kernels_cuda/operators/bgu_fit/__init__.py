"""The fit of bilateral guided upsampling, which alone computes in float64.

A bin holds quads: the four rows of the Gram matrix, then a right-hand side for each output. Grey
is fitted as (grey, 0, 0, 1), whose idle rows the regularization settles. In the splat, a warp's
threads take the terms of one row of one cell, so they load the same pixels and their atomic
additions fall on adjacent memory. `device/grid.py` blurs along x and y. Then one thread for each
bin blurs along z, factorises, and solves, all in registers.
"""

import math
from typing import NamedTuple

import numpy as np

from kernels_cuda.device import copying, grid
from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.borders import clamp, copies
from kernels_cuda.device.common import FINITE, ONE, ZERO, clamp_unit, luma
from kernels_cuda.device.grid import Grid
from kernels_cuda.device.intrinsics import (
    add_atomically,
    add_scaled,
    divide,
    load_quad,
    magnitude,
    nearest_int,
    store_vector,
    unfused_product,
)
from kernels_cuda.device.pixels import (
    Image,
    check,
    describe,
    load,
    load_colour,
    locate,
    report_unless,
    select,
)
from kernels_cuda.device.samples import read_checked, read_weight
from kernels_cuda.device.solve import factorise, solve_ldlt
from kernels_cuda.jit.compiling import Block, fixed, kernel, thread_position, tiles
from kernels_cuda.jit.language import (
    Doubles,
    Floats,
    Vector,
    device,
    float32,
    float64,
    step,
    unrolled,
)
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.backend import Call
from refimpl.bgu_fit import GLOBAL_REGULARIZATION, LUMA, TAPS, Fit

_THREADS = 128
_LUMA = tuple(map(float32, LUMA))
_MARGIN = len(TAPS) // 2
_GRAM_ROWS = 4
_RUN = 64  # Pixels for each atomic addition to the whole image's sums.


class _Bins(NamedTuple):
    depth: int
    inputs: int
    outputs: int
    quads: int  # In a bin.


class _Samples(NamedTuple):
    source: Image
    target: Image
    weights: Image
    is_weighted: bool
    cell: int
    bins: _Bins


def run(settings: Fit, call: Call[DeviceArray]) -> int:
    return plans.run(plan_fit, settings, call)


def plan_fit(plan: plans.Plan, settings: Fit, call: Call[View]) -> None:
    assert call.companion is not None
    (images, rows, columns, _), outputs = call.out.array.shape, call.companion.colours
    bins = _Bins(
        depth=settings.bins + 1,
        inputs=call.image.colours,
        outputs=outputs,
        quads=_GRAM_ROWS + outputs,
    )
    margins, numbers = 2 * _MARGIN, 4 * bins.quads * bins.depth
    shape = Grid(rows=rows + margins, planes=1, columns=columns + margins, numbers=numbers)
    fix = "use a smaller source, larger cells or fewer bins"
    for part in plan.batches(images, 2 * 8 * math.prod(shape), "the fit", fix):
        samples = _Samples(
            source=describe(select(call.image, part)),
            target=describe(select(call.companion, part))._replace(colours=int(outputs)),
            weights=describe(select(call.weights or call.image, part)),
            is_weighted=fixed(call.weights is not None),
            cell=settings.cell,
            bins=bins,
        )
        _fit_images(plan, settings, samples, call.out.array[part], shape)


def _fit_images(
    plan: plans.Plan, settings: Fit, samples: _Samples, maps: View, shape: Grid
) -> None:
    bins, images, is_global = samples.bins, maps.shape[0], settings.prior == "global"
    height, width, terms = samples.source.height, samples.source.width, 4 * bins.quads
    # The whole images' sums lie before the grids, so that one launch clears both.
    sums = plan.scratch((images * (terms + math.prod(shape)),), np.float64)
    totals, moments = sums[: images * terms], sums[images * terms :].reshape((images, *shape))
    copying.clear(plan, sums)

    if is_global:
        plan.cover(_sum_image, (tiles(width, _RUN) * terms, height, images), samples, totals)
    fallbacks = plan.scratch((images, bins.outputs, 4), np.float64)
    plan.cover(_choose_fallback, (bins.outputs, 1, images), totals, fallbacks, bins, is_global)

    items = shape.columns * terms, shape.rows * min(settings.cell, height), images
    plan.cover(_splat, items, samples, moments, shape)
    moments = grid.blur(plan, _blur, moments, len(TAPS))
    count, strength = maps.shape[1] * maps.shape[2] * bins.depth, settings.regularization
    plan.cover(_solve, (count, 1, images), moments, fallbacks, maps, count, bins, strength)


@device
def depth_of(image: Image, colour: Vector, depth: int) -> float:
    """Where a pixel lies along the grid's axis of brightness."""
    return unfused_product(clamp_unit(luma(colour, image.colours, _LUMA)), float32(depth - 1))


# The moments


@device
def _augmented(source: Image, colour: Vector, index: int) -> float:
    if index == 0:
        return colour[0]
    if index == 3:
        return ONE
    return ZERO if source.colours == 1 else (colour[1] if index == 1 else colour[2])


@device
def _load_target(target: Image, n: int, y: int, x: int, channel: int) -> float:
    pixel = locate(target, n, y, x)
    value = read_checked(target, pixel, channel)
    if target.is_checked and target.channels > target.colours:
        report_unless(target, magnitude(load(target, pixel, target.colours)) <= FINITE)
    return value


@device
def _moment(samples: _Samples, n: int, y: int, x: int, term: int) -> tuple[float, int]:
    """One term of a pixel's normal equations, and its nearest bin."""
    source, quad = samples.source, term >> 2
    pixel = locate(source, n, y, x)
    colour = load_colour(source, pixel)
    nearest = nearest_int(depth_of(source, colour, samples.bins.depth))
    weight = read_weight(samples.weights, samples.is_weighted, n, y, x)
    if weight == ZERO:  # Then the pixel may hold anything, even NaN.
        return 0.0, nearest
    check(source, pixel, colour)
    if quad < _GRAM_ROWS:
        factor = _augmented(source, colour, quad)
    else:
        factor = _load_target(samples.target, n, y, x, quad - _GRAM_ROWS)
    other = _augmented(source, colour, term & 3)
    return float64(factor) * float64(other) * float64(weight), nearest


@kernel(_THREADS)
@cuda.jit
def _sum_image(first: Block, samples: _Samples, totals: Doubles) -> None:
    item, y, n = thread_position(first)
    terms, width = 4 * samples.bins.quads, samples.source.width
    run, term = divide(item, terms)
    if run * _RUN < width:
        total = 0.0
        for x in range(run * _RUN, min((run + 1) * _RUN, width)):
            total += _moment(samples, n, y, x, term)[0]
        add_atomically(totals, n * terms + term, total)


@device
def _cell_of(node: int, extent: int, cell: int) -> tuple[int, int, int]:
    """Where a node's cell starts along one axis, and the first and last real pixels in it."""
    start = (node - _MARGIN) * cell - (cell >> 1)
    return start, clamp(start, 0, extent - 1), clamp(start + cell - 1, 0, extent - 1)


@kernel(_THREADS)
@cuda.jit
def _splat(first: Block, samples: _Samples, moments: Doubles, shape: Grid) -> None:
    item, line, n = thread_position(first)
    source, cell, terms = samples.source, samples.cell, 4 * samples.bins.quads
    (column, term), (row, offset) = divide(item, terms), divide(line, min(cell, source.height))
    top, first_y, last_y = _cell_of(row, source.height, cell)
    y = first_y + offset
    if column >= shape.columns or y > last_y:
        return
    left, first_x, last_x = _cell_of(column, source.width, cell)
    node = step(moments, (n * shape.rows + row) * shape.columns + column, shape.numbers) + term
    rows = copies(y, top, top + cell, source.height)
    total, current = 0.0, -1  # Neighbours mostly share a bin, and then one addition.
    for x in range(first_x, last_x + 1):
        moment, nearest = _moment(samples, n, y, x, term)
        if nearest != current and current >= 0:
            add_atomically(node, current * terms, total)
            total = 0.0
        total += moment * float64(rows * copies(x, left, left + cell, source.width))
        current = nearest
    add_atomically(node, current * terms, total)


@kernel(grid.THREADS)
@cuda.jit
def _blur(first: Block, source: Doubles, out: Doubles, shape: Grid, length: int) -> None:
    grid.blur_nodes(first, source, out, shape, length, TAPS)


# The maps


@device
def _identity(output: int, bins: _Bins) -> Vector:
    if bins.inputs == 1:
        return 1.0, 0.0, 0.0, 0.0
    if bins.outputs == 3:
        return float64(output == 0), float64(output == 1), float64(output == 2), 0.0
    return LUMA[0], LUMA[1], LUMA[2], 0.0


@kernel(32)
@cuda.jit
def _choose_fallback(
    first: Block, totals: Doubles, fallbacks: Doubles, bins: _Bins, is_global: bool
) -> None:
    output, _, n = thread_position(first)
    if output >= bins.outputs:
        return
    fallback = _identity(output, bins)
    if is_global:
        sums = totals + 4 * bins.quads * n
        a, b, c, d = load_quad(sums, 0), load_quad(sums, 1), load_quad(sums, 2), load_quad(sums, 3)
        strength = GLOBAL_REGULARIZATION * (d[3] + 1)
        right = add_scaled(load_quad(sums, _GRAM_ROWS + output), fallback, strength)
        fallback = solve_ldlt(factorise(a, b, c, d, strength), right)
    store_vector(fallbacks, n * bins.outputs + output, fallback)


@device
def _blur_z(bin: Doubles, quad: int, z: int, bins: _Bins) -> Vector:
    total = 0.0, 0.0, 0.0, 0.0
    for tap in unrolled(len(TAPS)):
        if 0 <= z + tap - _MARGIN < bins.depth:
            total = add_scaled(
                total, load_quad(bin, (tap - _MARGIN) * bins.quads + quad), TAPS[tap]
            )
    return total


@kernel(_THREADS)
@cuda.jit
def _solve(
    first: Block,
    moments: Doubles,
    fallbacks: Doubles,
    maps: Floats,
    count: int,
    bins: _Bins,
    strength: np.float64,
) -> None:
    item, _, n = thread_position(first)
    if item >= count:
        return
    index, z = n * count + item, divide(item, bins.depth)[1]
    bin = step(moments, index, 4 * bins.quads)
    a, b = _blur_z(bin, 0, z, bins), _blur_z(bin, 1, z, bins)
    factors = factorise(a, b, _blur_z(bin, 2, z, bins), _blur_z(bin, 3, z, bins), strength)
    for output in range(bins.outputs):
        right = _blur_z(bin, _GRAM_ROWS + output, z, bins)
        right = add_scaled(right, load_quad(fallbacks, n * bins.outputs + output), strength)
        solution = solve_ldlt(factors, right)
        if bins.inputs == 1:
            store_vector(maps, index * bins.outputs + output, (solution[0], solution[3]))
        else:
            store_vector(maps, index * bins.outputs + output, solution)
