"""The local Laplacian filter: `down.py` builds the pyramids, and `up.py` collapses.

The remapping is `slope * value` plus a table's entry. Pyramids are linear, and the first term
collapses to itself, so only the entries go through them. Large levels take a launch each, each way.
All small levels share one, in which a block steps through them with barriers.
"""

import numpy as np

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.pixels import Image, describe, select
from kernels_cuda.jit.compiling import fixed, tiles
from kernels_cuda.operators.laplacian import down, up
from kernels_cuda.operators.laplacian.layout import ROWS, STACK, Level, Pyramid, Table, level_of
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.backend import Call, Pixels
from refimpl.curves import STEPS
from refimpl.laplacian import Laplacian

_SMALL_LEVEL = 4096  # Samples. One block gets through that many in about the time of a launch.
_FIRST_PASS_LEVELS = 2


def run(settings: Laplacian, call: Call[DeviceArray]) -> int:
    return plans.run(plan_laplacian, settings, call)


def plan_laplacian(plan: plans.Plan, settings: Laplacian, call: Call[View]) -> None:
    assert call.table is not None
    table, working = upload_table(plan, call.table), working_bytes(settings, call)
    fix = "use fewer intensity_levels, or pass a Dask array to work in tiles"
    for part in plan.batches(call.image.array.shape[0], working, "the pyramids", fix):
        plan_images(plan, settings, select(call.image, part), select(call.out, part), table)


def upload_table(plan: plans.Plan, table: np.ndarray) -> Table:
    rows, intensities = table.shape
    padded = np.pad(table, ((0, 0), (0, -intensities % STACK)))
    stacks = padded.reshape(rows, -1, STACK).swapaxes(0, 1)
    # `STEPS` is a power of two, so a grey's row and its intensity round down together.
    below = np.minimum(np.arange(rows) // STEPS, intensities - 2)
    pairs = np.take_along_axis(table, below[:, None] + (0, 1), axis=1)
    both = plan.table(np.concatenate([stacks, pairs], axis=None))
    return Table(
        stacks=both[: stacks.size],
        pairs=both[stacks.size :],
        rows=rows,
        last_row=rows - 1,
        intensities=intensities,
    )


def working_bytes(settings: Laplacian, call: Call[View]) -> int:
    """For one image."""
    assert call.table is not None
    return 4 * (call.table.shape[1] + 2) * _plane_pitch(settings, *call.image.array.shape[1:3])


def plan_images(
    plan: plans.Plan, settings: Laplacian, image: Pixels[View], out: Pixels[View], table: Table
) -> None:
    """Filter images whose pyramids fit in memory together."""
    (images, height, width, _), intensities = image.array.shape, table.intensities
    plane_pitch = _plane_pitch(settings, height, width)
    pyramid = Pyramid(
        planes=plan.scratch((images, intensities + 2, plane_pitch)),
        height=height,
        width=width,
        top=settings.pyramid_levels - 1,
        intensities=intensities,
        plane_pitch=plane_pitch,
    )
    if pyramid.top:
        _build(plan, table, pyramid, describe(image._replace(fault=0), up.PAIR), images)
        _collapse(plan, pyramid, images)
    look = up.Look(
        table=table,
        slope=settings.slope,
        epsilon=settings.epsilon,
        clip=fixed(settings.clip),
        roll_off=fixed(settings.roll_off),
    )
    views = describe(image, up.PAIR), describe(out, up.PAIR)
    items = tiles(width, up.PAIR), tiles(height, ROWS), images
    plan.cover(
        up.recolour, items, *views, pyramid, _level(pyramid, 1), fixed(pyramid.top > 0), look
    )


def _plane_pitch(settings: Laplacian, height: int, width: int) -> int:
    top = settings.pyramid_levels - 1
    return int(level_of.py_func(height, width, top and max(top, _FIRST_PASS_LEVELS) + 1).start)


def _level(pyramid: Pyramid, number: int) -> Level:
    level: Level = level_of.py_func(pyramid.height, pyramid.width, number)
    return level


def _first_small(pyramid: Pyramid) -> int:
    """The number of the finest small level, or one more than the top's."""
    levels = [_level(pyramid, number) for number in range(1, pyramid.top + 1)]
    return 1 + sum(level.rows * level.columns > _SMALL_LEVEL for level in levels)


def _build(plan: plans.Plan, table: Table, pyramid: Pyramid, image: Image, images: int) -> None:
    one, two, stacks = _level(pyramid, 1), _level(pyramid, 2), tiles(pyramid.intensities, STACK)
    across = tiles(two.columns, down.STRIPS * down.STRIP_WIDTH)
    blocks = across, tiles(two.rows, down.STRIP_HEIGHT), images * stacks
    plan.launch(down.remap_and_downsample, blocks, image, table, pyramid, one, two, stacks)

    first_small = max(_first_small(pyramid), _FIRST_PASS_LEVELS + 1)
    sources = images * (pyramid.intensities + 1)
    for number in range(_FIRST_PASS_LEVELS + 1, first_small):
        fine, coarse = _level(pyramid, number - 1), _level(pyramid, number)
        items = coarse.columns, tiles(coarse.rows, ROWS), sources
        plan.cover(down.downsample, items, pyramid, fine, coarse)
    if first_small <= pyramid.top:
        plan.launch(down.downsample_small, (1, 1, sources), pyramid, first_small)


def _collapse(plan: plans.Plan, pyramid: Pyramid, images: int) -> None:
    first_small = _first_small(pyramid)
    if first_small <= pyramid.top:
        plan.launch(up.collapse_small, (1, 1, images), pyramid, first_small)
    for number in reversed(range(1, first_small)):
        fine, coarse = _level(pyramid, number), _level(pyramid, number + 1)
        items = fine.columns, tiles(fine.rows, ROWS), images
        plan.cover(up.collapse, items, pyramid, fine, coarse, fixed(number == pyramid.top))
