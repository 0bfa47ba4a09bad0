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
    # Threads share these three.
    band_sums: Doubles  # A system for each band of each image.
    priors: Doubles  # A map for each image.
    grid: Doubles  # Every row of nodes, blurred along the bins and x.
    # One row of pixels.
    source: Floats
    target: Floats
    weights: Floats
    pixels: Doubles  # Each pixel's p.
    factors: Doubles  # A plane for each column of a system.
    nodes: Ints  # Where each pixel's node starts in the histogram.
    offsets: Ints  # Where each pixel's system is in the histogram.
    # Rows of nodes.
    histogram: Doubles  # RADIUS empty bins lie between each node and the next, and at both ends.
    blurred: Doubles  # Blurred along the bins. Later it holds a vector of finished systems.
    ring: Doubles  # The last TAPS rows, blurred along the bins and x.
    # One vector of systems.
    solutions: Doubles
    coefficients: Floats
