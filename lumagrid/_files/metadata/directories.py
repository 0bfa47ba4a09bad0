"""TIFF directories, which are also what an Exif block is made of."""

import math
import struct
from collections.abc import Iterable, Mapping
from typing import IO, Any, NamedTuple

from lumagrid._files.picture import Tag
from lumagrid._loading import load

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED = 1, 2, 3, 4, 5, 7
SIGNED_LONG, SIGNED_RATIONAL, DOUBLE, LONG8 = 9, 10, 12, 16
# The letters of `struct` for the types that hold numbers. A rational is two numbers.
_LETTERS = {3: "H", 4: "I", 5: "I", 6: "b", 8: "h", 9: "i", 10: "i", 11: "f", 12: "d", 16: "Q"}
_LARGEST_TERM = 2**31 - 1
_NO_GROUP = 0xFFFF  # Pillow knows no tag of this group, so it leaves the values as they are.


class Layout(NamedTuple):
    byte_order: str = "<"
    big: bool = False  # BigTIFF has offsets of 8 bytes.

    @property
    def mark(self) -> bytes:
        return b"II" if self.byte_order == "<" else b"MM"

    def pointer(self, code: int, offset: int) -> Tag:
        return Tag(code, LONG8 if self.big else LONG, (offset,))


def read(file: IO[bytes], offset: int, layout: Layout) -> tuple[dict[int, Tag], bool]:
    """The directory at an offset, with rationals as floats, and whether it was whole."""
    header = (b"II+\0" if layout.big else b"II*\0").ljust(16 if layout.big else 8, b"\0")
    parser = load("PIL.TiffImagePlugin").ImageFileDirectory_v2(header, layout.mark, _NO_GROUP)
    file.seek(offset)
    parser.next = None  # Pillow only warns of damage, but then does not get as far as this.
    parser.load(file)
    tags = {code: _as_tag(code, parser.tagtype[code], parser[code]) for code in sorted(parser)}
    return tags, parser.next is not None


def _as_tag(code: int, kind: int, value: Any) -> Tag:
    if isinstance(value, str):
        return Tag(code, kind, value.encode("latin-1") + b"\0")
    if isinstance(value, bytes):
        return Tag(code, kind, value)
    values = value if isinstance(value, tuple) else (value,)
    if kind in (RATIONAL, SIGNED_RATIONAL):
        values = tuple(map(float, values))
    return Tag(code, kind, values)


def content(tag: Tag, byte_order: str) -> bytes:
    """A tag's values as the file holds them. Raises `struct.error` if they do not suit its type."""
    if isinstance(tag.values, bytes):
        return tag.values
    numbers = terms(tag)
    return struct.pack(f"{byte_order}{len(numbers)}{_LETTERS.get(tag.type, '!')}", *numbers)


def terms(tag: Tag) -> Any:
    """A tag's values, with each rational as its numerator and its denominator."""
    if tag.type in (RATIONAL, SIGNED_RATIONAL):
        return tuple(term for value in tag.values for term in fraction(value))
    return tag.values


def fraction(value: float) -> tuple[int, int]:
    if not math.isfinite(value):
        return 0, 0  # Exif's way to say that a value is unknown.
    largest = max(_LARGEST_TERM // max(math.ceil(abs(value)), 1), 1)
    return load("fractions").Fraction(value).limit_denominator(largest).as_integer_ratio()


def write(
    tags: Iterable[Tag], offset: int, layout: Layout, placed: Mapping[int, int] = {}
) -> bytes:
    """A directory that will lie at `offset`, followed by its longer values.

    `placed` gives, by code, the offsets of values that the caller writes elsewhere.
    """
    tags = sorted(tags, key=lambda tag: tag.code)
    order, word, word_bytes = layout.byte_order, *(("Q", 8) if layout.big else ("I", 4))
    entry = struct.Struct(f"{order}HH{word}{word_bytes}s")
    table = struct.pack(order + ("Q" if layout.big else "H"), len(tags))
    heap, heap_offset = b"", offset + len(table) + len(tags) * entry.size + word_bytes
    for tag in tags:
        field = values = content(tag, order)
        if len(values) > word_bytes:
            field = struct.pack(order + word, placed.get(tag.code, heap_offset + len(heap)))
            heap += b"" if tag.code in placed else even(values)
        table += entry.pack(tag.code, tag.type, len(tag.values), field)
    return table + bytes(word_bytes) + heap


def even(data: bytes) -> bytes:
    return data + bytes(len(data) % 2)
