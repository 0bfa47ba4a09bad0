"""Text in metadata. Older software writes local encodings, which must go back byte for byte."""

from typing import Any


def decode(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def is_unicode(text: str) -> bool:
    """False if the text holds bytes of an unknown encoding."""
    return not any("\udc80" <= letter <= "\udcff" for letter in set(text))


def is_scalar(value: Any) -> bool:
    """Whether `str` gives a value's text."""
    return isinstance(value, str | int | float)
