"""Between linear light and the encodings in which pictures are filtered and shown.

The functions that take a `Picture` of colours take it without alpha or bands.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lumagrid import Picture
from lumagrid._files import colour
from lumagrid._files.picture import ColourTags
from lumagrid._files.pixels import as_type
from lumagrid._warning import warn

# ACEScct, the curve on which linear footage is graded: logarithmic above a straight toe.
_TOE_END, _TOE_SLOPE, _TOE_OFFSET = 2.0**-7, 10.5402377416545, 0.0729055341958355
_STOPS, _STOPS_BELOW_WHITE = 17.52, 9.72
_BRIGHTEST = 65504.0  # Where the curve ends, at 1.47: still within what the operators accept.
# The curves of HDR television, from ITU-R BT.2100, with paper white where BT.2408 puts it.
_PQ_M1, _PQ_M2 = 2610 / 16384, 2523 / 32
_PQ_C1, _PQ_C2, _PQ_C3 = 3424 / 4096, 2413 / 128, 2392 / 128
_PQ_WHITE = 203 / 10_000
_HLG_A, _HLG_B, _HLG_C = 0.17883277, 0.28466892, 0.55991073
_HLG_WHITE = 0.265


def in_logs(picture: Picture, value_range: Any) -> bool:
    """Linear light has no white to bin up to, unless the user names one."""
    return is_hdr(picture) and value_range is None


def without_infinity(light: np.ndarray) -> np.ndarray:
    """A render's sun often overflows float16. It is then at least as bright as anything else."""
    if not (is_infinite := np.isinf(light)).any():
        return light
    warn("its infinite values were taken as its brightest light, or if negative as black")
    brightest = light.max(where=np.isfinite(light), initial=1)
    return np.where(is_infinite, brightest * (light > 0), light)


def binnable(colours: Picture, value_range: Any) -> np.ndarray:
    """Pixels in which equal steps look about equal."""
    if not in_logs(colours, value_range):
        return colours.pixels
    light = np.maximum(without_infinity(as_type(colours.pixels, "float32")), 0)
    if light.max() > np.float32(_BRIGHTEST):
        raise ValueError("light above 65504 cannot be filtered: scale it down, or use tonemap")
    logs = (np.log2(np.maximum(light, _TOE_END)) + _STOPS_BELOW_WHITE) / _STOPS
    return np.where(light <= _TOE_END, _TOE_SLOPE * light + _TOE_OFFSET, logs)


def from_log(logs: np.ndarray) -> np.ndarray:
    toe = (logs - _TOE_OFFSET) / _TOE_SLOPE
    with np.errstate(over="ignore"):
        light = np.where(toe <= _TOE_END, toe, np.exp2(logs * _STOPS - _STOPS_BELOW_WHITE))
    return np.clip(light, 0, _BRIGHTEST)


def _from_pq(values: np.ndarray) -> np.ndarray:
    root = values ** (1 / _PQ_M2)
    return (np.maximum(root - _PQ_C1, 0) / (_PQ_C2 - _PQ_C3 * root)) ** (1 / _PQ_M1) / _PQ_WHITE


def _from_hlg(values: np.ndarray) -> np.ndarray:
    upper = (np.exp((values - _HLG_C) / _HLG_A) + _HLG_B) / 12
    return np.where(values <= 0.5, values**2 / 3, upper) / _HLG_WHITE


def is_hdr(picture: Picture) -> bool:
    """Whether a picture is linear light with no upper limit."""
    return picture.linear and picture.pixels.dtype.kind == "f"


def is_display_encoded(picture: Picture) -> bool:
    """Floats that neither format nor profile describes are not: they are plain numbers."""
    return not picture.linear and (picture.pixels.dtype.kind == "u" or bool(picture.icc_profile))


def as_light(colours: Picture) -> Picture:
    """Linear light, with the primaries of sRGB unless the result has a profile.

    A profile's own curve is taken to be that of sRGB.
    """
    tags, values = colours._storage.colour_tags, as_type(colours.pixels, "float32")
    if colours.pixels.dtype.kind == "f":
        values = without_infinity(values)
    television = tags.cicp and {colour.PQ: _from_pq, colour.HLG: _from_hlg}.get(tags.cicp[1])
    if television:
        values = television(values)
    elif is_display_encoded(colours):
        if colours.icc_profile:
            return replace(colours, pixels=colour.from_srgb(values), linear=True)
        gamma = colour.gamma_of(tags)
        values = values ** (1 / gamma) if gamma else colour.from_srgb(values)
    metadata = dict(colours.metadata)
    primaries: Any = metadata.pop("chromaticities", None) or colour.primaries_of(tags)
    if colours.icc_profile and not television:
        primaries = colour.profile_primaries(colours.icc_profile)
    if primaries is None and tags.cicp:
        raise ValueError(f"its colours, {colour.describe(tags)}, are not known: export it as sRGB")
    if primaries and values.shape[-1] == 3:
        values = colour.with_srgb_primaries(values, primaries)
    original = dict(colours._storage.original_metadata)
    original.pop("chromaticities", None)
    storage = colours._storage._replace(colour_tags=ColourTags(), original_metadata=original)
    return Picture(pixels=values, linear=True, metadata=metadata, _storage=storage)


def as_displayed(colours: Picture) -> Picture:
    """Linear light, encoded as sRGB."""
    light = as_light(colours)
    return replace(light, pixels=colour.to_srgb(light.pixels), linear=False)
