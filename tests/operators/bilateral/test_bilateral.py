"""What `bilateral_filter` promises, beyond agreeing with its reference."""

from functools import partial

import numpy as np
import pytest

import lumagrid as lg
from tests.closeness import errors
from tests.table import SUMS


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


@pytest.mark.parametrize("grey", [0.3, 0.7, 0.999])
def test_the_largest_cells_do_not_drift(grey):
    flat = np.full((50, 60), grey, np.float32)
    assert np.abs(lg.bilateral_filter(flat, 1024) - flat).max() <= SUMS


def test_bilateral_is_halides(backend, halide):
    grey = halide["photo"][..., 1] / np.float32(255)
    # Halide sums in float32.
    assert errors(lg.bilateral_filter(grey, backend=backend), halide["bilateral"]).max() < 2e-6


def test_an_unusual_range_is_not_clamped(backend):
    image = np.full((20, 20), -3, np.float32)
    call = partial(lg.bilateral_filter, image, backend=backend)
    with pytest.raises(ValueError, match="value_range"):
        call()
    np.testing.assert_allclose(call(value_range=(-5, 5)), -3, atol=1e-5)


@pytest.mark.parametrize("cell", [8, 50, 200])
def test_large_flat_cells_stay_flat(backend, cell):
    image = np.full((60, 70), 46003, np.uint16)
    np.testing.assert_array_equal(lg.bilateral_filter(image, cell, backend=backend), image)
