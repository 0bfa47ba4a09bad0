"""The differentiable slice's result, and the gradients of its image and its guide.

A thread takes one pixel, and reads the quads of its eight nodes from the packed grid. Its
neighbours read the same ones, so they come from the first-level cache.
"""

from typing import NamedTuple

from kernels_cuda.device.common import NO_QUAD, ONE, REC_601, ZERO
from kernels_cuda.device.intrinsics import add_scaled, dot, larger, lerp, load_quad, registers
from kernels_cuda.device.pixels import Image, load, locate, store
from kernels_cuda.device.positions import position
from kernels_cuda.jit.compiling import Block, kernel, thread_position
from kernels_cuda.jit.language import (
    Bytes,
    Floats,
    Long,
    Vector,
    device,
    float32,
    int32,
    int64,
    unrolled,
)
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.slice_apply.layout import (
    THREADS,
    Scene,
    corner_weights,
    depth_at,
    fraction_past,
    load_terms,
    packed_node,
)
from refimpl.slice_apply_backend import GROUP, TERMS

# This holds a thread to 64 registers. The assembler would take twice as many, to load all of a
# pixel's quads at once, and so halve the pixels in flight.
_RESIDENT = 4
_GREY_WEIGHTS, _RGB_WEIGHTS = (ONE, ZERO, ZERO, ZERO), (*REC_601, ZERO)  # Of the terms, in luma.


class Wanted(NamedTuple):
    """Where two gradients go. The image stands in for one that is not wanted."""

    of_image: Image
    of_guide: Image
    wants_image: bool
    wants_guide: bool


class _Cell(NamedTuple):
    """The eight nodes around a pixel. On an axis with one node, that is its own neighbour."""

    first: Floats  # The upper left node, from the bin below the pixel on.
    right: int  # The floats from there to the next node along each axis.
    down: Long
    deeper: int
    weights: Vector  # Of the four corners.
    depth: float
    z_fraction: float


@device
def _find_cell(scene: Scene, nodes: Floats, n: int, y: int, x: int) -> _Cell:
    packing, depth = scene.packing, depth_at(scene, n, y, x)
    row, column = max(position(scene.down, y)[0], 0), max(position(scene.across, x)[0], 0)
    below = min(int32(larger(depth, ZERO)), max(packing.bins - 2, 0))
    return _Cell(
        first=packed_node(scene, nodes, n, row, column) + below * packing.bin_size,
        right=packing.node_size * min(scene.across.nodes - 1, 1),
        down=int64(packing.node_size) * scene.across.nodes * min(scene.down.nodes - 1, 1),
        deeper=packing.bin_size * min(packing.bins - 1, 1),
        weights=corner_weights(
            fraction_past(scene.down, y, row), fraction_past(scene.across, x, column)
        ),
        depth=depth,
        z_fraction=depth - float32(below),
    )


@device
def _add_corners(total: Vector, cell: _Cell, offset: int, scale: float) -> Vector:
    """Add one row of a map in one bin, interpolated along x and y, and scaled."""
    upper, weights = cell.first + offset, cell.weights
    lower = upper + cell.down
    total = add_scaled(total, load_quad(upper, 0), weights[0] * scale)
    total = add_scaled(total, load_quad(upper + cell.right, 0), weights[1] * scale)
    total = add_scaled(total, load_quad(lower, 0), weights[2] * scale)
    return add_scaled(total, load_quad(lower + cell.right, 0), weights[3] * scale)


@device
def _row_offset(scene: Scene, group: int, output: int) -> int:
    return (group * scene.packing.padded_outputs + output) * TERMS


@kernel(THREADS, resident=_RESIDENT)
@cuda.jit
def apply(first: Block, scene: Scene, nodes: Floats, out: Image, together: int) -> None:
    """`together` is how many outputs are made at once: all of an RGB map's, or else one."""
    (x, y, n), image, packing = thread_position(first), scene.image, scene.packing
    if x >= image.width or y >= image.height:
        return
    cell, pixel = _find_cell(scene, nodes, n, y, x), locate(image, n, y, x)
    for first_output in range(0, packing.outputs, together):
        totals = registers(GROUP)
        for i in unrolled(together):
            totals[i] = ZERO
        for group in range(packing.padded_inputs // GROUP):
            terms = load_terms(image, pixel, group * GROUP)
            for i in unrolled(together):
                at = _row_offset(scene, group, first_output + i)
                row = _add_corners(NO_QUAD, cell, at, ONE - cell.z_fraction)
                totals[i] += dot(_add_corners(row, cell, at + cell.deeper, cell.z_fraction), terms)
        for i in unrolled(together):
            store(out, locate(out, n, y, x), first_output + i, totals[i])


@kernel(THREADS, resident=_RESIDENT)
@cuda.jit
def differentiate(first: Block, scene: Scene, nodes: Floats, upstream: Image, to: Wanted) -> None:
    (x, y, n), image, packing = thread_position(first), scene.image, scene.packing
    if x >= image.width or y >= image.height:
        return
    cell, of_guide = _find_cell(scene, nodes, n, y, x), ZERO
    is_clamped = not ZERO < cell.depth < float32(packing.bins - 1)
    for group in range(packing.padded_inputs // GROUP):
        terms = load_terms(image, locate(image, n, y, x), group * GROUP)
        near, far = _pull_back(scene, cell, upstream, locate(upstream, n, y, x), group)
        of_guide += ZERO if is_clamped else dot(add_scaled(far, near, -ONE), terms) * scene.z_scale
        if to.wants_image:
            of_terms = lerp(near, far, cell.z_fraction)
            if not scene.has_guide:  # Then there is only one group, so `of_guide` is complete.
                weights = _GREY_WEIGHTS if image.colours == 1 else _RGB_WEIGHTS
                of_terms = add_scaled(of_terms, weights, of_guide)
            _store_group(to.of_image, locate(to.of_image, n, y, x), group * GROUP, of_terms)
    if to.wants_guide:
        store(to.of_guide, locate(to.of_guide, n, y, x), 0, of_guide)


@device
def _pull_back(
    scene: Scene, cell: _Cell, upstream: Image, pixel: Bytes, group: int
) -> tuple[Vector, Vector]:
    """The upstream gradient times a group's columns of the map, in the two bins around a pixel."""
    near = far = NO_QUAD
    for first_output in range(0, scene.packing.outputs, GROUP):
        for i in unrolled(GROUP):
            if first_output + i < scene.packing.outputs:
                at = _row_offset(scene, group, first_output + i)
                gradient = load(upstream, pixel, first_output + i)
                near = _add_corners(near, cell, at, gradient)
                far = _add_corners(far, cell, at + cell.deeper, gradient)
    return near, far


@device
def _store_group(out: Image, pixel: Bytes, first: int, values: Vector) -> None:
    store(out, pixel, first, values[0])
    if first + 1 < out.colours:
        store(out, pixel, first + 1, values[1])
    if first + 2 < out.colours:
        store(out, pixel, first + 2, values[2])
