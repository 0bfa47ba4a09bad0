"""The paths that only the GPU schedules have, each forced and compared with the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lumagrid as lg
from bench.images import TYPES, noise, photo
from kernels_cuda.device import copying
from kernels_cuda.operators import laplacian
from kernels_cuda.operators.tonemap import meter as tonemap_meter
from kernels_cuda.runtime import plans
from refimpl import tonemap
from refimpl.backend import Pixels
from refimpl.laplacian import remapping_table
from tests.closeness import assert_close
from tests.cuda import workloads
from tests.cuda.fixtures import all_kernels, resident
from tests.cuda.workloads import SCHEDULES, compare, compare_blur
from tests.table import OPERATORS, SUMS

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda_device")]


@pytest.mark.parametrize("reverse", [False, True], ids=["forwards", "backwards"])
def test_every_kernel(cuda_device, monkeypatch, reverse):
    """This is also the workload for compute-sanitizer."""
    monkeypatch.setattr("kernels_cuda.runtime.plans.PACK_SCRATCH", False)
    if cuda_device:
        cuda_device.reverse = reverse
    launched = {kernel for kernel, _ in workloads.run_all()}
    assert [kernel.name for kernel in all_kernels() if kernel not in launched] == []


@pytest.mark.parametrize("tile", [None, (1, 1), (64, 4), (7, 3), (256, 1)], ids=str)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_blur_schedules(schedule, tile):
    for mode in ("nearest", "reflect", "mirror", "valid"):
        for channels in (1, 2, 3, 4):
            compare_blur(noise(19, 48, channels, "uint16"), schedule, tile, mode)
        compare_blur(noise(19, 48, 1, "uint16"), schedule, tile, mode, "halide")


@pytest.mark.parametrize("dtype", TYPES)
def test_wide_accesses_of_every_type(dtype):
    for width in (8, 16, 520):
        compare("blur", noise(5, width, 3, dtype))
        compare("blur", noise(5, width, 3, dtype), "planar", mode="valid")
    compare("normalize", noise(32, 64, 3, dtype), dtype="float16", channels=3)
    compare("normalize", noise(32, 64, 3, dtype), "planar", dtype="float32")
    for channels in (1, 4):
        compare("bgu", noise(9, 20, channels, dtype))


@pytest.mark.parametrize("levels", [8, 27])
def test_like_pixels_find_their_remapping_in_few_cache_lines(levels):
    """For 32 neighbouring rows of the table, the first pass reads 1024 bytes and the last 256."""
    plan, remapping = plans.Plan(), remapping_table(1, 1, levels).astype(np.float32)
    table = laplacian.upload_table(plan, remapping)
    (uploaded,) = plan.tables.values()
    stacks, pairs = np.split(uploaded, table.stacks.shape)
    assert np.array_equal(stacks[8 * 300 : 8 * 332], remapping[300:332, :8].ravel())
    assert np.array_equal(pairs[2 * 300 : 2 * 332], remapping[300:332, 1:3].ravel())


def test_a_tile_of_too_many_threads_is_refused():
    with pytest.raises(ValueError, match="1 to 256 threads"):
        compare_blur(noise(3, 3), "cache", (32, 9))


@pytest.mark.parametrize("size", [5, 15, 301])
def test_wide_blur_rounds_integers_exactly(size):
    image = noise(40, 50, 1, "uint16") | 0xF000
    expected = lg.box_blur(image, size, backend="reference")
    assert np.array_equal(lg.box_blur(image, size, backend="cuda"), expected)


@pytest.mark.parametrize("size", [3, 5])
def test_blur_keeps_huge_values_and_infinity(size):
    image = np.full((20, 24), 3e38, np.float32)
    image[9, 9] = np.inf
    expected = lg.box_blur(image, size, backend="reference")
    np.testing.assert_allclose(lg.box_blur(image, size, backend="cuda"), expected, rtol=1e-6)


def test_pixels_on_the_border_between_bins():
    """A fused multiply-add would put some of these in the other bin."""
    colours = 0.4 + 0.2 * noise(40, 40, 3, "float64")
    border = np.random.default_rng(1).choice([0.35, 0.45, 0.55], (40, 40, 1))
    luma = colours @ np.array([[0.299], [0.587], [0.114]])
    compare("bilateral", (colours * border / luma).astype(np.float32))


def test_sums_over_large_cells_stay_accurate():
    flat = np.full((9, 9), 0.7, np.float32)
    assert_close(lg.bilateral_filter(flat, 400, backend="cuda"), flat, SUMS)


def test_a_large_top_level():
    compare("laplacian", photo(140, 150), pyramid_levels=2)


@pytest.mark.parametrize("name", OPERATORS)
def test_grids_and_batches_that_are_cut_into_parts(monkeypatch, name):
    monkeypatch.setattr("kernels_cuda.runtime.plans.MAX_BLOCKS_YZ", 2)
    dtype = OPERATORS[name].types[0]
    images = np.array([noise(35, 20, 3, dtype, seed) for seed in range(3)])
    compare(name, images)
    monkeypatch.setattr("kernels_cuda.runtime.plans.BATCH_BYTES", 1)
    plans.forget_plans()
    compare(name, images)


@given(data=st.data())
def test_any_wide_blur(data):
    """Windows from shorter than a run to many times the image, with every size of team."""
    height, width = (data.draw(st.sampled_from([1, 2, 3, 7, 20, 45, 300])) for _ in range(2))
    size = 2 * data.draw(st.sampled_from([2, 3, 4, 7, 8, 30, 70, 330])) + 1
    fits = size <= min(height, width)
    mode = data.draw(st.sampled_from(["nearest", "reflect", "mirror", "valid"][: 3 + fits]))
    image = noise(
        height, width, 1 + (height < 300), data.draw(st.sampled_from(["int16", "float32"]))
    )
    expected = lg.box_blur(image, size, mode=mode, backend="reference")
    result = lg.box_blur(image, size, mode=mode, backend="cuda")
    assert_close(result, expected, SUMS if image.dtype.kind == "f" else 0)


@pytest.mark.parametrize("cell", [1, 3, 8, 9, 11, 12, 13, 21, 40])
@pytest.mark.parametrize(("channels", "sigma"), [(1, 0.1), (1, 0.04), (3, 0.1), (1, 0.015)])
def test_bilateral_tiles_meet_their_nodes(cell, channels, sigma):
    """Several tiles each way: tall ones, short ones, and those of a grid too deep to stage."""
    compare("bilateral", photo(190, 540, channels), sigma_spatial=cell, sigma_color=sigma)


@pytest.mark.parametrize("levels", [2, 8, 9, 17, 40])
@pytest.mark.parametrize("height", [129, 130, 131, 132])
def test_the_laplacian_stores_every_plane_that_is_read(levels, height):
    """Flat areas span few planes, steps skip some, and the stand-in fills the rest with NaN."""
    rng = np.random.default_rng(height)
    greys = rng.integers(0, levels, (height // 22 + 1, 5, 1)) / (levels - 1)
    greys += rng.choice([-1e-7, 0, 1e-7, 0.01], greys.shape)
    image = greys.repeat(22, 0).repeat(75, 1)[:height, : 243 + height].astype(np.float32)
    image[-1] = image[-1, ::-1]
    compare("laplacian", image, intensity_levels=levels, pyramid_levels=4)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("layout", ["interleaved", "planar"])
@pytest.mark.parametrize("name", ["bilateral-joint", "laplacian", "tone-map"])
def test_runs_of_pixels_with_alpha(name, layout, dtype):
    compare(name, photo(21, 76, 4, dtype), layout)


@pytest.mark.parametrize(
    "image",
    [
        workloads.noisy_night(256, 256),
        np.exp2(40 * noise(130, 127, 1) - 20),
        np.exp2(8 * photo(256, 256)) * (noise(256, 256, 1) > 0.3)
        + 99 * (noise(256, 256, 1) > 0.99),
        np.zeros((5, 4, 1), np.float32),
    ],
    ids=["noise", "forty-stops", "holes-and-lamps", "black"],
)
def test_percentiles_are_the_references(image):
    def planner(plan, _, samples, out):
        copying.copy(plan, out, tonemap_meter.log_percentiles(plan, Pixels(samples)))

    samples, out = resident(image[None]).array, resident(np.ones((1, 3), np.float32)).array
    plans.run_on_arrays(out.stream, planner, None, samples, out)
    expected = tonemap._levels(tonemap._logs(image[None]))
    np.testing.assert_allclose(out.to_host(), expected, rtol=0, atol=2**-16)
