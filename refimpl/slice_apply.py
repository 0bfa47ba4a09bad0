"""Slicing a grid of affine maps and applying them, with the gradients that train through it.

This is the layer of HDRNet, by Gharbi, Chen, Barron, Hasinoff and Durand (2017). Each pixel takes
a map from the grid at its own place and its guide's value. Everything here is float64.
"""

from typing import NamedTuple

import numpy as np

from refimpl import _grid
from refimpl._luma import REC_601
from refimpl.backend import require_room
from refimpl.slice_apply_backend import Gradients, Inputs, guide_line, pixel_line

_MAPS_HELD = 6  # The most arrays with a map for every pixel that exist at once.


class _Scene(NamedTuple):
    """One image, as both passes see it."""

    grid: np.ndarray  # (rows, columns, bins, O × (I + 1))
    terms: np.ndarray  # (H, W, I + 1): each pixel, and then a 1 for the offset.
    y: np.ndarray  # Each pixel's place in the grid. The three broadcast to (H, W).
    x: np.ndarray
    z: np.ndarray
    z_slope: np.ndarray  # How fast z follows the guide: not at all, where it is clamped.


def forward(alignment: str, inputs: Inputs[np.ndarray], out: np.ndarray) -> None:
    for n in range(len(out)):
        scene = _locate(alignment, inputs, n)
        out[n] = _apply(_slice(scene, scene.z), scene)


def backward(
    alignment: str,
    inputs: Inputs[np.ndarray],
    upstream: np.ndarray,
    gradients: Gradients[np.ndarray],
) -> None:
    for n in range(len(upstream)):
        scene = _locate(alignment, inputs, n)
        if gradients.grid is not None:
            gradients.grid[n] = _grid_gradient(scene, upstream[n]).transpose(3, 2, 0, 1)
        if gradients.guide is not None:
            gradients.guide[n] = _guide_gradient(scene, upstream[n])
        if gradients.image is not None:
            gradient = _image_gradient(scene, upstream[n])
            if inputs.guide is None:
                gradient += _guide_gradient(scene, upstream[n]) * _luma_weights(gradient)
            gradients.image[n] = gradient


def _locate(alignment: str, inputs: Inputs[np.ndarray], n: int) -> _Scene:
    coefficients, bins, rows, columns = inputs.grid.shape[1:]
    height, width = inputs.image.shape[1:3]
    size = _MAPS_HELD * 8 * coefficients * height * width
    require_room(size, "slicing in float64", "convert the tensors with .float()")
    image = inputs.image[n].astype(np.float64)
    guide = image @ _luma_weights(image) if inputs.guide is None else inputs.guide[n, ..., 0]
    down, across = pixel_line(alignment, height, rows), pixel_line(alignment, width, columns)
    deep = guide_line(alignment, bins)
    y, x = np.ogrid[:height, :width]
    z = guide.astype(np.float64) * deep.scale + deep.offset
    return _Scene(
        grid=inputs.grid[n].astype(np.float64).transpose(2, 3, 1, 0),
        # A guide of NaN has no place in the grid. It takes the first bin, and spoils the pixel.
        terms=np.dstack([image, np.ones_like(z)]) + np.where(np.isnan(z), z, 0)[..., None],
        y=np.clip(y * down.scale + down.offset, 0, rows - 1),
        x=np.clip(x * across.scale + across.offset, 0, columns - 1),
        z=np.clip(np.nan_to_num(z), 0, bins - 1),
        z_slope=np.where((z > 0) & (z < bins - 1), deep.scale, 0),
    )


def _luma_weights(image: np.ndarray) -> np.ndarray:
    return np.array(REC_601 if image.shape[-1] == 3 else [1.0])


def _slice(scene: _Scene, z: np.ndarray) -> np.ndarray:
    """Each pixel's map: (H, W, O, I + 1)."""
    maps = _grid.sample(scene.grid, scene.y, scene.x, z)
    return maps.reshape(*z.shape, -1, scene.terms.shape[-1])


def _apply(maps: np.ndarray, scene: _Scene) -> np.ndarray:
    return np.einsum("yxoi,yxi->yxo", maps, scene.terms)


def _image_gradient(scene: _Scene, upstream: np.ndarray) -> np.ndarray:
    """Each pixel's map, transposed."""
    return np.einsum("yxoi,yxo->yxi", _slice(scene, scene.z)[..., :-1], upstream)


def _guide_gradient(scene: _Scene, upstream: np.ndarray) -> np.ndarray:
    """The result is linear in z between two bins. Right on a bin, the slope above it counts."""
    below = np.floor(scene.z)
    above = np.minimum(below + 1, scene.grid.shape[2] - 1)
    slope = _apply(_slice(scene, above) - _slice(scene, below), scene)
    return (np.einsum("yxo,yxo->yx", slope, upstream) * scene.z_slope)[..., None]


def _grid_gradient(scene: _Scene, upstream: np.ndarray) -> np.ndarray:
    """The slice, transposed: each pixel adds to the eight nodes that it took its map from."""
    products = np.einsum("yxo,yxi->yxoi", upstream, scene.terms).reshape(*scene.z.shape, -1)
    gradient = np.zeros(scene.grid.shape)
    for node, weight in _grid.corners(gradient.shape, scene.y, scene.x, scene.z):
        np.add.at(gradient, node, products * weight)
    return gradient
