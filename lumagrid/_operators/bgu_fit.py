"""The fit of bilateral guided upsampling. `bgu` applies it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from lumagrid import _checks
from lumagrid._arrays import labelled
from lumagrid._arrays.axes import (
    ChannelAxis,
    check_channel_axis,
    companion_axes,
    describe,
    find_axes,
    require_grey_or_rgb,
)
from lumagrid._arrays.place import Place
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, choose_place, take_inputs
from lumagrid._executor.running import run
from lumagrid._executor.settings import Form, Layout, Operand, Settings
from lumagrid._operators.model import MAX_CELL_SIZE, MAX_INTENSITY_BINS, BGUModel, nodes_along
from refimpl.backend import Range, require_room
from refimpl.bgu_fit import Fit

Prior = Literal["global", "identity"]
MIN_REGULARIZATION = 1e-9
# These defaults were chosen with bench/bgu_quality.py.
CELL_SIZE, INTENSITY_BINS, REGULARIZATION = 4, 8, 1e-4
PRIOR: Prior = "global"


@dataclass(frozen=True, slots=True)
class FitSettings(Fit, Settings):
    KERNELS, INPUTS = "bgu_fit", ("source", "target", "weights")
    WEIGHS_BY_RATIOS = False  # They are set against the regularization too.

    value_range: Range | None
    target_range: Range | None

    def lay_out(
        self, channel_axis: ChannelAxis, source: Form, target: Form | None, weights: Form | None
    ) -> Layout:
        if target is None:
            raise TypeError("target must be an array, not None")
        axes = find_axes("source", source.shape, channel_axis)
        require_grey_or_rgb("source", axes)
        target_axes = companion_axes("target", target.shape, "source", axes)
        before = source.colours(axes, "value_range", self.value_range)
        after = target.colours(target_axes, "target_range", self.target_range)
        if target_axes.channels != axes.channels:  # Then none of the target's channels is alpha.
            after = after._replace(colours=target_axes.channels)
        node = (self.bins + 1) * after.colours * (before.colours + 1)
        rows, columns = nodes_along(axes.height, self.cell), nodes_along(axes.width, self.cell)
        shape = (*axes.batch, rows, columns, node)
        fix = "use a smaller source, larger cells or fewer bins"
        require_room(4 * math.prod(shape), "the model", fix)
        return Layout(
            image=before._replace(weighted=weights is not None),
            out=Operand("out", describe(shape, len(shape) - 1), np.dtype(np.float32)),
            companion=after._replace(weighted=weights is not None),
            weights=weights
            and weights.numbers(companion_axes("weights", weights.shape, "source", axes)),
        )


class Fitted(NamedTuple):
    """The fields of a `BGUModel`, with coefficients that may still be on a GPU."""

    coefficients: Any
    source_size: tuple[int, int]
    cell_size: int
    target_dtype: np.dtype
    target_range: Range | None
    keeps_alpha: bool
    has_channel_axis: bool


@untraced
def bgu_fit(
    source: Any,
    target: Any,
    *,
    cell_size: int = CELL_SIZE,
    intensity_bins: int = INTENSITY_BINS,
    regularization: float = REGULARIZATION,
    prior: Prior = PRIOR,
    weights: Any = None,
    value_range: tuple[float, float] | None = None,
    target_range: tuple[float, float] | None = None,
    channel_axis: ChannelAxis = "auto",
    backend: Backend = "auto",
    check_values: bool = True,
) -> BGUModel:
    """Learn the edit that turns a small image into another, as local affine colour maps.

    Parameters
    ----------
    source : array
        The image before the edit: grey or RGB, with or without alpha. A batch gives a batch of
        fits in one model.
    target : array
        The same pixels after the edit, of any type. If it has another number of channels than
        the source, all of them are fitted; otherwise alpha is left out, and later passes through.
    cell_size : int
        The side of a grid cell in source pixels, from 1 to 1024.
    intensity_bins : int
        The cells along brightness, from 1 to 256.
    regularization : float
        How hard each cell is pulled towards the prior, in pixels' worth of weight.
    prior : {"global", "identity"}
        What cells with few pixels do: follow the whole image's affine fit, or change nothing.
    weights : array, optional
        How much each pixel counts, from 0 up, in the shape of the source without its channels.
        A pixel of weight 0 may hold anything, even NaN.
    value_range, target_range : (float, float), optional
        Black and white in the source and in the target. By default, those of their types.
    channel_axis, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    BGUModel
        For `bgu_apply`. It serves the same scene at any size, and can be saved.

    References
    ----------
    Chen, Adams, Wadhwa and Hasinoff, "Bilateral guided upsampling", 2016.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> small = np.arange(256, dtype=np.uint8).reshape(16, 16)
    >>> negative = lg.bgu_fit(small, 255 - small)
    >>> lg.bgu_apply(negative, np.array([[0, 100, 255]], np.uint8))
    array([[255, 155,   0]], dtype=uint8)
    """
    settings = check_fit(
        cell_size, intensity_bins, regularization, prior, value_range, target_range
    )
    place = choose_place(backend, source)
    fitted = fit(place, settings, (source, target, weights), channel_axis, check_values)
    return BGUModel(**fitted._replace(coefficients=place.to_host(fitted.coefficients))._asdict())


def check_fit(
    cell_size: Any, bins: Any, regularization: Any, prior: Any, value_range: Any, target_range: Any
) -> FitSettings:
    return FitSettings(
        cell=_checks.whole("cell_size", cell_size, 1, MAX_CELL_SIZE),
        bins=_checks.whole("intensity_bins", bins, 1, MAX_INTENSITY_BINS),
        regularization=_checks.number("regularization", regularization, MIN_REGULARIZATION),
        prior=_checks.choice("prior", prior, get_args(Prior)),
        value_range=_checks.value_range("value_range", value_range),
        target_range=_checks.value_range("target_range", target_range),
    )


def fit(
    place: Place, settings: FitSettings, inputs: Sequence[Any], channel_axis: Any, check: bool
) -> Fitted:
    """A model is no image, so it skips the executor's last step and stays where it was made."""
    inputs = labelled.matched(inputs, check_channel_axis(channel_axis))
    inputs = [labelled.unwrap(each, load=True) for each in inputs]
    arrays, layout = take_inputs(place, settings, inputs, channel_axis, check)
    source, target, nodes = layout.image, layout.companion, layout.out.axes
    assert target is not None
    maps = place.intermediate(nodes.stack_shape, layout.out.dtype)
    if 0 not in nodes.batch:
        run(place, settings, layout, arrays, maps, None, bool(check))
    return Fitted(
        coefficients=maps.reshape(
            (*nodes.shape[:-1], settings.bins + 1, target.colours, source.colours + 1)
        ),
        source_size=(source.axes.height, source.axes.width),
        cell_size=settings.cell,
        target_dtype=target.dtype,
        target_range=settings.target_range,
        keeps_alpha=target.axes.channels == source.axes.channels,
        has_channel_axis=target.axes.channel_axis is not None,
    )
