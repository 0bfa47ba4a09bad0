"""Running a kernel over its tiles: the scratch memory, and the one `prange` loop.

A kernel is a serial function `(job, scratch, tile, *constants) -> faults`. `job` is a record of
numbers and images. `scratch` is a record of pointers, which Python states as counts of elements.
Each combination of constants, which are integers or Numba's number types, is compiled separately.
"""

import multiprocessing
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, get_type_hints

import numba
import numpy as np
from numba import int64, prange, types

from kernels_cpu import forks
from kernels_cpu.compiling import cache_folder, compile_callback, compile_driver
from kernels_cpu.records import address_of, call, compile_time, compiled_type, pack, unpacker
from kernels_cpu.simd import LANES, flush_subnormals, restore_subnormals
from kernels_cpu.tiles import Share, Stage, Tile, round_up, share_out, useful_threads

CACHE_LINE = 64

# Numba's workqueue layer aborts the process if two threads enter it, and a second team of threads
# would only compete for the same cores. Whoever finds this taken runs alone.
_pool = threading.Lock()
_unpack_share = unpacker(Share)


class Shared(int):
    """The size of a scratch buffer that all threads share, to carry data from stage to stage."""


def padded(count: int) -> int:
    """Room for a row and the overrun of its last vectors.

    It is an odd number of cache lines of floats, so that rows do not fight over the same sets.
    """
    return (round_up(count + 2 * LANES, 16) // 16 | 1) * 16


class Plan:
    """A kernel, with the stages and the scratch memory for one shape of input.

    A kernel that works `on_unit_scale`, with white at 1, has no use for subnormal numbers.
    """

    def __init__(
        self,
        kernel: Any,
        constants: tuple[Any, ...],
        images: int,
        scratch: Any,
        *stages: Stage,
        on_unit_scale: bool = False,
    ) -> None:
        self.images, self.stages, self.scratch = images, stages, scratch
        self._entry = _entry_point(kernel, constants, on_unit_scale)
        self._useful_threads = max(useful_threads(stage, images) for stage in stages)

    def run(self, job: Any) -> int:
        """Run every stage, and return the union of the faults that the kernel reported."""
        if self._useful_threads > 1 and forks.threads_allowed() and _pool.acquire(blocking=False):
            try:
                return self._run(job, min(self._useful_threads, thread_count()))
            finally:
                _pool.release()
        return self._run(job, 1)

    def _run(self, job: Any, threads: int) -> int:
        shares, offsets, size = _arrange(self, threads)
        drive = _driver(threads > 1)
        return drive(self._entry, pack(job), shares, offsets, allocate(size))


def allocate(size: int) -> np.ndarray:
    return np.empty(size + CACHE_LINE, np.uint8)


def place_buffers(sizes: list[int], shared: list[bool], threads: int) -> tuple[np.ndarray, int]:
    """The offset in bytes of each thread's each buffer, and the size of them all."""
    offsets = np.empty((threads, len(sizes)), np.int64)
    end = 0
    for thread, index in np.ndindex(offsets.shape):
        if shared[index] and thread > 0:
            offsets[thread, index] = offsets[0, index]
        else:
            offsets[thread, index] = end
            end += round_up(sizes[index], CACHE_LINE)
    return offsets, end


def thread_count() -> int:
    """How many threads Numba would use here and now."""
    _start_threads()
    return int(numba.get_num_threads())


def describe() -> dict[str, str]:
    """Facts about this back end, for people."""
    return {
        "vector width": f"{LANES} × float32",
        "threads": str(thread_count()),
        "threading layer": numba.threading_layer(),
        "cache folder": cache_folder() or "none is writable; set NUMBA_CACHE_DIR",
    }


@cache
def _start_threads() -> None:
    # Numba asks for multiprocessing's start method, which settles it for good. Undo that.
    with forks.preparing:
        undecided = multiprocessing.get_start_method(allow_none=True) is None
        numba.get_num_threads()
        if undecided:
            multiprocessing.set_start_method(None, force=True)


@lru_cache(maxsize=256)
def _arrange(plan: Plan, threads: int) -> tuple[np.ndarray, np.ndarray, int]:
    pointers = compiled_type(plan.scratch.__class__).types
    sizes = [n * kind.dtype.bitwidth // 8 for n, kind in zip(plan.scratch, pointers, strict=True)]
    offsets, size = place_buffers(sizes, [isinstance(n, Shared) for n in plan.scratch], threads)
    return share_out(plan.stages, plan.images, threads), offsets, size


@cache
def _entry_point(kernel: Any, constants: tuple[Any, ...], flush: bool) -> int:
    """The address of a function that walks one share tile by tile, whatever the kernel."""
    records = get_type_hints(kernel.py_func)
    unpack_job, unpack_scratch = unpacker(records["job"]), unpacker(records["scratch"])
    known_constants = compile_time(constants)

    def walk(job_address: int, base: int, offsets: int, stage: int, share: int) -> int:
        job, scratch = unpack_job(job_address, 0), unpack_scratch(offsets, base)
        row, stop, rows, left, right, strip = _unpack_share(share, 0)
        faults, mode = 0, flush_subnormals() if flush else 0
        while row < stop:
            image = row // rows
            top = row - image * rows
            bottom = min(rows, top + stop - row)
            for x in range(left, right, strip):
                tile = Tile(stage, image, top, bottom, x, min(x + strip, right))
                faults |= kernel(job, scratch, tile, *known_constants())
            row += bottom - top
        if flush:
            restore_subnormals(mode)
        return faults

    signature = int64(int64, int64, int64, int64, int64)
    name = kernel.py_func.__module__.rpartition(".")[2] + kernel.py_func.__name__
    return compile_callback(walk, signature, name, *constants)


def _drive(entry: int, job: Any, shares: np.ndarray, offsets: np.ndarray, arena: np.ndarray) -> int:
    job_address = address_of(job)
    base = (address_of(arena) + CACHE_LINE - 1) & -CACHE_LINE
    # The faults go in a real array. Numba's parallel pass cannot see who reads a store through a
    # pointer, and would remove it as dead code.
    faults = np.empty(len(offsets), np.int64)
    for thread in range(len(offsets)):  # np.zeros would start the threads once more.
        faults[thread] = 0
    for stage in range(len(shares)):
        for thread in prange(len(offsets)):
            share, buffers = address_of(shares[stage, thread]), address_of(offsets[thread])
            faults[thread] |= call(entry, (job_address, base, buffers, stage, share))
    union = 0
    for found in faults:
        union |= found
    return union


@cache
def _driver(parallel: bool) -> Callable[..., int]:
    table = int64[:, :, ::1], int64[:, ::1]
    signature = int64(int64, numba.typeof(b""), *table, types.uint8[::1])
    return compile_driver(_drive, signature, parallel)
