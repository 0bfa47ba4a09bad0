"""Bilateral guided upsampling, by Chen, Adams, Wadhwa and Hasinoff (2016), as in Halide's `bgu`.

Each node of a bilateral grid holds the affine map that best takes nearby source pixels of similar
brightness to the target. The maps vary slowly, so they carry over to a larger image.
"""

import numpy as np

from refimpl import _grid
from refimpl._luma import clamp_unit, luma

__all__ = ["bgu_apply", "bgu_fit", "solve_ldlt"]

_LUMA = (0.25, 0.5, 0.25)
_TAPS = (1 / 64, 1 / 27, 1 / 8, 1.0, 1 / 8, 1 / 27, 1 / 64)
# Per unit of weight. Just enough to settle the global fit of an image that lacks some colour.
_GLOBAL_REGULARIZATION = 1e-9


def bgu_fit(
    source: np.ndarray,
    target: np.ndarray,
    cell_size: int,
    intensity_bins: int,
    regularization: float,
    prior: str,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Fit source (h, w, I) to target (h, w, O), both in 0..1, with optional weights (h, w).

    I is 1 or 3. Returns the maps, (rows, columns, intensity_bins + 1, O, I + 1).
    """
    height, width, inputs = source.shape
    size = inputs + 1

    # The normal equations of one pixel: its Gram matrix, and beside it the right-hand sides.
    augmented = np.dstack([source, np.ones((height, width))])
    moments = augmented[..., :, None] * np.dstack([augmented, target])[..., None, :]
    if weights is not None:
        moments *= weights[..., None, None]

    fallback = _identity(inputs, target.shape[-1])
    if prior == "global":
        total = moments.sum(axis=(0, 1))
        fallback = _solve(total, fallback, _GLOBAL_REGULARIZATION * (total[inputs, inputs] + 1))

    bins = np.rint(_depth(source, intensity_bins)).astype(np.intp)
    terms = moments.reshape(height, width, -1)
    grid = _grid.blur(_grid.splat(terms, bins, cell_size, intensity_bins + 1, margin=3), _TAPS)
    return _solve(grid.reshape(*grid.shape[:3], size, -1), fallback, regularization).swapaxes(3, 4)


def bgu_apply(
    maps: np.ndarray,
    image: np.ndarray,
    step: tuple[float, float],
    origin: tuple[int, int] = (0, 0),
) -> np.ndarray:
    """Slice the maps and apply them to image (H, W, I), in 0..1. The result is not clipped.

    `step` is the number of grid cells per pixel along y and x. `origin` is the place of the
    image's first pixel, if it is a piece of a larger one.
    """
    height, width, inputs = image.shape
    y, x = np.ogrid[origin[0] : origin[0] + height, origin[1] : origin[1] + width]
    z = _depth(image, maps.shape[2] - 1)
    local = _grid.sample(maps.reshape(*maps.shape[:3], -1), y * step[0], x * step[1], z)
    local = local.reshape(height, width, -1, inputs + 1)
    return np.einsum("yxoi,yxi->yxo", local[..., :inputs], image) + local[..., inputs]


def solve_ldlt(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve symmetric positive definite systems (..., n, n) for right-hand sides (..., n, m).

    This is Cholesky's method without square roots: matrix = L D Lᵀ, L having a unit diagonal.
    """
    rest, solution = matrix.astype(np.float64), right.astype(np.float64)
    size = matrix.shape[-1]
    lower = np.zeros_like(rest)
    for j in range(size):  # Factorise, and solve L D y = right on the way.
        pivot = rest[..., j, j, None]
        lower[..., j + 1 :, j] = rest[..., j + 1 :, j] / pivot
        column = lower[..., j + 1 :, j, None]
        rest[..., j + 1 :, :] -= column * rest[..., None, j, :]
        solution[..., j + 1 :, :] -= column * solution[..., None, j, :]
        solution[..., j, :] /= pivot
    for j in reversed(range(size)):  # Solve Lᵀ x = y.
        solution[..., :j, :] -= lower[..., j, :j, None] * solution[..., None, j, :]
    return solution


def _depth(image: np.ndarray, intensity_bins: int) -> np.ndarray:
    return clamp_unit(luma(image, _LUMA)) * np.float32(intensity_bins)


def _identity(inputs: int, outputs: int) -> np.ndarray:
    """The map (I + 1, O) that changes nothing. If the channels differ, each output is the luma."""
    if inputs == outputs:
        return np.eye(inputs + 1, outputs)
    return np.outer([*_LUMA, 0] if inputs == 3 else [1, 0], np.ones(outputs))


def _solve(moments: np.ndarray, fallback: np.ndarray, strength: float) -> np.ndarray:
    """Least squares, pulled towards `fallback` as if by `strength` samples."""
    size = len(fallback)
    gram, right = moments[..., :size], moments[..., size:]
    return solve_ldlt(gram + strength * np.eye(size), right + strength * fallback)
