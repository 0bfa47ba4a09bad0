"""What `local_laplacian` promises, beyond agreeing with its reference."""

from functools import partial

import numpy as np
import pytest

import lumagrid as lg
import refimpl.laplacian
from bench.images import noise, photo
from lumagrid._operators import curves
from tests.closeness import errors


def test_no_detail_and_a_straight_curve_change_nothing():
    image = photo(50, 70, 3, "uint16")
    np.testing.assert_array_equal(lg.local_laplacian(image, detail=0), image)
    np.testing.assert_array_equal(lg.local_laplacian(image, curve=lambda value, _: value), image)


def test_detail_scales_texture_and_grey_is_its_own_luminance():
    grey = 0.5 + 0.02 * noise(64, 64, 1)
    spreads = [lg.local_laplacian(grey, detail).std() / grey.std() for detail in (-0.5, 1)]
    np.testing.assert_allclose(spreads, [0.65, 1.7], atol=0.15)
    as_rgb = lg.local_laplacian(np.repeat(grey, 3, axis=2))
    np.testing.assert_allclose(lg.local_laplacian(grey), as_rgb[..., :1], atol=1e-3)


def test_paris_curve_has_the_published_form():
    curve = lg.paris_curve(0.2, 0.5, 0.25)
    differences = np.array([0.005, 0.05, -0.05, 0.2, 0.6])
    np.testing.assert_allclose(curve(0.3 + differences, 0.3) - 0.3, [0.005, 0.1, -0.1, 0.2, 0.3])


RAMP = np.linspace(0, 1, 1024, dtype=np.float32)[None]


def slopes_of_a_ramp(curve, levels):
    row = lg.local_laplacian(RAMP, curve=curve, intensity_levels=levels, clip=False)[0]
    curves._paris_table.cache_clear()  # Eight tables of 256 levels would keep a gigabyte.
    return ((row[8:] - row[:-8]) * 1023 / 8)[200:-200]


@pytest.mark.parametrize("levels", [None, 2, 5, 12, 33, 256])
@pytest.mark.parametrize(
    "arguments",
    [
        (0.2, 0.5),
        (0.2, 0.1),
        (0.05, 0.25),
        (0.4, 0.25),
        (0.1, 4),
        (0.3, 0.5, 0.2),
        (0.1, 0.5, 3),
        (1, 0.01),
    ],
    ids=str,
)
def test_paris_curve_draws_no_rings(arguments, levels):
    slopes = slopes_of_a_ramp(lg.paris_curve(*arguments), levels)
    assert 0.5 < slopes.min() <= slopes.max() < 1.6


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [(0.2, 0.5), (0.05, 0.5), (0.1, 3), (0.3, 0.7, 0.5)], ids=str)
def test_paris_curve_gets_enough_levels_to_keep_its_effect(arguments):
    image, curve = photo(120, 160), lg.paris_curve(*arguments)

    def unsmoothed(values, levels):
        """In parts, as the curve's temporary arrays would take a gigabyte for the whole table."""
        for part in zip(np.array_split(values, 256), np.array_split(levels, 256), strict=True):
            part[0][...] = curve(*part)
        return values

    exact = lg.local_laplacian(image, curve=unsmoothed, intensity_levels=256)
    error = np.abs(lg.local_laplacian(image, curve=curve) - exact).mean()
    assert error < 0.3 * np.abs(exact - image).mean()


@pytest.mark.parametrize("clip", [True, False])
def test_undershoot_does_not_wrap(backend, clip):
    image = np.full((33, 33), 30000, np.uint16)
    image[16, 16] = 500
    assert lg.local_laplacian(image, detail=8, clip=clip, backend=backend)[16, 16] <= 500


def test_upsampling_is_not_shifted(backend):
    y, x = np.ogrid[-31.5:32, -31.5:32]
    disc = np.where(y**2 + x**2 < 200, 0.6, 0.4).astype(np.float32)
    result = lg.local_laplacian(disc, pyramid_levels=4, backend=backend)
    assert np.abs(result - disc).max() > 0.02
    for mirrored in (result[::-1], result[:, ::-1], result.T):
        np.testing.assert_allclose(mirrored, result, atol=1e-6)


def test_compression_keeps_texture(backend):
    x = np.arange(256)
    image = np.tile(np.where(x < 128, 0.2, 0.8) + 0.01 * (-1) ** x, (32, 1)).astype(np.float32)
    curve = lg.paris_curve(0.1, 1, 0.5)
    row = lg.local_laplacian(image, curve=curve, intensity_levels=32, backend=backend)[16]
    assert 0.3 < row[144:176].mean() - row[80:112].mean() < 0.5
    for side in (row[32:96], row[160:224]):
        assert np.abs(np.diff(side)).mean() == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("laplacian", {}),
        ("laplacian_12", {"detail": -0.5, "contrast": 0.7, "intensity_levels": 12}),
    ],
)
def test_laplacian_is_halides(backend, halide, name, options):
    result = lg.local_laplacian(halide["photo"] * np.uint16(257), **options, backend=backend)
    error = errors(result, halide[name])
    # Halide truncates where we round, and the last bit of a luma can move it by a table row.
    assert error.mean() < 0.6
    assert error.max() < 100


def test_pyramids_reach_beyond_the_image():
    image, table, far = noise(13, 22), refimpl.laplacian.remapping_table(2, 0.5), 128
    extended = np.pad(image, ((far, far), (far, far), (0, 0)), "edge")
    expected = refimpl.laplacian.local_laplacian(extended, table, 0.5, 6)[far:-far, far:-far]
    result = refimpl.laplacian.local_laplacian(image, table, 0.5, 6)
    np.testing.assert_allclose(result, expected, atol=1e-12)
    through_api = lg.local_laplacian(image, 2, 0.5, pyramid_levels=6, clip=False)
    np.testing.assert_allclose(through_api, expected, atol=2e-5)


def test_an_unusual_range_is_not_clamped(backend):
    image = np.full((20, 20), -3, np.float32)
    call = partial(lg.local_laplacian, image, 0, backend=backend)
    with pytest.raises(ValueError, match="value_range"):
        call()
    np.testing.assert_allclose(call(value_range=(-5, 5)), -3, atol=1e-5)
