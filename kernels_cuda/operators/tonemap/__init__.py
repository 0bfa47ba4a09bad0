"""The tone map: meter, take logarithms, run the local Laplacian filter on them, and render.

Nothing comes back to the host. A thread takes a run of pixels in the steps around the filter.
"""

from typing import NamedTuple

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.common import HALF, ONE, ZERO, clamp_unit
from kernels_cuda.device.intrinsics import (
    dot,
    exp2,
    larger,
    lerp,
    log2,
    reciprocal,
    registers,
    smaller,
)
from kernels_cuda.device.pixels import (
    SLOTS,
    Image,
    check_pixels,
    colour_at,
    describe,
    read_pixels,
    select,
    set_colour,
    write_keeping_alpha,
    write_pixels,
)
from kernels_cuda.jit.compiling import Block, kernel, thread_position, tiles
from kernels_cuda.jit.language import Floats, Vector, device, float32, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators import laplacian
from kernels_cuda.operators.tonemap.meter import REC_709, log_percentiles
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl import tonemap
from refimpl.backend import Call, Pixels
from refimpl.tonemap import Tone, ToneMap

_RUN = 2
_RUN_SLOTS = _RUN * SLOTS
_DARKEST, _BRIGHTEST = float32(tonemap.DARKEST), float32(tonemap.BRIGHTEST)
_LOWEST_LOG, _MOST_STOPS = float32(tonemap.LOWEST_LOG), float32(tonemap.MOST_STOPS)
_STOPS, _PER_STOP = float32(tonemap.STOPS), float32(1 / tonemap.STOPS)
_HEADROOM, _MIDDLE_GREY = float32(tonemap.HEADROOM), float32(tonemap.MIDDLE_GREY)
_LEAST_SPAN = float32(1e-3)  # In stops, from black to white.
_LOWEST_FLOOR, _BLACK = float32(tonemap.LOWEST_FLOOR), float32(2 * tonemap.DARKEST)
_KNEE, _WHITENING = float32(tonemap.KNEE), float32(tonemap.WHITENING)
_SRGB_KNEE, _SRGB_SLOPE = float32(tonemap.SRGB_KNEE), float32(tonemap.SRGB_SLOPE)
_SRGB_POWER, _SRGB_OFFSET = float32(tonemap.SRGB_POWER), float32(tonemap.SRGB_OFFSET)


class _Job(NamedTuple):
    hdr: Image
    logs: Image
    percentiles: Floats
    per_image: int  # From one image's percentiles to the next: 0 if they share a meter.
    exposure: float
    dynamic_range: float
    detail: float
    saturation: float


def run(settings: ToneMap, call: Call[DeviceArray]) -> int:
    return plans.run(plan_tone_map, settings, call)


def plan_tone_map(plan: plans.Plan, settings: ToneMap, call: Call[View]) -> None:
    assert call.companion is not None
    assert call.table is not None
    images, height, width, _ = call.image.array.shape
    table = laplacian.upload_table(plan, call.table)
    samples = call.companion.array.shape[1] * call.companion.array.shape[2]
    working = laplacian.working_bytes(settings.texture, call) + 4 * (2 * height * width + samples)
    for part in plan.batches(images, working, "the pyramids", "pass a Dask array to work in tiles"):
        hdr, count = select(call.image, part), part.stop - part.start
        percentiles = log_percentiles(plan, select(call.companion, part)._replace(fault=0))
        logs, details = (Pixels(plan.scratch((count, height, width, 1)), 1) for _ in range(2))
        job = _Job(
            hdr=describe(hdr, _RUN),
            logs=describe(logs, _RUN),
            percentiles=percentiles,
            per_image=percentiles.shape[1] if percentiles.shape[0] > 1 else 0,
            exposure=settings.exposure,
            dynamic_range=settings.dynamic_range,
            detail=settings.detail,
            saturation=settings.saturation,
        )
        items = tiles(width, _RUN), height, count
        plan.cover(_encode_log, items, job)
        laplacian.plan_images(plan, settings.texture, logs, details, table)
        job = job._replace(hdr=describe(hdr._replace(fault=0), _RUN))
        plan.cover(
            _render, items, job, describe(details, _RUN), describe(select(call.out, part), _RUN)
        )


@device
def _meter(job: _Job, n: int) -> Tone:
    percentiles = job.percentiles + n * job.per_image
    white = percentiles[2]
    floor = larger(white + _HEADROOM - _STOPS, _LOWEST_FLOOR)
    black, middle = larger(percentiles[0], floor), larger(percentiles[1], floor)
    compression = smaller(ONE, job.dynamic_range * reciprocal(larger(white - black, _LEAST_SPAN)))
    highlights = compression * (white - middle)
    key = _MIDDLE_GREY - HALF * larger(highlights + _MIDDLE_GREY, ZERO) + job.exposure
    white_stops = larger(key + highlights, ZERO)
    return Tone(
        floor=floor,
        log_gain=compression * _STOPS,
        detail_gain=ONE + job.detail - compression,
        offset=key + compression * (floor - middle),
        burn=exp2(-white_stops - white_stops),
    )


@device
def _within(value: float, lowest: float, highest: float) -> float:
    return smaller(larger(value, lowest), highest)


@device
def _split(hdr: Image, colour: Vector) -> tuple[Vector, float]:
    """The colours, made positive and finite, and their luminance."""
    positive = (
        _within(colour[0], _DARKEST, _BRIGHTEST),
        _within(colour[1], _DARKEST, _BRIGHTEST),
        _within(colour[2], _DARKEST, _BRIGHTEST),
    )
    return positive, positive[0] if hdr.colours == 1 else dot(positive, REC_709)


@kernel(32, 8)
@cuda.jit
def _encode_log(first: Block, job: _Job) -> None:
    (run, y, n), hdr, pixels = thread_position(first), job.hdr, registers(_RUN_SLOTS)
    if run * _RUN >= hdr.width or y >= hdr.height:
        return
    read_pixels(hdr, n, y, run * _RUN, _RUN, pixels)
    check_pixels(hdr, pixels, _RUN)
    floor = _meter(job, n).floor
    for i in unrolled(_RUN):
        stops = log2(_split(hdr, colour_at(hdr, pixels, i))[1]) - floor
        pixels[i * SLOTS] = _within(stops * _PER_STOP, _LOWEST_LOG, ONE)
    write_pixels(job.logs, n, y, run * _RUN, _RUN, pixels)


@device
def _srgb(linear: float) -> float:
    power = exp2(log2(linear) * _SRGB_POWER)
    return _SRGB_SLOPE * linear if linear <= _SRGB_KNEE else power + _SRGB_OFFSET * (power - ONE)


@device
def _to_display(red: float, green: float, blue: float) -> Vector:
    peak = larger(larger(red, green), larger(blue, _DARKEST))
    knee = _within(smaller(smaller(red, green), blue), _KNEE, ONE)
    excess, room = larger(peak - knee, ZERO), ONE - knee
    fitted = smaller(peak, knee) + excess * room * reciprocal(larger(excess + room, _DARKEST))
    scale = fitted * reciprocal(peak)
    encoded = _srgb(red * scale), _srgb(green * scale), _srgb(blue * scale)
    white = larger(larger(encoded[0], encoded[1]), encoded[2])
    return lerp((white, white, white), encoded, reciprocal(ONE + _WHITENING * (peak - fitted)))


@kernel(32, 8)
@cuda.jit
def _render(first: Block, job: _Job, details: Image, out: Image) -> None:
    (run, y, n), hdr = thread_position(first), job.hdr
    if run * _RUN >= hdr.width or y >= hdr.height:
        return
    pixels, logs, textures = registers(_RUN_SLOTS), registers(_RUN_SLOTS), registers(_RUN_SLOTS)
    read_pixels(hdr, n, y, run * _RUN, _RUN, pixels)
    read_pixels(job.logs, n, y, run * _RUN, _RUN, logs)
    read_pixels(details, n, y, run * _RUN, _RUN, textures)
    tone = _meter(job, n)
    for i in unrolled(_RUN):
        stops = (
            tone.log_gain * logs[i * SLOTS] + tone.detail_gain * textures[i * SLOTS] + tone.offset
        )
        exposed = exp2(_within(stops, -_MOST_STOPS, _MOST_STOPS))
        shown = exposed * (ONE + exposed * tone.burn) * reciprocal(ONE + exposed)
        (red, green, blue), luminance = _split(hdr, colour_at(hdr, pixels, i))
        shown *= clamp_unit((luminance - _BLACK) * exp2(-tone.floor))
        grey, gain = shown * (ONE - job.saturation), shown * job.saturation
        per_luminance = ONE / luminance  # It may be subnormal, which `reciprocal` cannot give.
        colour = _to_display(
            larger(grey + gain * (red * per_luminance), ZERO),
            larger(grey + gain * (green * per_luminance), ZERO),
            larger(grey + gain * (blue * per_luminance), ZERO),
        )
        set_colour(out, pixels, i, colour, True)
    write_keeping_alpha(hdr, out, n, y, run * _RUN, _RUN, pixels)
