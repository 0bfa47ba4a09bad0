"""Measuring noise: by plane, by frequency and by brightness. All back ends share this step.

The quietest patches of a picture hold little but noise. A *plane* is a mix of a few slices'
colours: luma or an opponent colour (chroma), at one frequency along the depth. A *block* is 4×4
pixels, whose cosine transform has 16 *terms*. A *patch* is 2×2 blocks, and a *region* 2×2 patches.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

BLOCK, REGION = 4, 16
TERMS = BLOCK * BLOCK  # The first is the block's mean, times 4.
KNOTS = 8  # The brightnesses at which the noise is measured.

_FREQUENCY = np.add.outer(range(BLOCK), range(BLOCK)).ravel()  # Of each term, from 0 to 6.
_LOW, _HIGH = _FREQUENCY == 1, _FREQUENCY > 3
_TINY = np.finfo(float).tiny
_QUIETEST, _AS_QUIET = 0.04, 1.6  # A share of the patches, and how much more energy still counts.
# Noise seldom repeats a value. A patch is flat if this share of its pixels equal their neighbours.
_FLAT = 0.75
_LIVELIEST, _DRAWN = 0.3, 0.3  # In a drawing, even this share of the patches repeats this much.
_CLIPPING_PENALTY = 16  # Clipping half the noise leaves 1/3 of its variance, and 1/4 repeats.
_FEW = 8  # The quietest patches of each brightness, whose evenness is measured.
_EVENNESS = (0.5, 0.75)  # Of print and of noise: the median distance from the median, by the mean.
# The remaining figures are ratios of variances. Noise levels off from the low terms to the coarse
# ones, and texture keeps rising: up to the first rise it is all noise, and from the second none.
_RISES, _RISE_OF_CHROMA = (1.4, 2.0), 3.0
_LUMA_PER_CHROMA = 2.5  # In the blotches that a Bayer sensor leaves.
_NOISE_IN_HIGH = 0.8  # How much of a texture's highest terms is taken for noise.
_STAINS = 1.7  # Coloured blotches are uglier than softened colours, so they are overstated.
_SAME_SPECTRUM = 1.2  # How far bands may disagree about a change in the noise.
_NEGLIGIBLE = 1e-4


class Noise(NamedTuple):
    level: float  # The standard deviation of a pixel, at the median knot.
    spectrum: np.ndarray  # (planes, TERMS) variances, as multiples of level². See `_energies`.
    knots: np.ndarray  # (KNOTS,) rising values of the first term of the first plane.
    curve: np.ndarray  # (KNOTS,) what multiplies the variances at each.


@cache
def cosines(count: int) -> np.ndarray:
    """The orthonormal discrete cosine transform, as (frequencies, samples)."""
    waves = np.cos(np.pi / count * np.outer(np.arange(count), np.arange(count) + 0.5))
    return np.asarray(waves / np.linalg.norm(waves, axis=1, keepdims=True))


@cache
def mixing(slices: int, colours: int) -> np.ndarray:
    """From the slices' colours to planes, and back if transposed."""
    return np.kron(cosines(slices), cosines(colours))


def measure(samples: np.ndarray) -> Noise:
    """The noise in (windows, slices, H, W, colours), which may be a mosaic of whole regions.

    If none can be seen, the level is 0 and the rest describes white noise.
    """
    _, slices, _, _, colours = samples.shape
    patches = _patches(samples)
    repeats = _repeats(patches)
    with np.errstate(all="ignore"):
        patches = mixing(slices, colours) @ patches.astype(np.float64)
        energies, means = _energies(patches)
    finite = np.isfinite(energies).all((-2, -1))
    flatness = np.where(finite, repeats.min(axis=-1), 1)
    if _is_drawn(flatness[finite.all(axis=1)]):
        return white(slices * colours)

    usable, penalties = flatness < _FLAT, 1 + _CLIPPING_PENALTY * repeats.mean(axis=-1)
    whole = usable.all(axis=1)
    regions, coarse = energies[whole].mean(axis=1), means[whole] @ mixing(BLOCK, BLOCK).T
    regions[..., 0] = np.mean(coarse[..., _FREQUENCY > 1] ** 2, axis=-1)  # Without smooth shading.
    region = _quiet(regions, penalties[whole].mean(axis=1))
    luma, energies, penalties = patches[:, :, 0][usable], energies[usable], penalties[usable]

    brightness, quiet = BLOCK * luma.mean(axis=-1), _quiet(energies, penalties)
    ranks = np.linspace(0, len(brightness) - 1, -(-len(brightness) // KNOTS) * KNOTS).astype(int)
    groups = np.argsort(brightness, kind="stable")[ranks].reshape(KNOTS, -1)
    few = np.take_along_axis(groups, np.argsort(energies.sum((1, 2))[groups])[:, :_FEW], axis=1)
    spectrum = _without_texture(quiet, region, _evenness(luma[few]), colours)
    curve = _curve(_quiet(energies[groups], 1), quiet)
    variance, middle = spectrum.mean(), np.median(curve)
    spectrum[np.arange(len(spectrum)) % colours > 0, 0] *= _STAINS
    level = float(np.sqrt(variance * middle))
    knots = brightness[groups].mean(axis=1) + level * np.linspace(-1, 1, KNOTS)  # None coincide.
    return Noise(level=level, spectrum=spectrum / variance, knots=knots, curve=curve / middle)


def white(planes: int) -> Noise:
    """The kind of noise that is assumed where none is seen."""
    return Noise(0.0, np.ones((planes, TERMS)), np.arange(KNOTS), np.ones(KNOTS))


def _patches(samples: np.ndarray) -> np.ndarray:
    """As (regions, 4 patches, slices × colours, 4 blocks × 16 pixels)."""
    windows, slices, height, width, colours = samples.shape
    rows, columns = height // REGION, width // REGION
    pixels = samples[:, :, : rows * REGION, : columns * REGION].reshape(
        windows, slices, rows, 2, 2, BLOCK, columns, 2, 2, BLOCK, colours
    )
    patches = pixels.transpose(0, 2, 6, 3, 7, 1, 10, 4, 8, 5, 9)
    return patches.reshape(-1, 4, slices * colours, 4 * TERMS)


def _repeats(patches: np.ndarray) -> np.ndarray:
    """The share of pixels that equal a neighbour across, or down if the patch is flat that way.

    Down, it is the next but one, because video may have its lines doubled.
    """
    pairs = (patches.reshape(*patches.shape[:-1], 2 * TERMS // n, 2, n) for n in (1, 2 * BLOCK))
    across, down = (np.mean(p[..., 0, :] == p[..., 1, :], axis=(-2, -1)) for p in pairs)
    return np.where(down >= np.maximum(across, _FLAT), down, across)


def _energies(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each term's variance in a patch (regions, 4, planes, TERMS), and the first terms themselves.

    A variance leaves out a slope, which is the same in every block. That of the first terms stands
    for the *coarse* frequencies, which no block holds.
    """
    planes = patches.shape[2]
    terms = patches.reshape(-1, 16 * planes, TERMS) @ mixing(BLOCK, BLOCK).T
    terms = terms.reshape(-1, 4, planes, 4, TERMS)
    centred = (np.eye(4) - 1 / 4) @ terms
    energies = np.einsum("...bt,...bt->...t", centred, centred) / 3
    means = terms[..., 0].reshape(-1, 2, 2, planes, 2, 2).transpose(0, 3, 1, 4, 2, 5)
    return energies, means.reshape(-1, planes, TERMS)


def _is_drawn(flatness: np.ndarray) -> bool:
    """Whether flat patches lie all among the others, or few of those lack repeated values."""
    flat = np.count_nonzero(flatness >= _FLAT, axis=1)
    if np.count_nonzero(flat == 0) <= np.count_nonzero(flat % 4):
        return True
    return bool(np.quantile(flatness[flatness < 1], _LIVELIEST) > _DRAWN)


def _quiet(energies: np.ndarray, penalties: np.ndarray | float) -> np.ndarray:
    """The mean of the quietest of (..., patches, planes, TERMS)."""
    scores = energies.sum((-2, -1)) * penalties
    chosen = scores <= _AS_QUIET * np.quantile(scores, _QUIETEST, axis=-1, keepdims=True)
    shares = chosen / chosen.sum(axis=-1, keepdims=True)
    return np.asarray(np.einsum("...p,...pkt->...kt", shares, energies))


def _evenness(patches: np.ndarray) -> float:
    """From 1 for noise, which moves every pixel, to nearly 0 for print, which moves a few."""
    distances = np.abs(patches - np.median(patches, axis=-1, keepdims=True))
    ratios = np.median(distances, axis=-1).mean(axis=1) / (distances.mean((1, 2)) + _TINY)
    return float(np.interp(np.median(ratios), _EVENNESS, (0.02, 1)))


def _without_texture(
    quiet: np.ndarray, region: np.ndarray, even: float, colours: int
) -> np.ndarray:
    """In a picture with no flat place, even the quiet patches hold texture, mostly in the luma.

    Its noise is then judged by that of the chroma, or by its own highest frequencies.
    """
    is_luma = np.arange(len(quiet)) % colours == 0
    low, high = (quiet[:, band].mean(axis=1).reshape(-1, colours) for band in (_LOW, _HIGH))
    modest = _along_depth(high[:, 0]) * _NOISE_IN_HIGH
    if low[:, 1:].sum() > _NEGLIGIBLE * modest.min():
        fine, blotchy = high[:, 1:].mean(axis=1), (low - high)[:, 1:].mean(axis=1)
        modest = np.maximum(modest / colours, fine + _LUMA_PER_CHROMA * blotchy.clip(0))
    rise = region[:, 0] / (region[:, _LOW].mean(axis=1) + _TINY)
    doubt = (is_luma * np.interp(rise, _RISES, (0, 1)))[:, None]
    capped = np.minimum(quiet, modest.repeat(colours)[:, None] * even**2)
    spectrum = quiet ** (1 - doubt) * capped**doubt
    most = np.where(is_luma, _RISES[0], _RISE_OF_CHROMA) * spectrum[:, _LOW].mean(axis=1)
    spectrum[:, 0] = np.minimum(spectrum[:, 0], most)
    return np.asarray(spectrum + _TINY)


def _along_depth(variances: np.ndarray) -> np.ndarray:
    """The noise at each frequency along the depth, as the last two have the least texture.

    They are level, unless slices share their noise, as interpolated ones do. It then rises further.
    """
    if len(variances) < 3:
        return np.full_like(variances, variances.min())
    logs = np.log(variances + _TINY)
    line = logs.min() + max(logs[-2] - logs[-1], 0) * np.arange(len(logs))[::-1]
    return np.asarray(np.exp(np.minimum(logs, line)))


def _curve(groups: np.ndarray, quiet: np.ndarray) -> np.ndarray:
    """How much noisier each group is than the quietest patches.

    More noise raises all bands alike and texture does not, so a rise counts as far as they agree.
    """
    bands = np.zeros((3, *quiet.shape))
    bands[0, 0], bands[1, 0], bands[2, 1:] = _FREQUENCY == 2, _HIGH, _FREQUENCY <= 2
    usual = np.einsum("bkt,kt->b", bands, quiet) + _TINY
    seen = usual > _NEGLIGIBLE * usual.max()  # A grey picture has no chroma, even if it is RGB.
    ratios = np.einsum("bkt,gkt->gb", bands[seen], groups) / usual[seen]
    least, most = ratios.min(axis=1), ratios.max(axis=1)
    agreed = least * np.minimum(1, _SAME_SPECTRUM * least / np.maximum(most, 1)) ** 2
    curve = np.pad(np.maximum(agreed, np.clip(ratios.mean(axis=1), 0.01, 1)), 1, "edge")
    return np.asarray(np.median([curve[:-2], curve[1:-1], curve[2:]], axis=0))
