"""Bilateral guided upsampling: the slice. The fit is in `bgu_fit`.

A block takes a run of one row of pixels, two for each thread. While their loads are in flight, it
interpolates the nodes under the run along y, into shared memory. If those do not fit, as when cells
are only a few pixels wide, pixels read the grid itself. A pixel applies its four remaining maps and
then interpolates the results, which is half the arithmetic of interpolating the maps.

Each row of a map is one quad. A launch makes one output or three.
"""

from typing import NamedTuple

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.common import ZERO
from kernels_cuda.device.intrinsics import (
    WARP,
    divide,
    lerp,
    load_pair,
    load_quad,
    registers,
    shared_floats,
    store_vector,
)
from kernels_cuda.device.pixels import (
    SLOTS,
    Image,
    channel_groups,
    check_pixels,
    colour_at,
    describe,
    from_unit,
    read_pixels,
    write_keeping_alpha,
)
from kernels_cuda.device.positions import FRACTION_BITS, Axis, position
from kernels_cuda.jit.compiling import Block, block_position, fixed, kernel, thread_index, tiles
from kernels_cuda.jit.language import Floats, Vector, device, float32, int32, step, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.bgu_fit import depth_of
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import WIDEST_ACCESS, View
from refimpl.backend import Call
from refimpl.bgu import Slice

_THREADS = 256
_PAIR = 2  # The pixels of a thread.
_PAIR_SLOTS = _PAIR * SLOTS
_STAGED_BYTES = 16 * 1024  # Any more, and staging would cost as much as it saves.


class _Job(NamedTuple):
    image: Image
    out: Image
    maps: Floats  # From the first output of this launch.
    down: Axis
    across: Axis
    depth: int
    outputs: int  # In the maps.
    per_image: int  # Rows of nodes from one image's fit to the next: 0 if they share one.
    is_staged: bool
    clip: bool


def run(settings: Slice, call: Call[DeviceArray]) -> int:
    return plans.run(plan_slice, settings, call)


def plan_slice(plan: plans.Plan, settings: Slice, call: Call[View]) -> None:
    assert call.companion is not None
    maps, window = call.companion.array, call.window
    images, height, width, _ = call.out.array.shape
    assert maps.is_packed()
    assert maps.is_aligned(4 * (settings.inputs + 1), ())
    fits, rows, columns, numbers = maps.shape
    steps = [round(each * 2**FRACTION_BITS) for each in settings.step(window)]
    depth = numbers // (settings.outputs * (settings.inputs + 1))
    threads = min(tiles(width, _PAIR * WARP) * WARP, _THREADS)
    under_run = min((_PAIR * threads * steps[1] >> FRACTION_BITS) + 3, columns)

    for first, out in [(0, call.out)] if call.out.colours in (1, 3) else channel_groups(call.out):
        staged_bytes = under_run * depth * out.colours * WIDEST_ACCESS
        job = _Job(
            image=describe(call.image, _PAIR),
            out=describe(out, _PAIR),
            maps=maps[:, :, :, first * (settings.inputs + 1) :],
            down=Axis(origin=window.top * steps[0], step=steps[0], nodes=rows),
            across=Axis(origin=window.left * steps[1], step=steps[1], nodes=columns),
            depth=depth,
            outputs=fixed(out.colours) if out is call.out else settings.outputs,
            per_image=rows if fits > 1 else 0,
            is_staged=fixed(staged_bytes <= _STAGED_BYTES),
            clip=fixed(settings.clip),
        )
        blocks = tiles(width, _PAIR * threads), height, images
        shared_bytes = staged_bytes if job.is_staged else 0
        plan.launch(_slice, blocks, job, threads=(threads, 1), shared_bytes=shared_bytes)


@device
def _along_y(job: _Job, row: Floats, bin: int, output: int, down: float) -> Vector:
    """One output's row of a map, between two rows of nodes. Grey has no use for the middle."""
    at, below = bin * job.outputs + output, job.across.nodes * job.depth * job.outputs
    if job.image.colours == 1:
        gain, offset = lerp(load_pair(row, at), load_pair(row, at + below), down)
        return gain, ZERO, ZERO, offset
    return lerp(load_quad(row, at), load_quad(row, at + below), down)


@device
def _apply(job: _Job, nodes: Floats, bin: int, output: int, down: float, colour: Vector) -> float:
    if job.is_staged:
        red, green, blue, offset = load_quad(nodes + 4 * job.out.colours * bin, output)
    else:
        red, green, blue, offset = _along_y(job, nodes, bin, output, down)
    if job.image.colours == 1:
        return red * colour[0] + offset
    return red * colour[0] + (green * colour[1] + (blue * colour[2] + offset))


@device
def _along_z(
    job: _Job, nodes: Floats, bin: int, output: int, fractions: Vector, colour: Vector
) -> float:
    down, deep = fractions
    near = _apply(job, nodes, bin, output, down, colour)
    return lerp(near, _apply(job, nodes, bin + 1, output, down, colour), deep)


@kernel(_THREADS)
@cuda.jit
def _slice(first: Block, job: _Job) -> None:
    (run, y, n), image, out, depth = block_position(first), job.image, job.out, job.depth
    thread, threads, pixels = thread_index()[0], int32(cuda.blockDim.x), registers(_PAIR_SLOTS)
    left, last_x = run * threads * _PAIR, image.width - 1
    x = left + thread * _PAIR
    read_pixels(image, n, y, x, _PAIR, pixels)

    row, down = position(job.down, y)
    row_pitch = job.across.nodes * depth * job.outputs * (image.colours + 1)
    nodes, leftmost = step(job.maps, n * job.per_image + row, row_pitch), int32(0)
    if job.is_staged:
        leftmost = position(job.across, left)[0]
        columns = position(job.across, min(left + threads * _PAIR - 1, last_x))[0] + 2 - leftmost
        for at in range(thread, columns * depth * out.colours, threads):
            bin, output = divide(at, out.colours)
            store_vector(
                shared_floats(), at, _along_y(job, nodes, leftmost * depth + bin, output, down)
            )
        nodes = shared_floats()
        cuda.syncthreads()
    if x > last_x:
        return

    check_pixels(image, pixels, _PAIR)
    for i in unrolled(_PAIR):
        colour = colour_at(image, pixels, i)
        z = depth_of(image, colour, depth)
        below = min(int32(z), depth - 2)
        column, across = position(job.across, min(x + i, last_x))
        near, deep = (column - leftmost) * depth + below, z - float32(below)
        for output in unrolled(out.colours):
            before = _along_z(job, nodes, near, output, (down, deep), colour)
            after = _along_z(job, nodes, near + depth, output, (down, deep), colour)
            value = lerp(before, after, across)
            pixels[i * SLOTS + output] = from_unit(out, value, job.clip)
    write_keeping_alpha(image, out, n, y, x, _PAIR, pixels)
