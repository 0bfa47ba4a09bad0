"""The bilateral filter by true colour distance."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._arrays.axes import ChannelAxis, companion_axes, find_axes
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Settings
from lumagrid._operators.guides import check_ranges
from refimpl.backend import Range
from refimpl.color_bilateral import REACH, ColorBilateral, cell_profile

MIN_SIGMA_SPATIAL, MAX_SIGMA_SPATIAL = 0.01, 1024
MAX_RADIUS = 256
LARGEST_EXACT_SIGMA = 3  # Above this, bins are faster than a disc of three sigmas and close to it.
_DEFAULT_SIGMAS = 3
_FELT_SIGMAS = 8  # Further out, all of a Gaussian's weight is lost in float32's rounding.


@dataclass(frozen=True, slots=True)
class ColorBilateralSettings(ColorBilateral, Settings):
    KERNELS, INPUTS = "color_bilateral", ("image", "guide", "weights")

    value_range: Range | None
    guide_range: Range | None

    def lay_out(
        self, channel_axis: ChannelAxis, image: Form, guide: Form | None, weights: Form | None
    ) -> Layout:
        axes, edges, counts = find_axes("image", image.shape, channel_axis), None, None
        if guide is None or self.value_range:
            pixels = image.all_colours(axes, "value_range", self.value_range)
        else:
            pixels = image.numbers(axes)
        if guide is not None:
            guide_axes = companion_axes("guide", guide.shape, "image", axes)
            edges = guide.all_colours(guide_axes, "guide_range", self.guide_range)
        if weights is not None:
            counts = weights.numbers(companion_axes("weights", weights.shape, "image", axes))
        return Layout(
            image=pixels._replace(weighted=weights is not None),
            out=pixels,
            companion=edges,
            weights=counts,
            halo=REACH * self.cell or self.radius,
            alignment=self.cell or 1,
        )


@untraced
def color_bilateral(
    image: Image,
    sigma_spatial: float = 3.0,
    sigma_color: float = 0.1,
    *,
    guide: Any = None,
    weights: Any = None,
    radius: int | None = None,
    value_range: tuple[float, float] | None = None,
    guide_range: tuple[float, float] | None = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Smooth an image but keep its edges, even those between colours of equal brightness.

    Each pixel becomes the mean of its neighbours inside the image, weighted by::

        exp(-distance² / (2 sigma_spatial²)) * exp(-difference² / (2 sigma_color²)) * weights

    where difference² is the mean over the guide's channels of the squared difference.

    Parameters
    ----------
    image : array
        Any number of channels, none of which is alpha, or a batch.
    sigma_spatial : float
        In pixels, from 0.01 to 1024.
    sigma_color : float
        As a fraction of the guide's range; at least 0.001. About twice the noise's standard
        deviation removes that noise, and steps several times larger survive.
    guide : array, optional
        An image of the same size, of any type and channels, whose edges are kept in place of the
        image's own. The image is then only averaged, so it needs no range.
    weights : array, optional
        How much each pixel counts: one number or boolean for each, and none negative. A pixel of
        weight 0 may hold anything, even NaN. It is filled from its neighbours, and keeps its value
        if none is in reach.
    radius : int, optional
        Be exact over a disc of this radius, from 0 to 256, in a time that grows with its area. By
        default, sigmas up to 3 are exact over a disc of three sigmas. Larger ones are approximated
        in a time that does not grow with them, and reach two to three sigmas.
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
    Tomasi and Manduchi, "Bilateral filtering for gray and color images", 1998.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> lg.color_bilateral(np.array([[49, 51, 50, 200, 201, 199]], np.uint8))
    array([[ 50,  50,  50, 200, 200, 200]], dtype=uint8)
    """
    sigma = _checks.number("sigma_spatial", sigma_spatial, MIN_SIGMA_SPATIAL, MAX_SIGMA_SPATIAL)
    cell = 0
    if radius is not None:
        radius = _checks.whole("radius", radius, 0, MAX_RADIUS)
        if weights is None:  # A hole, however, takes whatever it can reach.
            radius = min(radius, math.ceil(_FELT_SIGMAS * sigma))
    elif sigma <= LARGEST_EXACT_SIGMA:
        radius = math.ceil(_DEFAULT_SIGMAS * sigma)
    else:
        radius, cell = 0, math.ceil(sigma)
    settings = ColorBilateralSettings(
        sigma_spatial=sigma,
        sigma_color=_checks.sigma_color(sigma_color),
        radius=radius,
        cell=cell,
        **check_ranges(guide, value_range, guide_range),
    )
    common = Common(channel_axis, out, backend, check_values)
    table = _profile(sigma, cell) if cell else None
    return execute(settings, common, image, guide, weights, table=table)


@lru_cache(maxsize=32)
def _profile(sigma: float, cell: int) -> np.ndarray:
    table = cell_profile(sigma, cell).astype(np.float32)
    table.flags.writeable = False
    return table
