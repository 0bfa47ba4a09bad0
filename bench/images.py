"""Pictures to test and to time with, in every pixel type and layout."""

from functools import cache
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from numpy.typing import DTypeLike

DATA = Path(__file__).resolve().parent.parent / "data"
TYPES = ("uint8", "uint16", "int16", "float16", "float32", "float64")


def white(dtype: DTypeLike) -> int:
    return np.iinfo(dtype).max if np.dtype(dtype).kind in "ui" else 1


def convert(unit: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Values in 0..1 as pixels of a type. Those of int16 run over both signs."""
    if np.dtype(dtype) == np.int16:
        return (convert(unit, np.uint16) ^ 0x8000).view(np.int16)
    scaled = unit * white(dtype)
    return (np.rint(scaled) if np.dtype(dtype).kind == "u" else scaled).astype(dtype, order="C")


def to_unit(pixels: np.ndarray) -> np.ndarray:
    """The inverse of `convert`, in float64."""
    if pixels.dtype == np.int16:
        pixels = pixels.view(np.uint16) ^ 0x8000
    return pixels.astype(np.float64) / white(pixels.dtype)


@cache
def _coffee() -> np.ndarray:
    return iio.imread(DATA / "coffee.png") / np.float32(255)


def photo(height: int, width: int, channels: int = 3, dtype: str = "float32") -> np.ndarray:
    """A piece of a photograph, mirrored to any size: (height, width, channels)."""
    piece = _coffee()[60 : 60 + height, 150 : 150 + width]
    missing = ((0, height - piece.shape[0]), (0, width - piece.shape[1]), (0, 0))
    return convert(np.pad(piece, missing, "symmetric")[..., np.arange(channels) % 3], dtype)


def noise(
    height: int, width: int, channels: int = 3, dtype: str = "float32", seed: int = 0
) -> np.ndarray:
    return convert(np.random.default_rng(seed).random((height, width, channels)), dtype)


def with_white_noise(clean: np.ndarray, deviation: float, seed: int = 0) -> np.ndarray:
    """For uint8 pixels, and in their levels."""
    noisy = np.random.default_rng(seed).normal(clean, deviation)
    return convert(np.clip(noisy / 255, 0, 1), "uint8")


def with_camera_noise(clean: np.ndarray, photons: float = 300) -> np.ndarray:
    """uint8 pixels as a Bayer sensor that counts this many photons at white saves them as JPEG."""
    counts = photons * (np.atleast_3d(clean) / 255) ** 2.2
    y, x = np.ogrid[: clean.shape[0] + 2, : clean.shape[1] + 2]
    sites = (y % 2 + x % 2)[..., None] == ([0, 1, 2] if counts.shape[2] == 3 else [1])
    # Each site measures one colour, and the others are interpolated from its neighbours.
    errors = sites * np.random.default_rng(0).normal(size=sites.shape)
    spread = np.stack([errors, sites])
    for _ in range(2):
        spread = (spread[:, :-2] + 2 * spread[:, 1:-1] + spread[:, 2:]).swapaxes(1, 2)
    grain = np.where(sites[1:-1, 1:-1], errors[1:-1, 1:-1], spread[0] / spread[1])
    light = np.clip((counts + grain * np.sqrt(counts + 1)) / photons, 0, 1)
    pixels = convert(light ** (1 / 2.2), "uint8").reshape(clean.shape)
    return iio.imread(iio.imwrite("<bytes>", pixels, extension=".jpg", quality=95))


def _spaced(image: np.ndarray) -> np.ndarray:
    spread = np.zeros([2 * extent + 1 for extent in image.shape], image.dtype)
    view = spread[(slice(1, None, 2),) * image.ndim]
    view[...] = image
    return view


def _read_only(image: np.ndarray) -> np.ndarray:
    return np.frombuffer(image.tobytes(), image.dtype).reshape(image.shape)


def _unaligned(image: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"\0" + image.tobytes(), image.dtype, offset=1).reshape(image.shape)


# name: (the same pixels as a (..., H, W, C) image but arranged otherwise, their channel_axis)
LAYOUTS = {
    "interleaved": (np.ascontiguousarray, -1),
    "planar": (lambda image: np.ascontiguousarray(np.moveaxis(image, -1, -3)), -3),
    "fortran": (np.asfortranarray, -1),
    "reversed": (lambda image: np.flip(np.flip(image).copy()), -1),
    "spaced": (_spaced, -1),
    "read-only": (_read_only, -1),
    "unaligned": (_unaligned, -1),
    "byte-swapped": (lambda image: image.astype(image.dtype.newbyteorder()), -1),
}
