"""The header of an OpenEXR file, byte for byte. OpenImageIO drops or rounds many attributes."""

import os
import shutil
import struct
from typing import IO

import numpy as np

_FLAGS_END = 8
_LONG_NAMES, _SHORT_NAME = 0x400, 31  # A flag, and the length beyond which a name needs it.


def _word(file: IO[bytes]) -> bytes:
    return b"".join(iter(lambda: file.read(1).strip(b"\0"), b""))


def read(file: IO[bytes]) -> dict[str, bytes]:
    """The first part's attributes, each whole. The file is left at the table of its chunks."""
    file.seek(_FLAGS_END)
    attributes = {}
    while name := _word(file):
        start = b"\0".join([name, _word(file), file.read(4)])
        value = file.read(int.from_bytes(start[-4:], "little"))
        attributes[name.decode(errors="surrogateescape")] = start + value
    return attributes


def _chunk_offsets(file: IO[bytes]) -> np.ndarray:
    """The table ends where the first chunk in the file starts."""
    offsets: list[int] = []
    first = np.inf
    while file.tell() < first:
        offsets += struct.unpack("<Q", file.read(8))
        first = min(first, offsets[-1])
    return np.array(offsets, "<u8")


def trailer(file: IO[bytes], is_tiled: bool) -> bytes:
    """What follows the last chunk of a file of one part, whose header has just been read."""
    file.seek(int(_chunk_offsets(file).max()) + (16 if is_tiled else 4))  # Past its coordinates.
    file.seek(int.from_bytes(file.read(4), "little"), os.SEEK_CUR)
    return file.read()


def copy_with(attributes: dict[str, bytes], source: IO[bytes], file: IO[bytes]) -> None:
    """Copy a file of one part, and put in these attributes."""
    magic, flags = struct.unpack("<II", source.read(_FLAGS_END))
    attributes = read(source) | attributes
    words = (word for each in attributes.values() for word in each.split(b"\0", 2)[:2])
    flags |= _LONG_NAMES * (max(map(len, words)) > _SHORT_NAME)
    header = struct.pack("<II", magic, flags) + b"".join(attributes.values()) + b"\0"
    old_length = source.tell()
    file.write(header + (_chunk_offsets(source) - old_length + len(header)).astype("<u8").tobytes())
    shutil.copyfileobj(source, file)
