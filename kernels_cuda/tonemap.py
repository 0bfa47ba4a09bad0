"""The steps before and after the local Laplacian filter in a tone map: a thread for each pixel."""

from typing import TYPE_CHECKING

import numpy as np

from kernels_cuda import laplacian
from kernels_cuda._arrays import DeviceArray, Faults, empty, upload
from kernels_cuda._intrinsics import dot, exp2, larger, load_quad, log2, smaller
from kernels_cuda._launch import Block, Floats, Vector, kernel, thread_position
from kernels_cuda._pixels import (
    FINITE,
    ONE,
    Image,
    check,
    clamp_unit,
    describe,
    load,
    load_colour,
    locate,
    pass_alpha,
    store_colour,
)
from kernels_cuda._toolkit import device, float32
from refimpl.backend import Call, Pixels
from refimpl.tonemap import STOPS, Tone, meter

if TYPE_CHECKING:
    from lumagrid._operators.tonemap import ToneMap

_REC_709 = (float32(0.2126), float32(0.7152), float32(0.0722))
_DARKEST, _BRIGHTEST = float32(2.0**-126), float32(2.0**127)  # float32's normal numbers
_LOWEST_LOG = float32(2.0**-10)  # The Laplacian divides by its input.
_MOST_STOPS = float32(60)  # The shoulder squares the exposure, which must stay finite.
_SRGB_KNEE, _SRGB_SLOPE = float32(0.0031308), float32(12.92)
_SRGB_POWER, _SRGB_OFFSET = float32(1 / 2.4), float32(0.055)


def run(settings: "ToneMap", call: Call[DeviceArray]) -> int:
    assert call.companion is not None
    hdr, out = call.image.array, call.out.array
    stream, (images, height, width, _) = out.stream, hdr.shape
    tones = meter(call.companion.array.to_host(), settings)
    tones = np.broadcast_to(tones, (images, len(Tone._fields)))
    logs, details = (empty(stream, (images, height, width, 1)) for _ in range(2))
    faults, items = Faults(stream, 1, bool(call.image.fault)), (width, height, images)
    light = describe(hdr, flag=faults.flag(0), reach=float(FINITE))
    _encode_log.cover(stream, items, light, describe(logs), upload(stream, tones[:, 0]), STOPS)
    laplacian.run(settings.texture, Call(Pixels(logs, 1), Pixels(details, 1), table=call.table))
    views = map(describe, (hdr, logs, details, out))
    _render.cover(stream, items, *views, upload(stream, tones[:, 1:]), settings.saturation)
    return faults.bits()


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
    return positive, positive[0] if hdr.channels < 3 else dot(positive, _REC_709)


@kernel(32, 8)
def _encode_log(first: Block, hdr: Image, logs: Image, floors: Floats, stops: float) -> None:
    x, y, n = thread_position(first)
    if x < hdr.width and y < hdr.height:
        pixel = locate(hdr, n, y, x)
        colour = load_colour(hdr, pixel)
        check(hdr, pixel, colour)
        log = _within((log2(_split(hdr, colour)[1]) - floors[n]) / stops, _LOWEST_LOG, ONE)
        store_colour(logs, locate(logs, n, y, x), (log, log, log), False)


@device
def _encode_channel(share: float, shown: float, saturation: float) -> float:
    """sRGB for a channel that holds `share` times the luminance."""
    linear = clamp_unit(shown * (ONE + saturation * (share - ONE)))
    if linear <= _SRGB_KNEE:
        return _SRGB_SLOPE * linear
    power = exp2(log2(linear) * _SRGB_POWER)
    return power + _SRGB_OFFSET * (power - ONE)


@kernel(32, 8)
def _render(
    first: Block,
    hdr: Image,
    logs: Image,
    details: Image,
    out: Image,
    tones: Floats,
    saturation: float,
) -> None:
    x, y, n = thread_position(first)
    if x >= hdr.width or y >= hdr.height:
        return
    log_gain, detail_gain, offset, burn = load_quad(tones, n)
    log, detail = load(logs, locate(logs, n, y, x)), load(details, locate(details, n, y, x))
    exposed = exp2(
        _within(log_gain * log + detail_gain * detail + offset, -_MOST_STOPS, _MOST_STOPS)
    )
    shown = exposed * (ONE + exposed * burn) / (ONE + exposed)
    pixel, result = locate(hdr, n, y, x), locate(out, n, y, x)
    (red, green, blue), luminance = _split(hdr, load_colour(hdr, pixel))
    colour = (
        _encode_channel(red / luminance, shown, saturation),
        _encode_channel(green / luminance, shown, saturation),
        _encode_channel(blue / luminance, shown, saturation),
    )
    store_colour(out, result, colour, True)
    pass_alpha(hdr, pixel, out, result, 1 if hdr.channels < 3 else 3)
