"""The guided filter: its definition, its windows and blocks, and its accuracy."""

import warnings

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise, photo
from bench.timing import peak_bytes
from tests.closeness import assert_close
from tests.routes import Route, in_band, large
from tests.table import MAPS

RANDOM = np.random.default_rng(0)


def compare(backend, image, *parameters, tolerance=MAPS, **options):
    expected = lg.guided_filter(image, *parameters, backend="reference", **options)
    assert_close(
        lg.guided_filter(image, *parameters, backend=backend, **options), expected, tolerance
    )


def test_the_reference_is_the_mean_of_each_windows_ridge_regression():
    image, guide, radius, epsilon = noise(6, 7, 2, "float64"), noise(6, 7, seed=1), 2, 0.003
    size, margins = 2 * radius + 1, [(2 * radius, 2 * radius)] * 2 + [(0, 0)]
    values, colours = (np.pad(each, margins, "symmetric") for each in (image, guide))
    means = np.zeros_like(values)
    for y, x in np.ndindex(6 + 2 * radius, 7 + 2 * radius):
        window = np.s_[y : y + size, x : x + size]
        terms = np.c_[colours[window].reshape(-1, 3), np.ones(size**2)]
        ridge = size * np.sqrt(epsilon) * np.eye(3, 4)
        wanted = np.r_[values[window].reshape(-1, 2), np.zeros((3, 2))]
        fit = np.linalg.lstsq(np.r_[terms, ridge], wanted, rcond=None)[0]
        means[window] += (terms @ fit).reshape(size, size, 2) / size**2
    result = lg.guided_filter(image, radius, epsilon, guide=guide, backend="reference")
    np.testing.assert_allclose(result, means[2 * radius :, 2 * radius :][:6, :7], atol=1e-12)


@pytest.mark.parametrize("radius", [0, 1, 2, 11, 22, 23, 64, 150])
@pytest.mark.parametrize("colours", [1, 3])
def test_windows_smaller_and_larger_than_the_image(kernels, colours, radius):
    compare(kernels, noise(23, 45, 1), radius, 1e-3, guide=photo(23, 45, colours))


@pytest.mark.parametrize(("size", "radius"), [((141, 1003), 1), ((1130, 30), 5), ((375, 373), 20)])
def test_blocks_meet_without_a_seam(kernels, size, radius):
    compare(kernels, noise(*size, 1), radius, 1e-4, guide=photo(*size, 1))


@pytest.mark.parametrize("colours", [1, 3])
def test_faint_detail_in_a_bright_guide_with_a_tiny_epsilon(kernels, colours):
    """The guide's variance is 1e-8, which is less than float32's error in a square."""
    guide = np.float32(0.97 + RANDOM.normal(0, 1e-4, (400, 300, colours)))
    guide[:20], guide[:, :20] = noise(20, 300, colours), noise(400, 20, colours)
    mask = np.float32(guide[..., :1] > 0.97)
    # Slopes are in the thousands here, and are kept in float32.
    compare(kernels, mask, 2, 1e-9, guide=guide, tolerance=2e-4)
    compare(kernels, guide, 2, 1e-9, tolerance=2e-7)


def test_a_grey_guide_in_three_channels_with_a_tiny_epsilon(kernels):
    """Every window's covariance is singular, and epsilon acts as a third of itself."""
    image, grey = noise(40, 50, 1), photo(40, 50, 1, "uint8")
    result = lg.guided_filter(image, 2, 3e-9, guide=grey.repeat(3, axis=2), backend=kernels)
    assert_close(result, lg.guided_filter(image, 2, 1e-9, guide=grey, backend="reference"), MAPS)


@pytest.mark.parametrize("size", [(40, 12000), (12000, 40)])
def test_sums_do_not_drift(size):
    image = np.full(size, 0.99, np.float32)
    image[:15], image[:, :15] = RANDOM.random((15, size[1])), RANDOM.random((size[0], 15))
    result = lg.guided_filter(image, 4, 1e-9)
    np.testing.assert_array_equal(result[24:, 24:], image[24:, 24:])


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_with_a_guide_the_image_may_have_any_scale(backend, scale):
    depth, guide = noise(20, 30, 1), photo(20, 30)
    result = lg.guided_filter(depth * np.float32(scale), guide=guide, backend=backend)
    assert_close(result / np.float32(scale), lg.guided_filter(depth, guide=guide), MAPS)


def test_a_sun_leaves_no_streak(kernels):
    light = noise(60, 90, 1)
    expected = lg.guided_filter(light, 3, guide=photo(60, 90), backend=kernels)
    light[5, 5] = 1e9
    result = lg.guided_filter(light, 3, guide=photo(60, 90), backend=kernels)
    result[:12, :12] = expected[:12, :12]
    assert_close(result, expected, 1e-6)


@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_is_filtered_but_does_not_guide(backend, channels):
    image = noise(20, 30, channels)
    expected = lg.guided_filter(image, 2, guide=image[..., :-1], backend=backend)
    assert np.abs(expected - image)[..., -1].mean() > 0.1
    assert_close(lg.guided_filter(image, 2, backend=backend), expected, MAPS)
    assert_close(lg.guided_filter(image, 2, guide=image, backend=backend), expected, MAPS)


@pytest.mark.parametrize("band", range(3))
def test_an_image_without_a_range_is_still_checked(route, band):
    depth = 5000 * large("single")
    depth[in_band(depth, band)][band] = np.nan
    with pytest.raises(ValueError, match=r"^image holds NaN"):
        route("guided-joint", large("single"), arrays={"image": depth})


def test_the_threads_do_not_change_a_bit():
    image, results = photo(300, 1300), []
    for name in ("one thread", "threads"):
        with Route(name) as route:
            results.append(route("guided-joint", image))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("radius", [1, 20])
def test_dasks_tiles_equal_the_whole_image(radius):
    da = pytest.importorskip("dask.array")
    guide = photo(500, 520, 3, "uint8")
    mask = np.float32(guide[..., 0] > 128)
    lazy = lg.guided_filter(da.from_array(mask, 170), radius, 1e-4, guide=da.from_array(guide, 99))
    assert_close(lazy.compute(), lg.guided_filter(mask, radius, 1e-4, guide=guide), 1e-6)


def test_working_memory_does_not_grow_with_the_area():
    def peak(side):
        image = np.zeros((side, side), np.uint8)
        out = lg.guided_filter(image)
        return peak_bytes(lambda: lg.guided_filter(image, out=out))

    with Route("one thread"):
        assert peak(4000) < 1.2 * peak(1000) < 2**20


def test_mistakes_are_named():
    five, grey = noise(8, 9, 5), noise(8, 9, 1)
    with pytest.raises(ValueError, match=r"image has 5 channels.*pass a guide"):
        lg.guided_filter(five, channel_axis=-1)
    with pytest.raises(ValueError, match="guide has 5 channels"):
        lg.guided_filter(grey, guide=five)
    with pytest.raises(ValueError, match="they must agree"):
        lg.guided_filter(grey, guide=grey[1:])
    with pytest.warns(UserWarning, match="divide it by 255²"):
        lg.guided_filter(grey, 8, 65)
    twelve_bits = np.uint16(4095 * grey)
    with pytest.warns(UserWarning, match="guide_range"):
        lg.guided_filter(grey, guide=twelve_bits)
    with warnings.catch_warnings(action="error"):
        lg.guided_filter(grey, epsilon=1e-6, guide=twelve_bits)
    scores = np.broadcast_to(np.float32(0), (2000, 2000, 200))
    with pytest.raises(ValueError, match=r"GiB.*smaller radius"):
        lg.guided_filter(scores, 1024, guide=scores[..., :3], channel_axis=-1)
