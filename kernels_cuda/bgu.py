"""Bilateral guided upsampling: the slice. The fit is in `bgu_fit`.

A block takes a run of one row of pixels. It first interpolates the nodes under that run along y,
into shared memory, which halves the loads and the arithmetic left for each pixel. If those nodes
do not fit, as when cells are only a few pixels wide, pixels read the grid itself. Each row of a
map is one quad. Positions are in fixed point, as float32 is too coarse far from the origin.
"""

from typing import TYPE_CHECKING, NamedTuple

from kernels_cuda._arrays import DeviceArray, Faults
from kernels_cuda._intrinsics import (
    dot,
    load_pair,
    load_quad,
    mix,
    scatter,
    shared_floats,
    store_vector,
)
from kernels_cuda._launch import Block, Floats, Kernel, Vector, block_position, kernel, tiles
from kernels_cuda._pixels import (
    ONE,
    ZERO,
    Image,
    check,
    describe,
    from_unit,
    load_colour,
    locate,
    pass_alpha,
)
from kernels_cuda._toolkit import cuda, device, float32, int32
from kernels_cuda.bgu_fit import depth_of
from refimpl.backend import Call

if TYPE_CHECKING:
    from lumagrid._operators.bgu import Slice


_THREADS = 256
_RUN = 2 * _THREADS
_STAGED_QUADS = 1024  # 16 KB. Any more, and staging would cost as much as it saves.
_FRACTION_BITS = 36
_PER_UNIT = float32(2.0**-_FRACTION_BITS)
_staging_memory = shared_floats(4 * _STAGED_QUADS)


class _Maps(NamedTuple):
    rows: int
    columns: int
    depth: int
    outputs: int
    inputs: int
    per_image: int  # Rows of nodes from one image's fit to the next: 0 if they share one.


class _Axis(NamedTuple):
    origin: int  # In pixels.
    step: int  # Cells per pixel, in fixed point.


def run(settings: "Slice", call: Call[DeviceArray]) -> int:
    assert call.companion is not None
    image, out, nodes = call.image.array, call.out.array, call.companion.array.packed()
    stream, (images, height, width, _) = out.stream, image.shape
    value_range, result_range, check = call.image.limits, call.out.limits, bool(call.image.fault)
    origin, step, clip = call.window[:2], settings.step(call.window), settings.clip
    (fits, rows, columns, node), outputs, size = nodes.shape, settings.outputs, settings.inputs + 1
    depth = node // (outputs * size)
    shape = _Maps(rows, columns, depth, outputs, size - 1, rows if fits > 1 else 0)
    down, across = (_Axis(origin[i], round(step[i] * 2**_FRACTION_BITS)) for i in range(2))
    under_run = min(((_RUN - 1) * across.step >> _FRACTION_BITS) + 3, columns)
    slicer = _SLICERS[under_run * depth * outputs <= _STAGED_QUADS]
    faults = Faults(stream, 1, check)
    views = describe(image, value_range, faults.flag(0)), describe(out, result_range)
    blocks = (tiles(width, _RUN), height, images)
    slicer.launch(stream, blocks, nodes, *views, shape, down, across, clip)
    return faults.bits()


@device
def _position(pixel: int, axis: _Axis, nodes: int) -> tuple[int, float]:
    """The node before a pixel, and how far past it the pixel lies."""
    position = (axis.origin + pixel) * axis.step
    before = min(position >> _FRACTION_BITS, nodes - 2)
    return before, float32(position - (before << _FRACTION_BITS)) * _PER_UNIT


@device
def _along_y(nodes: Floats, at: int, maps: _Maps, fraction: float) -> Vector:
    """One output's row of a map, between two rows of nodes. Grey has no use for the middle."""
    below = at + maps.columns * maps.depth * maps.outputs
    if maps.inputs == 1:
        gain, offset = mix(load_pair(nodes, at), load_pair(nodes, below), fraction)
        return gain, ZERO, ZERO, offset
    return mix(load_quad(nodes, at), load_quad(nodes, below), fraction)


@device
def _from_staging(staged: Floats, at: int, maps: _Maps, fraction: float) -> Vector:
    return load_quad(staged, at)


def _slicer(staging: bool) -> Kernel:
    fetch = _from_staging if staging else _along_y

    @device
    def apply_map(
        nodes: Floats, at: int, maps: _Maps, fractions: Vector, augmented: Vector
    ) -> float:
        down, across, deep = fractions
        deeper, right = maps.outputs, at + maps.depth * maps.outputs
        near = mix(fetch(nodes, at, maps, down), fetch(nodes, at + deeper, maps, down), deep)
        far = mix(fetch(nodes, right, maps, down), fetch(nodes, right + deeper, maps, down), deep)
        return dot(mix(near, far, across), augmented)

    @kernel(_THREADS)
    def slice_maps(
        first: Block,
        nodes: Floats,
        image: Image,
        out: Image,
        maps: _Maps,
        y_axis: _Axis,
        x_axis: _Axis,
        clip: bool,
    ) -> None:
        run, y, n = block_position(first)
        left, right = run * _RUN, min((run + 1) * _RUN, image.width)
        row, down = _position(y, y_axis, maps.rows)
        node = maps.depth * maps.outputs
        source, start = nodes, (n * maps.per_image + row) * maps.columns * node
        if staging:
            leftmost = _position(left, x_axis, maps.columns)[0]
            count = _position(right - 1, x_axis, maps.columns)[0] + 2 - leftmost
            source = _staging_memory()
            for at in range(cuda.threadIdx.x, count * node, _THREADS):
                store_vector(source, at, _along_y(nodes, start + leftmost * node + at, maps, down))
            start = -leftmost * node
            cuda.syncthreads()

        for x in range(left + cuda.threadIdx.x, right, _THREADS):
            pixel, result = locate(image, n, y, x), locate(out, n, y, x)
            colour = load_colour(image, pixel)
            check(image, pixel, colour)
            z = depth_of(image, colour, maps.depth)
            below = min(int32(z), maps.depth - 2)
            column, across = _position(x, x_axis, maps.columns)
            at = start + column * node + below * maps.outputs
            fractions = down, across, z - float32(int32(below))
            augmented = colour[0], colour[1], colour[2], ONE
            for output in range(maps.outputs):
                value = from_unit(
                    out, apply_map(source, at + output, maps, fractions, augmented), clip
                )
                scatter(out.kind, (result + output * out.channel_stride,), (value,))
            pass_alpha(image, pixel, out, result, maps.outputs)

    slice_maps.name += "[staged]" if staging else "[direct]"
    return slice_maps


_SLICERS = {staging: _slicer(staging) for staging in (False, True)}
