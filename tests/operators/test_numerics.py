"""Small inputs that break similar tools, on every back end."""

import numpy as np
import pytest

import lumagrid as lg
from bench.images import photo
from tests.table import SUMS


@pytest.mark.parametrize("size", [3, 5, 9, 181, 183, 301])
@pytest.mark.parametrize("value", [np.uint8(255), np.uint16(65535), np.float16(65504)], ids=repr)
def test_sums_do_not_overflow(backend, size, value):
    assert (lg.box_blur(np.full((5, 5), value), size, backend=backend) == value).all()


@pytest.mark.parametrize("size", [3, 15])
def test_float_sums_do_not_overflow(backend, size):
    result = lg.box_blur(np.full((5, 40), 3e38, np.float32), size, backend=backend)
    np.testing.assert_allclose(result, 3e38, rtol=1e-6)


@pytest.mark.parametrize("size", [3, 15])
@pytest.mark.parametrize("turn", [np.asarray, np.transpose], ids=["row", "column"])
def test_sums_do_not_drift(backend, size, turn):
    line = np.zeros((1, 100), np.float32)
    line[0, :2] = 1e8, 0.1
    result = turn(lg.box_blur(turn(line), size, backend=backend))[0]
    assert result[1 + size // 2] > 0
    assert (result[2 + size // 2 :] == 0).all()


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_reaches_only_its_windows(backend, size, dtype):
    image = np.ones((32, 32), dtype)
    image[15, 20] = np.nan
    assert np.isnan(lg.box_blur(image, size, backend=backend)).sum() == size * size


def test_nan_reaches_only_its_own_channel_in_normalize(backend):
    image = np.ones((4, 20, 3), np.float32)
    image[2, 5, 2] = np.nan
    assert np.argwhere(np.isnan(lg.normalize(image, backend=backend))).tolist() == [[2, 5, 2]]


@pytest.mark.parametrize("name", ["sigma_color", "sigma_spatial"])
def test_a_zero_sigma_is_refused(backend, name):
    with pytest.raises(ValueError, match=name):
        lg.bilateral_filter(np.zeros((8, 8), np.float32), **{name: 0}, backend=backend)


def test_a_16_bit_step_survives(backend):
    step = np.repeat(np.uint16([[10000, 50000]] * 24), 20, axis=1)
    np.testing.assert_array_equal(lg.bilateral_filter(step, 8, 0.05, backend=backend), step)


def test_the_response_is_centred(backend):
    impulse = np.zeros((97, 97), np.float32)
    impulse[48, 48] = 1
    response = lg.bilateral_filter(impulse, 8, 1, backend=backend)
    centre = [np.average(np.arange(97), weights=response.sum(axis)) for axis in (0, 1)]
    np.testing.assert_allclose(centre, 48, atol=1)


@pytest.mark.parametrize(
    "operator",
    [
        lg.bilateral_filter,
        lambda image, **options: lg.local_laplacian(image, 0, **options),
        lambda image, **options: lg.bgu_upsample(
            image, image, image, target_range=options.get("value_range"), **options
        ),
    ],
    ids=["bilateral", "laplacian", "bgu"],
)
def test_an_unusual_range_is_not_clamped(backend, operator):
    image = np.full((20, 20), -3, np.float32)
    with pytest.raises(ValueError, match="value_range"):
        operator(image, backend=backend)
    np.testing.assert_allclose(operator(image, value_range=(-5, 5), backend=backend), -3, atol=1e-5)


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


@pytest.mark.parametrize("order", ["C", "F"])
def test_axes_and_channels_are_not_swapped(backend, order):
    image = np.asarray(photo(96, 160), order=order)
    small = np.asarray(image[::4, ::4], order=order)
    swapped = np.asarray(small[..., ::-1], order=order)
    result = lg.bgu_upsample(small, swapped, image, backend=backend)
    np.testing.assert_allclose(result, image[..., ::-1], atol=1e-4)


def test_units_of_mean_and_std(backend):
    result = lg.normalize(np.uint16([[65535, 0, 13107]]), 0.5, 0.25, backend=backend)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, [[2, -2, -1.2, 0]], rtol=1e-6)


@pytest.mark.parametrize("cell", [8, 50, 200])
def test_large_flat_cells_stay_flat(backend, cell):
    image = np.full((60, 70), 46003, np.uint16)
    np.testing.assert_array_equal(lg.bilateral_filter(image, cell, backend=backend), image)
    colour = np.full((60, 70, 3), (0.7, 0.3, 0.1), np.float32)
    result = lg.bgu_upsample(colour, colour / 2, colour, cell_size=cell, backend=backend)
    np.testing.assert_allclose(result, colour / 2, atol=1e-5)


@pytest.mark.parametrize("grey", [0.3, 0.7, 0.999])
def test_the_largest_cells_do_not_drift(grey):
    flat = np.full((50, 60), grey, np.float32)
    assert np.abs(lg.bilateral_filter(flat, 1024) - flat).max() <= SUMS
