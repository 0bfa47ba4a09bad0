"""The front door of the tone map, and its choice of exposure."""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from lumagrid import _checks, _curves, _laplacian, _tiling
from lumagrid._axes import Axes, find_axes, require_grey_or_rgb
from lumagrid._places import Host, Result, choose_place, is_lazy

_FLOAT32 = np.dtype(np.float32)
_REC_709 = np.array([0.2126, 0.7152, 0.0722])
_STOPS = 20.0  # The span of log luminance that is filtered,
_HEADROOM = 5.0  # of which this much lies above the white point.
_INTENSITY_LEVELS = 24  # Less than a stop apart, to resolve the detail curve.
_PYRAMID_LEVELS = 8
_DETAIL_STOPS = 0.8  # Differences well below this are texture; those well above it are lighting.
_PERCENTILES = (0.05, 0.5, 0.99)  # Black, middle and white: lamps and dead pixels do not count.
_MIDDLE_GREY = math.log2(0.18)
_SAMPLES_PER_SIDE = 256


class _Look(NamedTuple):
    exposure: float
    dynamic_range: float
    detail: float
    saturation: float


def tone_map(
    hdr: Any,
    *,
    exposure: float = 0.0,
    dynamic_range: float = 5.5,
    detail: float = 0.1,
    saturation: float = 1.0,
    channel_axis: int | str | None = "auto",
    out: Any = None,
    backend: str = "auto",
    check_values: bool = True,
) -> Any:
    """Turn linear high-dynamic-range light into a picture that is ready to display.

    The local Laplacian filter splits log luminance into lighting and texture, and only the
    lighting is compressed. Each image sets its own exposure, so its scale does not matter.

    Parameters
    ----------
    hdr : array
        Linear grey or RGB, or a batch. Negative values count as zero. Alpha passes through.
    exposure : float
        Brightens the result by this many stops.
    dynamic_range : float
        The stops into which the lighting is compressed, if it spans more. Fewer look flatter.
    detail : float
        0 keeps texture as it is, 1 doubles it, and -1 flattens it.
    saturation : float
        1 keeps colours, and 0 gives grey.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        float32 in 0..1, encoded as sRGB.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> picture = lg.tone_map(np.geomspace(1e-3, 1e3, 64).reshape(8, 8))
    >>> bool(0 < picture.min() < 0.2 and 0.9 < picture.max() <= 1)
    True
    """
    look = _Look(
        _checks.number("exposure", exposure, -20, 20),
        _checks.number("dynamic_range", dynamic_range, 0, 100),
        _checks.number("detail", detail, -1, 100),
        _checks.number("saturation", saturation, 0, 100),
    )
    place = _tiling.Lazy(backend, out) if is_lazy(hdr) else choose_place(backend, hdr)
    pixels = place.take("hdr", hdr)
    axes = find_axes("hdr", pixels.shape, channel_axis)
    require_grey_or_rgb("hdr", axes)
    rows, columns = (-(-side // _SAMPLES_PER_SIDE) for side in (axes.height, axes.width))

    if isinstance(place, _tiling.Lazy):
        samples = _tiling.as_images(pixels, axes)[..., ::rows, ::columns, :]
        tones = _tiling.summarise(partial(_choose_tones, look=look), samples, 5)
        map_tile = partial(_map_tile, saturation=look.saturation, check=bool(check_values))
        halo, alignment = _laplacian.reach(_PYRAMID_LEVELS)
        return place.map_tiles(map_tile, [(pixels, axes)], axes, _FLOAT32, halo, alignment, tones)

    _laplacian.require_room(axes, _INTENSITY_LEVELS)
    result = Result(place, axes, _FLOAT32, out, pixels)
    if 0 not in axes.batch:
        stack = axes.stack(pixels)
        tones = _choose_tones(place.to_host(stack[:, ::rows, ::columns]), look)
        _map(place, stack, result.stack, tones, look.saturation, bool(check_values))
    return result.deliver(hdr)


def _choose_tones(samples: np.ndarray, look: _Look) -> np.ndarray:
    """Samples (..., rows, columns, channels) -> (..., 5): each image's floor, then its tone."""
    black, middle, white = np.moveaxis(_log_percentiles(samples), -1, 0)
    floor = white + _HEADROOM - _STOPS
    black, middle = np.maximum(black, floor), np.maximum(middle, floor)
    compression = np.minimum(1, look.dynamic_range / np.maximum(white - black, 1e-3))
    # Aim the middle at middle grey, unless that would push white far into the shoulder.
    highlights = compression * (white - middle)
    key = _MIDDLE_GREY - 0.5 * np.maximum(highlights + _MIDDLE_GREY, 0)
    offset = key + compression * (floor - middle) + look.exposure
    burn = np.exp2(-2 * np.maximum(key + highlights + look.exposure, 0))
    detail_gain = 1 + look.detail - compression
    return np.stack([floor, compression * _STOPS, detail_gain, offset, burn], -1, dtype=np.float32)


def _log_percentiles(samples: np.ndarray) -> np.ndarray:
    """The percentiles of each image's log luminance, over the samples that have one."""
    *batch, _, _, channels = samples.shape
    with np.errstate(all="ignore"):
        colours = np.maximum(samples[..., :3], 0, dtype=np.float64)
        logs = np.log2(colours[..., 0] if channels < 3 else colours @ _REC_709).reshape(*batch, -1)
    usable = np.abs(logs) < 127
    ordered = np.sort(np.where(usable, logs, np.inf))
    ranks = (usable.sum(axis=-1, keepdims=True) * np.array(_PERCENTILES)).astype(np.intp)
    return np.nan_to_num(np.take_along_axis(ordered, ranks, -1), posinf=0)


@cache
def _detail_table() -> np.ndarray:
    """With a slope of 0, this makes the Laplacian filter return the texture alone, in stops."""
    value, level = _curves.table_axes(_INTENSITY_LEVELS)
    return _curves.freeze(_DETAIL_STOPS * np.tanh((value - level) * _STOPS / _DETAIL_STOPS))


def _map(
    place: Host, hdr: Any, out: Any, tones: np.ndarray, saturation: float, check: bool
) -> None:
    logs, details = (place.empty((*hdr.shape[:3], 1), _FLOAT32) for _ in range(2))
    kernels = place.kernels("tonemap")
    if kernels.encode_log(hdr, logs, np.ascontiguousarray(tones[:, 0]), _STOPS, check):
        raise ValueError("hdr holds NaN or infinity: replace them, as with np.nan_to_num")
    place.kernels("laplacian").local_laplacian(
        logs, details, _detail_table(), 0.0, _PYRAMID_LEVELS, 0.0, (0.0, 1.0), False, False
    )
    kernels.render(hdr, logs, details, out, np.ascontiguousarray(tones[:, 1:]), saturation)


def _map_tile(
    tile: np.ndarray,
    tones: np.ndarray,
    *,
    saturation: float,
    check: bool,
    channel_axis: int,
    backend: str,
) -> Any:
    place = choose_place(backend, tile)
    axes: Axes = find_axes("hdr", tile.shape, channel_axis)
    result = Result(place, axes, _FLOAT32, None)
    stack = axes.stack(place.take("hdr", tile))
    _map(place, stack, result.stack, tones.reshape(-1, tones.shape[-1]), saturation, check)
    return result.deliver(tile)
