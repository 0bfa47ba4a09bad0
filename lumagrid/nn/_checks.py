"""Checks of the slice's tensors. They look at no values, so they never wait for a GPU."""

from typing import Literal

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from lumagrid._checks import choice
from refimpl.slice_apply_backend import ALIGNMENTS

Alignment = Literal["nerfstudio", "gsplat", "hdrnet"]

_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
MOST_NODES = 4096  # float32 must still place a pixel finely between the last two bins.
_LONGEST_SIDE = 2**30  # Kernels count pixels in 32 bits.
_FORMS = {
    "grid": (5, "(N, O × (I + 1), L, GH, GW)"),
    "image": (4, "(N, I, H, W)"),
    "guide": (4, "(N, 1, H, W)"),
}


def check_argument(name: str, tensor: Tensor) -> None:
    """What must hold before an argument is handed to PyTorch's dispatcher."""
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"{name} must be a PyTorch tensor, not {type(tensor).__name__}: "
            "convert it, as with torch.as_tensor"
        )
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} has layout {tensor.layout}: pass {name}.to_dense()")
    _check_form(name, tensor)
    # PyTorch would take a registered operator's forward derivative to be zero, without a word.
    if not torch.compiler.is_compiling() and unpack_dual(tensor).tangent is not None:
        raise NotImplementedError(
            f"{name} has a tangent, but lumagrid.nn.slice_apply has no forward-mode derivative: "
            "use backward() or torch.autograd.grad"
        )


def check_call(
    grid: Tensor, image: Tensor, guide: Tensor | None, alignment: str, dtype: torch.dtype
) -> None:
    """All that kernels rely on. It is the operators' own check, as traced models call only them."""
    choice("alignment", alignment, ALIGNMENTS)
    _check_form("image", image)
    if not (image.is_cpu or image.is_cuda or image.is_meta):
        raise ValueError(f"image is on {image.device}, which has no kernels: use .cpu() or CUDA")
    if image.is_cuda and image.dtype == torch.float64:
        raise TypeError("image is float64, which only the CPU takes: convert it with .float()")
    _check_beside_image("grid", grid, image)
    _check_grid(grid.shape, image.shape)
    images, inputs, height, width = image.shape
    if guide is not None:
        _check_beside_image("guide", guide, image)
        if guide.shape != (images, 1, height, width):
            raise ValueError(
                f"guide must have shape {(images, 1, height, width)} to suit the image, "
                f"not {tuple(guide.shape)}"
            )
    elif inputs != 1 and inputs != 3:
        raise ValueError(
            f"image has {inputs} channels, and only 1 or 3 have a luma: pass a guide (N, 1, H, W)"
        )
    if dtype not in _TYPES or grid.dtype != torch.promote_types(dtype, torch.float32):
        raise TypeError(
            f"this operator cannot go from a {grid.dtype} grid to a {dtype} result: "
            "call lumagrid.nn.slice_apply, or trace it again with these types"
        )


def _check_form(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in _TYPES:
        raise TypeError(
            f"{name} has type {tensor.dtype}, but must be float16, bfloat16, float32 or float64: "
            "convert it with .float(), and scale pixels to 0..1"
        )
    axes, shape = _FORMS[name]
    if tensor.ndim != axes:
        raise ValueError(f"{name} must have the {axes} axes {shape}, not {tuple(tensor.shape)}")


def _check_beside_image(name: str, tensor: Tensor, image: Tensor) -> None:
    _check_form(name, tensor)
    if tensor.device != image.device:
        raise ValueError(
            f"{name} is on {tensor.device}, but image is on {image.device}: put them on one device"
        )
    if (tensor.dtype == torch.float64) != (image.dtype == torch.float64):
        wide, other = (name, "image") if tensor.dtype == torch.float64 else ("image", name)
        raise TypeError(f"{wide} is float64 and {other} is not: pass {wide}.float()")


def _check_grid(grid: torch.Size, image: torch.Size) -> None:
    (grids, coefficients, bins, rows, columns), (images, inputs, height, width) = grid, image
    if inputs == 0 or coefficients == 0 or bins == 0 or rows == 0 or columns == 0:
        raise ValueError(
            f"grid is {tuple(grid)} and image is {tuple(image)}, but there must be at least one "
            "channel, and one node along each axis"
        )
    if coefficients % (inputs + 1):
        advice = "a grid is (N, O × (I + 1), L, GH, GW)"
        if coefficients % (width + 1) == 0:
            advice = "if the image is (N, H, W, I), pass image.permute(0, 3, 1, 2)"
        raise ValueError(
            f"image {tuple(image)} has {inputs} channels, so each node needs a multiple of "
            f"{inputs + 1} coefficients, but grid {tuple(grid)} has {coefficients}: {advice}"
        )
    if grids != images:
        raise ValueError(
            f"there are {grids} grids for {images} images: pass one for each, or share one with "
            f"grid.expand({images}, -1, -1, -1, -1)"
        )
    if bins > MOST_NODES or rows > MOST_NODES or columns > MOST_NODES:
        raise ValueError(f"grid is {tuple(grid)}, and the limit is {MOST_NODES} nodes an axis")
    if height > _LONGEST_SIDE or width > _LONGEST_SIDE:
        raise ValueError(f"image is {height} × {width}, and the limit is {_LONGEST_SIDE} a side")
