"""The box blur, after the `blur` app of Halide (Ragan-Kelley et al., 2013)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call

__all__ = ["box_blur"]

_NUMPY_PADDING: dict[str, Any] = {"nearest": "edge", "reflect": "symmetric", "mirror": "reflect"}


@dataclass(frozen=True, slots=True)
class Blur:
    size: int
    mode: str
    arithmetic: str


def box_blur(
    image: np.ndarray, size: int = 3, mode: str = "nearest", arithmetic: str = "exact"
) -> np.ndarray:
    """The mean of each size × size window: (H, W, C) -> float64, in the image's own units.

    With ``arithmetic="halide"`` the sums wrap at 16 bits and both divisions truncate.
    """
    pixels = image.astype(np.float64)
    for axis in (1, 0):
        if mode != "valid":
            widths = [(size // 2, size // 2) if each == axis else (0, 0) for each in range(3)]
            pixels = np.pad(pixels, widths, _NUMPY_PADDING[mode])
        sums = sliding_window_view(pixels, size, axis).sum(axis=-1)
        pixels = sums % 2**16 // size if arithmetic == "halide" else sums / size
    return pixels


def run(settings: Blur, call: Call[np.ndarray]) -> int:
    """This reference as a back end."""
    require_floats(call, 3 * call.image.array.shape[3], border=settings.size)
    return each_image(
        call, lambda image: box_blur(image, settings.size, settings.mode, settings.arithmetic)
    )
