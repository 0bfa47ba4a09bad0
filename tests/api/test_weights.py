"""Only the ratios of weights count."""

from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest

import lumagrid as lg
from bench.images import photo
from tests.cuda.fixtures import fetch, resident

GUIDE = photo(48, 64)
DEPTH = 900 + 3000 * GUIDE[::2, ::2, 1]
WEIGHTS = np.random.default_rng(0).choice([0, 0.3, 0.6, 1], DEPTH.shape)
each_operator = pytest.mark.parametrize(
    "weighed",
    [
        lambda **options: lg.joint_upsample(DEPTH, GUIDE, **options),
        lambda **options: lg.color_bilateral(DEPTH, 4, guide=GUIDE[::2, ::2], **options),
    ],
    ids=["joint_upsample", "color_bilateral"],
)


@each_operator
def test_weights_of_any_scale(backend, weighed):
    expected = weighed(weights=np.float32(WEIGHTS), backend=backend)
    for scale in (np.float32(1e-39), np.float32(1e-25), np.float32(3e38), 1e-300, 1e300):
        weights = (WEIGHTS * scale).astype(np.asarray(scale).dtype)
        np.testing.assert_allclose(weighed(weights=weights, backend=backend), expected, rtol=1e-4)


@each_operator
def test_a_region_of_very_light_weights_is_still_averaged(weighed):
    weights = np.where(np.arange(32) < 30, 1e-28, 1) * WEIGHTS
    result, expected = weighed(weights=weights), weighed(weights=WEIGHTS)
    np.testing.assert_allclose(result[:, :12], expected[:, :12], rtol=1e-4)
    assert np.isfinite(weighed(weights=weights**2)).all()


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_each_image_of_a_batch_has_its_own_scale(wrap):
    weights = wrap(np.stack([WEIGHTS * 1e-60, WEIGHTS * 1e60]))
    results = lg.joint_upsample(np.stack([DEPTH] * 2), np.stack([GUIDE] * 2), weights=weights)
    for result in np.asarray(results):
        np.testing.assert_allclose(result, lg.joint_upsample(DEPTH, GUIDE, weights=WEIGHTS), 1e-4)


@pytest.mark.parametrize("bad", [-1e-30, np.nan, np.inf])
def test_scaling_hides_no_bad_weight(bad):
    weights = WEIGHTS * 1e-30
    weights[3, 4] = bad
    with pytest.raises(ValueError, match="finite and not negative"):
        lg.joint_upsample(DEPTH, GUIDE, weights=weights)


@pytest.mark.cuda
@pytest.mark.usefixtures("cuda_device")
def test_a_boolean_array_on_a_gpu_is_a_mask():
    known = resident((WEIGHTS > 0).view(np.uint8))
    interface = {**known.__cuda_array_interface__, "typestr": "|b1"}
    weights = SimpleNamespace(__cuda_array_interface__=interface)
    result = lg.joint_upsample(resident(DEPTH), resident(GUIDE), weights=weights)
    np.testing.assert_allclose(
        fetch(result), lg.joint_upsample(DEPTH, GUIDE, weights=WEIGHTS > 0), 1e-4
    )


@each_operator
def test_a_boolean_tensor_is_a_mask(weighed):
    mask = pytest.importorskip("torch").from_numpy(WEIGHTS > 0)
    np.testing.assert_array_equal(weighed(weights=mask), weighed(weights=WEIGHTS > 0))
