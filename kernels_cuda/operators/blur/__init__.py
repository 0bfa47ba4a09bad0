"""The box blur. Size 3 has the four GPU schedules of Halide's app, and `wide.py` has the rest.

Threads run along a row's elements, channels and all, so that a warp reads adjacent memory.

- inline: a thread loads all nine elements for one result.
- cache: a block puts its tile of `blur_x` in shared memory.
- slide: a thread walks down a tile's rows, and keeps the last rows of `blur_x` in registers. It
  loads four rows before it computes any, so that their loads are in flight together.
- slide_vector: the same with a run of elements for each thread, loaded and stored as one. It needs
  packed and aligned rows of at most four channels, and otherwise gives way to slide.

All values are raw (see `device/elements.py`), so integers are summed as integers.
"""

from typing import NamedTuple

from kernels_cuda.device import copying
from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.borders import clamp
from kernels_cuda.device.elements import (
    INT16,
    is_whole,
    load_raw,
    load_run,
    size_of,
    store_raw,
    store_run,
)
from kernels_cuda.device.intrinsics import (
    as_ints,
    bits_to_float,
    divide,
    float_to_bits,
    int_registers,
    shared_floats,
)
from kernels_cuda.device.pixels import Image, describe, locate
from kernels_cuda.jit.compiling import Block, fixed, kernel, thread_index, thread_position, tiles
from kernels_cuda.jit.language import Bytes, Ints, device, float32, int32, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.blur import wide
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import WIDEST_ACCESS, View
from refimpl.backend import Call, Pixels
from refimpl.blur import Blur

MAX_THREADS = 256
_ROWS = 4  # In flight at a time.
# The threads across a tile, and its rows. Sliding loads two more rows for each tile.
TILES = {"inline": (32, 8), "cache": (32, 8), "slide": (128, _ROWS), "slide_vector": (128, _ROWS)}

_SHORTEST_RUN, _LONGEST_RUN = 4, 8  # The shortest holds a pixel of four channels.
_MAX_CHANNELS = 4
_NEIGHBOURS = 2 * _MAX_CHANNELS  # The elements beside a run that its results need.
_WINDOW = _LONGEST_RUN + _NEIGHBOURS
_KEPT = (_ROWS + 2) * _LONGEST_RUN
# Each pass over floats takes a quarter of its sum, which is exact and cannot overflow.
_QUARTER, _TO_MEAN = float32(1 / 4), float32(16 / 9)
_INT16_BIAS = 2**15


class Schedule(NamedTuple):
    """The settings of a blur of size 3. Only benchmarks and tests choose the last two."""

    mode: str
    arithmetic: str
    name: str = "slide_vector"
    tile: tuple[int, int] | None = None


class _Job(NamedTuple):
    image: Image
    out: Image
    length: int  # The elements in a row of the result.
    rows: int  # In a tile.
    run: int  # The elements that a thread makes in each row,
    stored: int  # and how many of them one store takes.
    shift: int  # From a result back to the first pixel of its window: 1, or 0 if "valid".
    bounce: int  # How far inside the border lies the pixel that stands for one just outside it.
    is_halide: bool


def run(settings: Blur, call: Call[DeviceArray]) -> int:
    return plans.run(plan_blur, settings, call)


def plan_blur(plan: plans.Plan, settings: Blur, call: Call[View]) -> None:
    image, out = _planes_as_images(call.image.array, call.out.array)
    if settings.size == 1:
        copying.copy(plan, out, image)
    elif settings.size == 3:
        plan_3x3(plan, Schedule(mode=settings.mode, arithmetic=settings.arithmetic), image, out)
    else:
        wide.plan_wide(plan, image, out, settings.size, settings.mode)


def plan_3x3(plan: plans.Plan, schedule: Schedule, image: View, out: View) -> None:
    across, down = schedule.tile or TILES[schedule.name]
    threads = (across, 1 if schedule.name.startswith("slide") else down)
    if min(across, down) < 1 or threads[0] * threads[1] > MAX_THREADS:
        raise ValueError(
            f"a {schedule.name} tile must have 1 to {MAX_THREADS} threads, not {schedule.tile}"
        )
    images, height, width, channels = out.shape
    run = _longest_run(image, _LONGEST_RUN) if schedule.name == "slide_vector" else 1
    if run < _SHORTEST_RUN or channels > _MAX_CHANNELS or not out.is_packed(2) or width == 1:
        run = 1
    # The blur knows no colours, and needs the channels as a constant only within runs.
    source, result = (describe(Pixels(each))._replace(colours=0) for each in (image, out))
    shift = int(schedule.mode != "valid")
    job = _Job(
        image=source._replace(channels=fixed(channels)) if run > 1 else source,
        out=result,
        length=width * channels,
        rows=down if schedule.tile else fixed(down),
        run=fixed(run),
        stored=fixed(_longest_run(out, run)),
        shift=fixed(shift) if run > 1 else shift,
        bounce=int(schedule.mode == "mirror"),
        is_halide=fixed(schedule.arithmetic == "halide"),
    )
    blocks = (tiles(job.length, across * run), tiles(height, down), images)
    cached = across * (down + 2) * 4 if schedule.name == "cache" else 0
    plan.launch(_KERNELS[schedule.name], blocks, job, threads=threads, shared_bytes=cached)


def _longest_run(array: View, most: int) -> int:
    """How many adjacent elements every row can move as one."""
    size, length = array.dtype.itemsize, array.shape[2] * array.shape[3]
    run = min(most, WIDEST_ACCESS // size) if array.is_packed(2) else 1
    while length % run or not array.is_aligned(run * size, (0, 1)):
        run //= 2
    return run


def _planes_as_images(*arrays: View) -> list[View]:
    """Planar channels as a batch of grey images, whose rows are packed."""
    if arrays[0].is_packed(2):
        return list(arrays)
    planes = [array.transpose((0, 3, 1, 2)) for array in arrays]
    views = [(each, (each.shape[0] * each.shape[1], *each.shape[2:], 1)) for each in planes]
    if planes[0].is_packed(3) and all(each.strides_as(shape) for each, shape in views):
        return [each.reshape(shape) for each, shape in views]
    return list(arrays)


# The algorithm


@device
def _sum(job: _Job, a: int, b: int, c: int) -> int:
    if job.is_halide:
        return divide((a + b + c) & 0xFFFF, 3)[0]
    if is_whole(job.image.kind):
        return a + b + c
    total = bits_to_float(a) * _QUARTER + bits_to_float(b) * _QUARTER + bits_to_float(c) * _QUARTER
    return float_to_bits(total)


@device
def _blur_y(job: _Job, above: int, middle: int, below: int) -> int:
    total = _sum(job, above, middle, below)
    if job.is_halide:
        return total
    if is_whole(job.image.kind):  # The nearest ninth, of a sum that the bias makes positive.
        bias = _INT16_BIAS if job.image.kind == INT16 else 0
        return divide(total + 9 * bias + 4, 9)[0] - bias
    return float_to_bits(bits_to_float(total) * _TO_MEAN)


@device
def _extend(job: _Job, index: int, extent: int) -> int:
    if index < 0:
        index = job.bounce
    elif index >= extent:
        index = extent - 1 - job.bounce
    return clamp(index, 0, extent - 1)


@device
def _row(job: _Job, n: int, y: int) -> Bytes:
    """Rows y to y + 2 of this make row y of the result."""
    return locate(job.image, n, _extend(job, y - job.shift, job.image.height), 0)


@device
def _blur_x(job: _Job, row: Bytes, element: int) -> int:
    image = job.image
    x, channel = divide(element, image.channels)
    row, left = row + channel * image.channel_stride, x - job.shift
    a = load_raw(image.kind, row + _extend(job, left, image.width) * image.column_stride)
    b = load_raw(image.kind, row + (left + 1) * image.column_stride)
    c = load_raw(image.kind, row + _extend(job, left + 2, image.width) * image.column_stride)
    return _sum(job, a, b, c)


@device
def _store(job: _Job, n: int, y: int, element: int, mean: int) -> None:
    x, channel = divide(element, job.out.channels)
    store_raw(job.out.kind, locate(job.out, n, y, x) + channel * job.out.channel_stride, mean)


# The schedules


@kernel(MAX_THREADS)
@cuda.jit
def _inline(first: Block, job: _Job) -> None:
    element, y, n = thread_position(first)
    if element < job.length and y < job.out.height:
        above = _blur_x(job, _row(job, n, y), element)
        middle = _blur_x(job, _row(job, n, y + 1), element)
        below = _blur_x(job, _row(job, n, y + 2), element)
        _store(job, n, y, element, _blur_y(job, above, middle, below))


@kernel(MAX_THREADS)
@cuda.jit
def _cache(first: Block, job: _Job) -> None:
    element, y, n = thread_position(first)
    column, row = thread_index()
    cached, pitch = as_ints(shared_floats()) + column, int32(cuda.blockDim.x)
    if element < job.length:
        for each in range(row, job.rows + 2, job.rows):
            cached[each * pitch] = _blur_x(job, _row(job, n, y - row + each), element)
    cuda.syncthreads()
    if element < job.length and y < job.out.height:
        cached += row * pitch
        _store(job, n, y, element, _blur_y(job, cached[0], cached[pitch], cached[2 * pitch]))


@device
def _blur_x_run(job: _Job, row: Bytes, element: int, sums: Ints) -> None:
    """`window` holds the run, and a pixel on each side of it, or two after it if "valid"."""
    if job.run == 1:
        sums[0] = _blur_x(job, row, element)
        return
    kind, channels, window = job.image.kind, job.image.channels, int_registers(_WINDOW)
    before, length, inwards = job.shift * channels, job.image.width * channels, 1 + job.bounce
    load_run(kind, row + element * size_of(kind), job.run, window + before)
    for i in unrolled(2 * channels):
        slot = i if i < before else job.run + i
        at = element - before + slot
        if at < 0 if i < before else at >= length:
            at += channels * (inwards if i < before else job.shift - 1 - inwards)
        window[slot] = load_raw(kind, row + at * size_of(kind))
    for i in unrolled(job.run):
        sums[i] = _sum(job, window[i], window[i + channels], window[i + 2 * channels])


@device
def _store_run(job: _Job, n: int, y: int, element: int, means: Ints) -> None:
    if job.run == 1:
        _store(job, n, y, element, means[0])
        return
    size = size_of(job.out.kind)
    start = locate(job.out, n, y, 0) + element * size
    for turn in unrolled(job.run // job.stored):
        i = turn * job.stored
        if element + i < job.length:
            store_run(job.out.kind, start + i * size, job.stored, means + i)


@kernel(MAX_THREADS)
@cuda.jit
def _slide(first: Block, job: _Job) -> None:
    thread, tile, n = thread_position(first)
    element, run = thread * job.run, job.run
    if element >= job.length:
        return
    sums, means = int_registers(_KEPT), int_registers(_LONGEST_RUN)
    for j in unrolled(2):
        _blur_x_run(job, _row(job, n, tile * job.rows + j), element, sums + j * run)
    for done in range(0, job.rows, _ROWS):
        top = tile * job.rows + done
        for j in unrolled(_ROWS):
            _blur_x_run(job, _row(job, n, top + j + 2), element, sums + (j + 2) * run)
        for j in unrolled(_ROWS):
            for i in unrolled(run):
                above = sums + (j * run + i)
                means[i] = _blur_y(job, above[0], above[run], above[2 * run])
            if done + j < job.rows and top + j < job.out.height:
                _store_run(job, n, top + j, element, means)
        for i in unrolled(2 * run):
            sums[i] = sums[_ROWS * run + i]


_KERNELS = {"inline": _inline, "cache": _cache, "slide": _slide, "slide_vector": _slide}
