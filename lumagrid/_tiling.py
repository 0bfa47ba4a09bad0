"""Operators on Dask arrays: tiles, aligned and with halos, that add up to the whole image's result.

Dask is imported only once a Dask array has been seen. Tile functions get (*batch, rows, columns,
channels) arrays, and the keywords `channel_axis` and `backend`.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernels_cpu import forks
from lumagrid import _checks
from lumagrid._axes import Axes, Shape
from lumagrid._places import BACKENDS, choose_place

_MIN_TILE_HALOS = 4  # A smaller tile would spend most of its work on its halo.
_ROWS, _COLUMNS = -3, -2


class Lazy:
    """Stands in for a place when the image is a Dask array."""

    def __init__(self, backend: str, out: Any) -> None:
        if out is not None:
            raise ValueError("out cannot be used with a Dask array: use dask.array.store")
        self._backend = _checks.choice("backend", backend, BACKENDS)

    def take(self, name: str, array: Any) -> Any:
        """An argument as a Dask array with a supported type and known chunks."""
        import dask.array

        array = dask.array.asarray(array)
        if np.isnan(array.shape).any():
            raise ValueError(f"{name} has chunks of unknown size: call compute_chunk_sizes()")
        native = choose_place("cpu", None).take(name, np.empty(0, array.dtype)).dtype
        chunks = tuple(tuple(filter(None, sizes)) or (0,) for sizes in array.chunks)
        return array.astype(native).rechunk(chunks)

    def map_tiles(
        self,
        function: Callable[..., Any],
        inputs: Sequence[tuple[Any, Axes]],
        result_axes: Axes,
        dtype: np.dtype,
        halo: int,
        alignment: int = 1,
        summary: Any = None,
    ) -> Any:
        """Run `function` on tiles that start at multiples of `alignment` and see `halo` further.

        `summary`, from `summarise`, follows the tiles as the last argument.
        """
        import dask.array

        images = [as_images(array, axes) for array, axes in inputs]
        original = images[0].chunks
        rows, columns = (_aligned(original[axis], halo, alignment) for axis in (_ROWS, _COLUMNS))
        chunks = (*original[:_ROWS], rows, columns, (result_axes.channels,))
        depth = dict.fromkeys(range(len(chunks)), 0)
        depth[len(chunks) + _ROWS] = halo if len(rows) > 1 else 0
        depth[len(chunks) + _COLUMNS] = halo if len(columns) > 1 else 0
        tiles = [
            dask.array.overlap.overlap(
                image.rechunk((*chunks[:-1], -1)), depth, "none", allow_rechunk=False
            )
            for image in images
        ]
        if summary is not None:
            tiles.append(summary.rechunk((*original[:_ROWS], -1, -1, -1)))
        task = partial(_run_with_halo, self._bind(function), halo, rows, columns)
        result = _map_blocks(task, tiles, chunks, dtype, function)
        return _from_images(result.rechunk(original), result_axes)

    def map_located(
        self,
        function: Callable[..., Any],
        array: Any,
        axes: Axes,
        result_axes: Axes,
        dtype: np.dtype,
        maps: np.ndarray,
    ) -> Any:
        """Run `function(tile, maps, origin)` on each chunk. Batched maps are cut to its images."""
        import dask

        images = as_images(array, axes).rechunk({-1: -1})
        starts = [tuple(itertools.accumulate(sizes, initial=0)) for sizes in images.chunks[:-1]]
        task = partial(_run_located, self._bind(function), starts)
        chunks = (*images.chunks[:-1], (result_axes.channels,))
        # As a node of its own, the model is sent to each worker once, not with every task.
        result = _map_blocks(task, [images, dask.delayed(maps, pure=True)], chunks, dtype, function)
        return _from_images(result, result_axes)

    def map_pixels(
        self, function: Callable[..., Any], array: Any, axis: int, channels: int, dtype: np.dtype
    ) -> Any:
        """Run a function of single pixels on each chunk, in the array's own arrangement."""
        chunks = (*array.chunks[:axis], (channels,), *array.chunks[axis + 1 :])
        task = self._bind(function, axis)
        return _map_blocks(task, [array.rechunk({axis: -1})], chunks, dtype, function)

    def _bind(self, function: Callable[..., Any], channel_axis: int = -1) -> Callable[..., Any]:
        return partial(
            _run_alone, partial(function, channel_axis=channel_axis, backend=self._backend)
        )


def as_images(array: Any, axes: Axes) -> Any:
    """The array as (*batch, rows, columns, channels)."""
    return array[..., None] if axes.channel_axis is None else axes.channels_last(array)


def summarise(function: Callable[[np.ndarray], np.ndarray], images: Any, count: int) -> Any:
    """Reduce each whole image to `count` float32 numbers, once: (*batch, 1, 1, count)."""
    whole = images.rechunk({_ROWS: -1, _COLUMNS: -1, -1: -1})
    batch = whole.chunks[:_ROWS]
    meta = np.empty((0,) * (len(batch) + 1), np.float32)
    dropped = (len(batch), len(batch) + 1)
    numbers = whole.map_blocks(function, drop_axis=dropped, chunks=(*batch, (count,)), meta=meta)
    return numbers[..., None, None, :]


def crop(array: Any, axes: Axes, border: int) -> Any:
    """The array without a border around each image."""
    inside = [slice(None)] * array.ndim
    for axis in axes.image_axes:
        inside[axis] = slice(border, array.shape[axis] - border)
    return array[tuple(inside)]


def _from_images(images: Any, axes: Axes) -> Any:
    if axes.channel_axis is None:
        return images[..., 0]
    return np.moveaxis(images, -1, axes.channel_axis)


def _aligned(chunks: Shape, halo: int, alignment: int) -> Shape:
    """Equal tiles of about the chunks' size. The last takes in a rest that is below a halo."""
    extent = sum(chunks)
    size = -(-max(*chunks, _MIN_TILE_HALOS * halo) // alignment) * alignment
    count, rest = divmod(extent, size)
    if count == 0:
        return (extent,)
    if rest < max(halo, 1):
        return (size,) * (count - 1) + (size + rest,)
    return (size,) * count + (rest,)


def _map_blocks(
    task: Callable[..., Any], arguments: list[Any], chunks: Any, dtype: np.dtype, named: Any
) -> Any:
    import dask.array

    shape = tuple(map(sum, chunks))
    if 0 in shape:
        return dask.array.zeros(shape, dtype=dtype, chunks=chunks)
    meta = np.empty((0,) * len(chunks), dtype)
    label = "lumagrid-" + named.func.__module__.rpartition("_")[2]
    name = f"{label}-{dask.base.tokenize(task, *arguments)}"
    return dask.array.map_blocks(task, *arguments, chunks=chunks, meta=meta, name=name)


def _run_alone(function: Callable[..., Any], *arguments: Any) -> Any:
    # Dask already gives every core a task.
    with forks.one_thread():
        return function(*arguments)


def _run_with_halo(
    function: Callable[..., Any], halo: int, rows: Shape, columns: Shape, *tiles: Any, block_id: Any
) -> Any:
    row, column = block_id[_ROWS], block_id[_COLUMNS]
    top, left = halo * (row > 0), halo * (column > 0)
    # Copied, so that the halo's memory is freed.
    return function(*tiles)[..., top : top + rows[row], left : left + columns[column], :].copy()


def _run_located(
    function: Callable[..., Any], starts: list[Shape], tile: Any, maps: np.ndarray, block_id: Any
) -> Any:
    *batch, rows, columns = (
        slice(along[i], along[i + 1]) for along, i in zip(starts, block_id, strict=False)
    )
    return function(
        tile, maps[tuple(batch)] if maps.ndim > 5 else maps, (rows.start, columns.start)
    )
