"""Continuing an image past its border."""

from typing import NamedTuple

from kernels_cpu.compiling import inline, routine

NEAREST, REFLECT, MIRROR, VALID = range(4)
MODES = {"nearest": NEAREST, "reflect": REFLECT, "mirror": MIRROR, "valid": VALID}


class Run(NamedTuple):
    """Rows or columns of the image that stand for some of the continued image."""

    start: int
    length: int
    repeats: int  # How many times each of them occurs there.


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
