"""Pictures to test with, in every pixel type and layout."""

from functools import cache
from pathlib import Path

import imageio.v3 as iio
import numpy as np

DATA = Path(__file__).resolve().parent.parent / "data"
TYPES = ("uint8", "uint16", "float16", "float32", "float64")


def white(dtype):
    return np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1


def convert(unit, dtype):
    """Values in 0..1 as pixels of a type."""
    scaled = unit * white(dtype)
    return (np.rint(scaled) if np.dtype(dtype).kind == "u" else scaled).astype(dtype, order="C")


@cache
def _coffee():
    return iio.imread(DATA / "coffee.png") / np.float32(255)


def photo(height, width, channels=3, dtype="float32"):
    """A piece of a photograph, mirrored to any size: (height, width, channels)."""
    piece = _coffee()[60 : 60 + height, 150 : 150 + width]
    missing = ((0, height - piece.shape[0]), (0, width - piece.shape[1]), (0, 0))
    return convert(np.pad(piece, missing, "symmetric")[..., np.arange(channels) % 3], dtype)


def noise(height, width, channels=3, dtype="float32", seed=0):
    return convert(np.random.default_rng(seed).random((height, width, channels)), dtype)


def _spaced(image):
    spread = np.zeros([2 * extent + 1 for extent in image.shape], image.dtype)
    view = spread[(slice(1, None, 2),) * image.ndim]
    view[...] = image
    return view


def _read_only(image):
    return np.frombuffer(image.tobytes(), image.dtype).reshape(image.shape)


def _unaligned(image):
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
