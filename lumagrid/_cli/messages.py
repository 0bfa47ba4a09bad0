"""Errors, warnings and notes, each as one line on standard error."""

import sys
from typing import Any

import click

# What one file can cause without harm to the next.
FILE_FAULTS = (OSError, ValueError, MemoryError)
_CLEAR_LINE = "\r\033[K"  # Takes the progress bar's place; it is drawn again below.


def say(kind: str, text: str) -> None:
    start = _CLEAR_LINE if sys.stderr.isatty() else ""
    click.echo(f"{start}{kind}: {' '.join(text.splitlines())}", err=True)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say("warning", str(message))


def explain(error: BaseException) -> str:
    """An error in the command's terms rather than Python's."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    text = str(error).replace(", as with np.nan_to_num", "")
    for name in ("value", "guide", "target"):
        text = text.replace(f"{name}_range=(low, high)", f"--{name}-range LOW HIGH")
    return text
