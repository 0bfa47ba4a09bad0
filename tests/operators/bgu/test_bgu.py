"""What guided upsampling promises, beyond agreeing with its reference."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg

import lumagrid as lg
import refimpl.bgu
from bench import bgu_quality
from bench.images import noise, photo
from bench.operators import SPEC_BGU
from tests.closeness import errors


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


@pytest.mark.slow
def test_bgus_defaults_beat_the_alternatives_by_three_decibels():
    methods = bgu_quality.METHODS.values()
    scores = [[bgu_quality.psnr(m, trial) for m in methods] for trial in bgu_quality.trials()]
    defaults, *others = np.mean(scores, axis=0)
    assert defaults >= max(others) + 3


@pytest.mark.parametrize("order", ["C", "F"])
def test_axes_and_channels_are_not_swapped(backend, order):
    image = np.asarray(photo(96, 160), order=order)
    small = np.asarray(image[::4, ::4], order=order)
    swapped = np.asarray(small[..., ::-1], order=order)
    result = lg.bgu_upsample(small, swapped, image, backend=backend)
    np.testing.assert_allclose(result, image[..., ::-1], atol=1e-4)


def test_bgu_is_halides(backend, halide):
    image = halide["photo"] / np.float32(255)
    result = lg.bgu_upsample(halide["source"], halide["target"], image, **SPEC_BGU, backend=backend)
    error = errors(result, halide["bgu"])
    # Halide solves in float32, with a reciprocal that is good to 12 bits.
    assert error.mean() < 3e-4
    assert error.max() < 3e-2


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-6, 0], ids="spread={}".format)
@pytest.mark.parametrize("size", [2, 4])
def test_ldlt_is_scipys_cholesky(spread, size):
    """Cells of nearly or exactly one colour are singular but for the regularization."""
    random = np.random.default_rng(1)
    pixels = random.random((50, 1, size)) + spread * random.normal(size=(50, 256, size))
    matrices = pixels.mT @ pixels + 1e-6 * np.eye(size)
    right = pixels.mT @ random.random((50, 256, 3))
    for matrix, sides, ours in zip(
        matrices, right, refimpl.bgu.solve_ldlt(matrices, right), strict=True
    ):
        theirs = scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix), sides)
        bound = 10 * np.finfo(float).eps * np.linalg.cond(matrix) * np.abs(theirs).max()
        assert np.abs(ours - theirs).max() <= bound


def test_an_unusual_range_is_not_clamped(backend):
    image = np.full((20, 20), -3, np.float32)
    call = partial(lg.bgu_upsample, image, image, image, backend=backend)
    with pytest.raises(ValueError, match="value_range"):
        call()
    np.testing.assert_allclose(call(value_range=(-5, 5), target_range=(-5, 5)), -3, atol=1e-5)


@pytest.mark.parametrize("cell", [8, 50, 200])
def test_large_flat_cells_stay_flat(backend, cell):
    colour = np.full((60, 70, 3), (0.7, 0.3, 0.1), np.float32)
    result = lg.bgu_upsample(colour, colour / 2, colour, cell_size=cell, backend=backend)
    np.testing.assert_allclose(result, colour / 2, atol=1e-5)
