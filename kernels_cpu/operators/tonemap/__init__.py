"""The tone map, in three passes: log luminance, its texture, and the picture.

The middle pass is the local Laplacian filter. In the other two, threads take bands of rows and the
lanes hold pixels. The exposure comes from few samples, so the reference's `meter` finds it.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators import laplacian
from kernels_cpu.rows.common import clamp_unit, copy, load_three
from kernels_cpu.rows.pixels import (
    Image,
    address,
    in_place,
    read_row,
    reading,
    row_address,
    write_row,
    writing,
)
from kernels_cpu.rows.powers import exp2, log2
from kernels_cpu.rows.prefetching import fetch, upcoming
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.tiles import Stage, Tile
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    lerp,
    load,
    maximum,
    minimum,
    pointer,
    square_root,
    store,
    uniform,
    where_less,
)
from refimpl.backend import Call, Pixels
from refimpl.tonemap import (
    BRIGHTEST,
    DARKEST,
    KNEE,
    LOWEST_LOG,
    MOST_STOPS,
    REC_709,
    SRGB_KNEE,
    SRGB_SLOPE,
    STOPS,
    WHITENING,
    Tone,
    ToneMap,
    meter,
)

_STRIP = 1024
_PITCH = padded(_STRIP)
_TONE_SIZE = len(Tone._fields)
# sRGB's curve as a polynomial in the fourth root of the light, which is good to 1e-5.
_SRGB_SERIES = (-0.06162971, 0.164974, 1.244214, -0.55755565, 0.27275224, -0.06275899)


class Job(NamedTuple):
    hdr: Image
    logs: Image
    details: Image
    out: Image
    tones: Floats  # A `Tone` for each image.
    saturation: float


class Scratch(NamedTuple):
    """_PITCH is a padded strip."""

    planes: Floats  # (4 channels, _PITCH): a row of pixels.
    shown: Floats  # (_PITCH): the luminance of its result, which may be above white.
    lost: Floats  # (_PITCH): how much of the brightest channel does not fit the display.


def run(settings: ToneMap, call: Call[np.ndarray]) -> int:
    assert call.companion is not None
    size = call.image.array.shape[:3]
    tones = np.empty((size[0], _TONE_SIZE), np.float32)
    tones[:] = meter(call.companion.array, settings)
    logs, details = (Pixels(_padded_plane(size), colours=1) for _ in range(2))
    job = Job(
        hdr=reading(call.image),
        logs=in_place(logs.array),
        details=in_place(details.array),
        out=writing(call.out, alpha_from=call.image.array),
        tones=address(tones),
        saturation=settings.saturation,
    )
    colours = call.out.colours
    if faults := _plan(_encode_log, size, colours).run(job):
        return faults
    laplacian.run(settings.texture, Call(image=logs, out=details, table=call.table))
    return _plan(_render, size, colours).run(job._replace(hdr=reading(Pixels(call.image.array))))


def _padded_plane(size: tuple[int, ...]) -> np.ndarray:
    """A stack of grey images, after whose end there is room to load one more vector."""
    return np.empty(math.prod(size) + LANES, np.float32)[:-LANES].reshape(*size, 1)


@lru_cache(maxsize=64)
def _plan(kernel: Any, size: tuple[int, ...], colours: int) -> Plan:
    images, height, width = size
    scratch = Scratch(planes=4 * _PITCH, shown=_PITCH, lost=_PITCH)
    return Plan(kernel, (colours,), images, scratch, Stage(height, width, _STRIP))


@inline
def _tone_of(job: Job, image: int) -> Tone:
    numbers = job.tones + _TONE_SIZE * image
    return Tone(numbers[0], numbers[1], numbers[2], numbers[3], numbers[4])


@inline
def _row_of(plane: Image, tile: Tile, y: int) -> Floats:
    return pointer(row_address(plane, tile.image, y), float32) + tile.left


@routine
def _encode_log(job: Job, scratch: Scratch, tile: Tile, colours: int) -> int:
    count, floor = tile.right - tile.left, _tone_of(job, tile.image).floor
    faults = 0
    for y in range(tile.top, tile.bottom):
        faults |= read_row(job.hdr, tile.image, y, tile.left, count, scratch.planes, _PITCH)
        below = upcoming(job.hdr, tile.image, y + 1, tile.left)
        for x in range(0, count, LANES):
            fetch(below, x, colours)
            level = (log2(_split(scratch.planes + x, colours)[1]) - floor) * (1 / STOPS)
            store(scratch.shown + x, minimum(maximum(level, LOWEST_LOG), 1))
        copy(scratch.shown, _row_of(job.logs, tile, y), count)
    return faults


@routine
def _render(job: Job, scratch: Scratch, tile: Tile, colours: int) -> int:
    """Each step is a short loop. In one long loop, the divisions and roots would wait in turn."""
    count, tone = tile.right - tile.left, _tone_of(job, tile.image)
    for y in range(tile.top, tile.bottom):
        read_row(job.hdr, tile.image, y, tile.left, count, scratch.planes, _PITCH)
        logs, details = _row_of(job.logs, tile, y), _row_of(job.details, tile, y)
        below = upcoming(job.hdr, tile.image, y + 1, tile.left)
        for x in range(0, count, LANES):
            fetch(below, x, colours)
            stops = load(logs + x) * tone.log_gain + load(details + x) * tone.detail_gain
            exposed = exp2(minimum(maximum(stops + tone.offset, -MOST_STOPS), MOST_STOPS))
            store(scratch.shown + x, exposed * (1 + exposed * tone.burn) / (1 + exposed))
        _restore_colour(job, scratch, count, tone, colours)
        if colours == 3:
            _fit_to_display(scratch, count)
        result = upcoming(job.out, tile.image, y, tile.left)
        for x in range(0, count, LANES):
            fetch(result, x, colours)
            for colour in range(colours):
                values = scratch.planes + colour * _PITCH + x
                store(values, _srgb(load(values)))
        if colours == 3:
            _whiten(scratch, count)
        write_row(job.out, tile.image, y, tile.left, count, scratch.planes, _PITCH)
    return 0


@inline
def _restore_colour(job: Job, scratch: Scratch, count: int, tone: Tone, colours: int) -> None:
    per_floor, saturation = exp2(uniform(-tone.floor)), job.saturation
    for x in range(0, count, LANES):
        light, luminance = _split(scratch.planes + x, colours)
        shown = load(scratch.shown + x) * clamp_unit((luminance - 2 * DARKEST) * per_floor)
        grey, vivid, per_luminance = shown - shown * saturation, shown * saturation, 1 / luminance
        for colour in range(colours):
            value = maximum(light[colour] * per_luminance * vivid + grey, 0)
            store(
                scratch.planes + colour * _PITCH + x, value if colours == 3 else minimum(shown, 1)
            )


@inline
def _fit_to_display(scratch: Scratch, count: int) -> None:
    """Scale each colour so that its brightest channel fits, and note how much is lost."""
    for x in range(0, count, LANES):
        red, green, blue = pixel = load_three(scratch.planes + x, _PITCH)
        peak = maximum(maximum(red, green), maximum(blue, DARKEST))
        knee = minimum(maximum(minimum(minimum(red, green), blue), KNEE), 1)
        excess, room = maximum(peak - knee, 0), 1 - knee
        fitted = minimum(peak, knee) + excess * room / maximum(excess + room, DARKEST)
        store(scratch.lost + x, peak - fitted)
        for colour in range(3):
            store(scratch.planes + colour * _PITCH + x, pixel[colour] * (fitted / peak))


@inline
def _whiten(scratch: Scratch, count: int) -> None:
    for x in range(0, count, LANES):
        red, green, blue = pixel = load_three(scratch.planes + x, _PITCH)
        white = maximum(maximum(red, green), blue)
        tint = 1 / (1 + WHITENING * load(scratch.lost + x))
        for colour in range(3):
            store(scratch.planes + colour * _PITCH + x, lerp(white, pixel[colour], tint))


@inline
def _split(planes: Floats, colours: int) -> tuple[tuple[Vector, ...], Vector]:
    """The colours, made positive and finite, and their luminance."""
    red = _light(planes)
    if colours == 1:
        return (red, red, red), red
    green, blue = _light(planes + _PITCH), _light(planes + 2 * _PITCH)
    luminance = red * REC_709[0] + green * REC_709[1] + blue * REC_709[2]
    return (red, green, blue), maximum(luminance, DARKEST)


@inline
def _light(plane: Floats) -> Vector:
    return minimum(maximum(load(plane), DARKEST), BRIGHTEST)


@inline
def _srgb(linear: Vector) -> Vector:
    root = square_root(square_root(linear))
    curved = root * _SRGB_SERIES[5] + _SRGB_SERIES[4]
    for power in range(3, -1, -1):
        curved = curved * root + _SRGB_SERIES[power]
    # White must be exactly 1, though the series misses it by a little.
    return where_less(linear, SRGB_KNEE, linear * SRGB_SLOPE, minimum(curved * (1 + 1e-5), 1))
