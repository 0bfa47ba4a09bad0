"""What `global_smooth` promises beyond agreeing with its reference."""

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise, photo
from tests.closeness import assert_close
from tests.cuda.fixtures import resident
from tests.routes import Route, in_band, large
from tests.table import LINKS


def by_dense_systems(image, guide, smoothness, sigma):
    """The paper's definition, with a whole matrix for each line."""
    image = image.astype(np.float64)
    for strength in np.repeat(smoothness / 4.0 ** np.arange(3), 2):
        for line, colours in zip(image, guide.astype(np.float64), strict=True):
            steps = np.diff(np.eye(len(line)), axis=0)
            links = strength * np.exp(-np.sqrt(np.mean((steps @ colours) ** 2, axis=1)) / sigma)
            line[:] = np.linalg.solve(np.eye(len(line)) + steps.T * links @ steps, line)
        image, guide = image.swapaxes(0, 1), guide.swapaxes(0, 1)
    return image


@pytest.mark.parametrize(("smoothness", "sigma"), [(0, 0.01), (100, 0.01), (1e8, 0.03)])
def test_it_solves_the_papers_systems(backend, smoothness, sigma):
    image, guide, weights = noise(23, 37, 2) - 0.5, photo(23, 37), noise(23, 37, 1, seed=1)
    options = {"guide": guide, "backend": backend}
    sums = by_dense_systems(np.dstack([image, image * weights, weights]), guide, smoothness, sigma)
    plain = lg.global_smooth(image, smoothness, sigma, **options)
    np.testing.assert_allclose(plain, sums[..., :2], atol=2e-6)
    weighted = lg.global_smooth(image, smoothness, sigma, weights=weights, **options)
    np.testing.assert_allclose(weighted, sums[..., 2:4] / sums[..., 4:], atol=2e-6)


def test_long_lines_with_the_strongest_links_stay_accurate(kernels):
    ramp = np.linspace(0, 1, 5000, dtype=np.float32)[None]
    options = {"smoothness": 1e8, "guide": np.zeros_like(ramp)}
    expected = lg.global_smooth(ramp, **options, backend="reference")
    assert_close(lg.global_smooth(ramp, **options, backend=kernels), expected, 1e-4)


def test_a_constant_stays_exactly_so(kernels):
    image, weights = np.full((40, 50), 1234.567, np.float32), noise(40, 50, 1) ** 9
    for each in (None, weights):
        result = lg.global_smooth(image, guide=photo(40, 50), weights=each, backend=kernels)
        np.testing.assert_array_equal(result, image)


@pytest.mark.parametrize("scale", [1e-40, 3e38])
def test_only_the_ratios_of_weights_matter(backend, scale):
    depth, guide = 5000 * noise(30, 40, 1), photo(30, 40)
    weights = np.rint(3 * noise(30, 40, 1, seed=1)) / 3
    expected = lg.global_smooth(depth, guide=guide, weights=weights, backend=backend)
    scaled = weights * np.float32(scale)
    result = lg.global_smooth(depth, guide=guide, weights=scaled, backend=backend)
    np.testing.assert_allclose(result, expected, atol=0.1)


@pytest.mark.cuda
@pytest.mark.parametrize("scale", [2.0**-140, 2.0**125])
def test_so_it_is_with_weights_on_a_gpu_which_the_executor_cannot_rescale(cuda_device, scale):
    depth, weights = noise(30, 40, 1), np.rint(3 * noise(30, 40, 1, seed=1))
    results = [
        lg.global_smooth(depth, weights=resident(each), backend="cuda")
        for each in (weights, weights * np.float32(scale))
    ]
    np.testing.assert_allclose(*results, atol=1e-6)


@pytest.mark.parametrize("band", range(3))
def test_weights_are_checked_and_excuse_their_pixels(route, band):
    image = large("single").copy()
    place, weights = in_band(image, band), np.ones_like(image[..., :1])
    image[place] = np.nan
    with pytest.raises(ValueError, match="image holds NaN"):
        route("global", image, arrays={"weights": weights})
    weights[place] = 0
    assert np.isfinite(route("global", image, arrays={"weights": weights})).all()
    weights[place] = -1
    with pytest.raises(ValueError, match="weights must be finite and not negative"):
        route("global", image, arrays={"weights": weights})


def test_the_holes_of_an_image_that_guides_itself_may_hold_anything(backend):
    image, known = photo(30, 40), noise(30, 40, 1) > 0.2
    expected = lg.global_smooth(image, weights=known, backend="reference")
    for anything in (np.nan, -np.inf, 9):
        spoilt = np.where(known, image, np.float32(anything))
        assert_close(lg.global_smooth(spoilt, weights=known, backend=backend), expected, LINKS)


def test_an_image_without_weight_keeps_its_values(backend):
    batch, weights = np.stack([photo(9, 20)] * 2), np.zeros((2, 9, 20), np.float32)
    weights[1, 8, 19] = 1e-40
    result = lg.global_smooth(batch, weights=weights, backend=backend)
    np.testing.assert_array_equal(result[0], batch[0])
    np.testing.assert_allclose(result[1], np.broadcast_to(batch[1, 8, 19], (9, 20, 3)), atol=1e-6)


def test_a_guides_alpha_is_ignored(backend):
    image, guide = noise(20, 30, 1), photo(20, 30)
    result = lg.global_smooth(image, guide=np.dstack([guide, image]), backend=backend)
    np.testing.assert_array_equal(result, lg.global_smooth(image, guide=guide, backend=backend))


@pytest.mark.parametrize("name", ["global", "global-joint", "fill"])
def test_threads_and_chunks_change_no_bit(name):
    results = []
    for way in ("one thread", "threads", "dask"):
        with Route(way) as route:
            results.append(route(name, large("single")))
    np.testing.assert_array_equal(results[1:], results[:-1])


def test_a_batch_in_several_parts_equals_its_images():
    batch = np.stack([noise(500, 700, 1, seed=seed) for seed in range(3)])
    np.testing.assert_array_equal(lg.global_smooth(batch), [*map(lg.global_smooth, batch)])
    batch[0, 0, 0] = np.nan
    with pytest.raises(ValueError, match="holds NaN"):
        lg.global_smooth(batch)


def test_too_large_an_image_is_refused():
    image = np.broadcast_to(np.uint8(0), (40_000, 40_000))
    with pytest.raises(ValueError, match=r"would need \d+ GiB of working memory"):
        lg.global_smooth(image)
