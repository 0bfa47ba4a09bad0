"""The front door of the normaliser."""

from functools import partial
from typing import Any

import numpy as np

from lumagrid import _checks, _tiling
from lumagrid._axes import Shape, axis_number, describe
from lumagrid._places import Result, choose_place, is_lazy

_RESULT_TYPES = {"B": np.dtype(np.float16), "H": np.dtype(np.float32)}  # Floats keep theirs.


def normalize(
    image: Any,
    mean: Any = 0.0,
    std: Any = 1.0,
    *,
    input_scale: float | None = None,
    channels: int = 4,
    dtype: Any = None,
    channel_axis: int | str | None = "auto",
    out: Any = None,
    backend: str = "auto",
) -> Any:
    """Compute ``(image * input_scale - mean) / std`` and pad 3 channels to 4, in one pass.

    Parameters
    ----------
    image : array
        Two or more axes, with 3 channels last unless `channel_axis` says otherwise.
    mean, std : float or 3 floats
        In the units that `input_scale` leads to: 0..1 by default, as in torchvision.
    input_scale : float, optional
        By default 1/255 for uint8, 1/65535 for uint16, and 1 for floats.
    channels : {4, 3}
        4 adds a channel of zeros, which gives accelerators aligned pixels.
    dtype : float16, float32 or float64, optional
        By default float16 for uint8, float32 for uint16, and the image's own for floats.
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
    mean, std = _per_channel("mean", mean), _per_channel("std", std)
    if min(map(abs, std)) < 1 / _checks.MAX_MAGNITUDE:
        raise ValueError(f"std is a divisor and must not be zero, but is {std}")
    channels = _checks.whole("channels", channels, 3, 4)
    place = _tiling.Lazy(backend, out) if is_lazy(image) else choose_place(backend, image)
    pixels = place.take("image", image)
    if input_scale is None:
        input_scale = 1 / _checks.value_range("image", None, pixels.dtype)[1]
    elif abs(input_scale := _checks.number("input_scale", input_scale)) < 1 / _checks.MAX_MAGNITUDE:
        raise ValueError("input_scale must not be zero: pass 1 to leave the values unscaled")
    if dtype is None:
        dtype = _RESULT_TYPES.get(pixels.dtype.char, pixels.dtype)
    elif (dtype := _checks.result_type(dtype)).kind != "f":
        raise TypeError(f"dtype must be float16, float32 or float64, not {dtype}")
    axis = _channel_axis(pixels.shape, channel_axis)

    if isinstance(place, _tiling.Lazy):
        scale = partial(
            normalize, mean=mean, std=std, input_scale=input_scale, channels=channels, dtype=dtype
        )
        return place.map_pixels(scale, pixels, axis, channels, dtype)

    axes = describe(pixels.shape, axis)
    result_axes = describe((*axes.shape[:axis], channels, *axes.shape[axis + 1 :]), axis)
    result = Result(place, result_axes, dtype, out, pixels)
    if 0 not in pixels.shape:
        place.kernels("normalize").normalize(
            axes.stack(pixels), result.stack, input_scale, mean, std
        )
    return result.deliver(image)


def _per_channel(name: str, given: Any) -> tuple[float, ...]:
    values = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(values, list | tuple):
        return (_checks.number(name, values),) * 3
    if len(values) not in (1, 3):
        raise ValueError(f"{name} must be one number or three, not {len(values)}")
    return tuple([_checks.number(name, value) for value in values]) * (3 // len(values))


def _channel_axis(shape: Shape, channel_axis: Any) -> int:
    if len(shape) >= 2 and channel_axis is not None:
        automatic = isinstance(channel_axis, str) and channel_axis == "auto"
        axis = len(shape) - 1 if automatic else axis_number("image", shape, channel_axis)
        if shape[axis] == 3:
            return axis
    raise ValueError(
        f"image must have 2 or more axes and 3 channels, but has shape {shape} with "
        f"channel_axis={channel_axis!r}: name the axis of length 3, and drop any alpha"
    )
