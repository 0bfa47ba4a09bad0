"""A stand-in for the CUDA driver that runs kernels on this processor, as strictly as it can.

Every allocation, shared memory included, starts out as NaN and lies between pages that cannot be
touched, so a stray access gives a wrong result or ends the run with a segmentation fault.
"""

import ctypes
import itertools
import math
import mmap
import threading
from types import SimpleNamespace

from cuda.bindings import driver

from tests.cuda.host_code import DIVERGENT_BARRIER, MISALIGNED, HostKernel

CAPABILITY = (7, 5)
_POISON = 0xFF
_ALIGNMENT = 16
_CONTEXT = 0xC0
_STATIC_SHARED_BYTES = 48 * 1024
_FAULTS = {
    DIVERGENT_BARRIER: "threads of a block stopped at different barriers",
    MISALIGNED: "a kernel made a misaligned access",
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

    def surroundings_are_intact(self):
        end = self.address + self.size
        before = ctypes.string_at(self._start, self.address - self._start)
        after = ctypes.string_at(end, self._start + self._room - end)
        return not (before + after).strip(bytes([_POISON]))


class HostDriver:
    """The functions of `cuda.bindings.driver` that lumagrid calls: `_Init` is `cuInit`."""

    def __init__(self):
        self.sources = {}  # The IR of each kernel, by its entry point.
        self.reverse = False  # The order of threads and blocks, and the side of the guard pages.
        self.log = []  # (what, stream), for everything that was queued.
        self.allocations = {}
        self.overrun = False
        self._kernels = {}
        self._thread = threading.local()
        self._lock = threading.RLock()

    def __getattr__(self, name):
        if not name.startswith("cu") or name == "cuuint64_t":
            return getattr(driver, name)
        function = object.__getattribute__(self, "_" + name[2:])

        def call(*arguments):
            with self._lock:
                needs_context = not name.startswith(("cuInit", "cuDevice", "cuCtx", "cuPointer"))
                assert self._depth() or not needs_context, f"{name} has no current context"
                result = function(*arguments)
            if isinstance(result, driver.CUresult):
                return result, None
            return (driver.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        return call

    def _depth(self):
        return getattr(self._thread, "depth", 0)

    def _require(self, address, size):
        inside = (0 <= address - at <= m.size - size for at, m in self.allocations.copy().items())
        assert any(inside), "a copy reaches outside its allocation"

    def _nothing(self, *arguments):
        return None

    _Init = _MemPoolSetAttribute = _EventDestroy = _nothing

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

    def _CtxGetDevice(self):
        return 0

    def _PointerGetAttribute(self, attribute, address):
        self._require(address, 1)
        return 0

    def _MemPoolCreate(self, properties):
        return properties

    def _MemAllocFromPoolAsync(self, size, pool, stream):
        if size > 2**33:
            return driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        memory = Guarded(size, self.reverse)
        self.allocations[memory.address] = memory
        self.log.append(("allocate", stream))
        return memory.address

    def _MemFreeAsync(self, address, stream):
        self.overrun |= not self.allocations.pop(address).surroundings_are_intact()

    def _MemsetD8Async(self, address, value, size, stream):
        self._require(address, size)
        self.log.append(("clear", stream))
        ctypes.memset(address, value, size)

    def _MemcpyHtoDAsync(self, destination, source, size, stream):
        self._require(destination, size)
        self.log.append(("upload", stream))
        ctypes.memmove(destination, source, size)

    def _MemcpyDtoHAsync(self, destination, source, size, stream):
        self._require(source, size)
        self.log.append(("download", stream))
        ctypes.memmove(destination, source, size)

    def _MemcpyDtoDAsync(self, destination, source, size, stream):
        self._require(source, size)
        self._require(destination, size)
        self.log.append(("copy", stream))
        ctypes.memmove(destination, source, size)

    def _EventElapsedTime(self, start, end):
        return math.nan  # Nothing here says how long a GPU would take.

    def _StreamSynchronize(self, stream):
        self.log.append(("synchronize", stream))

    def _EventCreate(self, flags):
        return SimpleNamespace(stream=None)

    def _EventRecord(self, event, stream):
        event.stream = stream

    def _StreamWaitEvent(self, stream, event, flags):
        self.log.append((f"wait for {event.stream}", stream))

    def _ModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        return image

    def _ModuleGetFunction(self, module, name):
        assert name in module
        if name not in self._kernels:
            self._kernels[name] = HostKernel(self.sources[name.decode()], name.decode())
        return self._kernels[name]

    def _LaunchKernel(self, kernel, *arguments):
        grid, block, (_, stream, parameters, _) = arguments[:3], arguments[3:6], arguments[6:]
        threads = math.prod(block)
        assert min(grid + block) >= 1
        assert max(grid[1:]) <= 65535
        assert threads <= 1024
        assert sum(kernel.shared_sizes) <= _STATIC_SHARED_BYTES
        self.log.append(("launch", stream))
        shared = [Guarded(size, self.reverse) for size in kernel.shared_sizes]
        for cell, memory in zip(kernel.shared, shared, strict=True):
            cell.value = memory.address
        kernel.registers[6:9], kernel.faults.value = block, 0

        order = slice(None, None, -1 if self.reverse else 1)
        for position in itertools.product(*(range(extent)[order] for extent in grid)):
            kernel.registers[3:6] = position
            for memory in shared:
                ctypes.memset(memory.address, _POISON, memory.size)
            waiting = kernel.run_phase(parameters, threads, block[0], self.reverse, False)
            while waiting:
                waiting = kernel.run_phase(parameters, threads, block[0], self.reverse, True)
        assert not kernel.faults.value, _FAULTS[kernel.faults.value]
        assert all(memory.surroundings_are_intact() for memory in shared), "shared memory overrun"
