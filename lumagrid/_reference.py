"""The references behind the calling convention that all back ends share.

This module is that convention's definition. Images are (N, H, W, C) arrays of any pixel type and
any strides, with no empty axis, and `out` overlaps no input. Colours are taken to 0..1 by their
range, as in `_unit`; alpha is not. Functions that take `check` return one bit for each input that
holds bad values, the first input's being the lowest, and then `out` holds nothing of use.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import refimpl._tonemap
import refimpl.bgu
import refimpl.bilateral
import refimpl.blur
import refimpl.laplacian
import refimpl.normalize
from lumagrid import _checks
from lumagrid._checks import Range

# Unchecked bad values give unspecified results, without warnings, on every back end.
_quietly: Callable[[Any], Any] = np.errstate(all="ignore")


@_quietly
def box_blur(image: np.ndarray, out: np.ndarray, size: int, mode: str, arithmetic: str) -> None:
    _require_room(image, 3 * image.shape[3], border=size)
    for pixels, result in zip(image, out, strict=True):
        _store(result, refimpl.blur.box_blur(pixels, size, mode, arithmetic))


@_quietly
def bilateral_filter(
    image: np.ndarray,
    guide: np.ndarray | None,
    out: np.ndarray,
    cell: int,
    sigma_color: float,
    value_range: Range,
    guide_range: Range,
    check: bool,
) -> int:
    terms = image.shape[3] + 1
    _require_room(image, terms * (6 + 3 * (1 / sigma_color + 2) / cell**2), border=6 * cell)
    colours = _colours(image)
    for index, result in enumerate(out):
        pixels = _unit(image[index], value_range, colours)
        edges = None if guide is None else _unit(guide[index], guide_range, _colours(guide))
        if check and _is_bad(pixels, colours):
            return 1
        if check and edges is not None and _is_bad(edges, _colours(edges)):
            return 2
        smooth = refimpl.bilateral.bilateral_filter(pixels, cell, sigma_color, edges)
        _store(result[..., :colours], _scaled(smooth[..., :colours], value_range, clip=False))
        _store(result[..., colours:], smooth[..., colours:])
    return 0


@_quietly
def local_laplacian(
    image: np.ndarray,
    out: np.ndarray,
    table: np.ndarray,
    slope: float,
    pyramid_levels: int,
    epsilon: float,
    value_range: Range,
    clip: bool,
    check: bool,
) -> int:
    """`table` is read-only float32, (256 * (levels - 1) + 1, levels), in main memory."""
    _require_room(image, 5 * table.shape[1])
    colours = _colours(image)
    for original, result in zip(image, out, strict=True):
        pixels = _unit(original, value_range, colours)
        if check and _is_bad(pixels, colours):
            return 1
        filtered = refimpl.laplacian.local_laplacian(
            pixels[..., :colours], table, slope, pyramid_levels, epsilon
        )
        _store(result[..., :colours], _scaled(filtered, value_range, clip))
        _pass_alpha(original, result, colours)
    return 0


@_quietly
def bgu_fit(
    source: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray | None,
    maps: np.ndarray,
    cell: int,
    regularization: float,
    prior: str,
    value_range: Range,
    target_range: Range,
    check: bool,
) -> int:
    """Fill contiguous float32 `maps`, (N, rows, columns, bins + 1, outputs, inputs + 1).

    The target's first `outputs` channels are its colours. Weights count as they are, unscaled.
    """
    depth, outputs, size = maps.shape[3:]
    _require_room(source, size * (size + outputs) * (2 + 3 * depth / cell**2), border=8 * cell)
    for index in range(len(maps)):
        before = _unit(source[index], value_range, size - 1)
        after = _unit(target[index], target_range, outputs)
        weight = None if weights is None else weights[index, ..., 0].astype(np.float32)
        bad_weights = weight is not None and not (np.isfinite(weight) & (weight >= 0)).all()
        faults = _is_bad(before, size - 1) | _is_bad(after, outputs) << 1 | bad_weights << 2
        if check and faults:
            return faults
        before, after = before[..., : size - 1], after[..., :outputs]
        maps[index] = refimpl.bgu.bgu_fit(
            before, after, cell, depth - 1, regularization, prior, weight
        )
    return 0


@_quietly
def bgu_apply(
    maps: np.ndarray,
    image: np.ndarray,
    out: np.ndarray,
    origin: tuple[int, int],
    step: tuple[float, float],
    value_range: Range,
    result_range: Range,
    clip: bool,
    check: bool,
) -> int:
    """`maps` holds N fits or one, in main memory or in the back end's own place.

    If `out` has a channel more than the maps have outputs, it gets the image's alpha.
    """
    outputs, size = maps.shape[4:]
    _require_room(image, 4 * outputs * size)
    for index, result in enumerate(out):
        pixels = _unit(image[index], value_range, size - 1)
        if check and _is_bad(pixels, size - 1):
            return 1
        edited = refimpl.bgu.bgu_apply(
            maps[index % len(maps)], pixels[..., : size - 1], step, origin
        )
        _store(result[..., :outputs], _scaled(edited, result_range, clip))
        _pass_alpha(image[index], result, outputs)
    return 0


@_quietly
def normalize(
    image: np.ndarray,
    out: np.ndarray,
    input_scale: float,
    mean: tuple[float, ...],
    std: tuple[float, ...],
) -> None:
    _require_room(image, 10)
    for pixels, result in zip(image, out, strict=True):
        _store(result, refimpl.normalize.normalize(pixels, mean, std, input_scale, out.shape[3]))


@_quietly
def encode_log(
    hdr: np.ndarray, logs: np.ndarray, floors: np.ndarray, stops: float, check: bool
) -> int:
    """`logs` is float32 (N, H, W, 1), and `floors` float32 (N,) in main memory."""
    _require_room(hdr, 10)
    for pixels, result, floor in zip(hdr, logs, floors, strict=True):
        if check and _is_bad(pixels.astype(np.float32), colours=0):
            return 1
        result[...] = refimpl._tonemap.encode_log(pixels[..., : _colours(hdr)], floor, stops)
    return 0


@_quietly
def render(
    hdr: np.ndarray,
    logs: np.ndarray,
    details: np.ndarray,
    out: np.ndarray,
    tones: np.ndarray,
    saturation: float,
) -> None:
    """`tones` is float32 (N, 4) in main memory."""
    colours = _colours(hdr)
    for i, result in enumerate(out):
        light = hdr[i, ..., :colours]
        picture = refimpl._tonemap.render(light, logs[i], details[i], tones[i], saturation)
        result[..., :colours] = picture
        _pass_alpha(hdr[i], result, colours)


def _colours(image: np.ndarray) -> int:
    return int(image.shape[-1] - (image.shape[-1] in (2, 4)))


def _unit(pixels: np.ndarray, limits: Range, colours: int) -> np.ndarray:
    """Bins depend on every bit of this: one subtraction and one product, in float32."""
    low, high = limits
    unit = pixels.astype(np.float32)
    unit[..., :colours] = (unit[..., :colours] - np.float32(low)) * np.float32(1 / (high - low))
    return unit


def _is_bad(unit: np.ndarray, colours: int) -> bool:
    return not (np.isfinite(unit).all() and (np.abs(unit[..., :colours] - 0.5) <= 1).all())


def _scaled(unit: np.ndarray, limits: Range, clip: bool) -> np.ndarray:
    return (np.clip(unit, 0, 1) if clip else unit) * (limits[1] - limits[0]) + limits[0]


def _store(result: np.ndarray, values: np.ndarray) -> None:
    if result.dtype.kind == "u":
        values = np.clip(np.rint(values), 0, np.iinfo(result.dtype).max)
    result[...] = values


def _pass_alpha(image: np.ndarray, result: np.ndarray, colours: int) -> None:
    """Alpha keeps its share of its type's range, and every bit if the type stays."""
    if result.shape[-1] > colours:
        before, after = (_checks.value_range("", None, each.dtype)[1] for each in (image, result))
        _store(result[..., -1], image[..., -1].astype(np.float64) * (after / before))


def _require_room(image: np.ndarray, floats_per_pixel: float, border: int = 0) -> None:
    size = 8 * floats_per_pixel * (image.shape[1] + border) * (image.shape[2] + border)
    _checks.affordable(size, "the reference", "use backend='cpu'")
