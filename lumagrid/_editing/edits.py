"""The operators as edits of layers, which know what their values mean."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import lumagrid as lg
from lumagrid._editing import hidden, layers, light
from lumagrid._editing.layers import Edit, Layer
from lumagrid._files import colour
from lumagrid._files.picture import NO_DATA
from lumagrid._files.pixels import as_type, range_of, rounded, sparing_glow, with_room

# From values and their weights, with the operator's options, to new values of the same type.
Filter = Callable[..., np.ndarray]


def guide_from(picture: lg.Picture, guide_range: Any) -> np.ndarray:
    colours, alpha = layers.shown(picture)
    return hidden.covered(light.binnable(colours, guide_range), layers.weights_of(alpha))


def weights_from(picture: lg.Picture) -> np.ndarray:
    """A picture's brightness, as (height, width, 1)."""
    return as_type(layers.shown(picture)[0].pixels, "float32").mean(axis=-1, keepdims=True)


def meter_from(picture: lg.Picture) -> np.ndarray:
    colours, alpha = layers.shown(picture)
    return hidden.covered(light.as_light(colours).pixels, layers.weights_of(alpha))


def _require_same_size(pixels: np.ndarray, **options: np.ndarray | None) -> None:
    for option, other in options.items():
        if other is not None and other.shape[:2] != pixels.shape[:2]:
            sizes = " and ".join(f"{each.shape[1]}×{each.shape[0]}" for each in (pixels, other))
            raise ValueError(f"it has another size than --{option} ({sizes}): resize one to match")


def filtering(function: Filter, **options: Any) -> Edit:
    """Filter what is visible, and leave what is hidden as it was."""

    def colours(layer: Layer) -> lg.Picture:
        picture, weights = layer.picture, hidden.significant(layer.weights)
        logs = light.in_logs(picture, options["value_range"])
        unclipped = {"clip": False} if logs and "clip" in options else {}
        values = light.binnable(picture, options["value_range"])
        pixels = function(values, weights, **options | unclipped)
        if logs:
            pixels = as_type(light.from_log(pixels), picture.pixels.dtype)
        if weights is not None:
            pixels = np.where(weights > 0, pixels, picture.pixels)
        return replace(picture, pixels=pixels)

    return Edit(colours)


def _covering(operator: Filter, values: np.ndarray, weights: Any, **options: Any) -> np.ndarray:
    """An operator that takes no weights. Faint pixels change as much as their cover does."""
    cover = hidden.covered(values, weights)
    result = operator(cover, **options)
    if weights is None:
        return result
    result = result + np.subtract(values, cover, dtype=np.float32)
    if options.get("clip"):
        limits = options["value_range"] or range_of(values.dtype)
        result = np.clip(result, min(limits), max(limits))
    return rounded(result, values.dtype)


def _weighted_bilateral(values: np.ndarray, weights: Any, **options: Any) -> np.ndarray:
    """Smooth the weighted colours and the weights alike, and divide."""
    if weights is None:
        return lg.bilateral_filter(values, **options)
    black, _ = options["value_range"] = options["value_range"] or range_of(values.dtype)
    visible = np.where(weights > 0, values.astype(np.float32), black)
    if options["guide"] is None:
        options.update(guide=visible, guide_range=options["value_range"])
    weighted = np.concatenate([black + (visible - black) * weights, weights], axis=-1)
    sums = lg.bilateral_filter(weighted, **options)
    means = black + (sums[..., :-1] - black) / np.where(sums[..., -1:] > 0, sums[..., -1:], 1)
    return rounded(means, values.dtype)


def enhance(**options: Any) -> Edit:
    return filtering(partial(_covering, lg.local_laplacian), **options)


def adjust(**options: Any) -> Edit:
    sliders = filtering(partial(_covering, lg.adjust), **options)

    def colours(layer: Layer) -> lg.Picture:
        picture = layer.picture
        if not light.in_logs(picture, options["value_range"]):
            return sliders.colours(layer)
        # The sliders are made for the curve of a display, and keep its black and its white.
        encoded = colour.to_srgb(light.without_infinity(as_type(picture.pixels, "float32")))
        shown = replace(picture, pixels=np.clip(encoded, 0, 1), linear=False)
        change = sliders.colours(layer._replace(picture=shown)).pixels - shown.pixels
        adjusted = colour.from_srgb(encoded + change)
        return replace(picture, pixels=with_room(adjusted, picture.pixels.dtype))

    return Edit(colours)


def smooth(**options: Any) -> Edit:
    return filtering(_weighted_bilateral, **options)


def denoise(mask: np.ndarray | None, **options: Any) -> Edit:
    def weighted(values: np.ndarray, weights: Any, **options: Any) -> np.ndarray:
        _require_same_size(values, weights=mask)
        return lg.color_bilateral(values, weights=layers.product(weights, mask), **options)

    return filtering(weighted, **options)


def denoise_automatically(depth: int = 1, **options: Any) -> Edit:
    def visible(values: np.ndarray, weights: Any, value_range: None) -> np.ndarray:
        if weights is not None and weights.any():  # A flat colour is not measured as noise.
            shown = values[weights[..., 0] > 0]
            values = np.where(weights > 0, values, np.median(shown, axis=0).astype(values.dtype))
        slices = values.reshape(depth, -1, *values.shape[1:])
        return lg.denoise(slices, volume=depth > 1, **options).reshape(values.shape)

    return filtering(visible, value_range=None)


def fill(mask: np.ndarray | None, guide: np.ndarray, **options: Any) -> Edit:
    """The values are measurements, so no curve is applied to them."""

    def colours(layer: Layer) -> lg.Picture:
        picture, pixels = layer.picture, layer.picture.pixels
        _require_same_size(pixels, guide=guide, valid=mask)
        valid = np.isfinite(pixels).all(axis=-1, keepdims=True)
        if pixels.dtype.kind != "f" and mask is None and NO_DATA not in picture.metadata:
            valid = pixels.any(axis=-1, keepdims=True)
        for weights in (mask, layer.weights):
            valid &= weights is None or weights > 0
        filled = lg.fill_holes(pixels, guide, valid=valid, **options)
        return replace(picture, pixels=filled, linear=picture.linear or layer.destination.linear)

    def alpha(values: np.ndarray) -> np.ndarray:
        return np.where(values > 0, values, values.dtype.type(range_of(values.dtype)[1]))

    return Edit(colours, alpha, keeps_gaps=False, is_for_maps=True)


def refine(**options: Any) -> Edit:
    """No curve is applied to a mask. That of a cut-out is its alpha, so its colours are kept."""

    def refined(mask: np.ndarray) -> np.ndarray:
        _require_same_size(mask, guide=options["guide"])
        return np.clip(lg.guided_filter(mask, **options), mask.min(), mask.max())

    def colours(layer: Layer) -> lg.Picture:
        picture = layer.picture
        if layer.weights is not None and NO_DATA not in picture.metadata:
            return picture
        pixels = refined(hidden.covered(picture.pixels, layer.weights))
        return replace(picture, pixels=pixels, linear=picture.linear or layer.destination.linear)

    return Edit(colours, alpha=refined)


def blur(**options: Any) -> Edit:
    box: Filter = partial(lg.box_blur, channel_axis=-1, **options)
    # A square of one pixel mixes nothing, and Halide's arithmetic is to be kept bit for bit.
    weighs = options["size"] > 1 and options["arithmetic"] == "exact"

    def colours(layer: Layer) -> lg.Picture:
        picture, pixels, weights = layer.picture, layer.picture.pixels, layer.weights
        if weights is None or not weighs:
            return replace(picture, pixels=box(pixels))
        cover, glows = box(weights), picture._storage.premultiplied
        visible = pixels if glows else np.where(weights > 0, pixels, 0)
        means = box(visible * sparing_glow(weights)) / sparing_glow(cover)
        if not glows:
            means = np.where(cover > 0, means, layers.centre(pixels, means))
        fit = with_room if pixels.dtype.kind == "f" else rounded
        return replace(picture, pixels=fit(means, pixels.dtype))

    return Edit(colours, alpha=box)


def tonemap(**options: Any) -> Edit:
    def colours(layer: Layer) -> lg.Picture:
        source, kind = light.as_light(layer.picture), layer.destination
        cover = hidden.covered(source.pixels, layer.weights)
        shown = lg.tone_map(cover, **options)
        if not kind.linear:
            deep = "uint16" in kind.types and layer.picture.pixels.dtype != np.uint8
            shown = as_type(shown, "uint16" if deep else "uint8")
            return replace(source, pixels=shown, linear=False)
        result = colour.from_srgb(shown)
        if layer.weights is not None:  # Clear pixels stay dark, and glow gets its cover's exposure.
            before, after = (each.sum(axis=-1, keepdims=True) for each in (cover, result))
            own = source.pixels * (after / np.where(before > 0, before, 1))
            result = np.where((cover == source.pixels).all(axis=-1, keepdims=True), result, own)
        return replace(source, pixels=result)

    return Edit(colours, ends_linear_light=True)
