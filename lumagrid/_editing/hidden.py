"""Covering hidden colour, for the operators that take no weights."""

import numpy as np

from lumagrid._files.pixels import rounded

# A pixel with this fraction of the greatest weight has a real colour, not a leftover or noise.
_TRUSTED = 1 / 8
# Below this fraction it has none: a render's glow, divided by such an alpha, would be blinding.
_NEGLIGIBLE = 1e-3


def significant(weights: np.ndarray | None) -> np.ndarray | None:
    return None if weights is None else weights * (weights >= _NEGLIGIBLE * weights.max())


def covered(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """An image in which the visible colours go on smoothly where the hidden ones were."""
    if (weights := significant(weights)) is None:
        return values
    trust = np.minimum(weights / max(_TRUSTED * weights.max(), 1e-30), 1, dtype=np.float32)
    return rounded(_spread(np.where(trust > 0, values, 0).astype(np.float32), trust), values.dtype)


def _spread(values: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Fill from ever coarser means: the pull-push of Gortler et al., "The Lumigraph", 1996."""
    height, width, _ = values.shape
    if trust.min() >= 1 or height == width == 1:
        return values
    mass = _sum_of_fours(trust)
    means = _sum_of_fours(values * trust) / np.where(mass > 0, mass, 1)
    coarse = _spread(means, np.minimum(mass, 1))
    fine = _twice_the_rows(_twice_the_rows(coarse).swapaxes(0, 1)).swapaxes(0, 1)
    return trust * values + (1 - trust) * fine[:height, :width]


def _twice_the_rows(image: np.ndarray) -> np.ndarray:
    """By linear interpolation."""
    rows = np.concatenate([image[:1], image, image[-1:]]).repeat(2, axis=0)
    return (rows[1:-3] + 2 * rows[2:-2] + rows[3:-1]) / 4


def _sum_of_fours(image: np.ndarray) -> np.ndarray:
    even = np.pad(image, [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)])
    rows = even[::2] + even[1::2]
    return rows[:, ::2] + rows[:, 1::2]
