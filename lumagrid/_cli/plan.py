"""Which files a command reads, and where each result goes."""

import os
import sys
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from lumagrid._cli.messages import say
from lumagrid._cli.streams import STDIN, STDOUT
from lumagrid._files.formats import SUFFIX_NAMES, format_of, has_image_suffix

_NAMES_SHOWN = 3


class Source(NamedTuple):
    path: Path
    subfolder: Path = Path()  # Its place below the folder that was named.


class Job(NamedTuple):
    source: Path
    result: Path
    comparison: Path | None

    @property
    def outputs(self) -> list[Path]:
        return [self.result] + ([self.comparison] if self.comparison else [])

    @property
    def replaces_source(self) -> bool:
        source = 0 if self.source is STDIN else self.source  # A shell may have opened the file.
        return self.result.exists() and os.path.samestat(self.result.stat(), os.stat(source))


def find_images(inputs: Sequence[Path], recursive: bool, output: Path) -> list[Source]:
    """The named files, and the images in the named folders."""
    images: list[Source] = []
    for each in inputs:
        images += _list(each, recursive, output) if each.is_dir() else [Source(each)]
    if not images:
        raise click.UsageError(f"no {SUFFIX_NAMES} files in {', '.join(map(str, inputs))}")
    return images


def _list(folder: Path, recursive: bool, output: Path) -> list[Source]:
    images, skipped = [], []
    waiting = [Path()]
    while waiting:
        subfolder, deeper = waiting.pop(), []
        try:
            entries = sorted((folder / subfolder).iterdir())
        except OSError:  # It will fail again when it is read, and be reported as any bad file is.
            images.append(Source(folder / subfolder, subfolder.parent))
            continue
        for entry in (each for each in entries if not each.name.startswith(".")):
            # Opening a named pipe would wait for ever. A broken link is reported when it is read.
            if has_image_suffix(entry) and (os.path.isfile(entry) or not os.path.exists(entry)):
                images.append(Source(entry, subfolder))
            elif not (recursive and entry.is_dir()) or entry.is_symlink():  # A link may be a loop.
                skipped.append(str(subfolder / entry.name))
            elif _identity(entry) != _identity(output):  # That holds an earlier run's results.
                deeper.append(subfolder / entry.name)
        waiting += reversed(deeper)
    if skipped:
        more = len(skipped) - _NAMES_SHOWN
        names = ", ".join(skipped[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
        folders = "links to folders" if recursive else "subfolders (see --recursive)"
        say("note", f"{folder}: {folders} and unsupported files are skipped: {names}")
    return images


def plan_jobs(
    sources: list[Source],
    one_file: bool,
    output: str,
    suffix: str | None,
    compare: bool,
    usual_suffix: Callable[[Path], str],
) -> list[Job]:
    """A job for each image, such that no two write to one file."""
    if output == "-":
        if compare or not one_file:
            raise click.UsageError("standard output takes one picture: name a file or a folder")
        if sys.stdout.isatty():
            raise click.UsageError("a picture is never written to a terminal: redirect it with >")
        results = [STDOUT]
    elif _names_folder(output, one_file):
        if any(path is STDIN for path, _ in sources):
            raise click.UsageError("standard input has no name: give it alone, and name a file")
        results = [
            Path(output, subfolder, path.stem + (f".{suffix}" if suffix else usual_suffix(path)))
            for path, subfolder in sources
        ]
    elif suffix and format_of(f"name.{suffix}") is not format_of(output):
        raise click.UsageError(f"--format {suffix} contradicts {output}: leave it out")
    else:
        results = [Path(output)]
    jobs = [
        Job(source, result, result.with_name(f"{result.stem}-compare.jpg") if compare else None)
        for (source, _), result in zip(sources, results, strict=True)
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
            if identity in readers and (readers[identity] is not job or output is not job.result):
                raise click.UsageError(
                    f"the result of {job.source} would replace the input {output}: "
                    "name another folder"
                )


def require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(f"{path} exists: pass --overwrite to replace it")
