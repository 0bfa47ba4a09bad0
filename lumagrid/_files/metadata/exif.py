"""Exif tags, and the tags of a TIFF that are like them, under OpenImageIO's names."""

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
HEADER_BYTES = 8
PREFIX = b"Exif\0\0"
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
    37888: "Exif:Temperature",
    42081: "Exif:SourceImageNumberOfCompositeImage",
}
_CAMERA_CODES = (range(34850, 34870), range(36864, 37900), range(40960, 42090), (42240,))
# These describe one file's encoding or size, or are padding, and would be false in another file.
_ABOUT_THE_FILE = {37121, 37122, 37396, 40962, 40963, 41492, 4096, 4097, 4098, 59932, 59933}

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
    places = {name: place for place, name in _names().items() if is_about_the_picture(*place)}
    return places | {"Exif:ISOSpeedRatings": places["Exif:PhotographicSensitivity"]}


def is_about_the_picture(where: int, code: int) -> bool:
    return code not in (*_ABOUT_THE_FILE, MAKER_NOTE, *CHILDREN.get(where, ()))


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
    for candidate in (
        *([kind] if kind else integers),
        directories.RATIONAL,
        directories.SIGNED_RATIONAL,
    ):
        try:
            tag = Tag(code, candidate, bytes(values) if candidate == directories.BYTE else values)
            directories.content(tag, "<")
        except (struct.error, TypeError, ValueError):
            continue
        return tag
    return None


def tags_for(values: Mapping[str, Any]) -> tuple[Directories, set[str]]:
    """The tags for those entries that Exif can hold, and the names of those entries."""
    tags: dict[tuple[int, int], Tag] = {}
    names = set()
    for name, value in values.items():
        if place := _place_of(name):
            kind = next((each for each in _TYPES if re.fullmatch(_TYPES[each], name)), None)
            if tag := tag_for(place[1], _as_exif_spells_it(name, value), kind):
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


def block(tags: Directories, further: Iterable[Tag], note: MakerNote | None) -> bytes:
    """An Exif block, without the prefix that JPEG gives it. A maker note keeps its offset."""
    tags = tags | {MAIN: [*tags[MAIN], *further]}
    layout, placed = Layout(), {}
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
    data[:HEADER_BYTES] = layout.mark + struct.pack(f"{layout.byte_order}HI", 42, start)
    data[start : start + main_bytes] = main_at(start, pointers)
    if note:
        data[note.offset : note_end] = note.content
    return bytes(data)
