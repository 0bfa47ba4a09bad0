"""Bilateral guided upsampling: applying what `bgu_fit` has learnt."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._arrays import is_lazy, labelled
from lumagrid._arrays.axes import ChannelAxis, check_channel_axis, describe, find_axes
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, choose_place, execute
from lumagrid._executor.settings import Form, Image, Layout, Operand, Settings
from lumagrid._operators.bgu_fit import (
    CELL_SIZE,
    INTENSITY_BINS,
    PRIOR,
    REGULARIZATION,
    Fitted,
    Prior,
    check_fit,
    fit,
)
from lumagrid._operators.model import BGUModel
from refimpl.backend import TYPE_RANGES, Range
from refimpl.bgu import Slice


@dataclass(frozen=True, slots=True)
class SliceSettings(Slice, Settings):
    KERNELS, INPUTS = "bgu", ("image", "model")

    keeps_alpha: bool
    has_channel_axis: bool
    dtype: np.dtype
    result_range: Range
    value_range: Range | None

    def lay_out(self, channel_axis: ChannelAxis, image: Form, model: Form) -> Layout:
        axes = find_axes("image", image.shape, channel_axis)
        pixels = image.colours(axes, "value_range", self.value_range)
        nodes = describe(model.shape, len(model.shape) - 1)
        if pixels.colours != self.inputs:
            raise ValueError(
                f"image has {axes.channels} channels, but the model was fitted on a "
                f"{'grey' if self.inputs == 1 else 'RGB'} source: convert the image, or check "
                "channel_axis"
            )
        if nodes.batch not in ((), axes.batch):
            raise ValueError(
                f"the model was fitted on a batch of shape {nodes.batch}, but image is a batch of "
                f"shape {axes.batch}: pass one image for each fit"
            )
        channels = axes.channels if self.keeps_alpha else self.outputs
        has_axis = channels > 1 or self.has_channel_axis
        result = axes.resized(axes.height, axes.width, channels if has_axis else None)
        return Layout(
            image=pixels,
            out=Operand("out", result, self.dtype, self.outputs, self.result_range),
            companion=model.numbers(nodes)._replace(checked=False, whole=True),
        )


@untraced
def bgu_apply(
    model: BGUModel,
    image: Image,
    *,
    value_range: tuple[float, float] | None = None,
    clip: bool = True,
    dtype: Any = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Apply a fitted edit to the same scene at any size.

    Parameters
    ----------
    model : BGUModel
        From `bgu_fit` or `BGUModel.load`.
    image : array
        Grey or RGB, as the source was. A batch shares one fit, or matches the model's batch.
    value_range : (float, float), optional
        Black and white in the image. By default, those of its type.
    clip : bool
        Whether to clip the result to its range. Integers always saturate at their type's limits.
    dtype : dtype, optional
        The result's type, by default the target's. Another type brings its own range, except that
        floats keep a `target_range` that was given to the fit.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's size, with the target's channels.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> small = np.arange(256, dtype=np.uint8).reshape(16, 16)
    >>> lg.bgu_apply(lg.bgu_fit(small, small / 510), np.array([[51, 102, 255]], np.uint8)).round(2)
    array([[0.1, 0.2, 0.5]])
    """
    if not isinstance(model, BGUModel):
        raise TypeError(f"model must be a BGUModel from bgu_fit, not {type(model).__name__}")
    settings, maps = _slice_of(model, _checks.value_range("value_range", value_range), clip, dtype)
    common = Common(channel_axis, out, backend, check_values)
    return execute(settings, common, image, maps)


@untraced
def bgu_upsample(
    source: Any,
    target: Any,
    image: Image,
    *,
    cell_size: int = CELL_SIZE,
    intensity_bins: int = INTENSITY_BINS,
    regularization: float = REGULARIZATION,
    prior: Prior = PRIOR,
    weights: Any = None,
    value_range: tuple[float, float] | None = None,
    target_range: tuple[float, float] | None = None,
    clip: bool = True,
    dtype: Any = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Do to `image` what was done to its small copy `source` to make `target`.

    This is `bgu_fit` followed by `bgu_apply`, so a slow edit need only run on a small picture.

    Parameters
    ----------
    source, target
        As for `bgu_fit`.
    image : array
        The whole of what the source shows, at any size, and grey or RGB as that is.
    cell_size, intensity_bins, regularization, prior, weights
        As for `bgu_fit`.
    value_range, target_range : (float, float), optional
        Black and white in both source and image, and in the target. By default, their types'.
    clip, dtype
        As for `bgu_apply`.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's size, with the target's channels.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> small = np.arange(256, dtype=np.uint8).reshape(16, 16)
    >>> lg.bgu_upsample(small, 255 - small, np.array([[0, 100, 255]], np.uint8))
    array([[255, 155,   0]], dtype=uint8)
    """
    fitting = check_fit(cell_size, intensity_bins, regularization, prior, value_range, target_range)
    # The maps stay where the image is, unless that is in tiles which may be anywhere.
    lazy = is_lazy(pixels := labelled.unwrap(image))
    place = choose_place(backend, source if lazy else pixels)
    _, *small = labelled.matched((image, source, target, weights), check_channel_axis(channel_axis))
    fitted = fit(place, fitting, small, channel_axis, check_values)
    settings, maps = _slice_of(fitted, fitting.value_range, clip, dtype)
    common = Common(channel_axis, out, backend, check_values)
    return execute(settings, common, image, place.to_host(maps) if lazy else maps, place=place)


def _slice_of(
    model: BGUModel | Fitted, value_range: Range | None, clip: bool, dtype: Any
) -> tuple[SliceSettings, Any]:
    """The settings that apply a model, and its maps as their companion."""
    *nodes, depth, outputs, terms = model.coefficients.shape
    dtype = model.target_dtype if dtype is None else _checks.result_type(dtype)
    kept_range = model.target_range if dtype.kind == "f" or dtype == model.target_dtype else None
    settings = SliceSettings(
        source_size=model.source_size,
        cell=model.cell_size,
        inputs=terms - 1,
        outputs=outputs,
        keeps_alpha=model.keeps_alpha,
        has_channel_axis=model.has_channel_axis,
        dtype=dtype,
        result_range=kept_range or TYPE_RANGES[dtype],
        value_range=value_range,
        clip=bool(clip),
    )
    return settings, model.coefficients.reshape((*nodes, depth * outputs * terms))
