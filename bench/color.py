"""The quality of `color_bilateral` and `joint_upsample`: `python -m bench.color`.

The depth map is Middlebury's motorcycle (Scharstein and others, 2014), as scikit-image ships it.
"""

import math
from functools import cache

import cv2
import numpy as np
from scipy import ndimage
from skimage import data

import lumagrid as lg
from bench.images import DATA

SHRINKING = ("averaged", "sampled")
_SIGMAS = (4, 8, 16, 32)
_RATIOS = (4, 8, 16)


def psnr(first: np.ndarray, second: np.ndarray) -> float:
    """In decibels, for values in 0..1."""
    return -10 * math.log10(max(float(np.mean((first - second) ** 2)), 1e-20))


@cache
def photographs() -> dict[str, np.ndarray]:
    pictures = {
        "Coffee": lg.read(DATA / "coffee.png").pixels,
        "Dandelions": lg.read(DATA / "dandelions.jpg").pixels[500:1000, 300:1000],
        "Astronaut": data.astronaut(),
        "Motorcycle": data.stereo_motorcycle()[0],
        "Cat": data.chelsea(),
        "Rocket": data.rocket(),
    }
    return {name: pixels / np.float32(255) for name, pixels in pictures.items()}


def closeness(picture: np.ndarray, sigma: float) -> float:
    """The PSNR of the constant-time form against the exact filter over three sigmas."""
    exact = lg.color_bilateral(picture, sigma, radius=math.ceil(3 * sigma))
    return psnr(lg.color_bilateral(picture, sigma), exact)


@cache
def _motorcycle() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The picture, its disparity with each gap filled from the nearest pixel, and what is known."""
    picture, _, disparity = (each[:496, :736] for each in data.stereo_motorcycle())
    known = np.isfinite(disparity)
    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return picture, disparity[tuple(nearest)], known


def depth_errors(ratio: int, way: str) -> tuple[float, float]:
    """The mean error in pixels of disparity, after bilinear resizing and after joint upsampling."""
    picture, truth, known = _motorcycle()
    if way == "averaged":
        small = cv2.resize(truth, None, fx=1 / ratio, fy=1 / ratio, interpolation=cv2.INTER_AREA)
    else:
        small = truth[ratio // 2 :: ratio, ratio // 2 :: ratio]
    bilinear, joint = cv2.resize(small, truth.shape[::-1]), lg.joint_upsample(small, picture)
    return float(abs(bilinear - truth)[known].mean()), float(abs(joint - truth)[known].mean())


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*names: object) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def quality() -> None:
    print_head("PSNR, dB, at `sigma_spatial`", *_SIGMAS)
    for name, picture in photographs().items():
        print_row(name, *(f"{closeness(picture, sigma):.1f}" for sigma in _SIGMAS))
    print_head("Small map", "Bilinear", "`joint_upsample`", "Less error")
    for way in SHRINKING:
        for ratio in _RATIOS:
            plain, joint = depth_errors(ratio, way)
            print_row(
                f"1/{ratio}, {way}", f"{plain:.3f}", f"{joint:.3f}", f"{1 - joint / plain:.1%}"
            )


if __name__ == "__main__":
    quality()
