"""Between the stacks of typed pixels in a `Call`, and the single images that references take."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refimpl.backend import BFLOAT16, Call, Fault, Pixels, opaque, require_room

Stack = Pixels[np.ndarray]


def each_image(
    call: Call[np.ndarray], compute: Callable[..., np.ndarray], clip: bool = False
) -> int:
    """Fill `call.out`, and return the faults.

    `compute` gets one image of each input that the call has, with its colours in 0..1. If it
    returns one channel fewer than the result has, that one is the image's alpha.
    """
    inputs = [each for each in (call.image, call.companion, call.weights) if each is not None]
    # Unchecked bad values give unspecified results, without warnings, on every back end.
    with np.errstate(all="ignore"):
        for index, result in enumerate(call.out.array):
            images = [_read(each, index) for each in inputs]
            if faults := _faults(call, inputs, images):
                return faults
            values = compute(*images)
            _store(result[..., : values.shape[-1]], _from_unit(values, call.out, clip))
            if values.shape[-1] < result.shape[-1]:
                alpha = call.image.array[index, ..., -1]
                scale = opaque(result.dtype) / opaque(alpha.dtype)
                _store(result[..., -1], alpha.astype(np.float64) * scale)
    return Fault.NONE


def require_floats(call: Call[np.ndarray], per_pixel: float, border: int = 0) -> None:
    """Refuse an image for which a reference would hold too many float64 numbers."""
    _, height, width, _ = call.image.array.shape
    size = 8 * per_pixel * (height + border) * (width + border)
    require_room(size, "the reference", "use backend='cpu'")


def _read(stack: Stack, index: int) -> np.ndarray:
    """A stack of one image serves a whole batch. Bins depend on every bit of this arithmetic."""
    pixels = stack.array[index % len(stack.array)]
    if not stack.colours:
        return pixels
    (low, high), unit = stack.limits, pixels.astype(np.float32)
    colours = unit[..., : stack.colours]
    colours[...] = (colours - np.float32(low)) * np.float32(1 / (high - low))
    return unit


def _faults(call: Call[np.ndarray], inputs: list[Stack], images: list[np.ndarray]) -> int:
    faults = 0
    for stack, image in zip(inputs, images, strict=True):
        good = np.isfinite(image.astype(np.float32)) & (stack is not call.weights or image >= 0)
        good[..., : stack.colours] &= np.abs(image[..., : stack.colours] - 0.5) <= 1
        if stack.weighted:
            good |= images[-1] == 0
        faults |= 0 if good.all() else stack.fault
    return faults


def _from_unit(values: np.ndarray, out: Stack, clip: bool) -> np.ndarray:
    (low, high), scaled = out.limits, values.astype(np.float64)
    colours = scaled[..., : out.colours]
    colours[...] = (np.clip(colours, 0, 1) if clip else colours) * (high - low) + low
    return scaled


def _store(result: Any, values: np.ndarray) -> None:
    if result.dtype == BFLOAT16:
        # It is the upper half of a float32. Ties go to even, and NaN must not carry over to zero.
        bits = np.where(np.isnan(values), np.nan, values).astype(np.float32).view(np.uint32)
        result["bfloat16"] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    elif result.dtype.kind == "f":
        result[...] = values
    else:
        result[...] = np.clip(np.rint(values), np.iinfo(result.dtype).min, opaque(result.dtype))
