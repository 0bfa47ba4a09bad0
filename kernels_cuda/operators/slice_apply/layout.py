"""What the kernels of the differentiable slice share: their records, and the packed grid.

`refimpl.slice_apply_backend` says how a node is packed. Each row of a map is then one quad.
"""

from typing import NamedTuple

from kernels_cuda.device.common import ONE, REC_601, ZERO, clamp_unit, luma
from kernels_cuda.device.intrinsics import (
    WARP,
    divide,
    larger,
    registers,
    smaller,
    store_vector,
    unfused_product,
    unfused_sum,
)
from kernels_cuda.device.pixels import Image, describe, load, locate
from kernels_cuda.device.positions import FRACTION_BITS, Axis, position
from kernels_cuda.jit.compiling import Block, Kernel, fixed, kernel, thread_position, tiles
from kernels_cuda.jit.language import (
    Bytes,
    Floats,
    Long,
    Vector,
    device,
    float32,
    int32,
    step,
    unrolled,
)
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.backend import Pixels
from refimpl.slice_apply_backend import GROUP, TERMS, Inputs, Packing, guide_line, pack, pixel_line

THREADS = 256


class Scene(NamedTuple):
    """The images, and where their pixels lie in the grids."""

    image: Image
    guide: Image  # The image again, if there is none.
    has_guide: bool
    down: Axis
    across: Axis
    z_scale: float
    z_offset: float
    packing: Packing


class Grid(NamedTuple):
    """The user's grids, or their gradient. Pitches count floats."""

    values: Floats
    image_pitch: Long
    coefficient_pitch: Long
    bin_pitch: Long
    row_pitch: Long
    column_pitch: Long


def packing_of(inputs: Inputs[View]) -> Packing:
    return pack(inputs.image.shape[3], *inputs.grid.shape[1:3])


def describe_pixels(array: View) -> Image:
    return describe(Pixels(array, colours=array.shape[3]))


def describe_grid(grids: View) -> Grid:
    return Grid._make((grids, *(each // grids.dtype.itemsize for each in grids.strides)))


def describe_scene(alignment: str, inputs: Inputs[View], images: slice) -> Scene:
    def axis(pixels: int, nodes: int) -> Axis:
        scale, offset = (round(v * 2**FRACTION_BITS) for v in pixel_line(alignment, pixels, nodes))
        return Axis(origin=offset, step=scale, nodes=nodes)

    (height, width), (bins, rows, columns) = inputs.image.shape[1:3], inputs.grid.shape[2:]
    packing, deep = packing_of(inputs), guide_line(alignment, bins)
    if packing.inputs == packing.outputs == GROUP:  # Then the loops over channels fall away.
        packing = Packing._make(map(fixed, packing))._replace(
            bins=bins, node_size=packing.node_size
        )
    return Scene(
        image=describe_pixels(inputs.image[images]),
        guide=describe_pixels((inputs.guide or inputs.image)[images]),
        has_guide=fixed(inputs.guide is not None),
        down=axis(height, rows),
        across=axis(width, columns),
        z_scale=deep.scale,
        z_offset=deep.offset,
        packing=packing,
    )


def block_shape(width: int, height: int, threads: int) -> tuple[int, int]:
    """Threads across and down: a warp for each row, unless that would leave many with no pixel."""
    down = min(height, threads // min(width, WARP))
    return min(width, threads // down), down


def cover_pixels(plan: plans.Plan, kernel: Kernel, image: View, *arguments: object) -> None:
    """Launch a thread for each pixel."""
    images, height, width, _ = image.shape
    across, down = block_shape(width, height, THREADS)
    blocks = tiles(width, across), tiles(height, down), images
    plan.launch(kernel, blocks, *arguments, threads=(across, down))


def cover_quads(
    plan: plans.Plan, kernel: Kernel, grids: View, scene: Scene, *arguments: object
) -> None:
    """Launch a thread for each quad of each node. `find_quad` tells it which."""
    images, _, _, rows, columns = grids.shape
    quads = columns * scene.packing.node_size // TERMS
    plan.cover(kernel, (quads, rows, images), scene, describe_grid(grids), *arguments)


def repack(plan: plans.Plan, scene: Scene, grids: View) -> View:
    """The grids as (images, rows, columns, floats of a node)."""
    nodes = plan.scratch((grids.shape[0], *grids.shape[3:], scene.packing.node_size))
    cover_quads(plan, _repack, grids, scene, nodes)
    return nodes


@kernel(THREADS)
@cuda.jit
def _repack(first: Block, scene: Scene, grid: Grid, nodes: Floats) -> None:
    n, row, column, quad = find_quad(first, scene)
    if quad * TERMS < scene.packing.node_size:
        node, terms = grid_node(grid, n, row, column), registers(TERMS)
        for term in unrolled(TERMS):
            exists, offset = find_term(scene.packing, grid, quad, term)
            terms[term] = node[offset] if exists else ZERO
        packed = packed_node(scene, nodes, n, row, column)
        store_vector(packed, quad, (terms[0], terms[1], terms[2], terms[3]))


@device
def find_quad(first: Block, scene: Scene) -> tuple[int, int, int, int]:
    """A thread's image, row, column and quad. Neighbours meet adjacent floats of a user's grid."""
    index, row, n = thread_position(first)
    quad, column = divide(index, scene.across.nodes)
    return n, row, column, quad


@device
def find_term(packing: Packing, grid: Grid, quad: int, term: int) -> tuple[bool, Long]:
    """Whether a packed term is more than padding, and its offset from the user's node."""
    z, within = divide(quad, packing.bin_size // TERMS)
    group, output = divide(within, packing.padded_outputs)
    channel = group * GROUP + term if term < GROUP else packing.inputs
    exists = (channel < packing.inputs if term < GROUP else group == 0) and output < packing.outputs
    coefficient = output * (packing.inputs + 1) + channel
    return exists, coefficient * grid.coefficient_pitch + z * grid.bin_pitch


@device
def grid_node(grid: Grid, n: int, row: int, column: int) -> Floats:
    return grid.values + (n * grid.image_pitch + row * grid.row_pitch + column * grid.column_pitch)


@device
def packed_node(scene: Scene, nodes: Floats, n: int, row: int, column: int) -> Floats:
    index = (n * scene.down.nodes + row) * scene.across.nodes + column
    return step(nodes, index, scene.packing.node_size)


@device
def fraction_past(axis: Axis, pixel: int, node: int) -> float:
    """How far a pixel is from a node towards the next, within 0..1."""
    before, past = position(axis, pixel)
    return clamp_unit(past + float32(before - node))


@device
def corner_weights(down: float, across: float) -> Vector:
    """Upper left, upper right, lower left and lower right."""
    up, back = ONE - down, ONE - across
    return up * back, up * across, down * back, down * across


@device
def load_terms(image: Image, pixel: Bytes, first: int) -> Vector:
    """A group of channels, with zeros for those that are not there, and then a 1."""
    second = load(image, pixel, first + 1) if first + 1 < image.colours else ZERO
    third = load(image, pixel, first + 2) if first + 2 < image.colours else ZERO
    return load(image, pixel, first), second, third, ONE


@device
def depth_at(scene: Scene, n: int, y: int, x: int) -> float:
    """A pixel's place among the bins. NaN stays NaN."""
    pixel = locate(scene.guide, n, y, x)
    if scene.has_guide:
        guide = load(scene.guide, pixel, 0)
    else:
        guide = luma(load_terms(scene.guide, pixel, int32(0)), scene.guide.colours, REC_601)
    z = unfused_sum(unfused_product(guide, scene.z_scale), scene.z_offset)
    return smaller(larger(z, ZERO), float32(scene.packing.bins - 1)) if z == z else z
