"""A stand-in for the CUDA driver that runs kernels on this processor, as strictly as it can.

Every allocation, shared memory included, starts out as NaN and lies between pages that cannot be
touched, so a stray access gives a wrong result or ends the run with a segmentation fault.
"""

import ctypes
import gc
import itertools
import math
import mmap
import os
import threading
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

from cuda.bindings import driver

from tests.cuda.host_code import DIVERGENT_BARRIER, MISALIGNED, HostKernel
from tests.cuda.host_races import RACE

CAPABILITY = (7, 5)
FIRST_OWN_STREAM = 1000  # The handles of the streams that lumagrid creates start here.
_DEFAULT_STREAM = 1
_POISON = 0xFF
_ALIGNMENT = 16
_CONTEXT = 0xC0
_SHARED_BYTES = 48 * 1024
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_FAULTS = {
    DIVERGENT_BARRIER: "threads stopped at different barriers or shuffles",
    MISALIGNED: "a kernel made a misaligned access",
    RACE: "threads raced for a word of shared memory, with no barrier between them",
}
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Guarded:
    """Poisoned bytes that touch a guard page: the one before them, or else the one after."""

    def __init__(self, size, at_start):
        page = mmap.PAGESIZE
        self.size, self._room = size, -(-size // page) * page
        self._pages = mmap.mmap(-1, self._room + 2 * page)
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._pages)) + page
        ctypes.memset(self._start, _POISON, self._room)
        for guard in (self._start - page, self._start + self._room):
            assert _mprotect(guard, page, 0) == 0
        self.address = self._start + (0 if at_start else (self._room - size) & -_ALIGNMENT)

    def poison(self):
        ctypes.memset(self.address, _POISON, self.size)

    def surroundings_are_intact(self):
        end = self.address + self.size
        before = ctypes.string_at(self._start, self.address - self._start)
        after = ctypes.string_at(end, self._start + self._room - end)
        return not (before + after).strip(bytes([_POISON]))


class HostDriver:
    """The functions of `cuda.bindings.driver` that lumagrid calls: `_Init` is `cuInit`.

    Work is done when it is queued, except on the streams of a `capture`.
    """

    def __init__(self):
        self.reverse = False  # The order of threads and blocks, and the side of the guard pages.
        self.log = []  # (what, stream), for everything that was queued.
        self.calls = []  # The name of every function that was called.
        self.allocations = {}
        self.largest_allocation = self.threads_launched = 0
        self.overrun = False
        self.version = 99_000  # Of CUDA: 1000 times the major number, and 10 times the minor.
        self._captures = {}  # For each stream that is being captured, the launches so far.
        self._is_blocking = False  # Whether those streams wait for the default one.
        self._host_memory = []
        self._streams = itertools.count(FIRST_OWN_STREAM)
        self._thread = threading.local()
        self._lock = threading.RLock()

    def __getattr__(self, name):
        if not name.startswith("cu") or name == "cuuint64_t":
            return getattr(driver, name)
        function = object.__getattribute__(self, "_" + name[2:])

        def call(*arguments):
            os.sched_yield()  # The real bindings let other threads run during every call.
            with self._lock:
                needs_context = not name.startswith(
                    ("cuInit", "cuDriver", "cuDevice", "cuCtx", "cuPointer")
                )
                assert self._depth() or not needs_context, f"{name} has no current context"
                self.calls.append(name)
                result = function(*arguments)
            if isinstance(result, driver.CUresult):
                return result, None
            return (driver.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        return call

    @contextmanager
    def capture(self, *streams, blocking=False):
        """Capture streams into one graph. It gives a function that replays their launches."""
        launches = []
        self._captures = dict.fromkeys(streams, launches)
        self._is_blocking = blocking
        gc.disable()  # Or the arrays of an earlier test could be freed into this graph.
        try:
            yield lambda: [launch() for launch in launches]
        finally:
            gc.enable()
            self._captures, self._is_blocking = {}, False

    def _depth(self):
        return getattr(self._thread, "depth", 0)

    def _require(self, address, size):
        inside = (0 <= address - at <= m.size - size for at, m in self.allocations.copy().items())
        assert any(inside), "a copy reaches outside its allocation"

    def _require_no_capture(self):
        """A capture forbids calls that take effect at once, unless the thread allows them."""
        assert not self._captures or getattr(self._thread, "mode", None) == _RELAXED

    def _nothing(self, *arguments):
        return None

    _Init = _MemPoolSetAttribute = _EventDestroy = _nothing

    def _DriverGetVersion(self):
        return self.version

    def _DeviceGetCount(self):
        return 1

    def _DeviceGet(self, ordinal):
        return ordinal

    def _DeviceGetAttribute(self, attribute, device):
        return CAPABILITY[attribute.name.endswith("MINOR")]

    def _DevicePrimaryCtxRetain(self, device):
        return _CONTEXT

    def _CtxPushCurrent(self, context):
        self._thread.depth = self._depth() + 1

    def _CtxPopCurrent(self):
        self._thread.depth -= 1

    def _CtxGetCurrent(self):
        return _CONTEXT if self._depth() else 0

    def _ThreadExchangeStreamCaptureMode(self, mode):
        earlier, self._thread.mode = getattr(self._thread, "mode", "global"), mode
        return earlier

    def _MemPoolCreate(self, properties):
        self._require_no_capture()
        return properties

    def _MemHostAlloc(self, size, flags):
        self._require_no_capture()
        self._host_memory.append(Guarded(size, at_start=False))
        return self._host_memory[-1].address

    def _MemAllocFromPoolAsync(self, size, pool, stream):
        if size > 2**33:
            return driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        memory = Guarded(size, self.reverse)
        memory.is_captured = stream in self._captures
        if not memory.is_captured:
            self._require_no_capture()
        self.allocations[memory.address] = memory
        self.largest_allocation = max(self.largest_allocation, size)
        self.log.append(("allocate", stream))
        return memory.address

    def _MemFreeAsync(self, address, stream):
        memory = self.allocations.pop(address)
        self.overrun |= not memory.surroundings_are_intact()
        self.log.append(("free", stream))
        if stream in self._captures:  # The graph keeps its memory, but not what that holds.
            assert memory.is_captured, "a graph can only free its own memory"
            self._captures[stream].append(memory.poison)
        else:
            self._require_no_capture()

    def _copy(self, what, destination, source, size, stream):
        assert stream not in self._captures, "a graph would repeat this copy at every replay"
        self.log.append((what, stream))
        ctypes.memmove(destination, source, size)

    def _MemcpyHtoDAsync(self, destination, source, size, stream):
        self._require(destination, size)
        self._copy("upload", destination, source, size, stream)

    def _MemcpyDtoHAsync(self, destination, source, size, stream):
        self._require(source, size)
        self._copy("download", destination, source, size, stream)

    def _MemcpyDtoDAsync(self, destination, source, size, stream):
        self._require(source, size)
        self._require(destination, size)
        self._copy("copy", destination, source, size, stream)

    def _MemsetD8Async(self, address, value, size, stream):
        self._require(address, size)
        self.log.append(("clear", stream))
        ctypes.memset(address, value, size)

    def _StreamCreate(self, flags):
        return next(self._streams)

    def _StreamIsCapturing(self, stream):
        return int(stream in self._captures)

    def _StreamSynchronize(self, stream):
        if stream in self._captures:
            return driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
        self._require_no_capture()
        self.log.append(("synchronize", stream))

    def _EventCreate(self, flags):
        return SimpleNamespace(stream=None)

    def _EventRecord(self, event, stream):
        event.stream = stream

    def _EventSynchronize(self, event):
        self.log.append(("wait on a thread", event.stream))

    def _EventElapsedTime(self, start, end):
        return math.nan  # Nothing here says how long a GPU would take.

    def _StreamWaitEvent(self, stream, event, flags):
        if (stream in self._captures) != (event.stream in self._captures):
            return driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_ISOLATION
        self.log.append((f"wait for {event.stream}", stream))

    def _ModuleLoadData(self, image):
        self._require_no_capture()
        return HostKernel(image)

    def _ModuleGetFunction(self, module, name):
        return module

    def _LaunchKernel(self, kernel, *arguments):
        grid, block, (shared_bytes, stream, pointers, _) = (
            arguments[:3],
            arguments[3:6],
            arguments[6:],
        )
        assert min(grid + block) >= 1
        assert max(grid[1:]) <= 65535
        assert math.prod(block) <= kernel.most_threads <= 1024
        assert shared_bytes <= _SHARED_BYTES
        if stream == _DEFAULT_STREAM and self._is_blocking:
            return driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
        self.log.append(("launch", stream))
        self.threads_launched += math.prod(grid + block)
        launch = partial(self._run, kernel, grid, block, shared_bytes, kernel.keep(pointers))
        if stream in self._captures:
            self._captures[stream].append(launch)
        else:
            launch()

    def _run(self, kernel, grid, block, shared_bytes, parameters):
        shared = Guarded(shared_bytes, self.reverse)
        kernel.registers[6:9], kernel.faults.value, kernel.shared.value = block, 0, shared.address
        kernel.shared_bytes.value = shared_bytes
        order, threads = slice(None, None, -1 if self.reverse else 1), math.prod(block)
        for position in itertools.product(*(range(extent)[order] for extent in grid)):
            kernel.registers[3:6] = position
            if shared_bytes:
                shared.poison()
            kernel.run_block(parameters, threads, block[0], self.reverse)
            assert not kernel.faults.value, _FAULTS[kernel.faults.value]
        assert shared.surroundings_are_intact(), "shared memory overrun"
