"""One call of a back end, and the errors for the faults that it reports."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lumagrid._arrays.place import Place
from lumagrid._executor.settings import Layout, Settings
from refimpl.backend import Call, Fault, Pixels, Window

_FAULTS = (Fault.IMAGE.value, Fault.COMPANION.value, Fault.WEIGHTS.value)


def run(
    place: Place,
    settings: Settings,
    layout: Layout,
    arrays: Sequence[Any],
    out: Any,
    table: np.ndarray | None,
    check: bool,
    window: Window | None = None,
) -> None:
    """Fill the stack `out` from arrays that are as the layout describes them."""
    operands = (layout.image, layout.companion, layout.weights)
    inputs: list[Any] = [None, None, None]
    for index, array in enumerate(arrays):
        if each := operands[index]:
            stack = each.axes.stack(array)
            if each.steps:
                stack = stack[:, :: each.steps[0], :: each.steps[1]]
            fault = _FAULTS[index] if check and each.checked else 0
            inputs[index] = Pixels(stack, each.colours, each.limits, fault, each.weighted)
    image, companion, weights = inputs
    result = Pixels(out, layout.out.colours, layout.out.limits, 0, False)
    window = window or Window(0, 0, layout.image.axes.height, layout.image.axes.width)
    call = Call(image, result, companion, weights, table, window)
    if faults := place.kernels(settings.KERNELS)(layout.settings or settings, call):
        if faults & Fault.WEIGHTS:
            raise ValueError("weights must be finite and not negative")
        if faults & Fault.NO_DATA:
            raise ValueError(
                "image has no valid pixel to fill its holes from: check valid, which by default "
                "leaves out the NaN and infinity of floats, and the zeros of integers"
            )
        culprit = 0 if faults & Fault.IMAGE else 1
        counts = place.to_host(weights.array) != 0 if inputs[culprit].weighted else True
        raise _bad_values(operands[culprit], place.to_host(inputs[culprit].array), counts)


def _bad_values(operand: Any, stack: np.ndarray, counts: Any) -> ValueError:
    """Kernels say only which input is bad, so look at the pixels that count to say how."""
    name, (black, white) = operand.name, operand.limits
    low, high = _extremes(stack[..., : operand.colours or None], counts)
    finite = np.isfinite(stack)
    lowest, highest = _extremes(stack, counts & finite)
    # Such a value is always at fault, while a NaN beside it may be a hole that is to be filled.
    is_too_large = max(-lowest, highest) > float(np.finfo(np.float32).max)
    if not (is_too_large or finite.all(where=counts)):
        others = f", among values from {low:g} to {high:g}" if low <= high else ""
        return ValueError(
            f"{name} holds {'NaN' if np.isnan(stack).any(where=counts) else 'infinity'}{others}: "
            "replace NaN and infinity, as with np.nan_to_num"
        )
    if is_too_large or not operand.colours:
        return ValueError(
            f"{name} holds values from {lowest:g} to {highest:g}, and pixels are computed in "
            "float32, which cannot hold them: scale them down"
        )
    return ValueError(
        f"{name} holds values from {low:g} to {high:g}, far outside its range of {black:g} to "
        f"{white:g}: pass {operand.range_name}=(low, high), or scale the values"
    )


def _extremes(stack: np.ndarray, counts: Any) -> list[float]:
    """The least and the greatest of the values that count, apart from NaN."""
    starts = ((np.fmin, np.inf), (np.fmax, -np.inf))
    return [f.reduce(stack, None, np.float64, where=counts, initial=start) for f, start in starts]
