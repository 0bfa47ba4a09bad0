"""An image in memory, with what its file said about it.

Pickles hold these records by their names and the order of their fields, so new fields go last.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

NO_DATA = "GDAL:NoData"  # The entry of the metadata that holds the value of a map's gaps.


class Channels(NamedTuple):
    """What the channels mean. Those that are neither colour nor alpha are bands, like infrared."""

    total: int
    colours: int  # The first 1 or 3.
    alpha: int | None = None
    names: tuple[str, ...] = ()  # Only for OpenEXR files, unless they are the usual ones.

    @classmethod
    def usual(cls, count: int) -> "Channels":
        """Grey or RGB, with alpha as the last of 2 or 4 channels."""
        return cls(count, 3 if count >= 3 else 1, count - 1 if count in (2, 4) else None)

    @property
    def bands(self) -> list[int]:
        return [index for index in range(self.colours, self.total) if index != self.alpha]


class ColourTags(NamedTuple):
    """The ways, other than an ICC profile, in which PNG, HEIC and AVIF name a colour space."""

    srgb_intent: int | None = None
    gamma: float | None = None  # The exponent that encodes light, such as 1 / 2.2.
    chromaticities: tuple[float, ...] | None = None  # x and y of red, green, blue and white.
    cicp: tuple[int, int] | None = None  # The primaries and the curve, as ITU-T H.273 numbers them.


class Tag(NamedTuple):
    """An entry of a TIFF or Exif directory."""

    code: int
    type: int
    values: bytes | tuple[Any, ...]


class MakerNote(NamedTuple):
    """A camera maker's private data, which may point into itself by offsets in the Exif block."""

    content: bytes
    offset: int
    byte_order: str


class Private(NamedTuple):
    """Metadata that we can carry but not interpret. It may repeat anything, even a location."""

    maker_note: MakerNote | None = None
    tags: tuple[Tag, ...] = ()
    photoshop: bytes = b""
    blocks: tuple[tuple[str, bytes], ...] = ()  # Segments, chunks and the like, by name.
    iptc: bytes = b""  # The whole block, which may say more than the entries that it gave.
    trailer: bytes = b""  # What followed the end of the picture.


class Stack(NamedTuple):
    """The description in which ImageJ, OME or tifffile gives a TIFF's axes and scale."""

    dialect: str
    description: bytes
    imagej_extras: Mapping[str, Any] = {}  # Labels, display ranges, overlays and the like.
    lookup_table: np.ndarray | None = None
    inverted: bool = False
    axes: str = ""  # Their letters, as in "TZCYX", if every page was read.


class Storage(NamedTuple):
    """How a file stored a picture, as far as writing it again needs to know."""

    attribute_types: Mapping[str, str] = {}
    premultiplied: bool = False
    # OpenEXR's data window and display window, each as (x, y, width, height).
    windows: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    format: str = ""
    batch: tuple[int, ...] = ()
    size: tuple[int, int] | None = None
    channels: Channels | None = None
    colour_tags: ColourTags = ColourTags()
    stack: Stack | None = None
    original_metadata: Mapping[str, Any] = {}
    xmp: bytes = b""
    private: Private = Private()
    losses: tuple[str, ...] = ()  # What the pixels lack. `read` has warned of these.
    left_behind: tuple[str, ...] = ()  # Metadata that cannot be carried. `write` warns of it.
    original_profile: bytes | None = None
    # The tags and blocks that entries were read from. While an entry stands, so do they.
    tags: Mapping[str, Tag] = {}
    sources: tuple[tuple[str, str, bytes], ...] = ()  # The entry, the block's name and its content.
    repeated_tags: frozenset[int] = frozenset()  # Those that later pages of a TIFF have too.
    byte_order: str = "<"  # Of the tags. Some of their bytes, such as a comment's, depend on it.
    bits: int = 0  # Of a HEIC.
    lossless: bool = False  # Although we write its format with loss.
    recoding: str = ""  # How reading changed the stored numbers, though not the picture's look.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Picture:
    """What `read` returns, and what `write` takes metadata from.

    `dataclasses.replace` gives a copy with other attributes.

    Attributes
    ----------
    pixels : ndarray
        (height, width) for grey, or else (height, width, channels). With `pages="all"`, the axes
        of the pages come first. Upright, in the file's own type, and not premultiplied by alpha.
    linear : bool
        Whether the file says that its values are proportional to light, as OpenEXR and Radiance
        files do, rather than encoded for display.
    icc_profile : bytes or None
        The colour profile. It has not been applied to the pixels.
    metadata : mapping
        Camera data, captions and the like under OpenImageIO's names, such as "Make", "FNumber"
        and "GPS:Latitude".
    """

    __module__ = "lumagrid"

    pixels: np.ndarray
    linear: bool = False
    icc_profile: bytes | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    _storage: Storage = field(default_factory=Storage)

    def __repr__(self) -> str:
        return (
            f"<Picture of {self.pixels.dtype} {self.pixels.shape}, linear={self.linear}, "
            f"{'with' if self.icc_profile else 'no'} profile, {len(self.metadata)} metadata items>"
        )


def channels_of(picture: Picture, count: int) -> Channels:
    """What so many channels mean in an image that is like this picture."""
    known = picture._storage.channels
    return known if known and known.total == count else Channels.usual(count)
