"""Remapping curves for the local Laplacian filter, and the tables in which kernels get them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lumagrid import _checks

Curve = Callable[[np.ndarray, np.ndarray], np.ndarray]

MAX_STRENGTH = 1e6
_STEPS = 256  # Table rows from one intensity level to the next.
_NOISE = 0.01  # Paris et al. amplify no difference below this, and fade in up to twice this.


@dataclass(frozen=True)
class _ParisCurve:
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


def paris_curve(sigma: float, alpha: float, beta: float = 1.0) -> Curve:
    """A `curve` for `local_laplacian` whose arguments mean what they do in MATLAB's `locallapfilt`.

    Parameters
    ----------
    sigma : float
        Differences up to this fraction of the range are detail; larger ones are edges. Use at
        least ``1 + 2 / sigma`` intensity levels to resolve it.
    alpha : float
        Below 1 boosts detail, above 1 smooths it. Differences under 1% count as noise and are
        not boosted.
    beta : float
        Below 1 compresses edges, and so the dynamic range; above 1 expands them.

    References
    ----------
    Paris, Hasinoff and Kautz, "Local Laplacian filters", 2011.

    Examples
    --------
    >>> import lumagrid as lg
    >>> float(lg.paris_curve(0.25, 1, 0.5)(1.0, 0.25))
    0.75
    """
    return _ParisCurve(
        _checks.number("sigma", sigma, 0, MAX_STRENGTH),
        _checks.number("alpha", alpha, 1 / MAX_STRENGTH, MAX_STRENGTH),
        _checks.number("beta", beta, 0, MAX_STRENGTH),
    )


# A table has one row for each small step of the value and one column for each intensity level.
# Kernels remap a value to `slope * value + table[row, level]`, so the linear part has no steps.


@lru_cache(maxsize=8)
def halide_table(detail: float, contrast: float, levels: int) -> np.ndarray:
    """The default remapping, for a slope of `contrast`."""
    value, level = table_axes(levels)
    bump = (value - level) * np.exp(-0.5 * np.square((value - level) * (levels - 1)))
    return freeze((1 - contrast) * level + detail * bump)


def curve_table(curve: Curve, levels: int) -> np.ndarray:
    """Any curve, for a slope of 1."""
    if not callable(curve):
        raise TypeError(f"curve must be a function of (value, level), not {curve!r}")
    # Only our own curves are known to give the same answer each time.
    return (_remembered if isinstance(curve, _ParisCurve) else _tabulate)(curve, levels)


def table_axes(levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The value and the level of each entry of a table."""
    values = np.linspace(0, 1, _STEPS * (levels - 1) + 1)
    value, level = np.meshgrid(values, np.linspace(0, 1, levels), indexing="ij")
    return value, level


def freeze(table: np.ndarray) -> np.ndarray:
    """A read-only float32 copy. It starts on a cache line, so that no row straddles two."""
    memory = np.empty(table.size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    frozen = memory[start : start + table.size].reshape(table.shape)
    frozen[...] = table
    frozen.flags.writeable = False
    return frozen


def _tabulate(curve: Curve, levels: int) -> np.ndarray:
    value, level = table_axes(levels)
    remapped = np.asarray(curve(value.copy(), level))
    if remapped.shape != value.shape or remapped.dtype.kind not in "fiu":
        raise ValueError(
            f"curve must return real numbers in the shape of its arguments, {value.shape}, "
            f"not {remapped.dtype} of shape {remapped.shape}"
        )
    if not (np.abs(remapped) <= _checks.MAX_MAGNITUDE).all():
        raise ValueError("curve must return finite numbers for all values and levels in 0..1")
    return freeze(remapped - value)


_remembered = lru_cache(maxsize=8)(_tabulate)
