"""From the samples that a TIFF page stores to grey, RGB or CMYK pixels."""

import math
import operator
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF

from lumagrid._files import colour
from lumagrid._files.codecs import PALETTE, UnsupportedError
from lumagrid._files.picture import Channels
from lumagrid._files.pixels import widened

_TYPES = ("bool", "uint8", "uint16", "int16", "float16", "float32", "float64")
_LAB = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)
_LOG = (PHOTOMETRIC.LOGL, PHOTOMETRIC.LOGLUV)
_RGB = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.PALETTE, PHOTOMETRIC.LOGLUV)
_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.LOGL)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MOSAICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_CANON_RAW = b"CR\2\0"  # It follows the header.
_INKS = 4
# The axes that libtiff reverses when it makes RGB, by orientation. It never swaps them.
_LIBTIFF_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


def photometric(page: Any) -> int:
    if "PhotometricInterpretation" in page.tags:
        return page.photometric
    return PHOTOMETRIC.RGB if page.samplesperpixel >= 3 else PHOTOMETRIC.MINISBLACK


def is_cmyk(page: Any) -> bool:
    return photometric(page) == PHOTOMETRIC.SEPARATED


def is_linear(page: Any) -> bool:
    return photometric(page) in _LOG


def require_developed(tiff: Any) -> None:
    """A camera's raw file would pass for a TIFF of its preview."""
    tiff.filehandle.seek(8)
    is_canons = tiff.filehandle.read(len(_CANON_RAW)) == _CANON_RAW
    if is_canons or any(page.photometric in _MOSAICS for page in tiff.pages.first.pages or ()):
        raise UnsupportedError("it is a camera's raw file: develop it, and export a TIFF")


def require_supported(page: Any) -> None:
    if photometric(page) in _LAB:
        raise UnsupportedError(f"its colours are {page.photometric.name}: save it as RGB")
    if is_cmyk(page) and page.samplesperpixel - len(page.extrasamples) != _INKS:
        raise UnsupportedError("its inks are not CMYK: save it as RGB")
    if not is_linear(page) and (page.dtype is None or page.dtype.name not in _TYPES):
        kind = page.dtype or f"of {page.bitspersample} bits"
        raise UnsupportedError(f"its pixels are {kind}: save it as uint16, int16 or float32")
    if page.bitspersample == 24 and page.predictor > 1:
        raise UnsupportedError("its floats of 24 bits have a predictor: save it as float32")
    if not _needs_libtiff(page) and page.compression not in TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise UnsupportedError(f"its compression is {name}: save it with ZIP or LZW")


def left_behind(page: Any, as_stored: bool) -> list[str]:
    """What a page says about its samples that grey or RGB with alpha cannot say."""
    kind = photometric(page)
    table = page.colormap if kind == PHOTOMETRIC.PALETTE and not as_stored else np.zeros(1, int)
    facts = {
        "the meaning of its samples": kind not in (*_GREY, *_RGB, PHOTOMETRIC.SEPARATED),
        "a second alpha": sum(each in _ALPHAS for each in page.extrasamples) > 1,
        "the 16 bits of its palette": table.max() > 255
        and ((table % 257 > 0) & (table % 256 > 0)).any(),
    }
    return [name for name, applies in facts.items() if applies]


def recoding(page: Any, as_stored: bool) -> str:
    """How `converted` changes numbers that may be measurements. A single bit is only ink."""
    kind, bits = photometric(page), page.bitspersample
    if kind == PHOTOMETRIC.PALETTE and not as_stored:
        return PALETTE
    if kind == PHOTOMETRIC.MINISWHITE and not as_stored and bits != 1:
        return "its values were inverted, to make zero black"
    if _needs_widening(page) and bits != 1:
        return f"its values of {bits} bits were stretched"
    return ""


def _needs_widening(page: Any) -> bool:
    bits = page.bitspersample  # A tuple if the channels differ, which tifffile widens itself.
    is_unsigned = page.dtype is not None and page.dtype.kind in "bu"
    return is_unsigned and isinstance(bits, int) and bits not in (8, 16)


def require_whole(page: Any) -> None:
    """tifffile would fill missing strips with black, and its codecs a cut one with grey."""
    first = page.keyframe
    offsets, lengths = page.dataoffsets, page.databytecounts
    if first.is_contiguous:  # The length of plain pixels is known, and some programs misstate it.
        offsets, lengths = offsets[:1], (first.nbytes,)
    too_few = not first.is_contiguous and len(offsets) < math.prod(first.chunked)
    if too_few or max(map(operator.add, offsets, lengths)) > page.parent.filehandle.size:
        raise ValueError("some of its strips or tiles are missing")


def channels_of(page: Any, as_stored: bool) -> tuple[Channels, bool]:
    """What the decoded channels mean, with CMYK as RGB, and whether alpha is premultiplied."""
    kind, count, extras = photometric(page), page.samplesperpixel, tuple(page.extrasamples)
    if kind == PHOTOMETRIC.PALETTE and not as_stored:
        count += 2
    elif is_cmyk(page):
        count -= 1
    colours = 3 if (kind in _RGB or is_cmyk(page)) and count >= 3 else 1
    if not extras and count == colours + 1:  # As OpenCV writes alpha.
        extras = (EXTRASAMPLE.UNASSALPHA,)
    for index, extra in zip(range(count - len(extras), count), extras, strict=True):
        if extra in _ALPHAS and index >= colours:
            return Channels(count, colours, index), extra == EXTRASAMPLE.ASSOCALPHA
    return Channels(count, colours), False


def _needs_libtiff(page: Any) -> bool:
    """tifffile decodes no logarithmic colour, and YCbCr and JPEG only in their usual forms."""
    kind, is_jpeg = photometric(page), page.compression == COMPRESSION.JPEG
    if is_jpeg and page.planarconfig == PLANARCONFIG.SEPARATE:
        return kind in _RGB and page.samplesperpixel == 3
    return kind in _LOG or (kind == PHOTOMETRIC.YCBCR and not is_jpeg)


def decode(page: Any, as_stored: bool) -> np.ndarray:
    """One page as (depth, height, width, channels), where the depth is 1 unless it is a volume."""
    require_whole(page)
    first = page.keyframe
    if _needs_libtiff(first):
        return _through_libtiff(page)[None]
    return converted(page.asarray(), first, as_stored)


def converted(stored: np.ndarray, page: Any, as_stored: bool) -> np.ndarray:
    """The samples of any number of pages like this one, as (pages, height, width, channels)."""
    height, width = page.imagelength, page.imagewidth
    stored = np.moveaxis(stored.reshape(-1, *page.shaped), 1, -1)
    pixels = stored.reshape(-1, height, width, page.samplesperpixel)
    kind = photometric(page)
    if kind == PHOTOMETRIC.PALETTE and not as_stored:
        table = page.colormap.T
        # Some programs fill the table with values of 8 bits, where the standard has 16.
        table = (table // 257 if table.max() > 255 else table).astype(np.uint8)
        colours = table.take(pixels[..., 0], axis=0, mode="clip")
        return np.concatenate([colours, pixels[..., 1:].astype(np.uint8)], axis=-1)
    if _needs_widening(page):
        pixels = widened(pixels, page.bitspersample)
    if kind == PHOTOMETRIC.MINISWHITE and not as_stored:
        grey = pixels[..., 0]
        grey[...] = 1 - grey if grey.dtype.kind == "f" else ~grey
    return pixels


def _through_libtiff(page: Any) -> np.ndarray:
    first, file = page.keyframe, page.parent.filehandle
    file.seek(0)
    pixels = imagecodecs.tiff_decode(file.read(), page.index, asrgb=not is_linear(first))
    if is_linear(first):
        is_grey = pixels.ndim == 2
        return pixels[..., None] if is_grey else colour.with_srgb_primaries(pixels, colour.XYZ)
    flips = _LIBTIFF_FLIPS.get(first.tags.valueof("Orientation", 1), ())
    return np.flip(pixels[..., : first.samplesperpixel], flips)
