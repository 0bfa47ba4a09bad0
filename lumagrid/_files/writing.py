"""From pixels to a file."""

import operator
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lumagrid._arrays import is_lazy, on_device
from lumagrid._arrays.host import Host
from lumagrid._atomic import replacing
from lumagrid._files import formats, metadata
from lumagrid._files.formats import EXR, HDR, JPEG, TIFF, WEBP, Format, PathLike, oiio
from lumagrid._files.picture import Picture
from lumagrid._files.pixels import as_rgb, as_type, is_opaque, join_alpha, premultiply, split_alpha

_TYPE_NAMES = {"float16": "half", "float32": "float", "float64": "double"}
_UNCALIBRATED = 0xFFFF  # Exif's colour space for anything but sRGB.
_HEADER_BYTES = 2**20  # Room for a profile and metadata.
_SLACK = 1e-3  # Filters overshoot 0..1 by rounding, which is no loss to report.


def write(path: PathLike, pixels: Any, *, like: Picture | None = None) -> None:
    """Write an image atomically, in the format that the suffix names, over any file there.

    Values change type if the format needs it, but never tone curve or colour space.

    Parameters
    ----------
    path : str or path
        Ends in .jpg, .png, .tif, .webp, .exr or .hdr.
    pixels : array
        (height, width) or (height, width, channels), not premultiplied. White is 1 for floats.
    like : Picture, optional
        The picture whose colour profile and metadata to keep.

    Raises
    ------
    OSError
        If the file cannot be written. What was at `path` is then untouched.

    Warns
    -----
    UserWarning
        If the format forces a loss of depth, range, alpha or colour profile.
    """
    kind = formats.format_of(path)
    if like is not None and not isinstance(like, Picture):
        raise TypeError(f"like must be a Picture from read, not {type(like).__name__}")
    pixels = _one_image(pixels)
    like = like or Picture(pixels=pixels)
    losses: list[str] = []
    stored = _fit_type(_fit_channels(pixels, kind, losses), kind, losses)
    if kind is EXR:
        stored = as_type(premultiply(stored, like._storage.premultiplied), stored.dtype)
    spec = _header(stored, kind, like, losses)
    with replacing(path) as temporary:
        try:
            _encode(temporary, stored, spec, kind)
        except OSError as error:
            raise type(error)(f"cannot write {path}: {error.strerror or error}") from None
    formats.report_losses(path, losses)


def _one_image(pixels: Any) -> np.ndarray:
    if isinstance(pixels, Picture):
        raise TypeError("pixels must be an array: pass picture.pixels, and like=picture")
    if not is_lazy(pixels) and on_device(pixels):
        raise TypeError("pixels is on a GPU: copy it to the host first")
    pixels = Host("cpu").take("pixels", pixels)
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise ValueError(
            "pixels must be one image, (height, width) or (height, width, channels), "
            f"but has shape {pixels.shape}"
        )
    return np.atleast_3d(pixels)


def _fit_channels(pixels: np.ndarray, kind: Format, losses: list[str]) -> np.ndarray:
    if pixels.shape[2] in kind.channels:
        return pixels
    if pixels.shape[2] > 4:
        raise ValueError(
            f"{kind.name} cannot hold the {pixels.shape[2]} channels of shape {pixels.shape}: "
            "put the channels last, or write a TIFF"
        )
    colours, alpha = split_alpha(pixels)
    if 1 not in kind.channels:
        colours = as_rgb(colours)
    if 4 in kind.channels:
        return join_alpha(colours, alpha)
    if not is_opaque(alpha):
        losses.append(f"{kind.name} has no alpha, so it was dropped: use .png or .exr to keep it")
    return colours


def _fit_type(pixels: np.ndarray, kind: Format, losses: list[str]) -> np.ndarray:
    dtype = np.dtype(pixels.dtype if pixels.dtype.name in kind.types else kind.types[-1])
    if kind is HDR and pixels.dtype != np.uint8:
        losses.append("Radiance HDR keeps 8 significant bits and no sign: use .exr to keep more")
        # Its encoder turns negative and infinite values into noise.
        return np.clip(np.nan_to_num(as_type(pixels, dtype)), 0, 1e38)
    if pixels.dtype.kind == "f" and dtype.kind == "u":
        clipped = not (pixels.min() >= -_SLACK and pixels.max() <= 1 + _SLACK)
        change = "clipped to 0..1 and rounded" if clipped else "rounded"
        losses.append(f"{pixels.dtype} was {change} to {dtype}: use .tif or .exr to keep floats")
    elif dtype.itemsize < pixels.dtype.itemsize:
        losses.append(f"{pixels.dtype} was rounded to {dtype}: use .tif to keep its depth")
    return as_type(pixels, dtype)


def _header(pixels: np.ndarray, kind: Format, like: Picture, losses: list[str]) -> Any:
    height, width, channels = pixels.shape
    dtype = _TYPE_NAMES.get(pixels.dtype.name, pixels.dtype.name)
    spec = oiio().ImageSpec(width, height, channels, dtype)
    if channels <= 2:
        spec.channelnames = ("Y", "A")[:channels]
    spec.alpha_channel = channels - 1 if channels in (2, 4) else -1
    if kind is not HDR:
        metadata.put_metadata(spec, like.metadata, like._storage.attribute_types)
        _put_colour(spec, pixels, kind, like, losses)
    for name, value in kind.settings.items():
        spec[name] = value
    if kind is TIFF:
        _suit_tiff_writer(spec, pixels)
    if kind is EXR and like._storage.windows and like.pixels.shape[:2] == (height, width):
        data, display = like._storage.windows
        spec.x, spec.y = data[:2]
        spec.full_x, spec.full_y, spec.full_width, spec.full_height = display
    if not kind.linear:
        spec["oiio:UnassociatedAlpha"] = 1
    return spec


def _put_colour(
    spec: Any, pixels: np.ndarray, kind: Format, like: Picture, losses: list[str]
) -> None:
    # Linear floats that come back as integers have been made ready for display.
    linear = like.linear and (pixels.dtype.kind == "f" or like.pixels.dtype.kind == "u")
    profile, colours = like.icc_profile, split_alpha(pixels)[0].shape[2]
    if profile and (
        kind.linear or linear != like.linear or not metadata.profile_fits(profile, colours)
    ):
        losses.append(f"the colour profile does not apply to this {kind.name}, and was dropped")
        profile = None
    if profile:
        metadata.put_profile(spec, profile)
        spec["oiio:ColorSpace"] = "unknown"  # Or else PNG would also claim to be sRGB.
    elif linear and not kind.linear:
        spec["oiio:ColorSpace"] = "lin_rec709_scene"


def _suit_tiff_writer(spec: Any, pixels: np.ndarray) -> None:
    if pixels.dtype.kind == "f":
        spec["tiff:Predictor"] = 1  # None: tifffile needs a further package for that of floats.
    if spec.getattribute("Exif:ColorSpace") is None:
        spec["Exif:ColorSpace"] = _UNCALIBRATED  # An empty Exif block fails.
    if (iso := spec.getattribute("Exif:PhotographicSensitivity")) is not None:
        spec["Exif:ISOSpeed"] = int(np.ravel(iso)[0])  # The usual tag is left out.
    spec.erase_attribute("Exif:LensSpecification")  # It would be garbled.


def _encode(path: Path, pixels: np.ndarray, spec: Any, kind: Format) -> None:
    path.touch()  # Python's errors for this say more than OpenImageIO's.
    if kind in (JPEG, WEBP):
        # On a full disk, the one encoder ends the process and the other never returns.
        _require_room(path, 2 * pixels.nbytes + _HEADER_BYTES)
    # The bindings refuse a type that spells out its byte order, even the native one.
    plain = np.require(pixels, requirements=["C", "A"]).view(pixels.dtype.name)
    output = oiio().ImageOutput.create(kind.plugin)
    steps = (
        partial(output.open, formats.native_name(path), spec),
        partial(output.write_image, plain),
    )
    try:
        # No Python runs between the steps. Ctrl-C there would make libpng print a complaint.
        written = all(map(operator.call, steps))
    finally:
        closed = output.close()
    if output.has_error or not (written and closed):
        raise OSError(formats.first_line(output.geterror()))
    # OpenImageIO does not notice a disk that fills up during its last buffer.
    _require_room(path, 1)


def _require_room(path: Path, more: int) -> None:
    """Raise `OSError` unless the file could grow by this many bytes."""
    size = path.stat().st_size
    with open(path, "r+b") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), size, more)
        else:
            file.truncate(size + more)
        file.truncate(size)
