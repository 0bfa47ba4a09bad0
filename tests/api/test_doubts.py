"""Calls that are allowed, but hardly what was meant, get a warning and their usual result."""

from functools import partial

import numpy as np
import pytest

import lumagrid as lg
from bench.images import photo

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

UNIT = photo(70, 90)
TWELVE_BITS = (UNIT * 4095).astype(np.uint16)
CT = (UNIT[..., 0] * 6000 - 3024).astype(np.int16)
FOLLOWERS = {
    "value_range": [lg.bilateral_filter, lg.local_laplacian, partial(lg.adjust, shadows=1)],
    "guide_range": [
        lambda guide, **options: lg.color_bilateral(UNIT, 1, guide=guide, **options),
        lambda guide, **options: lg.guided_filter(UNIT, guide=guide, **options),
        partial(lg.joint_upsample, UNIT[::5, ::5]),
    ],
}


@pytest.mark.parametrize("image", [TWELVE_BITS, CT], ids=["12 bits", "CT"])
@pytest.mark.parametrize(
    ("name", "function"), [(name, each) for name in FOLLOWERS for each in FOLLOWERS[name]]
)
def test_data_that_fills_little_of_its_type(name, function, image):
    limits = np.iinfo(image.dtype)
    expected = function(image, backend="reference", **{name: (limits.min, limits.max)})
    with pytest.warns(UserWarning, match=f"pass {name}") as caught:
        np.testing.assert_array_equal(function(image, backend="reference"), expected)
    assert caught[0].filename == __file__


def test_alpha_and_the_order_of_axes_do_not_hide_twelve_bits():
    planes = np.stack([*np.moveaxis(TWELVE_BITS, -1, 0), np.full((70, 90), 65535, np.uint16)])
    with pytest.warns(UserWarning, match="12-bit"):
        lg.bgu_fit(planes[None], planes[None], channel_axis=1, backend="reference")


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (TWELVE_BITS * np.uint16([1, 1, 16]), {}),
        (np.zeros_like(TWELVE_BITS), {}),
        (TWELVE_BITS, {"sigma_color": 0.002}),
        (TWELVE_BITS, {"guide": UNIT}),
        (TWELVE_BITS, {"check_values": False}),
    ],
)
def test_sixteen_bits_that_are_meant_get_no_warning(image, options):
    assert lg.color_bilateral(image, 0.5, backend="reference", **options).shape == image.shape


@pytest.mark.parametrize(
    ("small", "guide", "axis"),
    [
        ((5, 14, 18), (70, 90, 3), "auto"),
        ((5, 14, 18), (70, 90, 3), 0),
        ((21, 16, 16), (70, 90, 3), -1),
        ((14, 18, 7), (3, 70, 90), 0),
    ],
)
def test_scores_with_their_channels_on_another_axis(small, guide, axis):
    for _ in range(2):  # The second call's layout comes from a cache.
        with pytest.warns(UserWarning, match="channel_axis"):
            lg.joint_upsample(
                np.ones(small), np.ones(guide), channel_axis=axis, backend="reference"
            )


@pytest.mark.parametrize("small", [(14, 18, 18), (16, 16, 21), (7, 30, 5), (14, 18, 1), (3, 40)])
def test_scores_of_any_ratio_get_no_warning(small):
    assert lg.joint_upsample(np.ones(small), UNIT, backend="reference").shape[:2] == (70, 90)


def test_a_sigma_in_other_units_names_the_way_out():
    with pytest.raises(ValueError, match="value_range"):
        lg.color_bilateral(TWELVE_BITS, sigma_color=20 / 65535)
    with pytest.warns(UserWarning, match="255 for grey or 765 for RGB"):
        lg.color_bilateral(UNIT, 0.5, 50, backend="reference")
