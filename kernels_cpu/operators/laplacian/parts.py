"""Cutting a local Laplacian's job into parts, so that its memory stays in proportion.

A large batch goes a few images at a time. The levels of a thin image are mostly margin and padding,
so a long one goes in pieces. They overlap by the filter's reach, and so give the same result.
"""

from functools import lru_cache
from typing import NamedTuple

from kernels_cpu.operators.laplacian.layout import pyramid_floats
from kernels_cpu.runtime.tiles import STRIP_ALIGNMENT

THIN = 64  # Pixels along the short side.
_PYRAMID_FLOATS_AT_ONCE = 2**22
_SHORTEST_PIECE = 2**15  # Pixels along the long side.
_REACH = 3  # In samples of the coarsest level.
_SAMPLES_IN_A_PIECE = 64  # Of the coarsest level. The overlap then adds about a tenth.


class Part(NamedTuple):
    """The images, rows and columns that are read, and the rectangle of those that is written."""

    read: tuple[slice, slice, slice]
    top: int
    rows: int
    left: int
    columns: int


@lru_cache(maxsize=64)
def cut_into_parts(size: tuple[int, ...], levels: int, intensities: int) -> list[Part]:
    images, height, width = size
    floats = pyramid_floats(height, width, levels, intensities)
    at_once = max(_PYRAMID_FLOATS_AT_ONCE // max(floats, 1), 1)
    return [
        Part(
            read=(slice(first, first + at_once), down, across),
            top=top,
            rows=rows,
            left=left,
            columns=columns,
        )
        for first in range(0, images, at_once)
        for down, top, rows in _pieces(height, width, levels)
        for across, left, columns in _pieces(width, height, levels)
    ]


def _pieces(length: int, breadth: int, levels: int) -> list[tuple[slice, int, int]]:
    """Along one axis: what each piece reads, how much of that it skips, and how much it writes."""
    spacing = max(2 ** (levels - 1), STRIP_ALIGNMENT)  # Pieces start on the coarsest samples.
    size = max(_SHORTEST_PIECE, _SAMPLES_IN_A_PIECE * spacing) if breadth < THIN else length
    pieces = []
    for start in range(0, length, size):
        first, stop = max(start - _REACH * spacing, 0), min(start + size, length)
        pieces.append((slice(first, stop + _REACH * spacing), start - first, stop - start))
    return pieces
