"""Timing on a noisy machine: rivals take short turns, so that each sees the same disturbances."""

import os
import time
import tracemalloc
from collections.abc import Callable, Sequence

import numpy as np

Call = Callable[[], object]

_TURN_SECONDS = 0.05
_PAUSE_SECONDS = 0.02  # For the last rival's spinning threads to go to sleep.


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_turn(call: Call) -> float:
    """The median of a few calls, in seconds."""
    time.sleep(_PAUSE_SECONDS)
    call()
    times: list[float] = []
    while len(times) < 2 or sum(times) < _TURN_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def in_turns(turns: Sequence[Callable[[], float]], rounds: int = 9) -> np.ndarray:
    """Each rival's time in each round: (rounds, rivals)."""
    return np.array([[turn() for turn in turns] for _ in range(rounds)])


def against_first(times: np.ndarray) -> np.ndarray:
    """The median ratio of each rival's time to the first's, within a round."""
    return np.median(times / times[:, :1], axis=0)


def peak_bytes(call: Call) -> int:
    """The most memory that a call holds at once. Kernels get all of theirs from NumPy."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
