"""Remapping curves for the local Laplacian filter, and the tables in which back ends get them.

A curve says what becomes of a value beside a pixel of brightness `level`. Its table has a row for
each small step of the value, and a column for each intensity level. Back ends remap a value to
`slope * value + table[row, level]`, so that the linear part has no steps.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Curve = Callable[[np.ndarray, np.ndarray], np.ndarray]

STEPS = 256  # Table rows from one intensity level to the next.
_NOISE = 0.01  # Paris et al. amplify no difference below this, and fade in up to twice this.
_CACHE_LINE = 64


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
