"""Normalisation for a network's input, after `normaliseImage` of Graphcore's PopLibs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from refimpl._stacks import each_image, require_floats
from refimpl.backend import TYPE_RANGES, Call

__all__ = ["normalize"]


@dataclass(frozen=True, slots=True)
class Normalization:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    input_scale: float | None
    channels: int

    def scale_of(self, dtype: np.dtype) -> float:
        return self.input_scale or 1 / TYPE_RANGES[dtype][1]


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


def run(settings: Normalization, call: Call[np.ndarray]) -> int:
    """This reference as a back end."""
    require_floats(call, 10)
    mean, std, channels = settings.mean, settings.std, settings.channels
    scale = settings.scale_of(call.image.array.dtype)
    return each_image(call, lambda image: normalize(image, mean, std, scale, channels))
