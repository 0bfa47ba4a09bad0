"""The global smoother, and the filling of holes with it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._arrays.axes import ChannelAxis, companion_axes
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Settings
from lumagrid._operators.guides import check_ranges, lay_out_with_guide
from refimpl.backend import Range
from refimpl.global_smooth import GlobalSmooth

MAX_SMOOTHNESS = 1e8  # With much more, a pixel's share of its own result is lost in float32.
_SMOOTHNESS, _SIGMA_COLOR = 100.0, 0.01


@dataclass(frozen=True, slots=True)
class GlobalSmoothSettings(GlobalSmooth, Settings):
    KERNELS, INPUTS = "global_smooth", ("image", "guide", "weights")

    value_range: Range | None
    guide_range: Range | None

    def lay_out(
        self, channel_axis: ChannelAxis, image: Form, guide: Form | None, weights: Form | None
    ) -> Layout:
        layout = lay_out_with_guide(channel_axis, image, guide, self.value_range, self.guide_range)
        axes, counts = layout.image.axes, None
        if weights is not None:
            counts = weights.numbers(companion_axes(weights.name, weights.shape, "image", axes))
            if self.fills and weights.dtype != np.uint8:
                raise TypeError(
                    f"valid must have one boolean for each pixel, not {weights.dtype}: "
                    "pass a comparison, such as confidence > 0.5"
                )
            if self.fills and counts.axes.channels != 1:
                raise TypeError(
                    f"valid must have one boolean for each pixel, not {counts.axes.channels}: "
                    "combine its channels, as with np.all"
                )
        return layout._replace(
            image=layout.image._replace(weighted=weights is not None),
            weights=counts,
            halo=max(axes.height, axes.width),  # Every pixel depends on every other.
        )


class FillSettings(GlobalSmoothSettings):
    INPUTS = ("image", "guide", "valid")


@untraced
def global_smooth(
    image: Image,
    smoothness: float = _SMOOTHNESS,
    sigma_color: float = _SIGMA_COLOR,
    *,
    guide: Any = None,
    weights: Any = None,
    value_range: tuple[float, float] | None = None,
    guide_range: tuple[float, float] | None = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Spread values through each region of a picture, however large, but not across its edges.

    The result stays near the image, while neighbours pull on each other with the strength::

        smoothness * exp(-difference / sigma_color)

    where difference is the root mean square over the guide's colours, on a scale of 0..1. The time
    depends on neither parameter. Under Dask, each image is computed as one chunk.

    Parameters
    ----------
    image : array
        Any number of channels, none of which is alpha, or a batch.
    smoothness : float
        From 0 to 1e8. Where the guide is flat, values spread by about its square root, in pixels.
    sigma_color : float
        As a fraction of the guide's range; at least 0.001. It is compared with the step from one
        pixel to the next, so it is much smaller than a bilateral filter's.
    guide : array, optional
        A grey or RGB image of the same size and of any type, whose alpha is ignored. The image then
        needs no range. By default the image guides itself, and must be such an image.
    weights : array, optional
        How much each pixel counts: one number or boolean for each, and none negative. Only their
        ratios matter. A pixel of weight 0 may hold anything, even NaN, and is filled from the
        others. An image whose weights are all 0 keeps its values.
    value_range, guide_range : (float, float), optional
        Black and white in the image and in the guide. By default, those of the type.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape and type. Each pixel is a mean of the image's, so nothing overshoots.

    References
    ----------
    Min, Choi, Lu, Ham, Sohn and Do, "Fast global image smoothing based on weighted least squares",
    2014.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> lg.global_smooth(np.array([[48, 52, 50, 200, 203, 197]], np.uint8))
    array([[ 50,  50,  50, 200, 200, 200]], dtype=uint8)
    """
    settings = GlobalSmoothSettings(
        smoothness=_checks.number("smoothness", smoothness, 0, MAX_SMOOTHNESS),
        sigma_color=_checks.sigma_color(sigma_color),
        fills=False,
        **check_ranges(guide, value_range, guide_range),
    )
    common = Common(channel_axis, out, backend, check_values)
    return execute(settings, common, image, guide, weights)


@untraced
def fill_holes(
    image: Image,
    guide: Any,
    *,
    valid: Any = None,
    guide_range: tuple[float, float] | None = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Fill the holes of a depth map, or the gaps between sparse points, along a picture's edges.

    Valid pixels never change. Every hole, however wide and whatever edges surround it, takes the
    mean of the valid pixels that `global_smooth` gives it with its defaults. Under Dask, each image
    is computed as one chunk.

    Parameters
    ----------
    image : array
        Any number of channels, in any units, or a batch.
    guide : array
        A grey or RGB image of the same size and of any type, whose alpha is ignored.
    valid : array of bool, optional
        True for each pixel to keep; in a uint8 mask, anything but 0. The other pixels may hold
        anything. By default, holes are the pixels of a float image that have NaN or infinity in any
        channel, and those of an integer image that have 0 in all, as depth cameras write them.
    guide_range : (float, float), optional
        Black and white in the guide. By default, those of its type.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape and type.

    Raises
    ------
    ValueError
        If an image has no valid pixel. With ``check_values=False``, it keeps its values instead.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> picture = np.array([[20, 20, 20, 20, 200, 200]], np.uint8)
    >>> lg.fill_holes(np.array([[900, 0, 0, 0, 0, 2500]], np.uint16), picture)
    array([[ 900,  900,  900,  900, 2500, 2500]], dtype=uint16)
    """
    if guide is None:
        raise TypeError("guide must be a picture of the same scene, not None")
    settings = FillSettings(
        smoothness=_SMOOTHNESS,
        sigma_color=_SIGMA_COLOR,
        fills=True,
        **check_ranges(guide, None, guide_range),
    )
    return execute(settings, Common(channel_axis, out, backend, check_values), image, guide, valid)
