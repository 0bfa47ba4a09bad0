"""The bilateral grid of Chen, Paris and Durand (2007), as in Halide's `bilateral_grid` app."""

from dataclasses import dataclass

import numpy as np

from refimpl import _grid
from refimpl._luma import clamp_unit, luma
from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call

__all__ = ["bilateral_filter"]

TAPS = (1.0, 4.0, 6.0, 4.0, 1.0)


@dataclass(frozen=True, slots=True)
class Bilateral:
    cell: int
    sigma_color: float


def bilateral_filter(
    image: np.ndarray,
    sigma_spatial: int = 8,
    sigma_color: float = 0.1,
    guide: np.ndarray | None = None,
) -> np.ndarray:
    """Smooth image (H, W, C) without crossing the edges of guide (H, W, 1 to 4), in 0..1."""
    height, width, _ = image.shape
    bins_per_unit = np.float32(1 / sigma_color)
    z = clamp_unit(luma(image if guide is None else guide)) * bins_per_unit

    # Splat: each node sums the values of its pixels, and counts them.
    terms = np.dstack([image, np.ones((height, width))])
    nearest_bin = (z + np.float32(0.5)).astype(np.intp)
    grid = _grid.splat(terms, nearest_bin, sigma_spatial, int(bins_per_unit) + 2, margin=2)

    grid = _grid.blur(grid, TAPS)

    # Slice: read the grid where each pixel lies, and divide the sums by the count.
    y, x = np.ogrid[:height, :width]
    sums = _grid.sample(grid, y / sigma_spatial, x / sigma_spatial, z)
    return sums[..., :-1] / sums[..., -1:]


def run(settings: Bilateral, call: Call[np.ndarray]) -> int:
    """This reference as a back end."""
    cell, sigma_color = settings.cell, settings.sigma_color
    terms = call.image.array.shape[3] + 1
    require_floats(call, terms * (6 + 3 * (1 / sigma_color + 2) / cell**2), border=6 * cell)
    return each_image(
        call, lambda image, guide=None: bilateral_filter(image, cell, sigma_color, guide)
    )
