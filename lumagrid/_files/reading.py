"""From a file to a `Picture`."""

import io
import os
from collections.abc import Callable
from functools import partial
from typing import IO, Literal

import numpy as np

from lumagrid._files import colour, formats
from lumagrid._files.codecs import Decoded, UnsupportedError
from lumagrid._files.formats import Format, PathLike
from lumagrid._files.picture import Channels, Picture, Storage
from lumagrid._files.pixels import from_ink, split, unpremultiply
from lumagrid._loading import load

Source = PathLike | bytes | bytearray | memoryview | IO[bytes]

# What often hides behind the wrong suffix, as after a download.
_IMPOSTORS = {
    b"GIF8": "gif",
    b"BM": "bmp",
    b"8BPS": "psd",
    b"%PDF": "pdf",
    b"\xff\x0a": "jxl",
    b"\0\0\0\x0cJXL ": "jxl",
    b"\0\0\0\x0cjP  ": "jp2",
}
_UNLIKE_PAGES = "its pages, parts or frames are not all of one size and kind"


def read(path: Source, *, pages: Literal["first", "all"] = "first") -> Picture:
    """Read a JPEG, PNG, TIFF, WebP, AVIF, HEIC, OpenEXR or Radiance HDR file.

    Parameters
    ----------
    path : str, path, bytes or binary file object
        The name of a file with one of those formats' suffixes, or a file's content. A file object
        is read from its position to its end, and is left open. The pixels may take up to 4 GiB.
    pages : {"first", "all"}
        "all" gives the pages, parts or frames as a batch, even if there is only one. An ImageJ or
        OME stack keeps its axes, such as (time, depth, channel, height, width).

    Returns
    -------
    Picture
        Upright pixels at the file's own depth, with its colour profile and metadata.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If it is damaged, unsupported or too large, or if its pages make no batch.

    Warns
    -----
    UserWarning
        If CMYK was converted, or further pages, channels or a gain map were left out.

    Examples
    --------
    >>> import io, numpy as np, lumagrid as lg
    >>> lg.write(upload := io.BytesIO(), np.zeros((4, 6, 3), np.uint8), format="png")
    >>> lg.read(upload.getvalue()).pixels.shape
    (4, 6, 3)
    """
    if not (isinstance(pages, str) and pages in ("first", "all")):
        raise ValueError(f"pages must be 'first' or 'all', not {pages!r}")
    kind, decoded = _decode(path, every_page=pages == "all", name_notes=True)
    if pages == "all" and decoded.more_pages:
        name = formats.label_of(path)
        raise ValueError(f"cannot read {name}: {_UNLIKE_PAGES}: split it, or pass pages='first'")
    return _as_picture(path, decoded, kind, every_page=pages == "all")


def read_for(result: Format | None, path: Source) -> Picture:
    """Read what a file of the result's format can take. Pages unlike the first cause a warning."""
    every_page = result is formats.TIFF
    # Canon's notes are named by a large library, and only OpenEXR has a place for those names.
    kind, decoded = _decode(path, every_page, name_notes=result is formats.EXR)
    return _as_picture(path, decoded, kind, every_page)


def _open(source: Source) -> IO[bytes]:
    """A file that can seek, and that starts where the image does."""
    if isinstance(source, str | os.PathLike):
        return open(os.fspath(source), "rb")
    is_text = isinstance(source, io.TextIOBase)
    content = source.read() if hasattr(source, "read") and not is_text else source
    if not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(
            f"path must be a name, bytes or a file opened with 'rb', not {type(source).__name__}"
        )
    if not content:
        raise ValueError(
            f"cannot read {formats.label_of(source)}: there are no bytes to read. "
            "A file object that has been read or written needs seek(0) first"
        )
    return io.BytesIO(content)


def _decode(source: Source, every_page: bool, name_notes: bool) -> tuple[Format, Decoded]:
    with _open(source) as file:
        if isinstance(source, str | os.PathLike):
            formats.format_of(source, "read")  # Many files that are no images start as TIFF does.
        kind, decoded = _decode_file(file, formats.label_of(source), every_page)
        if name_notes:
            canon = load("lumagrid._files.metadata.canon")
            canon.add_entries(file, kind.suffixes[0], decoded.metadata)
    return kind, decoded


def _decode_file(file: IO[bytes], name: str, every_page: bool) -> tuple[Format, Decoded]:
    start = file.read(formats.SIGNATURE_BYTES)
    file.seek(0)
    try:
        kind = formats.recognise(start) or _refuse(start)
        return kind, kind.codec().decode(file, every_page)
    except UnsupportedError as reason:
        raise ValueError(f"cannot read {name}: {reason}") from None
    except Exception as error:  # Each library has its own ways to fail on a damaged file.
        if isinstance(error, MemoryError | ImportError) or getattr(error, "filename", None):
            raise
        complaint = str(error).strip().partition("\n")[0].strip() or type(error).__name__
        raise ValueError(
            f"cannot read {name}: it is damaged, cut short or not an image ({complaint}): "
            "copy or export it again"
        ) from error


def _refuse(start: bytes) -> Format:
    for signature, name in _IMPOSTORS.items():
        if start.startswith(signature):
            raise UnsupportedError(f"it is really a {name} file: save it as PNG")
    raise ValueError("no supported format starts as it does")


def _as_picture(source: Source, decoded: Decoded, kind: Format, every_page: bool) -> Picture:
    if decoded.metadata.orientation in range(2, 9):
        load("lumagrid._files.turning").make_upright(decoded)
    pixels, profile, found = decoded.pixels, decoded.icc_profile or None, decoded.metadata
    losses, tags = decoded.losses, decoded.colour_tags
    if decoded.more_pages:
        losses.append(
            f"{_UNLIKE_PAGES}, and only the first {len(pixels)} could be read"
            if every_page
            else "it holds several pages, parts or frames, and only the first was read"
        )
    if decoded.cmyk:
        losses.append("CMYK became RGB without its profile: for true colours, export it as RGB")
        pixels, profile = _page_by_page(from_ink, pixels), None
    channels = decoded.channels or Channels.usual(pixels.shape[-1])
    premultiplied = decoded.premultiplied and channels.alpha is not None
    if premultiplied:
        shown, alpha = split(pixels, channels)
        if pixels.dtype.kind != "f" and (shown > alpha).any():
            losses.append("colours that are brighter than their alpha allows were lost")
        pixels = _page_by_page(partial(unpremultiply, channels=channels), pixels)
    pixels = np.require(pixels, requirements=["C", "W"])
    batch = (decoded.batch or (len(pixels),)) if every_page else ()
    _, height, width, count = pixels.shape
    linear = colour.profile_is_linear(profile) if profile else colour.gamma_of(tags) == 1
    formats.report_losses(source, losses)
    return Picture(
        pixels=pixels.reshape(*batch, height, width, *([count] if count > 1 else [])),
        linear=kind.linear or linear,
        icc_profile=profile,
        metadata=dict(found.values),
        _storage=Storage(
            attribute_types=found.attribute_types,
            premultiplied=premultiplied,
            windows=decoded.windows,
            format=kind.name,
            batch=batch,
            size=(height, width),
            channels=channels,
            colour_tags=tags,
            stack=decoded.stack,
            original_metadata=found.values,
            original_profile=profile,
            xmp=found.xmp,
            private=found.private._replace(blocks=tuple(found.blocks)),
            tags=found.tags,
            sources=tuple(found.sources),
            repeated_tags=decoded.repeated_tags,
            byte_order=found.byte_order,
            bits=decoded.bits,
            lossless=decoded.lossless,
            recoding=decoded.recoding,
            losses=tuple(losses),
            left_behind=tuple(dict.fromkeys(found.left_behind)),
        ),
    )


def _page_by_page(convert: Callable[[np.ndarray], np.ndarray], pages: np.ndarray) -> np.ndarray:
    """Conversions work in floats, which for a whole stack would take many times its memory."""
    first = convert(pages[0])
    result = np.empty((len(pages), *first.shape), first.dtype)
    for index, page in enumerate(pages):
        converted = convert(page) if index else first
        # Any page of half floats may turn out to need more room.
        result = result.astype(np.promote_types(result.dtype, converted.dtype), copy=False)
        result[index] = converted
    return result
