"""The operators do what people come for."""

import numpy as np
import pytest

import lumagrid as lg
from bench import bgu_quality
from bench.images import noise, photo


def test_a_guide_lends_its_edges():
    guide = np.repeat(np.uint8([[0, 255]] * 40), 32, axis=1)
    clean = 0.45 + 0.1 * (guide > 0)
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, guide.shape)
    columns = lg.bilateral_filter(noisy, guide=guide).mean(axis=0)
    # The step is no larger than the noise, so the image alone could not have kept it.
    assert columns[32] - columns[31] == pytest.approx(0.1, abs=0.02)
    assert np.abs(columns - clean[0]).max() < 0.02


def test_only_the_bin_is_clamped():
    image = np.full((20, 20), 1.4, np.float32)
    np.testing.assert_allclose(lg.bilateral_filter(image), 1.4, rtol=1e-6)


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


@pytest.mark.parametrize("arguments", [(0.2, 0.5), (0.05, 0.5), (0.1, 3), (0.3, 0.7, 0.5)], ids=str)
def test_paris_curve_gets_enough_levels_to_keep_its_effect(arguments):
    image, curve = photo(120, 160), lg.paris_curve(*arguments)
    exact = lg.local_laplacian(image, curve=lambda v, level: curve(v, level), intensity_levels=256)
    error = np.abs(lg.local_laplacian(image, curve=curve) - exact).mean()
    assert error < 0.3 * np.abs(exact - image).mean()


def test_bgu_uses_the_true_ratio_of_each_axis():
    def shaded(height, width):
        y, x = np.ogrid[0 : 1 : 1 / height, 0 : 1 : 1 / width]
        return 0.2 + 0.3 * y + 0.4 * x

    small, large = np.full((40, 80), 0.5), np.full((250, 170), 0.5)
    result = lg.bgu_upsample(small, shaded(40, 80), large, cell_size=1)
    # Within the blur's reach of the border, a ramp flattens.
    np.testing.assert_allclose(result[20:-20, 8:-8], shaded(250, 170)[20:-20, 8:-8], atol=2e-3)


def test_bgu_changes_channels_types_and_scales():
    image = photo(60, 80, 3, "uint8")
    small = image[::2, ::2]
    depth = lg.bgu_upsample(small, small[..., 0] / 3, image, target_range=(0, 85))
    assert (depth.shape, depth.dtype) == ((60, 80), np.float64)
    np.testing.assert_allclose(depth, image[..., 0] / 3, atol=1e-3)
    in_metres = lg.bgu_fit(small, small[..., 0] / 3, target_range=(0, 85))
    np.testing.assert_allclose(lg.bgu_apply(in_metres, image, dtype="f4"), depth, atol=1e-3)

    tint = np.float32([1, 0.5, 0.25]) / 255
    model = lg.bgu_fit(small[..., 0], small[..., :1] * tint)
    np.testing.assert_allclose(lg.bgu_apply(model, image[..., 0]), image[..., :1] * tint, atol=1e-5)
    np.testing.assert_array_equal(
        lg.bgu_apply(model, image[..., 0], dtype="u1")[..., 0], image[..., 0]
    )


def test_bgu_ignores_pixels_without_weight(backend):
    small = photo(30, 40)
    trusted = noise(30, 40, 1)[..., 0] > 0.3
    spoiled = np.where(trusted[..., None], small / 2, 1)
    result = lg.bgu_upsample(small, spoiled, small, weights=trusted, backend=backend)
    np.testing.assert_allclose(result, small / 2, atol=1e-4)
    unchanged = lg.bgu_upsample(small, spoiled, small, weights=trusted & False, backend=backend)
    np.testing.assert_allclose(unchanged, small, atol=1e-6)


def test_the_global_prior_is_the_least_squares_fit(backend):
    source = noise(21, 34)
    target = source[..., ::-1] ** 2
    model = lg.bgu_fit(source, target, regularization=1e15, backend=backend)
    design = np.dstack([source, np.ones((21, 34))]).reshape(-1, 4)
    expected = np.linalg.lstsq(design, target.reshape(-1, 3))[0].T
    assert np.abs(model.coefficients - expected).max() < 1e-5


def test_one_fit_serves_a_batch(backend):
    model = lg.bgu_fit(photo(20, 20), photo(20, 20) ** 2)
    frames = noise(90, 30, 4).reshape(3, 30, 30, 4)
    expected = [lg.bgu_apply(model, frame) for frame in frames]
    np.testing.assert_allclose(lg.bgu_apply(model, frames, backend=backend), expected, atol=2e-5)


def test_bgus_defaults_beat_the_alternatives_by_three_decibels():
    methods = bgu_quality.METHODS.values()
    scores = [[bgu_quality.psnr(m, trial) for m in methods] for trial in bgu_quality.trials()]
    defaults, *others = np.mean(scores, axis=0)
    assert defaults >= max(others) + 3
