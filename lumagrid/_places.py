"""Where a call runs: the choice of back end, and the way of arrays into it and out of it."""

import importlib
import sys
from functools import cache
from typing import Any

import numpy as np

from kernels_cpu import forks
from lumagrid import _checks
from lumagrid._axes import Axes, Shape

BACKENDS = ("auto", "cpu", "cuda", "reference")


class BackendUnavailableError(RuntimeError):
    """The back end that was asked for cannot run this call. The message gives cause and fix."""

    __module__ = "lumagrid"


class Host:
    """The place of the CPU kernels and of the reference: arrays in main memory.

    Other places have the same methods, and arrays with NumPy's `shape`, `strides`, `dtype`,
    `transpose`, `reshape` and basic slicing.
    """

    def __init__(self, backend: str) -> None:
        self.backend = backend

    def kernels(self, operator: str) -> Any:
        """The module that holds this back end's kernels for an operator."""
        return load("kernels_cpu." + operator if self.backend == "cpu" else "lumagrid._reference")

    def take(self, name: str, array: Any) -> Any:
        """An argument as this place's own kind of array, with a supported type."""
        if type(array) is not np.ndarray:
            array = self._as_numpy(name, array)
        if array.dtype not in _checks.PIXEL_TYPES:
            if (
                array.dtype.kind not in "uf"
                or array.dtype.newbyteorder() not in _checks.PIXEL_TYPES
            ):
                raise _checks.unsupported_type(name, array.dtype)
            array = array.astype(array.dtype.newbyteorder())
        return array

    def take_out(self, out: Any) -> Any:
        """The `out` argument as this place's own kind of array, sharing its memory."""
        if type(out) is not np.ndarray:
            if not (isinstance(out, np.ndarray) or is_tensor(out) or on_device(out)):
                raise TypeError(f"out must be an array or a tensor, not {type(out).__name__}")
            out = self._as_numpy("out", out)
        if not out.flags.writeable:
            raise ValueError("out is read-only: pass a writable array")
        return out

    def empty(self, shape: Shape, dtype: np.dtype) -> Any:
        return np.empty(shape, dtype)

    def may_overlap(self, first: Any, second: Any) -> bool:
        return np.may_share_memory(first, second)

    def copy(self, destination: Any, source: Any) -> None:
        np.copyto(destination, source)

    def to_host(self, array: Any) -> np.ndarray:
        return array

    def deliver(self, result: Any, like: Any, out: Any) -> Any:
        """What the caller gets: `out` if one was given, or the same kind of array as `like`."""
        if out is not None:
            return out
        return sys.modules["torch"].from_numpy(result) if is_tensor(like) else result

    def _as_numpy(self, name: str, array: Any) -> np.ndarray:
        if on_device(array):
            raise BackendUnavailableError(
                f"{name} is on a GPU, where the {self.backend} back end cannot reach it: put all "
                "arrays on the GPU and leave backend='auto', or copy them all to the host"
            )
        if is_lazy(array):
            raise TypeError(f"{name} cannot be a Dask array here: pass {name}.compute()")
        if is_tensor(array):
            check_tensor(name, array)
            return np.asarray(array.numpy())
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be lost: use .filled()")
        return np.asarray(array)


class Result:
    """Where kernels write: straight into the result where that is safe, or else into a stand-in."""

    def __init__(self, place: Host, axes: Axes, dtype: np.dtype, out: Any, *inputs: Any) -> None:
        self._place, self._axes, self._out = place, axes, out
        if out is None:
            self._array = place.empty(axes.shape, dtype)
            self._direct = axes.stacks_in_place(self._array)
        else:
            self._array = array = place.take_out(out)
            if array.shape != axes.shape:
                raise ValueError(f"out must have shape {axes.shape}, not {array.shape}")
            if array.dtype != dtype and array.dtype.name != dtype.name:
                raise TypeError(f"out must have type {dtype}, not {array.dtype}")
            self._direct = array.dtype == dtype and axes.stacks_in_place(array)
            for source in inputs:
                if source is not None and place.may_overlap(array, source):
                    self._direct = False
        self.stack = (
            axes.stack(self._array) if self._direct else place.empty(axes.stack_shape, dtype)
        )

    def deliver(self, like: Any) -> Any:
        if not self._direct:
            destination = self._axes.channels_last(self._array)
            self._place.copy(destination, self.stack.reshape(destination.shape))
        return self._place.deliver(self._array, like, self._out)


_CPU, _REFERENCE = Host("cpu"), Host("reference")


def choose_place(backend: str, image: Any) -> Host:
    """The place that `backend` names; for "auto", the one where the image lives."""
    _checks.choice("backend", backend, BACKENDS)
    if backend == "cuda" or (backend == "auto" and on_device(image)):
        place: Host = load("lumagrid._cuda").Device(image)
        return place
    return _REFERENCE if backend == "reference" else _CPU


@cache
def load(module: str) -> Any:
    """Import a back end on first use, which keeps `import lumagrid` quick."""
    with forks.preparing:
        return importlib.import_module(module)


def is_tensor(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_lazy(array: Any) -> bool:
    return type(array) is not np.ndarray and isinstance(
        array, getattr(sys.modules.get("dask.array"), "Array", ())
    )


def on_device(array: Any) -> bool:
    if type(array) is np.ndarray:
        return False
    return array.is_cuda if is_tensor(array) else hasattr(array, "__cuda_array_interface__")


def check_tensor(name: str, tensor: Any) -> None:
    if tensor.requires_grad:
        raise TypeError(f"{name} requires a gradient, which lumagrid cannot give: use .detach()")
    if str(tensor.dtype).removeprefix("torch.") not in {each.name for each in _checks.PIXEL_TYPES}:
        raise _checks.unsupported_type(name, tensor.dtype, "float()")
