"""Every call into the CUDA driver: contexts, stream-ordered memory, copies and launches.

Each call makes its GPU's primary context current and then restores the thread's own, so a
caller's choice of device is never changed. That context is the one CuPy, PyTorch and Numba use.
"""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver

from kernels_cuda._toolkit import Binary, has_compiler

DEFAULT_STREAM = 1  # The legacy default stream, as the CUDA array interface names it.
# Freed memory up to this much stays in the pool, as mapping it anew takes longer than most kernels.
_POOL_BYTES = 2 * 2**30
_OLDEST_CAPABILITY = (7, 5)


class CudaError(RuntimeError):
    """A call into the driver failed."""


def call(name: str, *arguments: Any) -> Any:
    """Call a function of the driver, and give its result, if it has one."""
    status, *results = getattr(driver, name)(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(
            "the GPU is out of memory: free some, pass fewer images at once, or pass a Dask array "
            "to work in tiles"
        )
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(f"{name} failed with {status.name}")
    return results[0] if results else None


class Gpu:
    """One device: its context, and our pool of its memory."""

    def __init__(self, ordinal: int) -> None:
        handle, attributes = call("cuDeviceGet", ordinal), driver.CUdevice_attribute
        self.ordinal = ordinal
        major = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        minor = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        self.capability: tuple[int, int] = (
            call("cuDeviceGetAttribute", major, handle),
            call("cuDeviceGetAttribute", minor, handle),
        )
        if self.capability < _OLDEST_CAPABILITY:
            raise CudaError(f"GPU {ordinal} is older than compute capability 7.5")
        self._context = call("cuDevicePrimaryCtxRetain", handle)
        self.pool = self._create_pool()

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def call(self, name: str, *arguments: Any) -> Any:
        with self.current():
            return call(name, *arguments)

    def load(self, binary: Binary) -> Any:
        """The handle of a kernel, which stays loaded for good."""
        module = self.call("cuModuleLoadData", binary.cubin)
        return self.call("cuModuleGetFunction", module, binary.entry.encode())

    def _create_pool(self) -> Any:
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = self.call("cuMemPoolCreate", properties)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self.call("cuMemPoolSetAttribute", pool, threshold, driver.cuuint64_t(_POOL_BYTES))
        return pool


gpu = cache(Gpu)


@cache
def start() -> None:
    """Start the driver, or raise a `RuntimeError` that says why not."""
    call("cuInit", 0)
    if not has_compiler():
        raise CudaError("the CUDA toolkit's compiler, libnvvm, is missing")


def ordinal_of(address: int) -> int:
    """The GPU that holds an address. For none, the thread's current GPU, or else the first."""
    if address:
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(call("cuPointerGetAttribute", attribute, address))
    return int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0


class Stream:
    """A queue of work on a GPU. Only `download` waits for it."""

    def __init__(self, ordinal: int, handle: int, owner: Any = None) -> None:
        self.gpu, self.handle = gpu(ordinal), handle or DEFAULT_STREAM
        self._owner = owner  # Keeps the handle valid for as long as memory may be freed on it.

    def launch(
        self, function: Any, blocks: tuple[int, ...], threads: tuple[int, ...], parameters: bytes
    ) -> None:
        """`parameters` has 8 bytes for each. The driver copies them before it returns."""
        start = np.frombuffer(parameters, np.uint8).ctypes.data
        pointers = np.arange(start, start + len(parameters), 8, dtype=np.uint64)
        self.gpu.call(
            "cuLaunchKernel", function, *blocks, *threads, 0, self.handle, pointers.ctypes.data, 0
        )

    def clear(self, address: int, size: int) -> None:
        self.gpu.call("cuMemsetD8Async", address, 0, size, self.handle)

    def upload(self, address: int, source: np.ndarray) -> None:
        """`source` is contiguous. If it is page-locked, it must last until the next `download`."""
        self.gpu.call("cuMemcpyHtoDAsync", address, source.ctypes.data, source.nbytes, self.handle)

    def download(self, destination: np.ndarray, address: int) -> None:
        size = destination.nbytes
        self.gpu.call("cuMemcpyDtoHAsync", destination.ctypes.data, address, size, self.handle)
        self.gpu.call("cuStreamSynchronize", self.handle)

    def wait_for(self, other: "Stream") -> None:
        """Hold later work on this stream until the work now on the other is done."""
        untimed = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value
        event = self.gpu.call("cuEventCreate", untimed)
        try:
            self.gpu.call("cuEventRecord", event, other.handle)
            self.gpu.call("cuStreamWaitEvent", self.handle, event, 0)
        finally:
            self.gpu.call("cuEventDestroy", event)


class Memory:
    """Bytes on a GPU. They are freed in stream order, so it is safe to drop them after a launch."""

    def __init__(self, stream: Stream, size: int) -> None:
        pointer = stream.gpu.call("cuMemAllocFromPoolAsync", size, stream.gpu.pool, stream.handle)
        self.address = int(pointer)
        weakref.finalize(self, _free, stream, self.address).atexit = False


def _free(stream: Stream, address: int) -> None:
    # This fails only in a context that is already broken, which the next call will report.
    with suppress(CudaError):
        stream.gpu.call("cuMemFreeAsync", address, stream.handle)
