"""How well guided upsampling carries an edit to full size: `python -m bench.bgu_quality`.

Each edit is applied to a photograph and, separately, to a small copy of it. Only the small pair,
rounded to 8 bits and in half the trials noisy, is given to the method. The score is the PSNR of
the method's full-size result against the full-size edit.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cv2
import imageio.v3 as iio
import numpy as np
from scipy import ndimage

import lumagrid as lg
from bench.images import DATA, convert
from bench.operators import SPEC_BGU

RATIOS = (2, 4, 8)
NOISE = (0.0, 2 / 255)  # The standard deviation of what is added to the small target.
_LUMA = np.float32([0.299, 0.587, 0.114])


def _vignette(image: np.ndarray) -> np.ndarray:
    y, x = (np.linspace(-1, 1, extent, dtype=np.float32) for extent in image.shape[:2])
    return image * (1 - 0.35 * (y[:, None] ** 2 + x**2))[..., None]


def _shift_hue(image: np.ndarray) -> np.ndarray:
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + 40) % 360
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def _local_contrast(image: np.ndarray) -> np.ndarray:
    luma = image @ _LUMA
    surround = ndimage.gaussian_filter(luma, min(luma.shape) / 24)
    return image + 0.7 * (luma - surround)[..., None]


def _sharpen(image: np.ndarray) -> np.ndarray:
    sigma = min(image.shape[:2]) / 256
    return 2 * image - ndimage.gaussian_filter(image, (sigma, sigma, 0))


EDITS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "S-curve": lambda image: image * image * (3 - 2 * image),
    "Gamma 0.6": lambda image: image**0.6,
    "Hue shift": _shift_hue,
    "Vignette": _vignette,
    "Local contrast": _local_contrast,
    "Local Laplacian": lg.local_laplacian,
    "Sharpening": _sharpen,
}


class Trial(NamedTuple):
    edit: str
    ratio: int
    noisy: bool
    source: np.ndarray
    target: np.ndarray
    image: np.ndarray
    truth: np.ndarray


def photographs() -> Iterator[np.ndarray]:
    yield iio.imread(DATA / "coffee.png")
    yield cv2.resize(iio.imread(DATA / "dandelions.jpg"), (576, 960), interpolation=cv2.INTER_AREA)
    for name in ("forest.exr", "interior.exr"):
        yield convert(lg.tone_map(lg.read(DATA / name).pixels[..., :3]), "uint8")


def trials(ratios: tuple[int, ...] = RATIOS) -> Iterator[Trial]:
    random = np.random.default_rng(0)
    for image, (name, edit) in itertools.product(photographs(), EDITS.items()):
        truth = np.clip(edit(convert(image / 255, "float32")), 0, 1)
        for ratio, noise in itertools.product(ratios, NOISE):
            source = cv2.resize(image, None, None, 1 / ratio, 1 / ratio, cv2.INTER_AREA)
            small = edit(convert(source / 255, "float32")) + random.normal(0, noise, source.shape)
            target = convert(np.clip(small, 0, 1), "uint8")
            yield Trial(name, ratio, noise > 0, source, target, image, truth)


def upsampled_difference(source: np.ndarray, target: np.ndarray, image: np.ndarray) -> np.ndarray:
    difference = cv2.resize(target.astype(np.float32) - source, image.shape[1::-1])
    return np.clip((image + difference) / 255, 0, 1)


METHODS: dict[str, Callable[..., Any]] = {
    "Defaults": partial(lg.bgu_upsample, dtype="float32"),
    "Halide's setting": partial(lg.bgu_upsample, dtype="float32", **SPEC_BGU),
    "Upsampled difference": upsampled_difference,
}


def psnr(method: Callable[..., Any], trial: Trial) -> float:
    error = method(trial.source, trial.target, trial.image) - trial.truth
    return float(-10 * np.log10(np.mean(np.square(error))))


def main() -> None:
    groups: dict[str, list[list[float]]] = {name: [] for name in EDITS}
    every = []
    for trial in trials():
        scores = [psnr(method, trial) for method in METHODS.values()]
        every.append(scores)
        noise = "Noisy targets" if trial.noisy else "Clean targets"
        for group in (trial.edit, f"Ratio {trial.ratio}", noise):
            groups.setdefault(group, []).append(scores)
    order = [*EDITS, *(f"Ratio {ratio}" for ratio in RATIOS), "Clean targets", "Noisy targets"]
    print("| Mean PSNR, dB |", " | ".join(METHODS), "|\n|---|---|---|---|")
    for name, rows in [*((name, groups[name]) for name in order), (f"All {len(every)}", every)]:
        print(f"| {name} |", " | ".join(f"{mean:.1f}" for mean in np.mean(rows, axis=0)), "|")


if __name__ == "__main__":
    main()
