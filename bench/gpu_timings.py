"""Each operator's time on a GPU, beside that of a device copy that moves as many bytes."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy as shallow_copy
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

from bench.gpu_arrays import resident
from bench.images import photo
from bench.operators import OPERATORS
from kernels_cuda.device import arrays
from kernels_cuda.operators import blur
from kernels_cuda.operators.bilateral import slice as bilateral_slice
from kernels_cuda.operators.laplacian import up
from kernels_cuda.runtime import driver, plans

SIZES = ((1536, 2560), (4320, 7680))
REPEATS = 15
# Clearing this much, this often, keeps the GPU busy while Python queues the work to be timed.
# It also empties the cache.
BACKLOG_BYTES, BACKLOG_CLEARS = 2**30, 10
BLUR_TILES = ((32, 8), (64, 4), (128, 2))
SLIDING_ROWS = 8  # How many times taller a tile is made for the schedules that slide.


class Case(NamedTuple):
    operator: str  # A row of the table in bench/operators.py.
    channels: int
    dtype: str
    goal: float | None = None  # At 8K, in copies.


CASES = (
    Case("blur", 1, "uint16", 1.25),
    Case("blur", 3, "uint8", 1.25),
    Case("blur", 3, "float32", 1.25),
    Case("blur-halide", 1, "uint16", 1.25),
    Case("blur-wide", 1, "uint16"),
    Case("bilateral", 1, "float32", 2.5),
    Case("bilateral", 3, "uint8"),
    Case("guided", 1, "uint8"),
    Case("guided", 3, "uint8"),
    Case("global", 1, "float32"),
    Case("fill", 1, "float32"),
    Case("color", 3, "float32"),
    Case("guided", 3, "float32"),
    Case("global", 3, "float32"),
    Case("denoise", 3, "uint8"),
    Case("laplacian", 3, "uint16", 5),
    Case("tone-map", 3, "float32"),
    Case("bgu-spec", 3, "float32", 1.6),
    Case("normalize", 3, "uint8", 1.25),
    Case("normalize", 3, "float32", 1.25),
)
# These kernels give up registers so that two blocks are resident. Only a GPU can say whether that
# pays, so their operators are timed again without the limit.
LIMITED = {"bilateral": (bilateral_slice, "_slice"), "laplacian": (up, "recolour")}
HEADER = (
    "| Operator | Pixels | Device, ms | Copy, ms | Copies | Goal at 8K | Whole call, ms |\n"
    "|---|---|---|---|---|---|---|"
)


class Clock:
    """Medians of several runs on the default stream, after one to warm up."""

    def __init__(self) -> None:
        self._stream = stream = driver.Stream(driver.gpu(0), 0)
        self._call = driver.call
        self._events = [self._call("cuEventCreate", 0) for _ in range(2)]
        self._backlog = arrays.empty(stream, (BACKLOG_BYTES,), "uint8")

    def on_device(self, work: Callable[[], Any]) -> float:
        return self._median(partial(self._between_events, work))

    def on_the_wall(self, work: Callable[[], Any]) -> float:
        return self._median(partial(self._until_done, work))

    def copy(self, moved: int) -> float:
        """A copy that reads and writes this many bytes in all."""
        to, source = (arrays.empty(self._stream, (moved // 2,), "uint8") for _ in range(2))
        arguments = (to.address, source.address, source.nbytes, self._stream.handle)
        return self.on_device(partial(self._call, "cuMemcpyDtoDAsync", *arguments))

    def _median(self, measure: Callable[[], float]) -> float:
        return statistics.median([measure() for _ in range(REPEATS + 1)][1:])

    def _between_events(self, work: Callable[[], Any]) -> float:
        start, end = self._events
        for _ in range(BACKLOG_CLEARS):
            self._call(
                "cuMemsetD8Async", self._backlog.address, 0, BACKLOG_BYTES, self._stream.handle
            )
        self._call("cuEventRecord", start, self._stream.handle)
        work()
        self._call("cuEventRecord", end, self._stream.handle)
        self._call("cuStreamSynchronize", self._stream.handle)
        return float(self._call("cuEventElapsedTime", start, end))

    def _until_done(self, work: Callable[[], Any]) -> float:
        start = time.perf_counter()
        work()
        self._call("cuStreamSynchronize", self._stream.handle)
        return 1000 * (time.perf_counter() - start)


def rows(height: int, width: int) -> Iterator[str]:
    with driver.gpu(0).current():
        yield from _rows(Clock(), height, width)


def _rows(clock: Clock, height: int, width: int) -> Iterator[str]:
    for case in CASES:
        yield _operator_row(clock, case, height, width)
        if case.operator in LIMITED:
            with _without_limit(*LIMITED[case.operator]):
                yield _operator_row(clock, case, height, width, ", any registers")
    image = resident(photo(height, width, 1, "uint16")[None]).array
    out = arrays.empty(image.stream, image.shape, image.dtype)
    copy = clock.copy(2 * image.nbytes)
    for schedule in blur.TILES:
        for across, down in BLUR_TILES:
            tile = (across, down * SLIDING_ROWS if schedule.startswith("slide") else down)
            settings = blur.Schedule(mode="nearest", arithmetic="exact", name=schedule, tile=tile)
            work = partial(plans.run_on_arrays, out.stream, blur.plan_3x3, settings, image, out)
            name = f"blur, {schedule} {tile[0]}×{tile[1]}"
            yield _row(
                name, "1 × uint16", clock.on_device(work), copy, None, clock.on_the_wall(work)
            )


@contextmanager
def _without_limit(module: Any, name: str) -> Iterator[None]:
    twin = shallow_copy(getattr(module, name))
    twin.name, twin.resident = f"{twin.name}.unlimited", 0  # The name keeps it apart in the cache.
    with mock.patch.object(module, name, twin):
        plans.forget_plans()
        yield
    plans.forget_plans()


def _operator_row(clock: Clock, case: Case, height: int, width: int, form: str = "") -> str:
    operator, image = OPERATORS[case.operator], photo(height, width, case.channels, case.dtype)
    expected = operator.bind(image, backend="cuda")()
    call = operator.bind(image, wrap=resident, out=resident(expected))
    checks = not case.operator.startswith(("blur", "normalize"))
    device = clock.on_device(partial(call, check_values=False) if checks else call)
    copy = clock.copy(image.nbytes + expected.nbytes)
    pixels = f"{case.channels} × {case.dtype}"
    return _row(case.operator + form, pixels, device, copy, case.goal, clock.on_the_wall(call))


def _row(
    name: str, pixels: str, device: float, copy: float, goal: float | None, wall: float
) -> str:
    figures = f"{device:.3f} | {copy:.3f} | {device / copy:.2f} | {goal or ''} | {wall:.3f}"
    return f"| {name} | {pixels} | {figures} |"


def main() -> None:
    driver.start()
    name = driver.call("cuDeviceGetName", 256, driver.call("cuDeviceGet", 0))
    for height, width in SIZES:
        print(f"\n{height}×{width} on {name.partition(bytes(1))[0].decode()}\n\n{HEADER}")
        for row in rows(height, width):
            print(row, flush=True)


if __name__ == "__main__":
    main()
