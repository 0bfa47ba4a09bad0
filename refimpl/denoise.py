"""Denoising by shrinking the cosine transform of every 4×4 block, after Yu and Sapiro (2011).

A term that is no larger than the noise would make it is removed, and each pixel loses the mean of
what its 16 blocks have lost. There are three passes over each plane of `refimpl.noise`:

1. The coarse pass works on the blocks' means, four pixels apart, and so finds blotches.
2. The pilot pass makes a first picture, in which each term is nearly all kept or all removed.
3. The last pass is a Wiener filter, which takes the size of each term's signal from the pilot.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call, colours_of
from refimpl.noise import BLOCK, KNOTS, TERMS, Noise, cosines, mixing

COARSE, PILOT, WIENER = range(3)
THRESHOLDS = (2.7, 3.3, 1.1)  # For each pass, the deviations of the noise at which half is removed.
REACH = BLOCK - 1  # From a block's first pixel to its last.
COARSE_REACH = BLOCK * REACH
HALO = COARSE_REACH + 2 * REACH
SLICES = 4  # A window of a volume has this many, if the volume does.
# The rows of a profile. See `profile_of`.
STARTS, SLOPES, RISES, PLANES = range(4)
RAMPS = KNOTS - 1


@dataclass(frozen=True, slots=True)
class Denoising:
    """The call's companion has a profile for each volume. A picture is a volume of one slice."""

    is_off: bool  # Then even float64 pixels stay as they are.


def profile_of(noise: Noise, level: float) -> np.ndarray:
    """What the passes need to know of this kind of noise at this level: (PLANES + planes, TERMS).

    Each plane's row has the inverse deviation of each term. A factor that follows the brightness
    multiplies them: 1 plus a ramp from each knot to the next. The level follows the ramps' starts.
    """
    factors = np.sqrt(noise.curve[0] / noise.curve)
    profile = np.zeros((PLANES + len(noise.spectrum), TERMS))
    profile[STARTS, :KNOTS] = *noise.knots[:-1], level
    profile[RISES, :RAMPS] = np.diff(factors)
    with np.errstate(divide="ignore", over="ignore"):
        profile[SLOPES, :RAMPS] = 1 / np.diff(noise.knots)
        profile[PLANES:] = 1 / (level * np.sqrt(noise.spectrum * noise.curve[0]))
    largest = float(np.finfo(np.float32).max)  # Unlike infinity, this times 0 is 0.
    return np.clip(profile, -largest, largest).astype(np.float32)


def denoise(volume: np.ndarray, profile: np.ndarray) -> Iterator[np.ndarray]:
    """Each slice of (D, H, W, colours) in turn, less the mean noise of the windows that hold it."""
    depth, _, _, colours = volume.shape
    slices = min(SLICES, depth)
    found: dict[int, list[np.ndarray]] = {}
    for z in range(depth):
        if z + slices <= depth:
            window = np.moveaxis(volume[z : z + slices], -1, 1).astype(np.float64)
            mix, planes = mixing(slices, colours), np.concatenate(list(window))
            noise = np.tensordot(mix.T, find_noise(np.tensordot(mix, planes, 1), profile), 1)
            for offset, each in enumerate(noise.reshape(window.shape)):
                found.setdefault(z + offset, []).append(np.moveaxis(each, 0, -1))
        yield volume[z] - np.mean(found.pop(z), axis=0)


def find_noise(planes: np.ndarray, profile: np.ndarray) -> np.ndarray:
    """The noise in (planes, H, W). Borders are mirrored, and each pass uses up some of them."""
    planes = np.pad(planes, ((0, 0), (HALO, HALO), (HALO, HALO)), "symmetric")
    means = transform(planes, 1, count=1)[0, 0]
    starts, slopes, rises = profile[:PLANES, :RAMPS]
    factors = 1 + np.clip((means[0, ..., None] - starts) * slopes, 0, 1) @ rises
    per_noise = profile[PLANES:].T.reshape(BLOCK, BLOCK, -1, 1, 1)

    terms = transform(means, BLOCK)
    ratios = terms * _inner(factors, COARSE_REACH // 2) * per_noise[0, 0] / THRESHOLDS[COARSE]
    blotches = average_blocks(terms / (1 + _eighth_power(ratios)), 0, BLOCK)

    planes, factors = _inner(planes, COARSE_REACH), _inner(factors, COARSE_REACH)
    terms = transform(planes, 1)
    ratios = terms * factors * per_noise / THRESHOLDS[PILOT]
    pilot = _inner(planes, REACH) - average_blocks(terms / (1 + _eighth_power(ratios)), blotches, 1)

    ratios = transform(pilot, 1) * _inner(factors, REACH) * per_noise / THRESHOLDS[WIENER]
    noise = average_blocks(_inner(terms, REACH) / (1 + ratios**2), _inner(blotches, REACH), 1)
    return np.where(np.isfinite(noise), noise, 0)  # So that a wild value spoils no neighbour.


def transform(planes: np.ndarray, step: int, count: int = BLOCK) -> np.ndarray:
    """The terms of every block whose pixels are `step` apart: (count, count, planes, H', W')."""
    for axis in (-1, -2):
        planes = np.tensordot(cosines(BLOCK)[:count], _shifted(planes, step, axis), 1)
    return planes


def average_blocks(terms: np.ndarray, first: np.ndarray | float, step: int) -> np.ndarray:
    """Undo `transform` with other first terms, for the pixels that lie in a full set of blocks."""
    terms[0, 0] = first
    for axis in (-2, -1):
        shifted = _shifted(np.tensordot(cosines(BLOCK).T, terms, 1), step, axis)
        terms = np.mean([shifted[REACH - i][i] for i in range(BLOCK)], axis=0)
    return terms


def _shifted(array: np.ndarray, step: int, axis: int) -> list[np.ndarray]:
    along, length = array.swapaxes(axis, -1), array.shape[axis] - REACH * step
    return [along[..., i * step : i * step + length].swapaxes(axis, -1) for i in range(BLOCK)]


def _inner(array: np.ndarray, border: int) -> np.ndarray:
    return array[..., border:-border, border:-border]


def _eighth_power(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.square(np.square(np.square(values))))


def run(settings: Denoising, call: Call[np.ndarray]) -> int:
    """This reference as a back end."""
    assert call.companion is not None
    profiles, images = call.companion.array[..., 0], call.image.array
    require_floats(call, 6 * TERMS * (profiles.shape[1] - PLANES), border=2 * HALO)
    volumes = np.split(images[..., : colours_of(images.shape[3])], len(profiles))
    results = (each for pair in zip(volumes, profiles, strict=True) for each in denoise(*pair))
    return each_image(call, lambda image, _: image if settings.is_off else next(results))
