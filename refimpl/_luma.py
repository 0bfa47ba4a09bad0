"""The brightness by which pixels are binned."""

import numpy as np

REC_601 = (0.299, 0.587, 0.114)


def luma(image: np.ndarray, weights: tuple[float, float, float] = REC_601) -> np.ndarray:
    """(H, W, C) -> float32 (H, W). Grey is its own luma, and alpha plays no part."""
    pixels = image.astype(np.float32)
    if pixels.shape[-1] < 3:
        return pixels[..., 0]
    red, green, blue = (pixels[..., c] * np.float32(weights[c]) for c in range(3))
    return red + green + blue


def clamp_unit(values: np.ndarray) -> np.ndarray:
    """Clamp to 0..1. NaN becomes 0, so that it is still a valid place in a table."""
    return np.fmin(np.fmax(values, 0), 1)
