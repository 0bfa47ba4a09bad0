"""`-` as standard input or output, for one picture."""

import io
import sys
from pathlib import Path

import click

from lumagrid._files import formats

# These stand where a file's path would, and are told from files by their identity.
STDIN, STDOUT = Path("<stdin>"), Path("<stdout>")


def input_path(text: str) -> Path:
    return STDIN if text == "-" else Path(text)


def opened(source: Path) -> Path | io.BytesIO:
    """What `lg.read` takes."""
    if source is not STDIN:
        return source
    if not sys.stdin or sys.stdin.isatty():
        raise click.UsageError("- stands for a picture on standard input: pipe one in")
    file = io.BytesIO(sys.stdin.buffer.read())
    if not file.getbuffer().nbytes:
        raise ValueError(f"cannot read {STDIN}: it is empty")
    file.name = str(STDIN)
    return file


def format_in(source: Path | io.BytesIO) -> formats.Format:
    """A picture's format, before it is read. Any will do for what is no picture, as that fails."""
    if isinstance(source, Path):
        return formats.format_of(source, "read")
    return formats.recognise(source.getvalue()[: formats.SIGNATURE_BYTES]) or formats.TIFF
