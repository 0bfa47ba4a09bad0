"""The time that a CUDA call spends in Python, beside that of a CPU call. This needs no GPU.

Run `python -m bench.gpu_overhead`. Both sides repeat a call on arrays that are in place, with `out`
given. The CPU's kernels and the CUDA driver are replaced by functions that do nothing, so no figure
here includes the driver's own time for a launch.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any
from unittest import mock

from bench.gpu_arrays import resident
from bench.images import noise
from bench.operators import OPERATORS
from kernels_cpu.runtime import team
from kernels_cuda.runtime import driver, plans

SIZE = (64, 64)
STREAM = 70  # Not the default stream, on which some calls can be left out.
TURNS, CALLS = 40, 50
CASES = {
    "blur": (1, "uint16"),
    "bilateral": (1, "float32"),
    "laplacian": (3, "uint16"),
    "bgu-spec": (3, "float32"),
    "tone-map": (3, "float32"),
    "normalize": (3, "uint8"),
}


class IdleDriver:
    """It answers as one GPU whose context is current, and counts its calls if asked to."""

    def __init__(self) -> None:
        self.calls: Counter[str] | None = None
        self._bindings, self._memory = driver.bindings, []
        addresses = count(2**40, 2**32)
        self._answers = {
            "cuDeviceGetAttribute": lambda: 9,
            "cuDriverGetVersion": lambda: 99_000,
            "cuMemAllocFromPoolAsync": addresses.__next__,
            "cuMemHostAlloc": self._host_memory,
            "cuStreamIsCapturing": int,
        }

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("cu") or name == "cuuint64_t":
            return getattr(self._bindings, name)
        answer = self._answers.get(name, (1).__int__)

        def function(*arguments: Any) -> tuple[int, int]:
            if self.calls is not None:
                self.calls[name] += 1
            return 0, answer()

        setattr(self, name, function)
        return function

    def _host_memory(self) -> int:
        self._memory.append(noise(8, 8))
        return int(self._memory[-1].ctypes.data)


@contextmanager
def idle_driver() -> Iterator[IdleDriver]:
    """For a process of its own, as lumagrid keeps what the driver has told it."""
    idle = IdleDriver()
    driver.bindings = idle
    with mock.patch.object(plans, "_load", return_value=0):
        yield idle
    plans.forget_plans()


def driver_calls(idle: IdleDriver, call: Callable[[], Any]) -> tuple[int, int]:
    """The launches of a repeated call, and its other calls into the driver."""
    call(), call()
    idle.calls = calls = Counter()
    call()
    idle.calls = None
    return calls.pop("cuLaunchKernel"), calls.total()


def best_microseconds(*calls: Callable[[], Any]) -> list[float]:
    """They take turns, so that a busy machine slows all alike."""

    def turn(call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        return 1e6 * (time.perf_counter() - start) / CALLS

    return [min(each) for each in zip(*(map(turn, calls) for _ in range(TURNS)), strict=True)]


def row(idle: IdleDriver, name: str, channels: int, dtype: str) -> str:
    operator, image = OPERATORS[name], noise(*SIZE, channels, dtype)
    out, wrap = operator.bind(image)(), partial(resident, stream=STREAM)
    cpu, checked = operator.bind(image, out=out), operator.bind(image, wrap=wrap, out=wrap(out))
    unchecked = checked if name in ("blur", "normalize") else partial(checked, check_values=False)
    (launches, others), (_, others_checked) = (driver_calls(idle, c) for c in (unchecked, checked))
    with mock.patch.object(team, "compiled", {team.run_alone: lambda *_: 0}.get):
        on_cpu, on_cuda = best_microseconds(cpu, checked)
    cells = name, f"{on_cpu:.0f}", f"{on_cuda:.0f}", f"{on_cuda / on_cpu:.1f}"
    return f"| {' | '.join(cells)} | {launches} | {others} | {others_checked} |"


def main() -> None:
    print("| Call | CPU, µs | CUDA, µs | Ratio | Launches | Other driver calls | With the check |")
    print("|---|---|---|---|---|---|---|")
    with idle_driver() as idle:
        for name, (channels, dtype) in CASES.items():
            print(row(idle, name, channels, dtype), flush=True)


if __name__ == "__main__":
    main()
