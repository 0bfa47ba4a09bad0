"""AVIF, through libavif. Pillow's binding has the metadata, and imagecodecs' has 10 and 12 bits."""

import io
import re
import struct
from typing import IO

import imagecodecs
import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from lumagrid._files.codecs import GAIN_MAP, Decoded, Draft, pillow, require_within_limit
from lumagrid._files.picture import ColourTags
from lumagrid._files.pixels import widened

_QUALITY = 90
_HIGH_DEPTH, _TWELVE_BITS, _GREY = 0x40, 0x20, 0x10  # Flags in the third byte of a box "av1C".


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    data = file.read()
    image = AvifImageFile(io.BytesIO(data))
    count = image.n_frames if every_page else 1
    # Neither binding tells the depth or the colour tags, which are in the boxes before the pixels.
    boxes = data.partition(b"mdat")[0]
    flags = b"".join(re.findall(rb"av1C..(.)", boxes, re.DOTALL))
    if flags and flags[0] & _HIGH_DEPTH:
        require_within_limit(count, image.height, image.width, 2 * len(image.getbands()))
        frames = [np.atleast_3d(imagecodecs.avif_decode(data, index)) for index in range(count)]
        pixels = widened(np.stack(frames), 12 if flags[0] & _TWELVE_BITS else 10)
    else:
        pixels = pillow.frames(image, count)
    if pixels.shape[-1] == 3 and flags and all(each & _GREY for each in flags):
        pixels = pixels[..., :1]  # Older versions of Pillow make RGB of grey.
    decoded = pillow.with_metadata(pixels, image.info)
    decoded.more_pages = count < image.n_frames
    if tags := re.search(rb"colrnclx(....)", boxes, re.DOTALL):
        decoded.colour_tags = ColourTags(cicp=struct.unpack(">HH", tags[1]))
    if b"tmap" in boxes:
        decoded.losses.append(GAIN_MAP)
    return decoded


def encode(file: IO[bytes], draft: Draft) -> None:
    pillow.save(
        file,
        draft.pixels,
        ".avif",
        quality=draft.quality or _QUALITY,
        subsampling="4:0:0" if draft.channels.total == 1 else "4:4:4",
        **pillow.metadata_options(draft),
    )
