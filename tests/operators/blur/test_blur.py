"""What `box_blur` promises, beyond agreeing with its reference."""

import numpy as np
import pytest
from scipy import ndimage

import lumagrid as lg
from bench.images import noise
from bench.operators import HALIDE_BLUR
from tests.closeness import errors


@pytest.mark.parametrize("size", [3, 5, 9, 13, 15, 181, 183, 301])
@pytest.mark.parametrize("value", [np.uint8(255), np.uint16(65535), np.float16(65504)], ids=repr)
def test_sums_do_not_overflow(backend, size, value):
    assert (lg.box_blur(np.full((9, 70), value), size, backend=backend) == value).all()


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


def test_blur_is_halides_bit_for_bit(backend, halide):
    grey = halide["photo"][..., 1] * np.uint16(257)
    assert not errors(lg.box_blur(grey, **HALIDE_BLUR, backend=backend), halide["blur"]).any()


@pytest.mark.parametrize("mode", ["nearest", "reflect", "mirror"])
@pytest.mark.parametrize("size", [3, 9, 31])
def test_blur_has_scipys_borders(mode, size):
    image = noise(7, 12, 1, "float64")[..., 0]
    result = lg.box_blur(image, size, mode=mode, backend="reference")
    np.testing.assert_allclose(result, ndimage.uniform_filter(image, size, mode=mode), rtol=1e-12)
