"""What `joint_upsample` promises, beyond agreeing with its reference."""

from functools import partial

import cv2
import numpy as np
import pytest

import lumagrid as lg
from bench import color
from bench.images import noise, photo
from bench.timing import peak_bytes
from tests.closeness import assert_close
from tests.table import WEIGHTS


@pytest.mark.parametrize("ratio", [4, 8, 16])
@pytest.mark.parametrize("way", color.SHRINKING)
def test_a_real_depth_map_beats_bilinear_resizing_by_15_percent(ratio, way):
    bilinear, joint = color.depth_errors(ratio, way)
    assert joint <= 0.85 * bilinear


@pytest.mark.parametrize("size", [(5, 7), (13, 40), (30, 41), (45, 200)], ids=str)
def test_a_flat_guide_gives_bilinear_resizing(backend, size):
    small = noise(*size, 1)[..., 0]
    result = lg.joint_upsample(small, np.full((30, 41, 3), 0.5, np.float32), backend=backend)
    assert_close(result, cv2.resize(small, (41, 30)), 2e-5)


def test_a_mask_takes_the_guides_edge_even_at_equal_brightness():
    y, x = np.ogrid[:96, :128]
    inside = (y - 45) ** 2 + (x - 61) ** 2 < 30**2
    guide = np.where(inside[..., None], (200, 50, 50), (95, 95, 95)).astype(np.uint8)
    small = cv2.resize(inside.astype(np.float32), (16, 12), interpolation=cv2.INTER_AREA)
    result = lg.joint_upsample(small, guide)
    assert 0 <= result.min() <= result.max() <= 1
    assert np.abs(result - inside).mean() < np.abs(cv2.resize(small, (128, 96)) - inside).mean() / 4


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (9, 10), (50, 20), (7, 900)], ids=str)
def test_any_ratio_with_holes(kernels, size):
    weights = np.random.default_rng(0).integers(0, 3, size).astype(np.uint8)
    small = np.where(weights[..., None] > 0, noise(*size, 6), 7)
    call = partial(lg.joint_upsample, small, photo(37, 53), weights=weights)
    assert_close(call(backend=kernels), call(backend="reference"), WEIGHTS)


def test_holes_may_hold_anything_and_keep_it_out_of_reach(backend):
    guide, depth = photo(15, 60), np.full((5, 20), 3.5, np.float32)
    depth[2, 2] = depth[:, 10:] = np.nan
    depth[:, 16:] = -1
    result = lg.joint_upsample(depth, guide, weights=depth > 0, backend=backend)
    # The centre of small column 12, which is large column 37, is three from the last known one.
    np.testing.assert_allclose(result[:, :37], 3.5, rtol=1e-6)
    assert np.isnan(result[:, 37:48]).all()
    assert (result[:, 48:] == -1).all()


def test_equal_weights_change_nothing():
    guide, small = photo(40, 60), noise(10, 15, 1)
    result = lg.joint_upsample(small, guide, weights=np.full((10, 15), 0.25))
    assert_close(result, lg.joint_upsample(small, guide), 1e-6)


def test_class_scores_still_add_up_to_one():
    scores = noise(10, 15, 21)
    scores /= scores.sum(axis=2, keepdims=True)
    result = lg.joint_upsample(scores, photo(77, 101, dtype="uint8"))
    np.testing.assert_allclose(result.sum(axis=2), np.ones((77, 101)), atol=1e-6)


@pytest.mark.parametrize(
    ("small", "guide", "channel_axis", "result"),
    [
        ((4, 6), (8, 12, 3), "auto", (8, 12)),
        ((4, 6, 7), (8, 12), "auto", (8, 12, 7)),
        ((2, 4, 6), (2, 8, 12, 3), "auto", (2, 8, 12)),
        ((2, 4, 6), (2, 8, 12), None, (2, 8, 12)),
        ((2, 4, 6), (2, 3, 8, 12), 1, (2, 8, 12)),
        ((2, 5, 4, 6), (2, 3, 8, 12), -3, (2, 5, 8, 12)),
        ((0, 4, 6), (0, 8, 12, 3), "auto", (0, 8, 12)),
    ],
    ids=str,
)
def test_either_input_may_lack_an_axis_for_channels(small, guide, channel_axis, result):
    arrays = np.full(small, 1234, np.uint16), np.zeros(guide, np.uint8)
    upsampled = lg.joint_upsample(*arrays, channel_axis=channel_axis)
    np.testing.assert_array_equal(upsampled, np.full(result, 1234, np.uint16), strict=True)


def test_mistakes_are_named():
    guide = photo(8, 12)
    with pytest.raises(ValueError, match="one guide for each small image"):
        lg.joint_upsample(np.zeros((2, 4, 6, 1), np.float32), np.stack([guide] * 3))
    with pytest.raises(ValueError, match=r"weights has shape \(8, 12\) and small"):
        lg.joint_upsample(guide[::2, ::2], guide, weights=np.ones((8, 12)))
    with pytest.raises(TypeError, match="small must be an array"):
        lg.joint_upsample(None, guide)


@pytest.mark.parametrize("size", [(9, 11), (400, 700)], ids=["smaller", "larger"])
def test_every_small_pixel_is_checked(route, size):
    guide = route.wrap(photo(70, 90))
    for place in [(0, 0), (size[0] // 2, size[1] // 3), (-1, -1)]:
        small = np.zeros(size, np.float32)
        small[place] = np.nan
        with pytest.raises(ValueError, match="small holds NaN"):
            np.asarray(lg.joint_upsample(small, guide, backend=route.backend))


@pytest.mark.parametrize("ratio", [1, 2, 16, 1080])
def test_scratch_memory_is_at_most_four_bytes_a_pixel(ratio):
    guide = noise(1080, 1920, 3, "uint8")
    small, out = guide[::ratio, ::ratio, 0].astype(np.float32), np.empty((1080, 1920), np.float32)
    call = partial(lg.joint_upsample, small, guide, weights=small > 9, out=out)
    call()
    assert peak_bytes(call) < 4 * out.size
