"""The guided filter, after He, Sun and Tang (2013).

In each square window, a ridge regression fits the image p as an affine function a·I + b of the
guide I. A pixel lies in many windows, and its result is the mean of what their fits say. Borders
are mirrored with the edge repeated, as in OpenCV.
"""

from dataclasses import dataclass

import numpy as np

from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call, colours_of
from refimpl.bgu_solve import solve_ldlt
from refimpl.blur import box_blur


@dataclass(frozen=True, slots=True)
class Guided:
    """The call's companion is the guide. Without one, the image's colours guide it."""

    radius: int
    epsilon: float


def guided_filter(image: np.ndarray, guide: np.ndarray, radius: int, epsilon: float) -> np.ndarray:
    """Filter image (H, W, C) along the edges of guide (H, W, G) in 0..1."""
    image, guide = image.astype(np.float64), guide.astype(np.float64)
    slope, offset = fit(image, guide, radius, epsilon)
    return np.asarray(_dot(guide, window_mean(slope, radius)) + window_mean(offset, radius))


def fit(
    image: np.ndarray, guide: np.ndarray, radius: int, epsilon: float
) -> tuple[np.ndarray, np.ndarray]:
    """For the window around each pixel, the slope a (H, W, G, C) and the offset b (H, W, C)."""
    guide_mean, image_mean = window_mean(guide, radius), window_mean(image, radius)
    variance = window_mean(_outer(guide, guide), radius) - _outer(guide_mean, guide_mean)
    covariance = window_mean(_outer(guide, image), radius) - _outer(guide_mean, image_mean)
    slope = solve_ldlt(variance + epsilon * np.eye(guide.shape[2]), covariance)
    return slope, image_mean - _dot(guide_mean, slope)


def window_mean(values: np.ndarray, radius: int) -> np.ndarray:
    """The mean of (H, W, ...) over the square around each pixel."""
    planes = values.reshape(*values.shape[:2], -1)
    return box_blur(planes, 2 * radius + 1, "reflect").reshape(values.shape)


def _outer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(first[..., :, None] * second[..., None, :])


def _dot(guide: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("...g,...gc->...c", guide, slope))


def run(settings: Guided, call: Call[np.ndarray]) -> int:
    """This reference as a back end."""
    colours = colours_of((call.companion or call.image).array.shape[3])
    products = (colours + 1) * (colours + call.image.array.shape[3])
    require_floats(call, 4 * products, border=2 * settings.radius)

    def compute(image: np.ndarray, guide: np.ndarray | None = None) -> np.ndarray:
        guide = image if guide is None else guide
        return guided_filter(image, guide[..., :colours], settings.radius, settings.epsilon)

    return each_image(call, compute)
