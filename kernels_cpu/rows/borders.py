"""Continuing an image past its border."""

from typing import NamedTuple

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.runtime.tiles import Tile
from kernels_cpu.simd import Ints, Pointer

NEAREST, REFLECT, MIRROR, VALID = range(4)
MODES = {"nearest": NEAREST, "reflect": REFLECT, "mirror": MIRROR, "valid": VALID}


class Run(NamedTuple):
    """Rows or columns of the image that stand for some of the continued image."""

    start: int
    length: int
    repeats: int  # How many times each of them occurs there.


class Line(NamedTuple):
    """The part of a continued row that a tile's windows cover, as a flat run of elements."""

    left: int  # Its first column, which may lie outside the image.
    start: int  # Its elements from `start` to `stop` lie inside the image.
    stop: int
    length: int
    width: int  # Of the image.
    step: int  # From one pixel to the next.
    mode: int


@routine
def source_index(index: int, extent: int, mode: int) -> int:
    """The row or column inside the image that stands for `index`."""
    if 0 <= index < extent:
        return index
    if mode == REFLECT:
        index %= 2 * extent
        return min(index, 2 * extent - 1 - index)
    if mode == MIRROR and extent > 1:
        index %= 2 * extent - 2
        return min(index, 2 * extent - 2 - index)
    return 0 if index < 0 else extent - 1


@inline
def reach_before(size: int, mode: int) -> int:
    """How far before its own row or column a result's window starts."""
    return 0 if mode == VALID else size // 2


@inline
def line_of(tile: Tile, size: int, width: int, step: int, mode: int) -> Line:
    left = tile.left - reach_before(size, mode)
    columns = tile.right - tile.left + size - 1
    start, stop = max(-left, 0) * step, min(width - left, columns) * step
    return Line(
        left=left, start=start, stop=stop, length=columns * step, width=width, step=step, mode=mode
    )


@routine
def list_sources(line: Line, sources: Ints) -> None:
    """For each element of a line outside the image, note the element inside that stands for it."""
    for first, stop in ((0, line.start), (line.stop, line.length)):
        for i in range(first, stop):
            column, channel = divmod(i, line.step)
            source = source_index(line.left + column, line.width, line.mode)
            sources[i] = (source - line.left) * line.step + channel


@routine
def fill_borders(line: Line, sources: Ints, elements: Pointer) -> None:
    for first, stop in ((0, line.start), (line.stop, line.length)):
        for i in range(first, stop):
            elements[i] = elements[sources[i]]


@inline
def next_run(index: int, stop: int, extent: int, longest: int) -> Run:
    """The first run of the indices from `index` to `stop`, where the image's edge is repeated.

    All the copies of an edge make one run. So summing a cell of the grid takes time in proportion
    to its pixels inside the image, however far it reaches outside.
    """
    if index < 0:
        return Run(start=0, length=1, repeats=min(stop, 0) - index)
    if index >= extent:
        return Run(start=extent - 1, length=1, repeats=stop - index)
    return Run(start=index, length=min(stop, extent, index + longest) - index, repeats=1)
