"""The tone map: compress the lighting of an HDR image, and keep its texture.

As in Paris, Hasinoff and Kautz (2011), the local Laplacian filter works on log luminance.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call, colours_of
from refimpl.laplacian import local_laplacian

if TYPE_CHECKING:
    from lumagrid._operators.tonemap import ToneMap

REC_709 = (0.2126, 0.7152, 0.0722)
DARKEST, BRIGHTEST = 2.0**-126, 2.0**127  # The normal numbers of float32.
LOWEST_LOG = 2.0**-10  # The Laplacian divides by its input, which must therefore be positive.
MOST_STOPS = 60.0  # The shoulder squares the exposure, which must stay finite.
STOPS = 20.0  # The span of log luminance that is filtered.
HEADROOM = 5.0  # How much of that span lies above white.
PERCENTILES = (0.05, 0.5, 0.99)  # Black, middle and white. Lamps and dead pixels do not count.
MIDDLE_GREY = math.log2(0.18)


class Tone(NamedTuple):
    """How one image is exposed."""

    floor: float  # The log luminance, in stops, at the bottom of the filtered span.
    log_gain: float  # The stops of the result that the whole span becomes.
    detail_gain: float  # How much of the texture is added to that.
    offset: float  # The stops of the result at the floor.
    burn: float  # 1 / white², for the shoulder.


def tone_map(
    hdr: np.ndarray, samples: np.ndarray, table: np.ndarray, settings: "ToneMap"
) -> np.ndarray:
    """Linear hdr (H, W, 1 or 3) -> sRGB in 0..1, exposed for samples (h, w, 1 to 4)."""
    tone = Tone(*meter(samples, settings))
    logs = encode_log(hdr, tone).astype(np.float32)
    texture = settings.texture
    details = local_laplacian(logs, table, texture.slope, texture.pyramid_levels, texture.epsilon)
    return render(hdr, logs, details, tone, settings.saturation)


def meter(samples: np.ndarray, settings: "ToneMap") -> np.ndarray:
    """Samples (..., h, w, channels) -> float32 (..., fields of a `Tone`)."""
    black, middle, white = np.moveaxis(_log_percentiles(samples), -1, 0)
    floor = white + HEADROOM - STOPS
    black, middle = np.maximum(black, floor), np.maximum(middle, floor)
    compression = np.minimum(1, settings.dynamic_range / np.maximum(white - black, 1e-3))
    # Aim the middle at middle grey, unless that would push white far into the shoulder.
    highlights = compression * (white - middle)
    key = MIDDLE_GREY - 0.5 * np.maximum(highlights + MIDDLE_GREY, 0) + settings.exposure
    tone = Tone(
        floor=floor,
        log_gain=compression * STOPS,
        detail_gain=1 + settings.detail - compression,
        offset=key + compression * (floor - middle),
        burn=np.exp2(-2 * np.maximum(key + highlights, 0)),
    )
    return np.stack(tone, -1, dtype=np.float32)


def encode_log(hdr: np.ndarray, tone: Tone) -> np.ndarray:
    """Linear hdr (H, W, 1 or 3) -> log luminance (H, W, 1): 0 at the floor, 1 `STOPS` higher."""
    return np.clip((np.log2(_split(hdr)[1]) - tone.floor) / STOPS, LOWEST_LOG, 1)


def render(
    hdr: np.ndarray, logs: np.ndarray, details: np.ndarray, tone: Tone, saturation: float
) -> np.ndarray:
    """Mix the log luminance with its texture, restore the colour, and encode as sRGB."""
    stops = tone.log_gain * logs.astype(np.float64) + tone.detail_gain * details + tone.offset
    exposed = np.exp2(np.clip(stops, -MOST_STOPS, MOST_STOPS))
    # The shoulder of Reinhard et al. (2002), which takes white to 1.
    shown = exposed * (1 + exposed * tone.burn) / (1 + exposed)
    colours, luminance = _split(hdr)
    linear = np.clip(shown * (1 + saturation * (colours / luminance - 1)), 0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def _log_percentiles(samples: np.ndarray) -> np.ndarray:
    """The percentiles of each image's log luminance, over the samples that have one."""
    *batch, _, _, channels = samples.shape
    with np.errstate(all="ignore"):
        colours = np.maximum(samples[..., : colours_of(channels)], 0, dtype=np.float64)
        logs = np.log2(colours[..., 0] if channels < 3 else colours @ REC_709).reshape(*batch, -1)
    usable = np.abs(logs) < 127
    ordered = np.sort(np.where(usable, logs, np.inf))
    ranks = (usable.sum(axis=-1, keepdims=True) * np.array(PERCENTILES)).astype(np.intp)
    return np.nan_to_num(np.take_along_axis(ordered, ranks, -1), posinf=0)


def _split(hdr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colours, made positive and finite, and their luminance."""
    colours = np.fmin(np.fmax(hdr.astype(np.float64), DARKEST), BRIGHTEST)
    return colours, colours if hdr.shape[-1] == 1 else (colours @ REC_709)[..., None]


def run(settings: "ToneMap", call: Call[np.ndarray]) -> int:
    """This reference as a back end. The companion holds the samples."""
    table, colours = call.table, call.out.colours
    assert table is not None
    require_floats(call, 5 * table.shape[1], border=8)
    return each_image(
        call, lambda hdr, samples: tone_map(hdr[..., :colours], samples, table, settings)
    )
