"""The paths that only the GPU schedules have, each forced and compared with the reference."""

import numpy as np
import pytest

import lumagrid as lg
from bench.images import TYPES, noise, photo
from bench.operators import OPERATORS, SUMS
from tests.closeness import assert_close
from tests.cuda.fixtures import all_kernels, resident

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda_device")]

SCHEDULES = ("inline", "cache", "slide", "slide_vector")


def compare(name, image, layout="interleaved", **options):
    operator = OPERATORS[name]
    expected = operator(image, backend="reference", **options)
    assert_close(operator(image, layout, backend="cuda", **options), expected, operator.tolerance)


def compare_blur(image, schedule, tile=None, mode="nearest", arithmetic="exact"):
    from kernels_cuda.blur import blur_3x3

    expected = lg.box_blur(image, mode=mode, arithmetic=arithmetic, backend="reference")[None]
    out = resident(np.full_like(expected, 77)).array
    blur_3x3(resident(image[None]).array, out, mode, arithmetic, schedule, tile)
    assert_close(out.to_host(), expected, 0 if image.dtype.kind == "u" else SUMS)


@pytest.mark.parametrize("reverse", [False, True], ids=["forwards", "backwards"])
def test_every_kernel(cuda_device, monkeypatch, reverse):
    """Several blocks of each, at odd sizes. This is also the workload for compute-sanitizer."""
    from kernels_cuda._launch import Kernel

    if cuda_device:
        cuda_device.reverse = reverse
    launch, unused = Kernel.launch, set(all_kernels())

    def launch_and_note(kernel, *arguments, **options):
        unused.discard(kernel)
        launch(kernel, *arguments, **options)

    monkeypatch.setattr(Kernel, "launch", launch_and_note)
    for schedule in SCHEDULES:
        compare_blur(noise(37, 204, 3, "uint16"), schedule)
    compare("blur", noise(9, 50), size=1)
    compare("blur-wide", noise(29, 51))
    compare("bilateral", noise(21, 139, 4))
    compare("bilateral", noise(45, 70, 1), sigma_spatial=35, sigma_color=0.04)
    compare("laplacian", noise(259, 267))
    compare("tone-map", noise(19, 43))
    compare("bgu", noise(19, 531), cell_size=16)
    compare("bgu", noise(19, 131), cell_size=1)
    compare("normalize", noise(47, 51, 3, "uint8"))
    assert [kernel.name for kernel in unused] == []


@pytest.mark.parametrize("tile", [None, (1, 1), (64, 4), (7, 3), (256, 1)], ids=str)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_blur_schedules(schedule, tile):
    for mode in ("nearest", "reflect", "mirror", "valid"):
        for channels in (1, 2, 3, 4):
            image = noise(19, 44, channels, "uint16")
            compare_blur(image, schedule, tile, mode)
            compare_blur(image, schedule, tile, mode, "halide")


@pytest.mark.parametrize("dtype", TYPES)
def test_wide_accesses_of_every_type(dtype):
    for width in (4, 8, 12, 516):
        compare("blur", noise(5, width, 3, dtype))
        compare("blur", noise(5, width, 3, dtype), "planar", mode="valid")
    for result in ("float16", "float32", "float64"):
        for channels in (3, 4):
            compare("normalize", noise(32, 64, 3, dtype), dtype=result, channels=channels)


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
    monkeypatch.setattr("kernels_cuda._launch.MAX_BLOCKS_YZ", 2)
    dtype = OPERATORS[name].types[0]
    images = np.array([noise(35, 20, 3, dtype, seed) for seed in range(3)])
    compare(name, images)
    monkeypatch.setattr("kernels_cuda._arrays.BATCH_BYTES", 1)
    compare(name, images)
