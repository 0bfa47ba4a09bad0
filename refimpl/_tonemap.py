"""The per-pixel steps before and after the local Laplacian filter in a tone map."""

import numpy as np

_REC_709 = (0.2126, 0.7152, 0.0722)
_DARKEST, _BRIGHTEST = 2.0**-126, 2.0**127  # float32's normal numbers
_LOWEST_LOG = 2.0**-10  # The Laplacian divides by its input, which must therefore be positive.


def encode_log(hdr: np.ndarray, floor: float, stops: float) -> np.ndarray:
    """Linear hdr (H, W, 1 or 3) -> log luminance (H, W, 1): 0 at 2**floor, 1 `stops` higher."""
    return np.clip((np.log2(_split(hdr)[1]) - floor) / stops, _LOWEST_LOG, 1)


def render(
    hdr: np.ndarray, logs: np.ndarray, details: np.ndarray, tone: np.ndarray, saturation: float
) -> np.ndarray:
    """Mix the log luminance with its detail layer, restore the colour, and encode as sRGB.

    `tone` holds the gains of `logs` and `details`, an offset in stops, and 1 / white².
    """
    log_gain, detail_gain, offset, burn = tone
    exposed = np.exp2(np.clip(log_gain * logs + detail_gain * details + offset, -60, 60))
    # The shoulder of Reinhard et al. (2002), which takes white to 1.
    shown = exposed * (1 + exposed * burn) / (1 + exposed)
    colours, luminance = _split(hdr)
    linear = np.clip(shown * (1 + saturation * (colours / luminance - 1)), 0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def _split(hdr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colours, made positive and finite, and their luminance."""
    colours = np.fmin(np.fmax(hdr.astype(np.float64), _DARKEST), _BRIGHTEST)
    return colours, colours if hdr.shape[-1] == 1 else (colours @ _REC_709)[..., None]
