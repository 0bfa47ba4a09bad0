"""Learning an edit from a small copy of a picture, before and after."""

from dataclasses import replace
from typing import Any

import numpy as np

import lumagrid as lg
from lumagrid._editing import layers, light
from lumagrid._editing.edits import weights_from
from lumagrid._editing.layers import Edit, Layer
from lumagrid._files import colour
from lumagrid._files.picture import ColourTags
from lumagrid._files.pixels import range_of
from lumagrid._warning import warn

_SHAPE_TOLERANCE = 1.5  # Pixels of the small copy, whose size was rounded when it was made.
# Two pictures are compared by the means of 8×8 blocks, each of 16×16 samples.
_BLOCKS, _SAMPLES = 8, 16
_UNLIKE = 0.04  # Of the range. Scaling and compression change those means far less.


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
        _warn_unless_copy(source, weights, layer, value_range)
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


def _warn_unless_copy(source: lg.Picture, weights: Any, layer: Layer, value_range: Any) -> None:
    """The edit is a function of place and of SMALL_IN's numbers, so it suits no others."""
    small, large = (_primaries(each) for each in (source, layer.picture))
    if small and large and not colour.same(small, large):
        warn("it has another colour space than SMALL_IN: export both with one profile")
    difference = _unit_samples(source, value_range) - _unit_samples(layer.picture, value_range)
    for each in (weights, layer.weights):
        if each is not None:
            difference = np.where(np.atleast_3d(_samples(each)) > 0, difference, 0)
    means = difference.reshape(_BLOCKS, _SAMPLES, _BLOCKS, _SAMPLES, -1).mean(axis=(1, 3))
    if np.sqrt(np.mean(means**2)) > _UNLIKE:
        warn("SMALL_IN does not look like a copy of it: make SMALL_IN by scaling it, unedited")


def _primaries(picture: lg.Picture) -> tuple[float, ...] | None:
    """As a profile gives them. None if the file names none, as when an editor has stripped them."""
    tags, profile = picture._storage.colour_tags, picture.icc_profile
    if not profile and tags != ColourTags():
        profile = colour.profile_for(tags, 3)
    return colour.profile_primaries(profile) if profile else picture.metadata.get("chromaticities")


def _samples(image: np.ndarray) -> np.ndarray:
    places = (np.arange(_BLOCKS * _SAMPLES) + 0.5) / (_BLOCKS * _SAMPLES)
    return image[np.ix_(*((places * side).astype(int) for side in image.shape[:2]))]


def _unit_samples(picture: lg.Picture, value_range: Any) -> np.ndarray:
    values = light.binnable(replace(picture, pixels=_samples(picture.pixels)), value_range)
    black, white = value_range or range_of(values.dtype)
    return (values.astype(np.float32) - black) / (white - black)


def _size_of(picture: lg.Picture) -> str:
    return f"{picture.pixels.shape[1]}×{picture.pixels.shape[0]}"
