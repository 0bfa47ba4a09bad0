"""Editing a stack's pages together, as the slices of volumes."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lumagrid import Picture
from lumagrid._editing import layers
from lumagrid._files.formats import Format


def apply(edit_for: Callable[[int], layers.Edit], picture: Picture, destination: Format) -> Picture:
    """As `layers.apply`. The edit for a depth gets each volume as one page, slice below slice."""
    storage, page = picture._storage, layers.pages_of(picture).shape[1:]
    axis = _depth_axis(picture)
    stack = np.moveaxis(picture.pixels.reshape(*storage.batch, *page), axis, -4)
    tall = stack.reshape(-1, stack.shape[-4] * page[0], *page[1:])
    picture = replace(picture, pixels=tall, _storage=storage._replace(batch=(len(tall),)))
    result = layers.apply(edit_for(stack.shape[-4]), picture, destination)
    pixels = np.moveaxis(result.pixels.reshape(stack.shape), -4, axis)
    return replace(result, pixels=pixels, _storage=result._storage._replace(batch=storage.batch))


def _depth_axis(picture: Picture) -> int:
    """The axis that the file calls Z, or else the last that does not count channels."""
    batch, stack = picture._storage.batch, picture._storage.stack
    names = re.sub("[YXS]", "", stack.axes if stack else "").rjust(len(batch))[-len(batch) :]
    axes = [axis for axis, size in enumerate(batch) if size > 1 and names[axis] != "C"]
    if not axes and max(batch, default=1) > 1:
        raise ValueError("--volume needs slices, but the file calls its pages channels, and not Z")
    if not axes:
        raise ValueError("--volume needs a stack of several slices, and a TIFF to write it to")
    return max(axes, key=lambda axis: (names[axis] == "Z", axis))
