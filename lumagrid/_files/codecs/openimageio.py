"""What the formats that OpenImageIO reads and writes have in common."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import OpenImageIO as oiio

from lumagrid._files.codecs import UnsupportedError

_TYPE_NAMES = {"float16": "half", "float32": "float"}


@contextmanager
def opened(name: str) -> Iterator[Any]:
    source = oiio.ImageInput.open(_native_name(name))
    if source is None:
        raise ValueError(oiio.geterror())
    try:
        yield source
    finally:
        source.close()


def pixels_of(source: Any, part: int, channels: range, dtype: Any) -> np.ndarray:
    pixels = source.read_image(part, 0, channels.start, channels.stop, dtype)
    if pixels is None or source.has_error:
        raise ValueError(source.geterror())
    return pixels


def header_for(pixels: np.ndarray) -> Any:
    height, width, channels = pixels.shape
    return oiio.ImageSpec(width, height, channels, _TYPE_NAMES[pixels.dtype.name])


def save(path: Path, pixels: np.ndarray, spec: Any, plugin: str) -> None:
    # The bindings refuse a type that spells out its byte order, even the native one.
    plain = np.require(pixels, requirements=["C", "A"]).view(pixels.dtype.name)
    output = oiio.ImageOutput.create(plugin)
    try:
        written = output.open(_native_name(path), spec) and output.write_image(plain)
    finally:
        closed = output.close()
    if output.has_error or not (written and closed):
        raise OSError(output.geterror().strip().partition("\n")[0] or "no reason given")
    # OpenImageIO overlooks a disk that fills up during its last block, so try for one more byte.
    with open(path, "r+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b"\0")
        file.truncate(size)


def _native_name(path: str | Path) -> str:
    try:
        return os.fspath(path).encode().decode()
    except UnicodeError:
        raise UnsupportedError("this format needs a path that is valid UTF-8: rename it") from None
