"""Radiance HDR. imagecodecs has the coding of the pixels, and the header is lines of text."""

import re
from typing import IO

import imagecodecs
import numpy as np

from lumagrid._files.codecs import Decoded, Draft, UnsupportedError, require_within_limit
from lumagrid._files.metadata.gathering import Gathered

_PIXEL_BYTES = 12
_FORMAT = b"FORMAT=32-bit_rle_rgbe"
_END_OF_HEADER = re.compile(rb"\n\r?\n([-+][XY]) +(\d+) +([-+][XY]) +(\d+)[ \r]*\n")
# The directions of the rows and of the pixels in a row, in the order of Exif's orientations.
_DIRECTIONS = (b"-Y+X", b"-Y-X", b"+Y-X", b"+Y+X", b"+X-Y", b"+X+Y", b"-X+Y", b"-X-Y")


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    data = file.read()
    if not (end := _END_OF_HEADER.search(data)):
        raise ValueError("its header has no end")
    lines = data[: end.start()].splitlines()[1:]
    if b"FORMAT=32-bit_rle_xyze" in lines:
        raise UnsupportedError("its colours are XYZ: save it as RGB")
    height, width = int(end[2]), int(end[4])
    require_within_limit(1, height, width, _PIXEL_BYTES)
    found = Gathered(orientation=_DIRECTIONS.index(end[1] + end[3]) + 1)
    found.blocks += [("the lines of its header", line) for line in lines if line != _FORMAT]
    pixels = np.empty((height, width, 3), np.float32)
    try:  # It knows one plain form of header, and without any it would stop at 2 GiB.
        imagecodecs.rgbe_decode(_header([], height, width) + data[end.end() :], out=pixels)
    except ValueError as error:
        if "not all input decoded" not in str(error):
            raise
        found.left_behind.append("the data after the picture")
    return Decoded(pixels=pixels[None], metadata=found)


def encode(file: IO[bytes], draft: Draft) -> None:
    height, width, _ = draft.pixels.shape
    lines = [line for _, line in draft.packer.blocks()]
    file.write(_header(lines, height, width))
    # Runs make noise longer than its four bytes a pixel, which imagecodecs does not allow for.
    for row in draft.pixels:
        file.write(imagecodecs.rgbe_encode(row[None], header=False, rle=True, out=5 * width + 16))


def _header(lines: list[bytes], height: int, width: int) -> bytes:
    return b"\n".join([b"#?RADIANCE", *lines, _FORMAT, b"", b"-Y %d +X %d\n" % (height, width)])
