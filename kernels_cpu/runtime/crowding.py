"""Using fewer threads while other programs want the same cores.

OpenMP's idle threads spin, and each parallel loop waits for the last of them. With a process on
every core, as under `xargs -P` or in a data loader, that would waste most of the machine. So the
threads measure how long they wait for a core. If that is much of their time, the process keeps to
as many threads as it really got cores, and now and then tries twice as many.
"""

import math

_SAMPLE_SECONDS = 0.02  # Of calls, before each verdict. It covers several turns of the scheduler.
_LEAST_RUNNING = 0.75  # The part of their time for which threads that are not crowded have a core.
# The time until more threads are tried doubles for as long as the machine stays crowded.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.6


class Crowding:
    """What recent calls have shown about the free cores. All times are in seconds."""

    def __init__(self) -> None:
        self._limit = math.inf
        self._next_trial = 0.0
        self._on_trial = False  # Whether the limit was raised since the last verdict.
        self._pause = _SHORTEST_PAUSE
        self._running = self._waiting = 0.0

    def threads(self, wanted: int, now: float) -> int:
        """How many of the threads that Numba offers are worth using."""
        if self._limit < wanted and now >= self._next_trial:
            self._limit, self._next_trial = 2 * self._limit, now + self._pause
            self._on_trial = True
        return int(min(wanted, self._limit))

    def record(self, threads: int, running: float, waiting: float, now: float) -> None:
        """Take note of a call, whose threads ran and waited for so long in all."""
        self._running += running
        self._waiting += waiting
        total = self._running + self._waiting
        if total < threads * _SAMPLE_SECONDS:
            return
        if self._running < _LEAST_RUNNING * total:
            self._limit = max(1, int(threads * self._running / total))
            self._next_trial = now + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        elif self._on_trial:
            self._next_trial, self._pause = now, _SHORTEST_PAUSE
        self._running, self._waiting, self._on_trial = 0.0, 0.0, False
