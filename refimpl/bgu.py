"""Bilateral guided upsampling, by Chen, Adams, Wadhwa and Hasinoff (2016), as in Halide's `bgu`.

Each node of a bilateral grid holds the affine map that best takes nearby source pixels of similar
brightness to the target. The maps vary slowly, so they carry over to a larger image.
"""

from dataclasses import dataclass

import numpy as np

from refimpl import _grid
from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call, Window
from refimpl.bgu_fit import bgu_fit, depth_of
from refimpl.bgu_solve import solve_ldlt

__all__ = ["bgu_apply", "bgu_fit", "solve_ldlt"]


@dataclass(frozen=True, slots=True)
class Slice:
    """The companion is the result of a `Fit`, for one image or for each."""

    source_size: tuple[int, int]
    cell: int
    inputs: int
    outputs: int
    clip: bool

    def step(self, whole: Window) -> tuple[float, float]:
        """The grid cells per pixel, along y and x."""
        height, width = self.source_size
        return height / (whole.height * self.cell), width / (whole.width * self.cell)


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
    z = depth_of(image, maps.shape[2] - 1)
    local = _grid.sample(maps.reshape(*maps.shape[:3], -1), y * step[0], x * step[1], z)
    local = local.reshape(height, width, -1, inputs + 1)
    return np.einsum("yxoi,yxi->yxo", local[..., :inputs], image) + local[..., inputs]


def run(settings: Slice, call: Call[np.ndarray]) -> int:
    """This reference as a back end. The companion's pixels are nodes, each with all of its maps."""
    inputs, window = call.image.colours, call.window
    require_floats(call, 4 * settings.outputs * (inputs + 1))

    def compute(image: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        maps = nodes.reshape(*nodes.shape[:2], -1, settings.outputs, inputs + 1)
        return bgu_apply(
            maps, image[..., :inputs], settings.step(window), (window.top, window.left)
        )

    return each_image(call, compute, settings.clip)
