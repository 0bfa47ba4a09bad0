"""The dimensions of xarray arguments are matched by name, in whatever order they are stored."""

from itertools import permutations

import numpy as np
import pytest
from xarray import DataArray

import lumagrid as lg
from bench.images import photo

# Square, so that swapped axes would raise no error.
RGB = DataArray(photo(16, 16), {"band": [*"rgb"], "x": np.arange(16) / 4}, ("y", "x", "band"))
GREY = RGB.isel(band=0, drop=True)
SMALL = RGB[::2, ::2]
SCORES = DataArray(SMALL.data, {"kind": [*"abc"]}, ("y", "x", "kind"), "scores", {"of": "a net"})


def orders(array):
    return [array.transpose(*dims) for dims in permutations(array.dims)]


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda each, **options: lg.bilateral_filter(GREY, 2, guide=each, **options), RGB),
        (lambda each, **options: lg.guided_filter(RGB, 2, guide=each, **options), GREY),
        (lambda each, **options: lg.color_bilateral(GREY, weights=each, **options), RGB[..., :1]),
        (lambda each, **options: lg.joint_upsample(each, RGB, **options), SCORES),
        (lambda each, **options: lg.joint_upsample(each, GREY, **options), SCORES),
        (lambda each, **options: lg.bgu_upsample(each, SMALL**2, RGB, **options), SMALL),
        (lambda each, **options: lg.bgu_upsample(SMALL[..., 0], each, GREY, **options), SCORES),
        (lambda each, **options: lg.tone_map(RGB, meter=each, **options), SCORES),
    ],
)
def test_the_order_of_an_arguments_dimensions_changes_nothing(call, argument):
    expected = call(argument.data, backend="reference")
    for each in orders(argument):
        np.testing.assert_allclose(call(each, backend="reference"), expected, atol=1e-6)


def test_channels_of_a_guide_go_where_the_images_are():
    planes = RGB.transpose("band", ...)
    expected = lg.joint_upsample(SCORES, RGB, backend="reference").transpose("kind", ...)
    for guide in (planes, GREY):
        result = lg.joint_upsample(SCORES, guide, channel_axis=0, backend="reference")
        assert result.dims == expected.dims
    assert lg.joint_upsample(SCORES, planes, channel_axis=0, backend="reference").equals(expected)


def test_weights_follow_a_small_map_whose_dimensions_have_names_of_their_own():
    small = GREY[::2, ::2].rename(y="row", x="column")
    expected = lg.joint_upsample(small, RGB, weights=small, backend="reference")
    assert lg.joint_upsample(small, RGB, weights=small.T, backend="reference").equals(expected)


def test_an_enlarged_map_has_its_own_meaning_at_the_guides_places():
    guide = RGB.rename("photo").assign_attrs(units="sRGB")
    result = lg.joint_upsample(SCORES, guide, backend="reference")
    assert (result.name, result.attrs) == ("scores", {"of": "a net"})
    assert set(result.coords) == {"x", "kind"}
    assert result.x.equals(RGB.x)
    assert result.kind.equals(SCORES.kind)
    plain = lg.joint_upsample(SCORES.data, guide, backend="reference")
    assert (plain.name, plain.attrs, set(plain.coords)) == (None, {}, {"x"})
    assert (guide.name, guide.attrs) == ("photo", {"units": "sRGB"})
