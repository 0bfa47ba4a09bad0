"""Denoising, and the estimate of the noise. `refimpl.denoise` explains the steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._arrays import is_lazy
from lumagrid._arrays.axes import ChannelAxis, describe
from lumagrid._arrays.tensors import untraced
from lumagrid._executor.execute import Backend, Common, execute
from lumagrid._executor.settings import Form, Image, Layout, Settings
from lumagrid._operators.survey import Survey, volume_axes
from refimpl.denoise import HALO, RAMPS, SLICES, STARTS, Denoising

MAX_STRENGTH = 100


@dataclass(frozen=True, slots=True)
class DenoiseSettings(Denoising, Settings):
    KERNELS, INPUTS = "denoise", ("image", "profiles")

    volume: bool

    def lay_out(self, channel_axis: ChannelAxis, image: Form, profiles: Form) -> Layout:
        pixels = image.numbers(volume_axes(image.shape, channel_axis, self.volume))
        known = profiles.numbers(describe(profiles.shape, len(profiles.shape) - 1))
        return Layout(
            image=pixels,
            out=pixels,
            companion=known._replace(checked=False, whole=True, steps=(1, 1)),
            halo=HALO,
            depth_halo=SLICES - 1 if self.volume else 0,
        )


@untraced
def denoise(
    image: Image,
    strength: float = 1.0,
    *,
    noise: Any = None,
    volume: bool = False,
    channel_axis: ChannelAxis = "auto",
    out: Any = None,
    backend: Backend = "auto",
    check_values: bool = True,
) -> Image:
    """Remove the noise from a photograph or a volume, having measured it there.

    The noise may be blotchy, coloured and uneven in brightness. A clean picture comes back nearly
    as it is. No range is needed, so 12-bit, CT and float data go in as they are.

    Parameters
    ----------
    image : array
        Grey or RGB, or a batch, in which each image is measured apart. Alpha passes through.
    strength : float
        From 0, which changes nothing, to 100. It multiplies the noise: 0.7 leaves a fine grain, and
        1.5 smooths away faint texture too.
    noise : float or array, optional
        The noise's standard deviation in the image's units, or one for each image of a batch. By
        default, `estimate_noise`. Give the frames of a video the same one, and they are smoothed
        alike. How it is spread over colours, scales and brightness is still measured, unless it
        is over four times the estimate. It is then taken to be white.
    volume : bool
        Whether the axis before the height is depth, along which neighbours are used too. Three
        axes are then a grey volume.
    channel_axis, out, backend, check_values
        As for every operator; see docs/api.md.

    Returns
    -------
    array
        Of the image's shape and type. Floats are not clipped.

    References
    ----------
    Yu and Sapiro, "DCT image denoising: a simple and effective image denoising algorithm", 2011.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> noisy = np.random.default_rng(0).normal(1000, 20, (64, 64))
    >>> round(float(noisy.std())), round(float(lg.denoise(noisy).std()))
    (20, 1)
    """
    strength = _checks.number("strength", strength, 0, MAX_STRENGTH)
    survey = Survey(image, bool(volume), channel_axis, backend)
    profiles = survey.profiles(strength, _levels(noise, survey.batch))
    if out is not None and is_lazy(profiles) and not is_lazy(image):  # xarray loads it for `out`.
        profiles = profiles.compute()
    settings = DenoiseSettings(is_off=strength == 0, volume=bool(volume))
    return execute(settings, Common(channel_axis, out, backend, check_values), image, profiles)


@untraced
def estimate_noise(
    image: Any,
    *,
    volume: bool = False,
    channel_axis: ChannelAxis = "auto",
    backend: Backend = "auto",
    check_values: bool = True,
) -> Any:
    """Measure the standard deviation of an image's noise, in the image's own units.

    It is found in the flattest places, leaving out clipped highlights and blank borders. Where it
    depends on the brightness, this is its median. A drawing has none, and nor has an image with a
    side of less than 16 pixels. Fine texture with no flat place beside it can pass for noise.

    Parameters
    ----------
    image : array
        Grey or RGB, or a batch. Alpha is ignored. A Dask array is read at once.
    volume : bool
        Whether the axis before the height is depth and not a batch, as for `denoise`.
    channel_axis, backend, check_values
        As for every operator; see docs/api.md. If unchecked, the squares of 16×16 pixels that hold
        NaN or infinity are left out.

    Returns
    -------
    float or ndarray
        One number, or one for each image of a batch.

    Examples
    --------
    >>> import numpy as np, lumagrid as lg
    >>> ramp = np.linspace(0, 255, 256) + np.random.default_rng(0).normal(0, 5, (256, 256))
    >>> round(lg.estimate_noise(ramp))
    5
    """
    survey = Survey(image, bool(volume), channel_axis, backend)
    if check_values:
        survey.require_finite()
    profiles = survey.profiles(1, _levels(None, survey.batch))
    profiles = (profiles.compute() if is_lazy(profiles) else profiles).astype(float)
    levels = profiles[..., STARTS, RAMPS, 0].reshape(survey.batch)
    return levels if survey.batch else float(levels)


def _levels(noise: Any, batch: tuple[int, ...]) -> np.ndarray:
    """The noise of each image of the batch, or NaN where it is to be measured."""
    if noise is None:
        return np.full(batch, np.nan)
    given = np.array(noise.tolist() if hasattr(noise, "tolist") else noise, object)
    if given.shape not in ((), batch):
        raise ValueError(
            f"noise has shape {given.shape}, but image is a batch of shape {batch}: pass one "
            "number for all, or one for each"
        )
    levels = [_checks.number("noise", each, 0) for each in given.flat]
    return np.broadcast_to(np.reshape(levels, given.shape), batch)
