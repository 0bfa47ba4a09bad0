"""Working through many files: reading ahead, showing progress, and going on past bad ones."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import click

import lumagrid as lg
from lumagrid._cli import messages


def for_each_picture(
    sources: Sequence[Path],
    read: Callable[[int], lg.Picture],
    use: Callable[[int, lg.Picture], None],
) -> int:
    """Call `use(index, read(index))` for each file, and return how many failed.

    Only reading is on another thread, so Ctrl-C always lands in the one that writes, which then
    tidies up.
    """
    failures = 0
    hidden = len(sources) < 2 or not sys.stderr.isatty()
    progress = click.progressbar(sources, show_pos=True, file=sys.stderr, hidden=hidden)
    with ThreadPoolExecutor(1) as reader, progress:
        upcoming: Future[lg.Picture] = reader.submit(read, 0)
        for index, source in enumerate(progress):
            current = upcoming
            if index + 1 < len(sources):
                upcoming = reader.submit(read, index + 1)
            try:
                use(index, current.result())
            except messages.FATAL_FAULTS:
                raise
            except Exception as error:  # Whatever one file causes, the next may be sound.
                failures += 1
                text = messages.explain(error)
                messages.say("error", text if str(source) in text else f"{source}: {text}")
    if failures and len(sources) > 1:
        messages.say("error", f"{failures} of {len(sources)} files failed")
    return failures
