"""What the operators on a bilateral grid share: a grid over (y, x, intensity)."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np


def splat(terms: np.ndarray, bins: np.ndarray, cell: int, depth: int, margin: int) -> np.ndarray:
    """Sum each pixel's terms into the nearest node.

    terms (H, W, T) and bins (H, W) -> (rows, columns, depth, T). Node (i, j) is centred on pixel
    (i, j) * cell. The nodes enclose the image, with `margin` more on each side, which are filled
    by repeating the image's edge.
    """
    rows, columns = (-(-extent // cell) + 1 + 2 * margin for extent in bins.shape)
    y, x = np.ogrid[: rows * cell, : columns * cell]
    start = margin * cell + cell // 2
    pixel = np.clip(y - start, 0, bins.shape[0] - 1), np.clip(x - start, 0, bins.shape[1] - 1)
    node = (((y // cell) * columns + x // cell) * depth + bins[pixel]).ravel()
    sums = [
        np.bincount(node, term[pixel].ravel(), rows * columns * depth)
        for term in np.moveaxis(terms, -1, 0)
    ]
    return np.stack(sums, axis=-1).reshape(rows, columns, depth, -1)


def blur(grid: np.ndarray, taps: Sequence[float]) -> np.ndarray:
    """Blur along y, x and intensity, and drop the margin that this uses up."""
    from scipy import ndimage  # It is slow to import, and the other back ends never need it.

    for axis in range(3):
        grid = ndimage.correlate1d(grid, taps, axis, mode="constant")
    margin = len(taps) // 2
    return grid[margin:-margin, margin:-margin]


def corners(
    shape: Sequence[int], y: np.ndarray, x: np.ndarray, z: np.ndarray
) -> Iterator[tuple[tuple[np.ndarray, ...], np.ndarray]]:
    """The eight nodes around positions that broadcast: the index of each, and its weight."""
    neighbours = []
    for position, extent in zip((y, x, z), shape, strict=False):
        below = np.minimum(position.astype(np.intp), extent - 2)
        fraction = (position - below)[..., None]
        neighbours.append([(below, 1 - fraction), (below + 1, fraction)])
    for (i, u), (j, v), (k, w) in itertools.product(*neighbours):
        yield (i, j, k), u * v * w


def sample(grid: np.ndarray, y: np.ndarray, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Interpolate grid (rows, columns, depth, T) trilinearly at positions that broadcast."""
    return np.asarray(sum(grid[node] * weight for node, weight in corners(grid.shape, y, x, z)))
