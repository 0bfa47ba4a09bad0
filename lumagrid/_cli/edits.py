"""The operators as edits of pictures, which know what their values mean."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import lumagrid as lg
from lumagrid._cli import light
from lumagrid._files.formats import format_of
from lumagrid._files.pixels import as_type, join_alpha, premultiply, split_alpha, unpremultiply

# From a picture, and the file that the result is meant for, to the result.
Edit = Callable[[lg.Picture, Path], lg.Picture]
_SHAPE_TOLERANCE = 1.5  # Pixels of the small copy, whose size was rounded when it was made.


def _in_logs(picture: lg.Picture, value_range: Any) -> bool:
    """Linear light has no white to bin up to, unless the user names one."""
    return light.is_hdr(picture) and value_range is None


def binnable(picture: lg.Picture, value_range: Any) -> np.ndarray:
    """Pixels in which equal steps look about equal."""
    if not _in_logs(picture, value_range):
        return picture.pixels
    if light.exceeds_log_range(picture):
        raise ValueError("light above 65504 cannot be filtered: scale it down, or use tonemap")
    return light.to_log(picture.pixels)


def _filtered(picture: lg.Picture, function: Callable[..., Any], **options: Any) -> lg.Picture:
    pixels = function(binnable(picture, options["value_range"]), **options)
    if _in_logs(picture, options["value_range"]):
        pixels = as_type(light.from_log(pixels), picture.pixels.dtype)
    return replace(picture, pixels=pixels)


def enhance(picture: lg.Picture, _: Path, **options: Any) -> lg.Picture:
    options["clip"] &= not _in_logs(picture, options["value_range"])
    return _filtered(picture, lg.local_laplacian, **options)


def smooth(picture: lg.Picture, _: Path, **options: Any) -> lg.Picture:
    return _filtered(picture, lg.bilateral_filter, **options)


def blur(picture: lg.Picture, _: Path, **options: Any) -> lg.Picture:
    options["channel_axis"] = 2 if picture.pixels.ndim == 3 else None
    if not picture._storage.premultiplied:
        return replace(picture, pixels=lg.box_blur(picture.pixels, **options))
    # Such files are black where they are clear, which would darken every edge.
    blurred = lg.box_blur(premultiply(picture.pixels, keep_glow=True), **options)
    return replace(picture, pixels=unpremultiply(blurred, picture.pixels.dtype))


def tonemap(picture: lg.Picture, destination: Path, **options: Any) -> lg.Picture:
    hdr = light.from_srgb(picture.pixels) if light.is_display_encoded(picture) else picture.pixels
    shown, kind = lg.tone_map(hdr, **options), format_of(destination)
    if kind.linear:
        return replace(picture, pixels=light.from_srgb(shown), linear=True)
    deep = "uint16" in kind.types and picture.pixels.dtype != np.uint8
    return light.displayed(picture, as_type(shown, "uint16" if deep else "uint8"))


def learn_transfer(source: lg.Picture, target: lg.Picture, clip: bool, **options: Any) -> Edit:
    """The edit that turned `source` into `target`."""
    if source.pixels.shape[:2] != target.pixels.shape[:2]:
        raise ValueError(
            f"SMALL_IN is {size_of(source)} and SMALL_OUT is {size_of(target)}: "
            "they must be the same pixels, before and after the edit"
        )
    value_range, target_range = options["value_range"], options["target_range"]
    before = split_alpha(binnable(source, value_range))[0]
    after = split_alpha(binnable(target, target_range))[0]
    model = lg.bgu_fit(before, after, **options)
    to_light = _in_logs(target, target_range)

    def transfer(picture: lg.Picture, _: Path) -> lg.Picture:
        _require_same_view(source, picture)
        colours, alpha = split_alpha(binnable(picture, value_range))
        result = lg.bgu_apply(
            model,
            colours,
            value_range=value_range,
            clip=clip and not to_light,
            dtype=None if target_range else _result_type(picture, target),
            backend=options["backend"],
        )
        pixels = join_alpha(light.from_log(result) if to_light else result, alpha)
        profile = target.icc_profile
        # Editors often strip the profile from a small copy, and leave its numbers as they were.
        if not profile and target.linear == picture.linear and after.shape == before.shape:
            profile = picture.icc_profile
        return replace(picture, pixels=pixels, linear=target.linear, icc_profile=profile)

    return transfer


def _result_type(picture: lg.Picture, target: lg.Picture) -> np.dtype:
    """The large picture keeps its depth, whatever the depth of the small ones."""
    if target.pixels.dtype.kind == "f":
        return np.dtype(np.float32)
    return np.dtype(np.uint16) if light.is_hdr(picture) else picture.pixels.dtype


def _require_same_view(source: lg.Picture, picture: lg.Picture) -> None:
    (rows, columns), (height, width) = source.pixels.shape[:2], picture.pixels.shape[:2]
    if abs(rows * width - columns * height) > _SHAPE_TOLERANCE * max(height, width):
        raise ValueError(
            f"it is {size_of(picture)} and SMALL_IN is {size_of(source)}, another shape: "
            "make SMALL_IN by scaling it, without cropping or turning"
        )
    if light.is_hdr(source) != light.is_hdr(picture):
        raise ValueError("only one of it and SMALL_IN is linear HDR: save both in one format")


def size_of(picture: lg.Picture) -> str:
    return f"{picture.pixels.shape[1]}×{picture.pixels.shape[0]}"
