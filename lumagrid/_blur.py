"""The front door of the box blur."""

from functools import partial
from typing import Any

from lumagrid import _checks, _tiling
from lumagrid._axes import Axes, find_axes
from lumagrid._places import Result, choose_place, is_lazy

MODES = ("nearest", "reflect", "mirror", "valid")
ARITHMETICS = ("exact", "halide")
MAX_SIZE = 65535  # Sums of uint16 stay exact in float64.


def box_blur(
    image: Any,
    size: int = 3,
    *,
    mode: str = "nearest",
    arithmetic: str = "exact",
    channel_axis: int | str | None = "auto",
    out: Any = None,
    backend: str = "auto",
) -> Any:
    """Replace each pixel by the mean of the square around it.

    Parameters
    ----------
    image : array
        An image with any number of channels, or a batch of them. Alpha is blurred too.
    size : int
        The side of the square, in pixels: odd, from 1 to 65535.
    mode : {"nearest", "reflect", "mirror", "valid"}
        How the image goes on past its border, as in `scipy.ndimage`. "valid" keeps only the
        pixels whose whole square is inside, so each side shrinks by ``size - 1``.
    arithmetic : {"exact", "halide"}
        "exact" sums without overflow and rounds once. "halide" (uint16, size 3) is Halide's
        `blur` app bit for bit: sums wrap at 16 bits, so bright areas turn dark.
    channel_axis, out, backend
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's type. NaN reaches only the squares that hold it.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> lg.box_blur(np.array([[0, 0, 90, 0, 0]], np.uint8))
    array([[ 0, 30, 30, 30,  0]], dtype=uint8)
    """
    size = _checks.whole("size", size, 1, MAX_SIZE)
    if size % 2 == 0:
        raise ValueError(f"size must be odd to have a centre: use {size - 1} or {size + 1}")
    _checks.choice("mode", mode, MODES)
    _checks.choice("arithmetic", arithmetic, ARITHMETICS)
    place = _tiling.Lazy(backend, out) if is_lazy(image) else choose_place(backend, image)
    pixels = place.take("image", image)
    axes = find_axes("image", pixels.shape, channel_axis)
    if arithmetic == "halide" and (size != 3 or pixels.dtype.char != "H"):
        raise ValueError(
            f"arithmetic='halide' is defined for uint16 and size=3, not {pixels.dtype} and "
            f"size={size}: use arithmetic='exact'"
        )
    result_axes = _valid_part(axes, size) if mode == "valid" else axes

    if isinstance(place, _tiling.Lazy):
        border = "nearest" if mode == "valid" else mode
        blur = partial(box_blur, size=size, mode=border, arithmetic=arithmetic)
        whole = place.map_tiles(blur, [(pixels, axes)], axes, pixels.dtype, halo=size // 2)
        return _tiling.crop(whole, axes, size // 2) if mode == "valid" else whole

    result = Result(place, result_axes, pixels.dtype, out, pixels)
    if 0 not in axes.batch:
        place.kernels("blur").box_blur(axes.stack(pixels), result.stack, size, mode, arithmetic)
    return result.deliver(image)


def _valid_part(axes: Axes, size: int) -> Axes:
    if size > min(axes.height, axes.width):
        raise ValueError(
            f"mode='valid' leaves nothing of a {axes.height}×{axes.width} image at size={size}: "
            "use a smaller size or another mode"
        )
    channels = None if axes.channel_axis is None else axes.channels
    return axes.resized(axes.height - size + 1, axes.width - size + 1, channels)
