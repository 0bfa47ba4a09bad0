"""The fit of bilateral guided upsampling, which alone computes in float64.

A bin holds quads: the four rows of the Gram matrix, then a right-hand side for each output. Grey
is fitted as (grey, 0, 0, 1), whose idle rows the regularization settles. In the splat, a warp's
threads take the terms of one row of one cell, so they load the same pixels and their atomic
additions fall on adjacent memory. `_grid` blurs along x and y. Then one thread for each bin blurs
along z, factorises, and solves, all in registers.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kernels_cuda._arrays import DeviceArray, Faults, batches, empty, zeros
from kernels_cuda._grid import Grid, blurrer
from kernels_cuda._intrinsics import (
    add_atomically,
    add_scaled,
    divide,
    exact_product,
    load_quad,
    magnitude,
    nearest_whole,
    store_vector,
)
from kernels_cuda._launch import Block, Doubles, Floats, Vector, kernel, thread_position, tiles
from kernels_cuda._pixels import (
    FINITE,
    HALF,
    ONE,
    ZERO,
    Image,
    check,
    clamp,
    clamp_unit,
    describe,
    load,
    load_colour,
    locate,
    luma,
    report_unless,
    to_unit,
)
from kernels_cuda._toolkit import device, float32, float64, int32
from refimpl.backend import Call

if TYPE_CHECKING:
    from lumagrid._operators.bgu_fit import Fit

_LUMA = (float32(0.25), float32(0.5), float32(0.25))
_TAPS = (1 / 64, 1 / 27, 1 / 8, 1.0, 1 / 8, 1 / 27, 1 / 64)
_MARGIN = len(_TAPS) // 2
_GLOBAL_REGULARIZATION = 1e-9  # Per unit of weight.
_GRAM_ROWS = 4
_RUN = 64  # Pixels for each atomic addition to the whole image's sums.

_blur = blurrer(_TAPS, Doubles)


class _Fit(NamedTuple):
    cell: int
    depth: int
    inputs: int
    outputs: int
    terms: int  # Numbers in a bin.
    weighted: bool
    regularization: float  # What float32 holds of it,
    regularization_rest: float  # and what it does not.


def run(settings: "Fit", call: Call[DeviceArray]) -> int:
    assert call.companion is not None
    source, target = call.image.array, call.companion.array
    weights = call.weights.array if call.weights else None
    value_range, target_range, check = (
        call.image.limits,
        call.companion.limits,
        bool(call.image.fault),
    )
    cell, regularization, prior = settings.cell, settings.regularization, settings.prior
    node = (settings.bins + 1, call.companion.colours, call.image.colours + 1)
    maps = call.out.array.reshape((*call.out.array.shape[:3], *node))
    images, rows, columns, depth, outputs, size = maps.shape
    terms, rounded = 4 * (_GRAM_ROWS + outputs), float(np.float32(regularization))
    weighted = weights is not None
    fit = _Fit(cell, depth, size - 1, outputs, terms, weighted, rounded, regularization - rounded)
    grid = Grid(rows + 2 * _MARGIN, columns + 2 * _MARGIN, depth * terms)
    faults = Faults(maps.stream, 3, check)
    fix = "use a smaller source, larger cells or fewer bins"
    for part in batches(images, 2 * 8 * math.prod(grid), "the fit", fix):
        pixels = (
            describe(source[part], value_range, faults.flag(0)),
            describe(target[part], target_range, faults.flag(1)),
            describe((source if weights is None else weights)[part], flag=faults.flag(2)),
        )
        _fit_batch(pixels, maps[part], grid, fit, prior == "global")
    return faults.bits()


def _fit_batch(
    pixels: tuple[Image, Image, Image], maps: DeviceArray, grid: Grid, fit: _Fit, is_global: bool
) -> None:
    stream, images = maps.stream, maps.shape[0]
    height, width = pixels[0].height, pixels[0].width
    totals = zeros(stream, (images, fit.terms), np.float64)
    if is_global:
        items = (tiles(width, _RUN) * fit.terms, height, images)
        _sum_image.cover(stream, items, *pixels, totals, fit)
    fallbacks = empty(stream, (images, fit.outputs, 4), np.float64)
    _choose_fallback.cover(stream, (fit.outputs, 1, images), totals, fallbacks, fit, is_global)

    moments = zeros(stream, (images, *grid), np.float64)
    items = (grid.columns * fit.terms, grid.rows * min(fit.cell, height), images)
    _splat.cover(stream, items, *pixels, moments, grid, fit)
    moments = _blur(moments)
    bins = math.prod(maps.shape[1:4])
    _solve_bins.cover(stream, (bins, 1, images), moments, fallbacks, maps, bins, fit)


@device
def depth_of(image: Image, colour: Vector, depth: int) -> float:
    return exact_product(clamp_unit(luma(image, colour, _LUMA)), float32(depth - 1))


# The moments


@device
def _augmented(colour: Vector, index: int, fit: _Fit) -> float:
    if index == 0:
        return colour[0]
    if index == 3:
        return ONE
    return ZERO if fit.inputs == 1 else (colour[1] if index == 1 else colour[2])


@device
def _load_target(target: Image, pixel: int, channel: int, fit: _Fit) -> float:
    value = to_unit(target, load(target, pixel + channel * target.channel_stride))
    report_unless(target, magnitude(value - HALF) <= ONE)
    if target.flag and target.channels > fit.outputs:
        alpha = load(target, pixel + fit.outputs * target.channel_stride)
        report_unless(target, magnitude(alpha) <= FINITE)
    return value


@device
def _moment(
    source: Image, target: Image, weights: Image, n: int, y: int, x: int, term: int, fit: _Fit
) -> tuple[float, int]:
    """One term of a pixel's normal equations, and its nearest bin."""
    weight = load(weights, locate(weights, n, y, x)) if fit.weighted else ONE
    report_unless(weights, ZERO <= weight <= FINITE)
    if weight == ZERO:  # Such a pixel may hold anything.
        return 0.0, 0
    pixel, quad = locate(source, n, y, x), term >> 2
    colour = load_colour(source, pixel)
    check(source, pixel, colour)
    if quad < _GRAM_ROWS:
        factor = _augmented(colour, quad, fit)
    else:
        factor = _load_target(target, locate(target, n, y, x), quad - _GRAM_ROWS, fit)
    moment = float64(factor) * float64(_augmented(colour, term & 3, fit)) * float64(weight)
    return moment, int32(nearest_whole(depth_of(source, colour, fit.depth)))


@kernel(128)
def _sum_image(
    first: Block, source: Image, target: Image, weights: Image, totals: Doubles, fit: _Fit
) -> None:
    item, y, n = thread_position(first)
    run, term = divide(item, fit.terms)
    if run * _RUN < source.width:
        total = 0.0
        for x in range(run * _RUN, min((run + 1) * _RUN, source.width)):
            total += _moment(source, target, weights, n, y, x, term, fit)[0]
        add_atomically(totals, n * fit.terms + term, total)


@device
def _cell_of(node: int, extent: int, fit: _Fit) -> tuple[int, int, int]:
    """Where a node's cell starts along one axis, and the first and last real pixels in it."""
    start = (node - _MARGIN) * fit.cell - fit.cell // 2
    return start, clamp(start, 0, extent - 1), clamp(start + fit.cell - 1, 0, extent - 1)


@device
def _copies(pixel: int, start: int, extent: int, fit: _Fit) -> int:
    """How often a pixel occurs in a cell: one on the edge stands for all those beyond it."""
    end = start + fit.cell
    after = end if pixel == extent - 1 else min(end, pixel + 1)
    return after - (start if pixel == 0 else max(start, pixel))


@kernel(128)
def _splat(
    first: Block, source: Image, target: Image, weights: Image, out: Doubles, grid: Grid, fit: _Fit
) -> None:
    item, line, n = thread_position(first)
    column, term = divide(item, fit.terms)
    row, offset = divide(line, min(fit.cell, source.height))
    top, first_y, last_y = _cell_of(row, source.height, fit)
    y = first_y + offset
    if column >= grid.columns or y > last_y:
        return
    left, first_x, last_x = _cell_of(column, source.width, fit)
    at = ((n * grid.rows + row) * grid.columns + column) * grid.node + term
    rows = _copies(y, top, source.height, fit)
    total, current = 0.0, -1  # Neighbours mostly share a bin, and then one addition.
    for x in range(first_x, last_x + 1):
        moment, nearest = _moment(source, target, weights, n, y, x, term, fit)
        if nearest != current and current >= 0:
            add_atomically(out, at + current * fit.terms, total)
            total = 0.0
        total += moment * float64(rows * _copies(x, left, source.width, fit))
        current = nearest
    add_atomically(out, at + current * fit.terms, total)


# The solve


@device
def _factorise(a: Vector, b: Vector, c: Vector, d: Vector, strength: float) -> Vector:
    """L D Lᵀ of the matrix with these rows and `strength` on its diagonal: L by rows, and D."""
    d0 = a[0] + strength
    l10, l20, l30 = b[0] / d0, c[0] / d0, d[0] / d0
    d1 = b[1] + strength - l10 * b[0]
    c1, e1 = c[1] - l20 * b[0], d[1] - l30 * b[0]
    l21, l31 = c1 / d1, e1 / d1
    d2 = c[2] + strength - l20 * c[0] - l21 * c1
    e2 = d[2] - l30 * c[0] - l31 * c1
    l32 = e2 / d2
    d3 = d[3] + strength - l30 * d[0] - l31 * e1 - l32 * e2
    return (l10, l20, l21, l30, l31, l32), (d0, d1, d2, d3)


@device
def _solve_ldlt(factors: Vector, right: Vector) -> Vector:
    (l10, l20, l21, l30, l31, l32), diagonal = factors
    y0 = right[0]
    y1 = right[1] - l10 * y0
    y2 = right[2] - l20 * y0 - l21 * y1
    x3 = (right[3] - l30 * y0 - l31 * y1 - l32 * y2) / diagonal[3]
    x2 = y2 / diagonal[2] - l32 * x3
    x1 = y1 / diagonal[1] - l21 * x2 - l31 * x3
    return y0 / diagonal[0] - l10 * x1 - l20 * x2 - l30 * x3, x1, x2, x3


@device
def _identity(output: int, fit: _Fit) -> Vector:
    if fit.inputs == 1:
        return 1.0, 0.0, 0.0, 0.0
    if fit.outputs == 3:
        return float64(output == 0), float64(output == 1), float64(output == 2), 0.0
    return float64(_LUMA[0]), float64(_LUMA[1]), float64(_LUMA[2]), 0.0


@kernel(32)
def _choose_fallback(
    first: Block, totals: Doubles, fallbacks: Doubles, fit: _Fit, is_global: bool
) -> None:
    output, _, n = thread_position(first)
    if output >= fit.outputs:
        return
    fallback = _identity(output, fit)
    if is_global:
        at = n * (_GRAM_ROWS + fit.outputs)
        a, b = load_quad(totals, at), load_quad(totals, at + 1)
        c, d = load_quad(totals, at + 2), load_quad(totals, at + 3)
        strength = _GLOBAL_REGULARIZATION * (d[3] + 1)
        right = add_scaled(load_quad(totals, at + _GRAM_ROWS + output), fallback, strength)
        fallback = _solve_ldlt(_factorise(a, b, c, d, strength), right)
    store_vector(fallbacks, n * fit.outputs + output, fallback)


@device
def _blur_z(moments: Doubles, at: int, z: int, fit: _Fit) -> Vector:
    total = 0.0, 0.0, 0.0, 0.0
    for tap in range(len(_TAPS)):
        if 0 <= z + tap - _MARGIN < fit.depth:
            quad = load_quad(moments, at + (tap - _MARGIN) * (_GRAM_ROWS + fit.outputs))
            total = add_scaled(total, quad, _TAPS[tap])
    return total


@kernel(128)
def _solve_bins(
    first: Block, moments: Doubles, fallbacks: Doubles, maps: Floats, bins: int, fit: _Fit
) -> None:
    item, _, n = thread_position(first)
    if item >= bins:
        return
    index, z = n * bins + item, divide(item, fit.depth)[1]
    at = index * (_GRAM_ROWS + fit.outputs)
    strength = float64(fit.regularization) + float64(fit.regularization_rest)
    a, b = _blur_z(moments, at, z, fit), _blur_z(moments, at + 1, z, fit)
    c, d = _blur_z(moments, at + 2, z, fit), _blur_z(moments, at + 3, z, fit)
    factors = _factorise(a, b, c, d, strength)
    for output in range(fit.outputs):
        right = _blur_z(moments, at + _GRAM_ROWS + output, z, fit)
        right = add_scaled(right, load_quad(fallbacks, n * fit.outputs + output), strength)
        solution = _solve_ldlt(factors, right)
        if fit.inputs == 1:
            store_vector(maps, index * fit.outputs + output, (solution[0], solution[3]))
        else:
            store_vector(maps, index * fit.outputs + output, solution)
