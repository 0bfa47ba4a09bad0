"""Arrays on a GPU, with the few methods of NumPy's arrays that the front door needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernels_cuda.device import copying
from kernels_cuda.runtime import driver, plans, tables
from kernels_cuda.runtime.driver import Memory, Stream
from kernels_cuda.runtime.views import Shape, View, packed_strides


@dataclass(slots=True, eq=False)
class DeviceArray(View):
    """A view, and the stream on which it may be used."""

    stream: Stream
    owner: Any  # Whatever keeps the memory allocated.

    def reshape(self, shape: Shape) -> "DeviceArray":
        """A view if the strides allow one, and otherwise a copy."""
        if shape == self.shape:
            return self
        strides = self.strides_as(shape)
        return View.reshape(self.packed(), shape) if strides is None else self._view(shape, strides)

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
            with self.stream.gpu.current():
                self.stream.download(result, source.address)
        return result

    def _view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "DeviceArray":
        address = self.address + offset
        return DeviceArray(address, (*shape,), (*strides,), self.dtype, self.stream, self.owner)


def packed_array(stream: Stream, memory: Any, shape: Shape, dtype: np.dtype) -> DeviceArray:
    """An array in C order over anything that has an `address`."""
    return DeviceArray(memory.address, shape, packed_strides(shape, dtype), dtype, stream, memory)


def empty(stream: Stream, shape: Shape, dtype: Any = np.float32) -> DeviceArray:
    dtype = np.dtype(dtype)
    return packed_array(stream, Memory(stream, math.prod(shape) * dtype.itemsize), shape, dtype)


def reserve(stream: Stream, shape: Shape, dtype: np.dtype) -> DeviceArray:
    """An array with no memory yet. `plans.run` allocates its `out` along with its scratch."""
    return packed_array(stream, Memory(stream), shape, dtype)


def upload(stream: Stream, source: np.ndarray) -> DeviceArray:
    """The copy is complete on return, without a wait for the stream. A CUDA graph keeps it."""
    memory = driver.upload(stream.gpu, source)
    with stream.gpu.current(stream.is_current):
        memory.stream = None if stream.is_capturing() else stream
    return packed_array(stream, memory, source.shape, source.dtype)


def as_table(stream: Stream, source: np.ndarray) -> DeviceArray:
    """As `upload`, but only once for an array over `bytes`, which can never change."""
    owner = source.base
    if not isinstance(owner, np.ndarray) or not isinstance(owner.base, bytes):
        return upload(stream, source)
    if owner.nbytes != source.nbytes or not source.flags.c_contiguous:
        return upload(stream, source)
    return packed_array(stream, tables.table_for(stream.gpu, owner), source.shape, source.dtype)


def copy(destination: DeviceArray, source: DeviceArray) -> None:
    """Copy between arrays of one shape and type that do not overlap."""
    plans.run_on_arrays(destination.stream, _plan_copy, None, destination, source)


def _plan_copy(plan: plans.Plan, _: None, destination: View, source: View) -> None:
    copying.copy(plan, destination, source)
