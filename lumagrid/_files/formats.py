"""The file formats: how each is recognised, and what it can hold."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from lumagrid._files.codecs import Codec
from lumagrid._loading import load
from lumagrid._warning import warn

PathLike = str | os.PathLike[str]
FormatName = Literal["jpg", "jpeg", "png", "tif", "tiff", "webp", "avif", "heic", "exr", "hdr"]


class Format(NamedTuple):
    name: str
    module: str  # In `codecs`.
    suffixes: tuple[str, ...]
    signature: bytes  # A regular expression for the start of a file.
    types: tuple[str, ...] = ("uint8",)  # Pixels of any other type become the last of these.
    channels: range | tuple[int, ...] = (1, 2, 3, 4)
    longest_side: int = 2**31 - 1
    takes_quality: bool = False

    @property
    def linear(self) -> bool:
        """Whether its files hold linear light by definition, and so no ICC profile."""
        return "uint8" not in self.types

    @property
    def holds_floats(self) -> bool:
        return "float32" in self.types

    @property
    def holds_alpha(self) -> bool:
        return 4 in self.channels

    def codec(self) -> Codec:
        return cast(Codec, load(f"lumagrid._files.codecs.{self.module}"))


_ANY = range(1, 1025)

JPEG = Format(
    name="JPEG",
    module="jpeg",
    suffixes=(".jpg", ".jpeg", ".jpe", ".jfif"),
    signature=rb"\xff\xd8",
    channels=(1, 3),
    longest_side=65500,
    takes_quality=True,
)
PNG = Format(
    name="PNG",
    module="png",
    suffixes=(".png",),
    signature=rb"\x89PNG\r\n\x1a\n",
    types=("uint8", "uint16"),
    longest_side=1_000_000,  # libpng's limit.
)
TIFF = Format(
    name="TIFF",
    module="tiff",
    suffixes=(".tif", ".tiff"),
    signature=rb"II[*+]\0|MM\0[*+]",
    types=("uint8", "uint16", "int16", "float64", "float32"),  # Few programs read half floats.
    channels=_ANY,
)
WEBP = Format(
    name="WebP",
    module="webp",
    suffixes=(".webp",),
    signature=rb"RIFF....WEBP",
    channels=(3, 4),
    longest_side=16383,
    takes_quality=True,
)
AVIF = Format(
    name="AVIF",
    module="avif",
    suffixes=(".avif",),
    signature=rb"....ftyp(....){0,8}avi[fs]",
    channels=(1, 3, 4),
    longest_side=32768,  # libavif's limit for reading.
    takes_quality=True,
)
HEIC = Format(
    name="HEIC",
    module="heic",
    suffixes=(".heic", ".heif", ".hif"),
    signature=rb"....ftyp(he[iv][cxms]|m[is]f1)",
    types=("uint8", "uint16"),
    channels=(1, 3, 4),
    takes_quality=True,
)
EXR = Format(
    name="OpenEXR",
    module="openexr",
    suffixes=(".exr",),
    signature=rb"v/1\x01",
    types=("float16", "float32"),
    channels=_ANY,
)
HDR = Format(
    name="Radiance HDR",
    module="radiance",
    suffixes=(".hdr",),
    signature=rb"#\?",
    types=("float32",),
    channels=(3,),
)

# AVIF comes before HEIC, because some AVIF files start as both do.
FORMATS = (JPEG, PNG, TIFF, WEBP, AVIF, HEIC, EXR, HDR)
BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes}
SUFFIX_NAMES = ", ".join(each.suffixes[0] for each in FORMATS)
SIGNATURE_BYTES = 64


def has_image_suffix(path: PathLike) -> bool:
    return Path(path).suffix.lower() in BY_SUFFIX


def format_of(path: PathLike, verb: str = "write") -> Format:
    """The format that a file's suffix names."""
    if not has_image_suffix(path):
        raise ValueError(f"cannot {verb} {path}: the supported formats are {SUFFIX_NAMES}")
    return BY_SUFFIX[Path(path).suffix.lower()]


def format_named(name: Any) -> Format:
    """The format that has this suffix, which may lack its dot."""
    suffix = f".{name}".lower().replace("..", ".")
    if not (isinstance(name, str) and suffix in BY_SUFFIX):
        raise ValueError(f"format must be one of {SUFFIX_NAMES.replace('.', '')}, not {name!r}")
    return BY_SUFFIX[suffix]


def recognise(start: bytes) -> Format | None:
    """The format of a file that starts with these bytes."""
    return next((each for each in FORMATS if re.match(each.signature, start, re.DOTALL)), None)


def label_of(file: Any) -> str:
    """What messages call a path, a file object or bytes."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) else "the image"


def report_losses(file: Any, losses: Iterable[str]) -> None:
    """Warn the caller of `read` or `write`."""
    for loss in losses:
        warn(f"{label_of(file)}: {loss}")
