"""Running a kernel: its plan, its scratch memory, and the number of threads. `team` has the loop.

A kernel is a serial function `(job, scratch, tile, *constants) -> faults`. `job` is a record of
numbers and images. `scratch` is a record of buffers: Python fills it with their sizes, and the
kernel receives pointers in their place.
Each combination of constants, which are integers or Numba's number types, is compiled separately.
"""

import multiprocessing
import os
import sys
import time
from ctypes import byref, c_char
from functools import cache, lru_cache
from typing import Any, NamedTuple, get_type_hints

import numba
import numpy as np
from numba import int64

from kernels_cpu.jit import forks, target
from kernels_cpu.jit.cache import writable_folder
from kernels_cpu.jit.compiling import compile_callback
from kernels_cpu.runtime import team
from kernels_cpu.runtime.crowding import Crowding
from kernels_cpu.runtime.records import compile_time, compiled_type, pack, reference
from kernels_cpu.runtime.team import CACHE_LINE, unpack_share
from kernels_cpu.runtime.tiles import Stage, Tile, in_rounds, round_up, share_out, useful_threads
from kernels_cpu.simd import LANES, flush_subnormals, restore_subnormals

FLOATS_PER_LINE = CACHE_LINE // 4
POOL_SIZE: int = numba.config.NUMBA_NUM_THREADS  # The most threads that a call can ever get.

# Which call has Numba's threads. Its workqueue layer aborts the process if two calls enter it, and
# a second team would only compete for the same cores, so a call that finds this taken runs alone.
# It is not a lock, because Ctrl-C could come between taking one and entering the `try`.
_holder: dict[str, object] = {}
_crowding = Crowding()
_COUNT_IS_FIXED = "NUMBA_NUM_THREADS" in os.environ  # Then the user knows the machine best.


class Shared(int):
    """The size of a scratch buffer that all threads share, to carry data from stage to stage."""


def padded(count: int) -> int:
    """Room for a row and the overrun of its last vectors.

    It is an odd number of cache lines of floats. Rows that were a power of two apart would all
    fall into the same few sets of the cache, and push each other out.
    """
    lines = round_up(count + 2 * LANES, FLOATS_PER_LINE) // FLOATS_PER_LINE
    return (lines | 1) * FLOATS_PER_LINE


class Plan:
    """A kernel, with the stages and the scratch memory for one shape of input.

    For a kernel that works `on_unit_scale`, numbers below 1e-38 are too small to matter. They then
    count as zero, because such subnormal numbers are very slow.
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
        self.walk = _compile_walk(kernel, constants, on_unit_scale)
        self._useful_threads = max(useful_threads(stage, images) for stage in stages)

    def run(self, job: Any) -> int:
        """Run every stage, and return the union of the faults that the kernel reported."""
        if self._useful_threads > 1 and forks.most_threads() > 1:
            this_call = object()
            try:
                if _holder.setdefault("threads", this_call) is this_call:
                    return self._run_together(job)
            finally:
                if _holder.get("threads") is this_call:
                    del _holder["threads"]
        return self._run_on(1, job)

    def _run_together(self, job: Any) -> int:
        offered = thread_count()
        allowed = offered if _COUNT_IS_FIXED else _crowding.threads(offered, time.monotonic())
        allowed = min(allowed, forks.most_threads())
        threads = min(self._useful_threads, allowed)
        try:
            if 1 < allowed < offered:  # Or Numba would wake the others, only for them to spin.
                numba.set_num_threads(allowed)
            return self._run_on(threads, job)
        finally:
            if 1 < allowed < offered:
                numba.set_num_threads(offered)

    def _run_on(self, threads: int, job: Any) -> int:
        arranged = _arrange(self, threads)
        run = team.compiled(team.run_together if threads > 1 else team.run_alone)
        packed, memory, faults = pack(job), allocate(arranged.size), 0
        for orders in arranged.rounds:
            faults |= run(orders, packed, byref(c_char.from_buffer(memory.data)))
            if threads > 1:
                _crowding.record(threads, *team.times(memory), time.monotonic())
        return faults


class _Arranged(NamedTuple):
    """A plan, for one number of threads."""

    rounds: list[bytes]  # Each is a packed `team.Round`.
    size: int  # Of the scratch memory, in bytes.
    shares: np.ndarray  # The rounds point into these two.
    offsets: np.ndarray


def allocate(size: int) -> np.ndarray:
    return np.empty(size + CACHE_LINE, np.uint8)


def place_buffers(sizes: list[int], shared: list[bool], threads: int) -> tuple[np.ndarray, int]:
    """Where each buffer of each thread starts, in bytes, and the size of them all."""
    offsets = np.empty((threads, len(sizes)), np.int64)
    end = CACHE_LINE  # The team's counters come first.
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
        "instructions": target.LEVEL,
        "vector width": f"{LANES} × float32",
        "threads": str(thread_count()),
        "threading layer": numba.threading_layer(),
        "cache folder": str(writable_folder() or "none is writable; set NUMBA_CACHE_DIR"),
    }


@cache
def _start_threads() -> None:
    """Start Numba's threads, and undo two things that it does meanwhile.

    It asks multiprocessing for its start method, after which the user could not choose one. And it
    sets the number of OpenMP's threads, which is also where PyTorch keeps its own.
    """
    with forks.preparing:
        undecided = multiprocessing.get_start_method(allow_none=True) is None
        torch = sys.modules.get("torch")
        torch_threads = torch and torch.get_num_threads()
        numba.get_num_threads()
        if undecided:
            multiprocessing.set_start_method(None, force=True)
        if torch and torch.get_num_threads() != torch_threads:
            torch.set_num_threads(torch_threads)


@lru_cache(maxsize=256)
def _arrange(plan: Plan, threads: int) -> _Arranged:
    pointers = compiled_type(plan.scratch.__class__).types
    sizes = [n * kind.dtype.bitwidth // 8 for n, kind in zip(plan.scratch, pointers, strict=True)]
    offsets, size = place_buffers(sizes, [isinstance(n, Shared) for n in plan.scratch], threads)
    shares = share_out(plan.stages, plan.images, threads)
    rounds = [
        team.Round(
            walk=plan.walk,
            shares=shares.ctypes.data,
            first=first,
            stop=stop,
            threads=threads,
            buffers=len(sizes),
            offsets=offsets.ctypes.data,
            records=size,
        )
        for first, stop in in_rounds(plan.stages, shares, threads)
    ]
    return _Arranged(list(map(pack, rounds)), size + offsets.nbytes, shares, offsets)


@cache
def _compile_walk(kernel: Any, constants: tuple[Any, ...], flush: bool) -> int:
    """The address of a function that runs the kernel on each tile of one share."""

    def walk(job: Any, scratch: Any, share_address: int) -> int:
        share = unpack_share(share_address)
        faults, mode = 0, flush_subnormals() if flush else 0
        row = share.start
        while row < share.stop:
            image = row // share.rows
            top = row - image * share.rows
            bottom = min(share.rows, top + share.stop - row)
            for left in range(share.left, share.right, share.strip):
                right = min(left + share.strip, share.right)
                tile = Tile(share.stage, image, top, bottom, left, right)
                faults |= kernel(job, scratch, tile, *known_constants())
            row += bottom - top
        if flush:
            restore_subnormals(mode)
        return faults

    with forks.preparing:
        records = get_type_hints(kernel.py_func)
        signature = int64(reference(records["job"]), reference(records["scratch"]), int64)
        known_constants = compile_time(constants)
        return compile_callback(walk, signature, kernel, flush, *constants)
