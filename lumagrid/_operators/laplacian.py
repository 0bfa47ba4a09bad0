"""The local Laplacian filter."""

from dataclasses import dataclass
from typing import Any

from lumagrid import _checks
from lumagrid._arrays.axes import ChannelAxis, find_axes, require_grey_or_rgb
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Settings
from lumagrid._operators import curves
from refimpl.backend import Range
from refimpl.curves import Curve, ParisCurve
from refimpl.laplacian import Laplacian

USUAL_LEVELS, MAX_INTENSITY_LEVELS = 8, 256
MAX_PYRAMID_LEVELS = 20
_HALO_SAMPLES = 3  # Of the coarsest level.


@dataclass(frozen=True, slots=True)
class LaplacianSettings(Laplacian, Settings):
    KERNELS = "laplacian"

    value_range: Range | None = None

    def lay_out(self, channel_axis: ChannelAxis, image: Form) -> Layout:
        axes = find_axes(image.name, image.shape, channel_axis)
        require_grey_or_rgb(image.name, axes)
        pixels = image.colours(axes, "value_range", self.value_range)
        coarsest = 2 ** (self.pyramid_levels - 1)
        return Layout(image=pixels, out=pixels, halo=_HALO_SAMPLES * coarsest, alignment=coarsest)


@untraced
def local_laplacian(
    image: Image,
    detail: float = 1.0,
    contrast: float = 1.0,
    *,
    curve: Curve | None = None,
    intensity_levels: int | None = None,
    pyramid_levels: int = 8,
    value_range: tuple[float, float] | None = None,
    clip: bool = True,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Boost or smooth detail, and change contrast, without halos.

    Parameters
    ----------
    image : array
        Grey or RGB, or a batch. Alpha passes through.
    detail : float
        0 leaves small differences alone, 1 about doubles them, and -1 flattens them.
    contrast : float
        Scales large differences: below 1 compresses them. ``detail=0, contrast=1`` changes nothing.
    curve : callable, optional
        ``curve(value, level)``, vectorised on 0..1, says what becomes of a value next to a pixel
        of brightness `level`. It replaces `detail` and `contrast`. See `paris_curve`.
    intensity_levels : int, optional
        How many levels the curve is sampled at, from 2 to 256. Without a curve, differences up
        to about ``1 / (intensity_levels - 1)`` of the range count as detail. By default 8,
        or as many as a `paris_curve` needs.
    pyramid_levels : int
        From 1 to 20. Features up to about ``2 ** pyramid_levels`` pixels are affected.
    value_range : (float, float), optional
        Black and white. By default, those of the type.
    clip : bool
        Whether to clip the result to the range. Integers always saturate at their type's limits.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape and type.

    References
    ----------
    Paris, Hasinoff and Kautz, "Local Laplacian filters", 2011.
    Aubry, Paris, Hasinoff, Kautz and Durand, "Fast local Laplacian filters", 2014.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> lg.local_laplacian(np.array([[128, 128, 138, 128, 128]], np.uint8))
    array([[128, 128, 145, 128, 128]], dtype=uint8)
    """
    detail = _checks.number("detail", detail, -curves.MAX_STRENGTH, curves.MAX_STRENGTH)
    contrast = _checks.number("contrast", contrast, -curves.MAX_STRENGTH, curves.MAX_STRENGTH)
    if intensity_levels is None:
        intensity_levels = curve.levels_needed() if isinstance(curve, ParisCurve) else USUAL_LEVELS
    levels = _checks.whole("intensity_levels", intensity_levels, 2, MAX_INTENSITY_LEVELS)
    settings = LaplacianSettings(
        slope=contrast,
        pyramid_levels=_checks.whole("pyramid_levels", pyramid_levels, 1, MAX_PYRAMID_LEVELS),
        value_range=_checks.value_range("value_range", value_range),
        clip=bool(clip),
    )
    if curve is None:
        table = curves.halide_table(detail, contrast, levels)
    elif (detail, contrast) == (1, 1):
        table = curves.curve_table(curve, levels)
    else:
        raise ValueError("curve replaces detail and contrast: pass either it or them")
    common = Common(channel_axis, out, backend, check_values)
    return execute(settings, common, image, table=table)
