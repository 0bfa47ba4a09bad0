"""A differentiable slice of a bilateral grid for PyTorch, and grids to train with it."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "lumagrid.nn needs PyTorch: pip install 'lumagrid[torch]'", name="torch"
    )

from lumagrid.nn._grids import BilateralGrids
from lumagrid.nn._slice import slice_apply

__all__ = ["BilateralGrids", "slice_apply"]

BilateralGrids.__module__ = __name__  # A saved model then names no private module.
