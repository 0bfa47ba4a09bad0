"""The box blur of any size, without running sums, which would drift and spread NaN.

Along y, rows fall into blocks of `size`, and every window is the end of one block plus the start
of the next (van Herk, 1992; Gil and Werman, 1993): three additions, whatever the size. Along x,
runs of 2, 4, 8, ... pixels are built by doubling, and `size` in binary says which to add up.
Threads take bands of rows, in strips, and the lanes hold the elements of a row.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int32

from kernels_cpu.borders import VALID, source_index
from kernels_cpu.common import add_rows, clear
from kernels_cpu.compiling import inline, routine
from kernels_cpu.pixels import Image, read_row, reading, write_row, writing
from kernels_cpu.records import Double, address_of
from kernels_cpu.runtime import Plan, padded
from kernels_cpu.simd import LANES, Floats, Pointer, convert, load, nearest, pointer, store
from kernels_cpu.tiles import Stage, Tile, round_up
from refimpl.backend import Pixels

_STRIP_ELEMENTS = 1536
# Up to these sizes, float32 sums of integers are exact and their mean rounds the right way.
_LARGEST_IN_FLOAT32 = {"H": 7, "h": 7}
_LARGEST_OTHERWISE = 127
_LARGEST_IN_INT32 = {
    "B": 2901,
    "H": 181,
    "h": 181,
}  # Half the width of float64, which takes the rest.


class Job(NamedTuple):
    image: Image  # As lines of one channel.
    out: Image
    size: int
    step: int
    mode: int
    pitch: int
    rounds: bool
    inverse_area: Double


class Scratch(NamedTuple):
    line: Floats
    # These hold float32, int32 or float64 sums, and are sized to suit.
    endings: Floats
    beginning: Floats
    runs: Floats
    windows: Floats


def box_blur(image: np.ndarray, out: np.ndarray, size: int, mode: int) -> None:
    """The arrays have one channel, or are both interleaved."""
    lines, results = (array.reshape(*array.shape[:2], -1, 1) for array in (image, out))
    plan, pitch = _plan(out.shape, size, image.dtype.char)
    rounds = image.dtype.kind != "f"
    # Floats are scaled down first, exactly, so that their sums cannot overflow.
    headroom = 1.0 if rounds else 2.0 ** math.ceil(math.log2(size * size))
    rows = reading(Pixels(lines, 1, (0.0, headroom))), writing(Pixels(results))
    plan.run(Job(*rows, size, image.shape[3], mode, pitch, rounds, headroom / size**2))


@lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], size: int, kind: str) -> tuple[Plan, int]:
    images, height, width, channels = shape
    total = quotient = float32
    if size > _LARGEST_IN_FLOAT32.get(kind, _LARGEST_OTHERWISE):
        total, quotient = int32 if size <= _LARGEST_IN_INT32.get(kind, 0) else float64, float64
    strip = round_up(min(max(_STRIP_ELEMENTS // channels, 8 * size), width), 16)
    pitch = padded((strip + size) * channels)
    row = pitch * total.bitwidth // 32
    scratch = Scratch(pitch, (min(size, height) + 1) * row, row, row, row)
    stage = Stage(height, width, strip, band=8 * size, pixels_per_item=channels)
    return Plan(_blur_tile, (total, quotient), images, scratch, stage), pitch


@routine
def _blur_tile(job: Job, scratch: Scratch, tile: Tile, total: Any, quotient: Any) -> int:
    size, before = job.size, 0 if job.mode == VALID else job.size // 2
    # The columns that the tile's windows cover, as far as they are inside the image.
    width = job.image.width // job.step
    left, right = max(tile.left - before, 0), min(tile.right - before + size - 1, width)
    span = (left * job.step, (right - left) * job.step)
    endings = pointer(address_of(scratch.endings), total)
    beginning = pointer(address_of(scratch.beginning), total)
    runs = pointer(address_of(scratch.runs), total)

    # Blocks start at multiples of `size`, so the order of the sums does not depend on the band.
    for block in range(tile.top // size * size, tile.bottom, size):
        top, bottom = max(block, tile.top), min(block + size, tile.bottom)
        ending = endings + (bottom - top) * job.pitch
        clear(ending, span[1])
        for y in range(block + size - 1, top - 1, -1):
            longer = endings + (min(y, bottom) - top) * job.pitch
            _add_row(job, scratch.line, tile.image, y - before, span, ending, longer, total)
            ending = longer
        clear(beginning, span[1])
        for y in range(block, bottom):
            if y > block:
                last = y - before + size - 1
                _add_row(job, scratch.line, tile.image, last, span, beginning, beginning, total)
            if y >= top:
                inside = runs + (left - tile.left + before) * job.step
                add_rows(endings + (y - top) * job.pitch, beginning, inside, span[1])
                _extend(job, runs, tile.left - before, tile.right - before + size - 1)
                _finish_row(job, scratch, tile, y, runs, total, quotient)
    return 0


@routine
def _add_row(
    job: Job,
    line: Floats,
    image: int,
    y: int,
    span: tuple[int, int],
    sums: Pointer,
    out: Pointer,
    total: Any,
) -> None:
    start, count = span
    read_row(job.image, image, source_index(y, job.image.height, job.mode), start, count, line, 0)
    for i in range(0, count, LANES):
        store(out + i, load(sums + i) + convert(load(line + i), total))


@inline
def _extend(job: Job, line: Pointer, left: int, right: int) -> None:
    """Fill in the columns of a line, from left to right, that lie outside the image."""
    step = job.step
    width = job.image.width // step
    for start, stop in ((left, 0), (width, right)):
        for x in range(start, stop):
            source = source_index(x, width, job.mode)
            for channel in range(step):
                line[(x - left) * step + channel] = line[(source - left) * step + channel]


@inline
def _finish_row(
    job: Job, scratch: Scratch, tile: Tile, y: int, runs: Pointer, total: Any, quotient: Any
) -> None:
    """Sum a line of column sums along x, divide, and write the row."""
    size, step = job.size, job.step
    count = (tile.right - tile.left) * step
    windows = pointer(address_of(scratch.windows), total)
    for i in range(0, count, LANES):
        store(windows + i, load(runs + i))
    covered, run = 1, 1
    while covered < size:
        add_rows(runs, runs + run * step, runs, count + (size - 2 * run) * step)
        run *= 2
        if size & run:
            add_rows(windows, runs + covered * step, windows, count)
            covered += run
    for i in range(0, count, LANES):
        mean = convert(load(windows + i), quotient) * job.inverse_area
        # Round before the mean loses digits, or it would be rounded twice.
        store(scratch.line + i, convert(nearest(mean) if job.rounds else mean, float32))
    write_row(job.out, tile.image, y, tile.left * step, count, scratch.line, 0)
