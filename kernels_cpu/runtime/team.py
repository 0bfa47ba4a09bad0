"""Where the parallel work starts: the one `prange` loop, which serves every kernel.

A call enters that loop once, however many stages it has. Only a long call takes several rounds,
between which Python can notice Ctrl-C. Each thread claims the next share, waits until the earlier
stages are finished, and runs the kernel on it. So a thread that is slow, or that never gets a core,
leaves its work to the others. Shares are claimed in order, so a thread only ever waits for shares
that another is already working on.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import int64, njit, prange

from kernels_cpu.jit.compiling import compile_callback, routine
from kernels_cpu.runtime.records import call, unpacker
from kernels_cpu.runtime.system import (
    atomic_add,
    atomic_load,
    atomic_or,
    stand_aside,
    thread_time,
    wall_time,
)
from kernels_cpu.runtime.tiles import Share
from kernels_cpu.simd import pointer

CACHE_LINE = 64
# A call's scratch memory starts with these counters, in a cache line of their own.
_COUNTERS = struct.Struct("5q")
_CLAIMED, _FINISHED, _FAULTS, _RUNNING, _WAITING = range(5)
_WAKING_NANOSECONDS = 250_000  # A sleeping thread may take this long to start on an idle core.
_SHARE_BYTES = 8 * len(Share._fields)


class Round(NamedTuple):
    """The shares that a team runs before it returns to Python, and where its scratch lies."""

    walk: int  # The address of the function that runs the kernel on one share.
    shares: int  # The address of all the call's shares.
    first: int
    stop: int
    threads: int
    buffers: int  # Of each thread.
    offsets: int  # The address of (threads, buffers) offsets into the aligned scratch memory.
    records: int  # The offset of room for as many addresses. Each row is one thread's `Scratch`.


unpack_share, _unpack_round = unpacker(Share), unpacker(Round)


@njit(parallel=True)
def run_together(orders: int, job: int, memory: int) -> int:
    """Run a round on Numba's threads, and return the faults. The arguments are addresses."""
    start = wall_time()
    for thread in prange(_begin(orders, memory)):
        before = thread_time()
        _work(orders, job, memory, thread)
        _add_times(memory, thread_time() - before, wall_time() - start)
    return pointer(memory, int64)[_FAULTS]


@njit
def run_alone(orders: int, job: int, memory: int) -> int:
    """The same on the calling thread, without starting Numba's."""
    _begin(orders, memory)
    _work(orders, job, memory, 0)
    return pointer(memory, int64)[_FAULTS]


@cache
def compiled(runner: Any) -> Callable[[bytes, bytes, Any], int]:
    """`run_together` or `run_alone`, for a packed `Round`, a packed job and scratch memory.

    ctypes releases the GIL for the length of the call.
    """
    parallel = runner.targetoptions.get("parallel", False)
    if parallel:
        numba.get_num_threads()  # This tells LLVM where the functions of Numba's pool are.
    address = compile_callback(runner.py_func, int64(int64, int64, int64), parallel=parallel)
    pointers = ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p
    return ctypes.CFUNCTYPE(ctypes.c_int64, *pointers)(address)


def times(memory: np.ndarray) -> tuple[float, float]:
    """The seconds that the last round's threads spent running, and waiting for a core."""
    counters = _COUNTERS.unpack_from(memory.data)
    return counters[_RUNNING] * 1e-9, counters[_WAITING] * 1e-9


@routine
def _begin(orders: int, memory: int) -> int:
    """Set the counters, and return the number of threads."""
    this, counters = _unpack_round(orders), pointer(memory, int64)
    counters[_CLAIMED] = counters[_FINISHED] = this.first
    counters[_FAULTS] = counters[_RUNNING] = counters[_WAITING] = 0
    return this.threads


@routine
def _work(orders: int, job: int, memory: int, thread: int) -> None:
    this, counters = _unpack_round(orders), pointer(memory, int64)
    aligned, row = (memory + CACHE_LINE - 1) & -CACHE_LINE, 8 * this.buffers * int64(thread)
    scratch = aligned + this.records + row
    for buffer in range(this.buffers):
        pointer(scratch, int64)[buffer] = aligned + pointer(this.offsets + row, int64)[buffer]
    claim = atomic_add(counters + _CLAIMED, 1)
    while claim < this.stop:
        share = this.shares + claim * _SHARE_BYTES
        while atomic_load(counters + _FINISHED) < unpack_share(share).after:
            stand_aside()
        atomic_or(counters + _FAULTS, call(this.walk, (job, scratch, share)))
        atomic_add(counters + _FINISHED, 1)
        claim = atomic_add(counters + _CLAIMED, 1)


@routine
def _add_times(memory: int, running: int, elapsed: int) -> None:
    counters = pointer(memory, int64)
    atomic_add(counters + _RUNNING, running)
    atomic_add(counters + _WAITING, max(elapsed - running - _WAKING_NANOSECONDS, 0))
