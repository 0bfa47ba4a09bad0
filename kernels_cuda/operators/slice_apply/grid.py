"""The gradient of the differentiable slice's grid. It is gathered, so it needs no atomics.

A block takes one bin of one patch, for one group of inputs and one of outputs. Each thread keeps
the sums for the patch's four corners in registers, and passes over the pixels that lie in other
bins. The block adds up its threads in shared memory. A second kernel then adds the patches around
each node. Every sum has a fixed order.
"""

from typing import NamedTuple

from kernels_cuda.device.common import NO_QUAD, ONE, ZERO
from kernels_cuda.device.intrinsics import (
    add_scaled,
    divide,
    load_quad,
    magnitude,
    registers,
    shared_floats,
)
from kernels_cuda.device.pixels import Image, locate
from kernels_cuda.jit.compiling import Block, block_position, kernel, thread_index
from kernels_cuda.jit.language import Floats, Ints, Vector, device, float32, int32, step, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.slice_apply.layout import (
    THREADS,
    Grid,
    Scene,
    block_shape,
    corner_weights,
    cover_quads,
    depth_at,
    find_quad,
    find_term,
    fraction_past,
    grid_node,
    load_terms,
)
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.slice_apply_backend import CORNERS, GROUP, TERMS, Pieces

_PATCH_THREADS = 128
_MAP = GROUP * TERMS  # The floats that take one group of inputs to one of outputs.
_SUMS = CORNERS * _MAP
_AHEAD = 4  # A thread finds the bins of this many rows at once, so that their loads overlap.


class Cuts(NamedTuple):
    """The `Pieces` of an axis, on the GPU."""

    starts: Ints
    nodes: Ints
    firsts: Ints
    pieces: int


class _Patches(NamedTuple):
    down: Cuts
    across: Cuts
    sums: Floats  # (images, pieces down, pieces across, CORNERS, floats of a node)


def upload_cuts(plan: plans.Plan, pieces: Pieces) -> Cuts:
    return Cuts(
        starts=plan.table(pieces.starts),
        nodes=plan.table(pieces.nodes),
        firsts=plan.table(pieces.firsts),
        pieces=len(pieces.nodes),
    )


def gather(
    plan: plans.Plan,
    scene: Scene,
    upstream: Image,
    cuts: tuple[Cuts, Cuts],
    patch_size: tuple[int, int],
    gradient: View,
) -> None:
    """Fill `gradient`. The cuts, and the size of the largest patch, are down and then across."""
    (down, across), images, node_size = cuts, gradient.shape[0], scene.packing.node_size
    sums = plan.scratch((images, down.pieces, across.pieces, CORNERS, node_size))
    patches = _Patches(down=down, across=across, sums=sums)
    blocks = across.pieces * (node_size // _MAP), down.pieces, images
    threads = block_shape(patch_size[1], patch_size[0], _PATCH_THREADS)
    shared_bytes = 4 * _SUMS * _odd.py_func(threads[0] * threads[1])
    plan.launch(
        _sum_patch, blocks, scene, upstream, patches, threads=threads, shared_bytes=shared_bytes
    )
    cover_quads(plan, _collect, gradient, scene, patches)


@device
def _odd(count: int) -> int:
    """The pitch of the sums in shared memory, at which a warp's reads fall into different banks."""
    return count | 1


@device
def _sums_at(scene: Scene, patches: _Patches, n: int, band: int, piece: int) -> Floats:
    patch = (n * patches.down.pieces + band) * patches.across.pieces + piece
    return step(patches.sums, patch * CORNERS, scene.packing.node_size)


@kernel(_PATCH_THREADS)
@cuda.jit
def _sum_patch(first: Block, scene: Scene, upstream: Image, patches: _Patches) -> None:
    (index, band, n), (across, down), packing = block_position(first), thread_index(), scene.packing
    piece, which_map = divide(index, packing.node_size // _MAP)
    z, groups = divide(which_map, packing.bin_size // _MAP)
    input_group, output_group = divide(groups, packing.padded_outputs // GROUP)
    row, column = patches.down.nodes[band], patches.across.nodes[piece]
    top, bottom = patches.down.starts[band], patches.down.starts[band + 1]
    left, right = patches.across.starts[piece], patches.across.starts[piece + 1]
    width, height = int32(cuda.blockDim.x), int32(cuda.blockDim.y)

    sums, depths = registers(_SUMS), registers(_AHEAD)
    for i in unrolled(_SUMS):
        sums[i] = ZERO
    for x in range(left + across, right, width):
        x_fraction = fraction_past(scene.across, x, column)
        for start in range(top + down, bottom, _AHEAD * height):
            for i in unrolled(_AHEAD):
                depths[i] = depth_at(scene, n, min(start + i * height, bottom - 1), x)
            for i in unrolled(_AHEAD):
                y, weight = start + i * height, ONE - magnitude(depths[i] - float32(z))
                if y < bottom and not weight <= ZERO:  # NaN must get in.
                    terms = load_terms(
                        scene.image, locate(scene.image, n, y, x), input_group * GROUP
                    )
                    gradients = load_terms(
                        upstream, locate(upstream, n, y, x), output_group * GROUP
                    )
                    corners = corner_weights(fraction_past(scene.down, y, row), x_fraction)
                    _add_pixel(sums, terms, gradients, corners, weight)
    out = _sums_at(scene, patches, n, band, piece) + which_map * _MAP
    _add_threads(sums, down * width + across, width * height, out, packing.node_size)


@device
def _add_pixel(
    sums: Floats, terms: Vector, gradients: Vector, corners: Vector, weight: float
) -> None:
    for corner in unrolled(CORNERS):
        for output in unrolled(GROUP):
            scale = gradients[output] * (corners[corner] * weight)
            for term in unrolled(TERMS):
                sums[corner * _MAP + output * TERMS + term] += terms[term] * scale


@device
def _add_threads(sums: Floats, thread: int, threads: int, out: Floats, corner_pitch: int) -> None:
    shared, pitch = shared_floats(), _odd(threads)
    for i in unrolled(_SUMS):
        shared[i * pitch + thread] = sums[i]
    cuda.syncthreads()
    for i in range(thread, _SUMS, threads):
        total = ZERO
        for each in range(threads):
            total += shared[i * pitch + each]
        corner, within = divide(i, _MAP)
        step(out, corner, corner_pitch)[within] = total


@kernel(THREADS)
@cuda.jit
def _collect(first: Block, scene: Scene, gradient: Grid, patches: _Patches) -> None:
    (n, row, column, quad), down, across = find_quad(first, scene), patches.down, patches.across
    if quad * TERMS >= scene.packing.node_size:
        return
    total = NO_QUAD
    for band in range(down.firsts[max(row - 1, 0)], down.firsts[row + 1]):
        for piece in range(across.firsts[max(column - 1, 0)], across.firsts[column + 1]):
            corner = 2 * (row - down.nodes[band]) + column - across.nodes[piece]
            sums = step(_sums_at(scene, patches, n, band, piece), corner, scene.packing.node_size)
            total = add_scaled(total, load_quad(sums, quad), ONE)
    for term in unrolled(TERMS):
        exists, offset = find_term(scene.packing, gradient, quad, term)
        if exists:
            grid_node(gradient, n, row, column)[offset] = total[term]
