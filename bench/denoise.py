"""`denoise` against OpenCV's non-local means: `python -m bench.denoise`, in about two minutes.

Non-local means is told the best of eight settings for each picture and each kind of noise, as
found with the clean picture. `denoise` is told nothing. `python -m bench.denoise speed` only times.
"""

import sys
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from skimage import data

import lumagrid as lg
from bench.color import photographs, print_head, print_row
from bench.images import convert, with_camera_noise, with_white_noise
from bench.timing import in_turns, one_turn
from bench.workloads import picture

_SIDE = 320
# name: (what adds it, and about its standard deviation)
_NOISES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float]] = {
    **{f"White, {n}": (partial(with_white_noise, deviation=n), n) for n in (5, 15, 30)},
    "Camera": (with_camera_noise, 7),
}


def _middles() -> dict[str, np.ndarray]:
    pictures = {name: convert(unit, "uint8") for name, unit in photographs().items()}
    pictures |= {"Cameraman, grey": data.camera(), "Grass, grey": data.grass()}
    corners = {
        name: np.maximum(each.shape[:2], _SIDE) // 2 - _SIDE // 2 for name, each in pictures.items()
    }
    return {name: pictures[name][y:, x:][:_SIDE, :_SIDE].copy() for name, (y, x) in corners.items()}


def _best_of_eight(noisy: np.ndarray, clean: np.ndarray, deviation: float) -> float:
    results = (
        cv2.fastNlMeansDenoising(noisy, None, share * deviation, patch, 15)
        for share in (0.7, 0.9, 1.1, 1.4)
        for patch in (3, 5)
    )
    return max(cv2.PSNR(each, clean) for each in results)


def quality() -> None:
    print_head("PSNR, dB: input / non-local means / `denoise`", *_NOISES, "None")
    for name, clean in _middles().items():
        cells = []
        for spoil, deviation in _NOISES.values():
            noisy = spoil(clean)
            theirs, ours = (
                _best_of_eight(noisy, clean, deviation),
                cv2.PSNR(lg.denoise(noisy), clean),
            )
            cells.append(f"{cv2.PSNR(noisy, clean):.1f} / {theirs:.1f} / {ours:.1f}")
        kept = lg.denoise(clean)
        print_row(
            name, *cells, f"{cv2.PSNR(kept, clean):.1f}" if (kept != clean).any() else "Unchanged"
        )


def speed() -> None:
    noisy = with_white_noise(picture((1080, 1920), 3, "uint8"), 10)
    stack = with_white_noise(picture((128 * 256, 256), 1, "uint8"), 10).reshape(128, 256, 256)
    calls = {
        "`denoise` of 1080p RGB": partial(lg.denoise, noisy),
        "Of that, `estimate_noise`": partial(lg.estimate_noise, noisy),
        "OpenCV's `fastNlMeansDenoisingColored` of the same": partial(
            cv2.fastNlMeansDenoisingColored, noisy
        ),
        "`denoise` of a grey volume of 128×256×256": partial(lg.denoise, stack, volume=True),
    }
    times = in_turns([partial(one_turn, call) for call in calls.values()], rounds=3)
    print_head("Call", "ms")
    for name, seconds in zip(calls, np.median(times, axis=0), strict=True):
        print_row(name, f"{1e3 * seconds:.0f}")


if __name__ == "__main__":
    if sys.argv[1:] != ["speed"]:
        quality()
    speed()
