"""Checks of parameters, pixel types and value ranges."""

import numbers
from typing import Any

import numpy as np

from lumagrid._warning import warn
from refimpl.backend import TYPE_RANGES, Range

_TYPE_NAMES = "uint8, uint16, int16, float16, float32 or float64"
MASKS = ("weights", "valid")  # The arguments that may be boolean. Kernels read them as uint8.
MAX_MAGNITUDE = 1e30  # This leaves float32 room for the arithmetic that follows.
MIN_SIGMA_COLOR = 0.001


def whole(name: str, value: Any, lowest: int, highest: int) -> int:
    """A whole number within limits. 8.0 will do for 8."""
    if not (lowest <= _real(name, value) <= highest and value == int(value)):
        raise ValueError(f"{name} must be a whole number from {lowest} to {highest}, not {value}")
    return int(value)


def number(
    name: str, value: Any, lowest: float = -MAX_MAGNITUDE, highest: float = MAX_MAGNITUDE
) -> float:
    """A finite number within limits."""
    if not lowest <= _real(name, value) <= highest:
        raise ValueError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value}")
    return float(value)


def _real(name: str, value: Any) -> Any:
    if type(value) in (int, float):  # The check below is slow.
        return value
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return value


def sigma_color(value: Any) -> float:
    if 0 < _real("sigma_color", value) < MIN_SIGMA_COLOR:
        raise ValueError(
            f"sigma_color must be at least {MIN_SIGMA_COLOR}, not {value}: it is a fraction of "
            "the range, so name the data's own with value_range=(low, high), or a guide's with "
            "guide_range=(low, high)"
        )
    sigma = number("sigma_color", value, MIN_SIGMA_COLOR)
    if sigma > 1:
        warn(
            f"sigma_color is a fraction of the range, so {sigma:g} keeps no edge and gives a plain "
            "blur: if it is for OpenCV's bilateralFilter, divide it by 255 for grey or 765 for RGB"
        )
    return sigma


def choice(name: str, value: Any, options: tuple[str, ...]) -> Any:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def unsupported_type(name: str, dtype: object, conversion: str = "astype(np.float32)") -> TypeError:
    if name == "valid":
        return TypeError(f"valid has type {dtype}, but must be boolean: pass valid != 0")
    return TypeError(
        f"{name} has type {dtype}, but must be {_TYPE_NAMES}: "
        f"convert it, as with {name}.{conversion}"
    )


def result_type(dtype: Any) -> np.dtype:
    """The `dtype` argument, as a NumPy type. PyTorch's types of the same name will do."""
    try:
        chosen = np.dtype(str(dtype)[6:] if str(dtype).startswith("torch.") else dtype)
        if chosen in TYPE_RANGES:
            return chosen
    except TypeError:
        pass
    raise TypeError(f"dtype must be {_TYPE_NAMES}, not {dtype!r}")


def value_range(name: str, given: Any) -> Range | None:
    """The values that stand for black and white. None leaves them to the pixels' type."""
    if given is None:
        return None
    try:
        low, high = given
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a pair (low, high) or None, not {given!r}") from None
    low, high = number(name, low), number(name, high)
    if not high - low > max(1 / MAX_MAGNITUDE, abs(low) * 2**-20):
        raise ValueError(
            f"{name} must be (low, high) with high enough above low for float32 to tell them "
            f"apart, not ({low:g}, {high:g})"
        )
    return low, high
