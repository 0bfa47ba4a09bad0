"""A photographer's sliders. They are a curve for the local Laplacian, and run on its kernels."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._arrays.axes import ChannelAxis, find_axes
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Settings
from lumagrid._operators.laplacian import USUAL_LEVELS, LaplacianSettings
from refimpl import curves
from refimpl.backend import Range

# The coarsest level has about this many samples along the picture, whatever its resolution.
_COARSEST_SAMPLES = 16


@dataclass(frozen=True, slots=True)
class Adjustment(Settings):
    KERNELS = LaplacianSettings.KERNELS

    value_range: Range | None

    def lay_out(self, channel_axis: ChannelAxis, image: Form) -> Layout:
        axes = find_axes("image", image.shape, channel_axis)
        halvings = round(math.log2(max(axes.height, axes.width) / _COARSEST_SAMPLES))
        laplacian = LaplacianSettings(
            slope=1.0,
            pyramid_levels=1 + max(halvings, 1),
            value_range=self.value_range,
            roll_off=True,
        )
        return laplacian.lay_out(channel_axis, image)._replace(settings=laplacian)


@untraced
def adjust(
    image: Image,
    *,
    shadows: float = 0.0,
    highlights: float = 0.0,
    clarity: float = 0.0,
    value_range: tuple[float, float] | None = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Lift shadows, recover highlights and change local contrast, without halos or clipping.

    Black, white and hue stay. The look does not depend on the resolution, so a small preview
    matches the export.

    Parameters
    ----------
    image : array
        Grey or RGB as it is displayed, such as sRGB, or a batch. Alpha passes through.
    shadows, highlights : float
        From -1 to 1. They brighten or darken the dark regions and the bright ones, whose texture
        stays.
    clarity : float
        From -1 to 1. It strengthens or softens local contrast.
    value_range : (float, float), optional
        Black and white. By default, those of the type.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape and type.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> steps = np.array([[0, 50, 255]], np.uint8).repeat(100, axis=1)
    >>> lg.adjust(steps, shadows=1)[:, 50::100]
    array([[  0,  93, 255]], dtype=uint8)
    """
    table = _table(
        _checks.number("shadows", shadows, -1, 1),
        _checks.number("highlights", highlights, -1, 1),
        _checks.number("clarity", clarity, -1, 1),
    )
    settings = Adjustment(value_range=_checks.value_range("value_range", value_range))
    common = Common(channel_axis, out, backend, check_values)
    return execute(settings, common, image, table=table)


@lru_cache(maxsize=8)
def _table(shadows: float, highlights: float, clarity: float) -> np.ndarray:
    return curves.freeze(curves.sliders_table(shadows, highlights, clarity, USUAL_LEVELS))
