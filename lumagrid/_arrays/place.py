"""What the executor needs of main memory and of a GPU."""

from typing import Any, Protocol

import numpy as np

from lumagrid._arrays.axes import Shape
from refimpl.backend import Run


class Place(Protocol):
    """A back end, and the memory that it works in.

    Its arrays have NumPy's `shape`, `strides`, `dtype`, `transpose`, `reshape` and basic slicing.
    """

    def kernels(self, operator: str) -> Run[Any, Any]:
        """The way into this back end's kernels for an operator."""

    def take(self, name: str, array: Any) -> Any:
        """An argument as this place's own kind of array, with a supported type."""

    def take_out(self, out: Any) -> Any:
        """The `out` argument as this place's own kind of array."""

    def intermediate(self, shape: Shape, dtype: np.dtype) -> Any:
        """An array that an operator fills whole, and that only later steps of this call read."""

    def deliver(self, result: Any, out: Any) -> Any:
        """What the caller gets: `out` if there is one, or else the image's kind of array."""

    def empty(self, shape: Shape, dtype: np.dtype) -> Any: ...
    def may_overlap(self, first: Any, second: Any) -> bool: ...
    def copy(self, destination: Any, source: Any) -> None: ...
    def to_host(self, array: Any) -> np.ndarray: ...
