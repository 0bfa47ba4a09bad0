"""GPU arrays that are reached through DLPack, such as JAX's.

The protocol has no current stream, so a call on such an image runs on the default stream. Each
side names its stream when it takes an array, and the other side makes that stream wait.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lumagrid._arrays.axes import Shape

_VERSION = (1, 0)
_READ_ONLY = 1  # A bit of a versioned tensor's flags.
_NO_WAITING = -1  # As a stream.
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class _Tensor(ctypes.Structure):
    """`DLTensor`, with which an unversioned `DLManagedTensor` starts."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`"""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# These have prototypes of their own, as other libraries change those in `ctypes.pythonapi`.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    capsule: Any  # It keeps the memory allocated, and gives it back when it is dropped.
    address: int
    shape: Shape
    strides: Shape | None  # In bytes, or None for C order.
    dtype: np.dtype | str  # Only a name, if NumPy has no such type.
    is_read_only: bool


def export(array: Any, stream: int) -> Exported:
    """An array's memory, which work that is queued on this stream from now on may use."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # The array API standard has older producers asked again without a version.
        capsule = array.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(_capsule_pointer(capsule, name))
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    steps = tensor.strides[: tensor.ndim] if tensor.strides else None
    return Exported(
        capsule=capsule,
        address=tensor.data + tensor.byte_offset,
        shape=tuple(tensor.shape[: tensor.ndim]),
        strides=steps and tuple(step * tensor.bits // 8 for step in steps),
        dtype=_type_of(tensor),
        is_read_only=bool(flags & _READ_ONLY),
    )


def has_namespace(array: Any) -> bool:
    """Whether the array's library follows the array API standard, and so can make a result."""
    return hasattr(array, "__array_namespace__")


def new_result(image: Any, shape: Shape, dtype: np.dtype) -> Any:
    """An array of the image's library and device."""
    library = image.__array_namespace__()
    wanted = getattr(library, dtype.name, None)
    result = wanted and library.empty(shape, dtype=wanted, device=image.device)
    if result is None or result.dtype != wanted:
        raise TypeError(
            f"the image's library cannot make a result of type {dtype}: choose another dtype, or "
            "in JAX set jax_enable_x64"
        )
    return result


class _Filled(NamedTuple):
    """A result for `from_dlpack`, which names the stream that has to wait for our kernels."""

    result: Any
    make_wait: Callable[[int], None]

    def __dlpack_device__(self) -> Any:
        return self.result.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream is not None and stream != _NO_WAITING:  # None is the default stream, as is ours.
            self.make_wait(stream)
        return self.result.__dlpack__(stream=stream, **options)


def hand_back(result: Any, make_wait: Callable[[int], None]) -> Any:
    """The same memory, as an array that its library knows to be waiting for our kernels."""
    return result.__array_namespace__().from_dlpack(_Filled(result, make_wait))


def _type_of(tensor: _Tensor) -> np.dtype | str:
    name = f"{_TYPE_NAMES.get(tensor.code, 'another type of ')}{tensor.bits}"
    if tensor.lanes != 1:
        return f"{tensor.lanes} × {name}"
    return np.dtype(name) if name in np.sctypeDict else name
