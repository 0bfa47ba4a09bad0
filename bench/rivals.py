"""What other libraries offer for the same jobs, on the same arrays."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from bench.operators import IMAGENET, OPERATORS

_WIDE = OPERATORS["blur-wide"].options["size"]
_MEAN, _STD = (np.float32(IMAGENET[name]) for name in ("mean", "std"))


def _opencv_blur(size: int, image: np.ndarray, out: np.ndarray) -> None:
    cv2.blur(image, (size, size), out, borderType=cv2.BORDER_REFLECT)


def _scipy_blur(size: int, image: np.ndarray, out: np.ndarray) -> None:
    ndimage.uniform_filter(image, (size, size, 1), out)


def _opencv_bilateral(image: np.ndarray, out: np.ndarray) -> None:
    """The exact filter, which the grid approximates, over the same reach."""
    cv2.bilateralFilter(image, -1, 0.1, 1.12 * 8, out)


def _numpy_normalize(image: np.ndarray, out: np.ndarray) -> None:
    out[..., :3] = (image * np.float32(1 / 255) - _MEAN) / _STD
    out[..., 3] = 0


# (row of the operator table, library): function of the image and the result.
RIVALS: dict[tuple[str, str], Callable[[np.ndarray, np.ndarray], None]] = {
    ("blur", "OpenCV"): partial(_opencv_blur, 3),
    ("blur", "SciPy"): partial(_scipy_blur, 3),
    ("blur-wide", "OpenCV"): partial(_opencv_blur, _WIDE),
    ("blur-wide", "SciPy"): partial(_scipy_blur, _WIDE),
    ("bilateral", "OpenCV"): _opencv_bilateral,
    ("normalize", "NumPy"): _numpy_normalize,
}
