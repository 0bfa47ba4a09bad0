"""Handing checked tensors to the back end for their device and type."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from kernels_cpu.jit import forks
from lumagrid._loading import load
from refimpl.backend import BFLOAT16
from refimpl.slice_apply_backend import Backend, Gradients, Inputs

if TYPE_CHECKING:
    import kernels_cpu.operators.slice_apply
    import kernels_cuda.operators.slice_apply
    import refimpl.slice_apply
    from kernels_cuda.device.arrays import DeviceArray

    # So that mypy checks each module against the interface.
    _REFERENCE: Backend[np.ndarray] = refimpl.slice_apply
    _CPU: Backend[np.ndarray] = kernels_cpu.operators.slice_apply
    _CUDA: Backend[DeviceArray] = kernels_cuda.operators.slice_apply

_CHANNELS_LAST = (0, 2, 3, 1)


def forward(alignment: str, inputs: Inputs[Tensor], out: Tensor) -> None:
    backend, take = _choose(inputs.image)
    with forks.at_most(torch.get_num_threads()):
        backend.forward(alignment, Inputs(*map(take, inputs)), take(out))


def backward(
    alignment: str, inputs: Inputs[Tensor], upstream: Tensor, gradients: Gradients[Tensor]
) -> None:
    backend, take = _choose(inputs.image)
    with forks.at_most(torch.get_num_threads()):
        backend.backward(
            alignment, Inputs(*map(take, inputs)), take(upstream), Gradients(*map(take, gradients))
        )


def _package_for(image: Tensor) -> str:
    if image.is_cuda:
        return "kernels_cuda.operators"
    return "refimpl" if image.dtype == torch.float64 else "kernels_cpu.operators"


def _choose(image: Tensor) -> tuple[Backend[Any], Callable[[Tensor | None], Any]]:
    """The back end, and a function that views a tensor as its kind of array, channels last."""
    package = _package_for(image)
    view = _as_numpy
    if package == "kernels_cuda.operators":
        view = load("lumagrid._arrays.cuda").Device(image).adopt

    def take(tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        return view(tensor).transpose(_CHANNELS_LAST) if tensor.ndim == 4 else view(tensor)

    return load(f"{package}.slice_apply"), take


def _as_numpy(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BFLOAT16)
    return tensor.detach().numpy()
