"""The command that shows the operators on a photograph."""

import time
from collections.abc import Callable
from functools import partial
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import lumagrid as lg
from lumagrid._cli.messages import examples
from lumagrid._editing.showing import preview, side_by_side
from lumagrid._files.pixels import as_type

_SHRINK = 8
_NOISE = 0.05  # Its standard deviation, as a fraction of the range.
_PALE = 56  # Grass has less blue than this.
_TIMED_RUNS = 5
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Act(NamedTuple):
    name: str
    run: Callable[..., np.ndarray]  # Takes `backend`.
    show: Callable[[np.ndarray], np.ndarray] = np.asarray
    before: np.ndarray | None = None  # By default, the photograph.


@click.command(epilog=examples("demo --out pictures"))
@click.option(
    "--out",
    default="lumagrid-demo",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the pictures. Those of an earlier demo are replaced.",
)
def demo(out: Path) -> None:
    """Run the operators on a photograph, with before-and-after pictures."""
    out.mkdir(parents=True, exist_ok=True)
    with resources.as_file(resources.files("lumagrid._cli") / "dandelions.jpg") as path:
        photo = lg.read(path)
    height, width, _ = photo.pixels.shape
    click.echo(f"Dandelions by Clemens Engelhardt (CC0), {width}×{height}, 8-bit RGB")
    for act in _acts(photo.pixels):
        result = act.run(backend="cpu")
        seconds = min(_time(act) for _ in range(_TIMED_RUNS))
        distance = _distance(result, act.run(backend="reference"))
        before = photo.pixels if act.before is None else act.before
        left, after = preview(lg.Picture(pixels=before)), lg.Picture(pixels=act.show(result))
        lg.write(out / f"{act.name}.jpg", side_by_side(left, after).pixels)
        click.echo(f"{act.name:17}{1000 * seconds:8.2f} ms   {distance}")
    click.echo(f"Before-and-after pictures are in {out}")


def _acts(photo: np.ndarray) -> list[_Act]:
    small, noisy = _shrink(photo), _with_noise(photo)
    mask = (small[..., 2] > _PALE).astype(np.uint8) * 255  # The dandelions and the sky.
    blocks = mask.repeat(_SHRINK, axis=0).repeat(_SHRINK, axis=1)
    return [
        _Act("box_blur", partial(lg.box_blur, photo, 9)),
        _Act("bilateral_filter", partial(lg.bilateral_filter, photo)),
        _Act("color_bilateral", partial(lg.color_bilateral, noisy, 1.5, 2 * _NOISE), before=noisy),
        _Act("local_laplacian", partial(lg.local_laplacian, photo)),
        _Act("adjust", partial(lg.adjust, photo, shadows=0.7, highlights=-0.5, clarity=0.3)),
        _Act("bgu_upsample", partial(lg.bgu_upsample, small, _evening(small), photo)),
        _Act("joint_upsample", partial(lg.joint_upsample, mask, photo), before=blocks),
        _Act("normalize", partial(lg.normalize, photo, _IMAGENET_MEAN, _IMAGENET_STD), _two_sigmas),
    ]


def _shrink(photo: np.ndarray) -> np.ndarray:
    height, width, _ = photo.shape
    blocks = photo.reshape(height // _SHRINK, _SHRINK, width // _SHRINK, _SHRINK, 3)
    return as_type(blocks.mean(axis=(1, 3)) / 255, "uint8")


def _with_noise(photo: np.ndarray) -> np.ndarray:
    return as_type(np.random.default_rng(0).normal(photo / 255, _NOISE), "uint8")


def _evening(small: np.ndarray) -> np.ndarray:
    """An edit for guided upsampling to learn: warm light that fades towards the corners."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in small.shape[:2]), indexing="ij")
    vignette = 1.15 - 0.3 * (x**2 + y**2)
    return as_type((small / 255) ** np.array([0.8, 1.15, 1.5]) * vignette[..., None], "uint8")


def _two_sigmas(normalized: np.ndarray) -> np.ndarray:
    """Two standard deviations below the mean as black, and two above it as white."""
    return normalized[..., :3] / 4 + 0.5


def _time(act: _Act) -> float:
    start = time.perf_counter()
    act.run(backend="cpu")
    return time.perf_counter() - start


def _distance(result: np.ndarray, reference: np.ndarray) -> str:
    largest = np.abs(result.astype(np.float32) - reference).max()
    unit = "/255" if result.dtype == np.uint8 else ""
    return f"at most {largest:.3g}{unit} from the reference"
