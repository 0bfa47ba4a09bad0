"""Exif tags, and the tags of a TIFF that are like them, under OpenImageIO's names."""

import io
import re
import struct
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np

from lumagrid._files.metadata import directories, text
from lumagrid._files.metadata.directories import Layout
from lumagrid._files.picture import MakerNote, Tag
from lumagrid._loading import load

# Each directory goes by the code of the tag that points to it.
MAIN, CAMERA, GPS, INTEROP = 0, 34665, 34853, 40965
CHILDREN = {MAIN: (CAMERA, GPS), CAMERA: (INTEROP,)}
ORIENTATION, MAKER_NOTE, _VERSION = 274, 37500, 36864
RESOLUTION = (282, 283, 296)  # Across, down and the unit.
MADE_BY = (271, 272, 305, 306)  # The maker, the model, the software and the time.
HEADER_BYTES = 8
PREFIX, _UTF16 = b"Exif\0\0", b"UNICODE\0"
UNITS = {"none": 1, "in": 2, "inch": 2, "cm": 3}

Directories = dict[int, list[Tag]]

_MAIN_NAMES = {
    269: "DocumentName",
    270: "ImageDescription",
    271: "Make",
    272: "Model",
    ORIENTATION: "Orientation",
    282: "XResolution",
    283: "YResolution",
    285: "PageName",
    296: "ResolutionUnit",
    305: "Software",
    306: "DateTime",
    315: "Artist",
    316: "HostComputer",
    318: "Exif:WhitePoint",
    319: "Exif:PrimaryChromaticities",
    18246: "Exif:Rating",
    18249: "Exif:RatingPercent",
    33432: "Copyright",
}
_INTEROP_NAMES = {1: "Exif:InteroperabilityIndex", 2: "Exif:InteroperabilityVersion"}
# Where OpenImageIO's name is not "Exif:" and Pillow's.
_CAMERA_NAMES = {
    33434: "ExposureTime",
    33437: "FNumber",
    34855: "Exif:PhotographicSensitivity",
    37396: "Exif:SubjectArea",
    41492: "Exif:SubjectLocation",
    37888: "Exif:Temperature",
    42081: "Exif:SourceImageNumberOfCompositeImage",
}
_CAMERA_CODES = (range(34850, 34870), range(36864, 37900), range(40960, 42090), (42240,))
# These describe one file's encoding or size, or are padding, and would be false in another file.
ABOUT_THE_FILE = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 264, 265, 266, 277, 284, 338),  # The kind of samples
    *(280, 281, 320, 332, 334, 336, 339, 340, 341, 529, 530, 531, 532),  # and what values mean.
    *(273, 278, 279, 288, 289, 322, 323, 324, 325, 32995, 32996, 32997, 32998),  # Where they lie.
    *(292, 293, 317, 326, 327, 328, 347, *range(512, 522), 50674),  # Their compression.
    *(4096, 4097, 4098, 37121, 37122, 40962, 40963, 59932, 59933),  # The same in Exif's words,
    *(20624, 20625, 20752, 20753, 20754),  # and in those of Windows.
}
_INCHES = {"in": 1, "inch": 1, "2": 1, "cm": 1 / 2.54, "3": 1 / 2.54}  # By name, or by Exif's code.

_TYPES = {
    directories.ASCII: "(Document|Page)Name|ImageDescription|Make|Model|Software|DateTime|Artist"
    "|HostComputer|Copyright",
    directories.RATIONAL: "[XY]Resolution|ExposureTime|FNumber|.*Chromaticities|Exif:(WhitePoint"
    "|(Max)?ApertureValue|SubjectDistance|FocalLength|FlashEnergy|FocalPlane.Resolution|Gamma"
    "|ExposureIndex|DigitalZoomRatio|LensSpecification|Humidity|Pressure|Acceleration)"
    "|GPS:((Dest)?(Latitude|Longitude|Bearing|Distance)|Altitude|TimeStamp|DOP|Speed|Track"
    "|ImgDirection|HPositioningError)",
    directories.SIGNED_RATIONAL: "Exif:((ShutterSpeed|Brightness|ExposureBias)Value|Temperature"
    "|WaterDepth|CameraElevationAngle)",
    directories.LONG: "Exif:(StandardOutputSensitivity|RecommendedExposureIndex"
    "|ISOSpeed(Latitude...)?)",
    directories.BYTE: "GPS:(VersionID|AltitudeRef)",
    directories.UNDEFINED: "Exif:.*Version",
}
_HOLD_BYTES = (None, directories.BYTE, directories.UNDEFINED)


@cache
def _names() -> dict[tuple[int, int], str]:
    """Names by directory and code."""
    known = load("PIL.ExifTags")
    camera = {
        int(tag): f"Exif:{tag.name}"
        for tag in known.Base
        if any(int(tag) in codes for codes in _CAMERA_CODES)
    }
    tables = {
        MAIN: _MAIN_NAMES,
        CAMERA: camera | _CAMERA_NAMES,
        GPS: {int(tag): f"GPS:{tag.name.removeprefix('GPS')}" for tag in known.GPS},
        INTEROP: _INTEROP_NAMES,
    }
    return {(where, code): name for where, table in tables.items() for code, name in table.items()}


@cache
def _places() -> dict[str, tuple[int, int]]:
    """Directories and codes by name."""
    unnamed = {*ABOUT_THE_FILE, MAKER_NOTE, INTEROP}
    places = {name: place for place, name in _names().items() if place[1] not in unnamed}
    return places | {"Exif:ISOSpeedRatings": places["Exif:PhotographicSensitivity"]}


def dots_per_inch(values: Mapping[str, Any]) -> tuple[float, float] | None:
    inches = _INCHES.get(str(values.get("ResolutionUnit", "in")))
    across = values.get("XResolution", 0)
    down = values.get("YResolution", across)
    if inches and all(isinstance(each, int | float) and each > 0 for each in (across, down)):
        return across / inches, down / inches
    return None


def main_directory(block: bytes) -> tuple[Layout, directories.Directory]:
    layout = Layout({b"II": "<", b"MM": ">"}[block[:2]])
    (offset,) = struct.unpack_from(f"{layout.byte_order}I", block, 4)
    return layout, directories.read(io.BytesIO(block), offset, layout)


def name_of(where: int, code: int) -> str | None:
    """A tag's name. Unknown tags of the camera's directory and of the location's go by number."""
    prefix = {CAMERA: "Exif", GPS: "GPS"}.get(where)
    # Many programs put the camera's tags in the main directory, or the other way round.
    mistaken = {MAIN: CAMERA, CAMERA: MAIN}.get(where, where)
    name = _names().get((where, code)) or _names().get((mistaken, code))
    return name or (prefix and f"{prefix}:0x{code:04X}")


def _place_of(name: str) -> tuple[int, int] | None:
    if numbered := re.fullmatch("(Exif|GPS):0x([0-9A-F]{4})", name):
        return CAMERA if numbered[1] == "Exif" else GPS, int(numbered[2], 16)
    return _places().get(name)


def value_of(tag: Tag, name: str) -> Any:
    values = tag.values
    if isinstance(values, bytes):
        if tag.type == directories.ASCII or name.endswith("Version"):
            return text.decode(values.partition(b"\0")[0])
        if not re.fullmatch(_TYPES[directories.BYTE], name):
            return values
    if name == "ResolutionUnit":
        return next((unit for unit, code in UNITS.items() if (code,) == values), "none")
    return values[0] if len(values) == 1 else tuple(values)


def tag_for(code: int, value: Any, kind: int | None) -> Tag | None:
    """A value as a tag of the given type or else of a fitting one, or None if there is none."""
    if kind == directories.ASCII or (kind is None and isinstance(value, str)):
        value = text.encode(str(value)) if text.is_scalar(value) else value
        return Tag(code, directories.ASCII, value + b"\0") if isinstance(value, bytes) else None
    if kind == directories.UNDEFINED and isinstance(value, str):
        value = text.encode(value)
    if isinstance(value, bytes):
        return Tag(code, kind or directories.UNDEFINED, value) if kind in _HOLD_BYTES else None
    numbers = np.ravel(value)
    if numbers.dtype.kind not in "iuf" or not numbers.size:
        return None
    values = tuple(numbers.tolist())
    integers = (directories.SHORT, directories.LONG, directories.SIGNED_LONG)
    fractions = (directories.RATIONAL, directories.SIGNED_RATIONAL)
    for candidate in ((kind,) if kind else integers) + fractions:
        try:
            tag = Tag(code, candidate, bytes(values) if candidate == directories.BYTE else values)
            directories.content(tag, "<")
        except (struct.error, TypeError, ValueError):
            continue
        return tag
    return None


def tags_for(values: Mapping[str, Any], old: Mapping[str, Tag]) -> tuple[Directories, set[str]]:
    """The tags for those entries that Exif can hold, and the names of those entries.

    An old tag that still gives its entry's value stays, with its type and all of its bytes.
    """
    tags: dict[tuple[int, int], Tag] = {}
    names = set()
    for name, value in values.items():
        if place := _place_of(name):
            tag = old.get(name)
            if not (tag and repr(value_of(tag, name)) == repr(value)):
                kind = next((each for each in _TYPES if re.fullmatch(_TYPES[each], name)), None)
                tag = tag_for(place[1], _as_exif_spells_it(name, value), kind)
            if tag:
                tags[place] = tag
                names.add(name)
    found: Directories = {where: [] for where in (MAIN, CAMERA, GPS, INTEROP)}
    for (where, _), tag in tags.items():
        found[where].append(tag)
    if found[CAMERA] and (CAMERA, _VERSION) not in tags:
        found[CAMERA].append(Tag(_VERSION, directories.UNDEFINED, b"0230"))
    return found, names


def _as_exif_spells_it(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if name == "ResolutionUnit":
        return UNITS.get(value)
    if name == "DateTime":  # XMP has dates in the form of ISO 8601.
        return re.sub(r"^(\d{4})-(\d\d)-(\d\d)T(\d\d:\d\d:\d\d).*", r"\1:\2:\3 \4", value)
    return value


def as_little_endian(tag: Tag) -> Tag:
    """A tag of a big-endian block. A comment in UTF-16 has the byte order of what holds it."""
    if not (isinstance(tag.values, bytes) and tag.values.startswith(_UTF16)):
        return tag
    letters = np.frombuffer(directories.even(tag.values), "u2", offset=len(_UTF16))
    return tag._replace(values=_UTF16 + letters.byteswap().tobytes())


def write_children(
    tags: Directories, parent: int, offset: int, layout: Layout, placed: Mapping[int, int] = {}
) -> tuple[bytes, list[Tag]]:
    """The directories below one, to lie at `offset`, and the tags that point to them."""
    data, pointers = b"", []
    for child in CHILDREN.get(parent, ()):
        below, more = write_children(tags, child, offset + len(data), layout, placed)
        data += below
        if entries := tags[child] + more:
            pointers.append(layout.pointer(child, offset + len(data)))
            data += directories.write(entries, offset + len(data), layout, placed)
    return data, pointers


def block(tags: Directories, further: Iterable[Tag], note: MakerNote | None, order: str) -> bytes:
    """An Exif block, without the prefix that JPEG gives it. A maker note keeps its offset."""
    tags = tags | {MAIN: [*tags[MAIN], *further]}
    layout, placed = Layout(order), {}
    if note:
        tags[CAMERA] = [*tags[CAMERA], Tag(MAKER_NOTE, directories.UNDEFINED, note.content)]
        layout, placed = Layout(note.byte_order), {MAKER_NOTE: note.offset}
    if not any(tags.values()):
        return b""

    def main_at(offset: int, pointers: list[Tag]) -> bytes:
        return directories.write(tags[MAIN] + pointers, offset, layout)

    # Simple readers expect the main directory right after the header, if it fits before the note.
    main_bytes = len(main_at(0, write_children(tags, MAIN, 0, layout)[1]))
    note_end = note.offset + len(note.content) if note else 0
    start = HEADER_BYTES
    if note and start + main_bytes > note.offset:
        start = note_end + note_end % 2
    rest = max(start + main_bytes, note_end + note_end % 2)
    children, pointers = write_children(tags, MAIN, rest, layout, placed)
    data = bytearray(rest) + children
    mark = b"II" if layout.byte_order == "<" else b"MM"
    data[:HEADER_BYTES] = mark + struct.pack(f"{layout.byte_order}HI", 42, start)
    data[start : start + main_bytes] = main_at(start, pointers)
    if note:
        data[note.offset : note_end] = note.content
    return bytes(data)
