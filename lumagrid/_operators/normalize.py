"""The normaliser."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._arrays.axes import ChannelAxis, axis_number, describe
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Operand, Settings
from refimpl.backend import BFLOAT16
from refimpl.normalize import Normalization

_RESULT_TYPES = {"B": "float16", "H": "float32", "h": "float32"}  # Floats keep their type.


@dataclass(frozen=True, slots=True)
class NormalizationSettings(Normalization, Settings):
    KERNELS = "normalize"

    dtype_name: str | None  # NumPy takes None for float64 when it compares types, so not a type.

    def lay_out(self, channel_axis: ChannelAxis, image: Form) -> Layout:
        shape = image.shape
        axis = axis_number("image", shape, channel_axis) if len(shape) >= 2 else None
        if axis is None or shape[axis] != 3:
            raise ValueError(
                f"image must have 2 or more axes and 3 channels, but has shape {shape} with "
                f"channel_axis={channel_axis!r}: name the axis of length 3, and drop any alpha"
            )
        name = self.dtype_name or _RESULT_TYPES.get(image.dtype.char, image.dtype.name)
        dtype = BFLOAT16 if name == "bfloat16" else np.dtype(name)
        result = describe((*shape[:axis], self.channels, *shape[axis + 1 :]), axis)
        return Layout(image=image.numbers(describe(shape, axis)), out=Operand("out", result, dtype))


@untraced
def normalize(
    image: Image,
    mean: Any = 0.0,
    std: Any = 1.0,
    *,
    input_scale: float | None = None,
    channels: int = 4,
    dtype: Any = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
) -> Image:
    """Compute ``(image * input_scale - mean) / std`` and pad 3 channels to 4, in one pass.

    Parameters
    ----------
    image : array
        Two or more axes, with 3 channels last unless `channel_axis` says otherwise.
    mean, std : float or 3 floats
        In the units that `input_scale` leads to: 0..1 by default, as in torchvision.
    input_scale : float, optional
        By default 1/255 for uint8, 1/65535 for uint16, 1/32767 for int16, and 1 for floats.
    channels : {4, 3}
        4 adds a channel of zeros, which gives accelerators aligned pixels.
    dtype : float16, float32, float64, or for tensors bfloat16, optional
        By default float16 for uint8, float32 for 16-bit integers, and the image's own for floats.
    channel_axis, out, backend
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape, but for the number of channels.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> lg.normalize(np.array([[255, 0, 51]], np.uint8), mean=0.5, std=0.25)
    array([[ 2. , -2. , -1.2,  0. ]], dtype=float16)
    """
    std = _per_channel("std", std)
    if min(map(abs, std)) < 1 / _checks.MAX_MAGNITUDE:
        raise ValueError(f"std is a divisor and must not be zero, but is {std}")
    if input_scale is not None:
        input_scale = _checks.number("input_scale", input_scale)
        if abs(input_scale) < 1 / _checks.MAX_MAGNITUDE:
            raise ValueError("input_scale must not be zero: pass 1 to leave the values unscaled")
    settings = NormalizationSettings(
        mean=_per_channel("mean", mean),
        std=std,
        input_scale=input_scale,
        channels=_checks.whole("channels", channels, 3, 4),
        dtype_name=None if dtype is None else _float_type(dtype),
    )
    common = Common(channel_axis, out, backend)
    return execute(settings, common, image)


def _per_channel(name: str, given: Any) -> tuple[float, ...]:
    values, number = given.tolist() if hasattr(given, "tolist") else given, _checks.number
    if not isinstance(values, (list, tuple)):
        return (number(name, values),) * 3
    if len(values) == 1:
        return (number(name, values[0]),) * 3
    if len(values) != 3:
        raise ValueError(f"{name} must be one number or three, not {len(values)}")
    return number(name, values[0]), number(name, values[1]), number(name, values[2])


def _float_type(dtype: Any) -> str:
    if not isinstance(dtype, type | np.dtype) and str(dtype) in ("bfloat16", "torch.bfloat16"):
        return "bfloat16"
    if (chosen := _checks.result_type(dtype)).kind != "f":
        raise TypeError(f"dtype must be float16, float32, float64 or bfloat16, not {chosen}")
    return chosen.char
