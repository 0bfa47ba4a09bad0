"""The command that shows the operators on a photograph, in a page for a browser.

It makes only calls that an install has compiled (see `lumagrid._warmup`), so it starts at once.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import resources
from pathlib import Path
from string import Template
from timeit import repeat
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
_TIMED_RUNS = 3
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SECTION = """<h2>{name} <small>{ms:.1f} ms</small></h2>
<figure><a href="{name}.jpg"><img src="{name}.jpg" alt="Before and after {name}"></a>
<img class="close" src="{name}.jpg" alt=""><img class="close after" src="{name}.jpg" alt="">
<figcaption><span>Before: {before}</span><span>After: {after}</span></figcaption></figure>
"""


class _Before(NamedTuple):
    label: str
    pixels: np.ndarray


class _Act(NamedTuple):
    before: _Before
    after: str  # The result's label.
    call: partial[np.ndarray]
    show: Callable[[np.ndarray], np.ndarray] = np.asarray


@click.command(epilog=examples("demo --out pictures"))
@click.option(
    "--out",
    default="lumagrid-demo",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the page and its pictures. Those of an earlier demo are replaced.",
)
def demo(out: Path) -> None:
    """Write a page that shows each operator and its time."""
    out.mkdir(parents=True, exist_ok=True)
    folder = resources.files("lumagrid._cli")
    photo = lg.read((folder / "dandelions.jpg").read_bytes()).pixels
    height, width, _ = photo.shape
    click.echo(credit := f"Dandelions by Clemens Engelhardt (CC0), {width}×{height}, 8-bit RGB")
    sections = ""
    for before, after, call, show in _acts(photo):
        name, result = call.func.__name__, lg.Picture(pixels=show(call()))
        ms = 1000 * min(repeat(call, number=1, repeat=_TIMED_RUNS))
        lg.write(out / f"{name}.jpg", side_by_side(before.pixels, result).pixels)
        sections += _SECTION.format(name=name, ms=ms, before=before.label, after=after)
        click.echo(f"{name:17}{ms:8.2f} ms   {after}")
    page, template = out / "index.html", Template((folder / "demo.html").read_text("utf-8"))
    page.write_text(template.substitute(photo=credit, runs=_TIMED_RUNS, sections=sections), "utf-8")
    click.echo(f"To see the pictures, open {page.resolve().as_uri()}")


def _acts(photo: np.ndarray) -> Iterator[_Act]:
    plain = _Before("the photograph", photo)
    sliders = partial(lg.adjust, photo, shadows=0.8, highlights=-0.3, clarity=0.3)
    yield _Act(plain, "shadows lifted, and highlights lowered", sliders)
    stops = np.linspace(3, -3, len(photo), dtype=np.float32)[:, None, None]
    light = (photo / np.float32(255)) ** 2.2 * 2**stops
    harsh = _Before("lit 64 times as brightly above as below", as_type(light ** (1 / 2.2), "uint8"))
    yield _Act(harsh, "that light compressed for a screen", partial(lg.tone_map, light))
    yield _Act(plain, "more detail, without halos", partial(lg.local_laplacian, photo, 0.5))

    noisy = _Before("with noise added", _with_noise(photo))
    yield _Act(noisy, "the noise measured and removed", partial(lg.denoise, noisy.pixels))
    by_colour = partial(lg.color_bilateral, noisy.pixels, 1.5, 2 * _NOISE)
    yield _Act(noisy, "each pixel averaged with those of like colour", by_colour)

    lines = _Before("only every eighth row of the colours", np.zeros_like(photo))
    lines.pixels[::_SHRINK] = photo[::_SHRINK]
    filling = partial(lg.fill_holes, lines.pixels, photo)
    yield _Act(lines, "the gaps filled along the photograph's edges", filling)
    small = _shrink(photo)
    mask = (small[..., 2] > _PALE).astype(np.uint8) * 255  # The dandelions and the sky.
    blocks = mask.repeat(_SHRINK, axis=0).repeat(_SHRINK, axis=1)
    coarse = _Before("a mask at an eighth of the size", preview(lg.Picture(pixels=blocks)))
    enlarging = partial(lg.joint_upsample, mask, photo)
    yield _Act(coarse, "enlarged along the photograph's edges", enlarging)
    learning = partial(lg.bgu_upsample, small, _evening(small), photo)
    yield _Act(plain, "an edit of a small copy, repeated at full size", learning)

    yield _Act(plain, "faint texture smoothed away", partial(lg.guided_filter, photo))
    yield _Act(plain, "regions smoothed up to their edges", partial(lg.global_smooth, photo))
    yield _Act(plain, "smoothed between edges of brightness", partial(lg.bilateral_filter, photo))
    yield _Act(plain, "the mean of 9×9 pixels, edges and all", partial(lg.box_blur, photo, 9))
    normalizing = partial(lg.normalize, photo, _IMAGENET_MEAN, _IMAGENET_STD)
    yield _Act(plain, "a network's input, with zero as grey", normalizing, _two_sigmas)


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
