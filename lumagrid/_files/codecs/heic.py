"""HEIC, through pillow-heif. That is an extra, because its wheels hold an encoder under the GPL."""

from typing import IO, Any

import numpy as np

from lumagrid._files.codecs import (
    GAIN_MAP,
    Decoded,
    Draft,
    UnsupportedError,
    heif,
    pillow,
    require_within_limit,
)
from lumagrid._files.metadata import exif
from lumagrid._files.picture import ColourTags
from lumagrid._files.pixels import widened
from lumagrid._loading import load

_QUALITY = 80
_REC_601_MATRIX = 6
_DEEPEST = 12


def _library() -> Any:
    try:
        return load("pillow_heif")
    except ImportError:
        raise UnsupportedError(
            "HEIC needs lumagrid's extra 'heic': install that, or run 'pip install pillow-heif'"
        ) from None


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    data = file.read()
    held = _library().open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    first = held[held.primary_index]
    alike = [each for each in held if (each.size, each.mode) == (first.size, first.mode)]
    images = alike if every_page else [first]
    info, (width, height) = first.info, first.size
    bits, channels = info["bit_depth"], len(first.mode.partition(";")[0])
    require_within_limit(len(images), height, width, channels * (1 + (bits > 8)))
    pixels = np.stack([np.atleast_3d(np.asarray(image)) for image in images])
    decoded = pillow.with_metadata(widened(pixels, bits) if bits > 8 else pixels, info)
    properties = heif.account_for(data, decoded, len(held))
    decoded.is_turned, decoded.bits = True, bits  # libheif turns, and Exif only repeats how.
    if not properties.keys() & {b"irot", b"imir"}:
        decoded.metadata.orientation = 1
    decoded.more_pages = len(images) < len(held)
    decoded.premultiplied = first.premultiplied_alpha
    if tags := info.get("nclx_profile"):
        cicp = tags["color_primaries"], tags["transfer_characteristics"]
        decoded.colour_tags = ColourTags(cicp=cicp)
    extras = list(info.get("aux", ()))
    if any("gainmap" in each for each in extras) and GAIN_MAP not in decoded.losses:
        decoded.losses.append(GAIN_MAP)
    if info.get("depth_images") or any("gainmap" not in each for each in extras):
        decoded.losses.append("its depth maps or mattes were left out")
    return decoded


def encode(file: IO[bytes], draft: Draft) -> None:
    pixels = draft.pixels
    height, width, channels = pixels.shape
    mode = pillow.MODES[channels] + ";16" * (pixels.dtype == np.uint16)
    options: dict[str, Any] = pillow.metadata_options(draft)
    if (bits := draft.like._storage.bits) > 10 and pixels.dtype == np.uint16:
        options["bit_depth"] = _DEEPEST
        draft.packer.left_behind += [f"its depth of {bits} bits"] * (bits > _DEEPEST)
    if "exif" in options:
        options["exif"] = exif.PREFIX + options["exif"]
    if cicp := draft.colour_tags.cicp:
        options.update(
            color_primaries=cicp[0],
            transfer_characteristics=cicp[1],
            matrix_coefficients=_REC_601_MATRIX,
            full_range_flag=1,
        )
    if "x265" in _library().libheif_info()["HEIF"]:
        options["enc_params"] = {"preset": "fast"}  # Half the default's time, for 5% more bytes.
    quality = draft.quality or _QUALITY
    try:
        _library().encode(mode, (width, height), pixels.tobytes(), file, quality=quality, **options)
    except RuntimeError as error:
        raise OSError(str(error)) from None
