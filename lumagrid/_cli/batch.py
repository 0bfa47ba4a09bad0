"""Working through many files: reading ahead, showing progress, and going on past bad ones."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from importlib import import_module
from pathlib import Path

import click

import lumagrid as lg
from lumagrid._cli import messages


def for_each_picture(
    sources: Sequence[Path],
    read: Callable[[int], lg.Picture],
    use: Callable[[int, lg.Picture, Callable[[], None]], None],
    backend: str,
) -> int:
    """Call `use(index, read(index), read_ahead)` for each file, and return how many failed.

    `use` calls `read_ahead` when it is about to write, and the next file is then read on another
    thread. Any earlier, reading would compete with the filter, which has every core. Writing stays
    on this thread, so Ctrl-C always lands where the half-written file can be tidied up.
    While the first file is read, the other thread imports Numba.
    """
    failures = 0
    hidden = len(sources) < 2 or not sys.stderr.isatty()
    progress = click.progressbar(sources, show_pos=True, file=sys.stderr, hidden=hidden)
    upcoming: dict[int, Future[lg.Picture]] = {}

    def read_ahead(index: int) -> None:
        if index < len(sources):
            upcoming[index] = reader.submit(read, index)

    def take(index: int) -> lg.Picture:
        picture = upcoming.pop(index).result() if index in upcoming else read(index)
        wait(importing)  # Two threads must not import parts of Numba at once.
        return picture

    with ThreadPoolExecutor(1) as reader, progress:
        importing = [] if backend == "reference" else [reader.submit(import_module, "numba")]
        for index, source in enumerate(progress):
            try:
                use(index, take(index), partial(read_ahead, index + 1))
            except messages.FATAL_FAULTS:
                raise
            except Exception as error:  # Whatever one file causes, the next may be sound.
                failures += 1
                text = messages.explain(error)
                messages.say("error", text if str(source) in text else f"{source}: {text}")
    if failures and len(sources) > 1:
        messages.say("error", f"{failures} of {len(sources)} files failed")
    return failures
