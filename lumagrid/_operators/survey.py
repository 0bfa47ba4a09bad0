"""Bringing samples of any kind of array to `refimpl.noise`, which measures them in main memory."""

import math
from functools import partial
from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._arrays import is_labelled, is_lazy, on_device
from lumagrid._arrays.axes import (
    Axes,
    ChannelAxis,
    Shape,
    check_channel_axis,
    find_axes,
    require_grey_or_rgb,
)
from lumagrid._executor.execute import choose_place
from lumagrid._loading import load
from refimpl.backend import colours_of
from refimpl.denoise import PLANES, SLICES, profile_of
from refimpl.noise import REGION, TERMS, measure, white

_REGIONS_PER_SIDE = 32  # At most. A volume has half as many, in each of up to
_WINDOWS = 4  # this many windows.
_MISJUDGED = 4  # If the given noise is this many times the measured, something else was measured.


def volume_axes(shape: Shape, channel_axis: ChannelAxis, volume: bool) -> Axes:
    """The axes of grey or RGB images. A volume's depth is the last axis of their batch."""
    is_grey = volume and channel_axis == "auto" and len(shape) == 3
    axes = find_axes("image", shape, None if is_grey else channel_axis)
    require_grey_or_rgb("image", axes, "put the channels first, and pass channel_axis=None")
    if volume and not (axes.batch and axes.batch[-1]):
        raise ValueError(
            f"image, of shape {shape}, has no slices before its height: leave out volume=True"
        )
    return axes


class Survey:
    """An image whose noise is to be measured. `batch` is that of its pictures or its volumes."""

    def __init__(self, image: Any, volume: bool, channel_axis: Any, backend: str) -> None:
        image = image.data if is_labelled(image) else image
        if is_lazy(image):
            self._place = load("lumagrid._executor.tiling").Tiles(backend, None)
        else:
            self._place = choose_place(backend, image)
            if not on_device(image):  # It need not go to a GPU and back.
                self._place = choose_place("cpu", image)
        self._array, self._volume = self._place.take("image", image), volume
        self._axes = volume_axes(self._array.shape, check_channel_axis(channel_axis), volume)
        self.batch = self._axes.batch[: -1 if volume else None]

    def require_finite(self) -> None:
        if self._array.dtype.kind == "f" and 0 not in self.batch:
            if is_lazy(self._array):
                largest = abs(self._array).max().compute()
            else:
                array = self._place.to_host(self._array)
                largest = np.maximum(-array.min(), array.max())
            if not largest <= np.finfo(np.float32).max:
                raise ValueError(
                    "image holds NaN, infinity, or values too large for float32: replace them, "
                    "or pass check_values=False to measure the rest"
                )

    def profiles(self, strength: float, levels: np.ndarray) -> Any:
        """As (*batch, rows, TERMS, 1), with a depth of 1 for volumes. Lazy if the image is."""
        axes, samples = self._axes, self._axes.channels_last(self._array)
        slices, height = min(SLICES, axes.batch[-1]) if self._volume else 1, len(axes.batch)
        shape = (*(1,) * self._volume, PLANES + slices * colours_of(axes.channels), TERMS, 1)
        if 0 in self.batch:
            return np.empty((*self.batch, *shape), np.float32)
        if self._volume:
            samples = _spread(samples, height - 1, slices, _WINDOWS)
        for axis in (height, height + 1):
            samples = _spread(samples, axis, REGION, _REGIONS_PER_SIDE // (1 + self._volume))
        samples = samples if is_lazy(samples) else self._place.to_host(samples)
        samples = samples[..., None] if axes.channel_axis is None else samples
        levels = levels.reshape(*self.batch, *(1,) * len(shape))
        compute = partial(_profiles, shape=shape, slices=slices, strength=strength)
        if not is_lazy(samples):
            return compute(samples, levels)
        dask, batch = load("dask.array"), samples.chunks[: len(self.batch)]
        chunks = (*batch, *(-1,) * len(shape))
        blocks = samples.rechunk(chunks), dask.from_array(levels, chunks)
        meta = np.empty((0,) * samples.ndim, np.float32)
        return dask.map_blocks(compute, *blocks, chunks=(*batch, *zip(shape)), meta=meta)


def _spread(array: Any, axis: int, length: int, most: int) -> Any:
    """Up to `most` runs along an axis. They start at multiples of their length, as JPEG's do."""
    before, runs, after = array.shape[:axis], array.shape[axis] // length, array.shape[axis + 1 :]
    if (step := -(-runs // most)) <= 1:
        return array
    chosen, whole = slice(step // 2, None, step), (slice(None),) * axis
    if isinstance(array, np.ndarray) or is_lazy(array):
        parts = [array[(*whole, slice(i * length, (i + 1) * length))] for i in range(runs)[chosen]]
        return (load("dask.array") if is_lazy(array) else np).concatenate(parts, axis)
    # Arrays on a GPU cannot be joined, but reshaping one copies it where it must.
    array = array[(*whole, slice(runs * length))]
    array = array.reshape((math.prod(before), runs, length, math.prod(after)))[:, chosen]
    return array.reshape((*before, array.shape[1] * length, *after))


def _profiles(
    samples: np.ndarray, levels: np.ndarray, shape: Shape, slices: int, strength: float
) -> np.ndarray:
    batch, (height, width, channels) = samples.shape[: -len(shape)], samples.shape[-3:]
    profiles = np.empty((*batch, *shape), np.float32)
    for index in np.ndindex(batch):
        stack = samples[index].reshape(-1, height, width, channels)[..., : colours_of(channels)]
        count = len(stack) // slices
        noise = measure(stack[: count * slices].reshape(count, slices, *stack.shape[1:]))
        level = levels[index].item()
        if level > _MISJUDGED * noise.level:
            noise = white(len(noise.spectrum))
        # Rounded as `estimate_noise` gives it, so that passing that back changes nothing.
        level = (
            float(np.float32(min(noise.level, _checks.MAX_MAGNITUDE))) if np.isnan(level) else level
        )
        profiles[index] = profile_of(noise, strength * level)[..., None]
    return profiles
