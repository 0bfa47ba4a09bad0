"""The differentiable slice: the plans of its two passes.

Each first repacks the grid, as `layout.py` does. `pixels.py` has the kernels with
a thread for each pixel, and `grid.py` those of the grid's gradient.
"""

import math
from collections.abc import Iterator

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.jit.compiling import fixed
from kernels_cuda.operators.slice_apply.grid import gather, upload_cuts
from kernels_cuda.operators.slice_apply.layout import (
    cover_pixels,
    describe_pixels,
    describe_scene,
    packing_of,
    repack,
)
from kernels_cuda.operators.slice_apply.pixels import Wanted, apply, differentiate
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.slice_apply_backend import CORNERS, GROUP, Gradients, Inputs, cut_into_patches


def forward(alignment: str, inputs: Inputs[DeviceArray], out: DeviceArray) -> None:
    plans.run_on_arrays(out.stream, plan_forward, alignment, out, *inputs)


def backward(
    alignment: str,
    inputs: Inputs[DeviceArray],
    upstream: DeviceArray,
    gradients: Gradients[DeviceArray],
) -> None:
    plans.run_on_arrays(upstream.stream, plan_backward, alignment, upstream, *inputs, *gradients)


def plan_forward(
    plan: plans.Plan, alignment: str, out: View, grid: View, image: View, guide: View | None
) -> None:
    inputs = Inputs(grid=grid, image=image, guide=guide)
    for part in _parts(plan, inputs, math.prod(grid.shape[3:])):
        scene = describe_scene(alignment, inputs, part)
        nodes = repack(plan, scene, grid[part])
        together = fixed(GROUP if image.shape[3] == out.shape[3] == GROUP else 1)
        cover_pixels(plan, apply, image[part], scene, nodes, describe_pixels(out[part]), together)


def plan_backward(
    plan: plans.Plan,
    alignment: str,
    upstream: View,
    grid: View,
    image: View,
    guide: View | None,
    of_grid: View | None,
    of_image: View | None,
    of_guide: View | None,
) -> None:
    inputs = Inputs(grid=grid, image=image, guide=guide)
    (height, width), (rows, columns) = image.shape[1:3], grid.shape[3:]
    down, across = cut_into_patches(alignment, height, width, rows, columns)
    cuts = upload_cuts(plan, down), upload_cuts(plan, across)
    corners = CORNERS * len(down.nodes) * len(across.nodes)
    for part in _parts(plan, inputs, rows * columns + corners):
        scene, incoming = describe_scene(alignment, inputs, part), describe_pixels(upstream[part])
        if of_image or of_guide:
            wanted = Wanted(
                of_image=describe_pixels((of_image or image)[part]),
                of_guide=describe_pixels((of_guide or image)[part]),
                wants_image=fixed(of_image is not None),
                wants_guide=fixed(of_guide is not None),
            )
            nodes = repack(plan, scene, grid[part])
            cover_pixels(plan, differentiate, image[part], scene, nodes, incoming, wanted)
        if of_grid:
            gather(plan, scene, incoming, cuts, (down.longest, across.longest), of_grid[part])


def _parts(plan: plans.Plan, inputs: Inputs[View], nodes_each: int) -> Iterator[slice]:
    """The parts of a batch, if each image needs scratch memory for this many packed nodes."""
    size = 4 * nodes_each * packing_of(inputs).node_size
    fix = "give it fewer nodes or channels"
    return plan.batches(inputs.image.shape[0], size, "slicing this grid", fix)
