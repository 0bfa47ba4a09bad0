"""Pictures as a viewer shows them."""

import numpy as np

from lumagrid import Picture
from lumagrid._editing import layers, light
from lumagrid._files.pixels import as_rgb, as_type

_GAP = 100  # The white strip between before and after is this many times narrower than they are.


def preview(picture: Picture) -> np.ndarray:
    """A copy of the first page on white, as 8-bit RGB."""
    colours, alpha = layers.shown(picture)
    pixels = (light.as_displayed(colours) if picture.linear else colours).pixels
    if alpha.size:
        pixels = 1 + as_type(alpha, "float32") * (np.minimum(as_type(pixels, "float32"), 1) - 1)
    return as_rgb(as_type(pixels, "uint8")).copy()


def side_by_side(left: np.ndarray, after: Picture) -> Picture:
    """A preview beside that of a picture, in the colours of that picture."""
    right = preview(after)
    height, width = max(len(left), len(right)), left.shape[1] + right.shape[1]
    sheet = np.full((height, width + 1 + left.shape[1] // _GAP, 3), 255, np.uint8)
    sheet[: len(left), : left.shape[1]] = left
    sheet[: len(right), -right.shape[1] :] = right
    keeps_profile = not after.linear and layers.meanings(after).colours == 3
    return Picture(pixels=sheet, icc_profile=after.icc_profile if keeps_profile else None)
