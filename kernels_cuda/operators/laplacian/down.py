"""The local Laplacian's way down: remap, and downsample with the taps 1, 3, 3, 1.

The first pass makes levels 1 and 2 in registers, for a stack of eight intensities and the guide. A
thread holds two columns of pixels and walks down a strip, and sums along x are shuffles:

    lane          0     1     2     3     4     5
    pixels       a b   c d   e f   g h   i j   k l
    level 1      abcd  cdef  efgh  ghij  ijkl  ...     from this lane and the next
    level 2      lanes 0..3  lanes 2..5                in even lanes

Level 1 is most of the memory, but a sample is read again only in the planes that the pixels under
it can select. So a warp stores only the planes that its pixels span.
"""

from kernels_cuda.device.borders import clamp
from kernels_cuda.device.common import REC_601, ZERO, clamp_unit, luma
from kernels_cuda.device.intrinsics import (
    WARP,
    divide,
    larger,
    load_quad,
    registers,
    shuffle_down,
    smaller,
    warp_or,
)
from kernels_cuda.device.pixels import Image, load_colour, locate
from kernels_cuda.jit.compiling import Block, block_position, kernel, thread_index, thread_position
from kernels_cuda.jit.language import Floats, Vector, device, float32, int32, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.laplacian.layout import (
    MARGIN,
    ROWS,
    SMALL_THREADS,
    STACK,
    Level,
    Pyramid,
    Table,
    first_plane,
    in_plane,
    level_of,
    select,
    table_row,
)

# A warp's strip, in samples of level 2. Its last lanes only serve their neighbours.
STRIP_WIDTH, STRIP_HEIGHT = 14, 16
STRIPS = 4  # In a block.

_INNER = float32(3)  # The outer taps are 1,
_TO_MEAN = float32(1 / 64)  # and this divides by their sum along both axes.
_REACH = MARGIN + 1  # Sample i starts at index 2i less this of the finer level.
_GUIDE, _PLANES = STACK, STACK + 1  # The guide comes after the stack.
_ROUNDING = float32(1e-5)  # A mean of pixels may leave their range by less than this.
_PATCH_VALUES = 4 * _PLANES
_FINE_ROWS = 2 * ROWS + 2


@device
def _load_greys(image: Image, n: int, y: int, x: int) -> Vector:
    """Two by two pixels, row by row, from (y, x)."""
    left, right = clamp(x, 0, image.width - 1), clamp(x + 1, 0, image.width - 1)
    upper, lower = clamp(y, 0, image.height - 1), clamp(y + 1, 0, image.height - 1)
    return (
        luma(load_colour(image, locate(image, n, upper, left)), image.colours, REC_601),
        luma(load_colour(image, locate(image, n, upper, right)), image.colours, REC_601),
        luma(load_colour(image, locate(image, n, lower, left)), image.colours, REC_601),
        luma(load_colour(image, locate(image, n, lower, right)), image.colours, REC_601),
    )


@device
def _remap(table: Table, grey: float, stack: int, values: Floats) -> None:
    """A pixel's entries for one stack of intensities, and then its grey."""
    entries = table.stacks + (stack * table.rows + table_row(table, grey)) * STACK
    values[0], values[1], values[2], values[3] = load_quad(entries, 0)
    values[4], values[5], values[6], values[7] = load_quad(entries, 1)
    values[_GUIDE] = grey


@device
def _extremes(pyramid: Pyramid, greys: Vector, lowest: int) -> int:
    """Bits for the lowest and highest intensity that the warp's pixels select.

    Bit 1 is the stack's first. Bit 0 stands for all below the stack, and the last for all above.
    """
    a, b, c, d = (
        clamp_unit(greys[0]),
        clamp_unit(greys[1]),
        clamp_unit(greys[2]),
        clamp_unit(greys[3]),
    )
    least = select(pyramid, smaller(smaller(a, b), smaller(c, d)) - _ROUNDING)[0]
    most = select(pyramid, larger(larger(a, b), larger(c, d)) + _ROUNDING)[0] + 1
    bits = 1 << clamp(least - lowest + 1, 0, STACK + 1) | 1 << clamp(
        most - lowest + 1, 0, STACK + 1
    )
    return warp_or(bits)


@device
def _spanned(extremes: int) -> int:
    """A bit for each plane of the stack that lies between the extremes, and one for the guide."""
    up_to_highest = extremes
    for doubling in unrolled(4):
        up_to_highest |= up_to_highest >> (1 << doubling)
    return (up_to_highest & (extremes | -extremes)) >> 1 | 1 << _GUIDE


@device
def _store(pyramid: Pyramid, sample: Floats, lowest: int, wanted: int, values: Floats) -> None:
    for k in unrolled(_PLANES):
        if wanted & 1 << k:
            in_plane(pyramid, sample, pyramid.intensities if k == _GUIDE else lowest + k)[0] = (
                values[k]
            )


@device
def _downsample_pixels(values: Floats, carried: Floats, samples: Floats) -> None:
    """A row of level 1, from this patch and from what the patch above has `carried` over."""
    for k in unrolled(_PLANES):
        a, b = values[k], values[_PLANES + k]
        c, d = values[2 * _PLANES + k], values[3 * _PLANES + k]
        upper = a + _INNER * b + shuffle_down(_INNER * a + b, 1)
        lower = c + _INNER * d + shuffle_down(_INNER * c + d, 1)
        samples[k] = (carried[k] + _INNER * upper + lower) * _TO_MEAN
        carried[k] = upper + _INNER * lower


@device
def _downsample_samples(uppers: Floats, lowers: Floats, carried: Floats, samples: Floats) -> None:
    """A row of level 2, from two rows of level 1 and what the two above have `carried` over."""
    for k in unrolled(_PLANES):
        own = carried[k] + _INNER * uppers[k] + lowers[k]
        carried[k] = uppers[k] + _INNER * lowers[k]
        beside = shuffle_down(own, 1)
        samples[k] = (own + _INNER * beside + shuffle_down(_INNER * own + beside, 2)) * _TO_MEAN


@kernel(WARP, STRIPS)
@cuda.jit
def remap_and_downsample(
    first: Block, image: Image, table: Table, pyramid: Pyramid, one: Level, two: Level, stacks: int
) -> None:
    (block, strip, deep), (lane, warp) = block_position(first), thread_index()
    (n, stack), left = divide(deep, stacks), (block * STRIPS + warp) * STRIP_WIDTH
    if left >= two.columns:
        return
    top, lowest = strip * STRIP_HEIGHT, stack * STACK
    x1, x2, first_y1 = 2 * left - _REACH + lane, left + (lane >> 1), 2 * top - _REACH
    present = (1 << min(pyramid.intensities - lowest, STACK)) - 1 | int32(stack == 0) << _GUIDE
    is_in_strip = lane < 2 * STRIP_WIDTH
    kept1 = present if is_in_strip & (x1 >= 0) & (x1 < one.columns) else 0
    kept2 = present if is_in_strip & (lane & 1 == 0) & (x2 < two.columns) else 0
    column1, column2 = first_plane(pyramid, n, one) + x1, first_plane(pyramid, n, two) + x2

    values, samples1, samples2 = registers(_PATCH_VALUES), registers(_PLANES), registers(_PLANES)
    carried1, carried2, earlier1 = registers(_PLANES), registers(_PLANES), registers(_PLANES)
    for k in unrolled(_PLANES):
        carried1[k] = carried2[k] = earlier1[k] = ZERO
    # Pixels have no margin. Each turn loads the last two rows under a sample, one turn ahead.
    x, earlier_extremes = 2 * x1 - _REACH - MARGIN, 0
    upcoming = _load_greys(image, n, 2 * (first_y1 - 1) - _REACH, x)
    for turn in range(-1, 2 * min(STRIP_HEIGHT, two.rows - top) + 2):
        y1, y2 = first_y1 + turn, top + (turn >> 1) - 1
        greys, upcoming = upcoming, _load_greys(image, n, 2 * (y1 + 1) - _REACH, x)
        for pixel in unrolled(4):
            _remap(table, greys[pixel], stack, values + pixel * _PLANES)
        _downsample_pixels(values, carried1, samples1)
        extremes = _extremes(pyramid, greys, lowest)
        if (turn >= 0) & (turn < 2 * STRIP_HEIGHT) & (y1 >= 0) & (y1 < one.rows):
            wanted = kept1 & _spanned(extremes | earlier_extremes)
            _store(pyramid, column1 + y1 * one.columns, lowest, wanted, samples1)
        earlier_extremes = extremes
        if turn & 1:
            _downsample_samples(earlier1, samples1, carried2, samples2)
            if y2 >= top:
                _store(pyramid, column2 + y2 * two.columns, lowest, kept2, samples2)
        for k in unrolled(_PLANES):
            earlier1[k] = samples1[k]


@device
def _downsample(
    pyramid: Pyramid, source: int, fine: Level, coarse: Level, top: int, x: int
) -> None:
    """Rows from `top` of one column. `source` counts through all images' planes that go down."""
    n, number = divide(source, pyramid.intensities + 1)
    samples = in_plane(pyramid, first_plane(pyramid, n, fine), number)
    left, last, lines = 2 * x - _REACH, fine.columns - 1, registers(_FINE_ROWS)
    for j in unrolled(_FINE_ROWS):
        row = samples + clamp(2 * top - _REACH + j, 0, fine.rows - 1) * fine.columns
        inner = row[clamp(left + 1, 0, last)] + row[clamp(left + 2, 0, last)]
        lines[j] = row[clamp(left, 0, last)] + row[clamp(left + 3, 0, last)] + _INNER * inner
    column = in_plane(pyramid, first_plane(pyramid, n, coarse), number) + x
    for j in unrolled(ROWS):
        if top + j < coarse.rows:
            total = lines[2 * j] + lines[2 * j + 3] + _INNER * (lines[2 * j + 1] + lines[2 * j + 2])
            column[(top + j) * coarse.columns] = total * _TO_MEAN


@kernel(32, 8, resident=4)
@cuda.jit
def downsample(first: Block, pyramid: Pyramid, fine: Level, coarse: Level) -> None:
    x, band, source = thread_position(first)
    if x < coarse.columns and band * ROWS < coarse.rows:
        _downsample(pyramid, source, fine, coarse, band * ROWS, x)


@kernel(SMALL_THREADS)
@cuda.jit
def downsample_small(first: Block, pyramid: Pyramid, finest: int) -> None:
    """One block steps through all levels of a plane, from `finest` on."""
    source = block_position(first)[2]
    for number in range(finest, pyramid.top + 1):
        fine = level_of(pyramid.height, pyramid.width, number - 1)
        coarse = level_of(pyramid.height, pyramid.width, number)
        bands = divide(coarse.rows + ROWS - 1, ROWS)[0]
        for item in range(thread_index()[0], bands * coarse.columns, SMALL_THREADS):
            band, x = divide(item, coarse.columns)
            _downsample(pyramid, source, fine, coarse, band * ROWS, x)
        cuda.syncthreads()
