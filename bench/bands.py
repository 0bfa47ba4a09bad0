"""What would limit many cores, measured on one: `python -m bench.bands [THREADS]`.

Each call is cut up as it would be for 16 threads, and one thread runs all the shares in turn.
*Repeated* work is the time that this adds to the undivided call. The serial work is Python, and the
stages that have only one share. All are fractions of the undivided call's time.
"""

import sys
import time
from collections import Counter
from typing import Any
from unittest import mock

import numpy as np

from bench.timing import Call
from bench.workloads import HEADLINE, workload
from kernels_cpu.runtime import plans, team
from kernels_cpu.runtime.tiles import Share

_ROUNDS = 41


def _time_shares(call: Call, threads: int) -> tuple[float, float, float]:
    """A call's seconds in Python, in stages of one share, and in the other stages."""
    alone, seconds = team.compiled(team.run_alone), Counter[str]()

    def in_turn(walk: int, job: bytes, shares: np.ndarray, *memory: Any) -> tuple[int, int, int]:
        entered = time.thread_time()
        stages = shares[:, Share._fields.index("stage")]
        for stage in np.unique(stages):
            part = shares[stages == stage]
            part[:, Share._fields.index("after")] = 0
            start = time.thread_time()
            alone(walk, job, part, *memory)
            seconds["shared" if len(part) > 1 else "single"] += time.thread_time() - start
        seconds["python"] -= time.thread_time() - entered
        return 0, 0, 0

    runners = {team.run_alone: lambda *job: in_turn(*job)[0], team.run_together: in_turn}
    with (
        mock.patch.multiple(plans, thread_count=lambda: threads, _COUNT_IS_FIXED=True),
        mock.patch.object(team, "compiled", runners.get),
    ):
        call()
        seconds.clear()
        start = time.thread_time()
        call()
        return seconds["python"] + time.thread_time() - start, seconds["single"], seconds["shared"]


def main() -> None:
    threads = int(sys.argv[1]) if sys.argv[1:] else 16
    print("| | Repeated | Serial stages | Python |\n|---|---|---|---|")
    for name in HEADLINE:
        with mock.patch.object(plans, "POOL_SIZE", threads):
            call = workload(name)
            rounds = [[_time_shares(call, n) for n in (1, threads)] for _ in range(_ROUNDS)]
        whole, cut = np.array(rounds).transpose(1, 2, 0)
        undivided, (python, single, shared) = whole.sum(axis=0), cut
        figures = (single + shared - whole[1:].sum(axis=0), single, python)
        print(
            f"| {name} |", *(f"{np.median(each / undivided):.1%} |" for each in figures), flush=True
        )


if __name__ == "__main__":
    main()
