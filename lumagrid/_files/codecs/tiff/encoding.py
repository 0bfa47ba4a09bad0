"""Writing an image or a batch as the pages of a TIFF."""

import math
import os
from dataclasses import replace
from typing import IO, Any

import tifffile

from lumagrid._files.codecs import Draft
from lumagrid._files.codecs.tiff import geography, stacks
from lumagrid._files.codecs.tiff.stacks import DESCRIPTION
from lumagrid._files.metadata import directories, exif
from lumagrid._files.metadata.directories import BYTE, Layout
from lumagrid._files.metadata.gathering import IPTC_TAG, PHOTOSHOP_TAG, XMP_TAG
from lumagrid._files.metadata.packing import Packer
from lumagrid._files.picture import Tag

# Offsets of 32 bits reach 4 GiB. This leaves room for pixels that compression makes larger.
_BIGTIFF_FROM = 7 * 2**29
_SOFTWARE = 305
# tifffile refuses to write a pointer to a directory by its code, but does so by its name.
_POINTERS = {exif.CAMERA: "ExifTag", exif.GPS: "GPSTag"}


def encode(file: IO[bytes], draft: Draft) -> None:
    if math.prod(draft.pixels.shape[:-3]) == 1:
        draft = replace(draft, pixels=draft.pixels.reshape(draft.pixels.shape[-3:]))
    pixels, storage, packer = draft.pixels, draft.like._storage, draft.packer
    tags = packer.exif_tags()
    main = {tag.code: tag for tag in tags[exif.MAIN]}
    stack_options, whole = stacks.options_for(draft)
    if storage.stack and not whole:
        packer.left_behind.append(f"the {storage.stack.dialect} axes")
    options = _sample_options(draft) | _take_own_tags(main) | stack_options
    ome = options.pop("ome", False)
    if DESCRIPTION in main and ("description" in options or ome):
        packer.left_behind.append("ImageDescription")
    elif DESCRIPTION in main:
        options["description"] = directories.content(main[DESCRIPTION], "<")
    main.pop(DESCRIPTION, None)
    further = [*main.values(), *geography.tags_for(packer), *_blocks(packer)]

    layout = Layout(big=pixels.nbytes >= _BIGTIFF_FROM)
    with tifffile.TiffWriter(file, byteorder="<", bigtiff=layout.big, ome=ome) as writer:
        children, pointers = exif.write_children(tags, exif.MAIN, file.seek(0, os.SEEK_END), layout)
        file.write(children)
        extras = [_as_extra_tag(tag, storage.repeated_tags) for tag in further + pointers]
        writer.write(
            pixels[..., 0] if draft.channels.total == 1 else pixels,
            extratags=[*extras, *options.pop("extratags", [])],
            iccprofile=draft.icc_profile,
            **options,
        )


def _sample_options(draft: Draft) -> dict[str, Any]:
    channels = draft.channels
    extras = range(channels.colours, channels.total)
    return {
        "photometric": "rgb" if channels.colours == 3 else "minisblack",
        "planarconfig": "contig" if channels.total > 1 else None,
        "extrasamples": ["unassalpha" if n == channels.alpha else "unspecified" for n in extras],
        "compression": "zlib",
        "predictor": draft.pixels.dtype.kind != "f",  # Few programs know the one for floats.
    }


def _take_own_tags(main: dict[int, Tag]) -> dict[str, Any]:
    """Remove the tags that tifffile has keywords for, and return those keywords."""
    across, down, unit, software = (main.pop(code, None) for code in (*exif.RESOLUTION, _SOFTWARE))
    program = directories.content(software, "<") if software else False
    options: dict[str, Any] = {"software": program}
    steps = [each.values[0] for each in (across, down or across) if each]
    if across and all(0 < step < 2**32 for step in steps):
        options["resolution"] = tuple(directories.fraction(step, 2**32 - 1) for step in steps)
        known = unit and unit.values[0] in list(tifffile.RESUNIT)
        options["resolutionunit"] = unit.values[0] if unit and known else exif.UNITS["in"]
    return options


def _blocks(packer: Packer) -> list[Tag]:
    private = packer.private("tags", "photoshop")
    blocks = {IPTC_TAG: packer.iptc(), XMP_TAG: packer.xmp(), PHOTOSHOP_TAG: private.photoshop}
    return [*(Tag(code, BYTE, each) for code, each in blocks.items() if each), *private.tags]


def _as_extra_tag(tag: Tag, repeated: frozenset[int]) -> tuple[Any, ...]:
    """As tifffile takes a tag. Last comes whether it is for the first page alone."""
    code = _POINTERS.get(tag.code, tag.code)
    return code, tag.type, len(tag.values), directories.terms(tag), tag.code not in repeated
