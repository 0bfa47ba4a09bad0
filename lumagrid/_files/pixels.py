"""Changes of pixel type, of channels, and of what alpha means."""

import numpy as np


def as_type(pixels: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    """Pixels in another type's scale. Integers round and saturate, and NaN becomes 0 in them."""
    dtype = np.dtype(dtype)
    if pixels.dtype == dtype or pixels.dtype.kind == dtype.kind == "f":
        return pixels.astype(dtype, copy=False)
    unit = pixels.astype(np.float32)
    if pixels.dtype.kind == "u":
        unit /= np.iinfo(pixels.dtype).max
    if dtype.kind == "f":
        return unit.astype(dtype, copy=False)
    return np.rint(np.fmin(np.fmax(unit, 0), 1) * np.iinfo(dtype).max).astype(dtype)


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colours and the alpha, both (height, width, channels). Alpha may have no channel."""
    pixels = np.atleast_3d(pixels)
    colours = pixels.shape[2] - (pixels.shape[2] in (2, 4))
    return pixels[..., :colours], pixels[..., colours:]


def join_alpha(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return np.dstack([colours, as_type(alpha, colours.dtype)]) if alpha.size else colours


def as_rgb(colours: np.ndarray) -> np.ndarray:
    return np.repeat(colours, 3, axis=2) if colours.shape[2] == 1 else colours


def is_opaque(alpha: np.ndarray) -> bool:
    return not alpha.size or bool(as_type(alpha.min(keepdims=True), "float32") >= 1)


def premultiply(pixels: np.ndarray, keep_glow: bool) -> np.ndarray:
    """Colours times alpha. Renderers store glow as colour with no alpha, which may be kept."""
    colours, alpha = split_alpha(as_type(pixels, "float32"))
    if not alpha.size:
        return pixels
    return join_alpha(colours * (np.where(alpha == 0, 1, alpha) if keep_glow else alpha), alpha)


def unpremultiply(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Colours over alpha, where there is any, in the given type or a float that has room."""
    colours, alpha = split_alpha(as_type(pixels, "float32"))
    straight = join_alpha(colours / np.where(alpha == 0, 1, alpha), alpha) if alpha.size else pixels
    if dtype == np.float16 and (np.abs(straight) > np.finfo(np.float16).max).any():
        return straight
    return as_type(straight, dtype)
