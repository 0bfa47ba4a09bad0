"""Throughput with a process on each core, as under `xargs -P`: `python -m bench.crowded`.

Each figure is the calls that all the processes finish with the default threads, as a fraction of
those that they finish with one thread each.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bench.timing import cores
from bench.workloads import HEADLINE, workload

_SECONDS = 1.5
_ROUNDS = 3
_THREAD_SETTINGS = ("NUMBA_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT")


def serve() -> None:
    """Answer each operator's name on standard input with the calls a second that it managed."""
    calls = {name: workload(name) for name in HEADLINE}
    print("ready", flush=True)
    for line in sys.stdin:
        call, count, start = calls[line.strip()], 0, time.perf_counter()
        while time.perf_counter() < start + _SECONDS:
            call()
            count += 1
        print(count / (time.perf_counter() - start), flush=True)


def _start_crowd(stack: ExitStack, **settings: str) -> list[subprocess.Popen[str]]:
    inherited = {name: value for name, value in os.environ.items() if name not in _THREAD_SETTINGS}
    crowd = []
    for _ in range(cores()):
        worker = subprocess.Popen(
            [sys.executable, "-c", "from bench.crowded import serve; serve()"],
            cwd=Path(__file__).resolve().parent.parent,
            env={**inherited, **settings},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        crowd.append(stack.enter_context(worker))
    if not all(worker.stdout.readline() for worker in crowd):
        sys.exit("a process could not start")
    return crowd


def _throughput(crowd: list[subprocess.Popen[str]], name: str) -> float:
    for worker in crowd:
        print(name, file=worker.stdin, flush=True)
    return sum(float(worker.stdout.readline()) for worker in crowd)


def main() -> None:
    with ExitStack() as stack:
        crowds = _start_crowd(stack, NUMBA_NUM_THREADS="1"), _start_crowd(stack)
        print(f"{len(crowds[0])} processes, calls a second: one thread each, default threads")
        for name in HEADLINE:
            rates = [[_throughput(crowd, name) for crowd in crowds] for _ in range(_ROUNDS)]
            single, default = np.array(rates).T
            figures = f"{np.median(single):8.0f}{np.median(default):8.0f}"
            print(f"{name:12}{figures}{np.median(default / single):7.2f}", flush=True)


if __name__ == "__main__":
    main()
