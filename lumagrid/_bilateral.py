"""The front door of the bilateral filter."""

from functools import partial
from typing import Any

from lumagrid import _checks, _tiling
from lumagrid._axes import companion_axes, find_axes, require_grey_or_rgb
from lumagrid._places import Result, choose_place, is_lazy

MAX_SIGMA_SPATIAL = 1024
MIN_SIGMA_COLOR = 0.001
_HALO_CELLS = 4  # Half a cell of splat, two of blur and one of slice, rounded up.
_BAD_IMAGE = 1  # The first bit of the kernels' answer; the second is the guide's.


def bilateral_filter(
    image: Any,
    sigma_spatial: int = 8,
    sigma_color: float = 0.1,
    *,
    guide: Any = None,
    value_range: tuple[float, float] | None = None,
    guide_range: tuple[float, float] | None = None,
    channel_axis: int | str | None = "auto",
    out: Any = None,
    backend: str = "auto",
    check_values: bool = True,
) -> Any:
    """Smooth an image but keep its edges, with a bilateral grid.

    Parameters
    ----------
    image : array
        Grey or RGB, with or without alpha, or a batch. With a guide, any number of channels.
    sigma_spatial : int
        The side of a grid cell in pixels, from 1 to 1024. It smooths like a Gaussian whose sigma
        is 1.12 times this.
    sigma_color : float
        The height of a grid cell, as a fraction of the range; at least 0.001. Steps in
        brightness several times larger survive.
    guide : array, optional
        A grey or RGB image of the same size and of any type, whose edges are kept in place of
        the image's own (joint bilateral filtering).
    value_range, guide_range : (float, float), optional
        Black and white in the image and in the guide. By default, those of the type.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape and type.

    References
    ----------
    Chen, Paris and Durand, "Real-time edge-aware image processing with the bilateral grid", 2007.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> lg.bilateral_filter(np.array([[49, 51, 50, 200, 201, 199]], np.uint8), 1)
    array([[ 50,  50,  50, 200, 200, 200]], dtype=uint8)
    """
    cell = _checks.whole("sigma_spatial", sigma_spatial, 1, MAX_SIGMA_SPATIAL)
    sigma_color = _checks.number("sigma_color", sigma_color, MIN_SIGMA_COLOR)
    lazy = is_lazy(image) or (guide is not None and is_lazy(guide))
    place = _tiling.Lazy(backend, out) if lazy else choose_place(backend, image)
    pixels = place.take("image", image)
    axes = find_axes("image", pixels.shape, channel_axis)
    limits = guide_limits = _checks.value_range("value_range", value_range, pixels.dtype)
    if guide is None:
        require_grey_or_rgb("image", axes, "pass a guide, or check channel_axis")
        if guide_range is not None:
            raise ValueError("guide_range needs a guide: the image's own range is value_range")
    else:
        guide = place.take("guide", guide)
        guide_axes = companion_axes("guide", guide.shape, "image", axes)
        require_grey_or_rgb("guide", guide_axes)
        guide_limits = _checks.value_range("guide_range", guide_range, guide.dtype)

    if isinstance(place, _tiling.Lazy):
        smooth = partial(
            _filter_tile,
            sigma_spatial=cell,
            sigma_color=sigma_color,
            value_range=value_range,
            guide_range=guide_range,
            check_values=check_values,
        )
        inputs = [(pixels, axes)] if guide is None else [(pixels, axes), (guide, guide_axes)]
        return place.map_tiles(smooth, inputs, axes, pixels.dtype, _HALO_CELLS * cell, cell)

    result = Result(place, axes, pixels.dtype, out, pixels, guide)
    if 0 not in axes.batch:
        faults = place.kernels("bilateral").bilateral_filter(
            axes.stack(pixels),
            None if guide is None else guide_axes.stack(guide),
            result.stack,
            cell,
            sigma_color,
            limits,
            guide_limits,
            bool(check_values),
        )
        if faults & _BAD_IMAGE:
            raise _checks.bad_values("image", "value_range", limits)
        if faults:
            raise _checks.bad_values("guide", "guide_range", guide_limits)
    return result.deliver(image)


def _filter_tile(image: Any, guide: Any = None, **options: Any) -> Any:
    return bilateral_filter(image, guide=guide, **options)
