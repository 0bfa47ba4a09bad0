"""The local Laplacian's way up: upsample, select, collapse, and at last recolour.

A sample lies a quarter of a step from its nearest coarser sample, towards the next one if its index
is odd and the one before if it is even. Threads take patches that start at even indices, so those
directions are constants.
"""

from typing import NamedTuple

from kernels_cuda.device.common import ONE, REC_601, ZERO, luma
from kernels_cuda.device.intrinsics import (
    add_scaled,
    divide,
    inverse_square_root,
    larger,
    lerp,
    load_pair,
    magnitude,
    reciprocal,
    registers,
    smaller,
)
from kernels_cuda.device.pixels import (
    SLOTS,
    Image,
    check_pixels,
    colour_at,
    read_pixels,
    set_colour,
    write_keeping_alpha,
)
from kernels_cuda.jit.compiling import Block, block_position, kernel, thread_index, thread_position
from kernels_cuda.jit.language import Floats, Vector, device, float32, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.laplacian.layout import (
    MARGIN,
    ROWS,
    SMALL_THREADS,
    Level,
    Pyramid,
    Table,
    first_plane,
    in_plane,
    level_of,
    select,
    table_row,
)
from refimpl import laplacian

PAIR = 2  # A thread recolours `ROWS` rows of this many pixels.

_NEAREST, _BESIDE, _DIAGONAL = float32(9 / 16), float32(3 / 16), float32(1 / 16)
_DARKEST, _MOST_GAIN = float32(laplacian.DARKEST), float32(laplacian.MOST_GAIN)
_MOST_LOSS, _CHROMA_SHARE = float32(laplacian.MOST_LOSS), float32(laplacian.CHROMA_SHARE)
_BELOW_WHITE = float32(1 - laplacian.WHITE_MARGIN)
_PAIR_SLOTS = PAIR * SLOTS
_PATCH_SLOTS = ROWS * _PAIR_SLOTS


class Look(NamedTuple):
    table: Table
    slope: float
    epsilon: float
    clip: bool
    roll_off: bool


@device
def _upsample(nearest: Floats, aside: int, far: int) -> float:
    """`aside` and `far` lead to the next nearest samples along x and y. The margins hold them."""
    other_row = nearest + far
    beside = nearest[aside] + other_row[0]
    return _NEAREST * nearest[0] + _BESIDE * beside + _DIAGONAL * other_row[aside]


@device
def _from_above(
    pyramid: Pyramid, nearest: Floats, aside: int, far: int, below: int, fraction: float
) -> float:
    """The coarser level's output, less the part of the selected planes that it accounts for."""
    low = in_plane(pyramid, nearest, below)
    high, output = in_plane(pyramid, low, 1), in_plane(pyramid, nearest, pyramid.intensities + 1)
    selected = lerp(_upsample(low, aside, far), _upsample(high, aside, far), fraction)
    return _upsample(output, aside, far) - selected


@device
def _collapse(
    pyramid: Pyramid, n: int, fine: Level, coarse: Level, top: int, x: int, is_top: bool
) -> None:
    """Rows from `top` of one column."""
    column, outputs = first_plane(pyramid, n, fine) + x, registers(ROWS)
    coarse_column = first_plane(pyramid, n, coarse) + ((x + MARGIN) >> 1)
    for j in unrolled(ROWS):
        y = min(top + j, fine.rows - 1)
        sample = column + y * fine.columns
        below, fraction = select(pyramid, in_plane(pyramid, sample, pyramid.intensities)[0])
        low = in_plane(pyramid, sample, below)
        outputs[j] = lerp(low[0], in_plane(pyramid, low, 1)[0], fraction)
        if not is_top:
            nearest = coarse_column + ((y + MARGIN) >> 1) * coarse.columns
            aside, far = 2 * (x & 1) - 1, (2 * (y & 1) - 1) * coarse.columns
            outputs[j] += _from_above(pyramid, nearest, aside, far, below, fraction)
    for j in unrolled(ROWS):
        if top + j < fine.rows:
            in_plane(pyramid, column, pyramid.intensities + 1)[(top + j) * fine.columns] = outputs[
                j
            ]


@kernel(32, 8, resident=4)
@cuda.jit
def collapse(first: Block, pyramid: Pyramid, fine: Level, coarse: Level, is_top: bool) -> None:
    x, band, n = thread_position(first)
    if x < fine.columns and band * ROWS < fine.rows:
        _collapse(pyramid, n, fine, coarse, band * ROWS, x, is_top)


@kernel(SMALL_THREADS)
@cuda.jit
def collapse_small(first: Block, pyramid: Pyramid, finest: int) -> None:
    """One block steps through all levels of an image, from the top to `finest`."""
    n = block_position(first)[2]
    for number in range(pyramid.top, finest - 1, -1):
        fine = level_of(pyramid.height, pyramid.width, number)
        coarse = level_of(pyramid.height, pyramid.width, number + 1)
        bands = divide(fine.rows + ROWS - 1, ROWS)[0]
        for item in range(thread_index()[0], bands * fine.columns, SMALL_THREADS):
            band, x = divide(item, fine.columns)
            _collapse(pyramid, n, fine, coarse, band * ROWS, x, number == pyramid.top)
        cuda.syncthreads()


@device
def _recolour(look: Look, colour: Vector, grey: float, change: float) -> Vector:
    red, green, blue = colour
    if not look.roll_off:
        gain = ONE + change * reciprocal(magnitude(grey) + look.epsilon)
        return red * gain, green * gain, blue * gain
    grey = larger(grey, _DARKEST)
    per_grey, brightest = reciprocal(grey), larger(larger(red, green), larger(blue, grey))
    room_above = smaller(_BELOW_WHITE * reciprocal(brightest) - ONE, _MOST_GAIN)
    room_below = smaller(_MOST_GAIN * (per_grey - ONE), _MOST_LOSS)
    room, wanted = larger(room_above if change > ZERO else room_below, ZERO), change * per_grey
    length = wanted * wanted + room * room + _DARKEST * _DARKEST
    direction = lerp((grey, grey, grey), colour, _CHROMA_SHARE) if change > ZERO else colour
    return add_scaled(colour, direction, wanted * room * inverse_square_root(length))


@kernel(32, 8, resident=2)
@cuda.jit
def recolour(
    first: Block, image: Image, out: Image, pyramid: Pyramid, one: Level, has_one: bool, look: Look
) -> None:
    pair, band, n = thread_position(first)
    left, top, last_y = pair * PAIR, band * ROWS, image.height - 1
    if left >= image.width or top > last_y:
        return
    # Rows past the end repeat the last pair of rows. Only for those are the right planes stored.
    pixels, last_pair = registers(_PATCH_SLOTS), last_y >> 1
    for j in unrolled(ROWS):
        y = min(2 * min((top >> 1) + j // 2, last_pair) + j % 2, last_y)
        read_pixels(image, n, y, left, PAIR, pixels + j * _PAIR_SLOTS)
    check_pixels(image, pixels, ROWS * PAIR)

    column = first_plane(pyramid, n, one) + (pair + MARGIN)
    for j in unrolled(ROWS):
        nearest = column + (min((top >> 1) + j // 2, last_pair) + MARGIN) * one.columns
        for i in unrolled(PAIR):
            colour = colour_at(image, pixels, j * PAIR + i)
            grey = luma(colour, image.colours, REC_601)
            below, fraction = select(pyramid, grey)
            low, high = load_pair(look.table.pairs, table_row(look.table, grey))
            change = (look.slope - ONE) * grey + lerp(low, high, fraction)
            if has_one:
                aside, far = 2 * i - 1, (2 * (j % 2) - 1) * one.columns
                change += _from_above(pyramid, nearest, aside, far, below, fraction)
            set_colour(out, pixels, j * PAIR + i, _recolour(look, colour, grey, change), look.clip)
        # Loads cannot move above a store, so writing each row at once keeps few values live.
        if top + j <= last_y:
            write_keeping_alpha(image, out, n, top + j, left, PAIR, pixels + j * _PAIR_SLOTS)
