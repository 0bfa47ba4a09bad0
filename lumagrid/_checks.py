"""Checks of parameters, pixel types and value ranges."""

import math
import numbers
from typing import Any

import numpy as np

Range = tuple[float, float]

_TYPE_RANGES: dict[np.dtype, Range] = {
    np.dtype(np.uint8): (0.0, 255.0),
    np.dtype(np.uint16): (0.0, 65535.0),
    np.dtype(np.float16): (0.0, 1.0),
    np.dtype(np.float32): (0.0, 1.0),
    np.dtype(np.float64): (0.0, 1.0),
}
PIXEL_TYPES = frozenset(_TYPE_RANGES)
_TYPE_NAMES = "uint8, uint16, float16, float32 or float64"
MAX_WORKING_BYTES = 16 * 2**30
MAX_MAGNITUDE = 1e30  # Leaves float32 room for the arithmetic that follows.


def whole(name: str, value: Any, lowest: int, highest: int) -> int:
    """A whole number within limits. 8.0 will do for 8."""
    if type(value) is int and lowest <= value <= highest:
        return value
    if not (lowest <= _real(name, value) <= highest and value == int(value)):
        raise ValueError(f"{name} must be a whole number from {lowest} to {highest}, not {value}")
    return int(value)


def number(
    name: str, value: Any, lowest: float = -MAX_MAGNITUDE, highest: float = MAX_MAGNITUDE
) -> float:
    """A finite number within limits."""
    if not lowest <= (value if type(value) is float else _real(name, value)) <= highest:
        raise ValueError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value}")
    return float(value)


def _real(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return value


def choice(name: str, value: Any, options: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def unsupported_type(name: str, dtype: object, conversion: str = "astype(np.float32)") -> TypeError:
    return TypeError(
        f"{name} has type {dtype}, but must be {_TYPE_NAMES}: "
        f"convert it, as with {name}.{conversion}"
    )


def result_type(dtype: Any) -> np.dtype:
    """The `dtype` argument, as a NumPy type. PyTorch's types of the same name will do."""
    try:
        chosen = np.dtype(str(dtype)[6:] if str(dtype).startswith("torch.") else dtype)
        if chosen in PIXEL_TYPES:
            return chosen
    except TypeError:
        pass
    raise TypeError(f"dtype must be {_TYPE_NAMES}, not {dtype!r}")


def value_range(name: str, given: Any, dtype: np.dtype) -> Range:
    """The values that stand for black and white: the given pair, or else the type's."""
    if given is None:
        return _TYPE_RANGES[dtype]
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


def bad_values(name: str, range_name: str, limits: Range) -> ValueError:
    return ValueError(
        f"{name} holds NaN, infinity, or values far outside {limits[0]:g} to {limits[1]:g}: "
        f"pass {range_name}=(low, high) if that is not its range, and replace NaN and infinity, "
        "as with np.nan_to_num"
    )


def affordable(size: float, what: str, fix: str) -> None:
    """Refuse a job whose working memory, in bytes, is past the limit."""
    if size > MAX_WORKING_BYTES:
        raise ValueError(
            f"{what} would need {math.ceil(size / 2**30)} GiB of working memory, and the limit is "
            f"{MAX_WORKING_BYTES // 2**30} GiB: {fix}"
        )
