"""The box blur. Size 3 has the four GPU schedules of Halide's app; `_wide_blur` has the rest.

Threads run along a row's elements, channels and all, so that a warp reads adjacent memory.

- inline: a thread loads all nine elements for one result.
- cache: a block puts its tile of `blur_x` in shared memory.
- slide: a thread walks down a tile's rows, with the last three of `blur_x` in registers.
- slide_vector: the same with four elements to a thread, loaded and stored as one. It needs packed
  and aligned rows of at most four channels, and otherwise gives way to slide.
"""

from typing import TYPE_CHECKING, NamedTuple

from kernels_cuda._arrays import DeviceArray, copy
from kernels_cuda._intrinsics import divide, gather, gather_quads, scatter, shared_floats
from kernels_cuda._launch import MAX_THREADS, Block, Vector, kernel, thread_position, tiles
from kernels_cuda._pixels import Image, clamp, describe, locate
from kernels_cuda._toolkit import cuda, device, float32, int32
from kernels_cuda._wide_blur import wide_blur
from refimpl.backend import Call, Fault

if TYPE_CHECKING:
    from lumagrid._operators.blur import Blur

# Elements, or quads of them, across; and rows down. Sliding reloads two rows for each tile.
TILES = {"inline": (32, 8), "cache": (32, 8), "slide": (128, 16), "slide_vector": (128, 16)}

# Each pass takes a quarter of its sum, which is exact and cannot overflow.
_QUARTER, _TO_MEAN = float32(1 / 4), float32(16 / 9)
_cache_memory = shared_floats(3 * MAX_THREADS)  # Enough for a tile of one row.


class _Window(NamedTuple):
    shift: int  # From a result back to the first pixel of its window: 1, or 0 if "valid".
    bounce: int  # How far inside the border lies the pixel that stands for one just outside it.
    halide: bool


def run(settings: "Blur", call: Call[DeviceArray]) -> int:
    box_blur(call.image.array, call.out.array, settings.size, settings.mode, settings.arithmetic)
    return Fault.NONE


def box_blur(image: DeviceArray, out: DeviceArray, size: int, mode: str, arithmetic: str) -> None:
    if size == 1:
        copy(out, image)
    elif size == 3:
        blur_3x3(image, out, mode, arithmetic)
    else:
        wide_blur(image, out, size, mode)


def blur_3x3(
    image: DeviceArray,
    out: DeviceArray,
    mode: str,
    arithmetic: str,
    schedule: str = "slide_vector",
    tile: tuple[int, int] | None = None,
) -> None:
    across, down = tile or TILES[schedule]
    threads = (across, 1 if schedule.startswith("slide") else down)
    if min(across, down) < 1 or threads[0] * threads[1] > MAX_THREADS:
        raise ValueError(f"a {schedule} tile must have 1 to {MAX_THREADS} threads, not {tile}")
    image, out = _planes_as_images(image, out)
    images, height, width, channels = out.shape
    if schedule == "slide_vector" and not (
        channels <= 4 and image.has_aligned_quads(2) and out.is_packed(2)
    ):
        schedule = "slide"
    window = _Window(int(mode != "valid"), int(mode == "mirror"), arithmetic == "halide")
    arguments = [describe(image), describe(out), window, down]
    if schedule == "slide_vector":
        across *= 4
        arguments += [out.dtype.itemsize, out.has_aligned_quads(2)]
    blocks = (tiles(width * channels, across), tiles(height, down), images)
    _SCHEDULES[schedule].launch(out.stream, blocks, *arguments, threads=threads)


def _planes_as_images(*arrays: DeviceArray) -> list[DeviceArray]:
    """Planar channels as a batch of grey images, whose rows are packed."""
    if arrays[0].is_packed(2):
        return list(arrays)
    planes = [array.transpose((0, 3, 1, 2)) for array in arrays]
    views = [(each, (each.shape[0] * each.shape[1], *each.shape[2:], 1)) for each in planes]
    if planes[0].is_packed(3) and all(each.strides_as(shape) for each, shape in views):
        return [each.reshape(shape) for each, shape in views]
    return list(arrays)


@device
def _extend(index: int, extent: int, window: _Window) -> int:
    if index < 0:
        index = window.bounce
    elif index >= extent:
        index = extent - 1 - window.bounce
    return clamp(index, 0, extent - 1)


@device
def _combine(a: float, b: float, c: float, window: _Window) -> float:
    if window.halide:
        return float32(int32(divide(int32(a + b + c) & 0xFFFF, 3)[0]))
    return a * _QUARTER + b * _QUARTER + c * _QUARTER


@device
def _columns(image: Image, n: int, element: int, window: _Window) -> tuple[int, int, int]:
    """The addresses in row 0 of the three elements that go into one of `blur_x`."""
    x, channel = divide(element, image.channels)
    start, left = locate(image, n, 0, 0) + channel * image.channel_stride, x - window.shift
    return (
        start + _extend(left, image.width, window) * image.column_stride,
        start + (left + 1) * image.column_stride,
        start + _extend(left + 2, image.width, window) * image.column_stride,
    )


@device
def _blur_x(image: Image, columns: tuple[int, int, int], y: int, window: _Window) -> float:
    """Rows y to y + 2 of this make row y of the result."""
    row = _extend(y - window.shift, image.height, window) * image.row_stride
    a, b, c = gather(image.kind, (columns[0] + row, columns[1] + row, columns[2] + row))
    return _combine(a, b, c, window)


@device
def _blur_y(above: float, middle: float, below: float, window: _Window) -> float:
    total = _combine(above, middle, below, window)
    return total if window.halide else total * _TO_MEAN


@device
def _destination(out: Image, n: int, y: int, element: int) -> int:
    x, channel = divide(element, out.channels)
    return locate(out, n, y, x) + channel * out.channel_stride


@kernel(*TILES["inline"])
def _inline(first: Block, image: Image, out: Image, window: _Window, rows: int) -> None:
    element, y, n = thread_position(first)
    if element < out.width * out.channels and y < out.height:
        _slide_down(image, out, window, n, element, y, y + 1)


@kernel(*TILES["cache"])
def _cache(first: Block, image: Image, out: Image, window: _Window, rows: int) -> None:
    element, y, n = thread_position(first)
    cached, pitch = _cache_memory(), cuda.blockDim.x
    column, row = cuda.threadIdx.x, cuda.threadIdx.y
    inside = element < out.width * out.channels
    if inside:
        columns, each = _columns(image, n, element, window), row
        while each < rows + 2:
            cached[each * pitch + column] = _blur_x(image, columns, y - row + each, window)
            each += rows
    cuda.syncthreads()
    if inside and y < out.height:
        at = row * pitch + column
        mean = _blur_y(cached[at], cached[at + pitch], cached[at + 2 * pitch], window)
        scatter(out.kind, (_destination(out, n, y, element),), (mean,))


@device
def _slide_down(
    image: Image, out: Image, window: _Window, n: int, element: int, top: int, bottom: int
) -> None:
    columns, result = _columns(image, n, element, window), _destination(out, n, 0, element)
    above, middle = _blur_x(image, columns, top, window), _blur_x(image, columns, top + 1, window)
    for y in range(top, bottom):
        below = _blur_x(image, columns, y + 2, window)
        scatter(out.kind, (result + y * out.row_stride,), (_blur_y(above, middle, below, window),))
        above, middle = middle, below


@kernel(TILES["slide"][0])
def _slide(first: Block, image: Image, out: Image, window: _Window, rows: int) -> None:
    element, tile, n = thread_position(first)
    if element < out.width * out.channels:
        _slide_down(image, out, window, n, element, tile * rows, min((tile + 1) * rows, out.height))


@device
def _neighbours(run: Vector, channels: int, centred: bool) -> tuple[Vector, Vector, Vector]:
    """The three taps of four results, from 12 elements. Registers cannot be indexed by a number."""
    if channels == 1:
        return (run[3:7], run[4:8], run[5:9]) if centred else (run[0:4], run[1:5], run[2:6])
    if channels == 2:
        return (run[2:6], run[4:8], run[6:10]) if centred else (run[0:4], run[2:6], run[4:8])
    if channels == 3:
        return (run[1:5], run[4:8], run[7:11]) if centred else (run[0:4], run[3:7], run[6:10])
    return run[0:4], run[4:8], run[8:12]


@device
def _blur_x_quad(image: Image, start: int, size: int, y: int, window: _Window) -> Vector:
    row = start + _extend(y - window.shift, image.height, window) * image.row_stride
    run = gather_quads(image.kind, (row, row + 4 * size, row + 8 * size))
    a, b, c = _neighbours(run, image.channels, window.shift)
    return (
        _combine(a[0], b[0], c[0], window),
        _combine(a[1], b[1], c[1], window),
        _combine(a[2], b[2], c[2], window),
        _combine(a[3], b[3], c[3], window),
    )


@device
def _blur_y_quad(a: Vector, b: Vector, c: Vector, window: _Window) -> Vector:
    return (
        _blur_y(a[0], b[0], c[0], window),
        _blur_y(a[1], b[1], c[1], window),
        _blur_y(a[2], b[2], c[2], window),
        _blur_y(a[3], b[3], c[3], window),
    )


@kernel(TILES["slide_vector"][0])
def _slide_vector(
    first: Block, image: Image, out: Image, window: _Window, rows: int, size: int, aligned: bool
) -> None:
    """`size` is that of an element, and `aligned` says whether the result takes whole quads."""
    quad, tile, n = thread_position(first)
    element, top, bottom = 4 * quad, tile * rows, min((tile + 1) * rows, out.height)
    leftmost = element - 4 * window.shift
    if leftmost < 0 or leftmost + 12 > image.width * image.channels:
        for each in range(element, min(element + 4, out.width * out.channels)):
            _slide_down(image, out, window, n, each, top, bottom)
        return
    start = locate(image, n, 0, 0) + leftmost * size
    above = _blur_x_quad(image, start, size, top, window)
    middle = _blur_x_quad(image, start, size, top + 1, window)
    for y in range(top, bottom):
        below = _blur_x_quad(image, start, size, y + 2, window)
        means, at = (
            _blur_y_quad(above, middle, below, window),
            locate(out, n, y, 0) + element * size,
        )
        if aligned:
            scatter(out.kind, (at,), means)
        else:
            scatter(out.kind, (at, at + size, at + 2 * size, at + 3 * size), means)
        above, middle = middle, below


_SCHEDULES = {"inline": _inline, "cache": _cache, "slide": _slide, "slide_vector": _slide_vector}
