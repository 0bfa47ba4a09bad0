"""IPTC's older, binary form of captions and credits, and the Photoshop resources around it."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from lumagrid._files.metadata import text
from lumagrid._files.metadata.directories import even

# The datasets of the application record. Their names get the prefix "IPTC:".
_DATASETS = {
    **{3: "ObjectTypeReference", 4: "ObjectAttributeReference", 5: "ObjectName", 7: "EditStatus"},
    **{10: "Urgency", 12: "SubjectReference", 15: "Category", 20: "SupplementalCategories"},
    **{22: "FixtureIdentifier", 25: "Keywords", 26: "ContentLocationCode"},
    **{27: "ContentLocationName", 30: "ReleaseDate", 35: "ReleaseTime", 37: "ExpirationDate"},
    **{38: "ExpirationTime", 40: "Instructions", 45: "ReferenceService", 47: "ReferenceDate"},
    **{50: "ReferenceNumber", 55: "DateCreated", 60: "TimeCreated", 62: "DigitalCreationDate"},
    **{63: "DigitalCreationTime", 65: "OriginatingProgram", 70: "ProgramVersion", 80: "Creator"},
    **{85: "AuthorsPosition", 90: "City", 92: "Sublocation", 95: "State", 100: "CountryCode"},
    **{101: "Country", 103: "TransmissionReference", 105: "Headline", 110: "Provider"},
    **{115: "Source", 116: "CopyrightNotice", 118: "Contact", 120: "Caption", 121: "LocalCaption"},
    **{122: "CaptionWriter", 184: "JobID", 185: "MasterDocumentID", 186: "ShortDocumentID"},
    **{187: "UniqueDocumentID", 188: "OwnerID"},
}
_NAMES = {number: f"IPTC:{_DATASETS.get(number, number)}" for number in range(1, 200)}
_NUMBERS = {name: number for number, name in _NAMES.items()}
_LISTS = (12, 20, 25, 26, 27, 80)
_DATASET = struct.Struct(">BBBH")  # A marker, the record, the dataset and the length.
_MARKER, _ENVELOPE, _APPLICATION, _LONGEST = 0x1C, 1, 2, 2**15 - 1
_ABOUT_THE_BLOCK = ((_ENVELOPE, 0), (_ENVELOPE, 90), (_APPLICATION, 0))
_IN_UTF8 = _DATASET.pack(_MARKER, _ENVELOPE, 90, 3) + b"\x1b%G"
_VERSION = _DATASET.pack(_MARKER, _APPLICATION, 0, 2) + b"\0\4"

_IPTC_RESOURCE = 1028
_THUMBNAILS = (1033, 1036)
_MAX_BYTES = 2**20


def _datasets(block: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each record, dataset and value. Whatever follows the last of them comes as record 0."""
    position = 0
    while position + _DATASET.size <= len(block):
        marker, record, number, length = _DATASET.unpack_from(block, position)
        if marker != _MARKER or length > _LONGEST:
            break
        position += _DATASET.size + length
        yield record, number, block[position - length : position]
    if block[position:].strip(b"\0"):
        yield 0, 0, block[position:]


def decode(block: bytes) -> dict[str, str]:
    if len(block) > _MAX_BYTES:
        raise OverflowError
    found: dict[str, list[str]] = {}
    for record, number, value in _datasets(block):
        if record == _APPLICATION and number in _NAMES:
            found.setdefault(_NAMES[number], []).append(text.decode(value))
    return {name: "; ".join(values) for name, values in found.items()}


def says_more(block: bytes, values: Mapping[str, Any]) -> bool:
    """Whether a block holds anything but these entries, its version and its character set."""
    return any(str(values.get(name)) != value for name, value in decode(block).items()) or any(
        (record, number) not in _ABOUT_THE_BLOCK
        and (record != _APPLICATION or number not in _NAMES)
        for record, number, _ in _datasets(block)
    )


def encode(values: Mapping[str, Any]) -> tuple[bytes, set[str]]:
    """The block for those entries that it can hold, and the names of those entries."""
    held = {
        name: str(value)
        for name, value in values.items()
        if name in _NUMBERS and text.is_scalar(value) and len(text.encode(str(value))) <= _LONGEST
    }
    if not held:
        return b"", set()
    block = (_IN_UTF8 if all(map(text.is_unicode, held.values())) else b"") + _VERSION
    for number, value in sorted((_NUMBERS[name], value) for name, value in held.items()):
        for item in map(text.encode, value.split("; ") if number in _LISTS else [value]):
            block += _DATASET.pack(_MARKER, _APPLICATION, number, len(item)) + item
    return block, set(held)


def split_resources(resources: bytes) -> tuple[list[bytes], bytes]:
    """The IPTC blocks, and the other resources that stay true after an edit, such as paths."""
    blocks, others, position = [], [], 0
    while resources.startswith(b"8BIM", position):
        code, name_bytes = struct.unpack_from(">HB", resources, position + 4)
        start = position + 6 + (name_bytes + 2) // 2 * 2 + 4
        end = start + int.from_bytes(resources[start - 4 : start])
        if code == _IPTC_RESOURCE:
            blocks.append(resources[start:end])
        elif code not in _THUMBNAILS:
            others.append(even(resources[position:end]))
        position = end + end % 2
    rest = resources[position:]
    return blocks, b"".join(others) + (rest if rest.strip(b"\0") else b"")


def as_resource(block: bytes) -> bytes:
    return block and even(struct.pack(">4sH2xI", b"8BIM", _IPTC_RESOURCE, len(block)) + block)
