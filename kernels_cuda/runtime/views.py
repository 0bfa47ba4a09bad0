"""Strided views of device memory, with the few methods of NumPy's arrays that plans need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

Shape = tuple[int, ...]

WIDEST_ACCESS = 16  # The most bytes that a thread can load or store at once.


@dataclass(slots=True, eq=False)
class View:
    """Elements on a GPU. Strides are in bytes."""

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

    def is_aligned(self, size: int, axes: Sequence[int]) -> bool:
        """Whether the start, and every step along these axes, is a multiple of `size` bytes."""
        steps = [self.strides[axis] for axis in axes if self.shape[axis] > 1]
        return math.gcd(self.address, *steps) % size == 0

    def bounds(self) -> tuple[int, int]:
        """The first address that is used, and the one after the last."""
        first, last = self.address, self.address + self.dtype.itemsize
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                first += (extent - 1) * stride
            else:
                last += (extent - 1) * stride
        return first, last

    def transpose(self, order: Sequence[int]) -> Self:
        return self._view([self.shape[i] for i in order], [self.strides[i] for i in order])

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Self:
        shape, strides, offset = list(self.shape), list(self.strides), 0
        for axis, part in enumerate(index if isinstance(index, tuple) else (index,)):
            chosen = range(shape[axis])[part]
            offset += chosen.start * strides[axis]
            shape[axis], strides[axis] = len(chosen), strides[axis] * chosen.step
        return self._view(shape, strides, offset)

    def reshape(self, shape: Shape) -> Self:
        """The same elements in another shape, which `strides_as` must allow."""
        strides = self.strides_as(shape)
        if strides is None:
            raise ValueError(f"cannot view {self.shape} as {shape}")
        return self._view(shape, strides)

    def strides_as(self, shape: Shape) -> Shape | None:
        """The strides of a view with another shape, if there is one."""
        return _strides_as(self.shape, self.strides, self.dtype, shape)

    def _view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Self:
        return type(self)(self.address + offset, tuple(shape), tuple(strides), self.dtype)


@lru_cache(maxsize=1024)
def packed_strides(shape: Shape, dtype: np.dtype) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))])


@lru_cache(maxsize=1024)
def _strides_as(
    old_shape: Shape, old_strides: Shape, dtype: np.dtype, shape: Shape
) -> Shape | None:
    if math.prod(shape) != math.prod(old_shape):
        return None
    if 0 in shape:
        return packed_strides(shape, dtype)
    axes = [axis for axis in zip(old_shape, old_strides, strict=True) if axis[0] > 1]
    strides, left, stride = [], 1, dtype.itemsize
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
