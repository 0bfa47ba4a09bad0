"""Choosing the pages of a TIFF, and gathering what its tags say."""

import math
import struct
from typing import IO, Any, NamedTuple

import numpy as np
import tifffile

from lumagrid._files.codecs import Decoded, require_within_limit
from lumagrid._files.codecs.tiff import geography, samples, stacks
from lumagrid._files.metadata import directories
from lumagrid._files.metadata.directories import Layout
from lumagrid._files.metadata.gathering import Gathered
from lumagrid._files.picture import ColourTags, Tag

_PHOTOSHOP_LAYERS = 37724
# The depth of a volume and of its tiles, the settings of LERC, and ImageJ's part of a `Stack`.
_READ_ELSEWHERE = (32997, 32998, 50674, 50838, 50839)
_WINDOWS_TEXTS = range(40091, 40096)
_MICRO_MANAGER = 51123  # Text, but readers take it to promise an index at the file's start.


class _Selection(NamedTuple):
    pages: list[Any]
    batch: tuple[int, ...] = ()
    more: bool = False
    # ImageJ writes the directory of the first page alone, and the pixels of all pages in one run.
    run: Any = None


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    # The flags keep tifffile from opening the other files of a microscope's data set.
    with tifffile.TiffFile(file, is_mmstack=False, is_ndtiff=False) as tiff:
        first = tiff.pages.first
        samples.require_developed(tiff)
        samples.require_supported(first)
        found = Gathered()
        _gather(tiff, file, found)
        # In ImageJ, a palette only colours the display of measurements, which a stack should keep.
        as_stored = every_page and tiff.is_imagej
        stack = stacks.describe(tiff, found, as_stored)
        selection = _all_pages(tiff, found) if every_page else _first_page(tiff, found)
        channels, premultiplied = samples.channels_of(first, as_stored)
        pixels = _pixels(selection, first, channels.total, as_stored)
        return Decoded(
            pixels=pixels if every_page else pixels[:1],
            metadata=found,
            batch=selection.batch,
            more_pages=selection.more,
            channels=channels,
            cmyk=samples.is_cmyk(first),
            premultiplied=premultiplied,
            icc_profile=first.iccprofile,
            colour_tags=ColourTags(gamma=1.0 if samples.is_linear(first) else None),
            stack=stack,
            losses=["its layers were left out"] * (_PHOTOSHOP_LAYERS in first.tags),
        )


def _is_picture(page: Any, found: Gathered) -> bool:
    if page.is_mask:
        found.left_behind.append("its mask")
    elif page.is_reduced:
        found.left_behind.append("its overviews")
    return not (page.is_mask or page.is_reduced)


def _first_page(tiff: Any, found: Gathered) -> _Selection:
    pages = iter(tiff.pages)
    first = next(pages)
    more = first.imagedepth > 1 or stacks.pages_in_run(tiff) > 1 or _is_cut_short(tiff, first)
    return _Selection(
        [first], more=more or any(_is_picture(page.aspage(), found) for page in pages)
    )


def _is_cut_short(tiff: Any, page: Any) -> bool:
    """Whether a page points to a next one that is not there. tifffile would only log that."""
    form, file = tiff.tiff, tiff.filehandle
    file.seek(page.offset)
    (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    file.seek(page.offset + form.tagnosize + count * form.tagsize)
    pointer = file.read(form.offsetsize).ljust(form.offsetsize, b"\0")
    return struct.unpack(form.offsetformat, pointer)[0] != 0 and page.index + 1 == len(tiff.pages)


def _all_pages(tiff: Any, found: Gathered) -> _Selection:
    first = tiff.pages.first
    if len(tiff.pages) > 1 and _is_cut_short(tiff, tiff.pages[-1]):
        raise ValueError("its last pages are missing")
    stacks.distrust_stale_axes(tiff)
    series = [each for each in tiff.series if _is_picture(each.keyframe, found)] or tiff.series[:1]
    alike = [each for each in series if _kind(each.keyframe) == _kind(first)]
    plane_size = first.size // first.imagedepth
    count = sum(each.size for each in alike) // plane_size
    if count < stacks.pages_in_run(tiff) or (count == 1 and _is_cut_short(tiff, first)):
        raise ValueError("its last pages are missing")
    # tifffile takes any page of half the size for an overview, whether or not the file says so.
    smaller = [level for each in alike for level in each.levels[1:]]
    others = [level for level in smaller if _is_picture(level.keyframe, found)]
    batches = {_batch(each.shape, each.size // plane_size) for each in alike}
    batch = batches.pop() if len(batches) == 1 else (count,)
    batch = batch if math.prod(batch) == count else (len(alike), *batch)
    more = len(alike) < len(series) + len(others)
    if len(alike) == 1 and len(alike[0]) * first.imagedepth < count:
        return _Selection([first], batch, more, run=alike[0])
    pages = [page for each in alike for page in each]
    if not all(page is not None and page.parent is tiff for page in pages):
        raise ValueError("some of its planes are missing")
    if alike[0].kind == "generic":  # Its series group pages by their encoding, out of order.
        pages.sort(key=lambda page: page.offset if page.is_subifd else page.index)
    if len(pages) > 1 and _has_own_words(pages[1].aspage(), first):
        found.left_behind.append("the descriptions of its later pages")
    return _Selection(pages, batch, more)


def _kind(page: Any) -> tuple[Any, ...]:
    """What pages must share to make a batch."""
    size = page.imagedepth, page.imagelength, page.imagewidth
    turn = page.tags.valueof("Orientation", 1)
    return size, page.dtype, samples.channels_of(page, False), samples.is_cmyk(page), turn


def _batch(shape: tuple[int, ...], planes: int) -> tuple[int, ...]:
    """The leading axes of a series that count its planes."""
    leading = (shape[:axes] for axes in range(len(shape)))
    return next((each for each in leading if math.prod(each) == planes), (planes,))


def _has_own_words(page: Any, first: Any) -> bool:
    words = page.tags.valueof("PageName"), page.shaped_description is None and page.description
    return any(
        each and each not in (first.tags.valueof("PageName"), first.description) for each in words
    )


def _pixels(selection: _Selection, first: Any, channels: int, as_stored: bool) -> np.ndarray:
    depth, height, width = first.imagedepth, first.imagelength, first.imagewidth
    count = max(math.prod(selection.batch), depth)
    sample_bytes = 4 if samples.is_linear(first) else first.dtype.itemsize
    require_within_limit(count, height, width, channels * sample_bytes)
    if selection.run is not None:
        return samples.converted(selection.run.asarray(), first, as_stored)
    page = samples.decode(selection.pages[0], as_stored)
    if len(selection.pages) == 1:
        return page
    pixels = np.empty((len(selection.pages), *page.shape), page.dtype)
    for index, each in enumerate(selection.pages):
        pixels[index] = samples.decode(each, as_stored) if index else page
    return pixels.reshape(count, *page.shape[1:])


def _gather(tiff: Any, file: IO[bytes], found: Gathered) -> None:
    others: dict[int, Tag] = {}
    with found.sparing_the_picture("tags"):
        layout = Layout(tiff.byteorder, tiff.is_bigtiff)
        others = found.add_directory(file, tiff.pages.first.offset, layout)
    geography.take(others, found)
    carried = []
    for code, tag in others.items():
        if (tag.type == directories.ASCII and code != _MICRO_MANAGER) or code in _WINDOWS_TEXTS:
            carried.append(tag)
        elif code not in (
            *_READ_ELSEWHERE,
            _PHOTOSHOP_LAYERS,
        ):  # These may hold offsets.
            found.left_behind.append(tifffile.TIFF.TAGS.get(code, f"tag {code}"))
    found.add_private_tags(carried)
    values = found.values
    across, down = values.get("XResolution"), values.get("YResolution")
    if isinstance(across, float) and isinstance(down, float) and across > 0:
        found.add({"ResolutionUnit": "in", "PixelAspectRatio": down / across})
    if iso := values.get("Exif:PhotographicSensitivity"):  # In TIFF, OpenImageIO has its old name.
        found.add({"Exif:ISOSpeedRatings": iso})
