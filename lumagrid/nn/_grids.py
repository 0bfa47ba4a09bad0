"""A trainable grid for each view of a scene."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lumagrid import _checks
from lumagrid.nn._checks import MOST_NODES, Alignment, check_argument
from lumagrid.nn._slice import slice_apply
from refimpl._luma import REC_601
from refimpl.slice_apply_backend import ALIGNMENTS

_COLOURS = 3
_MOST_GRIDS = 2**31 - 1
_NODE_AXES = (2, 3, 4)
_LUMA_ROUNDING = 0.003  # A checkpoint may hold the luma's weights in bfloat16.


class BilateralGrids(torch.nn.Module):
    """One grid of RGB affine maps for each training view, starting as the identity.

    Trained with a scene, they take up what each photograph's camera did to its colours.
    `load_state_dict` also takes the state of gsplat's or nerfstudio's `BilateralGrid`. A state
    does not say how its pixels were aligned, so pass that trainer's name as `alignment`.

    Parameters
    ----------
    count : int
        The number of views.
    size : (int, int, int)
        The nodes along luma, height and width.
    alignment : {"nerfstudio", "gsplat", "hdrnet"}
        As in `slice_apply`.

    Attributes
    ----------
    grids : ``(count, 12, *size)`` parameter

    References
    ----------
    Wang et al., "Bilateral Guided Radiance Field Processing", 2024.

    Examples
    --------
    >>> import torch
    >>> from lumagrid import nn
    >>> grids = nn.BilateralGrids(count=20)
    >>> grids(torch.rand(2, 3, 90, 160), index=[4, 17]).shape
    torch.Size([2, 3, 90, 160])
    """

    def __init__(
        self, count: int, size: Sequence[int] = (8, 16, 16), *, alignment: Alignment = "nerfstudio"
    ) -> None:
        super().__init__()
        _checks.choice("alignment", alignment, ALIGNMENTS)
        self.alignment = alignment
        count = _checks.whole("count", count, 1, _MOST_GRIDS)
        if not isinstance(size, Sequence) or len(size) != len(_NODE_AXES):
            raise ValueError(f"size must be three numbers (bins, rows, columns), not {size!r}")
        nodes = [_checks.whole("each size", each, 1, MOST_NODES) for each in size]
        identity = torch.eye(_COLOURS, _COLOURS + 1).view(1, -1, 1, 1, 1)
        self.grids = torch.nn.Parameter(identity.repeat(count, 1, *nodes))

    def forward(self, image: Tensor, index: int | Sequence[int] | Tensor) -> Tensor:
        """Correct RGB images (N, 3, H, W). `index` gives each one's view, or one view for all."""
        check_argument("image", image)
        if image.shape[1] != _COLOURS:
            raise ValueError(
                f"image must be RGB, (N, 3, H, W), not {tuple(image.shape)}: "
                "if its channels are last, pass image.permute(0, 3, 1, 2)"
            )
        grids = self.grids.index_select(0, self._views(index, image.shape[0]))
        grids = grids.expand(image.shape[0], -1, -1, -1, -1)
        return slice_apply(grids, image, alignment=self.alignment)

    def total_variation(self) -> Tensor:
        """The mean squared difference between neighbouring nodes, summed over the three axes."""
        total = self.grids.new_zeros(())
        for axis in _NODE_AXES:
            if self.grids.shape[axis] > 1:
                total = total + self.grids.diff(dim=axis).square().mean()
        return total

    def extra_repr(self) -> str:
        count, _, *size = self.grids.shape
        return f"{count}, size={tuple(size)}, alignment={self.alignment!r}"

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        """gsplat and nerfstudio save the luma's weights too, which are constants here."""
        key = f"{prefix}rgb2gray_weight"
        if key in state:  # PyTorch hands over a copy of the caller's dictionary.
            weights = state.pop(key).flatten().tolist()
            if len(weights) != _COLOURS or math.dist(weights, REC_601) > _LUMA_ROUNDING:
                raise ValueError(
                    f"{key} is {weights}, but BilateralGrids bins by {REC_601}: call slice_apply "
                    "with these grids, and with a guide made from those weights"
                )
        super()._load_from_state_dict(state, prefix, *more)

    def _views(self, index: int | Sequence[int] | Tensor, images: int) -> Tensor:
        views, count = torch.as_tensor(index).flatten(), self.grids.shape[0]
        if views.is_floating_point() or views.is_complex() or views.dtype == torch.bool:
            raise TypeError(f"index must hold integers, not {views.dtype}")
        if views.shape[0] != 1 and views.shape[0] != images:
            raise ValueError(
                f"index names {views.shape[0]} views for {images} images: pass one for each, "
                "or one for all"
            )
        # To look at the values would stall a GPU or break a graph. There, PyTorch checks them.
        if views.is_cpu and not torch.compiler.is_compiling():
            for view in views.tolist():
                if not 0 <= view < count:
                    raise IndexError(f"index must be from 0 to {count - 1}, not {view}")
        return views.to(self.grids.device, torch.int64, non_blocking=self.grids.is_cuda)
