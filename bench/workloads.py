"""The pictures and the calls that the benchmarks time."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import imageio.v3 as iio
import numpy as np

from bench.images import DATA, convert, noise
from bench.operators import OPERATORS

HEADLINE_SIZE = (2560, 1536)
FORTY_MEGAPIXELS = (5152, 7728)
HEADLINE = ("bilateral", "laplacian", "bgu-spec", "blur", "normalize")  # The published programs.
# The type and channels that each published program takes. Other operators get float32 RGB.
NATIVE = {
    "blur": ("uint16", 1),
    "blur-halide": ("uint16", 1),
    "blur-wide": ("uint16", 1),
    "bilateral": ("float32", 1),
    "laplacian": ("uint16", 3),
    "normalize": ("uint8", 3),
}


@cache
def _photograph() -> np.ndarray:
    return iio.imread(DATA / "dandelions.jpg")


def picture(size: tuple[int, int], channels: int, dtype: str) -> np.ndarray:
    """The photograph, cut or mirrored to a size."""
    piece = _photograph()[: size[0], : size[1], (1 + np.arange(channels)) % 3]
    piece = convert(piece / np.float32(255), dtype)
    missing = ((0, size[0] - piece.shape[0]), (0, size[1] - piece.shape[1]), (0, 0))
    return np.pad(piece, missing, "symmetric")


def workload(
    name: str,
    size: tuple[int, int] = HEADLINE_SIZE,
    dtype: str | None = None,
    channels: int | None = None,
    layout: str = "interleaved",
    noisy: bool = False,
    ratio: int = 8,
    **options: Any,
) -> Callable[[], np.ndarray]:
    """A call of one row of the operator table, compiled, and with its result allocated."""
    native_type, native_channels = NATIVE.get(name, ("float32", 3))
    form = (channels or native_channels, dtype or native_type)
    image = noise(*size, *form) if noisy else picture(size, *form)
    operator = OPERATORS[name]
    if "source" in operator.arrays(image[:1, :1]) or name == "upsample":
        operator = operator.with_arrays(operator.arrays(image, shrink=(ratio, ratio)))
    call = operator.bind(image, layout, **options)
    return partial(call, out=call())


def copy_of(call: Any) -> Callable[[], None]:
    """A one-thread copy that reads and writes as many bytes as a workload must."""
    arrays = [a for a in (*call.args, *call.keywords.values()) if isinstance(a, np.ndarray)]
    source = np.ones(sum(array.nbytes for array in arrays) // 2, np.uint8)
    return partial(np.copyto, source.copy(), source)
