"""Taking a picture apart for an edit, and putting it together again.

An edit sees one layer at a time: the colours of one page, or one of its further bands. Alpha and
the gaps that a no-data value marks reach it as weights, so that what they hide does not count.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lumagrid import Picture
from lumagrid._files.formats import Format
from lumagrid._files.picture import NO_DATA, Channels, channels_of
from lumagrid._files.pixels import (
    as_type,
    is_opaque,
    join,
    range_of,
    sparing_glow,
    split,
    with_room,
)


class Layer(NamedTuple):
    picture: Picture  # Its pixels are (height, width, 1 or 3).
    weights: np.ndarray | None  # (height, width, 1) from 0 to 1, or None if all are 1.
    destination: Format


class Edit(NamedTuple):
    """What becomes of a layer, and of alpha."""

    colours: Callable[[Layer], Picture]
    alpha: Callable[[np.ndarray], np.ndarray] = np.asarray
    reaches_bands: bool = True
    keeps_gaps: bool = True  # Whether no-data pixels are marked again in the result.
    ends_linear_light: bool = False  # Whether its results are for display.
    changes_nothing: bool = False
    is_for_maps: bool = False  # Whether grey values are measurements, which have no white.
    for_volumes: "Callable[[int], Edit] | None" = None  # If given, `volumes.apply` uses this.


def pages_of(picture: Picture) -> np.ndarray:
    """The pixels as (pages, height, width, channels)."""
    batch = picture._storage.batch
    height, width = picture.pixels.shape[len(batch) :][:2]
    return picture.pixels.reshape(math.prod(batch), height, width, -1)


def meanings(picture: Picture) -> Channels:
    """Three bands count as RGB, because GDAL and others often save it without saying so."""
    count = pages_of(picture).shape[-1]
    channels = channels_of(picture, count)
    is_rgb = count - (channels.alpha is not None) == 3 and channels.alpha in (None, 3)
    return channels._replace(colours=3) if is_rgb else channels


def shown(picture: Picture) -> tuple[Picture, np.ndarray]:
    """The grey or RGB of the first page, and its alpha, which may have no channel."""
    colours, alpha = split(pages_of(picture)[0], meanings(picture))
    return _with_pixels(picture, colours), alpha


def converted(picture: Picture, convert: Callable[[Picture], Picture]) -> Picture:
    """The picture with its grey or RGB in another encoding, and its other channels as they are."""
    colours = meanings(picture).colours
    result = convert(replace(picture, pixels=picture.pixels[..., :colours]))
    return replace(result, pixels=join(result.pixels, picture.pixels[..., colours:]))


def _with_pixels(picture: Picture, pixels: np.ndarray) -> Picture:
    return replace(picture, pixels=pixels, _storage=picture._storage._replace(batch=()))


def weights_of(alpha: np.ndarray) -> np.ndarray | None:
    return None if is_opaque(alpha) else np.clip(as_type(alpha, "float32"), 0, 1)


def product(*weights: np.ndarray | None) -> np.ndarray | None:
    """Weights together, as the operators take them: (height, width), or None if there are none."""
    factors = [each[..., 0] for each in weights if each is not None]
    return np.prod(factors, axis=0) if factors else None


def apply(edit: Edit, picture: Picture, destination: Format) -> Picture:
    """The picture with every page edited, and with an axis of channels even if it is grey.

    To save a copy of a stack, its pages may be overwritten with their results.
    """
    pages, channels, batch = pages_of(picture), meanings(picture), picture._storage.batch
    results = (_edit_page(edit, _with_pixels(picture, p), channels, destination) for p in pages)
    result = next(results)
    pixels = result.pixels[None]
    if len(pages) > 1:
        shape, dtype = (len(pages), *result.pixels.shape), result.pixels.dtype
        pixels = pages if (pages.shape, pages.dtype) == (shape, dtype) else np.empty(shape, dtype)
        pixels[0] = result.pixels
        for edited in pixels[1:]:
            edited[...] = next(results).pixels
    stored = channels_of(picture, channels.total)
    if more := pixels.shape[-1] - channels.total:  # Such as grey that has been coloured.
        colours = 3 if channels.colours + more >= 3 else 1
        stored = Channels(channels.total + more, colours, channels.alpha and channels.alpha + more)
    storage = result._storage._replace(batch=batch, channels=stored)
    return replace(result, pixels=pixels.reshape(*batch, *pixels.shape[1:]), _storage=storage)


def _edit_page(edit: Edit, page: Picture, channels: Channels, destination: Format) -> Picture:
    colours, alpha = page.pixels[..., : channels.colours], split(page.pixels, channels)[1]
    weights = weights_of(alpha)
    if weights is not None and page._storage.premultiplied and not destination.holds_alpha:
        # Without its alpha, a render is the light that it adds to black, glow included.
        colours, weights = with_room(colours * sparing_glow(weights), colours.dtype), None

    def edited(pixels: np.ndarray) -> Picture:
        return _edit_layer(edit, replace(page, pixels=pixels), weights, destination)

    result = edited(colours)
    parts = [result.pixels]
    for index in range(channels.colours, channels.total):
        part = page.pixels[..., index : index + 1]
        if index == channels.alpha:
            part = edit.alpha(part)
        elif edit.reaches_bands:
            part = edited(part).pixels
        parts.append(as_type(part, result.pixels.dtype))
    return replace(result, pixels=np.concatenate(parts, axis=-1)) if parts[1:] else result


def _edit_layer(
    edit: Edit, picture: Picture, weights: np.ndarray | None, destination: Format
) -> Picture:
    """Edit around the gaps, and mark them again in the result."""
    pixels = picture.pixels
    if NO_DATA not in picture.metadata:
        return edit.colours(Layer(picture, weights, destination))
    marker = float(picture.metadata[NO_DATA])
    if (gaps := _gaps(pixels, marker)).any():
        # Any real pixel will do in the gaps, as it is in range and has no weight.
        stand_in = np.nan_to_num(pixels[np.unravel_index(gaps.argmin(), gaps.shape[:2])])
        picture = replace(picture, pixels=np.where(gaps, stand_in * (not gaps.all()), pixels))
        weights = ~gaps * (np.float32(1) if weights is None else weights)
    result = edit.colours(Layer(picture, weights, destination))
    values = result.pixels
    if values.dtype.kind != "f":
        black, white = range_of(values.dtype)
        if values.dtype != pixels.dtype:
            marker = black
            result = replace(result, metadata={**result.metadata, NO_DATA: str(black)})
        # A real value that comes out as the marker would turn into a gap.
        values[_gaps(values, marker)[..., 0]] = np.clip(marker + 1, black, white - 1)
    if edit.keeps_gaps and (gaps := centre(gaps, values)).any():
        values[gaps[..., 0]] = marker
    return result


def _gaps(pixels: np.ndarray, marker: float) -> np.ndarray:
    """In unsigned colours the marker is usually 0, which is also one channel of a pure red."""
    with np.errstate(over="ignore"):
        marked = np.isnan(pixels) if math.isnan(marker) else pixels == marker
    return (marked.all if pixels.dtype.kind == "u" else marked.any)(axis=-1, keepdims=True)


def centre(image: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The middle of an image, at the size of one whose border has been cropped."""
    top, left = ((image.shape[axis] - like.shape[axis]) // 2 for axis in (0, 1))
    return image[top : top + like.shape[0], left : left + like.shape[1]]
