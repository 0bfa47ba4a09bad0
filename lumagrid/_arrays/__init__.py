"""How each kind of array is taken in and handed back, with one module for each."""

import sys
from typing import Any

import numpy as np


def is_instance(array: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of another library, which is not imported just to ask."""
    return type(array) is not np.ndarray and isinstance(
        array, getattr(sys.modules.get(module), name, ())
    )


def is_tensor(array: Any) -> bool:
    return is_instance(array, "torch", "Tensor")


def is_lazy(array: Any) -> bool:
    return is_instance(array, "dask.array", "Array")


def is_labelled(array: Any) -> bool:
    return is_instance(array, "xarray", "DataArray")


def on_device(array: Any) -> bool:
    if type(array) is np.ndarray:
        return False
    return array.is_cuda if is_tensor(array) else hasattr(array, "__cuda_array_interface__")
