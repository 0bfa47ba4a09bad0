"""WebP, through Pillow."""

from typing import IO

from PIL.WebPImagePlugin import WebPImageFile

from lumagrid._files.codecs import Decoded, Draft, pillow

_EFFORT = 70  # What "quality" means to the lossless encoder.


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    image = WebPImageFile(file)
    count = image.n_frames if every_page else 1
    decoded = pillow.with_metadata(pillow.frames(image, count), image.info)
    decoded.more_pages = count < image.n_frames
    return decoded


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
