"""The way from a public function to a back end. BGU's fit takes all but the last step of it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from lumagrid import _checks
from lumagrid._arrays import is_labelled, is_lazy, is_tensor, labelled, on_device, tensors
from lumagrid._arrays.axes import ChannelAxis, Shape, check_channel_axis
from lumagrid._arrays.host import Host
from lumagrid._arrays.place import Place
from lumagrid._executor.looking import look
from lumagrid._executor.running import run
from lumagrid._executor.settings import Form, Layout, Operand, Settings
from lumagrid._loading import load
from refimpl.backend import BFLOAT16

Backend = Literal["auto", "cpu", "cuda", "reference"]
BACKENDS = get_args(Backend)
_CPU, _REFERENCE = Host("cpu"), Host("reference")
_PLAIN = {np.ndarray, type(None)}  # Most calls have only these, and skip the search for others.


class Common(NamedTuple):
    """The keywords that every operator takes, as the user gave them."""

    channel_axis: Any
    out: Any
    backend: str
    check_values: bool = False


def execute(
    settings: Settings,
    common: Common,
    *inputs: Any,
    table: np.ndarray | None = None,
    place: Place | None = None,
) -> Any:
    """Run an operator on one input or None for each of `settings.INPUTS`, and give its result.

    `place` is for a caller that has chosen one already, and has arrays there.
    """
    (channel_axis, out, backend, check_values), image, lazy = common, inputs[0], False
    if not _PLAIN.issuperset(map(type, inputs)):
        given = labelled.matched(inputs, check_channel_axis(channel_axis))
        inputs = tuple(labelled.unwrap(each, load=out is not None) for each in given)
        lazy = any(map(is_lazy, inputs))
    if lazy:
        tiles = load("lumagrid._executor.tiling").Tiles(backend, out)
        arrays, layout = take_inputs(tiles, settings, inputs, channel_axis, check_values)
        result = tiles.map(settings, layout, arrays, table, bool(check_values))
    else:
        place = place or choose_place(backend, inputs[0])
        arrays, layout = take_inputs(place, settings, inputs, channel_axis, check_values)
        if out is None and is_tensor(image):
            out = tensors.new_result(image, layout.image.axes, layout.out.axes, layout.out.dtype)
        result = _fill(place, settings, layout, arrays, table, out, bool(check_values))
    if out is None and is_labelled(image):
        axes = layout.out.axes.channel_axis, layout.image.axes.channel_axis
        result = labelled.wrap(result, image, *axes)
        if settings.VALUES:
            result = labelled.with_meaning_of(given[settings.VALUES], result, axes[0])
    return result


def choose_place(backend: str, image: Any) -> Place:
    """The place that `backend` names; for "auto", the one where the image lives."""
    _checks.choice("backend", backend, BACKENDS)
    if backend == "cuda" or (backend == "auto" and on_device(image)):
        return load("lumagrid._arrays.cuda").Device(image)
    return _REFERENCE if backend == "reference" else _CPU


def take_inputs(
    place: Any, settings: Settings, inputs: Sequence[Any], channel_axis: Any, check: bool = False
) -> tuple[list[Any], Layout]:
    """The inputs as the place's own kind of array, and what they mean."""
    arrays = [image := place.take(settings.INPUTS[0], inputs[0])]
    for name, each in zip(settings.INPUTS[1:], inputs[1:], strict=True):
        # An image that is its own companion is converted or uploaded once.
        is_own = each is inputs[0]
        arrays.append(None if each is None else image if is_own else place.take(name, each))
    forms = [None if each is None else (each.shape, each.dtype) for each in arrays]
    layout = _layout(settings, check_channel_axis(channel_axis), *forms)
    look(place, settings, layout, arrays, inputs, check)
    return arrays, layout


@lru_cache(maxsize=256)
def _layout(settings: Settings, channel_axis: ChannelAxis, *forms: Any) -> Layout:
    named = zip(settings.INPUTS, forms, strict=True)
    layout = settings.lay_out(channel_axis, *(form and Form(name, *form) for name, form in named))
    if layout.weights and layout.weights.axes.channels != 1:
        channels = layout.weights.axes.channels
        raise ValueError(f"weights must have one number for each pixel, not {channels}")
    return layout


def _fill(
    place: Place,
    settings: Settings,
    layout: Layout,
    arrays: list[Any],
    table: np.ndarray | None,
    out: Any,
    check: bool,
) -> Any:
    """Kernels write straight into the result where that is safe, and otherwise into a stand-in."""
    axes, dtype = layout.out.axes, layout.out.dtype
    if out is None:
        if dtype is BFLOAT16:
            raise TypeError("dtype cannot be bfloat16 for this kind of image: pass a tensor")
        result = place.empty(axes.shape, dtype)
        direct = axes.stacks_in_place(result)
    else:
        result = _take_out(place, out, layout.out)
        direct = result.dtype == dtype and axes.stacks_in_place(result)
        for each in arrays:
            direct = direct and (each is None or not place.may_overlap(result, each))
    if 0 not in axes.shape:
        stack = axes.stack(result) if direct else place.intermediate(axes.stack_shape, dtype)
        run(place, settings, layout, arrays, stack, table, check)
        if not direct:
            destination = axes.channels_last(result)
            place.copy(destination, stack.reshape(destination.shape))
    return place.deliver(result, out)


def _take_out(place: Place, out: Any, wanted: Operand) -> Any:
    array = place.take_out(out)
    if array.shape != wanted.axes.shape:
        raise ValueError(f"out must have shape {wanted.axes.shape}, not {array.shape}")
    if array.dtype != wanted.dtype and array.dtype.name != wanted.dtype.name:
        names = ["bfloat16" if each.dtype == BFLOAT16 else each.dtype for each in (wanted, array)]
        raise TypeError(f"out must have type {names[0]}, not {names[1]}")
    if _overlaps_itself(array.shape, array.strides, array.dtype.itemsize):
        raise ValueError("out has elements that share memory, as a broadcast has: pass a copy")
    if is_tensor(out):
        tensors.announce_change(out)
    return array


@lru_cache(maxsize=256)
def _overlaps_itself(shape: Shape, strides: Shape, span: int) -> bool:
    """Whether a step along some axis stays within the span of the axes with shorter steps."""
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride < span:
            return 0 not in shape
        span += stride * (extent - 1)
    return False
