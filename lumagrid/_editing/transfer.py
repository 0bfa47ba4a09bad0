"""Learning an edit from a small copy of a picture, before and after."""

from dataclasses import replace
from typing import Any

import numpy as np

import lumagrid as lg
from lumagrid._editing import layers, light
from lumagrid._editing.edits import weights_from
from lumagrid._editing.layers import Edit, Layer
from lumagrid._files import colour

_SHAPE_TOLERANCE = 1.5  # Pixels of the small copy, whose size was rounded when it was made.


def learn(
    small_in: lg.Picture, small_out: lg.Picture, mask: lg.Picture | None, clip: bool, **options: Any
) -> Edit:
    """The edit that turned one picture into the other, where both of them are visible."""
    (source, source_alpha), (target, target_alpha) = layers.shown(small_in), layers.shown(small_out)
    for name, other in {"SMALL_OUT": target, "--weights": mask or target}.items():
        if other.pixels.shape[:2] != source.pixels.shape[:2]:
            raise ValueError(
                f"SMALL_IN is {_size_of(source)} and {name} is {_size_of(other)}: "
                "they must be the same pixels, before and after the edit"
            )
    alphas = map(layers.weights_of, (source_alpha, target_alpha))
    weights = layers.product(*alphas, weights_from(mask) if mask else None)
    if (channels := layers.meanings(small_out)).total > 4:  # Such as the scores of a classifier.
        kept = [index for index in range(channels.total) if index != channels.alpha]
        target = replace(target, pixels=small_out.pixels[..., kept])
    value_range, target_range = options["value_range"], options["target_range"]
    before, after = light.binnable(source, value_range), light.binnable(target, target_range)
    model = lg.bgu_fit(before, after, weights=weights, **options)
    to_light = light.in_logs(target, target_range)

    def colours(layer: Layer) -> lg.Picture:
        picture = layer.picture
        _require_same_view(source, picture)
        result = lg.bgu_apply(
            model,
            light.binnable(picture, value_range),
            value_range=value_range,
            clip=clip and not to_light,
            dtype=None if target_range else _result_type(picture, target),
            backend=options["backend"],
        )
        pixels = light.from_log(result) if to_light else result
        return replace(_in_colours_of(target, picture), pixels=pixels)

    return Edit(colours, reaches_bands=False)


def _in_colours_of(target: lg.Picture, picture: lg.Picture) -> lg.Picture:
    tags = target._storage.colour_tags
    # Editors often strip the profile from a small copy, and leave its numbers as they were.
    if (
        not target.icc_profile
        and colour.is_srgb(tags)
        and (target.linear, target.pixels.shape[-1]) == (picture.linear, picture.pixels.shape[-1])
    ):
        return picture
    storage = picture._storage._replace(colour_tags=tags)
    return replace(picture, linear=target.linear, icc_profile=target.icc_profile, _storage=storage)


def _result_type(picture: lg.Picture, target: lg.Picture) -> np.dtype:
    """The large picture keeps its depth, whatever the depth of the small ones."""
    if target.pixels.dtype.kind == "f":
        return np.dtype(np.float32)
    return np.dtype(np.uint16) if light.is_hdr(picture) else picture.pixels.dtype


def _require_same_view(source: lg.Picture, picture: lg.Picture) -> None:
    (rows, columns), (height, width) = source.pixels.shape[:2], picture.pixels.shape[:2]
    if abs(rows * width - columns * height) > _SHAPE_TOLERANCE * max(height, width):
        raise ValueError(
            f"it is {_size_of(picture)} and SMALL_IN is {_size_of(source)}, another shape: "
            "make SMALL_IN by scaling it, without cropping or turning"
        )
    if light.is_hdr(source) != light.is_hdr(picture):
        raise ValueError("only one of it and SMALL_IN is linear HDR: save both in one format")


def _size_of(picture: lg.Picture) -> str:
    return f"{picture.pixels.shape[1]}×{picture.pixels.shape[0]}"
