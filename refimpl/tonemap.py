"""The tone map: compress the lighting of an HDR image, and keep its texture.

As in Paris, Hasinoff and Kautz (2011), the local Laplacian filter works on log luminance.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call, colours_of
from refimpl.laplacian import Laplacian, local_laplacian

REC_709 = (0.2126, 0.7152, 0.0722)
DARKEST, BRIGHTEST = 2.0**-126, 2.0**127  # The normal numbers of float32.
LOWEST_LOG = 2.0**-10  # The Laplacian divides by its input, which must therefore be positive.
MOST_STOPS = 60.0  # The shoulder squares the exposure, which must stay finite.
STOPS = 20.0  # The span of log luminance that is filtered.
HEADROOM = 5.0  # How much of that span lies above white.
LOWEST_FLOOR = -120.0  # In stops. It must be a normal number too.
PERCENTILES = (0.05, 0.5, 0.99)  # Black, middle and white. Lamps and dead pixels do not count.
MIDDLE_GREY = math.log2(0.18)

# Telling a background of noise from a dark scene. Amounts are in stops.
NOISE_REACH = 4.0  # Noise stays below a usual sample of it plus this.
LEAST_GRAIN = 0.3  # Its neighbouring samples differ by at least this much on average.
FEWEST_LIT = 4  # Fewer samples above it than this are hot pixels.


class NoiseTest(NamedTuple):
    """Noise differs as much from one sample to the next as over a longer gap. Scenes do not."""

    percentile: float  # Of the sample that is suspected.
    depth: float  # It lies at least this many stops below white.
    gap: int  # In samples. 0 is a third of the picture.
    featureless: float  # Neighbours differ by more than this share of what those pairs do.


# The first that holds decides. A short gap allows for noise that stray light makes uneven, but it
# tells less, so it is trusted only far below white.
NOISE_TESTS = (
    NoiseTest(percentile=0.5, depth=0.0, gap=0, featureless=0.9),
    NoiseTest(percentile=0.25, depth=10.0, gap=8, featureless=0.96),
    NoiseTest(percentile=0.0625, depth=10.0, gap=8, featureless=0.96),
)

# Colours that are too bright for the display.
KNEE = 0.75  # Above this, the brightest channel of a colour bends towards 1.
WHITENING = 0.3  # How quickly light that does not fit turns a colour white.
SRGB_KNEE, SRGB_SLOPE, SRGB_POWER, SRGB_OFFSET = 0.0031308, 12.92, 1 / 2.4, 0.055


@dataclass(frozen=True, slots=True)
class ToneMap:
    """The companion is samples of the image that sets the exposure, for one image or for each."""

    # With the call's table, this filter returns the texture of log luminance alone, in stops.
    texture: ClassVar = Laplacian(slope=0.0, pyramid_levels=8, epsilon=0.0)

    exposure: float
    dynamic_range: float
    detail: float
    saturation: float


class Tone(NamedTuple):
    """How one image is exposed."""

    floor: float  # The log luminance, in stops, at the bottom of the filtered span.
    log_gain: float  # The stops of the result that the whole span becomes.
    detail_gain: float  # How much of the texture is added to that.
    offset: float  # The stops of the result at the floor.
    burn: float  # 1 / white², for the shoulder.


def tone_map(
    hdr: np.ndarray, samples: np.ndarray, table: np.ndarray, settings: ToneMap
) -> np.ndarray:
    """Linear hdr (H, W, 1 or 3) -> sRGB in 0..1, exposed for samples (h, w, 1 to 4)."""
    tone = Tone(*meter(samples, settings))
    logs = encode_log(hdr, tone).astype(np.float32)
    texture = settings.texture
    details = local_laplacian(logs, table, texture.slope, texture.pyramid_levels, texture.epsilon)
    return render(hdr, logs, details, tone, settings.saturation)


def meter(samples: np.ndarray, settings: ToneMap) -> np.ndarray:
    """Samples (..., h, w, channels) -> float32 (..., fields of a `Tone`)."""
    black, middle, white = np.moveaxis(_levels(_logs(samples)), -1, 0)
    floor = np.maximum(white + HEADROOM - STOPS, LOWEST_FLOOR)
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
    # Light below the floor was filtered as if it lay there, and now falls off to black.
    shown = shown * np.clip((luminance - 2 * DARKEST) / 2.0 ** float(tone.floor), 0, 1)
    return _to_display(np.maximum(shown * (1 + saturation * (colours / luminance - 1)), 0))


def _to_display(linear: np.ndarray) -> np.ndarray:
    """Fit colours into sRGB without changing their hue, which clipping each channel would.

    All channels are scaled so that the brightest fits, and what is lost turns the colour white.
    The knee rises to the dimmest channel, so greys are left to the shoulder alone.
    """
    peak = np.maximum(linear.max(axis=-1, keepdims=True), DARKEST)
    knee = np.clip(linear.min(axis=-1, keepdims=True), KNEE, 1)
    excess, room = np.maximum(peak - knee, 0), 1 - knee
    fitted = np.minimum(peak, knee) + excess * room / np.maximum(excess + room, DARKEST)
    encoded = _srgb(linear * (fitted / peak))
    white, tint = encoded.max(axis=-1, keepdims=True), 1 / (1 + WHITENING * (peak - fitted))
    return white + (encoded - white) * tint


def _srgb(linear: np.ndarray) -> np.ndarray:
    curved = (1 + SRGB_OFFSET) * linear**SRGB_POWER - SRGB_OFFSET
    return np.where(linear <= SRGB_KNEE, SRGB_SLOPE * linear, curved)


def _logs(samples: np.ndarray) -> np.ndarray:
    """(..., h, w, channels) -> log luminance (..., h * w), which is NaN where there is none."""
    *batch, _, _, channels = samples.shape
    with np.errstate(all="ignore"):
        planes = np.moveaxis(samples, -1, 0)[: colours_of(channels)]
        colours = np.maximum(planes, 0, dtype=np.float32, order="C")
        weights = np.array(REC_709 if len(colours) == 3 else [1], np.float32)
        logs = np.log2(np.einsum("c...,c", colours, weights)).reshape(*batch, -1)
    return np.where(np.abs(logs) < 127, logs, np.nan)


def _levels(logs: np.ndarray) -> np.ndarray:
    """(..., count) -> black, middle and white (..., 3), of what is not noise."""
    levels = _percentiles(logs, PERCENTILES + tuple(test.percentile for test in NOISE_TESTS))
    least = np.full_like(levels[..., :1], -np.inf)
    for index, test in reversed(list(enumerate(NOISE_TESTS, len(PERCENTILES)))):
        suspect = levels[..., index, None]
        if (is_deep := levels[..., 2:3] - suspect >= test.depth).any():
            top = suspect + NOISE_REACH
            least = np.where(is_deep & _is_noise(logs, top, test), top, least)
    if np.isfinite(least).any():
        return _percentiles(np.where(logs > least, logs, np.nan), PERCENTILES)
    return levels[..., : len(PERCENTILES)]


def _percentiles(logs: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """(..., count) -> (..., shares), over the samples that are not NaN. Without any, they are 0."""
    counts = np.count_nonzero(logs == logs, axis=-1, keepdims=True)
    ranks = (counts * np.array(shares)).astype(np.intp)
    return np.nan_to_num(np.take_along_axis(np.sort(logs), ranks, -1))


def _is_noise(logs: np.ndarray, top: np.ndarray, test: NoiseTest) -> np.ndarray:
    """Whether the samples up to `top` are nothing but noise, and others can set the exposure."""
    lit = logs > top
    dim = np.where(lit, np.nan, logs)
    grain, spread = (_mean_difference(dim, gap) for gap in (1, test.gap or logs.shape[-1] // 3 + 1))
    is_grain = (grain > LEAST_GRAIN) & (grain > test.featureless * spread)
    return np.asarray(is_grain & (np.count_nonzero(lit, -1, keepdims=True) >= FEWEST_LIT))


def _mean_difference(logs: np.ndarray, gap: int) -> np.ndarray:
    """Over the pairs of samples that lie this far apart in reading order, and are not NaN."""
    differences = np.abs(logs[..., gap:] - logs[..., :-gap])
    counts = np.count_nonzero(differences == differences, axis=-1, keepdims=True)
    return np.fmax(differences, 0).sum(axis=-1, keepdims=True) / np.maximum(counts, 1)


def _split(hdr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colours, made positive and finite, and their luminance."""
    colours = np.fmin(np.fmax(hdr.astype(np.float64), DARKEST), BRIGHTEST)
    return colours, colours if hdr.shape[-1] == 1 else (colours @ REC_709)[..., None]


def run(settings: ToneMap, call: Call[np.ndarray]) -> int:
    """This reference as a back end. The companion holds the samples."""
    table, colours = call.table, call.out.colours
    assert table is not None
    require_floats(call, 5 * table.shape[1], border=8)
    return each_image(
        call, lambda hdr, samples: tone_map(hdr[..., :colours], samples, table, settings)
    )
