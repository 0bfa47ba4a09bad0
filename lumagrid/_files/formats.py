"""The file formats, what each can hold, and the way to OpenImageIO."""

import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from lumagrid._loading import load

PathLike = str | os.PathLike[str]


class Format(NamedTuple):
    name: str
    plugin: str  # OpenImageIO's name for it.
    suffixes: tuple[str, ...]
    types: tuple[str, ...]  # Pixels of any other type become the last of these.
    channels: range | tuple[int, ...]
    settings: dict[str, str]

    @property
    def linear(self) -> bool:
        """Whether its files hold linear light by definition, and so no ICC profile."""
        return "uint8" not in self.types

    @property
    def holds_floats(self) -> bool:
        return "float32" in self.types


_ANY = range(1, 1025)
_ZIP = {"compression": "zip"}
_FINE_JPEG = {"compression": "jpeg:95", "jpeg:subsampling": "4:4:4"}
_TIFF_TYPES = ("uint8", "uint16", "float64", "float32")  # Few programs read half floats in TIFF.

JPEG = Format("JPEG", "jpeg", (".jpg", ".jpeg", ".jpe", ".jfif"), ("uint8",), (1, 3), _FINE_JPEG)
PNG = Format("PNG", "png", (".png",), ("uint8", "uint16"), (1, 2, 3, 4), {})
TIFF = Format("TIFF", "tiff", (".tif", ".tiff"), _TIFF_TYPES, _ANY, _ZIP)
WEBP = Format("WebP", "webp", (".webp",), ("uint8",), (3, 4), {"compression": "lossless:70"})
EXR = Format("OpenEXR", "openexr", (".exr",), ("float16", "float32"), _ANY, _ZIP)
HDR = Format("Radiance HDR", "hdr", (".hdr",), ("float32",), (3,), {})

FORMATS = (JPEG, PNG, TIFF, WEBP, EXR, HDR)
BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes}
BY_PLUGIN = {each.plugin: each for each in FORMATS}
SUFFIX_NAMES = ", ".join(each.suffixes[0] for each in FORMATS)


def has_image_suffix(path: PathLike) -> bool:
    return Path(path).suffix.lower() in BY_SUFFIX


def format_of(path: PathLike, verb: str = "write") -> Format:
    """The format that a file's suffix names."""
    if not has_image_suffix(path):
        raise ValueError(f"cannot {verb} {path}: the supported formats are {SUFFIX_NAMES}")
    return BY_SUFFIX[Path(path).suffix.lower()]


def oiio() -> Any:
    return load("OpenImageIO")


def native_name(path: PathLike) -> str:
    """A path as OpenImageIO takes it, which is only as UTF-8."""
    try:
        return os.fspath(path).encode().decode()
    except UnicodeError:
        raise ValueError(f"the path {os.fspath(path)!a} is not valid UTF-8: rename it") from None


def first_line(complaint: str) -> str:
    return complaint.strip().partition("\n")[0].strip() or "no reason given"


def report_losses(path: PathLike, losses: list[str]) -> None:
    """Warn the caller of `read` or `write`."""
    for loss in losses:
        warnings.warn(f"{path}: {loss}", stacklevel=3)
