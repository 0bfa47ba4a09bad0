"""How the rows and columns of a batch are shared among threads."""

from typing import NamedTuple

import numpy as np

# Strips start at multiples of this: a whole number of vectors, and of cache lines of floats.
STRIP_ALIGNMENT = 16
_NARROWEST_SHARE = 256  # Columns. Narrower runs of memory defeat the hardware's prefetching.
_SMALLEST_SHARE = 32768  # Pixels. Less is done before another thread has woken up.


class Stage(NamedTuple):
    """One pass over each image. All threads finish a stage before any starts the next."""

    rows: int
    columns: int
    strip: int  # The most columns in a tile; a multiple of STRIP_ALIGNMENT, or all of them.
    band: int = 1  # Below this many rows, a thread would repeat too much work at its edges.
    pixels_per_item: int = 1  # How much work one row of one column is.


class Share(NamedTuple):
    """One thread's part of a stage."""

    start: int  # Start and stop count through the rows of all the images.
    stop: int
    rows: int  # Of one image.
    left: int
    right: int
    strip: int


class Tile(NamedTuple):
    """What one call of a kernel computes."""

    stage: int
    image: int
    top: int
    bottom: int
    left: int
    right: int


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def strip_width(columns: int, most: int) -> int:
    """The width of the fewest equal strips that are no wider than about `most`."""
    return round_up(-(-columns // -(-columns // most)), STRIP_ALIGNMENT)


def useful_threads(stage: Stage, images: int) -> int:
    return max(1, images * stage.rows * stage.columns * stage.pixels_per_item // _SMALLEST_SHARE)


def share_out(stages: tuple[Stage, ...], images: int, threads: int) -> np.ndarray:
    """Each thread's share of each stage: (stages, threads, fields of a Share)."""
    shares = np.zeros((len(stages), threads, len(Share._fields)), np.int64)
    for stage, table in zip(stages, shares, strict=True):
        workers = min(threads, useful_threads(stage, images))
        rows = images * stage.rows
        across = _shares_across(stage, rows, workers)
        down = workers // across
        edges = [round_up(stage.columns * i // across, STRIP_ALIGNMENT) for i in range(across)]
        edges.append(stage.columns)
        for worker in range(workers):
            band, column = divmod(worker, across)
            left, right = edges[column : column + 2]
            strip = min(stage.strip, strip_width(right - left, stage.strip))
            start, stop = rows * band // down, rows * (band + 1) // down
            table[worker] = Share(start, stop, stage.rows, left, right, strip)
    return shares


def _shares_across(stage: Stage, rows: int, workers: int) -> int:
    """Whole rows suit memory best, so threads go side by side only if bands would be too thin."""
    most = stage.columns // _NARROWEST_SHARE if stage.strip % STRIP_ALIGNMENT == 0 else 1
    across = 1
    for candidate in range(2, min(workers, most) + 1):
        if workers % candidate == 0 and rows * across < stage.band * workers:
            across = candidate
    return across
