"""The place of the CUDA kernels: how arrays of each library get to a GPU, and back."""

import sys
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from kernels_cuda.jit.errors import first_line, require_compiler, unusable_toolkit
from kernels_cuda.runtime.views import packed_strides
from lumagrid import _checks
from lumagrid._arrays import dlpack, is_instance, is_tensor, on_device, tensors, uses_dlpack
from lumagrid._arrays.axes import Shape
from lumagrid._arrays.host import Host
from lumagrid._loading import load
from refimpl.backend import TYPE_RANGES, BackendUnavailableError, Run

if TYPE_CHECKING:
    from kernels_cuda.device.arrays import DeviceArray
    from kernels_cuda.runtime.driver import Stream

_HOST = Host("cpu")  # It takes in what has to be uploaded.
_numpy_type = lru_cache(maxsize=32)(np.dtype)


class Device:
    """The `Place` of one call: the GPU that holds the image, and the image's stream."""

    def __init__(self, image: Any) -> None:
        self._image = image if on_device(image) else None
        self._driver, self._arrays = _back_end()
        self._stream = self._stream_of(self._image)
        self._stream.is_current = self._stream.gpu.is_current()
        self._others: list[Stream] = []  # The streams of arguments, where they are not ours.
        self._capsules: list[Any] = []  # What keeps the memory of DLPack's arrays.
        self._own: list[Any] = []  # Our memory and tables, which are told when the call is over.
        # A graph that PyTorch or CuPy is capturing would silently miss work on another stream.
        for handle in _streams_of_other_libraries(image, self._stream.gpu.ordinal):
            if self._is_captured(handle) and not self._is_captured():
                raise self._driver.outside_graph("the image")

    def kernels(self, operator: str) -> Run[Any, Any]:
        return load(f"kernels_cuda.operators.{operator}").run

    def take(self, name: str, array: Any) -> "DeviceArray":
        if type(array) is self._arrays.DeviceArray:  # An earlier step of this call made it.
            return array
        if array is self._image or on_device(array):
            return self._borrow(name, array)
        send = self._arrays.as_table if name == "model" else self._arrays.upload
        return self._owning(send(self._stream, _HOST.take(name, array)))

    def take_out(self, out: Any) -> "DeviceArray":
        if on_device(out) != (self._image is not None):
            where = "in main memory" if self._image is None else "on the GPU"
            raise ValueError(f"out must be {where}, as the image is")
        if self._image is None:
            out = _HOST.take_out(out)
            return self.empty(out.shape, out.dtype.newbyteorder("="))
        if is_instance(out, "jax", "Array"):
            raise ValueError("out is a JAX array, which must never change: leave out the argument")
        return self._borrow("out", out)

    def empty(self, shape: Shape, dtype: np.dtype) -> "DeviceArray":
        """An array that the image's own library allocates, so that it can be handed back."""
        image = self._image
        if image is None or is_tensor(image):  # The executor has made a tensor's result already.
            return self._owning(self._arrays.empty(self._stream, shape, dtype))
        if _is_cupy(image):
            with image.device, self._stream.gpu.outside_capture():
                owner = sys.modules["cupy"].empty(shape, dtype)
        elif uses_dlpack(image) and dlpack.has_namespace(image):
            owner = dlpack.new_result(image, shape, dtype)
        else:
            with self._stream.gpu.outside_capture():
                toolkit = load("kernels_cuda.jit.toolkit")
                owner = toolkit.numba_array(shape, dtype, image, self._stream.handle)
        return self._view("result", owner)[0]

    def intermediate(self, shape: Shape, dtype: np.dtype) -> "DeviceArray":
        return self._owning(self._arrays.reserve(self._stream, shape, dtype))

    def adopt(self, tensor: Any) -> "DeviceArray":
        """A quick `take`, for a tensor that is known to be fit and to be on this call's GPU."""
        dtype = tensors.numpy_type(tensor.dtype)
        strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
        layout = tensor.data_ptr(), tuple(tensor.shape), strides, dtype
        return self._arrays.DeviceArray(*layout, self._stream, tensor)

    def may_overlap(self, first: "DeviceArray", second: "DeviceArray") -> bool:
        (first_start, first_end), (second_start, second_end) = first.bounds(), second.bounds()
        return first_start < second_end and second_start < first_end

    def copy(self, destination: "DeviceArray", source: "DeviceArray") -> None:
        self._arrays.copy(destination, source)

    def to_host(self, array: "DeviceArray") -> np.ndarray:
        return array.to_host()

    def deliver(self, result: "DeviceArray", out: Any) -> Any:
        pixels = result.to_host() if self._image is None else None
        if self._others or self._capsules or self._own:
            self._stream.finish(self._others, self._own, self._capsules)
        if pixels is not None:
            if out is not None:
                np.copyto(_HOST.take_out(out), pixels)
            return _HOST.deliver(pixels, out)
        if out is not None:
            return out
        if self._capsules and uses_dlpack(result.owner):
            return dlpack.hand_back(result.owner, self._make_wait)
        return result.owner

    def _make_wait(self, handle: int) -> None:
        self._stream.finish([self._driver.Stream(self._stream.gpu, handle)])

    def _is_captured(self, handle: int | None = None) -> bool:
        """Whether a CUDA graph is capturing a stream, which by default is this call's."""
        stream = self._stream if handle is None else self._driver.Stream(self._stream.gpu, handle)
        with stream.gpu.current(self._stream.is_current):
            return bool(stream.is_capturing())

    def _owning(self, array: "DeviceArray") -> "DeviceArray":
        self._own.append(array.owner)
        return array

    def _borrow(self, name: str, array: Any) -> "DeviceArray":
        """A caller's device array, once it is known to be safe to use on our stream."""
        view, theirs = self._view(name, array)
        size = view.dtype.itemsize
        if view.address % size or any([stride % size for stride in view.strides]):  # noqa: C419
            raise ValueError(f"{name} is not aligned to its type, as a GPU needs: pass a copy")
        if theirs is self._stream or 0 in view.shape:
            return view
        if theirs.gpu is not self._stream.gpu:
            raise ValueError(
                f"{name} is on GPU {theirs.gpu.ordinal}, but this call runs on GPU "
                f"{self._stream.gpu.ordinal}: put all arrays on one"
            )
        if theirs.handle != self._stream.handle:
            is_captured = self._is_captured()
            if is_captured != self._is_captured(theirs.handle):  # Neither may wait for the other.
                raise self._driver.outside_graph(name if is_captured else "the image")
            with theirs.gpu.current():
                self._stream.wait_for(theirs)
            self._others.append(theirs)
        return view

    def _view(self, name: str, array: Any) -> tuple["DeviceArray", "Stream"]:
        """An array as ours, and the stream whose work has to end before it can be used."""
        theirs = self._stream if array is self._image or name == "result" else None
        dtype: Any
        if is_tensor(array):
            dtype, is_read_only = tensors.type_of(name, array), False
            address, shape = array.data_ptr(), tuple(array.shape)
            strides: Shape | None = tuple([stride * dtype.itemsize for stride in array.stride()])
        elif uses_dlpack(array):
            if self._is_captured():  # Its library would have the graph wait for outside work.
                raise self._driver.outside_graph(name)
            theirs = theirs or self._stream_of(array)
            if theirs.gpu is self._stream.gpu:  # The array's library makes our stream wait.
                theirs = self._stream
            capsule, address, shape, strides, dtype, is_read_only = dlpack.export(
                array, theirs.handle
            )
            self._capsules.append(capsule)
        else:
            interface = array.__cuda_array_interface__
            if interface.get("mask") is not None:
                raise TypeError(f"{name} has a mask, which would be lost: fill its masked pixels")
            dtype, (address, is_read_only) = _numpy_type(interface["typestr"]), interface["data"]
            shape, strides = tuple(interface["shape"]), interface.get("strides")
            if theirs is None and interface.get("stream") is None and self._is_captured():
                theirs = self._stream  # It asks for no wait, and a graph could not make one.
        if name in _checks.MASKS and str(dtype) in ("bool", "bool8"):
            dtype = _numpy_type(np.uint8)
        if dtype not in TYPE_RANGES and not is_tensor(array):
            raise _checks.unsupported_type(name, dtype)
        if is_read_only and name == "out":
            raise ValueError("out is read-only: pass a writable array")
        strides = tuple(strides or packed_strides(shape, dtype))
        view = self._arrays.DeviceArray(address, shape, strides, dtype, self._stream, array)
        return view, theirs or self._stream_of(array)

    def _stream_of(self, array: Any) -> "Stream":
        """The stream on which an array's library would itself queue work on it."""
        driver, owner = self._driver, None
        if array is None:
            ordinal, handle = driver.ordinal_of(0), 0
        elif is_tensor(array):
            ordinal = array.get_device()
            handle = tensors.current_stream(ordinal)
        elif _is_cupy(array):
            with array.device:
                owner = sys.modules["cupy"].cuda.get_current_stream()
            ordinal, handle = array.device.id, owner.ptr
        elif uses_dlpack(array):
            ordinal, handle = array.__dlpack_device__()[1], 0
        else:
            interface, owner = array.__cuda_array_interface__, array
            ordinal, handle = driver.ordinal_of(interface["data"][0]), interface.get("stream")
        stream: Stream = driver.Stream(driver.gpu(ordinal), handle, owner)
        return stream


@cache
def _back_end() -> tuple[Any, Any]:
    """The modules of the driver and of arrays, or an error that says what is missing."""
    require_compiler()
    try:
        driver, arrays = load("kernels_cuda.runtime.driver"), load("kernels_cuda.device.arrays")
        version = load("kernels_cuda.jit.toolkit").cuda_version()
    except Exception as error:  # Packages that do not suit each other can raise anything.
        raise unusable_toolkit(error) from error
    try:
        driver.start()
    except (RuntimeError, OSError) as error:
        raise BackendUnavailableError(
            f"the cuda back end needs an NVIDIA GPU and its driver ({first_line(error)}): check "
            "that nvidia-smi lists a GPU, or use backend='cpu'"
        ) from error
    driver.require_version(version)
    return driver, arrays


def _streams_of_other_libraries(image: Any, ordinal: int) -> list[int]:
    """The current streams of PyTorch and CuPy where they are in use, but for default streams."""
    torch, cupy, handles = sys.modules.get("torch"), sys.modules.get("cupy"), []
    if torch and not is_tensor(image) and torch.cuda.is_initialized():
        handles.append(tensors.current_stream(ordinal))
    if cupy and not _is_cupy(image):
        handles.append(cupy.cuda.get_current_stream().ptr)
    return [handle for handle in handles if handle]


def _is_cupy(array: Any) -> bool:
    return is_instance(array, "cupy", "ndarray")
