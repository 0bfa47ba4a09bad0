"""Joint bilateral upsampling of depth maps, masks and class scores."""

from dataclasses import dataclass
from typing import Any

from lumagrid import _checks
from lumagrid._arrays.axes import Axes, ChannelAxis, companion_axes, find_axes
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Operand, Settings
from refimpl.backend import Range
from refimpl.joint_upsample import FAR, NEAR, JointUpsample


@dataclass(frozen=True, slots=True)
class JointUpsampleSettings(JointUpsample, Settings):
    KERNELS, INPUTS = "joint_upsample", ("guide", "small", "weights")
    VALUES = 1

    guide_range: Range | None

    def lay_out(
        self, channel_axis: ChannelAxis, guide: Form, small: Form | None, weights: Form | None
    ) -> Layout:
        if small is None:
            raise TypeError("small must be an array, not None")
        (large, few), counts = _find_both_axes(guide, small, channel_axis), None
        if weights is not None:
            weight_axes = companion_axes("weights", weights.shape, "small", few)
            counts = weights.numbers(weight_axes)._replace(whole=True)
        channels = None if few.channel_axis is None else few.channels
        # A tile needs the guide under all of each small pixel that it reaches.
        ratio = max(-(-large.height // few.height), -(-large.width // few.width))
        return Layout(
            image=guide.all_colours(large, "guide_range", self.guide_range),
            out=Operand("out", few.resized(large.height, large.width, channels), small.dtype),
            companion=small.numbers(few)._replace(weighted=weights is not None, whole=True),
            weights=counts,
            halo=((NEAR if weights is None else FAR) + 1) * ratio,
            doubt=_doubt_of_axes(large, few),
        )


def _find_both_axes(guide: Form, small: Form, channel_axis: ChannelAxis) -> tuple[Axes, Axes]:
    """If one of the two has an axis fewer than the other, it has no axis for channels."""
    most = max(len(guide.shape), len(small.shape))
    if len(guide.shape) != len(small.shape) and channel_axis in (None, "auto"):
        channel_axis = -1
    large = find_axes("guide", guide.shape, channel_axis if len(guide.shape) == most else None)
    if channel_axis == "auto":  # The guide has settled it, however many channels small has.
        channel_axis = large.channel_axis
    few = find_axes("small", small.shape, channel_axis if len(small.shape) == most else None)
    if few.batch != large.batch:
        raise ValueError(
            f"small has shape {small.shape} and guide has shape {guide.shape}, which makes batches "
            f"of shape {few.batch} and {large.batch}: pass one guide for each small image, or "
            "check channel_axis"
        )
    return large, few


def _doubt_of_axes(large: Axes, few: Axes) -> str:
    """Networks put channels first and image files put them last, so the two are often mixed."""

    def is_likely(height: int, width: int) -> bool:
        """A small map has the picture's shape, but for rounding, or else is square."""
        mismatch = abs(height * large.width - width * large.height)
        return height == width or mismatch <= 2 * max(large.height, large.width)

    other_way = (few.channels, few.height) if few.order else (few.width, few.channels)
    if (large.channels > 4 >= min(large.height, large.width)) or (
        few.channels > 4 and is_likely(*other_way) and not is_likely(few.height, few.width)
    ):
        return (
            f"small is taken as {few.height}×{few.width} with {few.channels} channels, and guide "
            f"as {large.height}×{large.width} with {large.channels}: if that is wrong, put the "
            "channels of both on the same axis, as with np.moveaxis, and name it in channel_axis"
        )
    return ""


@untraced
def joint_upsample(
    small: Any,
    guide: Image,
    sigma_color: float = 0.05,
    *,
    weights: Any = None,
    guide_range: tuple[float, float] | None = None,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Enlarge a depth map, a mask or class scores so that their edges follow a picture's.

    Parameters
    ----------
    small : array
        Of the whole picture, at any ratio along each axis and with any number of channels. It is
        only averaged, so it needs no range. Pass scores or masks, not the numbers of classes.
    guide : array
        The picture at full size, of any type and channels, none of which is alpha. If it has an
        axis more or fewer than `small`, the one of the two with fewer has a single channel.
    sigma_color : float
        The difference in colour at which a small pixel counts about 40% as much, as a fraction of
        the guide's range; at least 0.001. The larger it is, the nearer the result is to bilinear.
    weights : array, optional
        How much each small pixel counts: one number or boolean for each, and none negative. A
        pixel of weight 0 may hold anything, even NaN. It is filled from those less than three
        small pixels away, and keeps its value if there are none.
    guide_range : (float, float), optional
        Black and white in the guide. By default, those of its type.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the guide's size and kind of array, with the type and channels of `small`.

    References
    ----------
    Kopf, Cohen, Lischinski and Uyttendaele, "Joint bilateral upsampling", 2007.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> guide = np.array([[0, 0, 0, 255, 255, 255]], np.uint8)
    >>> lg.joint_upsample(np.array([[1000, 4000]], np.uint16), guide)
    array([[1000, 1000, 1000, 4000, 4000, 4000]], dtype=uint16)
    """
    settings = JointUpsampleSettings(
        sigma_color=_checks.sigma_color(sigma_color),
        guide_range=_checks.value_range("guide_range", guide_range),
    )
    common = Common(channel_axis, out, backend, check_values)
    return execute(settings, common, guide, small, weights)
