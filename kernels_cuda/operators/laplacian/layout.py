"""What the passes of the local Laplacian share: where its pyramids lie, and how levels are chosen.

Each image has a plane for each intensity, then one for the guide and one for the collapsed output.
A plane holds levels 1 to `top`, one after the other. Level 0 is never stored.
"""

from typing import NamedTuple

from kernels_cuda.device.common import clamp_unit
from kernels_cuda.device.intrinsics import unfused_product
from kernels_cuda.jit.language import Floats, device, float32, int32, step

MARGIN = 2  # Each level reaches this far beyond the image. From there on it is constant.
STACK = 8  # The intensities that the first pass takes at a time.
ROWS = 4  # A thread makes this many rows of a level, so that their loads are in flight together.
SMALL_THREADS = 256


class Table(NamedTuple):
    """The remapping, laid out for each of its readers so that like pixels share cache lines."""

    stacks: Floats  # (stacks, rows, STACK), with zeros beyond the last intensity.
    pairs: Floats  # (rows, 2): the entries for the two intensities that enclose each row's grey.
    rows: int
    last_row: float
    intensities: int


class Pyramid(NamedTuple):
    planes: Floats
    height: int  # Of the image.
    width: int
    top: int  # The number of the coarsest level.
    intensities: int  # Also the number of the guide's plane. The output's is the next.
    plane_pitch: int


class Level(NamedTuple):
    start: int  # In a plane.
    rows: int  # With margins, as is every index into a level.
    columns: int


@device
def level_of(height: int, width: int, number: int) -> Level:
    """The host calls this too."""
    start = rows = columns = int32(0)
    for each in range(1, number + 1):
        start += rows * columns
        rows = ((height - 1) >> each) + 1 + 2 * MARGIN
        columns = ((width - 1) >> each) + 1 + 2 * MARGIN
    return Level(start=start, rows=rows, columns=columns)


@device
def first_plane(pyramid: Pyramid, n: int, level: Level) -> Floats:
    """The start of a level in an image's first plane."""
    return step(pyramid.planes, n * (pyramid.intensities + 2), pyramid.plane_pitch) + level.start


@device
def in_plane(pyramid: Pyramid, sample: Floats, number: int) -> Floats:
    """The same sample, this many planes on."""
    return step(sample, number, pyramid.plane_pitch)


@device
def table_row(table: Table, grey: float) -> int:
    return int32(unfused_product(clamp_unit(grey), table.last_row))


@device
def select(pyramid: Pyramid, guide: float) -> tuple[int, float]:
    """The lower of the two intensities that enclose a guide, and how far past it the guide is."""
    gaps = float32(pyramid.intensities - 1)
    below = min(int32(clamp_unit(guide) * gaps), pyramid.intensities - 2)
    return below, guide * gaps - float32(below)
