"""Canon's maker notes, the only ones whose entries have names."""

from contextlib import suppress
from typing import IO

from lumagrid._files.metadata.gathering import Gathered
from lumagrid._loading import load

PREFIX = "Canon:"


def add_entries(file: IO[bytes], suffix: str, found: Gathered) -> None:
    """Have OpenImageIO name them. They are only for reading: the notes are written as they were."""
    if not (found.private.maker_note and found.values.get("Make") == "Canon"):
        return
    opened = load("lumagrid._files.codecs.openimageio").opened
    with suppress(ValueError, OSError), opened(file, suffix) as source:
        items = source.spec().extra_attribs
        found.add({item.name: item.value for item in items if item.name.startswith(PREFIX)})
        source.geterror()  # It would print an error that nobody has fetched.
