"""Which axis of an array is which, and the one form in which kernels see images."""

import math
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

Shape = tuple[int, ...]
ChannelAxis = int | Literal["auto"] | None


class Axes(NamedTuple):
    """The meaning of an array's shape."""

    shape: Shape
    channel_axis: int | None  # Never negative.
    batch: Shape
    height: int
    width: int
    channels: int
    stack_shape: Shape  # (images, height, width, channels)
    order: Shape | None  # The transposition that puts channels last, if they are not.

    def channels_last(self, array: Any) -> Any:
        return array if self.order is None else array.transpose(self.order)

    def stack(self, array: Any) -> Any:
        """The array as (images, height, width, channels); a view if `stacks_in_place`."""
        return (array.transpose(self.order) if self.order else array).reshape(self.stack_shape)

    def stacks_in_place(self, array: Any) -> bool:
        """Whether the batch axes merge into one without a copy."""
        if len(self.batch) < 2:
            return True
        strides = self.channels_last(array).strides
        steps = [(n, stride) for n, stride in zip(self.batch, strides, strict=False) if n > 1]
        return all(steps[i - 1][1] == math.prod(steps[i]) for i in range(1, len(steps)))

    def resized(self, height: int, width: int, channels: int | None) -> "Axes":
        """Other images in the same arrangement. `channels=None` leaves that axis out."""
        shape = (*self.batch, height, width)
        if channels is None:
            return describe(shape, None)
        axis = len(shape) if self.channel_axis is None else self.channel_axis
        return describe((*shape[:axis], channels, *shape[axis:]), axis)


def check_channel_axis(given: Any) -> ChannelAxis:
    if given is None or (isinstance(given, str) and given == "auto"):
        return None if given is None else "auto"
    if isinstance(given, bool) or not isinstance(given, int | np.integer):
        raise TypeError(f"channel_axis must be 'auto', an integer or None, not {given!r}")
    return int(given)


def find_axes(name: str, shape: Shape, channel_axis: ChannelAxis) -> Axes:
    """Read the shape of an image, or of a batch of images, as `channel_axis` says."""
    if len(shape) < 2:
        raise ValueError(f"{name} must have at least 2 axes, but has shape {shape}")
    if channel_axis == "auto" and len(shape) == 2:
        channel_axis = None
    elif channel_axis == "auto" and not 1 <= shape[-1] <= 4:
        raise ValueError(
            f"cannot tell which axis of {name}, of shape {shape}, holds channels: pass "
            "channel_axis=that axis, or channel_axis=None for a batch of grey images"
        )
    axes = describe(shape, axis_number(name, shape, channel_axis))
    if channel_axis is not None and len(shape) < 3:
        raise ValueError(
            f"{name} has shape {shape}, which leaves no axis for channels: "
            "pass channel_axis=None for a grey image"
        )
    if not (axes.height and axes.width and axes.channels):
        raise ValueError(f"{name} has no pixels (shape {shape}): images must be at least 1×1")
    return axes


def axis_number(name: str, shape: Shape, channel_axis: ChannelAxis) -> int | None:
    """`channel_axis` as a position from the front. "auto" is the last axis."""
    if not isinstance(channel_axis, int):
        return None if channel_axis is None else len(shape) - 1
    if not -len(shape) <= channel_axis < len(shape):
        raise ValueError(f"channel_axis={channel_axis} is not an axis of {name}, of shape {shape}")
    return channel_axis % len(shape)


def companion_axes(name: str, shape: Shape, leader_name: str, leader: Axes) -> Axes:
    """The axes of an image that goes pixel for pixel with another, but has its own channels."""
    axes = leader.resized(leader.height, leader.width, None)
    if len(shape) == len(axes.shape) + 1:
        channels = shape[-1 if leader.channel_axis is None else leader.channel_axis]
        axes = leader.resized(leader.height, leader.width, max(channels, 1))
    if shape != axes.shape:
        raise ValueError(
            f"{name} has shape {shape} and {leader_name} has shape {leader.shape}: they must "
            "agree on every axis but that of the channels"
        )
    return axes


def require_grey_or_rgb(name: str, axes: Axes, fix: str = "check channel_axis") -> None:
    if axes.channels > 4:
        raise ValueError(
            f"{name} has {axes.channels} channels, but must be grey or RGB, with or without "
            f"alpha: {fix}"
        )


@lru_cache(maxsize=256)
def describe(shape: Shape, channel_axis: int | None) -> Axes:
    """Axes without any check. A mere list of pixels counts as one row."""
    others = [axis for axis in range(len(shape)) if axis != channel_axis]
    *batch, height, width = [1] * (2 - len(others)) + [shape[axis] for axis in others]
    channels, order = 1, None
    if channel_axis is not None:
        channels = shape[channel_axis]
        order = None if channel_axis == len(others) else (*others, channel_axis)
    stack_shape = (math.prod(batch), height, width, channels)
    return Axes(shape, channel_axis, tuple(batch), height, width, channels, stack_shape, order)
