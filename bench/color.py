"""The figures of `color_bilateral` and `joint_upsample`: `python -m bench.color [quality|speed]`.

The depth map is Middlebury's motorcycle (Scharstein and others, 2014), as scikit-image ships it.
"""

import argparse
import math
from functools import cache, partial

import cv2
import numpy as np
from scipy import ndimage
from skimage import data

import lumagrid as lg
from bench.images import DATA
from bench.timing import in_turns, one_turn, peak_bytes

SHRINKING = ("averaged", "sampled")
_SIGMAS = (4, 8, 16, 32)
_RATIOS = (4, 8, 16)
_AGAINST_OPENCV = ((5, 1.5, 2), (9, 3, 4), (49, 8, None))  # OpenCV's d, the sigma, and our radius.
_OPENCV_SIGMA_COLOR = 75  # About 0.1, for three channels of 255.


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


def _row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _head(*names: object) -> None:
    print()
    _row(*names)
    print("|---" * len(names) + "|")


def quality() -> None:
    _head("PSNR, dB, at `sigma_spatial`", *_SIGMAS)
    for name, picture in photographs().items():
        _row(name, *(f"{closeness(picture, sigma):.1f}" for sigma in _SIGMAS))
    _head("Small map", "Bilinear", "`joint_upsample`", "Less error")
    for way in SHRINKING:
        for ratio in _RATIOS:
            plain, joint = depth_errors(ratio, way)
            _row(f"1/{ratio}, {way}", f"{plain:.3f}", f"{joint:.3f}", f"{1 - joint / plain:.1%}")


def speed() -> None:
    """On a 1080p photograph of uint8 RGB. Each call allocates its result, as people write it."""
    upright = lg.read(DATA / "dandelions.jpg").pixels
    picture = np.ascontiguousarray(upright[300:2220, 200:1280].swapaxes(0, 1))
    _head("Call", "ms", "Scratch, bytes a pixel", "Rival", "ms", "Its time / ours")

    def race(name: str, ours: partial, rival_name: str, rival: partial) -> None:
        scratch = peak_bytes(partial(ours, out=ours())) / math.prod(picture.shape[:2])
        times = in_turns([partial(one_turn, ours), partial(one_turn, rival)], rounds=3)
        (own, theirs), ratio = 1e3 * np.median(times, 0), np.median(times[:, 1] / times[:, 0])
        _row(name, f"{own:.1f}", f"{scratch:.2f}", rival_name, f"{theirs:.1f}", f"{ratio:.1f}")

    for d, sigma, radius in _AGAINST_OPENCV:
        ours = partial(lg.color_bilateral, picture, sigma, radius=radius)
        rival = partial(cv2.bilateralFilter, picture, d, _OPENCV_SIGMA_COLOR, sigma)
        race(
            f"`color_bilateral`, sigma {sigma}, `radius={radius}`", ours, f"OpenCV, `d={d}`", rival
        )
    narrowest = partial(lg.color_bilateral, picture, 1.5, radius=2)
    for ratio in _RATIOS:
        ours = partial(lg.joint_upsample, picture[::ratio, ::ratio, 0].astype(np.float32), picture)
        race(f"`joint_upsample` of depth at 1/{ratio}", ours, "The first row", narrowest)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["quality", "speed"])
    chosen = parser.parse_args().part
    for part in (quality, speed):
        if chosen in (None, part.__name__):
            part()
