"""From a file to a `Picture`."""

import math
from typing import Any

import numpy as np

from lumagrid._files import formats, metadata
from lumagrid._files.formats import EXR, TIFF, Format, PathLike, oiio
from lumagrid._files.picture import Picture, Storage
from lumagrid._files.pixels import unpremultiply

MAX_BYTES = 4 * 2**30
_TYPES = ("uint8", "uint16", "half", "float", "double")
# Exif orientation: (whether rows and columns swap, and then which axes are reversed)
_ORIENTATIONS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


class _UnreadableError(Exception):
    """The reason, without the file's name."""


def read(path: PathLike) -> Picture:
    """Read a JPEG, PNG, TIFF, WebP, OpenEXR or Radiance HDR file.

    Parameters
    ----------
    path : str or path
        The file, with one of those formats' suffixes. Its pixels may take up to 4 GiB.

    Returns
    -------
    Picture
        Upright pixels at the file's own depth, with its colour profile and metadata.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If it is damaged, unsupported or too large.

    Warns
    -----
    UserWarning
        If CMYK was converted, or further pages or channels were left out.
    """
    name = formats.native_name(path)
    open(name, "rb").close()  # Python's errors for this say more than OpenImageIO's.
    # Camera raw files would pass for TIFF, and give their previews.
    formats.format_of(name, "read")
    losses: list[str] = []
    try:
        source = _open(name)
        try:
            picture = _decode(source, losses)
        finally:
            source.close()
    except _UnreadableError as reason:
        raise ValueError(f"cannot read {name}: {reason}") from None
    formats.report_losses(name, losses)
    return picture


def _open(name: str) -> Any:
    request = oiio().ImageSpec()
    request["oiio:UnassociatedAlpha"] = 1
    source = oiio().ImageInput.open(name, request)
    if source is None:
        raise _damaged(oiio().geterror())
    return source


def _damaged(complaint: str) -> _UnreadableError:
    return _UnreadableError(
        f"it is damaged, cut short or not an image ({formats.first_line(complaint)}): "
        "copy or export it again"
    )


def _decode(source: Any, losses: list[str]) -> Picture:
    kind = formats.BY_PLUGIN.get(source.format_name())
    if kind is None:
        raise _UnreadableError(f"it is really a {source.format_name()} file: save it as PNG")
    spec = oiio().ImageSpec(source.spec())
    _require_supported(spec)
    pixels = source.read_image(spec.format)
    # A truncated JPEG still gives pixels, filled up with grey.
    if pixels is None or source.has_error:
        raise _damaged(source.geterror())
    if source.seek_subimage(1, 0):
        losses.append("it holds several pages, parts or frames, and only the first was read")
    if kind is EXR:
        pixels = _colour_channels(pixels, spec.channelnames, losses)
    return _describe(pixels, spec, kind, losses)


def _require_supported(spec: Any) -> None:
    size = spec.width * spec.height * spec.nchannels * spec.format.size()
    if size > MAX_BYTES:
        raise _UnreadableError(
            f"its {spec.width}×{spec.height} pixels would take {math.ceil(size / 2**30)} GiB, and "
            f"the limit is {MAX_BYTES // 2**30} GiB: work on it in tiles, as a Dask array"
        )
    if spec.deep or spec.depth > 1:
        raise _UnreadableError("it is a deep image or a volume: flatten it")
    if str(spec.format) not in _TYPES:
        raise _UnreadableError(f"its pixels are {spec.format}: save it as uint16 or float32")
    if (space := spec.get_string_attribute("tiff:ColorSpace")).endswith("LAB"):
        raise _UnreadableError(f"its colours are {space}: save it as RGB")


def _colour_channels(pixels: np.ndarray, names: tuple[str, ...], losses: list[str]) -> np.ndarray:
    """Leave out a render's depth and other passes, which would be taken for colour or alpha."""
    colours = next((list(each) for each in ("RGB", "Y") if set(each) <= set(names)), None)
    if colours is None:
        return pixels
    kept = colours + ["A"] * ("A" in names)
    if others := [name for name in names if name not in kept]:
        losses.append(f"only colour and alpha were read, not the channels {', '.join(others)}")
    return pixels if kept == list(names) else pixels[..., [names.index(name) for name in kept]]


def _describe(pixels: np.ndarray, spec: Any, kind: Format, losses: list[str]) -> Picture:
    profile = metadata.take_profile(spec)
    if {spec.getattribute(f"{kind.plugin}:ColorSpace")} & {"CMYK", "YCbCrK"}:
        losses.append("CMYK became RGB without its profile: for true colours, export it as RGB")
        profile = None
    premultiplied = _is_premultiplied(spec, kind) and pixels.shape[2] in (2, 4)
    if premultiplied:
        pixels = unpremultiply(pixels, pixels.dtype)
    values, types = metadata.take_metadata(spec)
    windows = (
        (spec.x, spec.y, spec.width, spec.height),
        (spec.full_x, spec.full_y, spec.full_width, spec.full_height),
    )
    return Picture(
        pixels=_upright(pixels, spec.get_int_attribute("Orientation")),
        linear=_is_linear(spec, kind, profile),
        icc_profile=profile,
        metadata=values,
        _storage=Storage(types, premultiplied, windows if kind is EXR else None),
    )


def _is_premultiplied(spec: Any, kind: Format) -> bool:
    if spec.alpha_channel < 0:
        return False
    return kind is EXR or (kind is TIFF and not spec.get_int_attribute("tiff:UnassociatedAlpha"))


def _is_linear(spec: Any, kind: Format, profile: bytes | None) -> bool:
    if profile:
        return metadata.profile_is_linear(profile)
    return kind.linear or spec.get_string_attribute("oiio:ColorSpace").startswith("lin_")


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swapped, reversed_axes = _ORIENTATIONS.get(orientation, (False, ()))
    turned = np.flip(pixels.swapaxes(0, 1) if swapped else pixels, reversed_axes)
    return np.ascontiguousarray(turned[..., 0] if turned.shape[2] == 1 else turned)
