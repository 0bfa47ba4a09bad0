"""Running an edit over files, and writing what it gives."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import lumagrid as lg
from lumagrid._cli import streams
from lumagrid._cli.batch import for_each_picture
from lumagrid._cli.messages import about, say
from lumagrid._cli.options import Decorator, image_files, options_of
from lumagrid._cli.plan import Job, find_images, plan_jobs, require_absent
from lumagrid._editing import layers, light, showing, volumes
from lumagrid._editing.layers import Edit
from lumagrid._files import reading, writing
from lumagrid._files.formats import Format, format_named, format_of, has_image_suffix


class Files(NamedTuple):
    """The options that are about files, which all filters share."""

    inputs: Sequence[Path]
    output: str
    overwrite: bool
    recursive: bool
    suffix: str | None
    quality: int | None
    compare: bool


def edits_files(function: Callable[..., Any], **helps: str) -> Decorator:
    """Give a command its files and a function's options. Its body turns those into an `Edit`."""

    def decorate(make_edit: Callable[..., Edit]) -> Any:
        @wraps(make_edit)
        def callback(**options: Any) -> int:
            files = Files(**{name: options.pop(name) for name in Files._fields})
            return _run(make_edit(**options), files, options["backend"])

        return image_files(options_of(function, **helps)(callback))

    return decorate


def _run(edit: Edit, files: Files, backend: str) -> int:
    """Edit each file, and return the exit status."""
    sources = find_images(files.inputs, files.recursive, Path(files.output))
    usual_suffix = _display_suffix if edit.ends_linear_light else lambda source: source.suffix
    one_file = [each.path for each in sources] == list(files.inputs) and len(sources) == 1
    jobs = plan_jobs(sources, one_file, files.output, files.suffix, files.compare, usual_suffix)
    kinds: dict[Job, Format] = {}  # That of standard output is known only once there is input.

    def read(index: int) -> lg.Picture:
        job = jobs[index]
        for path in () if files.overwrite else job.outputs:
            require_absent(path)
        source = streams.opened(job.source)
        if job.result is streams.STDOUT:
            kinds[job] = format_named(files.suffix) if files.suffix else streams.format_in(source)
        elif has_image_suffix(job.result):
            kinds[job] = format_of(job.result)
        return reading.read_for(kinds.get(job), source)

    def finish(index: int, picture: lg.Picture, read_ahead: Callable[[], None]) -> None:
        _finish(jobs[index], kinds[jobs[index]], edit, picture, files.quality, read_ahead)

    failures = for_each_picture([job.source for job in jobs], read, finish, backend)
    if files.quality and kinds and not any(kind.takes_quality for kind in kinds.values()):
        say("note", "--quality has no effect, because every result is in a lossless format")
    return min(failures, 1)


def _display_suffix(source: Path) -> str:
    return ".png" if has_image_suffix(source) and format_of(source).linear else source.suffix


def _finish(
    job: Job,
    kind: Format,
    edit: Edit,
    before: lg.Picture,
    quality: int | None,
    read_ahead: Callable[[], None],
) -> None:
    if job.replaces_source:
        if edit.changes_nothing:  # Encoding it again could only make it worse.
            return
        writing.require_whole(job.result, before._storage.losses)
    if layers.meanings(before).bands and not edit.reaches_bands:
        say("warning", f"{job.source}: its further bands were left as they are")
    left = showing.preview(before) if job.comparison else None  # Edits may reuse the pixels.
    values = showing.grey_values(before) if job.comparison and edit.is_for_maps else None
    with about(job.source):
        if edit.for_volumes:
            after = volumes.apply(edit.for_volumes, before, kind)
        else:
            after = layers.apply(edit, before, kind)
    read_ahead()
    stored = _encoded_for(job.result, kind, after)
    quality = quality if kind.takes_quality else None
    job.result.parent.mkdir(parents=True, exist_ok=True)
    if job.result is streams.STDOUT:
        options: Any = {"quality": quality, "channel_axis": -1, "format": kind.suffixes[0]}
        lg.write(sys.stdout.buffer, stored.pixels, like=stored, **options)
        sys.stdout.buffer.flush()
    elif job.replaces_source:
        writing.store(job.result, stored.pixels, stored, quality, -1, only_whole=True)
    else:
        lg.write(job.result, stored.pixels, like=stored, quality=quality, channel_axis=-1)
    if job.comparison and left is not None:
        if values is None:
            sheet = showing.side_by_side(left, after)
        else:
            sheet = showing.maps_side_by_side(values, after)
        lg.write(job.comparison, sheet.pixels, like=sheet)


def _encoded_for(path: Path, kind: Format, picture: lg.Picture) -> lg.Picture:
    """A picture on the tone curve that readers of this file's format will assume."""
    if kind.linear and light.is_display_encoded(picture):
        return layers.converted(picture, light.as_light)
    if light.is_hdr(picture) and not kind.holds_floats:
        say("warning", f"{path}: linear light was encoded as sRGB: tonemap keeps the highlights")
        return layers.converted(picture, light.as_displayed)
    return picture
