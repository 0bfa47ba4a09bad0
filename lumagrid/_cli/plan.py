"""Which files a command reads, and where each result goes."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from lumagrid._cli.messages import say
from lumagrid._files.formats import SUFFIX_NAMES, format_of, has_image_suffix

_NAMES_SHOWN = 3


class Job(NamedTuple):
    source: Path
    result: Path
    comparison: Path | None

    @property
    def outputs(self) -> list[Path]:
        return [self.result] + ([self.comparison] if self.comparison else [])


def find_images(inputs: Sequence[Path]) -> list[Path]:
    """The named files, and the images directly inside the named folders."""
    images = [image for each in inputs for image in (_list(each) if each.is_dir() else [each])]
    if not images:
        raise click.UsageError(f"no {SUFFIX_NAMES} files in {', '.join(map(str, inputs))}")
    return images


def _list(folder: Path) -> list[Path]:
    images, skipped = [], []
    for entry in sorted(folder.glob("[!.]*")):
        if has_image_suffix(entry) and not entry.is_dir():
            images.append(entry)
        else:
            skipped.append(entry.name)
    if skipped:
        names = ", ".join(skipped[:_NAMES_SHOWN]) + ", ..." * (len(skipped) > _NAMES_SHOWN)
        say("note", f"{folder}: skipped {len(skipped)} subfolders or unsupported files: {names}")
    return images


def plan_jobs(
    inputs: Sequence[Path],
    output: str,
    suffix: str | None,
    compare: bool,
    usual_suffix: Callable[[Path], str],
) -> list[Job]:
    """A job for each image, such that no two write to one file."""
    sources = find_images(inputs)
    if _names_folder(output, one_file=sources == list(inputs) and len(sources) == 1):
        names = (each.stem + (f".{suffix}" if suffix else usual_suffix(each)) for each in sources)
        results = [Path(output, name) for name in names]
    elif suffix and format_of(f"name.{suffix}") is not format_of(output):
        raise click.UsageError(f"--format {suffix} contradicts {output}: leave it out")
    else:
        results = [Path(output)]
    jobs = [
        Job(source, result, result.with_name(f"{result.stem}-compare.jpg") if compare else None)
        for source, result in zip(sources, results, strict=True)
    ]
    _refuse_collisions(jobs)
    return jobs


def _names_folder(output: str, one_file: bool) -> bool:
    if not output:
        raise click.UsageError("the output is empty: name a file or a folder")
    if output.endswith(("/", os.sep)) or os.path.isdir(output):
        return True
    if has_image_suffix(output) or os.path.exists(output):
        if not one_file:
            raise click.UsageError(f"{output} is one file: name a folder for several inputs")
    elif not (one_file and Path(output).suffix):
        return True
    if not has_image_suffix(output):
        raise click.UsageError(f"{output} must end in {SUFFIX_NAMES}, or in / for a new folder")
    return False


def _identity(path: Path) -> str:
    """Equal for names that are one file on any common file system, or would be if copied there."""
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()


def _refuse_collisions(jobs: list[Job]) -> None:
    readers = {_identity(job.source): job for job in jobs}
    writers: dict[str, Job] = {}
    for job in jobs:
        for output in job.outputs:
            identity = _identity(output)
            if (other := writers.setdefault(identity, job)) is not job:
                raise click.UsageError(
                    f"{other.source} and {job.source} would both be written to {output}: "
                    "rename one, or run them into separate folders"
                )
            if identity in readers and identity != _identity(job.source):
                raise click.UsageError(
                    f"the result of {job.source} would replace the input {output}: "
                    "name another folder"
                )


def require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(f"{path} exists: pass --overwrite to replace it")
