"""WebP, through Pillow."""

import io
from collections.abc import Iterator
from typing import IO

from PIL.WebPImagePlugin import WebPImageFile

from lumagrid._files.codecs import Decoded, Draft, pillow

_OF_PIXELS = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM")
_METADATA = {b"ICCP": "icc_profile", b"EXIF": "exif", b"XMP ": "xmp"}
_EFFORT = 70  # What "quality" means to the lossless encoder.


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    data = file.read()
    image = WebPImageFile(io.BytesIO(data))
    count = image.n_frames if every_page else 1
    end = 8 + int.from_bytes(data[4:8], "little")
    chunks = list(_chunks(memoryview(data)[12:end]))
    # libwebp overlooks these unless the header announces them.
    info = {_METADATA[name]: bytes(each) for name, each in reversed(chunks) if name in _METADATA}
    decoded = pillow.with_metadata(pillow.frames(image, count), info)
    decoded.more_pages = count < image.n_frames
    names = [name for name, _ in chunks if name != b"ANMF"]
    decoded.metadata.expect("chunk", names, (*_OF_PIXELS, *_METADATA))
    decoded.add_trailer(data[end:])
    return decoded


def _chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while data:
        size = int.from_bytes(data[4:8], "little")
        yield bytes(data[:4]), data[8 : 8 + size]
        data = data[8 + size + size % 2 :]


def encode(file: IO[bytes], draft: Draft) -> None:
    pillow.save(
        file,
        draft.pixels,
        ".webp",
        lossless=draft.quality is None,
        quality=draft.quality or _EFFORT,
        exact=draft.quality is None,  # Keeps the colour of clear pixels.
        **pillow.metadata_options(draft),
    )
