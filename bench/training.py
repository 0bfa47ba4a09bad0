"""`nn.slice_apply` against `grid_sample`, forward and backward: `python -m bench.training`.

With the argument `cuda` it runs on the GPU, as `python -m bench.gpu` has it do.
"""

import json
import sys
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
_TURN_SECONDS = 0.2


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
        self._device = torch.get_device_module(device)

    def __call__(self, function: Callable[..., torch.Tensor]) -> float:
        """The seconds that the two passes took."""
        start = self._prepare()
        result = function(*self._inputs)
        if self._other is not None:
            self._device.synchronize()
            elapsed = time.perf_counter() - start
            start = self._prepare() - elapsed
        torch.autograd.grad(result, self._inputs, self._upstream)
        self._device.synchronize()
        return time.perf_counter() - start

    def _prepare(self) -> float:
        if self._other is not None:
            self._other.add_(self._upstream)  # PyTorch's threads are still spinning after this.
        self._device.synchronize()
        return time.perf_counter()


def peak_memory(call: Call, device: str) -> int:
    """The most bytes that a call holds at once, in tensors and in the kernels' scratch memory."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        scratch = peak_bytes(call)
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_bytes())["traceEvents"]
    changes = sorted((e["ts"], e["args"]["Bytes"]) for e in events if e["name"] == "[memory]")
    return scratch + int(np.cumsum([size for _, size in changes]).max())


def compare(case: Case, device: str) -> tuple[np.ndarray, float, list[float]]:
    """Our time and theirs in seconds, the ratio, and the bytes that each holds for a pixel."""
    step = Step(case, device)
    calls = [partial(step, each) for each in (nn.slice_apply, grid_sample.slice_apply)]
    calls[0]()  # This compiles. The rival warms up while its memory is measured.
    memory = [peak_memory(call, device) / (case.images * np.prod(case.size)) for call in calls]
    times = in_turns([partial(_turn, call) for call in calls], _ROUNDS)
    return np.median(times, axis=0), against_first(times)[1], memory


def _turn(call: Callable[[], float]) -> float:
    """The median of as many steps as fit in a turn, which is at least one."""
    times = [call()]
    while sum(times) < _TURN_SECONDS:
        times.append(call())
    return float(np.median(times))


def main(device: str = "cpu") -> None:
    place = (
        torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} threads"
    )
    print(f"PyTorch {torch.__version__}, {place}. The goal at 1080p is a ratio of {GOAL}.\n")
    print("| Images | Ours, ms | grid_sample, ms | Ratio | Bytes a pixel: ours | grid_sample |")
    print("|---|---|---|---|---|---|")
    for name, case in CASES.items():
        (ours, theirs), ratio, memory = compare(case, device)
        figures = f"{ours * 1e3:.3g} | {theirs * 1e3:.4g} | {ratio:.1f}×"
        print(f"| {name} | {figures} | {memory[0]:.0f} | {memory[1]:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
