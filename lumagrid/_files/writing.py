"""From pixels to a file."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any, Literal

import numpy as np

from lumagrid._arrays import is_lazy, on_device
from lumagrid._arrays.axes import check_channel_axis, find_axes
from lumagrid._arrays.host import Host
from lumagrid._atomic import replacing
from lumagrid._files import colour, formats
from lumagrid._files.codecs import Draft, UnsupportedError
from lumagrid._files.formats import HDR, HEIC, PNG, TIFF, Format, FormatName, PathLike
from lumagrid._files.picture import NO_DATA, Channels, ColourTags, Picture, Storage, channels_of
from lumagrid._files.pixels import as_rgb, as_type, is_opaque, join, split
from lumagrid._loading import load

_SLACK = 1e-3  # Filters overshoot 0..1 by rounding, which is no loss to report.
_BRIGHTEST_RADIANCE = 1e38


def write(
    path: PathLike | IO[bytes],
    pixels: Any,
    *,
    like: Picture | None = None,
    quality: int | None = None,
    channel_axis: int | Literal["auto"] | None = "auto",
    format: FormatName | None = None,
) -> None:
    """Write an image atomically, in the format that the suffix names, over any file there.

    Values change type if the format needs it, but never tone curve or colour space.

    Parameters
    ----------
    path : str, path or binary file object
        A name that ends in .jpg, .png, .tif, .webp, .avif, .heic, .exr or .hdr. A file object gets
        the whole image at its position, once that is encoded, and is left open.
    pixels : array
        An image, or for TIFF also a batch, which becomes pages. It is not premultiplied, and white
        is 1 for floats.
    like : Picture, optional
        The picture whose colour profile, metadata, axes and meaning of channels to keep.
    quality : int, optional
        From 1 to 100, for the formats that compress with loss. By default it is 95 for JPEG, 90
        for AVIF and 80 for HEIC, and WebP is lossless.
    channel_axis : int, None or "auto"
        The axis of the channels, or None for grey. Axes before the image's are a batch. "auto"
        goes by `like` if that is a batch, and otherwise takes the last of three or more axes.
    format : {"jpg", "png", "tif", "webp", "avif", "heic", "exr", "hdr"}, optional
        The format, whatever the suffix. A file object needs it.

    Raises
    ------
    OSError
        If the file cannot be written. What was at `path` is then untouched.

    Warns
    -----
    UserWarning
        For each thing that the format cannot hold: depth, range, channels, colour or metadata.

    Examples
    --------
    >>> import io, numpy as np, lumagrid as lg
    >>> lg.write(reply := io.BytesIO(), np.zeros((4, 6, 3), np.uint8), format="jpg", quality=80)
    >>> lg.read(reply.getvalue()).pixels.shape
    (4, 6, 3)
    """
    formats.report_losses(path, store(path, pixels, like, quality, channel_axis, format=format))


def store(
    path: PathLike | IO[bytes],
    pixels: Any,
    like: Picture | None,
    quality: int | None,
    channel_axis: Any,
    *,
    format: str | None = None,
    only_whole: bool = False,
) -> list[str]:
    """Write, and return the losses. With `only_whole`, a loss leaves the old file in place."""
    kind, name = _format_for(path, format), formats.label_of(path)
    if like is not None and not isinstance(like, Picture):
        raise TypeError(f"like must be a Picture from read, not {type(like).__name__}")
    pixels = _on_host(pixels)
    like = like or Picture(pixels=pixels)
    losses: list[str] = []
    _check_quality(quality, kind, losses)
    pixels = _channels_last(pixels, channel_axis, like, kind, losses)
    if max(pixels.shape[-3:-1]) > kind.longest_side:
        raise OSError(f"cannot write {name}: {kind.name} has sides of at most {kind.longest_side}")
    pixels, channels = _fit_channels(pixels, like, kind, losses)
    stored = _fit_type(pixels, kind, like, losses)
    rescaled = stored.dtype != pixels.dtype and not stored.dtype.kind == pixels.dtype.kind == "f"
    if rescaled and NO_DATA in like.metadata:
        losses.append(f"the no-data value does not apply to {stored.dtype}, and was dropped")
        like = replace(like, metadata={k: v for k, v in like.metadata.items() if k != NO_DATA})
    profile, tags = _colour_space(like, stored.dtype, channels.colours, kind, losses)
    packer = load("lumagrid._files.metadata.packing").Packer(like, kind.name, stored.shape[-3:-1])
    draft = Draft(
        pixels=stored,
        channels=channels,
        like=like,
        quality=None if quality is None else int(quality),
        icc_profile=profile,
        colour_tags=tags,
        packer=packer,
    )
    with _destination(path) as file:
        try:
            kind.codec().encode(file, draft)
        except UnsupportedError as reason:
            raise ValueError(f"cannot write {name}: {reason}") from None
        file.seek(0, os.SEEK_END)
        file.write(packer.private("trailer").trailer)
        losses += packer.losses()
        if only_whole:
            require_whole(name, losses + _changes_of_coding(like._storage, kind, quality))
    return losses


def _format_for(path: Any, format: str | None) -> Format:
    if isinstance(path, str | os.PathLike):
        return formats.format_of(path) if format is None else formats.format_named(format)
    if isinstance(path, io.TextIOBase) or not hasattr(path, "write"):
        raise TypeError(
            f"path must be a name or a file opened with 'wb', not {type(path).__name__}"
        )
    if format is None:
        raise ValueError("a file object has no suffix to go by: pass a format, such as 'png'")
    return formats.format_named(format)


@contextmanager
def _destination(path: PathLike | IO[bytes]) -> Iterator[IO[bytes]]:
    """An empty file that can seek. It reaches `path` only if nothing goes wrong."""
    if not isinstance(path, str | os.PathLike):
        yield (encoded := io.BytesIO())
        rest = encoded.getvalue()
        while rest:  # A file without a buffer, such as a socket's, may take only a part.
            taken = path.write(rest)
            rest = rest[taken:] if isinstance(path, io.RawIOBase) else b""
        return
    with replacing(path) as temporary:
        try:
            with open(temporary, "wb") as file:
                yield file
        except OSError as error:
            raise type(error)(f"cannot write {path}: {error.strerror or error}") from None


def _changes_of_coding(old: Storage, kind: Format, quality: int | None) -> list[str]:
    """These are no loss to a copy, but they are once the original is gone."""
    changes = {
        "it was saved without loss": old.lossless and quality is None,
        f"it is really a {old.format} file": old.format != kind.name,
        old.recoding: old.recoding,
    }
    return [change for change, applies in changes.items() if applies]


def require_whole(path: PathLike, losses: Sequence[str]) -> None:
    if losses:
        raise ValueError(
            f"{path} was not replaced, because the result would hold less ({'; '.join(losses)}): "
            "name another output"
        )


def _on_host(pixels: Any) -> np.ndarray:
    if isinstance(pixels, Picture):
        raise TypeError("pixels must be an array: pass picture.pixels, and like=picture")
    if not is_lazy(pixels) and on_device(pixels):
        raise TypeError("pixels is on a GPU: copy it to the host first")
    return Host("cpu").take("pixels", pixels)


def _check_quality(quality: Any, kind: Format, losses: list[str]) -> None:
    if quality is None:
        return
    if isinstance(quality, bool) or not isinstance(quality, int | np.integer):
        raise TypeError(f"quality must be a whole number from 1 to 100, not {quality!r}")
    if not 1 <= quality <= 100:
        raise ValueError(f"quality must be from 1 to 100, not {quality}")
    if not kind.takes_quality:
        losses.append(f"quality has no effect on {kind.name}: leave it out, or use .jpg or .webp")


def _channels_last(
    pixels: np.ndarray, channel_axis: Any, like: Picture, kind: Format, losses: list[str]
) -> np.ndarray:
    """The pixels as (batch..., height, width, channels)."""
    if pixels.ndim < 2 or not pixels.size:
        raise ValueError(
            f"pixels must be one image or a batch of them, but has shape {pixels.shape}"
        )
    if (channel_axis := check_channel_axis(channel_axis)) == "auto":
        channel_axis = _likely_channel_axis(pixels.shape, like, losses)
    axes = find_axes("pixels", pixels.shape, channel_axis)
    pixels = pixels[..., None] if axes.channel_axis is None else axes.channels_last(pixels)
    if kind is TIFF or not axes.batch:
        return pixels
    if like._storage.batch == axes.batch == (1,):  # A plain picture, read with all its pages.
        return pixels[0]
    raise ValueError(
        f"{kind.name} holds one image, but pixels is a batch of shape {axes.shape}: "
        "write a TIFF, or each image to a file of its own"
    )


def _likely_channel_axis(shape: tuple[int, ...], like: Picture, losses: list[str]) -> Any:
    batch, known = like._storage.batch, like._storage.channels
    if len(shape) == 2:
        return None
    if known and known.total > 1 and known.total == shape[-1]:
        return -1
    if batch and known and known.total == 1 and (shape[-2:] == like._storage.size or shape[-1] > 4):
        return None
    if len(shape) == 3 and shape[-1] > 4:
        losses.append(
            f"shape {shape} was written as one image of {shape[-1]} channels: pass channel_axis="
            "None for pages of grey, or the axis of the channels, which also silences this"
        )
        return -1
    return "auto"


def _fit_channels(
    pixels: np.ndarray, like: Picture, kind: Format, losses: list[str]
) -> tuple[np.ndarray, Channels]:
    count, name = pixels.shape[-1], kind.name
    channels = channels_of(like, count)
    if count in kind.channels and (kind.holds_floats or channels == Channels.usual(count)):
        return pixels, channels
    if count > 4 and channels != like._storage.channels:
        raise ValueError(
            f"{name} cannot hold the {count} channels of shape {pixels.shape}: put the "
            "channels last or pass channel_axis. A TIFF holds 1024 bands, and any number of pages"
        )
    colours, alpha = split(pixels, channels)
    if colours.shape[-1] + alpha.shape[-1] < count:
        losses.append(f"{name} has no extra bands, so they were dropped: use .tif to keep them")
    if not kind.holds_alpha:
        if not is_opaque(alpha):
            losses.append(f"{name} has no alpha, so it was dropped: use .png or .exr to keep it")
        alpha = alpha[..., :0]
    if colours.shape[-1] + alpha.shape[-1] not in kind.channels:
        colours = as_rgb(colours)
    pixels = join(colours, alpha)
    return pixels, Channels.usual(pixels.shape[-1])


def _fit_type(pixels: np.ndarray, kind: Format, like: Picture, losses: list[str]) -> np.ndarray:
    source = pixels.dtype
    dtype = np.dtype(source if source.name in kind.types else kind.types[-1])
    # A format's own precision is no loss to pixels that came from it.
    from_elsewhere = source != np.uint8 and like._storage.format != kind.name
    if source.kind == "i" and dtype != source:
        losses.append(f"the range of {source} was mapped to that of {dtype}: use .tif to keep it")
    elif source.kind == "f" and dtype.kind == "u":
        clipped = not (pixels.min() >= -_SLACK and pixels.max() <= 1 + _SLACK)
        change = "clipped to 0..1 and rounded" if clipped else "rounded"
        losses.append(f"{source} was {change} to {dtype}: use .tif or .exr to keep floats")
    elif dtype.itemsize < source.itemsize and kind is not HDR:
        losses.append(f"{source} was rounded to {dtype}: use .tif to keep its depth")
    if kind is HEIC and from_elsewhere:
        losses.append("HEIC keeps 10 bits: use .png or .tif to keep more")
    if kind is HDR and from_elsewhere:
        losses.append("Radiance HDR keeps 8 significant bits and no sign: use .exr to keep more")
    if kind is HDR:  # Its encoder turns negative and infinite values into noise.
        return np.clip(np.nan_to_num(as_type(pixels, dtype)), 0, _BRIGHTEST_RADIANCE)
    return as_type(pixels, dtype)


def _colour_space(
    like: Picture, dtype: np.dtype, colours: int, kind: Format, losses: list[str]
) -> tuple[bytes | None, ColourTags]:
    """Say what `like` says about colour, in the way that this format has for it."""
    profile, tags = like.icc_profile, like._storage.colour_tags
    if profile and profile != like._storage.original_profile:
        tags = ColourTags()  # The caller has named another colour space.
    elif profile and like._storage.format != kind.name and not colour.is_hdr_television(tags):
        tags = ColourTags()  # They yield to the profile in HEIC and AVIF, but would not in PNG.
    # Linear floats that come back as integers have been made ready for display.
    linear = like.linear and (dtype.kind == "f" or like.pixels.dtype.kind != "f")
    fits = profile and not kind.linear and colour.profile_fits(profile, colours)
    if profile and not (fits and linear == like.linear):
        losses.append(f"the colour profile does not apply to this {kind.name}, and was dropped")
        profile = None
    if not profile and linear != (colour.gamma_of(tags) == 1):
        tags = ColourTags(gamma=1.0) if linear and dtype.kind != "f" else ColourTags()
    if kind is PNG or (kind is HEIC and tags.cicp):
        return profile, tags
    implied = colour.is_srgb(tags) or (kind.linear and tags == ColourTags(gamma=1.0))
    if colour.is_hdr_television(tags) or not (profile or implied):
        stand_in = None if kind.linear else colour.profile_for(tags, colours)
        profile = profile or stand_in
        if not stand_in:
            losses.append(
                f"{kind.name} cannot be tagged with {colour.describe(tags)}, so its colours will "
                "look wrong: use .png to keep the tag"
            )
    return profile, ColourTags()
