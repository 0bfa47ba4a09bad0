"""The interface between the front door and the three back ends. Internal.

Each back end has a module for each operator, with one function: `run(settings, call)`. The
reference's is the definition of what the other two must do.
"""

import enum
import math
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

Range = tuple[float, float]
Array = TypeVar("Array")  # A NumPy array, or for CUDA a `DeviceArray`.
Settings = TypeVar("Settings", contravariant=True)

UNIT: Range = (0.0, 1.0)
# The values that stand for black and white in each type of pixel.
TYPE_RANGES: dict[np.dtype, Range] = {
    np.dtype(np.uint8): (0.0, 255.0),
    np.dtype(np.uint16): (0.0, 65535.0),
    np.dtype(np.int16): (-32768.0, 32767.0),
    np.dtype(np.float16): UNIT,
    np.dtype(np.float32): UNIT,
    np.dtype(np.float64): UNIT,
}
# NumPy has no bfloat16, so this type stands for its bits. Only `normalize` writes it.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
MAX_WORKING_BYTES = 16 * 2**30


class BackendUnavailableError(RuntimeError):
    """The back end that was asked for cannot run this call. The message gives cause and fix."""

    __module__ = "lumagrid"


class Fault(enum.IntEnum):
    """The input in which a kernel found bad values. Each is one bit, so faults combine by `|`."""

    NONE = 0
    IMAGE = 1
    COMPANION = 2
    WEIGHTS = 4
    NO_DATA = 8  # An image is all holes.


class Pixels(NamedTuple, Generic[Array]):
    """A stack of images, and what its numbers mean.

    Kernels take the first `colours` channels from `limits` to 0..1, with one subtraction and one
    product in float32, and back again when they write. The other channels, such as alpha, are
    taken as they are. A value is bad if it is not finite, or if it is a colour that lies more than
    half a span outside the limits.
    """

    array: Array  # (images, height, width, channels), with any strides and no empty axis.
    colours: int = 0
    limits: Range = UNIT
    fault: int = Fault.NONE  # What to report for a bad value. With none, nothing is checked.
    weighted: bool = False  # Whether the call's weights are this stack's. At 0, no value is bad.


class Window(NamedTuple):
    """Where a call's image starts in the whole picture, and the size of that picture.

    Only a tile of a Dask array is less than the whole.
    """

    top: int
    left: int
    height: int
    width: int


class Call(NamedTuple, Generic[Array]):
    """The arrays of one call. `out` overlaps no input."""

    image: Pixels[Array]
    out: Pixels[Array]
    companion: Pixels[Array] | None = None  # A second image, such as a guide or a fit's target.
    weights: Pixels[Array] | None = None  # One channel. A negative weight is bad too.
    table: np.ndarray | None = None  # Read-only float32 in main memory, which never changes.
    window: Window = Window(top=0, left=0, height=0, width=0)


class Run(Protocol[Settings, Array]):
    """The function `run` of one operator's module in one back end."""

    def __call__(self, settings: Settings, call: Call[Array]) -> int:
        """Fill `call.out`, and return the faults. If there are any, it holds nothing of use."""


def colours_of(channels: int) -> int:
    """How many channels are not alpha, which is the last of two or of four."""
    return channels - (channels in (2, 4))


def opaque(dtype: np.dtype) -> float:
    """The alpha that hides what is behind it. Alpha keeps its share of this in another type."""
    return TYPE_RANGES.get(dtype, UNIT)[1]


def require_room(size: float, what: str, fix: str) -> None:
    """Refuse a job whose working memory, in bytes, is past the limit."""
    if size > MAX_WORKING_BYTES:
        raise ValueError(
            f"{what} would need {math.ceil(size / 2**30)} GiB of working memory, and the limit is "
            f"{MAX_WORKING_BYTES // 2**30} GiB: {fix}"
        )
