"""Remapping curves for the local Laplacian filter, and the tables in which back ends get them.

A curve says what becomes of a value beside a pixel of brightness `level`. Its table has a row for
each small step of the value, and a column for each intensity level. Back ends remap a value to
`slope * value + table[row, level]`, so that the linear part has no steps.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Curve = Callable[[np.ndarray, np.ndarray], np.ndarray]

STEPS = 256  # Table rows from one intensity level to the next.
_NOISE = 0.01  # Paris et al. amplify no difference below this, and fade in up to twice this.
_CACHE_LINE = 64
_FEWEST_LEVELS, _MOST_LEVELS = 16, 128  # For a curve that chooses its own.
_LEVELS_AT_ONCE = 8  # Kernels take this many for the price of one.
_LEAST_SMOOTHING = 0.6  # The sigma of a Gaussian, in spacings of the intensity levels.
_MOST_RIPPLE = 0.3  # How much the gain of fine detail may vary from one level to the next.
_MOST_FALL = 0.8  # How much the gain may fall from one size of detail to twice that size.
_MOST_SMOOTHING = 1.0  # A sigma too, but as a fraction of the range.

_TONE_STRENGTH = 2.2  # At full strength, a value of 0.2 becomes 0.38 and the least slope is 0.52.
_MOST_SOFTENING = 0.75  # The share of detail that a clarity of -1 removes.


@dataclass(frozen=True)
class ParisCurve:
    """The curve of Paris, Hasinoff and Kautz (2011). `lumagrid.paris_curve` explains it."""

    sigma: float
    alpha: float
    beta: float

    def __call__(self, value: np.ndarray, level: np.ndarray) -> np.ndarray:
        difference = np.subtract(value, level)
        size = np.abs(difference)
        if self.sigma == 0:
            return level + self.beta * difference
        detail = self.sigma * (np.minimum(size, self.sigma) / self.sigma) ** self.alpha
        if self.alpha < 1:
            above_noise = np.clip(size / _NOISE - 1, 0, 1)
            detail = size + (detail - size) * above_noise**2 * (3 - 2 * above_noise)
        edge = self.sigma + self.beta * (size - self.sigma)
        return level + np.sign(difference) * np.where(size <= self.sigma, detail, edge)

    def levels_needed(self) -> int:
        """Several across the width of detail, and more if the curve is steep there."""
        across = 3 + 3 * max(1 - self.alpha, 0)
        needed = 1 + across / self.sigma if self.sigma else 0
        needed = min(max(needed, _FEWEST_LEVELS), _MOST_LEVELS)
        return _LEVELS_AT_ONCE * math.ceil(needed / _LEVELS_AT_ONCE)

    def table(self, levels: int) -> np.ndarray:
        """The curve for a slope of 1, smoothed until this many levels can follow it.

        Where a curve bends more sharply than that, detail gets one gain on each level and another
        between them, which draws rings in skies. So does a gain that differs too much between
        neighbouring levels of the pyramid, whose grid then shows.
        """
        rows, smoothing = STEPS * (levels - 1), _LEAST_SMOOTHING
        change = self._smoothed_change(rows, smoothing)
        while _draws_rings(change, rows) and smoothing < _MOST_SMOOTHING * (levels - 1):
            smoothing *= 1.2
            change = self._smoothed_change(rows, smoothing)
        return change[rows + np.arange(rows + 1)[:, None] - STEPS * np.arange(levels)]

    def _smoothed_change(self, rows: int, smoothing: float) -> np.ndarray:
        """What is added to differences of -1 to 1, in steps of 1 / rows."""
        reach = math.ceil(4 * smoothing * STEPS)
        differences = np.arange(-rows - reach, rows + reach + 1) / rows
        change = self(differences, np.zeros(1)) - differences
        gaussian = np.exp(-0.5 * np.square(np.arange(-reach, reach + 1) / (smoothing * STEPS)))
        size = 1 << len(change).bit_length()
        spectrum = np.fft.rfft(change, size) * np.fft.rfft(gaussian / gaussian.sum(), size)
        return np.fft.irfft(spectrum)[2 * reach : len(change)]


def _draws_rings(change: np.ndarray, rows: int) -> bool:
    # Between two levels, the gain of fine detail is a mix of their slopes.
    slopes = np.diff(change[rows - STEPS : rows + STEPS + 1]) * rows
    fraction = (np.arange(STEPS) + 0.5) / STEPS
    ripple = np.ptp((1 - fraction) * slopes[STEPS:] + fraction * slopes[:STEPS])
    sizes = np.arange(1, rows // 2 + 1)
    fall = (change[rows + sizes] - change[rows + 2 * sizes] / 2) * rows / sizes
    return bool(ripple > _MOST_RIPPLE or fall.max() > _MOST_FALL)


def sliders_table(shadows: float, highlights: float, clarity: float, levels: int) -> np.ndarray:
    """A photographer's sliders, each from -1 to 1, for a slope of 1.

    Large differences follow a rising tone curve through black and white. Where lifted shadows or
    lowered highlights flatten that curve, small ones get its slope back, and so keep their texture.
    What is pushed towards black or white has no room for that.
    """
    value, level = table_axes(levels)
    values = value[:, 0]
    opened = _tone_curve(values, max(shadows, 0), min(highlights, 0))
    lost_slope = 1 - np.minimum(np.gradient(opened, values)[::STEPS], 1)
    gain = lost_slope + clarity * (1 if clarity > 0 else _MOST_SOFTENING)
    difference = value - level
    bump = difference * np.exp(-0.5 * np.square(difference * (levels - 1)))
    return (_tone_curve(values, shadows, highlights) - values)[:, None] + gain * bump


def _tone_curve(values: np.ndarray, shadows: float, highlights: float) -> np.ndarray:
    return 1 - _lift(1 - _lift(values, shadows), -highlights)


def _lift(values: np.ndarray, strength: float) -> np.ndarray:
    """Raise the dark values. A negative strength undoes what the positive one does."""
    before = np.linspace(0, 1, len(values))
    after = before + _TONE_STRENGTH * abs(strength) * before * (1 - before) ** 4
    return np.interp(values, before, after) if strength >= 0 else np.interp(values, after, before)


def table_axes(levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The value and the level of each entry of a table."""
    values = np.linspace(0, 1, STEPS * (levels - 1) + 1)
    value, level = np.meshgrid(values, np.linspace(0, 1, levels), indexing="ij")
    return value, level


def freeze(table: np.ndarray) -> np.ndarray:
    """A read-only float32 copy. It starts on a cache line, so that no row straddles two."""
    memory = np.empty(table.size + _CACHE_LINE // 4, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE // 4
    frozen = memory[start : start + table.size].reshape(table.shape)
    frozen[...] = table
    frozen.flags.writeable = False
    return frozen
