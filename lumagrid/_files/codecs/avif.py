"""AVIF, through libavif. Pillow's binding has the metadata, and imagecodecs' has 10 and 12 bits."""

import io
import math
import operator
import re
import struct
from typing import IO

import imagecodecs
import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from lumagrid._files.codecs import Decoded, Draft, heif, pillow, require_within_limit
from lumagrid._files.picture import ColourTags
from lumagrid._files.pixels import widened

_QUALITY = 90
_HIGH_DEPTH, _TWELVE_BITS, _GREY = 0x40, 0x20, 0x10  # Flags in the third byte of a box "av1C".


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    data = whole = file.read()
    try:
        image = AvifImageFile(io.BytesIO(data))
    except (ValueError, SyntaxError, RuntimeError):  # Damaged Exif is enough, so hide that item.
        data = re.sub(rb"(?s)(infe.{8}(..)?)Exif", rb"\1none", data)
        image = AvifImageFile(io.BytesIO(data))
    count, (width, height) = image.n_frames if every_page else 1, image.size
    decoded = pillow.with_metadata(np.empty(0), image.info)
    decoded.more_pages = count < image.n_frames
    properties = heif.account_for(whole, decoded, image.n_frames)
    if decoded.metadata.private.maker_note and decoded.metadata.exif_block not in data:
        # Pillow lays Exif out anew to put in the orientation of the boxes, which moves the notes.
        decoded.metadata.left_behind.append("the offsets in its maker notes")
    # Neither binding tells the depth. A grid has it only in its tiles, and a film in its track.
    coding = b"av1C" + properties.get(b"av1C", b"") + data.partition(b"mdat")[0]
    flags = b"".join(re.findall(rb"av1C\x81.(.)", coding, re.DOTALL))
    if flags and flags[0] & _HIGH_DEPTH:
        require_within_limit(image.n_frames, height, width, 2 * len(image.getbands()))
        # Asked for one frame of several, imagecodecs would end the process.
        frames = imagecodecs.avif_decode(data).reshape(image.n_frames, height, width, -1)
        pixels = widened(frames[:count], 12 if flags[0] & _TWELVE_BITS else 10)
    else:
        pixels = pillow.frames(image, count)
    if pixels.shape[-1] == 3 and flags and all(each & _GREY for each in flags):
        pixels = pixels[..., :1]  # Older versions of Pillow make RGB of grey.
    if not properties and (tags := re.search(rb"colrnclx(....)", coding, re.DOTALL)):
        decoded.colour_tags = ColourTags(cicp=struct.unpack(">HH", tags[1]))
    decoded.pixels = pixels
    if aperture := properties.get(b"clap"):
        with decoded.metadata.sparing_the_picture("crop"):
            # Fractions: the width, the height, and the centre's distance from that of the whole.
            terms = struct.unpack(">8i", aperture)
            columns, rows, right, down = map(operator.truediv, terms[::2], terms[1::2])
            decoded.pixels = pixels[:, _crop(height, rows, down), _crop(width, columns, right)]
    return decoded


def _crop(whole: int, part: float, shift: float) -> slice:
    start, length = math.floor((whole - part) / 2 + shift), round(part)
    if not 0 <= start < start + length <= whole:
        raise ValueError("it lies outside the picture")
    return slice(start, start + length)


def encode(file: IO[bytes], draft: Draft) -> None:
    pillow.save(
        file,
        draft.pixels,
        ".avif",
        quality=draft.quality or _QUALITY,
        subsampling="4:0:0" if draft.channels.total == 1 else "4:4:4",
        **pillow.metadata_options(draft),
    )
