"""Measuring noise: by plane, by frequency and by brightness. All back ends share this step.

The quietest patches of a picture hold little but noise, as in Ponomarenko and others (2007). A
*plane* is a mix of a few slices' colours: brightness or an opponent colour, at one frequency along
the depth. A *block* is 4×4 pixels, a *patch* 2×2 blocks, and a *region* 2×2 patches.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

BLOCK, REGION = 4, 16
TERMS = BLOCK * BLOCK  # Of a block's cosine transform. The first is its mean, times 4.
KNOTS = 8  # The brightnesses at which the noise is measured.

_FREQUENCY = np.add.outer(range(BLOCK), range(BLOCK)).ravel()  # Of each term, from 0 to 6.
_LOW, _HIGH = _FREQUENCY == 1, _FREQUENCY > 3
_QUIETEST, _AS_QUIET = 0.04, 1.5  # A share of the patches, and how much more energy still counts.
# Noise seldom repeats a value. These are shares of the pixels that equal their neighbour.
_FLAT, _DRAWN = 0.75, 0.35
_CLIPPING_PENALTY = 16  # Clipping half the noise leaves 1/3 of its variance, and 1/4 repeats.
# The remaining figures are ratios of variances. Noise levels off from the low terms to the coarse
# ones, and texture keeps rising: up to the first rise it is all noise, from the second none.
_RISES, _RISE_OF_CHROMA = (1.4, 2.0), 3.0
_LUMA_PER_CHROMA = 2.5  # In the blotches that a Bayer sensor leaves.
_NOISE_IN_HIGH = 0.8  # How much of a texture's highest terms is taken for noise.
_STAINS = (
    1.7  # Coloured blotches are uglier than softened colours, so their variance is overstated.
)
_NEGLIGIBLE = 1e-4
_SAME_SPECTRUM = 1.3  # How far bands may disagree about a change in the noise.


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
    with np.errstate(all="ignore"):
        energies, means, repeats = _energies(samples)
    totals, flatness = energies.sum((-2, -1)), repeats.min(axis=-1)
    varied = np.isfinite(totals) & (totals > 0)
    usable = varied & (flatness < _FLAT)
    whole = usable.all(axis=1)
    if not whole.any() or np.average(flatness[varied], weights=totals[varied] ** 0.5) > _DRAWN:
        return Noise(0.0, np.ones((slices * colours, TERMS)), np.arange(KNOTS), np.ones(KNOTS))
    penalties = 1 + _CLIPPING_PENALTY * repeats.mean(axis=-1)
    quiet = _quiet(energies[usable], penalties[usable])
    regions = energies[whole].mean(axis=1)
    coarse = means[whole].reshape(-1, slices * colours, TERMS) @ mixing(BLOCK, BLOCK).T
    regions[..., 0] = np.mean(coarse[..., _FREQUENCY > 1] ** 2, axis=-1)  # Without smooth shading.
    spectrum = _without_texture(quiet, _quiet(regions, penalties[whole].mean(axis=1)), colours)

    brightness = means[:, 0].mean((2, 4)).reshape(usable.shape)[usable]
    ranks = np.linspace(0, len(brightness) - 1, -(-len(brightness) // KNOTS) * KNOTS).astype(int)
    groups = np.argsort(brightness, kind="stable")[ranks].reshape(KNOTS, -1)
    curve = _curve(_quiet(energies[usable][groups], 1), quiet)
    variance, middle = spectrum.mean(), np.median(curve)
    spectrum[np.arange(len(spectrum)) % colours > 0, 0] *= _STAINS
    level = float(np.sqrt(variance * middle))
    knots = brightness[groups].mean(axis=1) + level * np.linspace(-1, 1, KNOTS)  # None coincide.
    return Noise(level=level, spectrum=spectrum / variance, knots=knots, curve=curve / middle)


def _energies(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each patch's mean squared terms, its blocks' first terms, and its shares of repeated values.

    They are (regions, 4, planes, TERMS), (regions, planes, 2, 2, 2, 2) and, before the mixing,
    (regions, 4, planes). The first energy is the variance of the blocks' first terms: it stands
    for the coarse frequencies, which no block holds.
    """
    windows, slices, height, width, colours = samples.shape
    rows, columns, planes = height // REGION, width // REGION, slices * colours
    pixels = samples[:, :, : rows * REGION, : columns * REGION].reshape(
        windows, slices, rows, 2, 2, BLOCK, columns, 2, 2, BLOCK, colours
    )
    patches = pixels.transpose(0, 2, 6, 3, 7, 1, 10, 4, 8, 5, 9).reshape(-1, 4, planes, 4 * TERMS)
    repeats = np.mean(patches[..., 0::2] == patches[..., 1::2], axis=-1)
    mixed = mixing(slices, colours) @ patches.astype(np.float64)
    terms = mixed.reshape(-1, 16 * planes, TERMS) @ mixing(BLOCK, BLOCK).T
    terms = terms.reshape(-1, 4, planes, 4, TERMS)
    energies = np.einsum("...bt,...bt->...t", terms, terms) / 4
    energies[..., 0] = terms[..., 0].var(axis=-1, ddof=1)
    means = terms[..., 0].reshape(-1, 2, 2, planes, 2, 2).transpose(0, 3, 1, 4, 2, 5)
    return energies, means, repeats


def _quiet(energies: np.ndarray, penalties: np.ndarray | float) -> np.ndarray:
    """The mean of the quietest of (..., patches, planes, TERMS)."""
    scores = energies.sum((-2, -1)) * penalties
    chosen = scores <= _AS_QUIET * np.quantile(scores, _QUIETEST, axis=-1, keepdims=True)
    shares = chosen / chosen.sum(axis=-1, keepdims=True)
    return np.asarray(np.einsum("...p,...pkt->...kt", shares, energies))


def _without_texture(quiet: np.ndarray, region: np.ndarray, colours: int) -> np.ndarray:
    """In a picture with no flat place, even the quiet patches hold texture, mostly in brightness.

    Its noise is then judged by that of the colours, or by its own highest frequencies.
    """
    is_luma = np.arange(len(quiet)) % colours == 0
    low, high = quiet[:, _LOW].mean(axis=1), quiet[:, _HIGH].mean(axis=1)
    modest = high[is_luma].min() * _NOISE_IN_HIGH
    if low[~is_luma].sum() > _NEGLIGIBLE * modest:
        white, blotchy = high[~is_luma].mean(), (low - high)[~is_luma].mean()
        modest = max(modest / colours, white + _LUMA_PER_CHROMA * max(blotchy, 0))
    rise = region[:, 0] / np.maximum(region[:, _LOW].mean(axis=1), np.finfo(float).tiny)
    doubt = (is_luma * np.interp(rise, _RISES, (0, 1)))[:, None]
    spectrum = quiet ** (1 - doubt) * np.minimum(quiet, modest) ** doubt
    most = np.where(is_luma, _RISES[0], _RISE_OF_CHROMA) * spectrum[:, _LOW].mean(axis=1)
    spectrum[:, 0] = np.minimum(spectrum[:, 0], most)
    return np.asarray(spectrum)


def _curve(groups: np.ndarray, quiet: np.ndarray) -> np.ndarray:
    """How much noisier each group is than the quietest patches.

    More noise raises all bands alike and texture does not, so a rise counts as far as they agree.
    """
    bands = np.zeros((3, *quiet.shape))
    bands[0, 0], bands[1, 0], bands[2, 1:] = _FREQUENCY <= 1, _FREQUENCY > 2, _FREQUENCY <= 2
    usual = np.einsum("bkt,kt->b", bands, quiet)
    seen = (
        usual > _NEGLIGIBLE * usual.max()
    )  # A grey picture has no colour to go by, even if it is RGB.
    ratios = np.einsum("bkt,gkt->gb", bands[seen], groups) / usual[seen]
    least, most = ratios.min(axis=1), ratios.max(axis=1)
    agreed = least * np.minimum(1, _SAME_SPECTRUM * least / np.maximum(most, 1))
    curve = np.pad(np.maximum(agreed, np.clip(ratios.mean(axis=1), 0.01, 1)), 1, "edge")
    return np.asarray(np.median([curve[:-2], curve[1:-1], curve[2:]], axis=0))
