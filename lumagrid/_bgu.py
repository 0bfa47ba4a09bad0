"""The front door of bilateral guided upsampling."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lumagrid import _checks, _tiling
from lumagrid._axes import Axes, companion_axes, find_axes, require_grey_or_rgb
from lumagrid._model import MAX_CELL_SIZE, MAX_INTENSITY_BINS, BGUModel, nodes_along
from lumagrid._places import Host, Result, choose_place, is_lazy

PRIORS = ("global", "identity")
MIN_REGULARIZATION = 1e-9
# Chosen with bench/bgu_quality.py.
CELL_SIZE, INTENSITY_BINS, REGULARIZATION, PRIOR = 4, 8, 1e-4, "global"

_FLOAT32 = np.dtype(np.float32)
_BAD_SOURCE, _BAD_TARGET = 1, 2  # Bits of the kernels' answer; the third is the weights'.


class _Fit(NamedTuple):
    """The fields of a `BGUModel`, with coefficients that may still be on a device."""

    coefficients: Any
    source_size: tuple[int, int]
    cell_size: int
    target_dtype: np.dtype
    target_range: _checks.Range | None
    keeps_alpha: bool
    has_channel_axis: bool


class _Slicing(NamedTuple):
    """What the apply kernels need besides arrays."""

    step: tuple[float, float]  # Grid cells per pixel, along y and x.
    value_range: _checks.Range
    result_range: _checks.Range
    clip: bool
    check: bool


def bgu_fit(
    source: Any,
    target: Any,
    *,
    cell_size: int = CELL_SIZE,
    intensity_bins: int = INTENSITY_BINS,
    regularization: float = REGULARIZATION,
    prior: str = PRIOR,
    weights: Any = None,
    value_range: tuple[float, float] | None = None,
    target_range: tuple[float, float] | None = None,
    channel_axis: int | str | None = "auto",
    backend: str = "auto",
    check_values: bool = True,
) -> BGUModel:
    """Learn the edit that turns a small image into another, as local affine colour maps.

    Parameters
    ----------
    source : array
        The image before the edit: grey or RGB, with or without alpha. A batch gives a batch of
        fits in one model.
    target : array
        The same pixels after the edit, of any type. If it has another number of channels than
        the source, all of them are fitted; otherwise alpha is left out, and later passes through.
    cell_size : int
        The side of a grid cell in source pixels, from 1 to 1024.
    intensity_bins : int
        The cells along brightness, from 1 to 256.
    regularization : float
        How hard each cell is pulled towards the prior, in pixels' worth of weight.
    prior : {"global", "identity"}
        What cells with few pixels do: follow the whole image's affine fit, or change nothing.
    weights : array, optional
        How much each pixel counts, from 0 up, in the shape of the source without its channels.
    value_range, target_range : (float, float), optional
        Black and white in the source and in the target. By default, those of their types.
    channel_axis, backend, check_values
        As for every operator; see docs/api.md.

    References
    ----------
    Chen, Adams, Wadhwa and Hasinoff, "Bilateral guided upsampling", 2016.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> small = np.arange(256, dtype=np.uint8).reshape(16, 16)
    >>> negative = lg.bgu_fit(small, 255 - small)
    >>> lg.bgu_apply(negative, np.array([[0, 100, 255]], np.uint8))
    array([[255, 155,   0]], dtype=uint8)
    """
    place = choose_place(backend, source)
    grid = (cell_size, intensity_bins, regularization, prior)
    ranges = (value_range, target_range)
    fit = _fit(place, source, target, weights, *grid, *ranges, channel_axis, bool(check_values))
    return BGUModel(**fit._replace(coefficients=place.to_host(fit.coefficients))._asdict())


def bgu_apply(
    model: BGUModel,
    image: Any,
    *,
    value_range: tuple[float, float] | None = None,
    clip: bool = True,
    dtype: Any = None,
    channel_axis: int | str | None = "auto",
    out: Any = None,
    backend: str = "auto",
    check_values: bool = True,
) -> Any:
    """Apply a fitted edit to the same scene at any size.

    Parameters
    ----------
    model : BGUModel
        From `bgu_fit` or `BGUModel.load`.
    image : array
        Grey or RGB, as the source was. A batch shares one fit, or matches the model's batch.
    value_range : (float, float), optional
        Black and white in the image. By default, those of its type.
    clip : bool
        Whether to clip the result to its range. Integers always saturate at their type's limits.
    dtype : dtype, optional
        The result's type, by default the target's. Another type brings its own range, except that
        floats keep a `target_range` that was given to the fit.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's size, with the target's channels.
    """
    if not isinstance(model, BGUModel):
        raise TypeError(f"model must be a BGUModel from bgu_fit, not {type(model).__name__}")
    place = _tiling.Lazy(backend, out) if is_lazy(image) else choose_place(backend, image)
    options = (value_range, bool(clip), dtype, channel_axis, out, bool(check_values))
    return _apply(place, model, image, *options)


def bgu_upsample(
    source: Any,
    target: Any,
    image: Any,
    *,
    cell_size: int = CELL_SIZE,
    intensity_bins: int = INTENSITY_BINS,
    regularization: float = REGULARIZATION,
    prior: str = PRIOR,
    weights: Any = None,
    value_range: tuple[float, float] | None = None,
    target_range: tuple[float, float] | None = None,
    clip: bool = True,
    dtype: Any = None,
    channel_axis: int | str | None = "auto",
    out: Any = None,
    backend: str = "auto",
    check_values: bool = True,
) -> Any:
    """Do to `image` what was done to its small copy `source` to make `target`.

    This is `bgu_fit` followed by `bgu_apply`, which describe the parameters. `value_range` holds
    for both the source and the image.
    """
    lazy = _tiling.Lazy(backend, out) if is_lazy(image) else None
    place = choose_place(backend, source if lazy else image)
    grid = (cell_size, intensity_bins, regularization, prior)
    ranges = (value_range, target_range)
    fit = _fit(place, source, target, weights, *grid, *ranges, channel_axis, bool(check_values))
    if lazy:
        fit = fit._replace(coefficients=place.to_host(fit.coefficients))
    options = (value_range, bool(clip), dtype, channel_axis, out, bool(check_values))
    return _apply(lazy or place, fit, image, *options)


def _fit(
    place: Host,
    source: Any,
    target: Any,
    weights: Any,
    cell_size: int,
    intensity_bins: int,
    regularization: float,
    prior: str,
    value_range: Any,
    target_range: Any,
    channel_axis: Any,
    check: bool,
) -> _Fit:
    cell = _checks.whole("cell_size", cell_size, 1, MAX_CELL_SIZE)
    bins = _checks.whole("intensity_bins", intensity_bins, 1, MAX_INTENSITY_BINS)
    regularization = _checks.number("regularization", regularization, MIN_REGULARIZATION)
    _checks.choice("prior", prior, PRIORS)
    source, target = place.take("source", source), place.take("target", target)
    axes = find_axes("source", source.shape, channel_axis)
    require_grey_or_rgb("source", axes)
    target_axes = companion_axes("target", target.shape, "source", axes)
    limits = _checks.value_range("value_range", value_range, source.dtype)
    target_limits = _checks.value_range("target_range", target_range, target.dtype)
    if weights is not None:
        weights = _stack_weights(place, weights, axes)

    keeps_alpha = target_axes.channels == axes.channels
    outputs = axes.colours if keeps_alpha else target_axes.channels
    rows, columns = nodes_along(axes.height, cell), nodes_along(axes.width, cell)
    shape = (axes.stack_shape[0], rows, columns, bins + 1, outputs, axes.colours + 1)
    _checks.affordable(
        4 * math.prod(shape), "the model", "use a smaller source, larger cells or fewer bins"
    )
    coefficients = place.empty(shape, _FLOAT32)
    if shape[0]:
        faults = place.kernels("bgu").bgu_fit(
            axes.stack(source),
            target_axes.stack(target),
            weights,
            coefficients,
            cell,
            regularization,
            prior,
            limits,
            target_limits,
            check,
        )
        if faults & _BAD_SOURCE:
            raise _checks.bad_values("source", "value_range", limits)
        if faults & _BAD_TARGET:
            raise _checks.bad_values("target", "target_range", target_limits)
        if faults:
            raise ValueError("weights must be finite and not negative")
    return _Fit(
        coefficients.reshape(axes.batch + shape[1:]),
        (axes.height, axes.width),
        cell,
        target.dtype,
        None if target_range is None else target_limits,
        keeps_alpha,
        target_axes.channel_axis is not None,
    )


def _stack_weights(place: Host, weights: Any, source: Axes) -> Any:
    if isinstance(weights, np.ndarray) and weights.dtype == np.bool_:
        weights = weights.view(np.uint8)
    weights = place.take("weights", weights)
    axes = companion_axes("weights", weights.shape, "source", source)
    if axes.channels != 1:
        raise ValueError(f"weights must have one number for each pixel, not {axes.channels}")
    return axes.stack(weights)


def _apply(
    place: Host | _tiling.Lazy,
    model: BGUModel | _Fit,
    image: Any,
    value_range: Any,
    clip: bool,
    dtype: Any,
    channel_axis: Any,
    out: Any,
    check: bool,
) -> Any:
    pixels = place.take("image", image)
    axes = find_axes("image", pixels.shape, channel_axis)
    result_axes = _result_axes(model, axes)
    dtype = model.target_dtype if dtype is None else _checks.result_type(dtype)
    kept_range = model.target_range if dtype.kind == "f" or dtype == model.target_dtype else None
    height, width = model.source_size
    slicing = _Slicing(
        (height / (axes.height * model.cell_size), width / (axes.width * model.cell_size)),
        _checks.value_range("value_range", value_range, pixels.dtype),
        kept_range or _checks.value_range("dtype", None, dtype),
        clip,
        check,
    )
    if isinstance(place, _tiling.Lazy):
        apply_tile = partial(
            _apply_tile, slicing=slicing, channels=result_axes.channels, dtype=dtype
        )
        return place.map_located(apply_tile, pixels, axes, result_axes, dtype, model.coefficients)

    result = Result(place, result_axes, dtype, out, pixels)
    if 0 not in axes.batch:
        _slice(place, model.coefficients, axes.stack(pixels), result.stack, (0, 0), slicing)
    return result.deliver(image)


def _result_axes(model: BGUModel | _Fit, axes: Axes) -> Axes:
    shape = model.coefficients.shape
    batch, outputs, inputs = shape[:-5], shape[-2], shape[-1] - 1
    if axes.colours != inputs:
        raise ValueError(
            f"image has {axes.channels} channels, but the model was fitted on a "
            f"{'grey' if inputs == 1 else 'RGB'} source: convert the image, or check channel_axis"
        )
    if batch and batch != axes.batch:
        raise ValueError(
            f"the model was fitted on a batch of shape {batch}, but image is a batch of shape "
            f"{axes.batch}: pass one image for each fit"
        )
    channels = axes.channels if model.keeps_alpha else outputs
    has_axis = channels > 1 or model.has_channel_axis
    return axes.resized(axes.height, axes.width, channels if has_axis else None)


def _slice(
    place: Host, maps: Any, image: Any, out: Any, origin: tuple[int, int], slicing: _Slicing
) -> None:
    maps = maps.reshape((math.prod(maps.shape[:-5]), *maps.shape[-5:]))
    if place.kernels("bgu").bgu_apply(maps, image, out, origin, *slicing):
        raise _checks.bad_values("image", "value_range", slicing.value_range)


def _apply_tile(
    tile: np.ndarray,
    maps: np.ndarray,
    origin: tuple[int, int],
    *,
    slicing: _Slicing,
    channels: int,
    dtype: np.dtype,
    channel_axis: int,
    backend: str,
) -> Any:
    place = choose_place(backend, tile)
    axes = find_axes("image", tile.shape, channel_axis)
    result = Result(place, axes.resized(axes.height, axes.width, channels), dtype, None)
    stack = axes.stack(place.take("image", tile))
    _slice(place, np.ascontiguousarray(maps), stack, result.stack, origin, slicing)
    return result.deliver(tile)
