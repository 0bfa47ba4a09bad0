"""The commands that report on this machine and get it ready."""

import platform
from importlib import metadata

import click
import numpy as np

import lumagrid as lg
from lumagrid._files.pixels import as_type
from lumagrid._loading import load
from refimpl.backend import TYPE_RANGES

_LIBRARIES = ("NumPy", "Numba", "Pillow", "tifffile", "imagecodecs", "OpenImageIO", "pillow-heif")
_TINY = 24
_MEGAPIXEL = (1024, 1024, 3)  # Smaller images are not worth threads, and never reach the driver.


@click.command()
def info() -> None:
    """Show the back ends, vector width, threads and cache folder."""
    facts = {
        "lumagrid": lg.__version__,
        "python": platform.python_version(),
        **{name.lower(): _version(name) for name in _LIBRARIES},
        "back end cpu": "available",
        "back end reference": "available",
        "back end cuda": _cuda_status(),
        **load("kernels_cpu.runtime.plans").describe(),
    }
    width = max(map(len, facts))
    for name, fact in facts.items():
        click.echo(f"{name:{width}}  {fact}")


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"


def _cuda_status() -> str:
    try:
        lg.box_blur(np.zeros((1, 1), np.uint8), backend="cuda")
    except lg.BackendUnavailableError as error:
        return f"unavailable: {error}"
    return "available"


@click.command()
def warmup() -> None:
    """Compile the CPU kernels ahead of time, as for a container image."""
    for dtype in sorted(TYPE_RANGES, key=lambda each: each.num):
        click.echo(f"Compiling for {dtype}")
        for channels in range(1, 5):
            _call_everything(_noise((_TINY, _TINY, channels), dtype))
    click.echo("Compiling for threads")
    _call_everything(_noise(_MEGAPIXEL, np.dtype(np.uint8)))
    click.echo("Ready")


def _noise(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return as_type(np.random.default_rng(0).random(shape), dtype)


def _call_everything(image: np.ndarray) -> None:
    channels = image.shape[2]
    for size in (3, 5, 129, 2903):  # Each range of sizes has its own type of sum.
        lg.box_blur(image, size)
    if image.dtype == np.uint16:
        lg.box_blur(image, 3, arithmetic="halide")
    lg.bilateral_filter(image)
    for sigma in (1, 8):  # Small windows are exact, and large ones have a form of their own.
        for weights in (None, np.ones(image.shape[:2], np.float32)):
            lg.color_bilateral(image, sigma, weights=weights)
    lg.local_laplacian(image)
    lg.adjust(image, shadows=0.5)
    lg.tone_map(image)
    small = image[:_TINY, :_TINY].copy()
    for other in range(1, 5):
        companion = _noise((_TINY, _TINY, other), image.dtype)
        lg.bilateral_filter(small, guide=companion)
        lg.color_bilateral(small, 1, guide=companion)
        lg.color_bilateral(small, 8, guide=companion)
        lg.joint_upsample(companion[::2, ::2], small)
        lg.bgu_upsample(small, companion, image)
    if channels == 3:
        for outputs in (3, 4):
            lg.normalize(image, channels=outputs)
            lg.normalize(np.moveaxis(image, -1, 0).copy(), channels=outputs, channel_axis=0)
