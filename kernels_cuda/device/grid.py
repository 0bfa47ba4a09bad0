"""What the bilateral filter and guided upsampling share: a grid's blur along x and y.

A thread owns one number of one column of nodes, so a warp reads adjacent memory. It blurs along x
as it loads, and slides down a tile of rows with the window of the y blur in registers.
"""

from typing import Any, NamedTuple

from kernels_cuda.device.intrinsics import divide, dot
from kernels_cuda.jit.compiling import Block, Kernel, thread_position, tiles
from kernels_cuda.jit.language import Vector, device, step, unrolled
from kernels_cuda.runtime.plans import Plan
from kernels_cuda.runtime.views import View

THREADS = 128
_TILE_ROWS = 16  # The rows before a tile's first result are wasted, so it should be much taller.


class Grid(NamedTuple):
    """The shape of one image's grid."""

    rows: int
    planes: int  # Each row of nodes may be stored as several lines, such as one for each bin.
    columns: int
    numbers: int  # At each place on a line.


def blur(plan: Plan, kernel: Kernel, source: View, taps: int) -> View:
    """Blur (images, *Grid) with a kernel that calls `blur_nodes`. This uses up the margin."""
    images, rows, planes, columns, numbers = source.shape
    grid = Grid(rows=rows - taps + 1, planes=planes, columns=columns - taps + 1, numbers=numbers)
    out = plan.scratch((images, *grid), source.dtype)
    length = planes * grid.columns * numbers
    plan.cover(kernel, (length, tiles(grid.rows, _TILE_ROWS), images), source, out, grid, length)
    return out


@device
def blur_nodes(first: Block, source: Any, out: Any, grid: Grid, length: int, taps: Vector) -> None:
    """`grid` is the shape of the result, and `length` counts the numbers in one of its rows."""
    number, tile, n = thread_position(first)
    if number >= length:
        return
    margins = len(taps) - 1
    plane, skipped = divide(number, grid.columns * grid.numbers)[0], margins * grid.numbers
    source, source_length = source + (number + plane * skipped), length + grid.planes * skipped
    top, window = tile * _TILE_ROWS, taps
    for row in range(top, min(top + _TILE_ROWS, grid.rows) + margins):
        line, across = step(source, n * (grid.rows + margins) + row, source_length), taps
        for tap in unrolled(len(taps)):
            across = _shifted(across, line[tap * grid.numbers])
        window = _shifted(window, dot(across, taps))
        if row - margins >= top:
            step(out, n * grid.rows + row - margins, length)[number] = dot(window, taps)


@device
def _shifted(window: Vector, value: float) -> Vector:
    return window[1:] + (value,)  # noqa: RUF005  Numba cannot compile a starred tuple.
