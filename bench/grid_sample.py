"""The differentiable slice with PyTorch alone: the rival, and the tests' oracle."""

import torch
from torch import Tensor


def luma(image: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image
    return 0.299 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]


def slice_apply(
    grid: Tensor, image: Tensor, guide: Tensor | None = None, *, alignment: str = "nerfstudio"
) -> Tensor:
    """What `lumagrid.nn.slice_apply` computes, by way of `grid_sample`."""
    images, inputs, height, width = image.shape
    guide = luma(image) if guide is None else guide

    def places(count: int) -> Tensor:
        pixels = torch.arange(count, dtype=image.dtype, device=image.device)
        return pixels / max(count - 1, 1) if alignment == "nerfstudio" else (pixels + 0.5) / count

    x, y, z = torch.broadcast_tensors(places(width), places(height)[:, None], guide)
    maps = torch.nn.functional.grid_sample(
        grid,
        2 * torch.stack([x, y, z], dim=-1) - 1,
        padding_mode="border",
        align_corners=alignment != "hdrnet",
    )
    matrices, offsets = maps.view(images, -1, inputs + 1, height, width).split([inputs, 1], dim=2)
    return (matrices * image[:, None]).sum(2) + offsets.squeeze(2)
