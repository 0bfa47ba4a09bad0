"""The commands that report on this machine and get it ready."""

import platform
from importlib import metadata

import click
import numpy as np

import lumagrid as lg
from lumagrid import _warmup
from lumagrid._cli.messages import examples
from lumagrid._loading import load

_LIBRARIES = ("NumPy", "Numba", "Pillow", "tifffile", "imagecodecs", "OpenImageIO", "pillow-heif")


@click.command(epilog=examples("info"))
def info() -> None:
    """Show the back ends, threads, cache and compiled kernels."""
    ready = [name for name in sorted(_warmup.JOBS) if _warmup.is_ready(name)]
    waiting = sorted(_warmup.JOBS.keys() - ready)
    facts = {
        "lumagrid": lg.__version__,
        "python": platform.python_version(),
        **{name.lower(): _version(name) for name in _LIBRARIES},
        "back end cpu": "available",
        "back end reference": "available",
        "back end cuda": _cuda_status(),
        **load("kernels_cpu.runtime.plans").describe(),
        "kernels ready": ", ".join(ready) or "none",
        "kernels to compile": ", ".join(waiting) or "none",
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


@click.command(epilog=examples("warmup"))
def warmup() -> None:
    """Compile the rarer CPU kernels now, as for a container image."""
    if load("kernels_cpu.jit.cache").writable_folder() is None:
        raise click.ClickException("no folder for the kernels is writable: set NUMBA_CACHE_DIR")
    click.echo("Compiling")
    for done, name in enumerate(_warmup.compile_kernels(everything=True), 1):
        click.echo(f"{done:2}/{len(_warmup.JOBS)}  {name}")
    click.echo("Ready")
