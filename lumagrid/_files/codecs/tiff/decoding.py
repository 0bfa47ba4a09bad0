"""Choosing the pages of a TIFF, and gathering what its tags say."""

import math
from typing import IO, Any, NamedTuple

import numpy as np
import tifffile

from lumagrid._files.codecs import Decoded, require_within_limit
from lumagrid._files.codecs.tiff import accounting, geography, samples, stacks
from lumagrid._files.metadata import directories
from lumagrid._files.metadata.directories import Layout
from lumagrid._files.metadata.gathering import ICC_TAG, Gathered
from lumagrid._files.picture import ColourTags

_PHOTOSHOP_LAYERS = 37724
_READ_ELSEWHERE = (_PHOTOSHOP_LAYERS, stacks.DESCRIPTION)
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
        _gather(tiff, found)
        # In ImageJ, a palette only colours the display of measurements, which a stack should keep.
        as_stored = every_page and tiff.is_imagej
        stack = stacks.describe(tiff, found, as_stored)
        selection = _all_pages(tiff, found, as_stored) if every_page else _first_page(tiff, found)
        if stack and every_page:
            with found.sparing_the_picture("axes"):
                stack = stack._replace(axes=tiff.series[0].axes)
        found.left_behind += samples.left_behind(first, as_stored)
        channels, premultiplied = samples.channels_of(first, as_stored)
        pixels = _pixels(selection, first, channels.total, as_stored)
        decoded = Decoded(
            pixels=pixels if every_page else pixels[:1],
            metadata=found,
            batch=selection.batch,
            more_pages=selection.more,
            channels=channels,
            cmyk=samples.is_cmyk(first),
            premultiplied=premultiplied,
            icc_profile=first.iccprofile if isinstance(first.iccprofile, bytes) else None,
            colour_tags=ColourTags(gamma=1.0 if samples.is_linear(first) else None),
            stack=stack,
            recoding=max(samples.recoding(page.keyframe, as_stored) for page in selection.pages),
            losses=["its layers were left out"] * (_PHOTOSHOP_LAYERS in first.tags),
        )
        if every_page or not selection.more:  # Otherwise whole pages have been left out.
            with found.sparing_the_picture("tags"):
                accounting.account_for(tiff, selection.pages, selection.run, decoded)
        return decoded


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
    more = more or any(_is_picture(page.aspage(), found) for page in pages)
    return _Selection([first], more=more)


def _is_cut_short(tiff: Any, page: Any) -> bool:
    """Whether a page points to a next one that is not there. tifffile would only log that."""
    layout = Layout(tiff.byteorder, tiff.is_bigtiff)
    following = directories.read(tiff.filehandle, page.offset, layout).following
    return following != 0 and page.index + 1 == len(tiff.pages)


def _all_pages(tiff: Any, found: Gathered, as_stored: bool) -> _Selection:
    first = tiff.pages.first
    if len(tiff.pages) > 1 and _is_cut_short(tiff, tiff.pages[-1]):
        raise ValueError("its last pages are missing")
    # Each page is read by its own tags. In a series, tifffile takes the first one's for all.
    _, *later = (page.aspage() for page in tiff.pages)
    pictures = [first, *(page for page in later if _is_picture(page, found))]
    kind, described = _kind(first, as_stored), []
    alike = {page.offset: page for page in pictures if _kind(page, as_stored) == kind}
    with found.sparing_the_picture("axes"):
        stacks.distrust_stale_axes(tiff)
        described = [each for each in tiff.series if _is_picture(each.keyframe, found)]
    series = [each for each in described if _kind(each.keyframe, as_stored) == kind]
    more = len(alike) < len(pictures) or len(series) < len(described)
    counts = [each.size * first.imagedepth // each.keyframe.size for each in series]
    count = sum(counts)
    if 0 < count < stacks.pages_in_run(tiff) or (count <= 1 and _is_cut_short(tiff, first)):
        raise ValueError("its last pages are missing")
    batches = {_batch(each.shape, planes) for each, planes in zip(series, counts, strict=True)}
    batch = batches.pop() if len(batches) == 1 else (count,)
    batch = batch if math.prod(batch) == count else (len(series), *batch)
    if len(series) == len(alike) == 1 and len(series[0]) * first.imagedepth < count:
        return _Selection([first], batch, more, run=series[0])
    pages = [page for each in series for page in each if page and page.parent is tiff]
    if len(pages) * first.imagedepth != count or alike.keys() - {page.offset for page in pages}:
        # The description is not that of these pages, as after some were appended.
        found.left_behind += ["the axes of its description"] * (count > 1)
        return _Selection(list(alike.values()), (len(alike) * first.imagedepth,), more)
    if series[0].kind == "generic":  # Its series group pages by their encoding, out of order.
        pages.sort(key=lambda page: page.offset if page.is_subifd else page.index)
    elif batches:
        found.left_behind.append("the division of its pages into series")
    return _Selection([alike.get(page.offset, page) for page in pages], batch, more)


def _kind(page: Any, as_stored: bool) -> tuple[Any, ...]:
    """What pages must share to make a batch."""
    size = page.imagedepth, page.imagelength, page.imagewidth
    turn = page.tags.valueof("Orientation", 1)
    return size, page.dtype, samples.channels_of(page, as_stored), samples.is_cmyk(page), turn


def _batch(shape: tuple[int, ...], planes: int) -> tuple[int, ...]:
    """The leading axes of a series that count its planes."""
    leading = (shape[:axes] for axes in range(len(shape)))
    return next((each for each in leading if math.prod(each) == planes), (planes,))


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


def _gather(tiff: Any, found: Gathered) -> None:
    first, file, others = tiff.pages.first, tiff.filehandle, []
    with found.sparing_the_picture("tags"):
        layout = Layout(tiff.byteorder, tiff.is_bigtiff)
        main = directories.read(file, first.offset, layout)
        skipped = {*_READ_ELSEWHERE, *accounting.implied_tags(first)}
        skipped.update([ICC_TAG] * isinstance(first.iccprofile, bytes))
        skipped.update(stacks.IMAGEJ_TAGS if tiff.is_imagej else ())
        main = main._replace(tags=[tag for tag in main.tags if tag.code not in skipped])
        others = geography.take(found.add_directory(file, main, layout), found)
    carried = []
    for tag in others:
        is_opaque = isinstance(tag.values, bytes) and tag.type != directories.ASCII
        if (is_opaque and tag.code not in _WINDOWS_TEXTS) or tag.code == _MICRO_MANAGER:
            # These may hold offsets.
            found.left_behind.append(tifffile.TIFF.TAGS.get(tag.code, f"tag {tag.code}"))
        else:
            carried.append(tag)
    found.add_private_tags(carried, file.size)
    values = found.values
    across, down = values.get("XResolution"), values.get("YResolution")
    if isinstance(across, float) and isinstance(down, float) and across > 0:
        found.add({"ResolutionUnit": "in", "PixelAspectRatio": down / across})
    if iso := values.get("Exif:PhotographicSensitivity"):  # In TIFF, OpenImageIO has its old name.
        found.add({"Exif:ISOSpeedRatings": iso})
