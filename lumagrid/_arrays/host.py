"""Arrays in main memory, where the CPU kernels and the reference run."""

from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._arrays import is_instance, is_lazy, is_tensor, on_device, tensors
from lumagrid._arrays.axes import Shape
from lumagrid._loading import load
from lumagrid._warning import warn
from refimpl.backend import TYPE_RANGES, BackendUnavailableError, Run

_PACKAGES = {"cpu": "kernels_cpu.operators", "reference": "refimpl"}
_MODES_WITHOUT_LIGHT = ("P", "PA", "CMYK")  # Pillow's modes that hold indices or ink.
_MODES_OF_OTHER_COLOURS = ("YCbCr", "LAB", "HSV")


class Host:
    """The `Place` of the CPU kernels or of the reference."""

    def __init__(self, backend: str) -> None:
        self.backend = backend

    def kernels(self, operator: str) -> Run[Any, Any]:
        return load(f"{_PACKAGES[self.backend]}.{operator}").run

    def take(self, name: str, array: Any) -> Any:
        if type(array) is not np.ndarray:
            array = self._as_numpy(name, array)
        if array.dtype in TYPE_RANGES:
            return array
        if array.dtype == np.bool_ and name in _checks.MASKS:
            return array.view(np.uint8)
        if array.dtype.kind not in "uif" or array.dtype.newbyteorder() not in TYPE_RANGES:
            raise _checks.unsupported_type(name, array.dtype)
        return array.astype(array.dtype.newbyteorder())

    def take_out(self, out: Any) -> Any:
        if type(out) is not np.ndarray:
            if not (isinstance(out, np.ndarray) or is_tensor(out) or on_device(out)):
                raise TypeError(f"out must be an array or a tensor, not {type(out).__name__}")
            out = self._as_numpy("out", out)
        if not out.flags.writeable:
            raise ValueError("out is read-only: pass a writable array")
        return out

    def empty(self, shape: Shape, dtype: np.dtype) -> Any:
        return np.empty(shape, dtype)

    def intermediate(self, shape: Shape, dtype: np.dtype) -> Any:
        return np.empty(shape, dtype)

    def may_overlap(self, first: Any, second: Any) -> bool:
        return np.may_share_memory(first, second)

    def copy(self, destination: Any, source: Any) -> None:
        np.copyto(destination, source)

    def to_host(self, array: Any) -> np.ndarray:
        return array

    def deliver(self, result: Any, out: Any) -> Any:
        return result if out is None else out

    def _as_numpy(self, name: str, array: Any) -> np.ndarray:
        if on_device(array):
            raise BackendUnavailableError(
                f"{name} is on a GPU, where the {self.backend} back end cannot reach it: put all "
                "arrays on the GPU and leave backend='auto', or copy them all to the host"
            )
        if is_tensor(array):
            return tensors.as_numpy(name, array)
        if is_lazy(array):
            raise TypeError(f"{name} cannot be a Dask array here: pass {name}.compute()")
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be lost: use .filled()")
        if is_instance(array, "lumagrid", "Picture"):
            raise TypeError(f"{name} must be an array, not a Picture: pass its .pixels")
        if is_instance(array, "PIL.Image", "Image"):
            problem = f"{name} is a Pillow image in mode {array.mode}, not grey or RGB"
            if array.mode in _MODES_WITHOUT_LIGHT:
                raise TypeError(f"{problem}: pass {name}.convert('RGB'), or 'RGBA' to keep alpha")
            if array.mode in _MODES_OF_OTHER_COLOURS:
                warn(f"{problem}: {name}.convert('RGB') gives true edges")
        return np.asarray(array)
