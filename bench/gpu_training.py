"""`bench.training` on a GPU. `python -m bench.gpu` runs this too.

Steps are queued back to back, as in training, so each takes the longer of Python's time and the
GPU's. Memory is that of tensors: the kernels' scratch memory comes from a pool of their own.
"""

import sys
import time

import torch

from bench.timing import Call
from bench.training import CASES, TURN_SECONDS, Case, print_table

_STEPS = 20  # Between two waits for the GPU.
GPU_CASES = {"4K": Case(size=(2160, 3840))} | {n: c for n, c in CASES.items() if not c.between}


def one_turn(step: Call) -> float:
    torch.cuda.synchronize()
    start, steps = time.perf_counter(), 0
    while time.perf_counter() < start + TURN_SECONDS:
        for _ in range(_STEPS):
            step()
        torch.cuda.synchronize()
        steps += _STEPS
    return (time.perf_counter() - start) / steps


def peak_memory(step: Call) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this needs a build of PyTorch with CUDA, and a GPU")
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}.", end=" ")
    print_table(GPU_CASES, "cuda", one_turn, peak_memory)
