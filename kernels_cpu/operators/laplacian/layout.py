"""Where the local Laplacian filter keeps things: its records, its rings and its stored levels.

A *level* is one size of the pyramid, and level 0 is the pixels. An *intensity* is one of the
intensity levels around which the image is remapped. A row of a level is a plane of greys, which
are the reference's `guides`, followed by one remapped plane for each intensity. Collapsing a row
replaces its greys by the reference's `output`.

    level 0      ring of 6 rows   colours, greys, and where each pixel's stack is in the table
    level 1      ring of 4 rows   greys, and on the way up the remapped planes too
    level 2...   stored whole     greys and remapped planes

Level 0 needs no remapped planes. A pixel's *stack*, which is its remapped value for every
intensity, is simply a row of the table.

The reference remaps to `slope * grey` plus a term from the table. The first term would collapse to
itself, so planes and outputs hold only the second, and `recolour` adds the first at the end.
"""

from typing import NamedTuple

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.rows.pixels import Image
from kernels_cpu.runtime.plans import FLOATS_PER_LINE
from kernels_cpu.runtime.tiles import round_up
from kernels_cpu.simd import Floats, Ints

FIRST_STORED = 2  # The finest level that is kept whole.
PIXEL_RING, HALF_RING = 6, 4  # The rows of levels 0 and 1 that are kept.
GROUP = 8  # Intensities that are remapped together, in the lanes of one short vector.
QUAD = 4  # Intensities that are moved from stacks to planes together.
GREYS = -1  # The number of the plane that comes before those of the intensities.

# The image's edge is repeated without end, so each level reaches beyond the image until it is
# constant. On the top and the left, nothing changes beyond row and column -MARGIN.
MARGIN = 2
APRON = 4  # Copies of the edge on each side of a stored row, for the next level's taps.


class Job(NamedTuple):
    image: Image
    out: Image
    top: int  # Where the pixels that are to be written start.
    left: int
    stacks: Floats  # The table, as (groups of intensities, rows, GROUP).
    # For each row of the table, its value between the two intensities around a pixel's own grey,
    # as an intercept and a slope in that grey.
    lines: Floats
    table_rows: int
    gaps: int  # Between intensities: one less than their number.
    levels: int
    planes: int  # In a row of level 1 or above.
    pyramid_size: int  # The floats in one image's stored levels.
    pitch: int  # From plane to plane of level 0.
    half_pitch: int  # From plane to plane of level 1.
    roll_off: bool
    slope: float
    epsilon: float


class Scratch(NamedTuple):
    """`pitch` is a strip and two blocks of margin, padded. `half_pitch` is half of both, padded."""

    # (images, pyramid_size), and two spare blocks: the stored levels, which threads share. Each is
    # (rows, planes, `Level.pitch`).
    pyramids: Floats
    colour_ring: Floats  # (PIXEL_RING, channels, pitch)
    grey_ring: Floats  # (PIXEL_RING, pitch)
    offset_ring: Ints  # (PIXEL_RING, pitch)
    half_ring: Floats  # (HALF_RING, planes, half_pitch)
    # (groups of intensities, strip / 4, GROUP): what the rows of level 1 so far give to the next
    # row of level 2. It needs no padding, as strip / 4 is a whole number of vectors.
    carried_stacks: Floats
    made_stacks: Floats  # (2, LANES, GROUP): stacks on their way into planes.
    line: Floats  # (pitch): a row that has been downsampled along y, but not yet along x.
    zeros: Floats  # (half_pitch): stands for the level above the last.
    spans: Ints  # (blocks in a pitch, 2): the lowest and highest gap that each block needs.
    outputs: Floats  # (2, pitch): a pair of collapsed rows.


class Row(NamedTuple):
    """Part of a row of one level."""

    greys: Floats
    pitch: int  # From plane to plane, or 0 if there are only greys.


class Level(NamedTuple):
    """The shape of a stored level. From its last row and column on, it is constant."""

    start: int  # The samples in one plane of all the finer stored levels.
    pitch: int
    last_row: int
    last_column: int


@routine
def level_shape(height: int, width: int, level: int) -> Level:
    start, last_row, last_column, pitch = 0, height - 1, width - 1, 0
    for finer in range(level):
        if finer >= FIRST_STORED:
            start += (MARGIN + last_row + 1) * pitch
        last_row, last_column = last_row // 2 + 1, last_column // 2 + 1
        # A row starts with a cache line that ends in the left apron, so its samples are aligned.
        lines = 1 - (-(MARGIN + last_column + 1 + APRON) // FLOATS_PER_LINE)
        pitch = lines * FLOATS_PER_LINE
    return Level(start=start, pitch=pitch, last_row=last_row, last_column=last_column)


def count_planes(intensities: int) -> int:
    return 1 + round_up(intensities, QUAD)


def pyramid_floats(height: int, width: int, levels: int, intensities: int) -> int:
    """The floats in the stored levels of one image, with their margins and padding."""
    samples: int = level_shape.py_func(height, width, levels).start
    return samples * count_planes(intensities)


@routine
def stored_row(job: Job, scratch: Scratch, image: int, level: int, y: int, x: int) -> Row:
    """Row y of a stored level, from column x on. Rows beyond the level repeat its edge."""
    shape = level_shape(job.image.height, job.image.width, level)
    rows_above = MARGIN + min(max(y, -MARGIN), shape.last_row)
    start = image * job.pyramid_size + (shape.start + rows_above * shape.pitch) * job.planes
    return Row(greys=scratch.pyramids + start + FLOATS_PER_LINE + MARGIN + x, pitch=shape.pitch)


@inline
def half_row(job: Job, scratch: Scratch, y: int) -> Row:
    """Row y of level 1, which has half the image's size."""
    start = y % HALF_RING * job.planes * job.half_pitch
    return Row(greys=scratch.half_ring + start, pitch=job.half_pitch)


@inline
def colour_row(job: Job, scratch: Scratch, y: int) -> Floats:
    return scratch.colour_ring + y % PIXEL_RING * job.image.channels * job.pitch


@inline
def grey_row(job: Job, scratch: Scratch, y: int) -> Floats:
    return scratch.grey_ring + y % PIXEL_RING * job.pitch


@inline
def offset_row(job: Job, scratch: Scratch, y: int) -> Ints:
    return scratch.offset_ring + y % PIXEL_RING * job.pitch


@inline
def plane(row: Row, intensity: int) -> Floats:
    return row.greys + (intensity - GREYS) * row.pitch
