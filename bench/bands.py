"""What would limit many cores, measured on one: `python -m bench.bands [THREADS]`.

Each call is cut up as it would be for 16 threads, and one thread runs all the shares in turn.
*Repeated* work is the time that this adds to the undivided call. The serial work is Python, and the
stages that have only one share. All are fractions of the undivided call's time.
"""

import sys
import time
from collections import Counter
from ctypes import c_int64
from itertools import groupby
from typing import Any
from unittest import mock

import numpy as np

from bench.timing import Call
from bench.workloads import HEADLINE, workload
from kernels_cpu.runtime import plans, team
from kernels_cpu.runtime.records import pack
from kernels_cpu.runtime.tiles import Share

_ROUNDS = 41


def _time_shares(call: Call, threads: int) -> tuple[float, float, float]:
    """A call's seconds in Python, in stages of one share, and in the other stages."""
    alone, seconds = team.compiled(team.run_alone), Counter[str]()

    def in_turn(orders: bytes, job: bytes, memory: Any) -> int:
        entered = time.thread_time()
        whole = team.Round._make(np.frombuffer(orders, np.int64).tolist())
        shares = np.ctypeslib.as_array(
            (c_int64 * len(Share._fields) * whole.stop).from_address(whole.shares)
        )
        stages = shares[:, Share._fields.index("stage")]
        for _, indices in groupby(range(whole.first, whole.stop), stages.__getitem__):
            part = list(indices)
            stage = pack(whole._replace(first=part[0], stop=part[-1] + 1))
            start = time.thread_time()
            alone(stage, job, memory)
            seconds["shared" if len(part) > 1 else "single"] += time.thread_time() - start
        seconds["python"] -= time.thread_time() - entered
        return 0

    with (
        mock.patch.multiple(plans, thread_count=lambda: threads, _COUNT_IS_FIXED=True),
        mock.patch.object(team, "compiled", return_value=in_turn),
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
