"""The local Laplacian filter of Paris, Hasinoff and Kautz (2011).

This is the fast form of Aubry et al. (2014), as in Halide's `local_laplacian` app: remap the whole
image around a few intensity levels, and interpolate between the pyramids of the results.
"""

from dataclasses import dataclass

import numpy as np

from refimpl._luma import clamp_unit, luma
from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call
from refimpl.curves import STEPS

__all__ = ["local_laplacian", "remapping_table"]

# Each pyramid level reaches this far beyond the image. From two samples out a level is constant,
# so repeating its edge there equals having extended the input without end.
_MARGIN = 4

# The limits of `roll_off`.
DARKEST = 1e-6  # It stands in for black as a divisor.
MOST_GAIN = 4.0  # A change is at most this many times a pixel's distance from black, or from white.
MOST_LOSS = 0.49  # Below a half, even the darkest 8-bit value does not round to black.
WHITE_MARGIN = 1 / 400  # Above half of an 8-bit step, nothing rounds to white.
CHROMA_SHARE = 0.75


@dataclass(frozen=True, slots=True)
class Laplacian:
    """The remapping is `slope * value` plus the call's table, as in `refimpl.curves`."""

    slope: float
    pyramid_levels: int
    clip: bool = False
    epsilon: float = 0.01  # Keeps the noise in dark pixels from growing with their brightness.
    roll_off: bool = False  # Whether changes fade out before they clip, as `adjust` needs.


def remapping_table(detail: float, contrast: float, intensity_levels: int = 8) -> np.ndarray:
    """Halide's remapping, less its term `contrast * value`: (rows, intensity_levels)."""
    gaps = intensity_levels - 1
    level = np.arange(intensity_levels)
    distance = np.arange(gaps * STEPS + 1)[:, None] / STEPS - level
    return ((1 - contrast) * level + detail * distance * np.exp(-(distance**2) / 2)) / gaps


def local_laplacian(
    image: np.ndarray,
    table: np.ndarray,
    slope: float = 1.0,
    pyramid_levels: int = 8,
    epsilon: float = 0.01,
    roll_off: bool = False,
) -> np.ndarray:
    """Filter image (H, W, 1 or 3), in 0..1. The result is not clipped.

    Around intensity level k, a value is remapped to ``slope * value + table[row, k]``, where the
    rows divide 0..1 evenly. `epsilon` keeps the noise in dark pixels from being scaled up.
    With `roll_off`, changes fade out before any colour would clip.
    """
    grey = np.pad(luma(image), _MARGIN, "edge")
    row = (clamp_unit(grey) * np.float32(len(table) - 1)).astype(np.intp)
    guides = [grey.astype(np.float64)[..., None]]
    remapped = [slope * guides[0] + table[row]]
    for _ in range(pyramid_levels - 1):
        guides.append(_downsample(guides[-1]))
        remapped.append(_downsample(remapped[-1]))

    # Collapse: each level adds the detail that was remapped around its own intensity.
    output = _select(remapped[-1], guides[-1])
    for level in reversed(range(pyramid_levels - 1)):
        shape = guides[level].shape
        detail = remapped[level] - _upsample(remapped[level + 1], shape)
        output = _upsample(output, shape) + _select(detail, guides[level])

    inside = np.s_[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    grey, change = guides[0][inside], (output - guides[0])[inside]
    if roll_off:
        return _recolour_gently(image, grey, change)
    # Recolour: scale the channels by (output + epsilon) / (grey + epsilon). The absolute value
    # keeps the divisor away from zero where the input dips below its range.
    return image * (1 + change / (np.abs(grey) + epsilon))


def _recolour_gently(image: np.ndarray, grey: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Change the brightness by as much as there is room for, and keep the hue.

    There is no room at black or at white, so both stay. All amounts are fractions of the grey.
    """
    grey = np.maximum(grey, DARKEST)
    brightest = np.maximum(image.max(axis=-1, keepdims=True), grey)
    room_above = np.minimum((1 - WHITE_MARGIN) / brightest - 1, MOST_GAIN)
    room_below = np.minimum(MOST_GAIN * (1 / grey - 1), MOST_LOSS)
    room = np.maximum(np.where(change > 0, room_above, room_below), 0)
    wanted = change / grey
    allowed = wanted * room / np.sqrt(wanted**2 + room**2 + DARKEST**2)
    # Brightened colours look garish if their chroma grows as much as their luma.
    return image + allowed * np.where(change > 0, grey + CHROMA_SHARE * (image - grey), image)


def _downsample(level: np.ndarray) -> np.ndarray:
    """Halve both axes: sample i weighs 2i - 1 to 2i + 2 by 1, 3, 3, 1."""
    for _ in range(2):
        count = (len(level) + 1) // 2 + _MARGIN
        first = 2 * np.arange(count) - _MARGIN - 1
        a, b, c, d = (level.take(first + tap, axis=0, mode="clip") for tap in range(4))
        level = ((a + 3 * (b + c) + d) / 8).swapaxes(0, 1)
    return level


def _upsample(level: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Double both axes, bilinearly, to the height and width in `shape`."""
    for count in shape[:2]:
        position = np.arange(count) + _MARGIN
        near = position // 2
        far = near + 2 * (position % 2) - 1
        level = (0.75 * level[near] + 0.25 * level[far]).swapaxes(0, 1)
    return level


def _select(stack: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """Interpolate stack (H, W, levels) between the two levels that enclose guide (H, W, 1)."""
    gaps = stack.shape[-1] - 1
    below = np.minimum(clamp_unit(guide) * gaps, gaps - 1).astype(np.intp)
    low, high = (np.take_along_axis(stack, below + step, axis=-1) for step in (0, 1))
    return low + (high - low) * (guide * gaps - below)


def run(settings: Laplacian, call: Call[np.ndarray]) -> int:
    """This reference as a back end."""
    table = call.table
    assert table is not None
    require_floats(call, 5 * table.shape[1], border=2 * _MARGIN)

    def compute(image: np.ndarray) -> np.ndarray:
        colours = image[..., : call.image.colours]
        return local_laplacian(
            colours,
            table,
            settings.slope,
            settings.pyramid_levels,
            settings.epsilon,
            settings.roll_off,
        )

    return each_image(call, compute, settings.clip)
