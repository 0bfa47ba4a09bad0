"""Files as other libraries write and read them."""

import os
import struct

import cv2
import numpy as np
import OpenEXR
import tifffile
from PIL import Image, ImageCms

from bench.images import photo

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def linear_profile():
    """The sRGB profile with a gamma of 1 for its tone curve."""
    start = SRGB_PROFILE.index(b"para")
    return SRGB_PROFILE[:start] + struct.pack(">4s8xI", b"para", 65536) + SRGB_PROFILE[start + 16 :]


def sample(channels=3, dtype="uint8"):
    return photo(24, 36, channels, dtype).squeeze()


def _swap_red_and_blue(pixels):
    return pixels if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]


def save(name, pixels, **options):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    if name.endswith(".exr"):
        layer = "Y" if pixels.ndim == 2 else "RGBA"[: pixels.shape[2]]
        OpenEXR.File(options, {layer: np.ascontiguousarray(pixels)}).write(name)
    elif pixels.dtype == np.uint8:
        Image.fromarray(pixels).save(name, **options)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, pixels, photometric="rgb" if pixels.ndim == 3 else None, **options)
    else:
        assert cv2.imwrite(name, _swap_red_and_blue(pixels))


def load(name):
    if name.endswith(".exr"):
        (layer,) = OpenEXR.File(name).channels().values()
        return layer.pixels
    if name.endswith(".tif"):
        return tifffile.imread(name)
    return _swap_red_and_blue(cv2.imdecode(np.fromfile(name, np.uint8), cv2.IMREAD_UNCHANGED))


def srgb(light):
    light = np.clip(light, 0, 1).astype(np.float64)
    return np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
