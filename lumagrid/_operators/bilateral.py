"""The bilateral filter on a grid."""

from dataclasses import dataclass
from typing import Any

from lumagrid import _checks
from lumagrid._arrays.axes import ChannelAxis, companion_axes, find_axes, require_grey_or_rgb
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Settings
from lumagrid._operators.guides import check_ranges
from refimpl.backend import Range
from refimpl.bilateral import Bilateral

MAX_SIGMA_SPATIAL = 1024
_HALO_CELLS = 3  # Tiles end on nodes. From there, two cells of blur and half a cell of splat.


@dataclass(frozen=True, slots=True)
class BilateralSettings(Bilateral, Settings):
    KERNELS, INPUTS = "bilateral", ("image", "guide")

    value_range: Range | None
    guide_range: Range | None

    def lay_out(self, channel_axis: ChannelAxis, image: Form, guide: Form | None) -> Layout:
        axes, edges = find_axes("image", image.shape, channel_axis), None
        if guide is None:
            require_grey_or_rgb("image", axes, "pass a guide, or check channel_axis")
        else:
            guide_axes = companion_axes("guide", guide.shape, "image", axes)
            require_grey_or_rgb("guide", guide_axes)
            edges = guide.colours(guide_axes, "guide_range", self.guide_range)
        pixels, halo = image.colours(axes, "value_range", self.value_range), _HALO_CELLS * self.cell
        return Layout(image=pixels, out=pixels, companion=edges, halo=halo, alignment=self.cell)


@untraced
def bilateral_filter(
    image: Image,
    sigma_spatial: int = 8,
    sigma_color: float = 0.1,
    *,
    guide: Any = None,
    value_range: tuple[float, float] | None = None,
    guide_range: tuple[float, float] | None = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Smooth an image but keep its edges, with a bilateral grid.

    Parameters
    ----------
    image : array
        Grey or RGB, with or without alpha, or a batch. With a guide, any number of channels.
    sigma_spatial : int
        The side of a grid cell in pixels, from 1 to 1024. It smooths like a Gaussian whose sigma
        is 1.12 times this.
    sigma_color : float
        The height of a grid cell, as a fraction of the range; at least 0.001. Steps in
        brightness several times larger survive.
    guide : array, optional
        A grey or RGB image of the same size and of any type, whose edges are kept in place of
        the image's own (joint bilateral filtering).
    value_range, guide_range : (float, float), optional
        Black and white in the image and in the guide. By default, those of the type.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape and type.

    References
    ----------
    Chen, Paris and Durand, "Real-time edge-aware image processing with the bilateral grid", 2007.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> lg.bilateral_filter(np.array([[49, 51, 50, 200, 201, 199]], np.uint8), 1)
    array([[ 50,  50,  50, 200, 200, 200]], dtype=uint8)
    """
    settings = BilateralSettings(
        cell=_checks.whole("sigma_spatial", sigma_spatial, 1, MAX_SIGMA_SPATIAL),
        sigma_color=_checks.sigma_color(sigma_color),
        **check_ranges(guide, value_range, guide_range),
    )
    common = Common(channel_axis, out, backend, check_values)
    return execute(settings, common, image, guide)
