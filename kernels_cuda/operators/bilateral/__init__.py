"""The bilateral grid, in two launches: `splat.py`, and then `slice.py`.

A grid holds one channel or three, so other images go through in such groups, and alpha on its own.
"""

import math

import numpy as np

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.grid import Grid
from kernels_cuda.device.pixels import channel_groups, select
from kernels_cuda.jit.compiling import fixed, tiles
from kernels_cuda.operators.bilateral.layout import MARGIN, Bins
from kernels_cuda.operators.bilateral.slice import blur_and_slice
from kernels_cuda.operators.bilateral.splat import pieces_in_cell, splat
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.backend import Call
from refimpl.bilateral import Bilateral


def run(settings: Bilateral, call: Call[DeviceArray]) -> int:
    return plans.run(plan_bilateral, settings, call)


def plan_bilateral(plan: plans.Plan, settings: Bilateral, call: Call[View]) -> None:
    images, height, width, _ = call.image.array.shape
    cell, per_unit = settings.cell, float(np.float32(1 / settings.sigma_color))
    rows, columns = (tiles(extent, cell) + 1 + 2 * MARGIN for extent in (height, width))
    guide, depth = call.companion or call.image, int(per_unit) + 2
    fix = "use a larger sigma_spatial or sigma_color, or pass a Dask array to work in tiles"

    groups = zip(channel_groups(call.image), channel_groups(call.out), strict=True)
    for (first, image), (_, out) in groups:
        lanes = image.array.shape[3] + 1
        bins = Bins(cell=cell, depth=depth, per_unit=per_unit, lanes=fixed(lanes))
        shape = Grid(rows=rows, planes=depth, columns=columns, numbers=lanes)
        # Besides the pieces, there may be their sums and a blurred copy of those.
        pieces = pieces_in_cell(height, width, cell)
        working = 4 * math.prod(shape) * (pieces + 1 + (pieces > 1))
        is_self_guided = call.companion is None and first == 0
        for part in plan.batches(images, working, "the grid", fix):
            edges = select(guide, part)
            nodes = splat(plan, None if is_self_guided else select(image, part), edges, bins, shape)
            blur_and_slice(plan, nodes, edges, select(out, part), bins)
