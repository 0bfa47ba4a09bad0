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
_OPENCV_SMOOTHER = (100, 0.01 * 255 * 3**0.5)  # Our defaults, for three channels of 255.
_EPSILON = 1e-3
_MEAN, _STD = (np.float32(IMAGENET[name]) for name in ("mean", "std"))


def _opencv_blur(size: int, image: np.ndarray, out: np.ndarray) -> None:
    cv2.blur(image, (size, size), out, borderType=cv2.BORDER_REFLECT)


def _scipy_blur(size: int, image: np.ndarray, out: np.ndarray) -> None:
    ndimage.uniform_filter(image, (size, size, 1), out)


def _opencv_bilateral(image: np.ndarray, out: np.ndarray) -> None:
    """The exact filter, which the grid approximates, over the same reach."""
    cv2.bilateralFilter(image, -1, 0.1, 1.12 * 8, out)


def opencv_fill(depth: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """The smoothed data over the smoothed mask. Where that underflows, holes stay."""
    smooth = cv2.ximgproc.createFastGlobalSmootherFilter(guide, *_OPENCV_SMOOTHER).filter
    valid = np.isfinite(depth)
    with np.errstate(all="ignore"):
        return np.where(valid, depth, smooth(np.where(valid, depth, 0)) / smooth(np.float32(valid)))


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
    depth = photo[..., 0] / np.float32(50)
    grey = np.ascontiguousarray(photo[..., 1])
    for name, image, guide in ("grey", grey, grey), ("RGB", photo, photo), ("depth", depth, photo):
        for radius in (8, 60):
            edges = None if guide is image else guide
            ours = partial(lg.guided_filter, image, radius, _EPSILON, guide=edges)
            rival = partial(cv2.ximgproc.guidedFilter, guide, image, radius, _EPSILON * 255**2)
            yield f"`guided_filter` of {name}, radius {radius}", ours, "OpenCV", rival
    points = np.where(np.random.default_rng(0).random(depth.shape) < 0.01, depth, np.nan)
    rival = partial(cv2.ximgproc.fastGlobalSmootherFilter, photo, depth, *_OPENCV_SMOOTHER)
    yield "`global_smooth` of depth", partial(lg.global_smooth, depth, guide=photo), "OpenCV", rival
    ours, rival = (partial(fill, points, photo) for fill in (lg.fill_holes, opencv_fill))
    yield "`fill_holes` from 1% of the pixels", ours, "OpenCV's smoother, twice", rival
    ours = partial(lg.adjust, photo, shadows=0.5, highlights=-0.5, clarity=0.3)
    yield "`adjust`", ours, "Our `local_laplacian`", partial(lg.local_laplacian, photo)
    hdr = (photo / np.float32(255)) ** 3
    rival = partial(cv2.createTonemapReinhard().process, hdr)
    yield "`tone_map` of float32", partial(lg.tone_map, hdr), "OpenCV's global Reinhard", rival
    half, eighth = photo[::2, ::2].copy(), photo[::8, ::8].copy()
    ours, rival = (partial(lg.bgu_upsample, small, small, photo) for small in (half, eighth))
    yield "`bgu_upsample` from half size", ours, "Ours from an eighth", rival
