"""The tone map. `refimpl.tonemap` explains its steps."""

from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._arrays.axes import Axes, ChannelAxis, find_axes, require_grey_or_rgb
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Operand, Settings
from lumagrid._operators.laplacian import LaplacianSettings
from refimpl import curves
from refimpl.tonemap import STOPS, ToneMap

_INTENSITY_LEVELS = 24  # They are less than a stop apart, which resolves the curve of the texture.
_DETAIL_STOPS = 0.8  # Differences well below this are texture; those well above it are lighting.
_SAMPLES_PER_SIDE = 256


class ToneMapSettings(ToneMap, Settings):
    KERNELS, INPUTS = "tonemap", ("hdr", "meter")

    def lay_out(self, channel_axis: ChannelAxis, hdr: Form, meter: Form) -> Layout:
        layout = LaplacianSettings(**asdict(self.texture)).lay_out(channel_axis, hdr)
        axes = layout.image.axes
        return layout._replace(
            image=hdr.numbers(axes),
            out=Operand("out", axes, np.dtype(np.float32), layout.image.colours),
            companion=_samples(meter, axes, channel_axis),
        )


@untraced
def tone_map(
    hdr: Image,
    *,
    exposure: float = 0.0,
    dynamic_range: float = 5.5,
    detail: float = 0.1,
    saturation: float = 1.0,
    meter: Any = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Turn linear high-dynamic-range light into a picture that is ready to display.

    The local Laplacian filter splits log luminance into lighting and texture, and only the
    lighting is compressed. Each image sets its own exposure, so its scale does not matter.

    Parameters
    ----------
    hdr : array
        Linear grey or RGB, or a batch. Negative values count as zero. Alpha passes through.
    exposure : float
        Brightens the result by this many stops.
    dynamic_range : float
        The stops into which the lighting is compressed, if it spans more. Fewer look flatter.
    detail : float
        0 keeps texture as it is, 1 doubles it, and -1 flattens it.
    saturation : float
        1 keeps colours, and 0 gives grey.
    meter : array, optional
        Another linear image, of any size, that sets the exposure and the compression. Give all
        the frames of a video the same one, and they will not flicker.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        float32 in 0..1, encoded as sRGB.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> picture = lg.tone_map(np.geomspace(1e-3, 1e3, 64).reshape(8, 8))
    >>> bool(0 < picture.min() < 0.2 and 0.9 < picture.max() <= 1)
    True
    """
    settings = ToneMapSettings(
        exposure=_checks.number("exposure", exposure, -20, 20),
        dynamic_range=_checks.number("dynamic_range", dynamic_range, 0, 100),
        detail=_checks.number("detail", detail, -1, 100),
        saturation=_checks.number("saturation", saturation, 0, 100),
    )
    common = Common(channel_axis, out, backend, check_values)
    return execute(settings, common, hdr, hdr if meter is None else meter, table=_texture_table())


def _samples(meter: Form, hdr: Axes, channel_axis: ChannelAxis) -> Operand:
    if len(meter.shape) == 2:
        channel_axis = None
    elif isinstance(channel_axis, int) and len(meter.shape) < len(hdr.shape):
        # One image meters a batch, so its channels are as far from the end, or else come first.
        channel_axis = max(channel_axis % len(hdr.shape) - len(hdr.shape), -len(meter.shape))
    axes = find_axes("meter", meter.shape, channel_axis)
    require_grey_or_rgb("meter", axes)
    if axes.batch not in ((), hdr.batch):
        raise ValueError(
            f"meter is a batch of shape {axes.batch}, but hdr is a batch of shape {hdr.batch}: "
            "pass one image for all, or one for each"
        )
    steps = -(-axes.height // _SAMPLES_PER_SIDE), -(-axes.width // _SAMPLES_PER_SIDE)
    return meter.numbers(axes)._replace(checked=False, whole=True, steps=steps)


@cache
def _texture_table() -> np.ndarray:
    value, level = curves.table_axes(_INTENSITY_LEVELS)
    return curves.freeze(_DETAIL_STOPS * np.tanh((value - level) * STOPS / _DETAIL_STOPS))
