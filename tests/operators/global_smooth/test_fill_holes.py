"""`fill_holes` keeps every valid pixel, and leaves no hole."""

import numpy as np
import pytest

import lumagrid as lg
from bench.images import TYPES, noise, photo
from tests.closeness import assert_close
from tests.routes import large
from tests.table import LINKS


@pytest.mark.parametrize("dtype", TYPES)
def test_holes_are_found_by_their_values_and_nothing_else_changes(backend, dtype):
    image, guide = (1 + 200 * noise(21, 35, 2, "float64")).astype(dtype), photo(21, 35)
    valid = noise(21, 35, 1, seed=1)[..., 0] > 0.7
    image[..., 0][valid & (guide[..., 0] > 0.5)] = 0  # One channel of 0 makes no hole.
    if image.dtype.kind == "f":
        image[~valid, 1] = np.resize([np.nan, np.inf, -np.inf], (~valid).sum())
    else:
        image[~valid] = 0
    filled = lg.fill_holes(image, guide, backend=backend)
    np.testing.assert_array_equal(filled[valid], image[valid])
    smooth = lg.global_smooth(image, guide=guide, weights=valid, backend=backend)
    np.testing.assert_array_equal(filled[~valid], smooth[~valid])
    assert (filled[..., 1] >= 1).all()


def test_a_mask_overrules_the_values(backend):
    image, guide = np.uint16([[0, 7, 7, 9]]), np.uint8([[0, 0, 255, 255]])
    for valid in (image != 7, np.uint8([[255, 0, 0, 1]])):
        assert lg.fill_holes(image, guide, valid=valid, backend=backend).tolist() == [[0, 0, 9, 9]]


@pytest.mark.parametrize("turned", [False, True])
def test_behind_hundreds_of_walls_a_hole_takes_the_data_with_the_fewest(backend, turned):
    """Halfway, the weights have fallen to 1e-3000."""
    guide = np.tile(np.uint8([0, 255]), (3, 100))
    depth = np.full(guide.shape, np.nan, np.float32)
    depth[0, 0], depth[0, -1] = -2, 5
    turn = np.transpose if turned else np.asarray
    filled = turn(lg.fill_holes(turn(depth), turn(guide), backend=backend))
    np.testing.assert_allclose(filled, np.tile(np.repeat([-2, 5], 100), (3, 1)), rtol=1e-6)


@pytest.mark.parametrize("order", [1, -1])
def test_a_large_value_behind_a_wall_costs_a_hole_no_digits(backend, order):
    depth = np.float32([[1e8, np.nan, np.nan, np.nan, 1.5]])[:, ::order]
    guide = np.uint8([[0, 255, 255, 255, 255]])[:, ::order]
    for turn in (np.asarray, np.transpose):
        filled = turn(lg.fill_holes(turn(depth), turn(guide), backend=backend))
        np.testing.assert_allclose(filled[:, 1:-1], 1.5, rtol=1e-6)


def test_a_few_points_under_noise_agree_with_the_reference(kernels):
    depth, guide = np.full((70, 90), np.nan, np.float32), noise(70, 90)
    depth[[3, 40, 66], [80, 5, 50]] = 0, 0.5, 1
    expected = lg.fill_holes(depth, guide, backend="reference")
    assert_close(lg.fill_holes(depth, guide, backend=kernels), expected, LINKS)


def test_an_image_that_is_all_holes_is_refused(route):
    batch = large("batch")
    valid = np.ones(batch.shape[:3], bool)[..., None]
    valid[1] = False
    with pytest.raises(ValueError, match="image has no valid pixel"):
        route("fill", batch, arrays={"valid": valid})
    result = route("fill", batch, arrays={"valid": valid}, check_values=False)
    np.testing.assert_array_equal(result, batch)


def test_mistakes_are_named(backend):
    depth, guide = np.float32([[1, np.nan, 2]]), np.zeros((1, 3), np.uint8)
    with pytest.raises(ValueError, match="image has no valid pixel"):
        lg.fill_holes(guide, guide, backend=backend)
    with pytest.raises(ValueError, match="image holds NaN"):
        lg.fill_holes(depth, guide, valid=guide == 0, backend=backend)
    with pytest.raises(ValueError, match="guide holds NaN"):
        lg.fill_holes(depth, depth, backend=backend)
    with pytest.raises(TypeError, match="valid must have one boolean for each pixel"):
        lg.fill_holes(depth, guide, valid=depth, backend=backend)
    with pytest.raises(TypeError, match="must be boolean: pass valid != 0"):
        lg.fill_holes(depth, guide, valid=np.ones((1, 3), np.int64), backend=backend)
    with pytest.raises(ValueError, match="float32, which cannot hold them"):
        lg.fill_holes(depth.astype(np.float64) * 1e300, guide, backend=backend)
    with pytest.raises(TypeError, match="not 3: combine its channels"):
        lg.fill_holes(depth, guide, valid=np.ones((1, 3, 3), bool), backend=backend)
    with pytest.raises(ValueError, match="valid has shape"):
        lg.fill_holes(depth, guide, valid=guide.T == 0, backend=backend)
    with pytest.raises(TypeError, match="guide must be a picture"):
        lg.fill_holes(depth, None, backend=backend)
