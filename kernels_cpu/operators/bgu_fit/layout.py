"""Where the fit of guided upsampling keeps things.

Each bin of each node holds a *system* of normal equations, in float64: the reference's `moments`.
It is stored as columns of four. With p = (red, green, blue, 1), a pixel of weight w adds

    p * w * red, p * w * green, p * w * blue, p * w  |  p * w * target, for each output
                  the Gram matrix                    |       the right-hand sides

so a splat is one short vector addition for each column. The numbers that p is multiplied by are
the pixel's *factors*. A grey source counts as (grey, 0, 0), so that it needs no kernel of its own.
"""

from typing import NamedTuple

from kernels_cpu.rows.pixels import Image
from kernels_cpu.runtime.records import Double
from kernels_cpu.simd import Doubles, Floats, Ints

RADIUS = 3  # Of the blur, in nodes.
TAPS = 2 * RADIUS + 1


class Job(NamedTuple):
    source: Image
    target: Image
    weights: Image  # The source again if there are no weights.
    maps: Floats
    weighted: bool
    regularization: Double
    rows: int  # Of nodes.
    columns: int
    depth: int  # The bins of a node.
    outputs: int
    cell: int
    bands: int  # In which an image is summed for the global prior. The identity prior has none.
    band_rows: int
    whole_grid: bool  # Whether `Scratch.grid` is used in place of `Scratch.ring`.
    system_size: int  # In doubles.
    grid_pitch: int  # From row to row of the ring or the grid.
    pitch: int  # From plane to plane of pixels.


class Scratch(NamedTuple):
    """`pitch` is the padded width of a strip's `cells`, which include RADIUS more on each side.

    `grid_pitch` is (nodes, depth, system_size) and then padding.
    """

    # Threads share these three.
    band_sums: Doubles  # (images, bands, system_size)
    priors: Doubles  # (images, outputs, 4): a map for each image.
    grid: Doubles  # (images, rows + 2 × RADIUS, grid_pitch), blurred along x; or none.
    # One row of pixels.
    source: Floats  # (4 channels, pitch)
    target: Floats  # (channels, pitch)
    weights: Floats  # (pitch)
    pixels: Doubles  # (pitch, 4): each pixel's p.
    factors: Doubles  # (4 + outputs, pitch): a plane for each column of a system.
    nodes: Ints  # (pitch): where each pixel's node starts in the histogram.
    offsets: Ints  # (pitch): where each pixel's system is in the histogram.
    # Rows of nodes.
    histogram: Doubles  # (cells, depth, system_size)
    ring: Doubles  # (TAPS, grid_pitch): the last rows, blurred along x; or none.
    filled: Ints  # (2, TAPS): where the bins of those rows that hold any pixels start and stop.
    node: Doubles  # (RADIUS + depth + RADIUS, system_size): one node, blurred along y too.
    blurred: Doubles  # (LANES, depth, system_size): some nodes, blurred along the bins too.
    # One vector of systems.
    solutions: Doubles  # (outputs, 4, LANES)
    coefficients: Floats  # (LANES, 4): one output's maps, on their way out.
