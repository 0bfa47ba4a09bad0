"""Radiance HDR, through OpenImageIO."""

from pathlib import Path

from lumagrid._files.codecs import Decoded, Draft, openimageio, require_within_limit
from lumagrid._files.metadata.packing import Packer

_PIXEL_BYTES = 12


def decode(name: str, every_page: bool) -> Decoded:
    with openimageio.opened(name) as source:
        spec = source.spec()
        require_within_limit(1, spec.height, spec.width, _PIXEL_BYTES)
        decoded = Decoded(pixels=openimageio.pixels_of(source, 0, range(3), "float")[None])
        decoded.metadata.orientation = spec.get_int_attribute("Orientation")
    return decoded


def encode(path: Path, draft: Draft) -> None:
    Packer(draft.like, draft.format).report(draft.losses)
    openimageio.save(path, draft.pixels, openimageio.header_for(draft.pixels), "hdr")
