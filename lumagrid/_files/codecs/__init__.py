"""One module for each file format, and the records that pass between them and the rest."""

import math
import re
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Protocol

import numpy as np

from lumagrid._files.picture import Channels, ColourTags, Picture, Stack

if TYPE_CHECKING:  # A program that touches no file need not import these.
    from lumagrid._files.metadata.gathering import Gathered
    from lumagrid._files.metadata.packing import Packer

MAX_BYTES = 4 * 2**30
GAIN_MAP = "its HDR gain map was left out, and only the base picture was read"
FURTHER_PICTURES = "it holds further pictures, and only the first was read"
PALETTE = "its palette's indices, which may be labels, became colours"
# The signs of what may follow a picture, but belongs to its old pixels.
_ATTACHMENTS = {
    rb"ftyp(mp4|isom|qt  )": "the video of this motion photo was left out",
    rb"hdr-gain-map|HDRGainMap|hdrgainmap|urn:iso:std:iso:ts:21496": GAIN_MAP,
    rb"\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n": FURTHER_PICTURES,
}


class UnsupportedError(Exception):
    """Why a sound file cannot be read or written, and the fix, without the file's name."""


@dataclass(kw_only=True)
class Decoded:
    """What a file holds, as it holds it."""

    pixels: np.ndarray  # (pages, height, width, channels)
    metadata: "Gathered"
    batch: tuple[int, ...] = ()  # The axes of the pages, if the file names them.
    more_pages: bool = False
    channels: Channels | None = None  # By default the usual ones. CMYK counts as RGB.
    cmyk: bool = False
    premultiplied: bool = False
    icc_profile: bytes | None = None
    colour_tags: ColourTags = field(default_factory=ColourTags)
    windows: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    stack: Stack | None = None
    is_turned: bool = False  # The library has already applied the orientation to the pixels.
    repeated_tags: frozenset[int] = frozenset()
    bits: int = 0
    lossless: bool = False
    recoding: str = ""
    losses: list[str] = field(default_factory=list)

    def add_trailer(self, trailer: bytes) -> None:
        """Account for the bytes after the end of the picture. Zeros and ones only pad."""
        if not trailer.strip(b"\0\xff"):
            return
        losses = [loss for sign, loss in _ATTACHMENTS.items() if re.search(sign, trailer)]
        self.losses += [each for each in losses if each != FURTHER_PICTURES] or losses
        if not losses:
            self.metadata.private = self.metadata.private._replace(trailer=trailer)


@dataclass(frozen=True, kw_only=True)
class Draft:
    """What is to be written, in a type and with channels that the format can hold."""

    pixels: np.ndarray  # (height, width, channels), and for TIFF any axes before those.
    channels: Channels
    like: Picture
    quality: int | None
    icc_profile: bytes | None
    colour_tags: ColourTags
    packer: "Packer"  # Whatever metadata the codec does not take from it is named as lost.


class Codec(Protocol):
    def decode(self, file: IO[bytes], every_page: bool) -> Decoded:
        """Any exception but `UnsupportedError` means that the file is damaged."""

    def encode(self, file: IO[bytes], draft: Draft) -> None: ...


def require_within_limit(pages: int, height: int, width: int, pixel_bytes: int) -> None:
    """Refuse a file by its header, before any pixel is decoded."""
    size = pages * height * width * pixel_bytes
    if size > MAX_BYTES:
        raise UnsupportedError(
            f"its {f'{pages} pages of ' * (pages > 1)}{width}×{height} pixels would take "
            f"{math.ceil(size / 2**30)} GiB, and the limit is {MAX_BYTES // 2**30} GiB: "
            "work on it in tiles, as a Dask array"
        )
    if not size:
        raise ValueError("it has no pixels")
