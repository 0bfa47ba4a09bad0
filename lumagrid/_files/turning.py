"""Turning a picture upright, and with it whatever its metadata says about places and directions."""

import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lumagrid._files.codecs import Decoded
from lumagrid._files.metadata import xmp

_TILE = 256  # The side of the squares in which a picture is turned.
# Entries for across and down. Those of `stArea` and `stDim` place regions, such as faces.
_PAIRS = [
    *((f"{start}XResolution", f"{start}YResolution") for start in ("", "tiff:", "Exif:FocalPlane")),
    *((f"{start}:w", f"{start}:h") for start in ("stArea", "stDim")),
]
_OTHER_REGIONS = re.compile("MPReg:Rectangle|Iptc4xmpExt:rb.*|GeoTIFF:(Model|RPC).*")


class _Turn(NamedTuple):
    swaps: bool  # Rows and columns swap first.
    flips: tuple[bool, bool]  # Across and down.

    def pair(self, across: Any, down: Any) -> tuple[Any, Any]:
        return (down, across) if self.swaps else (across, down)

    def point(self, x: Any, y: Any, width: Any, height: Any) -> tuple[Any, ...]:
        axes = zip(self.pair(x, y), self.pair(width, height), self.flips, strict=True)
        return tuple(side - at if flips else at for at, side, flips in axes)

    def swapped(self, values: Mapping[str, Any]) -> dict[str, Any]:
        pairs = [pair for pair in _PAIRS if self.swaps and values.keys() >= set(pair)]
        return {one: values[other] for pair in pairs for one, other in (pair, pair[::-1])}

    def fields(self, old: Mapping[str, str]) -> dict[str, str]:
        """The new values for a structure of XMP. An area is given by its centre, from 0 to 1."""
        new = self.swapped(old)
        if "stArea:x" in old:
            x, y = self.point(float(old["stArea:x"]), float(old["stArea:y"]), 1, 1)
            new |= {"stArea:x": str(round(x, 9)), "stArea:y": str(round(y, 9))}
        return new


_FLIPS = ((False, False), (True, False), (True, True), (False, True))
# By Exif's orientation. The first changes nothing.
_TURNS = dict(enumerate(itertools.starmap(_Turn, itertools.product((False, True), _FLIPS)), 1))


def make_upright(decoded: Decoded) -> None:
    turn = _TURNS[decoded.metadata.orientation]
    if not decoded.is_turned:
        decoded.pixels = _turn_pages(decoded.pixels, turn)
    height, width = turn.pair(*decoded.pixels.shape[1:3])  # As the metadata knew them.
    with decoded.metadata.sparing_the_picture("regions"):
        _turn_metadata(decoded, turn, width, height)
    if decoded.windows:
        (x, y, *size), (left, top, *whole) = decoded.windows
        x, y, origin = x - left, y - top, turn.pair(left, top)
        corners = turn.point(x, y, *whole), turn.point(x + width, y + height, *whole)
        start = np.add(origin, np.min(corners, axis=0)).tolist()
        decoded.windows = (*start, *turn.pair(*size)), (*origin, *turn.pair(*whole))


def _turn_pages(pages: np.ndarray, turn: _Turn) -> np.ndarray:
    axes = tuple(itertools.compress((2, 1), turn.flips))
    turned = np.flip(pages.swapaxes(1, 2) if turn.swaps else pages, axes)
    # NumPy would loop over one pixel's channels at a time, and miss the cache at every pixel.
    upright = np.empty(turned.shape, turned.dtype)
    count, height, width, channels = turned.shape
    rows, columns = range(0, height, _TILE), range(0, width, _TILE)
    for page, top, left, channel in itertools.product(range(count), rows, columns, range(channels)):
        tile = page, slice(top, top + _TILE), slice(left, left + _TILE), channel
        upright[tile] = turned[tile]
    return upright


def _turn_metadata(decoded: Decoded, turn: _Turn, width: int, height: int) -> None:
    found, values = decoded.metadata, decoded.metadata.values
    values |= turn.swapped(values)
    if turn.swaps and isinstance(ratio := values.get("PixelAspectRatio"), float) and ratio:
        values["PixelAspectRatio"] = 1 / ratio
    for name in ("Exif:SubjectArea", "Exif:SubjectLocation"):
        if isinstance(area := values.get(name), tuple):  # A centre, and maybe a width and a height.
            sides = turn.pair(*area[2:]) if len(area) == 4 else area[2:]
            centre = (max(each, 0) for each in turn.point(area[0], area[1], width, height))
            values[name] = (*centre, *sides)
    for name in list(filter(_OTHER_REGIONS.fullmatch, values)):
        del values[name]
        found.left_behind.append(f"the regions of {name}, which cannot be turned")
    if found.xmp:
        found.xmp = xmp.rewritten(found.xmp, turn.fields)
        moved = xmp.decode(found.xmp).items()
        values |= {name: each for name, each in moved if name.startswith(("stArea:", "stDim:"))}
