"""Arrays of other libraries come back as their users expect, or get an error that names the fix."""

import numpy as np
import pytest
from PIL import Image

import lumagrid as lg
from bench.images import photo
from tests.closeness import assert_close

PHOTO = photo(40, 56)


@pytest.fixture
def scan():
    xarray = pytest.importorskip("xarray")
    coords = {"band": [*"rgb"], "y": np.arange(40) * 0.5, "x": np.arange(56) + 100, "time": 7}
    planes = np.moveaxis(PHOTO, -1, 0)
    return xarray.DataArray(planes, coords, ("band", "y", "x"), "scan", {"units": "W"})


@pytest.mark.parametrize("function", [lg.box_blur, lg.local_laplacian, lg.tone_map])
def test_xarray_keeps_its_labels_and_its_laziness(scan, function):
    expected = scan.copy(data=function(scan.values, channel_axis=0))
    assert function(scan, channel_axis=0).identical(expected)
    lazy = function(scan.chunk(y=16), channel_axis=0)
    assert lazy.chunks == scan.chunk(y=16).chunks
    assert lazy.coords.identical(expected.coords)
    assert_close(lazy.values, expected.values, 1e-6)


def test_xarray_labels_follow_a_change_of_shape(scan):
    valid = lg.box_blur(scan, 5, mode="valid", channel_axis=0)
    assert valid.coords.identical(scan[:, 2:-2, 2:-2].coords)
    padded = lg.normalize(scan, channel_axis=0)
    assert (padded.dims, padded.shape, set(padded.coords)) == (
        scan.dims,
        (4, 40, 56),
        {"y", "x", "time"},
    )
    grey = lg.bgu_upsample(scan[:, ::2, ::2], scan[0, ::2, ::2], scan, channel_axis=0)
    assert (grey.dims, grey.name, grey.attrs) == (("y", "x"), "scan", {"units": "W"})
    tinted = lg.bgu_apply(lg.bgu_fit(PHOTO[..., 0], PHOTO), scan[0])
    assert tinted.dims == ("y", "x", "channel")


def test_an_xarray_guide_is_matched_by_the_names_of_its_dimensions(scan):
    square = scan[0, :, :40]
    expected = lg.bilateral_filter(square, guide=square**2)
    assert lg.bilateral_filter(square, guide=(square**2).T).identical(expected)


def test_lazy_xarray_is_computed_where_it_must_be(scan):
    lazy, out = scan[0].chunk(16), np.empty((40, 56), np.float32)
    assert lg.box_blur(lazy, out=out) is out
    np.testing.assert_array_equal(out, lg.box_blur(PHOTO[..., 0]))
    assert lg.bgu_fit(lazy, lazy).source_size == (40, 56)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16", "F"])
def test_pillow_images_of_light_are_filtered(mode):
    image = Image.fromarray(photo(20, 30, 3, "uint8")).convert("L").convert(mode)
    np.testing.assert_array_equal(lg.box_blur(image), lg.box_blur(np.asarray(image)))


@pytest.mark.parametrize("mode", ["P", "PA", "CMYK"])
def test_pillow_images_of_indices_or_ink_name_the_conversion(mode):
    image = Image.new(mode, (56, 40))
    with pytest.raises(TypeError, match=rf"mode {mode},.*image\.convert\('RGB'\)"):
        lg.local_laplacian(image)
    with pytest.raises(TypeError, match=r"guide\.convert"):
        lg.bilateral_filter(PHOTO, guide=image)


def test_pillow_images_of_other_colours_get_a_warning():
    with pytest.warns(UserWarning, match=r"mode YCbCr.*convert"):
        lg.box_blur(Image.new("YCbCr", (8, 8)))


def test_a_picture_names_its_pixels():
    picture = lg.Picture(pixels=PHOTO)
    for call in (lambda: lg.box_blur(picture), lambda: lg.bgu_fit(PHOTO, picture)):
        with pytest.raises(TypeError, match=r"\.pixels"):
            call()


@pytest.mark.parametrize("strides", [(0, 0, 0), (0, 12, 4), (12, 12, 4), (672, 8, 4)])
def test_out_whose_elements_share_memory_is_refused(strides):
    out = np.lib.stride_tricks.as_strided(np.zeros_like(PHOTO), strides=strides)
    with pytest.raises(ValueError, match="share memory"):
        lg.box_blur(PHOTO, out=out)


def test_sigma_color_in_opencvs_units_gives_a_plain_blur_and_a_warning():
    with pytest.warns(UserWarning, match="fraction of the range.*255") as caught:
        result = lg.bilateral_filter(PHOTO, 8, 75)
    assert caught[0].filename == __file__
    assert_close(result, lg.bilateral_filter(PHOTO, guide=0 * PHOTO), 1e-3)


def test_values_beyond_float32_are_named():
    with pytest.raises(ValueError, match=r"1e\+300.*float32"):
        lg.tone_map(np.full((4, 4), 1e300))
