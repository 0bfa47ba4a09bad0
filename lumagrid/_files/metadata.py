"""Metadata on its way out of an OpenImageIO header, and back into one."""

import re
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from lumagrid._files.formats import oiio

# What describes one file's encoding, size or preview would be false in another file.
_ABOUT_THE_FILE = re.compile(
    r"(oiio|jpeg|png|tiff|webp|openexr|hdr):.*|ICCProfile.*|.*thumbnail.*|.*Orientation"
    r"|compression|planarconfig|CICP|colorInteropID|name|type|version|chunkCount|textureformat"
    r"|(Exif:)?(Pixel[XY]Dimension|Image(Width|Length)|BitsPerSample|Compress.*|YCbCr.*"
    r"|Photometric.*|SamplesPerPixel|PlanarConfiguration|Subject(Area|Location)|MakerNote)",
    re.IGNORECASE,
)
# These programs keep the array's shape in the description, and trust it when they read.
_SHAPE_NOTE = re.compile(r'\{"shape":|ImageJ=|<\?xml.*<OME', re.DOTALL)
# The Python bindings can set attributes of no narrower type.
_SETTABLE = re.compile(r"(float|u?int|matrix|rational|timecode|keycode|vector|point|box)(?!8|16)")
_ICC_HEADER_BYTES = 128


def take_metadata(spec: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The values of the attributes that are about the picture, and their types."""
    values, types = {}, {}
    for item in spec.extra_attribs:
        if _ABOUT_THE_FILE.fullmatch(item.name):
            continue
        if item.type == oiio().TypeString:
            # Older software writes text in local encodings, which must go back byte for byte.
            value = spec.get_bytes_attribute(item.name).decode(errors="surrogateescape")
            if _SHAPE_NOTE.match(value):
                continue
        else:
            value = item.value
        if value is not None:
            values[item.name], types[item.name] = value, str(item.type)
    return values, types


def put_metadata(spec: Any, values: Mapping[str, Any], types: Mapping[str, str]) -> None:
    for name, value in values.items():
        if isinstance(value, str):
            spec.attribute(name, value.encode(errors="surrogateescape"))
        elif _SETTABLE.match(types.get(name, "")):
            spec.attribute(name, types[name], value)
        else:
            items = np.ravel(value).tolist()
            kind = {int: "int", str: "string"}.get(type(items[0]), "float") if items else ""
            if kind:
                spec.attribute(name, f"{kind}[{len(items)}]" if items[1:] else kind, tuple(items))


def take_profile(spec: Any) -> bytes | None:
    profile = spec.getattribute("ICCProfile")
    return None if profile is None else bytes(profile)


def put_profile(spec: Any, profile: bytes) -> None:
    spec.attribute("ICCProfile", f"uint8[{len(profile)}]", np.frombuffer(profile, np.uint8))


def profile_fits(profile: bytes, colours: int) -> bool:
    """Whether a profile is one for grey or for RGB, as the pixels are."""
    return profile[16:20] == {1: b"GRAY", 3: b"RGB "}.get(colours)


def profile_is_linear(profile: bytes) -> bool:
    """Whether the green or grey tone curve of an ICC profile is the identity."""
    entry = re.search(rb"[gk]TRC(....)", profile[_ICC_HEADER_BYTES:], re.DOTALL)
    if entry is None:
        return False
    return profile[int.from_bytes(entry[1]) :].startswith(
        (
            struct.pack(">4s4xI", b"curv", 0),  # No points.
            struct.pack(">4s4xIH", b"curv", 1, 1 << 8),  # A gamma of 1, in fixed point.
            struct.pack(">4s8xI", b"para", 1 << 16),  # The same, as a formula.
        )
    )
