"""Normalisation for a network's input, after `normaliseImage` of Graphcore's PopLibs."""

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["normalize"]


def normalize(
    image: np.ndarray,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    input_scale: float = 1.0,
    channels: int = 4,
) -> np.ndarray:
    """(..., 3) -> float64 (..., channels). A fourth channel is zero."""
    result = np.zeros((*image.shape[:-1], channels))
    result[..., :3] = (image.astype(np.float64) * input_scale - np.asarray(mean)) / np.asarray(std)
    return result
