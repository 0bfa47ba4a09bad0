"""The CUDA driver: contexts, streams, and memory that is allocated and freed in stream order.

Work runs in its GPU's primary context, which is the one that CuPy, PyTorch, JAX and Numba use. If
the thread has another context or none, that is put back afterwards, so the caller's choice of
device never changes.
"""

import ctypes
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver as bindings

from kernels_cuda.jit.errors import OLDEST_CAPABILITY, Capability, old_driver
from refimpl.backend import BackendUnavailableError

DEFAULT_STREAM = 1  # The legacy default stream, as DLPack and the CUDA array interface number it.
HOLDING_THREAD = "lumagrid-holds-arrays"
# Freed memory up to this much stays in the pool, as mapping it anew takes longer than most kernels.
_POOL_BYTES = 2 * 2**30
_STATUS = bindings.CUresult
_UNTIMED = bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING.value
_SLEEPING = bindings.CUevent_flags.CU_EVENT_BLOCKING_SYNC.value  # Waiting for it takes no CPU.


class CudaError(RuntimeError):
    """A call into the driver failed."""


def call(name: str, *arguments: Any) -> Any:
    """Call a function of the driver, and give its result, if it has one."""
    answer = getattr(bindings, name)(*arguments)
    if answer[0]:
        raise failure(name, answer[0])
    return answer[-1]


def failure(name: str, status: Any) -> Exception:
    if status == _STATUS.CUDA_ERROR_OUT_OF_MEMORY:
        return MemoryError(
            "the GPU is out of memory: free some, pass fewer images at once, or pass a Dask array "
            "to work in tiles"
        )
    if status == _STATUS.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED:
        return CudaError(
            "this call waits for the GPU, so a CUDA graph cannot capture it: pass "
            "check_values=False and arrays on the GPU, and keep bgu_fit and denoise out of it"
        )
    if status == _STATUS.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:  # The default stream was used.
        return outside_graph("the image")
    return CudaError(f"{name} failed with {status.name}")


def outside_graph(name: str) -> CudaError:
    return CudaError(
        f"{name} is not on the stream that a CUDA graph is capturing, so the graph cannot hold "
        "this call: pass arrays of the library that captures, or ones whose "
        "__cuda_array_interface__ names that stream"
    )


class Gpu:
    """One device: its context, our pool of its memory, and two streams of our own."""

    def __init__(self, ordinal: int) -> None:
        handle, attributes = call("cuDeviceGet", ordinal), bindings.CUdevice_attribute
        self.ordinal = ordinal
        major = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        minor = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        self.capability: Capability = (
            call("cuDeviceGetAttribute", major, handle),
            call("cuDeviceGetAttribute", minor, handle),
        )
        if self.capability < OLDEST_CAPABILITY:
            raise BackendUnavailableError(
                f"the cuda back end needs compute capability 7.5 or later, and GPU {ordinal} has "
                "{}.{}: use another GPU, or backend='cpu'".format(*self.capability)
            )
        self._context = call("cuDevicePrimaryCtxRetain", handle)
        self._context_number = int(self._context)
        independent = bindings.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        with self.outside_capture():
            self.pool = self._create_pool()
            # Uploads go here, so that waiting for one never means waiting for a caller's work.
            self.uploads = Stream(self, int(call("cuStreamCreate", independent)))
            # This follows every stream that uses a table, so a table can be freed in its order.
            self.retiring = Stream(self, int(call("cuStreamCreate", independent)))
            self.event = call("cuEventCreate", _UNTIMED)
        self.event_lock = threading.Lock()

    def is_current(self) -> bool:
        return int(call("cuCtxGetCurrent")) == self._context_number

    def enter(self, is_current: bool | None = None) -> bool:
        """Make the context current, if it is not. True means that `leave` has to be called."""
        if self.is_current() if is_current is None else is_current:
            return False
        call("cuCtxPushCurrent", self._context)
        return True

    def leave(self) -> None:
        call("cuCtxPopCurrent")

    @contextmanager
    def current(self, is_current: bool | None = None) -> Iterator[None]:
        must_leave = self.enter(is_current)
        try:
            yield
        finally:
            if must_leave:
                self.leave()

    @contextmanager
    def outside_capture(self) -> Iterator[None]:
        """For work that is done once and now, even if a CUDA graph is being captured."""
        relaxed = bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self.current():
            mode = call("cuThreadExchangeStreamCaptureMode", relaxed)
            try:
                yield
            finally:
                call("cuThreadExchangeStreamCaptureMode", mode)

    def load(self, cubin: bytes, entry: str) -> Any:
        """The handle of a kernel, which stays loaded for good."""
        with self.outside_capture():
            return call("cuModuleGetFunction", call("cuModuleLoadData", cubin), entry.encode())

    def shared_with_host(self, count: int) -> Any:
        """32-bit integers in main memory, which kernels reach at the same address."""
        flags = bindings.CU_MEMHOSTALLOC_PORTABLE | bindings.CU_MEMHOSTALLOC_DEVICEMAP
        integers = ctypes.c_int32 * count
        with self.outside_capture():
            return integers.from_address(call("cuMemHostAlloc", ctypes.sizeof(integers), flags))

    def _create_pool(self) -> Any:
        properties = bindings.CUmemPoolProps()
        properties.allocType = bindings.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = bindings.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = call("cuMemPoolCreate", properties)
        threshold = bindings.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call("cuMemPoolSetAttribute", pool, threshold, bindings.cuuint64_t(_POOL_BYTES))
        return pool


@cache
def start() -> int:
    """Start the driver and count the GPUs, or raise a `RuntimeError` that says why not."""
    call("cuInit", 0)
    return int(call("cuDeviceGetCount"))


def require_version(toolkit: tuple[int, int]) -> None:
    """A driver runs the machine code of any toolkit up to its own major version."""
    major, rest = divmod(call("cuDriverGetVersion"), 1000)
    if major < toolkit[0]:
        raise old_driver((major, rest // 10), toolkit)


_gpus: dict[int, Gpu] = {}
_gpus_lock = threading.Lock()


def gpu(ordinal: int) -> Gpu:
    """Devices are compared by identity, so threads that start together must get the same one."""
    with _gpus_lock:
        if ordinal not in _gpus:
            start()
            _gpus[ordinal] = Gpu(ordinal)
        return _gpus[ordinal]


def ordinal_of(address: int) -> int:
    """The GPU that holds an address. For none, the thread's current GPU, or else the first."""
    if start() == 1:
        return 0
    if address:
        attribute = bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(call("cuPointerGetAttribute", attribute, address))
    return int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0


class Stream:
    """A queue of work on a GPU. All methods but `finish` need its context to be current."""

    __slots__ = ("_owner", "gpu", "handle", "is_current")

    def __init__(self, gpu: Gpu, handle: int, owner: Any = None) -> None:
        self.gpu, self.handle = gpu, handle or DEFAULT_STREAM
        self._owner = owner  # Keeps the handle valid for as long as memory may be freed on it.
        self.is_current: bool | None = None  # Whether the context is, if a call has already asked.

    def allocate(self, size: int) -> int:
        """While a graph is captured this memory becomes the graph's own, as long as it exists."""
        return int(call("cuMemAllocFromPoolAsync", size, self.gpu.pool, self.handle))

    def free(self, address: int) -> None:
        """Work that is already queued may still use the memory."""
        # This fails only in a context or a capture that is already broken, as other calls report.
        bindings.cuMemFreeAsync(address, self.handle)

    def is_capturing(self) -> bool:
        return self.handle != DEFAULT_STREAM and bool(call("cuStreamIsCapturing", self.handle))

    def synchronize(self) -> None:
        call("cuStreamSynchronize", self.handle)

    def upload(self, address: int, source: np.ndarray) -> None:
        """Copy a contiguous array. If it is page-locked, it must last until `synchronize`."""
        call("cuMemcpyHtoDAsync", address, source.ctypes.data, source.nbytes, self.handle)

    def download(self, destination: np.ndarray, address: int) -> None:
        """Copy into a contiguous array, and wait until that is done."""
        if self.is_capturing():  # The graph would write to `destination` long after it is gone.
            raise failure("cuMemcpyDtoHAsync", _STATUS.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        size = destination.nbytes
        call("cuMemcpyDtoHAsync", destination.ctypes.data, address, size, self.handle)
        self.synchronize()

    def wait_for(self, other: "Stream") -> None:
        """Hold later work on this stream until the work now on the other is done."""
        with self.gpu.event_lock:  # A wait keeps the event's state, so the event can be used again.
            call("cuEventRecord", self.gpu.event, other.handle)
            call("cuStreamWaitEvent", self.handle, self.gpu.event, 0)

    def finish(
        self, others: Iterable["Stream"], used: Iterable[Any] = (), borrowed: Sequence[Any] = ()
    ) -> None:
        """End a call whose work is all queued here.

        The other streams wait for it, each `Memory` or `Table` that it used is told, and borrowed
        objects stay alive until the work is done.
        """
        must_leave = self.gpu.enter(self.is_current)
        try:
            for other in others:
                other.wait_for(self)
            for each in used:
                each.end_use(self)
            if borrowed:
                done = call("cuEventCreate", _UNTIMED | _SLEEPING)
                call("cuEventRecord", done, self.handle)
                # It is no daemon, as the memory must not be given back during Python's shutdown.
                threading.Thread(None, _hold, HOLDING_THREAD, (self.gpu, done, borrowed)).start()
        finally:
            if must_leave:
                self.gpu.leave()


def _hold(gpu: Gpu, event: Any, objects: Any) -> None:
    """A thread keeps its arguments alive, so this one only has to wait."""
    with suppress(CudaError), gpu.outside_capture():
        call("cuEventSynchronize", event)
        call("cuEventDestroy", event)


class Memory:
    """Bytes on a GPU. They are freed in stream order, so it is safe to drop them after a launch."""

    __slots__ = ("address", "stream")

    def __init__(self, stream: Stream, size: int | None = None) -> None:
        """Without a size, it is empty until `allocate`."""
        self.stream: Stream | None = stream  # Whose work must end before reuse. None is for good.
        self.address = 0
        if size is not None:
            self.allocate(stream, size)

    def allocate(self, stream: Stream, size: int) -> None:
        with stream.gpu.current(stream.is_current):
            self.address = stream.allocate(max(size, 1))

    def end_use(self, stream: Stream) -> None:
        """Free it now, which takes fewer calls than when it dies."""
        if self.stream and self.address:
            self.stream = None
            stream.free(self.address)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self.stream and self.address and not is_finalizing():
            _free(self.stream, self.address)


def _free(stream: Stream, address: int) -> None:
    # Objects may die at any time, and so in the middle of somebody's capture.
    with suppress(CudaError), stream.gpu.outside_capture():
        stream.free(address)


def upload(gpu: Gpu, source: np.ndarray) -> Memory:
    """A copy that any stream may use at once. The caller has to set its `stream`."""
    with gpu.outside_capture():
        memory, packed = Memory(gpu.uploads, source.nbytes), np.ascontiguousarray(source)
        if source.size:
            gpu.uploads.upload(memory.address, packed)
        gpu.uploads.synchronize()
    return memory
