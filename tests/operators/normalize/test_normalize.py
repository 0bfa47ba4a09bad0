"""What `normalize` promises, beyond agreeing with its reference."""

import numpy as np

import lumagrid as lg


def test_nan_reaches_only_its_own_channel_in_normalize(backend):
    image = np.ones((4, 20, 3), np.float32)
    image[2, 5, 2] = np.nan
    assert np.argwhere(np.isnan(lg.normalize(image, backend=backend))).tolist() == [[2, 5, 2]]


def test_units_of_mean_and_std(backend):
    result = lg.normalize(np.uint16([[65535, 0, 13107]]), 0.5, 0.25, backend=backend)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, [[2, -2, -1.2, 0]], rtol=1e-6)
