"""What other libraries offer for the same jobs, on the same arrays."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

import lumagrid as lg
from bench.operators import IMAGENET, OPERATORS
from bench.timing import Call
from bench.workloads import picture

_WIDE = OPERATORS["blur-wide"].options["size"]
_OPENCV_SIGMA_COLOR = 75  # About our 0.1, for three channels of 255.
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


def everyday_races() -> Iterator[tuple[str, Call, str, Call]]:
    """Our call and its rival, with their names, on 1920×1080 pixels of uint8 RGB."""
    photo = np.ascontiguousarray(picture((1920, 1080), 3, "uint8").swapaxes(0, 1))
    for size in (3, 5, 11, 31, 101):
        rival = partial(cv2.blur, photo, (size, size))
        yield f"`box_blur`, size {size}", partial(lg.box_blur, photo, size), "OpenCV", rival
    for sigma, radius, d in ((1.5, 2, 5), (3, 4, 9), (3, None, 19), (8, None, 49)):
        ours = partial(lg.color_bilateral, photo, sigma, radius=radius)
        rival = partial(cv2.bilateralFilter, photo, d, _OPENCV_SIGMA_COLOR, sigma)
        yield (
            f"`color_bilateral`, sigma {sigma}, `radius={radius}`",
            ours,
            f"OpenCV, `d={d}`",
            rival,
        )

    ours = partial(lg.joint_upsample, photo[::8, ::8, 0].astype(np.float32), photo)
    rival = partial(lg.color_bilateral, photo, 1.5, radius=2)
    yield "`joint_upsample` of depth from an eighth", ours, "Our `radius=2`", rival
    ours = partial(lg.adjust, photo, shadows=0.5, highlights=-0.5, clarity=0.3)
    yield "`adjust`", ours, "Our `local_laplacian`", partial(lg.local_laplacian, photo)
    hdr = (photo / np.float32(255)) ** 3
    rival = partial(cv2.createTonemapReinhard().process, hdr)
    yield "`tone_map` of float32", partial(lg.tone_map, hdr), "OpenCV's global Reinhard", rival
    half, eighth = photo[::2, ::2].copy(), photo[::8, ::8].copy()
    ours, rival = (partial(lg.bgu_upsample, small, small, photo) for small in (half, eighth))
    yield "`bgu_upsample` from half size", ours, "Ours from an eighth", rival
