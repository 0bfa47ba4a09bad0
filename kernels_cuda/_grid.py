"""What the bilateral filter and guided upsampling share: the blur of a grid along x and y.

A thread owns one number of one column of nodes, so a warp reads adjacent memory. It blurs along x
as it loads, and slides down a tile of rows with the window of the y blur in registers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from kernels_cuda._arrays import DeviceArray, empty
from kernels_cuda._intrinsics import dot
from kernels_cuda._launch import Block, Vector, kernel, thread_position, tiles
from kernels_cuda._toolkit import device

_TILE_ROWS = 16  # The rows before a tile's first result are wasted, so it should be much taller.


class Grid(NamedTuple):
    """The shape of one image's grid."""

    rows: int
    columns: int
    node: int  # How many numbers or vectors lie at each (row, column).


def blurrer(taps: Vector, pointer: Any) -> Callable[[DeviceArray], DeviceArray]:
    """A function that blurs (N, rows, columns, node) and drops the margin that this uses up."""
    count, margins = len(taps), len(taps) - 1

    @device
    def blur_x(source: Any, start: int, node: int) -> float:
        window = taps
        for tap in range(count):
            window = window[1:] + (source[start + tap * node],)  # noqa: RUF005  No * in Numba.
        return dot(window, taps)

    @kernel(128)
    def blur(first: Block, source: pointer, out: pointer, grid: Grid) -> None:
        number, tile, n = thread_position(first)
        length, source_length = grid.columns * grid.node, (grid.columns + margins) * grid.node
        if number >= length:
            return
        top, window = tile * _TILE_ROWS, taps
        for row in range(top, min(top + _TILE_ROWS, grid.rows) + margins):
            start = (n * (grid.rows + margins) + row) * source_length + number
            window = window[1:] + (blur_x(source, start, grid.node),)  # noqa: RUF005
            if row - margins >= top:
                out[(n * grid.rows + row - margins) * length + number] = dot(window, taps)

    def blur_grid(source: DeviceArray) -> DeviceArray:
        images, rows, columns, node = source.shape
        grid = Grid(rows - margins, columns - margins, node)
        out = empty(source.stream, (images, *grid), source.dtype)
        items = (grid.columns * node, tiles(grid.rows, _TILE_ROWS), images)
        blur.cover(source.stream, items, source, out, grid)
        return out

    blur.name += f"[{count} taps]"
    return blur_grid
