"""Operators on Dask arrays: tiles, aligned and with halos, that add up to the whole image's result.

This module is imported only once a Dask array has been seen. In here, arrays have the axes
(*batch, rows, columns, channels). It uses only what Dask also has under `array.query-planning`.
"""

import math
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import TaskRef, convert_legacy_graph
from dask.base import tokenize
from dask.core import flatten

from kernels_cpu.jit import forks
from lumagrid import _checks
from lumagrid._arrays import is_lazy
from lumagrid._arrays.axes import Axes, Shape, describe
from lumagrid._arrays.host import Host
from lumagrid._executor.execute import BACKENDS, choose_place
from lumagrid._executor.looking import balanced
from lumagrid._executor.running import run
from lumagrid._executor.settings import Layout, Operand, Settings
from refimpl.backend import TYPE_RANGES, Window

_MIN_TILE_HALOS = 4  # A smaller tile would spend most of its work on its halo.
_DEPTH, _ROWS, _COLUMNS = -4, -3, -2
_ROLES = ("image", "companion", "weights")


class Tiles:
    """Stands in for a place when any input is a Dask array."""

    def __init__(self, backend: str, out: Any) -> None:
        if out is not None:
            raise ValueError("out cannot be used with a Dask array: use dask.array.store")
        self._backend = _checks.choice("backend", backend, BACKENDS)

    def take(self, name: str, array: Any) -> Any:
        """An argument with a supported type: a Dask array of known chunks, or a NumPy array."""
        if not is_lazy(array):
            return Host("cpu").take(name, array)
        if np.isnan(array.shape).any():
            raise ValueError(f"{name} has chunks of unknown size: call compute_chunk_sizes()")
        native = Host("cpu").take(name, np.empty(0, array.dtype)).dtype
        chunks = tuple(tuple(filter(None, sizes)) or (0,) for sizes in array.chunks)
        return array.astype(native).rechunk(chunks)

    def map(
        self, settings: Settings, layout: Layout, arrays: list[Any], table: Any, check: bool
    ) -> Any:
        """The lazy result, with the chunks of the first input that has any."""
        out, halo = layout.out, layout.halo
        if out.dtype not in TYPE_RANGES:
            raise TypeError("dtype cannot be bfloat16 for a Dask array: pass a tensor")
        if 0 in out.axes.shape:
            return da.zeros(out.axes.shape, dtype=out.dtype, chunks=-1)
        inputs = [
            (operand, _as_images(array, operand))
            for operand, array in zip(_inputs(layout), arrays, strict=False)
            if operand
        ]
        leaders = [each for operand, each in inputs if is_lazy(each) and not operand.whole]
        *batch, rows, columns, _ = (leaders or [da.empty(inputs[0][1].shape)])[0].chunks
        grid = (_aligned(rows, halo, layout.alignment), _aligned(columns, halo, layout.alignment))
        slabs = (*batch[:-1], *(_aligned(each, layout.depth_halo, 1) for each in batch[-1:]))
        tiles = _cut(inputs, slabs, grid, layout)

        # A smaller result, as in the blur's mode "valid", has lost a border from the outer tiles.
        border = (layout.image.axes.height - out.axes.height) // 2
        task = _Task(settings, layout, self._backend, check, slabs, grid, border)
        if table is not None:  # As an array of its own, it goes to each worker only once.
            tiles.append(da.from_array(table, chunks=-1))
        result = da.map_blocks(
            task,
            *tiles,
            chunks=(*slabs, *(_trimmed(each, border) for each in grid), (out.axes.channels,)),
            meta=np.empty((0,) * tiles[0].ndim, out.dtype),
            name=f"lumagrid-{settings.KERNELS}-{tokenize(task, *tiles)}",
        )
        chunks = (*batch, _trimmed(rows, border), _trimmed(columns, border), -1)
        return _from_images(result.rechunk(chunks), out.axes)


def _inputs(layout: Layout) -> tuple[Operand | None, ...]:
    return layout.image, layout.companion, layout.weights


def _as_images(array: Any, operand: Operand) -> Any:
    axes = operand.axes
    images = array[..., None] if axes.channel_axis is None else axes.channels_last(array)
    if operand.steps:
        return images[..., :: operand.steps[0], :: operand.steps[1], :]
    return images[None] if images.ndim == 2 else images  # A list of pixels is one row.


def _from_images(images: Any, axes: Axes) -> Any:
    if axes.channel_axis is None:
        return images[..., 0]
    images = images[0] if len(axes.shape) == 2 else images
    return images.transpose(tuple(np.argsort(axes.order).tolist())) if axes.order else images


def _cut(
    inputs: list[tuple[Operand, Any]],
    batch: tuple[Shape, ...],
    grid: tuple[Shape, ...],
    layout: Layout,
) -> list[Any]:
    """Each input in blocks: tiles with their halos, or whole images for an input that must be."""
    blocks = []
    for operand, images in inputs:
        chunks = (*batch[: images.ndim - 3], *((-1, -1) if operand.whole else grid), -1)
        if operand.whole and layout.depth_halo:
            chunks = (*batch[:-1], -1, -1, -1, -1)
        if operand.steps and is_lazy(images):
            images = _read_apart(images)
        blocks.append(images.rechunk(chunks) if is_lazy(images) else _lazily(images, chunks))
    depth = dict.fromkeys(range(blocks[0].ndim), 0)
    depth.update({len(batch) + i: layout.halo for i, tiles in enumerate(grid) if len(tiles) > 1})
    if layout.depth_halo and len(batch[-1]) > 1:
        depth[len(batch) - 1] = layout.depth_halo
    return [
        each if operand.whole else da.overlap.overlap(each, depth, "none", allow_rechunk=False)
        for (operand, _), each in zip(inputs, blocks, strict=True)
    ]


def _read_apart(samples: Any) -> Any:
    """The same array, from tasks that no other array shares.

    Samples come from every chunk, and every tile waits for them. If they shared those chunks with
    the tiles, Dask would hold them all. Its own `clone` loses the tasks of a `rechunk`.
    """
    if type(samples) is not da.core.Array:  # Query planning takes no graph from outside.
        return samples
    tasks = convert_legacy_graph(dict(samples.dask))
    keys = {
        key: (f"{key[0]}-apart", *key[1:]) if isinstance(key, tuple) else f"{key}-apart"
        for key, task in tasks.items()
        if not isinstance(samples.dask[key], TaskRef)  # A cluster holds that one already.
    }
    graph = {key: task for key, task in samples.dask.items() if key not in keys}
    for key, new_key in keys.items():
        needed = {each: keys[each] for each in tasks[key].dependencies if each in keys}
        graph[new_key] = tasks[key].substitute(needed, key=new_key)
    name = (
        f"{samples.name}-apart" if next(flatten(samples.__dask_keys__())) in keys else samples.name
    )
    return da.Array(graph, name, samples.chunks, meta=samples._meta)


class _Mapped:
    """An array that Dask can only slice. Given a NumPy array, it would copy and hash all of it."""

    def __init__(self, array: np.ndarray) -> None:
        self._array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, index: Any) -> np.ndarray:
        return self._array[index]


def _lazily(array: np.ndarray, chunks: Any) -> Any:
    """Arrays in memory are copied, so that later changes do not count. Mapped files are not."""
    owner: Any = array
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    if isinstance(owner, np.memmap):
        return da.from_array(_Mapped(array), chunks, name=False)
    return da.from_array(array, chunks)


def _aligned(chunks: Shape, halo: int, alignment: int) -> Shape:
    """Equal tiles of about the chunks' size. The last takes in a rest of no more than a halo."""
    if not halo and alignment == 1:
        return chunks
    size = -(-max(*chunks, _MIN_TILE_HALOS * halo) // alignment) * alignment
    count, rest = divmod(sum(chunks), size)
    if count and rest <= halo:
        return (size,) * (count - 1) + (size + rest,)
    return (size,) * count + (rest,)


def _trimmed(chunks: Shape, border: int) -> Shape:
    edges = np.clip(np.cumsum([0, *chunks]), border, sum(chunks) - border)
    return tuple(filter(None, np.diff(edges).tolist()))


@dataclass(frozen=True)
class _Task:
    """Computes one tile from a block of each input, followed by the table if there is one."""

    settings: Settings
    layout: Layout
    backend: str
    check: bool
    slabs: tuple[Shape, ...]  # The chunks of the batch.
    grid: tuple[Shape, Shape]  # The heights and the widths of the tiles, without halos.
    border: int

    def __call__(self, *blocks: np.ndarray, block_id: Shape) -> np.ndarray:
        place, rest, whole = choose_place(self.backend, None), iter(blocks), self.layout.image.axes
        arrays: list[Any] = [
            each and place.take(each.name, self._scaled(each, next(rest)))
            for each in _inputs(self.layout)
        ]
        described: dict[str, Any] = {
            role: operand._replace(axes=describe(array.shape, len(array.shape) - 1), steps=None)
            for role, operand, array in zip(_ROLES, _inputs(self.layout), arrays, strict=True)
            if operand
        }
        layout = self.layout._replace(**described)
        (top, rows), (left, columns) = (self._along(axis, block_id) for axis in (_ROWS, _COLUMNS))
        *batch, height, width, _ = blocks[0].shape
        size = (height - 2 * self.border, width - 2 * self.border, layout.out.axes.channels)
        out = place.empty((layout.image.axes.stack_shape[0], *size), layout.out.dtype)
        window = Window(top=top, left=left, height=whole.height, width=whole.width)
        with forks.at_most(1):  # Dask already gives every core a task.
            run(place, self.settings, layout, arrays, out, next(rest, None), self.check, window)
        own = place.to_host(out).reshape(*batch, *size)[..., rows, columns, :]
        if self.layout.depth_halo:
            index = block_id[_DEPTH]
            start = self.layout.depth_halo if index else 0
            own = own[..., start : start + self.slabs[-1][index], :, :, :]
        # A tile that is cut out is copied, so that the memory of its halo is freed.
        return own if own.shape == (*batch, *size) else own.copy()

    def _scaled(self, operand: Operand, block: np.ndarray) -> np.ndarray:
        if operand is self.layout.weights and self.settings.WEIGHS_BY_RATIOS:
            return balanced(block, math.prod(block.shape[:_ROWS]))
        return block

    def _along(self, axis: int, block_id: Shape) -> tuple[int, slice]:
        """Where a tile's halo starts in the picture, and the tile's own part of its result."""
        index, sizes = block_id[axis], self.grid[axis - _ROWS]
        before = self.layout.halo if index else 0
        start = before - self.border if index else 0
        return sum(sizes[:index]) - before, slice(
            start, start + _trimmed(sizes, self.border)[index]
        )
