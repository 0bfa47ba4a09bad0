"""The box blur."""

from typing import TYPE_CHECKING, Any, Literal, assert_type, get_args

import numpy as np

from lumagrid import _checks
from lumagrid._arrays.axes import ChannelAxis, find_axes
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Settings
from refimpl.blur import Blur

Mode = Literal["nearest", "reflect", "mirror", "valid"]
Arithmetic = Literal["exact", "halide"]
MODES, ARITHMETICS = get_args(Mode), get_args(Arithmetic)
MAX_SIZE = 65535  # Up to here, sums of 16-bit pixels stay exact in float64.


class BlurSettings(Blur, Settings):
    KERNELS = "blur"

    def lay_out(self, channel_axis: ChannelAxis, image: Form) -> Layout:
        axes, size = find_axes("image", image.shape, channel_axis), self.size
        if self.arithmetic == "halide" and (size != 3 or image.dtype != np.uint16):
            raise ValueError(
                f"arithmetic='halide' is defined for uint16 and size=3, not {image.dtype} and "
                f"size={size}: use arithmetic='exact'"
            )
        lost = size - 1 if self.mode == "valid" else 0
        if lost >= min(axes.height, axes.width):
            raise ValueError(
                f"mode='valid' leaves nothing of a {axes.height}×{axes.width} image at "
                f"size={size}: use a smaller size or another mode"
            )
        channels = None if axes.channel_axis is None else axes.channels
        result = axes.resized(axes.height - lost, axes.width - lost, channels)
        return Layout(image=image.numbers(axes), out=image.numbers(result), halo=size // 2)


@untraced
def box_blur(
    image: Image,
    size: int = 3,
    *,
    mode: Mode = "nearest",
    arithmetic: Arithmetic = "exact",
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
) -> Image:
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
    mode = _checks.choice("mode", mode, MODES)
    arithmetic = _checks.choice("arithmetic", arithmetic, ARITHMETICS)
    return execute(BlurSettings(size, mode, arithmetic), Common(channel_axis, out, backend), image)


if TYPE_CHECKING:
    assert_type(box_blur(np.zeros((1, 1))), np.ndarray)  # This checks `Image`, for every operator.
