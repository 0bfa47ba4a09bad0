"""The oracles themselves, against Halide's stored outputs, SciPy and brute force."""

import numpy as np
import pytest
import scipy.linalg
from scipy import ndimage

import lumagrid as lg
import refimpl.bgu
import refimpl.laplacian
from bench.images import DATA, noise
from bench.operators import HALIDE_BLUR, SPEC_BGU


@pytest.fixture(scope="module")
def halide():
    with np.load(DATA / "halide.npz") as stored:
        return dict(stored)


def errors(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    return np.abs(result.astype(np.float64) - expected)


def test_blur_is_halides_bit_for_bit(backend, halide):
    grey = halide["photo"][..., 1] * np.uint16(257)
    assert not errors(lg.box_blur(grey, **HALIDE_BLUR, backend=backend), halide["blur"]).any()


def test_bilateral_is_halides(backend, halide):
    grey = halide["photo"][..., 1] / np.float32(255)
    # Halide sums in float32.
    assert errors(lg.bilateral_filter(grey, backend=backend), halide["bilateral"]).max() < 2e-6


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


def test_bgu_is_halides(backend, halide):
    image = halide["photo"] / np.float32(255)
    result = lg.bgu_upsample(halide["source"], halide["target"], image, **SPEC_BGU, backend=backend)
    error = errors(result, halide["bgu"])
    # Halide solves in float32, with a reciprocal that is good to 12 bits.
    assert error.mean() < 3e-4
    assert error.max() < 3e-2


@pytest.mark.parametrize("mode", ["nearest", "reflect", "mirror"])
@pytest.mark.parametrize("size", [3, 9, 31])
def test_blur_has_scipys_borders(mode, size):
    image = noise(7, 12, 1, "float64")[..., 0]
    result = lg.box_blur(image, size, mode=mode, backend="reference")
    np.testing.assert_allclose(result, ndimage.uniform_filter(image, size, mode=mode), rtol=1e-12)


def test_pyramids_reach_beyond_the_image():
    image, table, far = noise(13, 22), refimpl.laplacian.remapping_table(2, 0.5), 128
    extended = np.pad(image, ((far, far), (far, far), (0, 0)), "edge")
    expected = refimpl.laplacian.local_laplacian(extended, table, 0.5, 6)[far:-far, far:-far]
    result = refimpl.laplacian.local_laplacian(image, table, 0.5, 6)
    np.testing.assert_allclose(result, expected, atol=1e-12)
    through_api = lg.local_laplacian(image, 2, 0.5, pyramid_levels=6, clip=False)
    np.testing.assert_allclose(through_api, expected, atol=2e-5)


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
