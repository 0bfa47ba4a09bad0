"""The slice in PyTorch's own operators, which is the form that it takes in an ONNX file."""

import torch
from torch import Tensor

from refimpl._luma import REC_601


def slice_apply(
    grid: Tensor, image: Tensor, guide: Tensor | None, alignment: str, dtype: torch.dtype
) -> Tensor:
    """What the kernels compute, for checked tensors. It holds a map for every pixel."""
    image = image.to(grid.dtype)
    guide = _luma(image) if guide is None else guide.to(grid.dtype)
    x = _places(image, 3, alignment).expand_as(guide)
    y = _places(image, 2, alignment)[:, None].expand_as(guide)
    maps = torch.nn.functional.grid_sample(  # (N, O × (I + 1), 1, H, W)
        grid,
        2 * torch.stack([x, y, guide], dim=-1) - 1,
        padding_mode="border",
        align_corners=alignment != "hdrnet",
    )
    terms = torch.cat([image, torch.ones_like(guide)], dim=1)[:, None]  # (N, 1, I + 1, H, W)
    images, inputs, height, width = image.shape
    return (maps.reshape(images, -1, inputs + 1, height, width) * terms).sum(2).to(dtype)


def _luma(image: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image
    return (image * image.new_tensor(REC_601)[:, None, None]).sum(1, keepdim=True)


def _places(image: Tensor, axis: int, alignment: str) -> Tensor:
    """Where the pixels along an axis lie, from 0 to 1."""
    pixels = torch.arange(image.shape[axis], device=image.device).to(image.dtype)
    last = pixels[-1]  # A tensor, as arithmetic on a Python number could fix the exported size.
    return pixels / last.clamp(min=1) if alignment == "nerfstudio" else (pixels + 0.5) / (last + 1)
