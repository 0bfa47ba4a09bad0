"""How the rows and columns of a batch are cut up for threads.

A call has one or more stages. Each stage is cut into shares, which are bands of rows unless those
would be too thin. The thread that claims a share walks through it in strips of columns, which are
narrow enough for the kernel's rows to stay in cache. One strip of one image is a tile.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

# Strips start at multiples of this: a whole number of vectors, and of cache lines of floats.
STRIP_ALIGNMENT = 16
_NARROWEST_SHARE = 256  # Columns. Narrower runs of memory defeat the hardware's prefetching.
_SMALLEST_SHARE = 32768  # Pixels. Fewer would be finished before another thread had woken up.
# With several shares for each thread, a quick thread can take over some of a slow one's work. Each
# cut repeats some work, so these spare shares must be several times as tall as `Stage.band`.
_MOST_SHARES_PER_THREAD = 4
_BANDS_IN_A_SPARE_SHARE = 8
# Python notices Ctrl-C only between rounds, and a round ends only with a share. Both limits are in
# pixels of work, each of which takes a few nanoseconds.
_LARGEST_SHARE = 2**23
_LONGEST_ROUND = 2**24  # For each thread.


class Stage(NamedTuple):
    """One pass over each image. A stage is finished before any of the next is begun."""

    rows: int
    columns: int
    strip: int  # The most columns in a tile; a multiple of STRIP_ALIGNMENT, or all of them.
    band: int = 1  # The rows of the thinnest band that does not repeat too much work at its edges.
    pixels_per_item: int = 1  # How much work one row of one column is, within a factor of five.
    most_threads: int = 2**31  # For kernels whose scratch is too large for every thread to have.


class Share(NamedTuple):
    """The part of a stage that a thread claims at once."""

    stage: int
    after: int  # How many shares the earlier stages have. This one waits for them.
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
    work = images * stage.rows * stage.columns * stage.pixels_per_item
    return max(1, min(work // _SMALLEST_SHARE, stage.most_threads))


def share_out(stages: tuple[Stage, ...], images: int, threads: int) -> np.ndarray:
    """Every share, in the order in which they are to be claimed: (shares, fields of a Share)."""
    shares: list[Share] = []
    for number, stage in enumerate(stages):
        after, rows = len(shares), images * stage.rows
        useful = useful_threads(stage, images)
        workers = min(threads, useful)
        across = _shares_across(stage, rows, workers)
        down = workers // across
        if workers > 1:
            spare = min(rows // (down * _BANDS_IN_A_SPARE_SHARE * stage.band), useful // workers)
            down *= min(max(spare, 1), _MOST_SHARES_PER_THREAD)
        cuts_y = sorted({rows * i // down for i in range(down + 1)})
        cuts_x = [round_up(stage.columns * i // across, STRIP_ALIGNMENT) for i in range(across)]
        whole = [
            Share(
                stage=number,
                after=after,
                start=start,
                stop=stop,
                rows=stage.rows,
                left=left,
                right=right,
                strip=min(stage.strip, strip_width(right - left, stage.strip)),
            )
            for start, stop in pairwise(cuts_y)
            for left, right in pairwise([*cuts_x, stage.columns])
        ]
        shares += [piece for share in whole for piece in _pieces(share, stage)]
    return np.array(shares, np.int64).reshape(-1, len(Share._fields))


def in_rounds(stages: tuple[Stage, ...], shares: np.ndarray, threads: int) -> list[tuple[int, int]]:
    """The first and the stop of each run of shares, between which a call returns to Python.

    A run has the same number of shares for each thread, or some would sit out its last turn.
    """
    cuts, work = [0], 0
    for index, share in enumerate(map(Share._make, shares.tolist())):
        if work >= threads * _LONGEST_ROUND and (index - cuts[-1]) % threads == 0:
            cuts, work = [*cuts, index], 0
        work += _work(share, stages[share.stage])
    return list(pairwise([*cuts, len(shares)]))


def _work(share: Share, stage: Stage) -> int:
    return (share.stop - share.start) * (share.right - share.left) * stage.pixels_per_item


def _pieces(share: Share, stage: Stage) -> list[Share]:
    """Halve a share until no piece takes long: into bands if they stay tall, else into strips."""
    rows, strips = share.stop - share.start, -(-(share.right - share.left) // share.strip)
    is_tall = rows >= 2 * _BANDS_IN_A_SPARE_SHARE * stage.band
    if _work(share, stage) <= _LARGEST_SHARE or (strips == 1 and rows < 2 * stage.band):
        return [share]
    if is_tall or strips == 1:
        middle = share.start + rows // 2
        halves = share._replace(stop=middle), share._replace(start=middle)
    else:
        middle = share.left + strips // 2 * share.strip
        halves = share._replace(right=middle), share._replace(left=middle)
    return [piece for half in halves for piece in _pieces(half, stage)]


def _shares_across(stage: Stage, rows: int, workers: int) -> int:
    """Whole rows suit memory best, so threads go side by side only if bands would be too thin."""
    most = stage.columns // _NARROWEST_SHARE if stage.strip % STRIP_ALIGNMENT == 0 else 1
    across = 1
    for candidate in range(2, min(workers, most) + 1):
        if workers % candidate == 0 and rows * across < stage.band * workers:
            across = candidate
    return across
