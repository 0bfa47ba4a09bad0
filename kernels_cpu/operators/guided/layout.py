"""The guided filter's records, and where things lie in its scratch memory.

The *variables* are the guide's colours and then the image's channels, or only the channels if the
image is its own guide. The *terms* are the constant 1 and then the guide's colours. A *moment* is a
variable times a term, and a *fit* has a coefficient for each term: an offset, and then slopes.
"""

from typing import NamedTuple

from kernels_cpu.rows.pixels import Image
from kernels_cpu.runtime.records import Double
from kernels_cpu.simd import Doubles, Floats, Ints


class Job(NamedTuple):
    image: Image
    guide: Image
    out: Image
    first_channel: int  # The image's first among the variables; 0 if it is its own guide.
    variables: int
    radius: int
    size: int  # The side of a window.
    epsilon: Double
    inverse_area: Double
    blocks_down: int
    blocks_across: int
    margin: int  # The columns on each side of a block that its rows of pixels take in.
    quarter: int  # The columns in a quarter of such a row,
    length: int  # and in all four.
    pitch: int  # From line to line, in every buffer.
    fit_row: int  # From row to row of the fits.
    ring_rows: int


class Scratch(NamedTuple):
    """A line holds `length` elements, with room for each quarter to run on by a margin."""

    row: Floats  # (variables, line): pixels on their way in or out.
    sources: Ints  # (line): the column of `row` that stands for each one beyond the image.
    # The rest are folded.
    pixel_ring: Floats  # (ring_rows, variables, line)
    moments: Doubles  # (variables, terms, line) of totals. A colour omits the colours after it.
    fit_ring: Floats  # (ring_rows, channels, terms, line)
    fits: Doubles  # (channels, terms, line) of totals.
    zeros: Floats  # (channels, terms, line): the row that leaves a window that is not yet full.
    result: Floats  # (line)
