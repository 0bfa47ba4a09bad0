"""Compiling the CPU kernels ahead of time, by calling each operator on small images.

A wheel brings the common kernels: default settings, for grey, RGB and RGBA of the usual types.
`lumagrid warmup` adds the other types, and guides and weights of every kind.
"""

import gc
import io
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import product
from typing import Any

import numpy as np

import lumagrid as lg
from lumagrid._files.pixels import as_type
from lumagrid._loading import load
from refimpl.backend import TYPE_RANGES
from refimpl.slice_apply_backend import Gradients, Inputs

_COMMON = list(product((3, 1, 4), ("uint8", "uint16", "float32")))  # Channels and types.
_EVERY_KIND = list(product((1, 2, 3, 4), TYPE_RANGES))
_SIDE = 40
_MOST_WORKERS = 8  # Each holds a compiler, and more would only wait for the slowest operator.


def _noise(channels: int, dtype: Any) -> np.ndarray:
    return as_type(np.random.default_rng(0).random((_SIDE, _SIDE, channels)), dtype)


def _companions(image: np.ndarray, everything: bool) -> list[np.ndarray]:
    """Guides, targets or maps to go with an image."""
    usual = {1, image.shape[2]}
    return [_noise(channels, image.dtype) for channels in ((1, 2, 3, 4) if everything else usual)]


def _box_blur(image: np.ndarray, everything: bool) -> None:
    for size in (3, 5, 15, 129, 2903) if everything else (3, 5, 15):  # One for each kernel.
        lg.box_blur(image, size)
    if everything and image.dtype == np.uint16:
        lg.box_blur(image, 3, arithmetic="halide")


def _bilateral_filter(image: np.ndarray, everything: bool) -> None:
    lg.bilateral_filter(image)
    for guide in _companions(image, everything) if everything else ():
        lg.bilateral_filter(image, guide=guide)


def _color_bilateral(image: np.ndarray, everything: bool) -> None:
    lg.color_bilateral(image)
    for sigma in (1, 8) if everything else ():  # Large sigmas have a form of their own.
        lg.color_bilateral(image, sigma)
        lg.color_bilateral(image, sigma, weights=np.ones(image.shape[:2], np.float32))
        for guide in _companions(image, everything):
            lg.color_bilateral(image, sigma, guide=guide)


def _bgu_upsample(image: np.ndarray, everything: bool) -> None:
    for target in _companions(image, everything) if everything else [image]:
        lg.bgu_upsample(image, target, image)


def _joint_upsample(image: np.ndarray, everything: bool) -> None:
    for small in _companions(image, everything):
        lg.joint_upsample(small[::2, ::2].copy(), image)


def _global_smooth(image: np.ndarray, everything: bool) -> None:
    for guide in _companions(image, everything):  # One kernel serves `fill_holes` too.
        lg.fill_holes(image, guide)


def _normalize(image: np.ndarray, everything: bool) -> None:
    for outputs in (3, 4) if image.shape[2] == 3 else ():
        lg.normalize(image, channels=outputs)
        lg.normalize(np.moveaxis(image, -1, 0).copy(), channels=outputs, channel_axis=0)


def _nn(image: np.ndarray, _: bool) -> None:
    """Straight to the kernels, as PyTorch need not be installed. Its images are often planar."""
    if image.dtype in (np.float16, np.float32) and image.shape[2] in (1, 3):
        kernels, channels = load("kernels_cpu.operators.slice_apply"), image.shape[2]
        grid = np.zeros((1, channels * (channels + 1), 2, 2, 2), np.float32)
        inputs, result = Inputs(grid, image[None], None), np.empty_like(image[None])
        kernels.forward("hdrnet", inputs, result)
        kernels.backward("hdrnet", inputs, image[None], Gradients(grid.copy(), result, None))


def _threads(*_: object) -> None:
    team = load("kernels_cpu.runtime.team")
    team.compiled(team.run_together)


# The slowest to compile come first, so that no core is left waiting at the end. The tone map comes
# late all the same, to find the Laplacian's kernel ready.
JOBS: dict[str, Callable[[np.ndarray, bool], object]] = {
    "color_bilateral": _color_bilateral,
    "local_laplacian": lambda image, _: lg.local_laplacian(image),
    "bgu_upsample": _bgu_upsample,
    "bilateral_filter": _bilateral_filter,
    "nn": _nn,
    "denoise": lambda image, _: lg.denoise(image),
    "box_blur": _box_blur,
    "joint_upsample": _joint_upsample,
    "guided_filter": lambda image, _: lg.guided_filter(image),
    "global_smooth": _global_smooth,
    "tone_map": lambda image, _: lg.tone_map(image),
    "adjust": lambda image, _: lg.adjust(image, shadows=0.5),
    "normalize": _normalize,
    "threads": _threads,
}


def compile_kernels(everything: bool) -> Iterator[str]:
    """Fill the cache on every core, and give the name of each job as it is finished."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers, context = min(cores or 1, _MOST_WORKERS), multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, _prepare_worker)
    try:
        for job in as_completed([pool.submit(_run, name, everything) for name in JOBS]):
            yield job.result()
    finally:
        pool.shutdown(cancel_futures=True)


def is_ready(name: str) -> bool:
    """Whether the common kernels of a job are on disk."""
    cache = load("kernels_cpu.jit.cache")
    try:
        with cache.stored_only():
            _run(name, everything=False)
    except cache.NotCompiledError:
        return False
    return True


def _prepare_worker() -> None:
    sys.stderr = io.StringIO()  # The caller shows progress, so no worker need say that it compiles.
    gc.set_threshold(100_000)  # The compiler's many small objects would keep the collector busy.


def _run(name: str, everything: bool) -> str:
    with warnings.catch_warnings(action="ignore"):  # Noise is no sensible input for most of them.
        for channels, dtype in _EVERY_KIND if everything else _COMMON:
            JOBS[name](_noise(channels, dtype), everything)
    return name
