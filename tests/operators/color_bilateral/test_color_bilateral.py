"""What `color_bilateral` promises, beyond agreeing with its reference."""

import math
from functools import partial
from itertools import product

import numpy as np
import pytest

import lumagrid as lg
from bench import color
from bench.images import noise, photo
from bench.timing import peak_bytes
from tests.closeness import assert_close
from tests.table import WEIGHTS

EXACT, BINS = {"sigma_spatial": 1.3}, {"sigma_spatial": 4.5}
both_forms = pytest.mark.parametrize("form", [EXACT, BINS], ids=["exact", "bins"])


def holed(image, seed=0):
    """Weights with a third of them 0, and a copy of the image that holds NaN there."""
    rng = np.random.default_rng(seed)
    weights = (rng.random(image.shape[:2]) * (rng.random(image.shape[:2]) > 1 / 3)).astype("f4")
    return np.where(weights[..., None] > 0, image, np.nan), weights


def test_the_reference_is_the_textbook_formula():
    image, guide, weights = noise(7, 9, 2), noise(7, 9, 5, seed=1), noise(7, 9, 1, seed=2)[..., 0]
    options = {"guide": guide, "weights": weights, "radius": 3, "backend": "reference"}
    result = lg.color_bilateral(image, 1.7, 0.2, **options)
    for y, x in np.ndindex(7, 9):
        disc = [(v, u) for v, u in np.ndindex(7, 9) if math.dist((v, u), (y, x)) <= 3]
        shares = [
            math.exp(-(math.dist(at, (y, x)) ** 2) / (2 * 1.7**2))
            * math.exp(-np.mean((guide[at] - guide[y, x]) ** 2) / (2 * 0.2**2))
            * weights[at]
            for at in disc
        ]
        expected = np.average([image[at] for at in disc], axis=0, weights=shares)
        np.testing.assert_allclose(result[y, x], expected, atol=1e-6)


@pytest.mark.parametrize(("sigma", "radius"), [(0.4, 2), (1.5, 5), (3, 9)])
def test_small_sigmas_are_exact_over_three_sigmas(sigma, radius):
    image = noise(25, 31)
    result = lg.color_bilateral(image, sigma)
    np.testing.assert_array_equal(result, lg.color_bilateral(image, sigma, radius=radius))


@pytest.mark.parametrize(("sigma", "least"), [(3.1, 45), (8, 45), (16, 42)])
def test_large_sigmas_come_close_to_the_exact_filter(sigma, least):
    for name, picture in color.photographs().items():
        assert color.closeness(picture[100:260, 200:400], sigma) > least, name


@pytest.mark.parametrize("sigma", [2, 4, 8, 30])
def test_an_edge_of_equal_brightness_survives(sigma):
    """By luma, as the grid sees it, and by the sum of the channels, as the bins do."""
    for grey in (0.299 * 200 + 0.701 * 50, (200 + 50 + 50) / 3):
        clean = np.full((60, 90, 3), grey / 255, np.float32)
        clean[13:47, 21:59] = np.divide((200, 50, 50), 255)
        noisy = clean + np.random.default_rng(0).normal(0, 0.02, clean.shape).astype(np.float32)
        result = lg.color_bilateral(noisy, sigma)
        # The step is about 100 levels. The exact filter, too, leaks a little at the corners.
        assert np.abs(result - clean).max() < 20 / 255
        assert_close(result, lg.color_bilateral(noisy, sigma, radius=3 * sigma), 3 / 255)


def test_the_grid_lets_red_stain_a_grey_of_equal_luma():
    image = np.full((60, 90, 3), 95, np.uint8)
    image[:, :45] = 200, 50, 50
    assert lg.bilateral_filter(image, backend="reference")[30, 46, 0] > 120
    assert lg.color_bilateral(image, 8)[30, 46, 0] == 97  # Red's true weight is a fiftieth.


def test_cells_leave_no_seams_in_a_gentle_ramp():
    ramp = np.tile(np.linspace(0.4, 0.6, 400, dtype=np.float32), (40, 1))
    slopes = np.diff(lg.color_bilateral(ramp, 16)[20, 60:-60]) / (0.2 / 399)
    assert 0.8 < slopes.min() <= slopes.max() < 1.25


@both_forms
@pytest.mark.parametrize("guided", [False, True])
def test_holes_may_hold_anything_and_are_filled(kernels, form, guided):
    clean = photo(33, 47)
    image, weights = holed(clean)
    call = partial(lg.color_bilateral, **form, guide=clean if guided else None, weights=weights)
    result = call(image, backend=kernels)
    assert_close(result, call(image, backend="reference"), WEIGHTS)
    exact = call(image, radius=math.ceil(3 * form["sigma_spatial"]), backend="reference")
    assert np.abs(result - clean).mean() < 1.05 * np.abs(exact - clean).mean() < 0.05
    for junk in (0, -9999, np.inf):
        np.testing.assert_array_equal(call(np.nan_to_num(image, nan=junk), backend=kernels), result)


@both_forms
def test_a_hole_out_of_reach_keeps_its_value(backend, form):
    image, known = np.full((5, 60, 3), np.nan, np.float32), np.zeros((5, 60), bool)
    image[:, 50:], image[:, 0], known[:, 0] = -9999, 0.25, True
    result = lg.color_bilateral(image, **form, weights=known, backend=backend)
    reach = 4 if form is EXACT else 14
    assert_close(result[:, : reach + 1], np.full((5, reach + 1, 3), 0.25, np.float32), 1e-7)
    np.testing.assert_array_equal(result[:, reach + 1 :], image[:, reach + 1 :])


@both_forms
def test_a_hole_unlike_all_its_neighbours_takes_the_least_unlike(backend, form):
    """Both sides' weights are far below the smallest float."""
    guide = np.zeros((9, 21, 3), np.float32)
    guide[:, 10:] = 0.1
    guide[4, 10] = 1
    depth, known = np.where(guide[..., :1] > 0, 70, 2).astype(np.float32), guide[..., 0] < 1
    options = {"sigma_color": 0.01, "guide": guide, "weights": known, "backend": backend}
    result = lg.color_bilateral(np.where(known[..., None], depth, np.nan), **form, **options)
    np.testing.assert_allclose(result, depth, rtol=1e-6)


@both_forms
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_only_the_ratios_of_weights_matter(kernels, form, scale):
    image, weights = holed(photo(20, 30))
    call = partial(lg.color_bilateral, image, **form, backend=kernels)
    assert_close(call(weights=weights * np.float32(scale)), call(weights=weights), WEIGHTS)


@both_forms
def test_with_a_guide_the_image_needs_no_range(form):
    guide, depth = photo(30, 40, dtype="uint8"), noise(30, 40, 1)[..., 0]
    metres = lg.color_bilateral(80 * depth - 5, **form, guide=guide)
    np.testing.assert_allclose(
        metres, 80 * lg.color_bilateral(depth, **form, guide=guide) - 5, 1e-5
    )
    with pytest.raises(ValueError, match="value_range"):
        lg.color_bilateral(80 * depth - 5, **form)


@both_forms
@pytest.mark.parametrize(("channels", "colours"), [(9, 0), (6, 7)])
def test_any_number_of_channels(kernels, form, channels, colours):
    image, weights = holed(noise(19, 37, channels))
    guide = noise(19, 37, colours, seed=1) if colours else None
    options = {"sigma_color": 0.2, "guide": guide, "weights": weights, "channel_axis": -1}
    call = partial(lg.color_bilateral, image, **form, **options)
    assert_close(call(backend=kernels), call(backend="reference"), WEIGHTS)


@pytest.mark.parametrize("channels", [2, 4])
def test_no_channel_is_alpha(channels):
    image = np.full((9, 20, channels), 100, np.uint8)
    image[:, 10:, -1] = 255
    np.testing.assert_array_equal(lg.color_bilateral(image, sigma_color=0.05), image)


@pytest.mark.parametrize(
    "options",
    [
        {"radius": 0},
        {"sigma_spatial": 0.01},
        {"sigma_spatial": 20, "radius": 256},
        {"sigma_spatial": 3.01},
        {"sigma_spatial": 17, "sigma_color": 0.02},
        {"sigma_spatial": 1024, "sigma_color": 1},
    ],
    ids=str,
)
def test_the_ends_of_each_parameter(kernels, options):
    call = partial(lg.color_bilateral, photo(21, 83), **options)
    assert_close(call(backend=kernels), call(backend="reference"), WEIGHTS)


@pytest.mark.parametrize("guided", [False, True])
@pytest.mark.parametrize("radius", [1, 4, 5, 12])
def test_weights_that_pairs_share_hold_across_strips_and_bands(radius, guided):
    """Weights of 1 change nothing, but lead to the loop that weighs every neighbour anew."""
    image = photo(130, 1100)
    call = partial(
        lg.color_bilateral, image, 4, radius=radius, guide=image[::-1] if guided else None
    )
    assert_close(call(), call(weights=np.ones(image.shape[:2], bool)), WEIGHTS)


@pytest.mark.parametrize("value", [1e37, np.finfo(np.float32).min])
@pytest.mark.parametrize("radius", [2, 12, 13])
def test_with_a_guide_huge_values_do_not_overflow(kernels, radius, value):
    image = np.full((30, 40), value, np.float32)
    result = lg.color_bilateral(image, 50, 1, guide=photo(30, 40), radius=radius, backend=kernels)
    np.testing.assert_allclose(result, image, rtol=WEIGHTS)


def test_sums_over_a_huge_cell_do_not_drift(kernels):
    image = 0.7 + 0.01 * noise(260, 260)
    call = partial(lg.color_bilateral, image, 300)
    assert_close(call(backend=kernels), call(backend="reference"), 1e-6)


@pytest.mark.cuda
def test_cuda_works_through_slabs_of_cells(cuda_device, monkeypatch):
    monkeypatch.setattr("kernels_cuda.operators.color_bilateral._SMALLEST_SLAB_BYTES", 0)
    call = partial(lg.color_bilateral, noise(101, 23), 4.25)
    assert_close(call(backend="cuda"), call(backend="reference"), WEIGHTS)
    with pytest.raises(lg.BackendUnavailableError, match="at most 100 channels"):
        lg.color_bilateral(noise(2, 2, 101), channel_axis=-1, backend="cuda")


@both_forms
def test_bad_values_are_found_beside_holes(route, form):
    image, weights = holed(photo(70, 90))
    call = partial(lg.color_bilateral, **form, weights=weights, backend=route.backend)
    for place, (value, words) in product([(0, 0), (69, 89)], [(np.nan, "NaN"), (9, "to 9, far")]):
        spoilt, weights[place] = image.copy(), 1
        spoilt[0, 0] = spoilt[69, 89] = 0
        spoilt[place] = value
        with pytest.raises(ValueError, match=f"image holds .*{words}"):
            np.asarray(call(route.wrap(spoilt)))
    weights[69, 89] = -1
    with pytest.raises(ValueError, match="weights must be finite and not negative"):
        np.asarray(call(route.wrap(np.nan_to_num(image))))


@both_forms
def test_unchecked_wild_values_are_let_through(kernels, form):
    wild = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1, 0, -1e-45])
    image = photo(80, 47)
    image[:20] = np.random.default_rng(0).choice(wild, (20, 47, 3))
    result = lg.color_bilateral(image, **form, check_values=False, backend=kernels)
    assert np.isfinite(result[40:]).all()


def test_opencvs_units_get_a_warning():
    with pytest.warns(UserWarning, match="fraction of the range") as caught:
        lg.color_bilateral(photo(8, 8), sigma_color=75)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((1080, 1920), {"sigma_spatial": 1.5, "radius": 2}),
        ((1080, 1920), {"sigma_spatial": 4}),
        ((1, 500_000), {"sigma_spatial": 1024}),
        ((500_000, 1), {"sigma_spatial": 1024}),
        ((1, 500_000), {"sigma_spatial": 100, "radius": 256}),
    ],
    ids=str,
)
def test_scratch_memory_follows_the_image(size, options):
    image = noise(*size, 3, "uint8")
    call = partial(lg.color_bilateral, image, **options, out=np.empty_like(image))
    call()
    assert peak_bytes(call) < (4 if min(size) > 1 else 100) * math.prod(size)
