"""The local Laplacian filter.

The remapping is `slope * value` plus a table's entry. Pyramids are linear, and the first term
collapses to itself, so only the entries go through them: a plane for each intensity level, then
one for the guide and one for the collapsed output. Level 0 is never stored.

The first pass down remaps as it goes. A thread walks down a column and looks up four intensity
levels at once; the block halves the rows through shared memory. Further passes, down and up, are
tiled with a thread for each sample. All the small levels take one launch each way, in which a
block steps through them with barriers. The last pass up reads the table again, and recolours.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kernels_cuda._arrays import DeviceArray, Faults, batches, empty, upload
from kernels_cuda._intrinsics import (
    add_scaled,
    divide,
    exact_product,
    load_quad,
    magnitude,
    shared_floats,
    store_vector,
)
from kernels_cuda._launch import (
    MAX_THREADS,
    Block,
    Floats,
    Vector,
    block_position,
    kernel,
    thread_position,
    tiles,
)
from kernels_cuda._pixels import (
    ONE,
    REC_601,
    ZERO,
    Image,
    check,
    clamp,
    clamp_unit,
    describe,
    load_colour,
    locate,
    luma,
    pass_alpha,
    store_colour,
)
from kernels_cuda._toolkit import cuda, device, float32, int32
from refimpl.backend import Call

if TYPE_CHECKING:
    from lumagrid._operators.laplacian import Laplacian

# Each level reaches this far beyond the image. From there on it is constant.
_MARGIN = 2
_SMALL_LEVEL = 4096  # Samples. One block gets through that many in about the time of a launch.
_OUTER, _INNER = float32(1 / 8), float32(3 / 8)  # The taps of the way down,
_FAR, _NEAR = float32(1 / 4), float32(3 / 4)  # and of the way up.
_NO_QUAD = (ZERO,) * 4

# The tile of the first pass, in pixels and in samples of level 1.
_COLUMNS, _TILE_HEIGHT = 128, 8
_ROWS, _TILE_WIDTH = 2 * _TILE_HEIGHT + 2, (_COLUMNS - 2) // 2
_grey_memory = shared_floats(_ROWS * _COLUMNS)
_halved_memory = shared_floats(4 * _TILE_HEIGHT * _COLUMNS)


class _Pyramid(NamedTuple):
    height: int  # Of the image.
    width: int
    top: int  # The number of the coarsest level.
    intensities: int  # Also the number of the guide's plane. The output's is the next.
    plane: int  # Floats in a plane, which holds levels 1 to `top`.
    last_row: int  # Of the table,
    quads: int  # and the quads in each of its rows.


class _Level(NamedTuple):
    start: int  # In a plane.
    rows: int  # With margins, as is every index into a level.
    columns: int


class _Look(NamedTuple):
    slope: float
    epsilon: float
    clip: bool


def run(settings: "Laplacian", call: Call[DeviceArray]) -> int:
    image, out, value_range, table = call.image.array, call.out.array, call.image.limits, call.table
    assert table is not None
    stream, (images, height, width, _) = out.stream, image.shape
    intensities = table.shape[1]
    quads, top = tiles(intensities, 4), settings.pyramid_levels - 1
    pyramid = _Pyramid(height, width, top, intensities, 0, len(table) - 1, quads)
    pyramid = pyramid._replace(plane=_level.py_func(pyramid, top + 1).start)
    padding = 4 * quads - intensities
    entries = upload(stream, np.pad(table, ((0, 0), (0, padding))) if padding else table)
    faults, look = (
        Faults(stream, 1, bool(call.image.fault)),
        _Look(settings.slope, settings.epsilon, settings.clip),
    )
    fix = "use fewer intensity_levels, or pass a Dask array to work in tiles"

    for part in batches(images, 4 * (intensities + 2) * pyramid.plane, "the pyramids", fix):
        count = image[part].shape[0]
        pixels = describe(image[part], value_range, faults.flag(0))
        planes = empty(stream, (count, intensities + 2, pyramid.plane))
        if top:
            _build_and_collapse(pixels, entries, planes, pyramid)
        arguments = (pixels, describe(out[part], value_range), entries, planes, pyramid)
        _recolour.cover(
            stream, (width, height, count), *arguments, _level.py_func(pyramid, 1), look
        )
    return faults.bits()


def _build_and_collapse(
    image: Image, table: DeviceArray, planes: DeviceArray, pyramid: _Pyramid
) -> None:
    """Fill all planes, down from the image and back up to level 1."""
    stream, count, top = planes.stream, planes.shape[0], pyramid.top
    levels = {number: _level.py_func(pyramid, number) for number in range(1, top + 2)}
    large = [n for n in range(1, top + 1) if levels[n].rows * levels[n].columns > _SMALL_LEVEL]
    first_small, sources = len(large) + 1, count * (pyramid.intensities + 1)

    blocks = (tiles(levels[1].columns, _TILE_WIDTH), tiles(levels[1].rows, _TILE_HEIGHT), count)
    _remap_and_downsample.launch(stream, blocks, image, table, planes, pyramid, levels[1])
    for n in large[1:]:
        items = (levels[n].columns, levels[n].rows, sources)
        _downsample_tiles.cover(stream, items, planes, pyramid, levels[n - 1], levels[n])
    if first_small <= top:
        _downsample_small.launch(stream, (1, 1, sources), planes, pyramid, max(first_small, 2))
        _collapse_small.launch(stream, (1, 1, count), planes, pyramid, first_small)
    for n in reversed(large):
        items = (levels[n].columns, levels[n].rows, count)
        _collapse_tiles.cover(stream, items, planes, pyramid, levels[n], levels[n + 1], n == top)


@device
def _level(pyramid: _Pyramid, number: int) -> _Level:
    """The host calls this too."""
    start = rows = columns = 0
    for each in range(1, number + 1):
        start += rows * columns
        rows = ((pyramid.height - 1) >> each) + 1 + 2 * _MARGIN
        columns = ((pyramid.width - 1) >> each) + 1 + 2 * _MARGIN
    return _Level(start, rows, columns)


@device
def _plane(pyramid: _Pyramid, n: int, index: int) -> int:
    return (n * (pyramid.intensities + 2) + index) * pyramid.plane


@device
def _table_row(grey: float, pyramid: _Pyramid) -> int:
    """The index of the row's first quad."""
    return int32(exact_product(clamp_unit(grey), float32(pyramid.last_row))) * pyramid.quads


# Down


@device
def _remap(grey: float, table: Floats, pyramid: _Pyramid, quad: int) -> Vector:
    """Four intensity levels' entries; or after the last quad, the guide."""
    if quad == pyramid.quads:
        return grey, ZERO, ZERO, ZERO
    return load_quad(table, _table_row(grey, pyramid) + quad)


@device
def _weigh_quads(a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    outer = add_scaled(add_scaled(_NO_QUAD, a, _OUTER), d, _OUTER)
    return add_scaled(add_scaled(outer, b, _INNER), c, _INNER)


@device
def _halve_column(
    greys: Floats, halved: Floats, table: Floats, pyramid: _Pyramid, quad: int
) -> None:
    column = cuda.threadIdx.x
    a = _remap(greys[column], table, pyramid, quad)
    b = _remap(greys[_COLUMNS + column], table, pyramid, quad)
    for y in range(_TILE_HEIGHT):
        c = _remap(greys[(2 * y + 2) * _COLUMNS + column], table, pyramid, quad)
        d = _remap(greys[(2 * y + 3) * _COLUMNS + column], table, pyramid, quad)
        store_vector(halved, y * _COLUMNS + column, _weigh_quads(a, b, c, d))
        a, b = c, d


@device
def _halve_row(halved: Floats, at: int) -> Vector:
    a, b = load_quad(halved, at), load_quad(halved, at + 1)
    return _weigh_quads(a, b, load_quad(halved, at + 2), load_quad(halved, at + 3))


@kernel(_COLUMNS)
def _remap_and_downsample(
    first: Block, image: Image, table: Floats, planes: Floats, pyramid: _Pyramid, level: _Level
) -> None:
    tile_x, tile_y, n = block_position(first)
    left, top, thread = tile_x * _TILE_WIDTH, tile_y * _TILE_HEIGHT, cuda.threadIdx.x
    greys, halved = _grey_memory(), _halved_memory()
    column = clamp(2 * (left - _MARGIN) - 1 + thread, 0, image.width - 1)
    for i in range(_ROWS):
        pixel = locate(image, n, clamp(2 * (top - _MARGIN) - 1 + i, 0, image.height - 1), column)
        greys[i * _COLUMNS + thread] = luma(image, load_colour(image, pixel), REC_601)

    for quad in range(pyramid.quads + 1):
        _halve_column(greys, halved, table, pyramid, quad)
        cuda.syncthreads()
        lowest = min(4 * quad, pyramid.intensities)
        lanes = max(pyramid.intensities - lowest, 1)
        for item in range(thread, _TILE_HEIGHT * _TILE_WIDTH, _COLUMNS):
            y, x = divide(item, _TILE_WIDTH)
            if top + y < level.rows and left + x < level.columns:
                values = _halve_row(halved, y * _COLUMNS + 2 * x)
                at = _plane(pyramid, n, lowest) + (top + y) * level.columns + left + x
                for lane in range(4):
                    if lane < lanes:
                        planes[at + lane * pyramid.plane] = values[lane]
        cuda.syncthreads()


@device
def _downsample_row(planes: Floats, plane: int, fine: _Level, y: int, left: int) -> float:
    row, last = plane + fine.start + clamp(y, 0, fine.rows - 1) * fine.columns, fine.columns - 1
    outer = planes[row + clamp(left, 0, last)] + planes[row + clamp(left + 3, 0, last)]
    inner = planes[row + clamp(left + 1, 0, last)] + planes[row + clamp(left + 2, 0, last)]
    return outer * _OUTER + inner * _INNER


@device
def _downsample(
    planes: Floats, pyramid: _Pyramid, source: int, fine: _Level, coarse: _Level, y: int, x: int
) -> None:
    """`source` counts through the planes that go down, of all images."""
    n, index = divide(source, pyramid.intensities + 1)
    plane, total = _plane(pyramid, n, index), ZERO
    for tap in range(4):
        row = _downsample_row(planes, plane, fine, 2 * y - _MARGIN - 1 + tap, 2 * x - _MARGIN - 1)
        total += row * (_OUTER if tap == 0 or tap == 3 else _INNER)
    planes[plane + coarse.start + y * coarse.columns + x] = total


@kernel(32, 8)
def _downsample_tiles(
    first: Block, planes: Floats, pyramid: _Pyramid, fine: _Level, coarse: _Level
) -> None:
    x, y, source = thread_position(first)
    if x < coarse.columns and y < coarse.rows:
        _downsample(planes, pyramid, source, fine, coarse, y, x)


@kernel(MAX_THREADS)
def _downsample_small(first: Block, planes: Floats, pyramid: _Pyramid, finest: int) -> None:
    source = block_position(first)[2]
    for number in range(finest, pyramid.top + 1):
        fine, coarse = _level(pyramid, number - 1), _level(pyramid, number)
        for item in range(cuda.threadIdx.x, coarse.rows * coarse.columns, MAX_THREADS):
            y, x = divide(item, coarse.columns)
            _downsample(planes, pyramid, source, fine, coarse, y, x)
        cuda.syncthreads()


# Up


@device
def _upsample(planes: Floats, plane: int, coarse: _Level, y: int, x: int) -> float:
    """The margins hold every sample that this needs."""
    near = plane + coarse.start + ((y + _MARGIN) >> 1) * coarse.columns + ((x + _MARGIN) >> 1)
    far, aside = near + (2 * (y & 1) - 1) * coarse.columns, 2 * (x & 1) - 1
    near_row = _NEAR * planes[near] + _FAR * planes[near + aside]
    return _NEAR * near_row + _FAR * (_NEAR * planes[far] + _FAR * planes[far + aside])


@device
def _select(guide: float, pyramid: _Pyramid) -> tuple[int, float]:
    """The lower of the two intensity levels that enclose a guide, and how far past it that is."""
    gaps = float32(pyramid.intensities - 1)
    below = min(int32(clamp_unit(guide) * gaps), pyramid.intensities - 2)
    return below, guide * gaps - float32(int32(below))


@device
def _from_above(
    planes: Floats, pyramid: _Pyramid, n: int, coarse: _Level, y: int, x: int, selected: Vector
) -> float:
    """The coarser level's output, less the part of the selected planes that it accounts for."""
    below, fraction = selected
    low = _upsample(planes, _plane(pyramid, n, below), coarse, y, x)
    high = _upsample(planes, _plane(pyramid, n, below + 1), coarse, y, x)
    output = _upsample(planes, _plane(pyramid, n, pyramid.intensities + 1), coarse, y, x)
    return output - (low + (high - low) * fraction)


@device
def _collapse(
    planes: Floats,
    pyramid: _Pyramid,
    n: int,
    fine: _Level,
    coarse: _Level,
    y: int,
    x: int,
    is_top: bool,
) -> None:
    at = _plane(pyramid, n, 0) + fine.start + y * fine.columns + x
    below, fraction = _select(planes[at + pyramid.intensities * pyramid.plane], pyramid)
    low, high = planes[at + below * pyramid.plane], planes[at + (below + 1) * pyramid.plane]
    output = low + (high - low) * fraction
    if not is_top:
        output += _from_above(planes, pyramid, n, coarse, y, x, (below, fraction))
    planes[at + (pyramid.intensities + 1) * pyramid.plane] = output


@kernel(32, 8)
def _collapse_tiles(
    first: Block, planes: Floats, pyramid: _Pyramid, fine: _Level, coarse: _Level, is_top: bool
) -> None:
    x, y, n = thread_position(first)
    if x < fine.columns and y < fine.rows:
        _collapse(planes, pyramid, n, fine, coarse, y, x, is_top != 0)


@kernel(MAX_THREADS)
def _collapse_small(first: Block, planes: Floats, pyramid: _Pyramid, finest: int) -> None:
    n = block_position(first)[2]
    for number in range(pyramid.top, finest - 1, -1):
        fine, coarse = _level(pyramid, number), _level(pyramid, number + 1)
        for item in range(cuda.threadIdx.x, fine.rows * fine.columns, MAX_THREADS):
            y, x = divide(item, fine.columns)
            _collapse(planes, pyramid, n, fine, coarse, y, x, number == pyramid.top)
        cuda.syncthreads()


@kernel(32, 8)
def _recolour(
    first: Block,
    image: Image,
    out: Image,
    table: Floats,
    planes: Floats,
    pyramid: _Pyramid,
    coarse: _Level,
    look: _Look,
) -> None:
    x, y, n = thread_position(first)
    if x >= image.width or y >= image.height:
        return
    pixel, result = locate(image, n, y, x), locate(out, n, y, x)
    colour = load_colour(image, pixel)
    check(image, pixel, colour)
    grey = luma(image, colour, REC_601)
    below, fraction = _select(grey, pyramid)
    at = 4 * _table_row(grey, pyramid) + below
    change = (look.slope - ONE) * grey + table[at] + (table[at + 1] - table[at]) * fraction
    if pyramid.top:
        selected = below, fraction
        change += _from_above(planes, pyramid, n, coarse, y + _MARGIN, x + _MARGIN, selected)
    gain = ONE + change / (magnitude(grey) + look.epsilon)
    store_colour(out, result, (colour[0] * gain, colour[1] * gain, colour[2] * gain), look.clip)
    pass_alpha(image, pixel, out, result, 1 if image.channels < 3 else 3)
