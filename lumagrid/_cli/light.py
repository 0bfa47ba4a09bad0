"""Between linear light and the encodings in which pictures are filtered and shown."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from lumagrid import Picture
from lumagrid._cli.messages import say
from lumagrid._files.formats import format_of
from lumagrid._files.pixels import as_rgb, as_type, join_alpha, split_alpha

# ACEScct, the curve on which linear footage is graded: logarithmic above a straight toe.
_TOE_END, _TOE_SLOPE, _TOE_OFFSET = 2.0**-7, 10.5402377416545, 0.0729055341958355
_STOPS, _STOPS_BELOW_WHITE = 17.52, 9.72
_BRIGHTEST = 65504.0  # Where the curve ends, at 1.47: still within what the operators accept.
_GAP = 100  # The white strip between before and after is this many times narrower than they are.


def _on_colours(curve: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    colours, alpha = split_alpha(as_type(pixels, "float32"))
    # np.where also works out each branch where it does not apply.
    with np.errstate(all="ignore"):
        return join_alpha(curve(colours), alpha)


def to_srgb(pixels: np.ndarray) -> np.ndarray:
    return _on_colours(
        lambda x: np.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055), pixels
    )


def from_srgb(pixels: np.ndarray) -> np.ndarray:
    return _on_colours(
        lambda x: np.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4), pixels
    )


def to_log(pixels: np.ndarray) -> np.ndarray:
    def encode(light: np.ndarray) -> np.ndarray:
        light = np.clip(light, 0, _BRIGHTEST)
        logs = (np.log2(light) + _STOPS_BELOW_WHITE) / _STOPS
        return np.where(light <= _TOE_END, _TOE_SLOPE * light + _TOE_OFFSET, logs)

    return _on_colours(encode, pixels)


def from_log(pixels: np.ndarray) -> np.ndarray:
    def decode(logs: np.ndarray) -> np.ndarray:
        toe = (logs - _TOE_OFFSET) / _TOE_SLOPE
        light = np.where(toe <= _TOE_END, toe, np.exp2(logs * _STOPS - _STOPS_BELOW_WHITE))
        return np.clip(light, 0, _BRIGHTEST)

    return _on_colours(decode, pixels)


def is_hdr(picture: Picture) -> bool:
    """Whether a picture is linear light with no upper limit."""
    return picture.linear and picture.pixels.dtype.kind == "f"


def is_display_encoded(picture: Picture) -> bool:
    """Floats that neither format nor profile describes are not: they are plain numbers."""
    return not picture.linear and (picture.pixels.dtype.kind == "u" or bool(picture.icc_profile))


def exceeds_log_range(picture: Picture) -> bool:
    return bool(picture.pixels.max() > np.float32(_BRIGHTEST))


def displayed(picture: Picture, pixels: np.ndarray) -> Picture:
    """A picture with sRGB-encoded pixels for its own, and nothing left that calls them linear."""
    if not picture.linear:
        return replace(picture, pixels=pixels)
    metadata = {name: each for name, each in picture.metadata.items() if name != "chromaticities"}
    return replace(picture, pixels=pixels, linear=False, icc_profile=None, metadata=metadata)


def encoded_for(path: Path, picture: Picture) -> Picture:
    """A picture on the tone curve that readers of this file's format will assume."""
    kind = format_of(path)
    if kind.linear and is_display_encoded(picture):
        return replace(picture, pixels=from_srgb(picture.pixels), linear=True)
    if is_hdr(picture) and not kind.holds_floats:
        say("warning", f"{path}: linear light was encoded as sRGB: tonemap keeps the highlights")
        return displayed(picture, to_srgb(picture.pixels))
    return picture


def side_by_side(before: Picture, after: Picture) -> Picture:
    """Two pictures as one 8-bit RGB picture, in the colours of the second."""
    left, right = _preview(before), _preview(after)
    height, width = max(len(left), len(right)), left.shape[1] + right.shape[1]
    sheet = np.full((height, width + 1 + left.shape[1] // _GAP, 3), 255, np.uint8)
    sheet[: len(left), : left.shape[1]] = left
    sheet[: len(right), -right.shape[1] :] = right
    keeps_profile = not after.linear and split_alpha(after.pixels)[0].shape[2] == 3
    return Picture(pixels=sheet, icc_profile=after.icc_profile if keeps_profile else None)


def _preview(picture: Picture) -> np.ndarray:
    """As a viewer would show it on white."""
    shown = to_srgb(picture.pixels) if picture.linear else picture.pixels
    colours, alpha = split_alpha(shown)
    if alpha.size:
        colours = 1 + as_type(alpha, "float32") * (as_type(colours, "float32") - 1)
    return as_rgb(as_type(colours[..., :3], "uint8"))
