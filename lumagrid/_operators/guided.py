"""The guided filter."""

import math
from dataclasses import dataclass
from typing import Any

from lumagrid import _checks
from lumagrid._arrays.axes import ChannelAxis
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Settings
from lumagrid._operators.guides import check_ranges, lay_out_with_guide
from lumagrid._warning import warn
from refimpl.backend import Range
from refimpl.guided import Guided

MAX_RADIUS = 1024
MIN_EPSILON = 1e-9  # Below this, a slope could be so steep that it magnified float32's rounding.


@dataclass(frozen=True, slots=True)
class GuidedSettings(Guided, Settings):
    KERNELS, INPUTS = "guided", ("image", "guide")

    value_range: Range | None
    guide_range: Range | None

    @property
    def sigma_color(self) -> float:
        """About the smallest step that is kept. The executor's warning about ranges asks for it."""
        return math.sqrt(self.epsilon)

    def lay_out(self, channel_axis: ChannelAxis, image: Form, guide: Form | None) -> Layout:
        layout = lay_out_with_guide(channel_axis, image, guide, self.value_range, self.guide_range)
        return layout._replace(halo=2 * self.radius)  # A pixel's windows, and their pixels.


@untraced
def guided_filter(
    image: Image,
    radius: int = 8,
    epsilon: float = 0.01,
    *,
    guide: Any = None,
    value_range: tuple[float, float] | None = None,
    guide_range: tuple[float, float] | None = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Give a matte, a mask or a haze map the edges of a picture, or smooth a picture by its own.

    In each square window, the image is fitted as an affine function of the guide's colours. A
    pixel's result is the mean of the fits that cover it. Borders are mirrored.

    Parameters
    ----------
    image : array
        Any number of channels, none of which is alpha, or a batch.
    radius : int
        From 0 to 1024. A window's side is ``2 * radius + 1``, and time grows only with the margins.
        To refine a mask, it should exceed the distance by which the mask's edge is off.
    epsilon : float
        A variance on the guide's scale of 0..1; at least 1e-9. Changes in the guide that are much
        smaller than its square root are smoothed over. About 1e-4 suits a matte.
    guide : array, optional
        A grey or RGB image of the same size and of any type, whose alpha is ignored. The image then
        needs no range. By default the image guides itself, and must be such an image.
    value_range, guide_range : (float, float), optional
        Black and white in the image and in the guide. By default, those of the type.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape and type. Floats are not clipped, and may overshoot beside an edge.

    References
    ----------
    He, Sun and Tang, "Guided image filtering", 2013.

    Examples
    --------
    The mask's edge is a pixel too far left, and most of the step moves to where the picture has it.

    >>> import numpy as np, lumagrid as lg
    >>> picture = np.array([[20, 20, 20, 20, 200, 200, 200, 200]], np.uint8)
    >>> mask = np.array([[0, 0, 0, 255, 255, 255, 255, 255]], np.uint8)
    >>> lg.guided_filter(mask, radius=3, epsilon=1e-4, guide=picture)
    array([[ 46,  51,  63,  95, 255, 255, 255, 255]], dtype=uint8)
    """
    settings = GuidedSettings(
        radius=_checks.whole("radius", radius, 0, MAX_RADIUS),
        epsilon=_checks.number("epsilon", epsilon, MIN_EPSILON),
        **check_ranges(guide, value_range, guide_range),
    )
    if settings.epsilon > 1:
        warn(
            f"epsilon is a variance on a scale of 0..1, so {settings.epsilon:g} keeps no edge and "
            "gives a plain blur: if it is in levels of 0..255, as in OpenCV, divide it by 255²"
        )
    return execute(settings, Common(channel_axis, out, backend, check_values), image, guide)
