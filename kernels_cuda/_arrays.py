"""Strided views of device memory, with the few methods of NumPy's arrays that callers need."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernels_cuda._driver import Memory, Stream
from kernels_cuda._intrinsics import WIDEST_ACCESS, copy_bits, divide
from kernels_cuda._launch import Block, kernel, thread_position
from kernels_cuda._pixels import Image, describe, locate
from refimpl.backend import require_room

Shape = tuple[int, ...]

BATCH_BYTES = 2**30  # A batch is worked through in parts that need no more than this.


@dataclass(slots=True, eq=False)
class DeviceArray:
    """Elements on a GPU, and the stream on which they may be used. Strides are in bytes."""

    stream: Stream
    owner: Any  # Whatever keeps the memory allocated.
    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def is_packed(self, first_axis: int = 0) -> bool:
        """Whether the axes from this one on are in C order, without gaps."""
        shape, strides = self.shape[first_axis:], self.strides[first_axis:]
        steps = zip(shape, strides, packed_strides(shape, self.dtype), strict=True)
        return all(extent == 1 or stride == packed for extent, stride, packed in steps)

    def has_aligned_quads(self, first_axis: int = 0) -> bool:
        """Whether each packed run of these axes can be accessed four elements at a time."""
        alignment = min(4 * self.dtype.itemsize, WIDEST_ACCESS)
        outer = zip(self.shape[:first_axis], self.strides, strict=False)
        starts = [self.address, *(stride for extent, stride in outer if extent > 1)]
        return self.is_packed(first_axis) and not any(start % alignment for start in starts)

    def bounds(self) -> tuple[int, int]:
        """The first address that is used, and the one after the last."""
        ends = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)
        return self.address + below, self.address + above + self.dtype.itemsize

    def transpose(self, order: Sequence[int]) -> "DeviceArray":
        return self._view([self.shape[i] for i in order], [self.strides[i] for i in order])

    def __getitem__(self, index: slice | tuple[slice, ...]) -> "DeviceArray":
        shape, strides, offset = list(self.shape), list(self.strides), 0
        for axis, part in enumerate(index if isinstance(index, tuple) else (index,)):
            chosen = range(shape[axis])[part]
            offset += chosen.start * strides[axis]
            shape[axis], strides[axis] = len(chosen), strides[axis] * chosen.step
        return self._view(shape, strides, offset)

    def reshape(self, shape: Shape) -> "DeviceArray":
        """A view if the strides allow one, and otherwise a copy."""
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        if shape == self.shape:
            return self
        strides = self.strides_as(shape)
        return self.packed().reshape(shape) if strides is None else self._view(shape, strides)

    def strides_as(self, shape: Shape) -> Shape | None:
        """The strides of a view with another shape, if there is one."""
        if not self.nbytes:
            return packed_strides(shape, self.dtype)
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]
        strides, left, stride = [], 1, self.dtype.itemsize
        for extent in reversed(shape):
            while left % extent:  # Take in old axes, which must continue what is left of the last.
                old_extent, old_stride = axes.pop()
                if left == 1:
                    stride = old_stride
                elif old_stride != left * stride:
                    return None
                left *= old_extent
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return tuple(reversed(strides))

    def packed(self) -> "DeviceArray":
        if self.is_packed():
            return self
        result = empty(self.stream, self.shape, self.dtype)
        copy(result, self)
        return result

    def to_host(self) -> np.ndarray:
        """This waits for the stream."""
        result, source = np.empty(self.shape, self.dtype), self.packed()
        if result.size:
            self.stream.download(result, source.address)
        return result

    def _view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "DeviceArray":
        address = self.address + offset
        return DeviceArray(self.stream, self.owner, address, (*shape,), (*strides,), self.dtype)


def packed_strides(shape: Shape, dtype: np.dtype) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))])


def empty(stream: Stream, shape: Shape, dtype: Any = np.float32) -> DeviceArray:
    dtype = np.dtype(dtype)
    memory = Memory(stream, max(math.prod(shape) * dtype.itemsize, 1))
    return DeviceArray(stream, memory, memory.address, shape, packed_strides(shape, dtype), dtype)


def zeros(stream: Stream, shape: Shape, dtype: Any = np.float32) -> DeviceArray:
    array = empty(stream, shape, dtype)
    stream.clear(array.address, array.nbytes)
    return array


def upload(stream: Stream, source: np.ndarray) -> DeviceArray:
    """The source may be changed or dropped as soon as this returns, unless it is page-locked."""
    array = empty(stream, source.shape, source.dtype)
    if source.size:
        stream.upload(array.address, np.ascontiguousarray(source))
    return array


def copy(destination: DeviceArray, source: DeviceArray) -> None:
    """Copy between arrays of one shape and type that do not overlap."""
    if not source.nbytes:
        return
    shape = (1,) * (4 - len(source.shape)) + source.shape
    for index in np.ndindex(shape[:-4]):
        part = tuple(slice(i, i + 1) for i in index)
        to, origin = (describe(each[part].reshape(shape[-4:])) for each in (destination, source))
        _copy.cover(destination.stream, (shape[-2] * shape[-1], shape[-3], shape[-4]), to, origin)


@kernel(128)
def _copy(first: Block, destination: Image, source: Image) -> None:
    element, y, n = thread_position(first)
    x, channel = divide(element, source.channels)
    if x < source.width:
        to = locate(destination, n, y, x) + channel * destination.channel_stride
        copy_bits(source.kind, to, locate(source, n, y, x) + channel * source.channel_stride)


def batches(count: int, bytes_each: int, what: str, fix: str) -> Iterator[slice]:
    """Cut a batch into parts of bounded working memory, or refuse if one image needs too much."""
    require_room(bytes_each, what, fix)
    step = max(BATCH_BYTES // max(bytes_each, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


class Faults:
    """A flag for each input, which kernels raise on seeing a bad value."""

    def __init__(self, stream: Stream, inputs: int, check: bool) -> None:
        self._flags = zeros(stream, (inputs,)) if check else None

    def flag(self, index: int) -> int:
        return 0 if self._flags is None else self._flags[index:].address

    def bits(self) -> int:
        """One bit for each input. If values are checked, this waits for the stream."""
        flags = () if self._flags is None else self._flags.to_host()
        return sum(1 << index for index, raised in enumerate(flags) if raised)
