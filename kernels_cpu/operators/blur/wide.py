"""The box blur of any size and type, without running sums, which in floats drift and spread NaN.

Along y, rows fall into blocks of `size`, and every window is the ending of one block plus the
beginning of the next (van Herk, 1992; Gil and Werman, 1993). That takes three additions, whatever
the size. Along x, runs of 2, 4, 8, ... pixels are built by doubling, and `size` in binary says
which to add up. Threads take bands of rows, in strips. The lanes hold the elements of a row.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.blur.running import LARGEST_IN_FLOAT32, LARGEST_IN_INT32
from kernels_cpu.rows.borders import (
    NEAREST,
    REFLECT,
    VALID,
    Line,
    fill_borders,
    line_of,
    list_sources,
    reach_before,
    source_index,
)
from kernels_cpu.rows.common import add_rows, clear
from kernels_cpu.rows.pixels import Image, read_row, reading, write_row, writing
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.records import Double, address_of
from kernels_cpu.runtime.tiles import STRIP_ALIGNMENT, Stage, Tile, round_up
from kernels_cpu.simd import LANES, Floats, Ints, Pointer, convert, load, nearest, pointer, store
from refimpl.backend import Pixels, require_room

_STRIP_ELEMENTS = 1536
_SIZES_IN_A_SHARE = 8  # Along each axis, so that what two shares both sum is a small part.
_LARGEST_FOR_FLOATS = 127  # The size up to which their sums are accurate enough in float32.


class Window(NamedTuple):
    """A window along one axis, which may be many times as long as the image.

    Far from its middle it only meets the image again and again, and that adds the same amount to
    every result. So it is cut down to `size`, and the rest is counted.
    """

    size: int
    ends: int  # How many more times the first pixel and the last are each in the window.
    others: int  # The same for each pixel between them.


class Job(NamedTuple):
    image: Image  # As lines of one channel.
    out: Image
    down: Window
    across: Window
    step: int
    mode: int
    pitch: int  # From row to row of `Scratch.endings`.
    rounds: bool
    inverse_area: Double


class Scratch(NamedTuple):
    """A `line` is (strip + size) × channels, padded. `pitch` is only rounded up to a vector."""

    pixels: Floats  # (line): one row, on its way in or out.
    sources: Ints  # (line): for each element outside the image, the one that stands for it.
    # These hold float32, int32 or float64 sums. Their shapes count sums, not floats.
    counted: Floats  # (line): what `Job.down` leaves out.
    endings: Floats  # (rows of a block + 1, pitch): the sum from each row to the block's end.
    beginning: Floats  # (line): the sum of the next block's rows so far.
    runs: Floats  # (line): a row of column sums, which then double in length.
    windows: Floats  # (line): the sums of whole windows.


def box_blur(image: np.ndarray, out: np.ndarray, size: int, mode: int) -> None:
    """The arrays have one channel, or are both interleaved."""
    lines, results = (array.reshape(*array.shape[:2], -1, 1) for array in (image, out))
    plan, sizes = _plan(image.shape, size, mode, image.dtype.char)
    rounds = image.dtype.kind != "f"
    # Floats are scaled down first, exactly, so that their sums cannot overflow.
    headroom = 1.0 if rounds else 2.0 ** math.ceil(math.log2(size * size))
    job = Job(
        image=reading(Pixels(lines, colours=1, limits=(0.0, headroom))),
        out=writing(Pixels(results)),
        mode=mode,
        rounds=rounds,
        inverse_area=headroom / size**2,
        **sizes,
    )
    plan.run(job)


def _cut_down(size: int, extent: int, mode: int) -> Window:
    """Take whole periods of the continued image off both ends, while the rest still covers it."""
    if mode == NEAREST or extent == 1:
        period, ends, others = 1, 1, 0
    elif mode == REFLECT:
        period, ends, others = 2 * extent, 4, 4
    else:
        period, ends, others = 2 * extent - 2, 2, 4
    periods = max(size // 2 - (extent - 1), 0) // period
    return Window(size=size - 2 * periods * period, ends=periods * ends, others=periods * others)


@lru_cache(maxsize=64)
def _plan(shape: tuple[int, ...], size: int, mode: int, kind: str) -> tuple[Plan, dict[str, Any]]:
    images, height, width, channels = shape
    down, across = _cut_down(size, height, mode), _cut_down(size, width, mode)
    rows, columns = (extent - (size - 1 if mode == VALID else 0) for extent in (height, width))
    total = quotient = float32
    if size > LARGEST_IN_FLOAT32.get(kind, _LARGEST_FOR_FLOATS):
        total, quotient = int32 if size <= LARGEST_IN_INT32.get(kind, 0) else float64, float64
    widest = max(_STRIP_ELEMENTS // channels, _SIZES_IN_A_SHARE * across.size)
    strip = round_up(min(widest, columns), STRIP_ALIGNMENT)
    line = padded((strip + across.size) * channels)
    pitch = round_up(min(strip + across.size, width) * channels, LANES)
    floats, block = total.bitwidth // 32, min(down.size, rows)
    scratch = Scratch(
        pixels=line,
        sources=line,
        counted=floats * line,
        endings=floats * (block + 1) * pitch,
        beginning=floats * line,
        runs=floats * line,
        windows=floats * line,
    )
    require_room(4 * scratch.endings, "the sums", "use a smaller size, or pass a Dask array")
    stage = Stage(
        rows=rows,
        columns=columns,
        strip=strip,
        band=_SIZES_IN_A_SHARE * down.size,
        pixels_per_item=channels,
        # All the threads' endings together then hold about twice as many sums as there are pixels.
        most_threads=2 * max(images * rows * columns // (block * min(strip, columns)), 1),
    )
    plan = Plan(_blur_tile, (total, quotient), images, scratch, stage)
    return plan, {"down": down, "across": across, "step": channels, "pitch": pitch}


@routine
def _blur_tile(job: Job, scratch: Scratch, tile: Tile, total: Any, quotient: Any) -> int:
    line = line_of(tile, job.across.size, job.image.width // job.step, job.step, job.mode)
    list_sources(line, scratch.sources)
    size, count = job.down.size, line.stop - line.start
    before = reach_before(size, job.mode)
    counted = pointer(address_of(scratch.counted), total)
    endings = pointer(address_of(scratch.endings), total)
    beginning = pointer(address_of(scratch.beginning), total)
    runs = pointer(address_of(scratch.runs), total)
    clear(counted, count)
    for y in range(job.image.height if job.down.ends else 0):
        times = _times_counted(job.down, y, job.image.height)
        if times:
            _add_row(job, scratch.pixels, tile.image, line, y, times, counted, counted, total)

    # Blocks start at multiples of `size`, so the order of the sums does not depend on the band.
    for block in range(tile.top // size * size, tile.bottom, size):
        top, bottom = max(block, tile.top), min(block + size, tile.bottom)
        ending = counted
        for y in range(block + size - 1, top - 1, -1):
            longer = endings + (min(y, bottom) - top) * job.pitch
            _add_row(job, scratch.pixels, tile.image, line, y - before, 1, ending, longer, total)
            ending = longer
        clear(beginning, count)
        for y in range(block, bottom):
            if y > block:
                last = y - before + size - 1
                _add_row(
                    job, scratch.pixels, tile.image, line, last, 1, beginning, beginning, total
                )
            if y >= top:
                add_rows(endings + (y - top) * job.pitch, beginning, runs + line.start, count)
                _finish_row(job, scratch, tile, line, y, total, quotient)
    return 0


@inline
def _times_counted(window: Window, index: int, extent: int) -> int:
    if 0 < index < extent - 1:
        return window.others
    return 2 * window.ends if extent == 1 else window.ends


@routine
def _add_row(
    job: Job,
    pixels: Floats,
    image: int,
    line: Line,
    y: int,
    times: int,
    sums: Pointer,
    out: Pointer,
    total: Any,
) -> None:
    """Add row y of the continued image so many times to `sums`, and put the result in `out`."""
    start, count = line.left * line.step + line.start, line.stop - line.start
    read_row(job.image, image, source_index(y, job.image.height, job.mode), start, count, pixels, 0)
    for i in range(0, count, LANES):
        values = convert(load(pixels + i), total)
        store(out + i, load(sums + i) + (values if times == 1 else values * times))


@inline
def _finish_row(
    job: Job, scratch: Scratch, tile: Tile, line: Line, y: int, total: Any, quotient: Any
) -> None:
    """Sum a line of column sums along x, divide, and write the row."""
    size, step = job.across.size, job.step
    count = (tile.right - tile.left) * step
    runs = pointer(address_of(scratch.runs), total)
    windows = pointer(address_of(scratch.windows), total)
    fill_borders(line, scratch.sources, runs)
    for i in range(0, count, LANES):
        store(windows + i, load(runs + i))
    if job.across.ends:
        _add_counted_columns(job, line, runs + line.start, windows, count)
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
        store(scratch.pixels + i, convert(nearest(mean) if job.rounds else mean, float32))
    write_row(job.out, tile.image, y, tile.left * step, count, scratch.pixels, 0)


@routine
def _add_counted_columns(job: Job, line: Line, row: Pointer, windows: Pointer, count: int) -> None:
    """Add what `Job.across` leaves out. The rest of that window covers the whole row."""
    for channel in range(job.step):
        counted = 0.0
        for x in range(line.width):
            times = _times_counted(job.across, x, line.width)
            if times:  # Zero times infinity would be NaN.
                counted += row[x * job.step + channel] * times
        for i in range(channel, count, job.step):
            windows[i] += counted
