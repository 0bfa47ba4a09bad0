"""TIFF directories, which are also what an Exif block is made of."""

import math
import os
import struct
from collections.abc import Iterable, Mapping
from typing import IO, Any, NamedTuple

from lumagrid._files.picture import Tag
from lumagrid._loading import load

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED = 1, 2, 3, 4, 5, 7
SIGNED_LONG, SIGNED_RATIONAL, DOUBLE, POINTER, LONG8 = 9, 10, 12, 13, 16
# The letters of `struct` for the types that hold numbers. A rational is two numbers.
_LETTERS = dict(zip((3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 16, 17), "HIIbhiifdIQq", strict=True))
_UTF8 = 129  # Exif 3.0 has this type for what everyone had been storing as ASCII.
_MAX_ENTRIES = 4096


class Layout(NamedTuple):
    byte_order: str = "<"
    big: bool = False  # BigTIFF has offsets of 8 bytes.

    def pointer(self, code: int, offset: int) -> Tag:
        return Tag(code, LONG8 if self.big else LONG, (offset,))


class Directory(NamedTuple):
    tags: list[Tag]  # With rationals as floats.
    spans: list[range]  # The bytes that hold each tag's values, and last those of the table.
    whole: bool
    following: int  # The offset of the next directory, or 0.


def read(file: IO[bytes], offset: int, layout: Layout) -> Directory:
    """The directory at an offset. Pillow's reader would pass over some entries without a word."""
    order, word, word_bytes = layout.byte_order, *(("Q", 8) if layout.big else ("I", 4))
    counter = struct.Struct(order + ("Q" if layout.big else "H"))
    entry = struct.Struct(f"{order}HH{word}{word}")
    size = file.seek(0, os.SEEK_END)
    room = 2 * size  # Entries could all name the same long value.
    file.seek(offset)
    (count,) = counter.unpack(file.read(counter.size))
    table = file.read(min(count, _MAX_ENTRIES) * entry.size)
    pointer = file.read(word_bytes).ljust(word_bytes, b"\0")
    tags, spans, whole = [], [], len(table) == count * entry.size
    for at in range(0, len(table) - entry.size + 1, entry.size):
        code, kind, items, start = entry.unpack_from(table, at)
        kind, letter = ASCII if kind == _UTF8 else kind, _LETTERS.get(kind, "s")
        items *= 2 if kind in (RATIONAL, SIGNED_RATIONAL) else 1
        length = items * struct.calcsize(order + letter)
        if length <= word_bytes:
            start = offset + counter.size + at + entry.size - word_bytes
        if kind not in (BYTE, ASCII, UNDEFINED, *_LETTERS) or length > min(size - start, room):
            whole = whole and not items
        elif items:
            room -= length
            file.seek(start)
            values = struct.unpack(f"{order}{items}{letter}", file.read(length))
            tags.append(_as_tag(code, kind, values))
            spans.append(range(start, start + length))
    spans.append(range(offset, offset + counter.size + len(table) + word_bytes))
    return Directory(tags, spans, whole, *struct.unpack(order + word, pointer))


def _as_tag(code: int, kind: int, values: tuple[Any, ...]) -> Tag:
    if kind in (RATIONAL, SIGNED_RATIONAL):
        pairs = zip(values[::2], values[1::2], strict=True)
        values = tuple(above / below if below else math.nan for above, below in pairs)
    return Tag(code, kind, values if kind in _LETTERS else values[0])


def content(tag: Tag, byte_order: str) -> bytes:
    """A tag's values as the file holds them. Raises `struct.error` if they do not suit its type."""
    if isinstance(tag.values, bytes):
        return tag.values
    numbers = terms(tag)
    return struct.pack(f"{byte_order}{len(numbers)}{_LETTERS.get(tag.type, '!')}", *numbers)


def terms(tag: Tag) -> Any:
    """A tag's values, with each rational as its numerator and its denominator."""
    if tag.type in (RATIONAL, SIGNED_RATIONAL):
        limit = 2**32 - 1 if tag.type == RATIONAL else 2**31 - 1
        return tuple(term for value in tag.values for term in fraction(value, limit))
    return tag.values


def fraction(value: float, limit: int) -> tuple[int, int]:
    if not math.isfinite(value):
        return 0, 0  # Exif's way to say that a value is unknown.
    largest = max(limit // max(math.ceil(abs(value)), 1), 1)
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
    heap, heap_offset = bytearray(), offset + len(table) + len(tags) * entry.size + word_bytes
    for tag in tags:
        field = values = content(tag, order)
        if len(values) > word_bytes:
            field = struct.pack(order + word, placed.get(tag.code, heap_offset + len(heap)))
            heap += b"" if tag.code in placed else even(values)
        table += entry.pack(tag.code, tag.type, len(tag.values), field)
    return table + bytes(word_bytes) + heap


def even(data: bytes) -> bytes:
    return data + bytes(len(data) % 2)
