"""The curves that users give the local Laplacian filter, checked and turned into tables."""

from functools import lru_cache

import numpy as np

from lumagrid import _checks
from refimpl.curves import Curve, ParisCurve, freeze, table_axes
from refimpl.laplacian import remapping_table

MAX_STRENGTH = 1e6
_ParisCurve = ParisCurve  # Pickles from release 0.1.0 know it by this name.


def paris_curve(sigma: float, alpha: float, beta: float = 1.0) -> Curve:
    """A `curve` for `local_laplacian` whose arguments mean what they do in MATLAB's `locallapfilt`.

    Parameters
    ----------
    sigma : float
        Differences up to this fraction of the range are detail; larger ones are edges. The
        filter takes as many intensity levels as this needs. Given fewer, it smooths the curve.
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
    return ParisCurve(
        _checks.number("sigma", sigma, 0, MAX_STRENGTH),
        _checks.number("alpha", alpha, 1 / MAX_STRENGTH, MAX_STRENGTH),
        _checks.number("beta", beta, 0, MAX_STRENGTH),
    )


@lru_cache(maxsize=8)
def halide_table(detail: float, contrast: float, levels: int) -> np.ndarray:
    """The default remapping, for a slope of `contrast`."""
    return freeze(remapping_table(detail, contrast, levels))


def curve_table(curve: Curve, levels: int) -> np.ndarray:
    """Any curve, for a slope of 1."""
    if not callable(curve):
        raise TypeError(f"curve must be a function of (value, level), not {curve!r}")
    if isinstance(curve, ParisCurve):  # No other curve is known to give the same answer each time.
        return _paris_table(curve, levels)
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


@lru_cache(maxsize=8)
def _paris_table(curve: ParisCurve, levels: int) -> np.ndarray:
    return freeze(curve.table(levels))
