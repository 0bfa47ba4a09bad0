"""The global smoother, over float32 planes of the whole image.

One kernel fills the planes and finds the links, with a thread for each pixel. Then `solve.py` takes
the rows and the columns in turn, and a last kernel writes the result.
"""

import math
from typing import NamedTuple

import numpy as np

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.common import ONE, ZERO
from kernels_cuda.device.elements import copy_bits, is_finite, is_whole, size_of
from kernels_cuda.device.intrinsics import WARP, exp2, inverse_square_root, larger
from kernels_cuda.device.pixels import (
    Image,
    check,
    from_unit,
    load,
    load_colour,
    locate,
    select,
    store,
)
from kernels_cuda.device.samples import describe_any, read, read_checked, read_weight
from kernels_cuda.jit.compiling import Block, fixed, kernel, thread_position, tiles
from kernels_cuda.jit.language import Floats, Ints, Long, device, float32, int64
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.global_smooth.solve import RUN, Lines, Planes, find_shares, mix
from kernels_cuda.operators.global_smooth.weights import as_weight
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.backend import Call, Fault, colours_of
from refimpl.global_smooth import NO_WEIGHT, TURNS, WEAKENING, WEAKEST_LINK, GlobalSmooth

_ACROSS, _DOWN = WARP, 8
_WEAKEST_EXPONENT = float32(math.log2(WEAKEST_LINK))
_TINY = np.finfo(np.float32).tiny


class _Job(NamedTuple):
    image: Image
    guide: Image  # The image again, if it guides itself.
    weights: Image
    planes: Planes
    guided: bool
    has_weights: bool  # If not, a call that fills tells its holes by their values.
    fills: bool


def run(settings: GlobalSmooth, call: Call[DeviceArray]) -> int:
    return plans.run(plan_smooth, settings, call)


def plan_smooth(plan: plans.Plan, settings: GlobalSmooth, call: Call[View]) -> None:
    (images, height, width, channels), guide = call.image.array.shape, call.companion or call.image
    rows, pitch = RUN * tiles(height, RUN), RUN * tiles(width, RUN)
    weighted, colours = settings.fills or bool(call.weights), colours_of(guide.array.shape[3])
    no_data = plans.flag_of(Fault.NO_DATA if settings.fills and call.image.fault else 0)
    size = 4 * rows * pitch * (channels + 4 + 2 * weighted)
    for part in plan.batches(images, size, "smoothing this image", "pass a smaller one"):
        count = part.stop - part.start
        across, down, forward, backward = (plan.scratch((count, rows, pitch)) for _ in range(4))
        planes = Planes(
            values=plan.scratch((count, channels, rows, pitch)),
            digits=plan.scratch(down.shape) if weighted else None,
            powers=plan.scratch(down.shape, np.int32) if weighted else None,
            forward=forward,
            backward=backward,
            rows=rows,
            pitch=pitch,
            weighted=fixed(weighted),
        )
        job = _Job(
            image=describe_any(select(call.image, part)),
            guide=describe_any(select(guide, part))._replace(colours=colours),
            weights=describe_any(select(call.weights or call.image, part)),
            planes=planes,
            guided=bool(call.companion),
            has_weights=bool(call.weights),
            fills=settings.fills,
        )
        plan.cover(_read, (pitch, rows, count), job, across, down, *settings.link_exponent(colours))
        for turn in range(TURNS):
            for lines in (
                Lines(links=across, number=height, length=pitch, spacing=pitch, step=1),
                Lines(links=down, number=width, length=rows, spacing=1, step=pitch),
            ):
                plan.cover(find_shares, (lines.number, 1, count), planes, lines, WEAKENING**-turn)
                plan.cover(mix, (lines.number, channels, count), planes, lines, channels)
        out = describe_any(select(call.out, part))
        plan.cover(_write, (width, height, count), job, out, fixed(bool(no_data)), no_data)


@device
def _index(job: _Job, plane: Long, y: int, x: int) -> Long:
    return (int64(plane) * job.planes.rows + y) * job.planes.pitch + x


@device
def _value_at(job: _Job, n: int, y: int, x: int, channel: int) -> Floats:
    return job.planes.values + _index(job, int64(n) * job.image.channels + channel, y, x)


@device
def _weight(job: _Job, n: int, y: int, x: int) -> float:
    """With `fills`, this follows the reference's `with_mask`."""
    if job.has_weights or not job.fills:
        weight = read_weight(job.weights, job.has_weights, n, y, x)
        return ONE if job.fills and weight != ZERO else weight
    image, pixel, are_finite, has_value = job.image, locate(job.image, n, y, x), True, False
    for channel in range(image.channels):
        are_finite &= is_finite(image.kind, pixel + channel * image.channel_stride)
        has_value |= load(image, pixel, channel) != ZERO
    return ONE if (has_value if is_whole(image.kind) else are_finite) else ZERO


@device
def _distance(job: _Job, n: int, y: int, x: int, v: int, u: int) -> float:
    """The root of the sum of the squared differences between two pixels of the guide."""
    guide, squares = job.guide, ZERO
    if job.guided or (_weight(job, n, y, x) != ZERO and _weight(job, n, v, u) != ZERO):
        for colour in range(guide.colours):
            here, there = locate(guide, n, y, x), locate(guide, n, v, u)
            difference = read(guide, here, colour) - read(guide, there, colour)
            squares += difference * difference
    return squares * inverse_square_root(larger(squares, _TINY))


@kernel(_ACROSS, _DOWN)
@cuda.jit
def _read(
    first: Block, job: _Job, across: Floats, down: Floats, strongest: float, falloff: float
) -> None:
    (x, y, n), image, guide = thread_position(first), job.image, job.guide
    if x >= job.planes.pitch or y >= job.planes.rows:
        return
    at, is_inside = _index(job, n, y, x), x < image.width and y < image.height
    weight = _weight(job, n, y, x) if is_inside else ZERO
    if job.planes.weighted:
        job.planes.digits[at], job.planes.powers[at] = as_weight(weight)
    for channel in range(image.channels):
        value = read_checked(image, locate(image, n, y, x), channel) if weight != ZERO else ZERO
        _value_at(job, n, y, x, channel)[0] = value
    if is_inside and job.guided and guide.is_checked:
        pixel = locate(guide, n, y, x)
        check(guide, pixel, load_colour(guide, pixel))
    for links, v, u in ((across, y, x + 1), (down, y + 1, x)):
        link = ZERO
        if u < image.width and v < image.height:
            exponent = strongest - falloff * _distance(job, n, y, x, v, u)
            link = exp2(larger(exponent, _WEAKEST_EXPONENT))
        links[at] = link


@kernel(_ACROSS, _DOWN)
@cuda.jit
def _write(first: Block, job: _Job, out: Image, needs_data: bool, no_data: Ints) -> None:
    (x, y, n), image = thread_position(first), job.image
    if x >= image.width or y >= image.height:
        return
    is_unreached = job.planes.weighted and job.planes.powers[_index(job, n, y, x)] < NO_WEIGHT // 2
    if needs_data and is_unreached:
        no_data[0] = 1
    is_kept = is_unreached or (job.fills and _weight(job, n, y, x) != ZERO)
    source, pixel = locate(image, n, y, x), locate(out, n, y, x)
    for c in range(image.channels):
        if is_kept:
            to, own = pixel + c * out.channel_stride, source + c * image.channel_stride
            copy_bits(size_of(out.kind), to, own)
        else:
            store(out, pixel, c, from_unit(out, _value_at(job, n, y, x, c)[0], False))
