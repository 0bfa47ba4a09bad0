"""The place of the CUDA kernels: how arrays of each library get to a GPU, and back."""

import sys
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from kernels_cuda.errors import first_line, unusable_toolkit
from lumagrid import _checks
from lumagrid._arrays import is_instance, is_tensor, on_device, tensors
from lumagrid._arrays.axes import Shape
from lumagrid._arrays.host import Host
from lumagrid._loading import load
from refimpl.backend import BFLOAT16, TYPE_RANGES, BackendUnavailableError

if TYPE_CHECKING:
    from kernels_cuda.arrays import DeviceArray
    from kernels_cuda.driver import Stream


class Device(Host):
    """One call on a GPU: the one that holds the image, and in order on the image's stream."""

    def __init__(self, image: Any) -> None:
        super().__init__("cuda")
        self._image = image if on_device(image) else None
        self._others: list[Stream] = []  # The streams of arguments, where they are not ours.
        self._driver, self._arrays = _back_end()
        self._stream = self._stream_of(self._image)

    def take(self, name: str, array: Any) -> "DeviceArray":
        if isinstance(array, self._arrays.DeviceArray):  # An earlier step of this call made it.
            return array
        if on_device(array):
            return self._borrow(name, array)
        return self._arrays.upload(self._stream, super().take(name, array))

    def take_out(self, out: Any) -> "DeviceArray":
        if on_device(out) != (self._image is not None):
            where = "in main memory" if self._image is None else "on the GPU"
            raise ValueError(f"out must be {where}, as the image is")
        if self._image is None:
            out = super().take_out(out)
            return self.empty(out.shape, out.dtype.newbyteorder("="))
        if not is_tensor(out) and out.__cuda_array_interface__["data"][1]:
            raise ValueError("out is read-only: pass a writable array")
        return self._borrow("out", out)

    def empty(self, shape: Shape, dtype: np.dtype) -> "DeviceArray":
        """An array that the image's own library allocates, so that it can be handed back."""
        image = self._image
        if image is None or is_tensor(image):  # The executor has made a tensor's result already.
            return self._arrays.empty(self._stream, shape, dtype)
        if _is_cupy(image):
            with image.device:
                owner = sys.modules["cupy"].empty(shape, dtype)
        else:
            with self._stream.gpu.current():
                toolkit = load("kernels_cuda.toolkit")
                owner = toolkit.numba_array(shape, dtype, image, self._stream.handle)
        return self._view("out", owner)

    def may_overlap(self, first: "DeviceArray", second: "DeviceArray") -> bool:
        (first_start, first_end), (second_start, second_end) = first.bounds(), second.bounds()
        return first_start < second_end and second_start < first_end

    def copy(self, destination: "DeviceArray", source: "DeviceArray") -> None:
        self._arrays.copy(destination, source)

    def to_host(self, array: "DeviceArray") -> np.ndarray:
        return array.to_host()

    def deliver(self, result: "DeviceArray", out: Any) -> Any:
        for other in self._others:
            with other.gpu.current():
                other.wait_for(self._stream)
        if self._image is not None:
            return result.owner if out is None else out
        pixels = result.to_host()
        if out is not None:
            np.copyto(super().take_out(out), pixels)
        return super().deliver(pixels, out)

    def _borrow(self, name: str, array: Any) -> "DeviceArray":
        """A caller's device array, once it is known to be safe to use on our stream."""
        if not is_tensor(array) and array.__cuda_array_interface__.get("mask") is not None:
            raise TypeError(f"{name} has a mask, which would be lost: fill its masked pixels")
        view = self._view(name, array)
        if view.dtype not in TYPE_RANGES and view.dtype is not BFLOAT16:
            raise _checks.unsupported_type(name, view.dtype)
        if any(offset % view.dtype.itemsize for offset in (view.address, *view.strides)):
            raise ValueError(f"{name} is not aligned to its type, as a GPU needs: pass a copy")
        theirs = self._stream if array is self._image else self._stream_of(array)
        if view.nbytes and theirs.gpu.ordinal != self._stream.gpu.ordinal:
            raise ValueError(
                f"{name} is on GPU {theirs.gpu.ordinal}, but this call runs on GPU "
                f"{self._stream.gpu.ordinal}: put all arrays on one"
            )
        if view.nbytes and theirs.handle != self._stream.handle:
            with theirs.gpu.current():
                self._stream.wait_for(theirs)
            self._others.append(theirs)
        return view

    def _view(self, name: str, array: Any) -> "DeviceArray":
        if is_tensor(array):
            dtype = tensors.type_of(name, array)
            address, shape = array.data_ptr(), tuple(array.shape)
            strides = tuple(stride * dtype.itemsize for stride in array.stride())
        else:
            interface = array.__cuda_array_interface__
            dtype = np.dtype(interface["typestr"])
            address, shape = interface["data"][0], tuple(interface["shape"])
            strides = tuple(interface.get("strides") or self._arrays.packed_strides(shape, dtype))
        return self._arrays.DeviceArray(address, shape, strides, dtype, self._stream, array)

    def _stream_of(self, array: Any) -> "Stream":
        """The stream on which an array's library would itself queue work on it."""
        if array is None:
            return self._driver.Stream(self._driver.gpu(self._driver.ordinal_of(0)), 0)
        if is_tensor(array):
            stream = sys.modules["torch"].cuda.current_stream(array.device)
            return self._driver.Stream(
                self._driver.gpu(array.device.index), stream.cuda_stream, stream
            )
        if _is_cupy(array):
            with array.device:
                stream = sys.modules["cupy"].cuda.get_current_stream()
            return self._driver.Stream(self._driver.gpu(array.device.id), stream.ptr, stream)
        interface = array.__cuda_array_interface__
        ordinal = self._driver.ordinal_of(interface["data"][0])
        return self._driver.Stream(self._driver.gpu(ordinal), interface.get("stream") or 0, array)


@cache
def _back_end() -> tuple[Any, Any]:
    """The modules of the driver and of arrays, or an error that says what is missing."""
    try:
        driver, arrays = load("kernels_cuda.driver"), load("kernels_cuda.arrays")
    except Exception as error:  # Packages that do not suit each other can raise anything.
        raise unusable_toolkit(error) from error
    try:
        driver.start()
    except (RuntimeError, OSError) as error:
        raise BackendUnavailableError(
            f"the cuda back end needs an NVIDIA GPU and its driver ({first_line(error)}): check "
            "that nvidia-smi lists a GPU, or use backend='cpu'"
        ) from error
    return driver, arrays


def _is_cupy(array: Any) -> bool:
    return is_instance(array, "cupy", "ndarray")
