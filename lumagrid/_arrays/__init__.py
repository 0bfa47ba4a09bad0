"""How each kind of array is taken in and handed back, with one module for each."""

import sys
from typing import Any

import numpy as np

_DLPACK_CUDA = (2, 13)  # DLPack's numbers for memory on an NVIDIA GPU, and for managed memory.


def is_instance(array: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of another library, which is not imported just to ask."""
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def is_tensor(array: Any) -> bool:
    return type(array) is not np.ndarray and is_instance(array, "torch", "Tensor")


def is_lazy(array: Any) -> bool:
    return type(array) is not np.ndarray and is_instance(array, "dask.array", "Array")


def is_labelled(array: Any) -> bool:
    return type(array) is not np.ndarray and is_instance(array, "xarray", "DataArray")


def on_device(array: Any) -> bool:
    if type(array) is np.ndarray:
        return False
    if is_tensor(array):
        return bool(array.is_cuda)
    return uses_dlpack(array) or _has_cuda_interface(array)


def uses_dlpack(array: Any) -> bool:
    """Whether an array other than a tensor is on a GPU, and is best reached through DLPack."""
    if not hasattr(array, "__dlpack_device__"):
        return False
    if is_instance(array, "jax", "Array"):  # Its CUDA array interface names no stream.
        return any(device.platform == "gpu" for device in array.devices())
    return not _has_cuda_interface(array) and array.__dlpack_device__()[0] in _DLPACK_CUDA


def _has_cuda_interface(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")
