"""Running an edit over files, and writing what it gives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lumagrid as lg
from lumagrid._cli import layers, light
from lumagrid._cli.batch import for_each_picture
from lumagrid._cli.layers import Edit
from lumagrid._cli.messages import say
from lumagrid._cli.plan import Job, find_images, plan_jobs, require_absent
from lumagrid._files import reading, writing
from lumagrid._files.formats import TIFF, format_of, has_image_suffix
from lumagrid._files.pixels import as_rgb, as_type, join

_GAP = 100  # The white strip between before and after is this many times narrower than they are.


class Files(NamedTuple):
    """The options that are about files, which all filters share."""

    inputs: Sequence[Path]
    output: str
    overwrite: bool
    recursive: bool
    suffix: str | None
    quality: int | None
    compare: bool


def run(
    edit: Edit, files: Files, usual_suffix: Callable[[Path], str] = lambda source: source.suffix
) -> int:
    """Edit each file, and return the exit status."""
    sources = find_images(files.inputs, files.recursive, Path(files.output))
    one_file = [each.path for each in sources] == list(files.inputs) and len(sources) == 1
    jobs = plan_jobs(sources, one_file, files.output, files.suffix, files.compare, usual_suffix)
    if files.quality and not any(_takes_quality(job.result) for job in jobs):
        say("note", "--quality has no effect, because every result is in a lossless format")

    def read(index: int) -> lg.Picture:
        job = jobs[index]
        for path in () if files.overwrite else job.outputs:
            require_absent(path)
        holds_pages = has_image_suffix(job.result) and format_of(job.result) is TIFF
        return reading.read_stack(job.source) if holds_pages else lg.read(job.source)

    def finish(index: int, picture: lg.Picture, read_ahead: Callable[[], None]) -> None:
        _finish(jobs[index], edit, picture, files.quality, read_ahead)

    return min(for_each_picture([job.source for job in jobs], read, finish), 1)


def _takes_quality(path: Path) -> bool:
    return has_image_suffix(path) and format_of(path).takes_quality


def _finish(
    job: Job, edit: Edit, before: lg.Picture, quality: int | None, read_ahead: Callable[[], None]
) -> None:
    if job.replaces_source:
        writing.require_whole(job.result, before._storage.losses)
    if layers.meanings(before).bands and not edit.reaches_bands:
        say("warning", f"{job.source}: its further bands were left as they are")
    original = layers.copy_of_first_page(before) if job.comparison else before
    after = layers.apply(edit, before, format_of(job.result))
    read_ahead()
    stored = _encoded_for(job.result, after)
    quality = quality if _takes_quality(job.result) else None
    job.result.parent.mkdir(parents=True, exist_ok=True)
    if job.replaces_source:
        writing.store(job.result, stored.pixels, stored, quality, -1, only_whole=True)
    else:
        lg.write(job.result, stored.pixels, like=stored, quality=quality, channel_axis=-1)
    if job.comparison:
        write_comparison(job.comparison, original, after)


def _encoded_for(path: Path, picture: lg.Picture) -> lg.Picture:
    """A picture on the tone curve that readers of this file's format will assume."""
    kind = format_of(path)
    if kind.linear and light.is_display_encoded(picture):
        convert = light.as_light
    elif light.is_hdr(picture) and not kind.holds_floats:
        say("warning", f"{path}: linear light was encoded as sRGB: tonemap keeps the highlights")
        convert = light.as_displayed
    else:
        return picture
    colours = layers.meanings(picture).colours
    converted = convert(replace(picture, pixels=picture.pixels[..., :colours]))
    return replace(converted, pixels=join(converted.pixels, picture.pixels[..., colours:]))


def write_comparison(path: Path, before: lg.Picture, after: lg.Picture) -> None:
    """Write the first pages of two pictures side by side, in the colours of the second."""
    left, right = _preview(before), _preview(after)
    height, width = max(len(left), len(right)), left.shape[1] + right.shape[1]
    sheet = np.full((height, width + 1 + left.shape[1] // _GAP, 3), 255, np.uint8)
    sheet[: len(left), : left.shape[1]] = left
    sheet[: len(right), -right.shape[1] :] = right
    keeps_profile = not after.linear and layers.meanings(after).colours == 3
    like = lg.Picture(pixels=sheet, icc_profile=after.icc_profile if keeps_profile else None)
    lg.write(path, sheet, like=like)


def _preview(picture: lg.Picture) -> np.ndarray:
    """As a viewer would show it on white."""
    colours, alpha = layers.shown(picture)
    pixels = (light.as_displayed(colours) if picture.linear else colours).pixels
    if alpha.size:
        pixels = 1 + as_type(alpha, "float32") * (np.minimum(as_type(pixels, "float32"), 1) - 1)
    return as_rgb(as_type(pixels, "uint8"))
