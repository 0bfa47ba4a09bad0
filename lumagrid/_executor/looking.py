"""What the executor does about a call's values before kernels run.

It looks only at arrays in main memory. To look at one on a GPU, it would have to wait for it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lumagrid._executor.settings import Layout, Operand, Settings
from lumagrid._warning import warn

# Between these, a weight survives in float32 all that kernels multiply it by.
_LIGHTEST, _HEAVIEST = 2.0**-40, 2.0**60
_FEW = 2**13  # Values. A bit more than 12 takes in CT data whose padding lies far below air.
_SAMPLES_PER_SIDE = 8  # More would cost a quick filter a noticeable part of its time.
_TELLING_STEPS = 8  # A filter tells edges apart if the data spans this many of its sigmas.


def look(
    place: Any,
    settings: Settings,
    layout: Layout,
    taken: list[Any],
    given: Sequence[Any],
    check: bool,
) -> None:
    """Warn of a call that is hardly what was meant, and rescale the taken weights if need be."""
    if layout.doubt:
        warn(layout.doubt)
    index, edges = 0, layout.image
    if layout.companion and layout.companion.range_name == "guide_range":
        index, edges = 1, layout.companion
    if check and edges.is_guessed and (seen := _at_hand(taken[index], given[index])).size:
        _warn_of_unused_range(edges, seen, getattr(settings, "sigma_color", 1))
    if layout.weights and settings.WEIGHS_BY_RATIOS:
        seen = _at_hand(taken[2], given[2])
        if (scaled := balanced(seen, layout.weights.axes.stack_shape[0])) is not seen:
            taken[2] = place.take(layout.weights.name, scaled)


def _at_hand(*copies: Any) -> np.ndarray:
    """Whichever is a NumPy array, or else an empty one."""
    return next((each for each in copies if isinstance(each, np.ndarray)), np.empty(0))


def balanced(weights: np.ndarray, images: int) -> np.ndarray:
    """Weights of a batch, with the same ratios within each image, on a scale that suits kernels."""
    if weights.itemsize < 4 or not weights.size:  # Other types hold nothing that is extreme.
        return weights
    light = np.count_nonzero(weights < _LIGHTEST)
    if weights.max() <= _HEAVIEST and (not light or light == np.count_nonzero(weights == 0)):
        return weights
    if not (weights.min() >= 0 and weights.max() < np.inf):  # The kernels report that.
        return weights
    rows = weights.reshape(images, -1).astype(np.float64)
    shares = rows / np.maximum(rows.max(axis=1, keepdims=True), np.finfo(float).smallest_subnormal)
    scaled = np.where(rows > 0, np.maximum(shares * _HEAVIEST, _LIGHTEST), 0)
    return scaled.astype(np.float32).reshape(weights.shape)


def _warn_of_unused_range(operand: Operand, array: np.ndarray, sigma_color: float) -> None:
    """Warn if the edges that a filter is to follow fill little of a 16-bit type's range."""
    if array.item(0) >= _FEW:  # This settles it for most pictures.
        return
    axes = operand.axes
    grid = [slice(None, None, side // _SAMPLES_PER_SIDE + 1) for side in (axes.height, axes.width)]
    colours = [] if axes.channel_axis is None else [slice(operand.colours)]
    samples = axes.channels_last(array)[(..., *grid, *colours)].ravel().tolist()
    low, high = min(samples), max(samples)
    if -_FEW <= low < high < _FEW and high - low < _TELLING_STEPS * sigma_color * 2**16:
        warn(
            f"{operand.name} fills little of the range of {operand.dtype}, as 12-bit and CT data "
            f"do, so its edges count for little: pass {operand.range_name}=(low, high)"
        )
