"""The front door of the local Laplacian filter."""

from functools import partial
from typing import Any

import numpy as np

from lumagrid import _checks, _curves, _tiling
from lumagrid._axes import Axes, find_axes, require_grey_or_rgb
from lumagrid._places import Host, Result, choose_place, is_lazy

MAX_INTENSITY_LEVELS = 256
MAX_PYRAMID_LEVELS = 20
_EPSILON = 0.01  # Keeps the noise in dark pixels from being scaled up with their brightness.


def local_laplacian(
    image: Any,
    detail: float = 1.0,
    contrast: float = 1.0,
    *,
    curve: _curves.Curve | None = None,
    intensity_levels: int = 8,
    pyramid_levels: int = 8,
    value_range: tuple[float, float] | None = None,
    clip: bool = True,
    channel_axis: int | str | None = "auto",
    out: Any = None,
    backend: str = "auto",
    check_values: bool = True,
) -> Any:
    """Boost or smooth detail, and change contrast, without halos.

    Parameters
    ----------
    image : array
        Grey or RGB, or a batch. Alpha passes through.
    detail : float
        0 leaves small differences alone, 1 about doubles them, and -1 flattens them.
    contrast : float
        Scales large differences: below 1 compresses them. ``detail=0, contrast=1`` changes nothing.
    curve : callable, optional
        ``curve(value, level)``, vectorised on 0..1, says what becomes of a value next to a pixel
        of brightness `level`. It replaces `detail` and `contrast`. See `paris_curve`.
    intensity_levels : int
        How many levels the curve is sampled at, from 2 to 256. Without a curve, differences up
        to about ``1 / (intensity_levels - 1)`` of the range count as detail.
    pyramid_levels : int
        From 1 to 20. Features up to about ``2 ** pyramid_levels`` pixels are affected.
    value_range : (float, float), optional
        Black and white. By default, those of the type.
    clip : bool
        Whether to clip the result to the range. Integers always saturate at their type's limits.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape and type.

    References
    ----------
    Paris, Hasinoff and Kautz, "Local Laplacian filters", 2011.
    Aubry, Paris, Hasinoff, Kautz and Durand, "Fast local Laplacian filters", 2014.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> lg.local_laplacian(np.array([[128, 128, 138, 128, 128]], np.uint8))
    array([[128, 128, 145, 128, 128]], dtype=uint8)
    """
    detail = _checks.number("detail", detail, -_curves.MAX_STRENGTH, _curves.MAX_STRENGTH)
    contrast = _checks.number("contrast", contrast, -_curves.MAX_STRENGTH, _curves.MAX_STRENGTH)
    levels = _checks.whole("intensity_levels", intensity_levels, 2, MAX_INTENSITY_LEVELS)
    depth = _checks.whole("pyramid_levels", pyramid_levels, 1, MAX_PYRAMID_LEVELS)
    if curve is not None and (detail, contrast) != (1, 1):
        raise ValueError("curve replaces detail and contrast: pass either it or them")
    place = _tiling.Lazy(backend, out) if is_lazy(image) else choose_place(backend, image)
    pixels = place.take("image", image)
    axes = find_axes("image", pixels.shape, channel_axis)
    require_grey_or_rgb("image", axes)
    limits = _checks.value_range("value_range", value_range, pixels.dtype)
    if curve is None:
        table = _curves.halide_table(detail, contrast, levels)
    else:
        table = _curves.curve_table(curve, levels)
    settings = (table, contrast, depth, limits, bool(clip), bool(check_values))

    if isinstance(place, _tiling.Lazy):
        filter_tile = partial(_filter_tile, settings=settings)
        return place.map_tiles(filter_tile, [(pixels, axes)], axes, pixels.dtype, *reach(depth))
    return _filter(place, pixels, axes, out, *settings).deliver(image)


def reach(pyramid_levels: int) -> tuple[int, int]:
    """The halo and the alignment, in pixels, with which tiles give the whole image's result."""
    coarsest = 2 ** (pyramid_levels - 1)
    return 3 * coarsest, coarsest


def require_room(axes: Axes, intensity_levels: int) -> None:
    """Refuse an image whose pyramids, from the third level up, would be absurdly large."""
    _checks.affordable(
        axes.height * axes.width * (intensity_levels + 1) / 3,
        "the pyramids",
        "use fewer intensity_levels, or pass a Dask array to work in tiles",
    )


def _filter(
    place: Host,
    pixels: Any,
    axes: Axes,
    out: Any,
    table: np.ndarray,
    slope: float,
    depth: int,
    limits: _checks.Range,
    clip: bool,
    check: bool,
) -> Result:
    require_room(axes, table.shape[1])
    result = Result(place, axes, pixels.dtype, out, pixels)
    if 0 not in axes.batch and place.kernels("laplacian").local_laplacian(
        axes.stack(pixels), result.stack, table, slope, depth, _EPSILON, limits, clip, check
    ):
        raise _checks.bad_values("image", "value_range", limits)
    return result


def _filter_tile(tile: np.ndarray, *, settings: Any, channel_axis: int, backend: str) -> Any:
    place = choose_place(backend, tile)
    axes = find_axes("image", tile.shape, channel_axis)
    return _filter(place, place.take("image", tile), axes, None, *settings).deliver(tile)
