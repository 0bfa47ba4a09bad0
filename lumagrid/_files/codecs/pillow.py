"""What the formats that Pillow reads and writes have in common.

They call Pillow's class for the format, because `Image.open` has a lower limit on size than ours.
"""

import io
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile

from lumagrid._files.codecs import Decoded, Draft, require_within_limit
from lumagrid._files.metadata.gathering import Gathered

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_BAND_BYTES = 2**18  # Rows are copied out in bands that stay in the cache.


def rgb_canvas(size: tuple[int, int]) -> Image.Image:
    """A black RGB image, with Pillow's four bytes a pixel, in memory from NumPy.

    NumPy asks for large pages. With Pillow's own memory, a third of the time that a photograph
    takes would go into page faults. It is black because a program may tell Pillow to overlook
    damage, and rows that are never decoded must not show what the memory held before.
    """
    memory = np.zeros(4 * size[0] * size[1], np.uint8)
    return Image.frombuffer("RGBX", size, memory, "raw", "RGBX", 0, 1)


def frames(image: ImageFile.ImageFile, count: int) -> np.ndarray:
    """The first frames, as (frames, height, width, channels)."""
    (width, height), channels = image.size, len(image.getbands())
    require_within_limit(count, height, width, channels)
    pixels = np.empty((count, height, width, channels), np.uint8)
    rows = max(_BAND_BYTES // (width * channels), 1)
    for index, frame in enumerate(pixels):
        if index != image.tell():  # Seeking would discard a canvas.
            image.seek(index)
        for top in range(0, height, rows):
            band = image.crop((0, top, width, min(top + rows, height)))
            packed = np.frombuffer(band.tobytes("raw", image.mode), np.uint8)
            frame[top : top + rows] = packed.reshape(-1, width, channels)
    return pixels


def with_metadata(pixels: np.ndarray, info: dict[Any, Any]) -> Decoded:
    decoded = Decoded(pixels=pixels, metadata=Gathered(), icc_profile=info.get("icc_profile"))
    decoded.metadata.add_exif(info.get("exif"))
    decoded.metadata.add_xmp(info.get("xmp"))
    return decoded


def metadata_options(draft: Draft) -> dict[str, bytes]:
    """The keywords for a format that holds a profile, Exif and XMP of any length, and no more."""
    packer = draft.packer
    options = {"icc_profile": draft.icc_profile, "exif": packer.exif(), "xmp": packer.xmp()}
    return {name: block for name, block in options.items() if block}


def save(file: IO[bytes], pixels: np.ndarray, suffix: str, **options: Any) -> None:
    height, width, channels = pixels.shape
    size, mode = (width, height), MODES[channels]
    image = rgb_canvas(size) if mode == "RGB" else Image.new(mode, size, None)
    image.frombytes(np.ascontiguousarray(pixels).data, "raw", mode)
    # Given a real file, Pillow would overlook a disk that fills up during its last block.
    encoded = io.BytesIO()
    # Told a format instead of a name, Pillow would import four other plugins.
    encoded.name = f"image{suffix}"
    image.save(encoded, **options)
    file.write(encoded.getbuffer())
