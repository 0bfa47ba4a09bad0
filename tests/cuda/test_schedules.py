"""The paths that only the GPU schedules have, each forced and compared with the reference."""

import numpy as np
import pytest

import lumagrid as lg
from bench.images import TYPES, noise, photo
from bench.operators import OPERATORS, SUMS
from kernels_cuda import runtime
from tests.closeness import assert_close
from tests.cuda import workloads
from tests.cuda.fixtures import all_kernels
from tests.cuda.workloads import SCHEDULES, compare, compare_blur

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda_device")]


@pytest.mark.parametrize("reverse", [False, True], ids=["forwards", "backwards"])
def test_every_kernel(cuda_device, monkeypatch, reverse):
    """This is also the workload for compute-sanitizer."""
    monkeypatch.setattr("kernels_cuda.runtime.PACK_SCRATCH", False)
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
    monkeypatch.setattr("kernels_cuda.runtime.MAX_BLOCKS_YZ", 2)
    dtype = OPERATORS[name].types[0]
    images = np.array([noise(35, 20, 3, dtype, seed) for seed in range(3)])
    compare(name, images)
    monkeypatch.setattr("kernels_cuda.runtime.BATCH_BYTES", 1)
    runtime.forget_plans()
    compare(name, images)
