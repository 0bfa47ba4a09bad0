"""OpenImageIO's bindings take only files that have a name in UTF-8. This gives them one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import OpenImageIO as oiio

from lumagrid._files.metadata import text


@contextmanager
def opened(file: IO[bytes], suffix: str) -> Iterator[Any]:
    """A file on the disk is read where it is, and anything else from a temporary copy."""
    with ExitStack() as stack:
        name = getattr(file, "name", None)
        if not (name and text.is_unicode(name)):
            name = f"{stack.enter_context(tempfile.TemporaryDirectory())}/image{suffix}"
            file.seek(0)
            with open(name, "wb") as copy:
                shutil.copyfileobj(file, copy)
        source = oiio.ImageInput.open(name)
        if source is None:
            raise ValueError(oiio.geterror())
        stack.callback(source.close)
        yield source


def pixels_of(source: Any, part: int, channels: range, dtype: Any) -> np.ndarray:
    pixels = source.read_image(part, 0, channels.start, channels.stop, dtype)
    if pixels is None or source.has_error:
        raise ValueError(source.geterror())
    return pixels


@contextmanager
def saved(pixels: np.ndarray, spec: Any, suffix: str) -> Iterator[IO[bytes]]:
    """A temporary file of the pixels, open for reading."""
    # The bindings refuse a type that spells out its byte order, even the native one.
    plain = np.require(pixels, requirements=["C", "A"]).view(pixels.dtype.name)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"image{suffix}")
        output = oiio.ImageOutput.create(str(path))
        try:
            written = output.open(str(path), spec) and output.write_image(plain)
        finally:
            closed = output.close()
        if output.has_error or not (written and closed):
            raise OSError(output.geterror().strip().partition("\n")[0] or "no reason given")
        # OpenImageIO overlooks a disk that fills up in its last block, so try for one more byte.
        with open(path, "r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.write(b"\0")
            file.truncate(size)
        with open(path, "rb") as result:
            yield result
