"""The rules for an image and its guide that the guided filter and the global smoother share.

The image has any number of channels, none of which is alpha. The guide is grey or RGB, and may have
alpha, which is ignored. Without a guide, the image guides itself.
"""

from typing import Any

from lumagrid import _checks
from lumagrid._arrays.axes import ChannelAxis, companion_axes, find_axes, require_grey_or_rgb
from lumagrid._executor.settings import Form, Layout
from refimpl.backend import Range


def check_ranges(guide: Any, value_range: Any, guide_range: Any) -> dict[str, Range | None]:
    """Both ranges, as keywords for an operator's settings."""
    if guide is None and guide_range is not None:
        raise ValueError("guide_range needs a guide: the image's own range is value_range")
    return {
        "value_range": _checks.value_range("value_range", value_range),
        "guide_range": _checks.value_range("guide_range", guide_range),
    }


def lay_out_with_guide(
    channel_axis: ChannelAxis,
    image: Form,
    guide: Form | None,
    value_range: Range | None,
    guide_range: Range | None,
) -> Layout:
    """The image, a result like it, and the guide as the companion. The halo is yet to be set."""
    axes = find_axes("image", image.shape, channel_axis)
    pixels = image.all_colours(axes, "value_range", value_range)
    if guide is None:
        require_grey_or_rgb("image", axes, "to filter more channels, pass a guide")
        return Layout(image=pixels, out=pixels)
    guide_axes = companion_axes("guide", guide.shape, "image", axes)
    require_grey_or_rgb("guide", guide_axes)
    if value_range is None:  # These filters are linear in the image, so any scale will do.
        pixels = image.numbers(axes)
    edges = guide.colours(guide_axes, "guide_range", guide_range)
    return Layout(image=pixels, out=pixels, companion=edges)
