"""Errors, warnings and notes, each as one line on standard error."""

import codecs
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import click

import lumagrid as lg

# The errors whose messages are written for users.
EXPECTED_FAULTS = (OSError, ValueError, MemoryError, lg.BackendUnavailableError)
# What would go wrong again with every further file.
FATAL_FAULTS = (lg.BackendUnavailableError, click.ClickException)
_PLAIN_SIGNS = {"×": "x", "–": "-", "−": "-"}
_CLEAR_LINE = "\r\033[K"  # Takes the progress bar's place; it is drawn again below.
_subject = ContextVar("subject", default="")


def print_in_any_encoding() -> None:
    """Have the standard streams spell out what they cannot encode, as cp1251 cannot a "×"."""
    codecs.register_error("lumagrid", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="lumagrid")


def _spell_out(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    letter = error.object[error.start]
    if "\udc80" <= letter <= "\udcff":  # A byte of a file's name, which goes back as it came.
        return letter.encode(errors="surrogateescape"), error.start + 1
    return _PLAIN_SIGNS.get(letter, ascii(letter)[1:-1]), error.start + 1


def examples(*lines: str) -> str:
    """The end of a command's help. A backspace has Click keep the lines as they are."""
    return "\n  lumagrid ".join(["\b\nExamples:", *lines])


def say(kind: str, text: str) -> None:
    start = _CLEAR_LINE if sys.stderr.isatty() else ""
    click.echo(f"{start}{kind}: {' '.join(text.splitlines())}", err=True)


@contextmanager
def about(file: object) -> Iterator[None]:
    """Name a file in the warnings of operators, which see only its pixels."""
    token = _subject.set(f"{file}: ")
    try:
        yield
    finally:
        _subject.reset(token)


def warning_printer() -> Callable[..., None]:
    """Says each warning once, though an operator may repeat it for every page and every file."""
    said: set[str] = set()

    def show(message: Warning, *_: object, **__: object) -> None:
        text = _with_flags(str(message))
        if said.isdisjoint([text, named := _subject.get() + text]):
            said.add(named)
            say("warning", named)

    return show


def explain(error: BaseException) -> str:
    """An error in the command's terms rather than Python's."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if not isinstance(error, EXPECTED_FAULTS):
        return f"it caused an unexpected {error!r}"
    return _with_flags(str(error).replace(", as with np.nan_to_num", ""))


def _with_flags(text: str) -> str:
    for name in ("value", "guide", "target"):
        text = text.replace(f"{name}_range=(low, high)", f"--{name}-range LOW HIGH")
    return text
