"""Changes of pixel type, of channels, and of what alpha means.

Images here have their channels last, even if there is only one.
"""

import numpy as np

from lumagrid._files.picture import Channels


def range_of(dtype: np.dtype) -> tuple[float, float]:
    """Black and white."""
    return (0, 1) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The same numbers in another type. Integers round and saturate, and NaN becomes black."""
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    black, white = range_of(dtype)
    return np.rint(np.fmin(np.fmax(values, black), white)).astype(dtype)


def as_type(pixels: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    """Pixels in another type's scale, so that black and white stay black and white."""
    dtype = np.dtype(dtype)
    if pixels.dtype == dtype or pixels.dtype.kind == dtype.kind == "f":
        return pixels.astype(dtype, copy=False)
    values = pixels.astype(np.float32)
    if pixels.dtype.kind != "f":
        black, white = range_of(pixels.dtype)
        values -= black
        values /= white - black
    if dtype.kind != "f":
        black, white = range_of(dtype)
        values = np.clip(values, 0, 1) * (white - black) + black
    return rounded(values, dtype)


def widened(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Unsigned values of 1 to 16 bits, stretched over the range of uint8 or uint16."""
    dtype = np.dtype(np.uint8 if bits <= 8 else np.uint16)
    return rounded(np.linspace(*range_of(dtype), 2**bits), dtype)[pixels.astype(dtype, copy=False)]


def split(pixels: np.ndarray, channels: Channels) -> tuple[np.ndarray, np.ndarray]:
    """The channels that a viewer shows as grey or RGB, and the alpha, which may have no channel."""
    alpha = channels.alpha
    shown = [index for index in range(channels.total) if index != alpha][:3]
    shown = shown if len(shown) == 3 else shown[:1]
    colours = pixels[..., : len(shown)] if shown[-1] < len(shown) else pixels[..., shown]
    return colours, pixels[..., :0] if alpha is None else pixels[..., alpha : alpha + 1]


def join(colours: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.concatenate([colours, as_type(others, colours.dtype)], -1) if others.size else colours


def as_rgb(colours: np.ndarray) -> np.ndarray:
    return np.repeat(colours, 3, axis=-1) if colours.shape[-1] == 1 else colours


def is_opaque(alpha: np.ndarray) -> bool:
    return not alpha.size or bool(as_type(alpha.min(keepdims=True), "float32") >= 1)


def from_ink(pixels: np.ndarray) -> np.ndarray:
    """RGB from CMYK, as if the inks were ideal. Further channels stay."""
    paper = 1 - as_type(pixels[..., :4], "float32")
    return join(as_type(paper[..., :3] * paper[..., 3:], pixels.dtype), pixels[..., 4:])


def sparing_glow(alpha: np.ndarray) -> np.ndarray:
    """Alpha as a factor for colour. Renderers store glow as colour with no alpha, which stays."""
    return np.where(alpha == 0, 1, alpha)


def premultiply(pixels: np.ndarray, channels: Channels, keep_glow: bool) -> np.ndarray:
    """Colours times alpha, as float32."""
    result = as_type(pixels, "float32").copy()
    alpha = split(result, channels)[1]
    result[..., : channels.colours] *= sparing_glow(alpha) if keep_glow else alpha
    return result


def unpremultiply(pixels: np.ndarray, channels: Channels) -> np.ndarray:
    """Colours over alpha, in the same type or a float that has room."""
    result = as_type(pixels, "float32").copy()
    result[..., : channels.colours] /= sparing_glow(split(result, channels)[1])
    return with_room(result, pixels.dtype)


def with_room(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As `as_type`, except that floats which float16 cannot hold stay as they are."""
    if dtype == np.float16 and (np.abs(values) > np.finfo(np.float16).max).any():
        return values
    return as_type(values, dtype)
