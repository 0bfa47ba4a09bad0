"""The colour bilateral filter: a thread for each pixel, with its sums in registers.

For the exact filter, a block brings its pixels' neighbourhood into shared memory. Usual radii fit
at once, and larger ones come in patches. For the constant-time form, `splat.py` first
lists each cell's bins, for a slab of rows at a time so that they take little memory. Neighbouring
threads then read the same bins, which the cache serves.

The sums are of differences from the pixel's own value, so a flat area stays exactly flat.
"""

import math
from typing import NamedTuple

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.common import FINITE, HALF, ONE, ZERO
from kernels_cuda.device.intrinsics import (
    WARP,
    divide,
    exp2,
    inverse_square_root,
    larger,
    log2,
    registers,
    shared_floats,
)
from kernels_cuda.device.pixels import from_unit, load, locate, select, store
from kernels_cuda.device.samples import NOTHING, describe_any, read, read_checked, read_weight
from kernels_cuda.jit.compiling import Block, block_position, fixed, kernel, thread_index, tiles
from kernels_cuda.jit.language import Floats, device, float32, int32, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.color_bilateral.layout import (
    COLOUR,
    LARGEST_GROUP,
    Grid,
    Job,
    cell_index,
    read_terms,
)
from kernels_cuda.operators.color_bilateral.splat import shared_bytes, splat
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.backend import BackendUnavailableError, Call, Fault, Pixels
from refimpl.color_bilateral import MOST_BINS, REACH, ColorBilateral

MAX_COLOURS = 100  # The sums of a cell's bins must fit in shared memory.
_ACROSS, _DOWN = WARP, 8
_PATCH_BYTES = 24 * 1024  # Several blocks can then share a multiprocessor.
_SLAB_BYTES_PER_PIXEL, _SMALLEST_SLAB_BYTES = 4, 2**22
_SAFE_EXPONENT = float32(32)
# A pixel's registers: its colour, its values, the sums of their differences, and two more.
_OWN_COLOUR, _OWN_VALUES, _SUMS, _TOTAL = range(0, 4 * LARGEST_GROUP, LARGEST_GROUP)
_SHIFT, _REGISTERS = _TOTAL + 1, _TOTAL + 2  # The shift is taken off every exponent.


class _Pixel(NamedTuple):
    n: int
    y: int
    x: int
    falloff: float
    state: Floats


def run(settings: ColorBilateral, call: Call[DeviceArray]) -> int:
    return plans.run(plan_filter, settings, call)


def plan_filter(plan: plans.Plan, settings: ColorBilateral, call: Call[View]) -> None:
    images, height, width, channels = call.image.array.shape
    colours = (call.companion or call.image).array.shape[3]
    if colours > MAX_COLOURS:
        raise BackendUnavailableError(
            f"the cuda back end compares at most {MAX_COLOURS} channels, not {colours}: "
            "pass a guide with fewer, or use backend='cpu'"
        )
    groups = range(0, channels, LARGEST_GROUP)
    if not settings.cell:
        for first in groups:
            _plan_discs(
                plan, _job(settings, call, slice(0, images), first), settings.radius, images
            )
        return
    assert call.table is not None
    cell, profile = settings.cell, plan.table(call.table)
    rows, columns = tiles(height, cell), tiles(width, cell)
    places = min(MOST_BINS, min(cell, height) * min(cell, width))
    row_shape = (columns, places, _job(settings, call, slice(0, 1), 0).terms + 1)
    row_bytes = 4 * (math.prod(row_shape) + columns)
    room = max(_SLAB_BYTES_PER_PIXEL * height * width, _SMALLEST_SLAB_BYTES)
    held = min(max(room // row_bytes, 4 * REACH), rows)
    slab = rows if held == rows else held - 2 * REACH
    for part in plan.batches(images, held * row_bytes, "the bins", "pass a Dask array"):
        count = part.stop - part.start
        bins = plan.scratch((count, held, *row_shape))
        counts = plan.scratch((count, held, columns), "int32")
        for first in groups:
            job = _job(settings, call, part, first)
            for start in range(0, rows, slab):
                top = max(start - REACH, 0)
                grid = Grid(
                    bins=bins,
                    counts=counts,
                    cell=cell,
                    top=top,
                    rows=min(start + slab + REACH, rows) - top,
                    columns=columns,
                    places=places,
                    bins_per_unit=1 / (colours * settings.sigma_color),
                )
                size = shared_bytes(job.terms, colours)
                plan.launch(splat, (columns, grid.rows, count), job, grid, shared_bytes=size)
                span = start * cell, min((start + slab) * cell, height)
                items = width, span[1] - span[0], count
                plan.cover(_average_bins, items, job, grid, profile, *span)


def _job(settings: ColorBilateral, call: Call[View], part: slice, first: int) -> Job:
    """For some images of the batch, and for the group of channels from `first` on."""

    def group_of(pixels: Pixels[View]) -> Pixels[View]:
        array = select(pixels, part).array[:, :, :, first : first + LARGEST_GROUP]
        return pixels._replace(array=array, colours=min(pixels.colours, array.shape[3]))

    image, unchecked = group_of(call.image), call.image._replace(fault=Fault.NONE)
    guide = select(call.companion or unchecked, part)
    group, colours = image.array.shape[3], guide.array.shape[3]
    values = COLOUR + (colours if call.companion or colours > LARGEST_GROUP else 0)
    spatial_falloff, colour_falloff = settings.falloffs(colours)
    in_registers = colours <= LARGEST_GROUP
    return Job(
        image=describe_any(image),
        guide=describe_any(guide),
        weights=describe_any(select(call.weights or unchecked, part)),
        out=describe_any(group_of(call.out)),
        guided=fixed(call.companion is not None),
        weighted=fixed(call.weights is not None),
        colours=fixed(colours if in_registers else 0),
        group=fixed(group),
        values=fixed(values) if in_registers else values,
        terms=fixed(values + group) if in_registers else values + group,
        spatial_falloff=spatial_falloff,
        colour_falloff=colour_falloff,
    )


def _plan_discs(plan: plans.Plan, job: Job, radius: int, images: int) -> None:
    height, width, samples = job.image.height, job.image.width, _PATCH_BYTES // (4 * job.terms)
    columns = min(_ACROSS + 2 * radius, width, samples)
    rows = min(_DOWN + 2 * radius, height, samples // columns)
    size = 4 * job.terms * rows * columns
    plan.cover(
        _average_discs, (width, height, images), job, radius, rows, columns, shared_bytes=size
    )


@device
def _begin(job: Job, n: int, y: int, x: int, state: Floats) -> _Pixel:
    """Read and check a pixel, and start its sums with no neighbour."""
    weight = read_weight(job.weights, job.weighted, n, y, x)
    has_colour = job.guided or weight != ZERO  # Without one, a hole takes any neighbour.
    image, guide = locate(job.image, n, y, x), locate(job.guide, n, y, x)
    for c in unrolled(job.group):
        state[_OWN_VALUES + c] = read_checked(job.image, image, c) if weight != ZERO else ZERO
        state[_SUMS + c] = ZERO
    for c in unrolled(job.colours):
        own = read_checked(job.guide, guide, c) if job.guided else state[_OWN_VALUES + c]
        state[_OWN_COLOUR + c] = own
    if job.guide.is_checked and not job.colours:
        for c in range(job.guide.channels):
            read_checked(job.guide, guide, c)
    state[_TOTAL], state[_SHIFT] = ZERO, larger(log2(weight), -FINITE) if job.weighted else ZERO
    return _Pixel(n=n, y=y, x=x, falloff=job.colour_falloff if has_colour else ZERO, state=state)


@device
def _add(
    job: Job, pixel: _Pixel, sample: Floats, pitch: int, spatial: float, variance: float
) -> None:
    state, distance = pixel.state, variance
    for c in unrolled(job.colours):
        difference = sample[(COLOUR + c) * pitch] - state[_OWN_COLOUR + c]
        distance += difference * difference
    if not job.colours and pixel.falloff > ZERO:
        own = locate(job.guide, pixel.n, pixel.y, pixel.x)
        for c in range(job.guide.channels):
            difference = sample[(COLOUR + c) * pitch] - read(job.guide, own, c)
            distance += difference * difference
    exponent = sample[0] + spatial - distance * pixel.falloff
    if job.weighted and exponent > state[_SHIFT] + _SAFE_EXPONENT:
        # Only the weights' ratios matter, so they are kept near 1, where float32 can hold them.
        scale, state[_SHIFT] = exp2(state[_SHIFT] - exponent), exponent
        state[_TOTAL] *= scale
        for c in unrolled(job.group):
            state[_SUMS + c] *= scale
    weight = exp2(exponent - state[_SHIFT])
    state[_TOTAL] += weight
    for c in unrolled(job.group):
        state[_SUMS + c] += weight * (sample[(job.values + c) * pitch] - state[_OWN_VALUES + c])


@device
def _finish(job: Job, pixel: _Pixel) -> None:
    state, out = pixel.state, locate(job.out, pixel.n, pixel.y, pixel.x)
    for c in unrolled(job.group):
        mean = from_unit(job.out, state[_OWN_VALUES + c] + state[_SUMS + c] / state[_TOTAL], False)
        if job.weighted and state[_TOTAL] == ZERO:
            mean = load(job.image, locate(job.image, pixel.n, pixel.y, pixel.x), c)
        store(job.out, out, c, mean)


@kernel(_ACROSS, _DOWN)
@cuda.jit
def _average_discs(
    first: Block, job: Job, radius: int, patch_rows: int, patch_columns: int
) -> None:
    (block_x, block_y, n), image = block_position(first), job.image
    x, y = block_x * _ACROSS + thread_index()[0], block_y * _DOWN + thread_index()[1]
    is_inside = x < image.width and y < image.height
    patch, pitch = shared_floats(), patch_rows * patch_columns
    pixel = _begin(job, n, min(y, image.height - 1), min(x, image.width - 1), registers(_REGISTERS))
    bottom = min((block_y + 1) * _DOWN + radius, image.height)
    right = min((block_x + 1) * _ACROSS + radius, image.width)
    for top in range(max(block_y * _DOWN - radius, 0), bottom, patch_rows):
        for left in range(max(block_x * _ACROSS - radius, 0), right, patch_columns):
            rows, columns = min(patch_rows, bottom - top), min(patch_columns, right - left)
            thread = thread_index()[1] * _ACROSS + thread_index()[0]
            for i in range(thread, rows * columns, _ACROSS * _DOWN):
                v, u = divide(i, columns)
                weight = read_weight(job.weights, job.weighted, n, top + v, left + u)
                patch[i] = (log2(weight) if weight > ZERO else NOTHING) if job.weighted else ZERO
                read_terms(job, n, top + v, left + u, weight == ZERO, patch + i, pitch)
            cuda.syncthreads()
            stop = min(y + radius + 1, top + rows) if is_inside else 0
            for v in range(max(y - radius, top), stop):
                dy, row = v - y, patch + ((v - top) * columns + x - left)
                chord = _whole_root(radius * radius - dy * dy)
                for dx in range(max(-chord, left - x), min(chord + 1, left + columns - x)):
                    spatial = float32(dy * dy + dx * dx) * -job.spatial_falloff
                    _add(job, pixel, row + dx, pitch, spatial, ZERO)
            cuda.syncthreads()
    if is_inside:
        _finish(job, pixel)


@device
def _whole_root(square: int) -> int:
    """The half keeps the root well away from whole numbers, so an approximate one will do."""
    nudged = float32(square) + HALF
    return int32(nudged * inverse_square_root(nudged))


@kernel(_ACROSS, _DOWN)
@cuda.jit
def _average_bins(
    first: Block, job: Job, grid: Grid, profile: Floats, top: int, bottom: int
) -> None:
    (block_x, block_y, n), cell, size = block_position(first), grid.cell, job.terms + 1
    x, y = block_x * _ACROSS + thread_index()[0], top + block_y * _DOWN + thread_index()[1]
    if x >= job.image.width or y >= bottom:
        return
    pixel = _begin(job, n, y, x, registers(_REGISTERS))
    # The pixel is its own neighbour too, and the shift starts as the exponent of its weight.
    pixel.state[_TOTAL] = ONE if pixel.state[_SHIFT] > -FINITE else ZERO
    row, column = divide(y, cell)[0], divide(x, cell)[0]
    for i in range(max(row - REACH, grid.top), min(row + REACH + 1, grid.top + grid.rows)):
        for j in range(max(column - REACH, 0), min(column + REACH + 1, grid.columns)):
            spatial = profile[y - (i - REACH) * cell] + profile[x - (j - REACH) * cell]
            index = cell_index(grid, n, i, j)
            bins = grid.bins + index * grid.places * size
            for start in range(0, grid.counts[index] * size, size):
                _add(job, pixel, bins + start, 1, spatial, bins[start + job.terms])
    _finish(job, pixel)
