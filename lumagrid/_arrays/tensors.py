"""PyTorch tensors, on any device. PyTorch has been imported by whoever made one."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from lumagrid import _checks
from lumagrid._arrays.axes import Axes
from refimpl.backend import BFLOAT16, TYPE_RANGES

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_TYPES = {f"torch.{each}": each for each in TYPE_RANGES} | {"torch.bfloat16": BFLOAT16}
_TYPE_NAMES = {each: name.removeprefix("torch.") for name, each in _TYPES.items()}


def numpy_type(dtype: Any) -> np.dtype:
    """The NumPy type for one of PyTorch's that is supported."""
    return _TYPES[str(dtype)]


def type_of(name: str, tensor: Any) -> np.dtype:
    """The NumPy type of a tensor that is fit to be the argument of this name."""
    if _is_being_recorded():
        raise RuntimeError(
            f"{name} is a tensor in a model that is being traced or exported, and PyTorch cannot "
            "record this function: call it before or after the model, or use torch.compile"
        )
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise TypeError(
            f"{name} requires a gradient, which this function cannot give: use .detach(), or "
            "call it under torch.no_grad()"
        )
    if name in _checks.MASKS and str(tensor.dtype) == "torch.bool":
        return np.dtype(np.uint8)
    dtype = _TYPES.get(str(tensor.dtype))
    if dtype is None or (dtype is BFLOAT16 and name != "out"):
        raise _checks.unsupported_type(name, tensor.dtype, "float()")
    return dtype


def _is_being_recorded() -> bool:
    """A tracer sees only PyTorch's operators, so it would record our result as empty memory."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")  # `torch.export` uses these.
    return sys.modules["torch"].jit.is_tracing() or bool(proxies and proxies.get_proxy_mode())


def as_numpy(name: str, tensor: Any) -> np.ndarray:
    """An array that shares the memory of a tensor on the CPU."""
    if type_of(name, tensor) is BFLOAT16:
        return np.asarray(tensor.view(sys.modules["torch"].int16).numpy()).view(BFLOAT16)
    return np.asarray(tensor.numpy())


def new_result(image: Any, image_axes: Axes, axes: Axes, dtype: np.dtype) -> Any:
    """An empty result with the image's device and class, and channels last in memory if its are."""
    torch, axis = sys.modules["torch"], image_axes.channel_axis
    options = {"dtype": getattr(torch, _TYPE_NAMES[dtype]), "device": image.device}
    if axes.order and image_axes.order and image.stride(axis) == 1 and not image.is_contiguous():
        shape = [axes.shape[each] for each in axes.order]
        result = torch.empty(shape, **options).movedim(-1, axes.channel_axis)
    else:
        result = torch.empty(axes.shape, **options)
    # Subclasses such as torchvision's `Image` say what a tensor is. A result is no parameter.
    plain = type(image) is torch.Tensor or isinstance(image, torch.nn.Parameter)
    return result if plain else result.as_subclass(type(image))


def announce_change(tensor: Any) -> None:
    """Tell autograd, which would otherwise compute gradients from values that are gone."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def current_stream(ordinal: int) -> int:
    """The handle, as PyTorch's own compiler gets it. The public way builds a slow `Stream`."""
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal))


def untraced(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Have `torch.compile` call a public function as it is, between two graphs.

    It would otherwise trace our Python, with stand-ins for NumPy, for caches and for streams.
    """
    disabled: list[Callable[_Arguments, _Result]] = []

    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if "torch._dynamo" not in sys.modules:  # Then nothing can be tracing.
            return function(*arguments, **keywords)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*arguments, **keywords)

    # PyTorch limits how often it traces one code object, so each function gets its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return wraps(function)(call)
