"""The slice and its gradients, as two operators that PyTorch can differentiate and compile."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lumagrid import _checks
from lumagrid.nn import _dispatch, _portable
from lumagrid.nn._checks import Alignment, check_argument, check_call
from refimpl.slice_apply_backend import ALIGNMENTS, Gradients, Inputs


def slice_apply(
    grid: Tensor, image: Tensor, guide: Tensor | None = None, *, alignment: Alignment = "nerfstudio"
) -> Tensor:
    """Give each pixel an affine map from a bilateral grid, and apply it.

    The map is interpolated at the pixel's place and its guide's value, as by `grid_sample` with
    `padding_mode="border"`. Gradients reach all three tensors, and repeat to the last bit.
    `torch.onnx.export` writes the slice as standard operators of opset 20.

    Parameters
    ----------
    grid : (N, O × (I + 1), L, GH, GW) tensor
        Each node is a row-major O × (I + 1) matrix, whose last column is added.
    image : (N, I, H, W) tensor
        With any strides.
    guide : (N, 1, H, W) tensor, optional
        Clamped to 0..1. By default the luma of a grey or RGB image.
    alignment : {"nerfstudio", "gsplat", "hdrnet"}
        Whose convention places pixel i of W in the grid. The first puts it at i / (W − 1), and
        the others at (i + 0.5) / W. The first two put the outer nodes at 0 and 1, and "hdrnet"
        puts them half a cell inside, along the guide's axis too.

    Returns
    -------
    (N, O, H, W) tensor
        Not clipped, and channels last in memory if the image is. Its type is the wider of the
        grid's and the image's, and at least float32 under autocast.

    References
    ----------
    Gharbi et al., "Deep Bilateral Learning for Real-Time Image Enhancement", 2017.

    Examples
    --------
    >>> import torch
    >>> from lumagrid import nn
    >>> doubling = 2 * torch.eye(3, 4).view(1, 12, 1, 1, 1).expand(1, 12, 8, 16, 16)
    >>> nn.slice_apply(doubling, torch.full((1, 3, 1, 1), 0.25)).flatten()
    tensor([0.5000, 0.5000, 0.5000])
    """
    _checks.choice("alignment", alignment, ALIGNMENTS)
    check_argument("grid", grid)
    check_argument("image", image)
    if guide is not None:
        check_argument("guide", guide)
    dtype = torch.promote_types(grid.dtype, image.dtype)
    # Kernels read 16-bit images as they are, which spares the copies that autocast would make.
    if torch.is_autocast_enabled("cuda" if image.is_cuda else "cpu"):
        dtype = torch.promote_types(dtype, torch.float32)
    wide_grid = grid if grid.dtype == torch.float64 else grid.float()
    if torch.onnx.is_in_onnx_export():
        check_call(wide_grid, image, guide, alignment, dtype)
        return _portable.slice_apply(wide_grid, image, guide, alignment, dtype)
    return _forward(wide_grid, image, guide, alignment, dtype)


def _empty_result(
    grid: Tensor, image: Tensor, guide: Tensor | None, alignment: str, dtype: torch.dtype
) -> Tensor:
    check_call(grid, image, guide, alignment, dtype)
    return _empty_image(image, grid.shape[1] // (image.shape[1] + 1), dtype)


def _empty_gradients(
    upstream: Tensor,
    grid: Tensor,
    image: Tensor,
    guide: Tensor | None,
    alignment: str,
    wanted: Sequence[bool],
) -> list[Tensor]:
    gradients = [grid.new_empty(grid.shape)] if wanted[0] else []
    for pixels, is_wanted in zip((image, guide), wanted[1:], strict=True):
        if is_wanted and pixels is not None:
            gradients.append(_empty_image(pixels, pixels.shape[1], pixels.dtype))
    return gradients


def _empty_image(like: Tensor, channels: int, dtype: torch.dtype) -> Tensor:
    images, inputs, height, width = like.shape
    channels_last = inputs > 1 and like.stride(1) == 1 and not like.is_contiguous()
    return torch.empty(
        (images, channels, height, width),
        dtype=dtype,
        device=like.device,
        memory_format=torch.channels_last if channels_last else torch.contiguous_format,
    )


@torch.library.custom_op("lumagrid::slice_apply", mutates_args=())
def _forward(
    grid: Tensor, image: Tensor, guide: Tensor | None, alignment: str, dtype: torch.dtype
) -> Tensor:
    out = _empty_result(grid, image, guide, alignment, dtype)
    if out.numel():
        _dispatch.forward(alignment, Inputs(grid=grid, image=image, guide=guide), out)
    return out


@torch.library.custom_op(
    "lumagrid::slice_apply_backward",
    mutates_args=(),
    # PyTorch 2.6 cannot work this out from the annotations.
    schema="(Tensor upstream, Tensor grid, Tensor image, Tensor? guide, str alignment, "
    "bool[] wanted) -> Tensor[]",
)
def _backward(
    upstream: Tensor,
    grid: Tensor,
    image: Tensor,
    guide: Tensor | None,
    alignment: str,
    wanted: Sequence[bool],
) -> list[Tensor]:
    """Only the gradients that are wanted, in the order of the inputs."""
    check_call(grid, image, guide, alignment, upstream.dtype)
    shape = (image.shape[0], grid.shape[1] // (image.shape[1] + 1), *image.shape[2:])
    if upstream.shape != shape or upstream.device != image.device:
        raise ValueError(f"upstream must be like the result: {shape}, on {image.device}")
    gradients = _empty_gradients(upstream, grid, image, guide, alignment, wanted)
    if not upstream.numel():
        return [each.zero_() for each in gradients]
    inputs = Inputs(grid=grid, image=image, guide=guide)
    _dispatch.backward(alignment, inputs, upstream, Gradients(*_spread(gradients, wanted)))
    return gradients


def _spread(gradients: list[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining, None) if is_wanted else None for is_wanted in wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    grid, image, guide, ctx.alignment, _ = inputs
    ctx.save_for_backward(grid, image, guide)


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:3])
    gradients = _backward(upstream, *ctx.saved_tensors, ctx.alignment, wanted)
    return *_spread(gradients, wanted), None, None


def _refuse_second_derivative(ctx: Any, *_: Any) -> None:
    raise NotImplementedError(
        "lumagrid.nn.slice_apply has no second derivative: detach its gradients before they enter "
        "a loss, or use torch.nn.functional.grid_sample for that term"
    )


_forward.register_fake(_empty_result)
_forward.register_autograd(_differentiate, setup_context=_save)
_backward.register_fake(_empty_gradients)
_backward.register_autograd(_refuse_second_derivative)
