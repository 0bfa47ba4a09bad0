"""The fit of bilateral guided upsampling. `refimpl.bgu` introduces it, and has the slice."""

from dataclasses import dataclass

import numpy as np

from refimpl import _grid
from refimpl._luma import clamp_unit, luma
from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call
from refimpl.bgu_solve import solve_ldlt

LUMA = (0.25, 0.5, 0.25)
TAPS = (1 / 64, 1 / 27, 1 / 8, 1.0, 1 / 8, 1 / 27, 1 / 64)
# Per unit of weight. Just enough to settle the global fit of an image that lacks some colour.
GLOBAL_REGULARIZATION = 1e-9


@dataclass(frozen=True, slots=True)
class Fit:
    """The result is packed float32. Its pixels are nodes, and its channels are their maps."""

    cell: int
    bins: int
    regularization: float
    prior: str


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
    if weights is not None:  # A pixel of no weight may hold anything, even NaN.
        source, target = (np.where(weights[..., None] == 0, 0, each) for each in (source, target))

    # The normal equations of one pixel: its Gram matrix, and beside it the right-hand sides.
    augmented = np.dstack([source, np.ones((height, width))])
    moments = augmented[..., :, None] * np.dstack([augmented, target])[..., None, :]
    if weights is not None:
        moments *= weights[..., None, None]

    fallback = _identity(inputs, target.shape[-1])
    if prior == "global":
        total = moments.sum(axis=(0, 1))
        fallback = _solve(total, fallback, GLOBAL_REGULARIZATION * (total[inputs, inputs] + 1))

    bins = np.rint(depth_of(source, intensity_bins)).astype(np.intp)
    terms = moments.reshape(height, width, -1)
    grid = _grid.blur(_grid.splat(terms, bins, cell_size, intensity_bins + 1, margin=3), TAPS)
    return _solve(grid.reshape(*grid.shape[:3], size, -1), fallback, regularization).swapaxes(3, 4)


def depth_of(image: np.ndarray, intensity_bins: int) -> np.ndarray:
    """Where each pixel lies along the grid's axis of brightness."""
    return clamp_unit(luma(image, LUMA)) * np.float32(intensity_bins)


def _identity(inputs: int, outputs: int) -> np.ndarray:
    """The map (I + 1, O) that changes nothing. If the channels differ, each output is the luma."""
    if inputs == outputs:
        return np.eye(inputs + 1, outputs)
    return np.outer([*LUMA, 0] if inputs == 3 else [1, 0], np.ones(outputs))


def _solve(moments: np.ndarray, fallback: np.ndarray, strength: float) -> np.ndarray:
    """Least squares, pulled towards `fallback` as if by `strength` samples."""
    size = len(fallback)
    gram, right = moments[..., :size], moments[..., size:]
    return solve_ldlt(gram + strength * np.eye(size), right + strength * fallback)


def run(settings: Fit, call: Call[np.ndarray]) -> int:
    """This reference as a back end. The result's pixels are nodes, each with all of its maps."""
    assert call.companion is not None
    inputs, outputs, cell = call.image.colours, call.companion.colours, settings.cell
    moments = (inputs + 1) * (inputs + 1 + outputs)
    require_floats(call, moments * (2 + 3 * (settings.bins + 1) / cell**2), border=8 * cell)

    def compute(
        source: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray:
        maps = bgu_fit(
            source[..., :inputs],
            target[..., :outputs],
            cell,
            settings.bins,
            settings.regularization,
            settings.prior,
            None if weights is None else weights[..., 0].astype(np.float32),
        )
        return maps.reshape(*maps.shape[:2], -1)

    return each_image(call, compute)
