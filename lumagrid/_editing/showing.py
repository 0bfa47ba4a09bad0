"""Pictures as a viewer shows them."""

import numpy as np

from lumagrid import Picture
from lumagrid._editing import layers, light
from lumagrid._files.pixels import as_rgb, as_type

_GAP = 100  # The white strip between before and after is this many times narrower than they are.
_DARKEST = 0.2  # The grey of a map's least value, so that its black holes stand out.


def preview(picture: Picture) -> np.ndarray:
    """A copy of the first page on white, as 8-bit RGB."""
    colours, alpha = layers.shown(picture)
    pixels = (light.as_displayed(colours) if picture.linear else colours).pixels
    if alpha.size:
        pixels = 1 + as_type(alpha, "float32") * (np.minimum(as_type(pixels, "float32"), 1) - 1)
    return as_rgb(as_type(pixels, "uint8")).copy()


def grey_values(picture: Picture) -> np.ndarray | None:
    """A copy of the first page's numbers, if it has one for each pixel."""
    pixels = layers.shown(picture)[0].pixels
    return pixels.astype(np.float32) if pixels.shape[-1] == 1 else None


def maps_side_by_side(before: np.ndarray, after: Picture) -> Picture:
    """Depth in any units would look black or white, so both are stretched over the result's."""
    filled = layers.shown(after)[0].pixels.astype(np.float32)
    low, span = filled.min(), np.ptp(filled) or 1
    left, right = (_DARKEST + (1 - _DARKEST) * (each - low) / span for each in (before, filled))
    left[(before < low) | (before > filled.max())] = 0  # Only a hole can lie outside.
    return side_by_side(preview(Picture(pixels=left)), Picture(pixels=right))


def side_by_side(left: np.ndarray, after: Picture) -> Picture:
    """A preview beside that of a picture, in the colours of that picture."""
    right = preview(after)
    height, width = max(len(left), len(right)), left.shape[1] + right.shape[1]
    sheet = np.full((height, width + 1 + left.shape[1] // _GAP, 3), 255, np.uint8)
    sheet[: len(left), : left.shape[1]] = left
    sheet[: len(right), -right.shape[1] :] = right
    keeps_profile = not after.linear and layers.meanings(after).colours == 3
    return Picture(pixels=sheet, icc_profile=after.icc_profile if keeps_profile else None)
