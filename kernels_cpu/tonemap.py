"""The per-pixel steps of the tone map. Threads take bands of rows, and the lanes hold pixels."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numba import float32, int32

from kernels_cpu import laplacian
from kernels_cpu.common import clamp_unit
from kernels_cpu.compiling import inline, routine
from kernels_cpu.rows import Rows, address, fetch, read_row, reading, upcoming, write_row, writing
from kernels_cpu.runtime import Plan, padded
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    bitcast,
    convert,
    load,
    maximum,
    minimum,
    nearest,
    store,
    where_less,
)
from kernels_cpu.tiles import Stage, Tile
from refimpl.backend import Call, Pixels
from refimpl.tonemap import STOPS, Tone, meter

if TYPE_CHECKING:
    from lumagrid._operators.tonemap import ToneMap

_STRIP = 1024
_PITCH = padded(_STRIP)
_REC_709 = (0.2126, 0.7152, 0.0722)
_DARKEST, _BRIGHTEST = 2.0**-126, 2.0**127
_LOWEST_LOG = 2.0**-10
_MANTISSA_BITS = 23
_ROOT_HALF_AS_BITS = 0x3F3504F3
_LN2 = math.log(2)


class Encoding(NamedTuple):
    hdr: Rows
    logs: Rows
    floors: Floats
    stops: float


class Rendering(NamedTuple):
    hdr: Rows
    logs: Rows
    details: Rows
    out: Rows
    tones: Floats
    saturation: float


class Scratch(NamedTuple):
    planes: Floats
    logs: Floats
    details: Floats


def run(settings: "ToneMap", call: Call[np.ndarray]) -> int:
    assert call.companion is not None
    size = call.image.array.shape[:3]
    tones = np.broadcast_to(meter(call.companion.array, settings), (size[0], len(Tone._fields)))
    floors, tones = tones[:, 0].copy(), tones[:, 1:].copy()
    logs, details = (Pixels(np.empty((*size, 1), np.float32), colours=1) for _ in range(2))
    hdr = reading(call.image)
    if faults := _plan(_encode_tile, size).run(
        Encoding(hdr, writing(logs), address(floors), STOPS)
    ):
        return faults
    laplacian.run(settings.texture, Call(image=logs, out=details, table=call.table))
    out = writing(call.out, alpha_from=call.image.array)
    job = Rendering(hdr, reading(logs), reading(details), out, address(tones), settings.saturation)
    return _plan(_render_tile, size).run(job)


@lru_cache(maxsize=64)
def _plan(kernel: Any, size: tuple[int, ...]) -> Plan:
    images, height, width = size
    return Plan(
        kernel, (), images, Scratch(4 * _PITCH, _PITCH, _PITCH), Stage(height, width, _STRIP)
    )


@routine
def _encode_tile(job: Encoding, scratch: Scratch, tile: Tile) -> int:
    count, floor = tile.right - tile.left, job.floors[tile.image]
    faults = 0
    for y in range(tile.top, tile.bottom):
        faults |= read_row(job.hdr, tile.image, y, tile.left, count, scratch.planes, _PITCH)
        below = upcoming(job.hdr, tile.image, y + 1, tile.left)
        for x in range(0, count, LANES):
            fetch(below, x, job.hdr.channels)
            stops = _log2(_luminance(scratch.planes + x, job.hdr.channels))
            level = (stops - floor) * (1 / job.stops)
            store(scratch.logs + x, minimum(maximum(level, _LOWEST_LOG), 1))
        write_row(job.logs, tile.image, y, tile.left, count, scratch.logs, _PITCH)
    return faults


@routine
def _render_tile(job: Rendering, scratch: Scratch, tile: Tile) -> int:
    count, tone = tile.right - tile.left, job.tones + 4 * tile.image
    log_gain, detail_gain, offset, burn = tone[0], tone[1], tone[2], tone[3]
    # Once used, the two inputs' rows hold what the channels have in common.
    shown, luminance = scratch.logs, scratch.details
    for y in range(tile.top, tile.bottom):
        read_row(job.hdr, tile.image, y, tile.left, count, scratch.planes, _PITCH)
        read_row(job.logs, tile.image, y, tile.left, count, scratch.logs, _PITCH)
        read_row(job.details, tile.image, y, tile.left, count, scratch.details, _PITCH)
        for x in range(0, count, LANES):
            stops = load(scratch.logs + x) * log_gain + load(scratch.details + x) * detail_gain
            exposed = _exp2(minimum(maximum(stops + offset, -60), 60))
            store(shown + x, exposed * (1 + exposed * burn) / (1 + exposed))
            store(luminance + x, _luminance(scratch.planes + x, job.hdr.channels))
        below = upcoming(job.hdr, tile.image, y + 1, tile.left)
        result = upcoming(job.out, tile.image, y, tile.left)
        for x in range(0, count, LANES):
            fetch(below, x, job.out.colours)
            fetch(result, x, job.out.colours)
            for colour in range(job.out.colours):
                plane = scratch.planes + colour * _PITCH
                tint = _light(plane + x) / load(luminance + x) - 1
                store(plane + x, _srgb(clamp_unit(load(shown + x) * (1 + tint * job.saturation))))
        write_row(job.out, tile.image, y, tile.left, count, scratch.planes, _PITCH)
    return 0


@inline
def _light(plane: Floats) -> Vector:
    return minimum(maximum(load(plane), _DARKEST), _BRIGHTEST)


@inline
def _luminance(planes: Floats, channels: int) -> Vector:
    if channels < 3:
        return _light(planes)
    red, green, blue = _light(planes), _light(planes + _PITCH), _light(planes + 2 * _PITCH)
    return maximum(red * _REC_709[0] + green * _REC_709[1] + blue * _REC_709[2], _DARKEST)


@inline
def _srgb(linear: Vector) -> Vector:
    curved = _exp2(_log2(maximum(linear, _DARKEST)) * (1 / 2.4)) * 1.055 - 0.055
    return where_less(linear, 0.0031308, linear * 12.92, minimum(curved, 1))


@inline
def _log2(positive: Vector) -> Vector:
    """The exponent, plus the series of atanh for a mantissa between √½ and √2."""
    bits = bitcast(positive, int32)
    exponent = (bits - _ROOT_HALF_AS_BITS) >> _MANTISSA_BITS
    mantissa = bitcast(bits - (exponent << _MANTISSA_BITS), float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = 1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7)))
    return convert(exponent, float32) + ratio * series * (2 / _LN2)


@inline
def _exp2(power: Vector) -> Vector:
    """Taylor's series for the fraction, with the whole part added to its exponent."""
    whole = nearest(power)
    x = (power - whole) * _LN2
    series = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return bitcast(bitcast(series, int32) + (convert(whole, int32) << _MANTISSA_BITS), float32)
