"""Where the parallel work starts: the one `prange` loop, which serves every kernel.

A call enters that loop once, however many stages it has. Each thread claims the next share, waits
until the earlier stages are finished, and runs the kernel on it. So a thread that is slow, or that
never gets a core, leaves its work to the others. Shares are claimed in order, so a thread only
ever waits for shares that another is already working on.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import int64, njit, prange, uint8

from kernels_cpu.jit.compiling import compile_for_python, routine
from kernels_cpu.runtime.records import address_of, call, unpacker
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
# The first cache line of a call's scratch memory holds these counters.
_COUNTER_COUNT = 5
_CLAIMED, _FINISHED, _FAULTS, _RUNNING, _WAITING = range(_COUNTER_COUNT)
_WAKING_NANOSECONDS = 250_000  # A sleeping thread may take this long to start on an idle core.

unpack_share = unpacker(Share)


@njit(parallel=True, nogil=True, error_model="numpy")
def run_together(
    walk: int, job: Any, shares: np.ndarray, buffers: np.ndarray, memory: np.ndarray
) -> tuple[int, int, int]:
    """Run a job on one thread for each row of `buffers`, which places that thread's scratch.

    `walk` is the address of the function that runs the kernel on one share, and `job` is a packed
    record. Returns the faults, and the nanoseconds that the threads spent running and waiting for
    a core.
    """
    job_address, base, start = address_of(job), _begin(memory), wall_time()
    addresses = _place(buffers.copy(), base)
    for thread in prange(len(buffers)):
        before = thread_time()
        _work(walk, job_address, shares, addresses[thread], base)
        _add_times(base, thread_time() - before, wall_time() - start)
    counters = pointer(base, int64)
    return counters[_FAULTS], counters[_RUNNING], counters[_WAITING]


@njit(nogil=True, error_model="numpy")
def run_alone(
    walk: int, job: Any, shares: np.ndarray, buffers: np.ndarray, memory: np.ndarray
) -> int:
    """Run a job on the calling thread, without starting Numba's threads. Returns the faults."""
    base = _begin(memory)
    _work(walk, address_of(job), shares, _place(buffers.copy(), base)[0], base)
    return pointer(base, int64)[_FAULTS]


@cache
def compiled(runner: Any) -> Callable[..., Any]:
    """`run_together` or `run_alone`, from the cache on disk if it is there."""
    table = int64[:, ::1]
    return compile_for_python(runner, (int64, numba.typeof(b""), table, table, uint8[::1]))


@routine
def _begin(memory: np.ndarray) -> int:
    """Clear the counters, and return the aligned address from which the buffers are placed."""
    base = (address_of(memory) + CACHE_LINE - 1) & -CACHE_LINE
    for counter in range(_COUNTER_COUNT):
        pointer(base, int64)[counter] = 0
    return base


@njit
def _place(offsets: np.ndarray, base: int) -> np.ndarray:
    """Turn offsets into addresses. Each row is then one thread's `Scratch`."""
    for thread in range(offsets.shape[0]):
        for buffer in range(offsets.shape[1]):
            offsets[thread, buffer] += base
    return offsets


@routine
def _work(walk: int, job: int, shares: np.ndarray, scratch: np.ndarray, base: int) -> None:
    counters = pointer(base, int64)
    claim = atomic_add(counters + _CLAIMED, 1)
    while claim < len(shares):
        share = address_of(shares) + claim * shares.strides[0]
        while atomic_load(counters + _FINISHED) < unpack_share(share).after:
            stand_aside()
        atomic_or(counters + _FAULTS, call(walk, (job, address_of(scratch), share)))
        atomic_add(counters + _FINISHED, 1)
        claim = atomic_add(counters + _CLAIMED, 1)


@routine
def _add_times(base: int, running: int, elapsed: int) -> None:
    counters = pointer(base, int64)
    atomic_add(counters + _RUNNING, running)
    atomic_add(counters + _WAITING, max(elapsed - running - _WAKING_NANOSECONDS, 0))
