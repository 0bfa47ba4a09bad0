"""The box blur of any size, at a cost that does not depend on it.

One pass sums down the columns, and the same kernel then sums along the rows. A thread makes `size`
results in a line. Their windows all cross one boundary, so each is a suffix of the elements before
it plus a prefix of those after it (van Herk, 1992). Nothing is ever subtracted, so sums do not
drift and NaN stays in its windows. Sums are pairs of float32, a value and its rounding error.
"""

import math
from typing import NamedTuple

import numpy as np

from kernels_cuda._arrays import DeviceArray, batches, empty
from kernels_cuda._intrinsics import FLOAT32, divide, gather, magnitude, scatter
from kernels_cuda._launch import Block, Vector, kernel, thread_position, tiles
from kernels_cuda._pixels import FINITE, ZERO, Image, clamp, describe, load, locate
from kernels_cuda._toolkit import device, float32

_NEAREST, _REFLECT, _MIRROR = range(3)
_MODES = {"nearest": _NEAREST, "valid": _NEAREST, "reflect": _REFLECT, "mirror": _MIRROR}
_PAIR = np.dtype(np.float64)  # Only as a type of eight bytes.
_TRANSPOSED = (0, 2, 1, 3)


class _Window(NamedTuple):
    size: int
    shift: int  # From a result back to the first element of its window.
    mode: int
    whole: bool  # Whether pixels are integers.
    shrink: float  # A power of two that keeps sums of floats from overflowing.
    to_mean: float


def wide_blur(image: DeviceArray, out: DeviceArray, size: int, mode: str) -> None:
    whole = image.dtype.kind == "u"
    shrink = 1.0 if whole else 0.5 ** (size * size).bit_length()
    shift = 0 if mode == "valid" else size // 2
    window = _Window(size, shift, _MODES[mode], whole, shrink, 1 / (shrink * size * size))
    working = 2 * _PAIR.itemsize * math.prod(image.shape[1:])
    for part in batches(image.shape[0], working, "the sums", "pass a Dask array to work in tiles"):
        _blur_batch(image[part], out[part], window)


def _blur_batch(image: DeviceArray, out: DeviceArray, window: _Window) -> None:
    images, height, width, channels = out.shape
    columns = empty(out.stream, (images, height, image.shape[2], channels), _PAIR)
    squares = empty(out.stream, (images, width, height, channels), _PAIR)
    for source, sums, last in (
        (image, columns, False),
        (columns.transpose(_TRANSPOSED), squares, True),
    ):
        items = (sums.shape[2] * channels, tiles(sums.shape[1], window.size), images)
        views = describe(source), describe(sums), describe(out.transpose(_TRANSPOSED))
        _sum_windows.cover(out.stream, items, *views, window, last)


@device
def _extend(index: int, extent: int, mode: int) -> int:
    if mode == _NEAREST or 0 <= index < extent:
        return clamp(index, 0, extent - 1)
    repeats_edge = 1 if mode == _REFLECT else 0
    period = max(2 * (extent - 1 + repeats_edge), 1)
    phase = divide(-index - repeats_edge if index < 0 else index, period)[1]
    return phase if phase < extent else period - repeats_edge - phase


@device
def _add(a: Vector, b: Vector) -> Vector:
    """Knuth's two-sum. Infinity has no error, and must not turn into NaN."""
    total = a[0] + b[0]
    from_b = total - a[0]
    error = (a[0] - (total - from_b)) + (b[0] - from_b) + (a[1] + b[1])
    return total, error if magnitude(total) <= FINITE else ZERO


@device
def _term(source: Image, line: int, index: int, window: _Window, last: bool) -> Vector:
    address = line + _extend(index, source.height, window.mode) * source.row_stride
    if last:
        return gather(FLOAT32, (address, address + 4))
    return load(source, address) * window.shrink, ZERO


@device
def _mean(total: Vector, window: _Window) -> float:
    if window.whole:
        area = window.size * window.size
        return float32(divide(int(total[0]) + int(total[1]) + area // 2, area)[0])
    return (total[0] + total[1]) * window.to_mean


@kernel(128)
def _sum_windows(
    first: Block, source: Image, sums: Image, out: Image, window: _Window, last: bool
) -> None:
    """Sum down columns into `sums`, or in the `last` pass into `out`, with `sums` as scratch."""
    element, segment, n = thread_position(first)
    x, channel = divide(element, sums.channels)
    if x >= sums.width:
        return
    top = segment * window.size
    count, start = min(window.size, sums.height - top), top - window.shift
    line = locate(source, n, 0, x) + channel * source.channel_stride
    stored = locate(sums, n, top, x) + channel * sums.channel_stride

    suffix = prefix = ZERO, ZERO
    for i in range(window.size - 1, -1, -1):
        suffix = _add(suffix, _term(source, line, start + i, window, last))
        if i < count:
            scatter(FLOAT32, (stored + i * sums.row_stride,), suffix)
    for i in range(count):
        at = stored + i * sums.row_stride
        total = _add(gather(FLOAT32, (at, at + 4)), prefix)
        if last:
            result = locate(out, n, top + i, x) + channel * out.channel_stride
            scatter(out.kind, (result,), (_mean(total, window),))
        else:
            scatter(FLOAT32, (at,), total)
        prefix = _add(prefix, _term(source, line, start + window.size + i, window, last))
