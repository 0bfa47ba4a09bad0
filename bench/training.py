"""`nn.slice_apply` against `grid_sample`, forward and backward: `python -m bench.training`."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from bench import grid_sample
from bench.images import noise, photo
from bench.timing import Call, against_first, in_turns, peak_bytes
from lumagrid import nn

GOAL = 40  # Times as fast as `grid_sample`, at 1080p.
_ROUNDS = 3
TURN_SECONDS = 0.2

Slice = Callable[..., torch.Tensor]


class Case(NamedTuple):
    images: int = 1
    size: tuple[int, int] = (1080, 1920)
    grid: tuple[int, int, int] = (8, 16, 16)
    picture: Callable[[int, int], np.ndarray] = photo
    has_guide: bool = True
    channels_last: bool = False
    between: bool = False  # Whether PyTorch's own threaded operations run just before each pass.


CASES = {
    "1080p": Case(),
    "1080p, between PyTorch's operations": Case(between=True),
    "1080p, channels last, no guide": Case(has_guide=False, channels_last=True),
    "1080p of noise": Case(picture=noise),
    "16 of 256×256": Case(images=16, size=(256, 256)),
    "100,000×1": Case(size=(100_000, 1)),
    "256 of 8×8": Case(images=256, size=(8, 8)),
    "64×64, grid of 8×128×128": Case(size=(64, 64), grid=(8, 128, 128)),
}


class Step:
    """A forward and a backward pass, with the gradients of all inputs."""

    def __init__(self, case: Case, device: str) -> None:
        torch.manual_seed(0)
        image = torch.from_numpy(case.picture(*case.size)).permute(2, 0, 1)
        layout = torch.channels_last if case.channels_last else torch.contiguous_format
        image = image.repeat(case.images, 1, 1, 1).to(device).contiguous(memory_format=layout)
        grid = torch.randn(case.images, 12, *case.grid, device=device)
        inputs = (grid, image, image[:, 1:2].clone()) if case.has_guide else (grid, image)
        self._inputs = [each.requires_grad_() for each in inputs]
        self._upstream = torch.randn_like(image)
        self._other = torch.zeros_like(image) if case.between else None

    def __call__(self, function: Slice) -> float:
        """The seconds that the two passes took. On a GPU, that is only to queue them."""
        start = self._start()
        result = function(*self._inputs)
        forward = time.perf_counter() - start
        start = self._start()
        torch.autograd.grad(result, self._inputs, self._upstream)
        return forward + time.perf_counter() - start

    def _start(self) -> float:
        if self._other is not None:
            self._other.add_(self._upstream)  # PyTorch's threads are still spinning after this.
        return time.perf_counter()


def one_turn(step: Callable[[], float]) -> float:
    """The median of as many steps as fit in a turn, which is at least one."""
    times = [step()]
    while sum(times) < TURN_SECONDS:
        times.append(step())
    return float(np.median(times))


def peak_memory(step: Call) -> int:
    """The most bytes that a step holds in tensors, plus the most in the kernels' scratch memory."""
    with torch.profiler.profile(profile_memory=True) as profile:
        scratch = peak_bytes(step)
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_bytes())["traceEvents"]
    changes = sorted((e["ts"], e["args"]["Bytes"]) for e in events if e["name"] == "[memory]")
    return scratch + int(np.cumsum([size for _, size in changes]).max())


def print_table(
    cases: dict[str, Case], device: str, turn: Callable[..., float], memory: Callable[[Call], int]
) -> None:
    print(f"The goal at 1080p is a ratio of {GOAL}.\n")
    print("| Images | Ours, ms | `grid_sample`, ms | Ratio | Ours, MB | `grid_sample`, MB |")
    print("|---|---|---|---|---|---|")
    for name, case in cases.items():
        step = Step(case, device)
        rivals = [partial(step, each) for each in (nn.slice_apply, grid_sample.slice_apply)]
        rivals[0]()  # This compiles. `grid_sample` warms up while its memory is measured.
        megabytes = [f"{memory(each) / 1e6:.0f}" for each in rivals]
        times = in_turns([partial(turn, each) for each in rivals], _ROUNDS)
        milliseconds = [f"{float(f'{each * 1e3:.3g}'):g}" for each in np.median(times, axis=0)]
        cells = name, *milliseconds, f"{against_first(times)[1]:.1f}×", *megabytes
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler writes into the table.
    print(f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads.", end=" ")
    print_table(CASES, "cpu", one_turn, peak_memory)
