"""On the CPU, memory and work follow the job, however thin the image or large the radius."""

import math
import re
from functools import partial

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise, photo
from bench.timing import peak_bytes
from kernels_cpu.operators import bgu_fit
from kernels_cpu.operators.laplacian import parts as laplacian_parts
from kernels_cpu.runtime import plans
from tests.closeness import assert_close

MEGABYTE = 2**20


def scratch_bytes(function, image, *arguments, **options):
    out = function(image, *arguments, **options)
    return peak_bytes(lambda: function(image, *arguments, **options, out=out))


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    """Each thread has its own scratch memory, so the limits below are for a known number."""
    monkeypatch.setattr(plans, "thread_count", lambda: 2)
    monkeypatch.setattr(plans, "_COUNT_IS_FIXED", True)


@pytest.mark.parametrize("size", [(10**6, 1), (1, 10**6), (200_000, 9), (9, 200_000)])
def test_the_laplacian_of_a_thin_image_needs_little_memory(size):
    assert scratch_bytes(lg.local_laplacian, np.zeros(size, np.float32)) < 24 * MEGABYTE


@pytest.mark.parametrize("size", [(5000, 1), (3, 5000), (5000, 9), (300, 7)])
def test_a_thin_image_gives_the_same_result_in_pieces(size, monkeypatch):
    image = noise(*size, 3, "float32")
    whole = lg.local_laplacian(image, pyramid_levels=5)
    assert_close(whole, lg.local_laplacian(image, pyramid_levels=5, backend="reference"), 2e-5)
    monkeypatch.setattr(laplacian_parts, "_SHORTEST_PIECE", 1)
    laplacian_parts.cut_into_parts.cache_clear()
    try:
        assert len(laplacian_parts.cut_into_parts((1, *size), 5, 8)) == -(-max(size) // 1024)
        np.testing.assert_array_equal(lg.local_laplacian(image, pyramid_levels=5), whole)
    finally:
        laplacian_parts.cut_into_parts.cache_clear()


def test_the_laplacians_refusal_counts_margins_and_padding(monkeypatch):
    """The pixels alone would need 3 GiB. Given the room, it does ask for what it said."""
    image = np.broadcast_to(np.float32(0), (1, 35_000_000))
    out = np.empty(image.shape, np.float32)
    options = {"intensity_levels": 256, "pyramid_levels": 20, "out": out}
    with pytest.raises(ValueError, match=r"\d+ GiB.*intensity_levels") as refusal:
        lg.local_laplacian(image, **options)

    def allocate(size):
        raise MemoryError(size)

    monkeypatch.setattr("refimpl.backend.MAX_WORKING_BYTES", math.inf)
    monkeypatch.setattr(plans, "allocate", allocate)
    with pytest.raises(MemoryError) as asked:
        lg.local_laplacian(image, **options)
    stated = int(re.search(r"(\d+) GiB", str(refusal.value))[1])
    assert stated == pytest.approx(asked.value.args[0] / 2**30, abs=1)


@pytest.mark.parametrize("intensities", [9, 24, 40])
def test_the_laplacian_makes_every_plane_that_it_selects(intensities, monkeypatch):
    """It skips the intensities that a block does not span. Here those planes hold NaN."""
    monkeypatch.setattr(plans, "allocate", lambda size: np.full(size + 64, 0xFF, np.uint8))
    steps = np.arange(intensities, dtype=np.float32) / (intensities - 1)
    on_the_levels = np.nextafter(steps, 0).repeat(40)[None].repeat(30, axis=0)
    for image in (photo(200, 700, 3, "float32"), on_the_levels, on_the_levels.T):
        results = [
            lg.local_laplacian(image, intensity_levels=intensities, backend=backend)
            for backend in ("cpu", "reference")
        ]
        assert_close(*results, 2e-5)


@pytest.mark.parametrize("size", [(10_000, 1), (1, 10_000), (300, 300)])
@pytest.mark.parametrize("mode", ["nearest", "reflect", "mirror"])
def test_a_huge_window_needs_memory_in_proportion_to_the_image(size, mode):
    image = np.zeros(size, np.float32)
    assert scratch_bytes(lg.box_blur, image, 65535, mode=mode) < 4 * MEGABYTE


def exact_blur(image, size, mode):
    """By counting how often each row and column is in each window."""
    padding = {"nearest": "edge", "reflect": "symmetric", "mirror": "reflect"}[mode]
    counts = []
    for extent in image.shape[:2]:
        sources = np.pad(np.arange(extent), size // 2, padding)
        counts.append([np.bincount(sources[i : i + size], minlength=extent) for i in range(extent)])
    sums = np.einsum("iy,yxc,jx->ijc", counts[0], image.astype(float), counts[1], optimize=True)
    return sums / size**2


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("mode", ["nearest", "reflect", "mirror"])
def test_windows_far_larger_than_the_image_give_the_exact_mean(dtype, mode):
    for shape in [(1, 1, 1), (1, 9, 3), (2, 2, 1), (40, 1, 3), (13, 37, 3)]:
        image = noise(*shape, dtype)
        for size in (5, 27, 127, 129, 181, 183, 2901, 65535):
            result, exact = lg.box_blur(image, size, mode=mode), exact_blur(image, size, mode)
            if dtype == "float32":
                np.testing.assert_allclose(result, exact, rtol=0, atol=4e-6)
            else:
                np.testing.assert_array_equal(result, np.rint(exact))


@pytest.mark.parametrize(
    ("dtype", "channels", "sizes"),
    [
        ("uint8", 3, (1, 5, 127)),
        ("uint8", 1, (129, 601)),
        ("uint16", 4, (7,)),
        ("int16", 2, (181,)),
    ],
)
def test_running_sums_are_exact_across_strips_and_bands(dtype, channels, sizes):
    limits = np.iinfo(dtype)
    image = noise(310, 6400 // channels, channels, dtype)
    image[:200, :700], image[100:, -700:] = limits.max, limits.min
    for size in sizes:
        # A view with its columns reversed goes to the other kernel, which sums in another way.
        expected = lg.box_blur(image[:, ::-1], size, mode="reflect")[:, ::-1]
        np.testing.assert_array_equal(lg.box_blur(image, size, mode="reflect"), expected)


def test_a_huge_window_keeps_infinity_apart_from_nan():
    image = np.zeros((3, 5), np.float32)
    image[1, 2] = np.inf
    for mode in ("nearest", "reflect", "mirror"):
        assert np.isposinf(lg.box_blur(image, 999, mode=mode)).all()


@pytest.mark.parametrize("size", [(8, 8), (3000, 1), (1, 3000)])
@pytest.mark.parametrize("operator", ["bilateral", "fit"])
def test_a_huge_cell_counts_the_copies_of_the_edge_without_reading_them(operator, size):
    """The cells have over 6,000 columns, and the limit leaves no room to hold a row of them."""
    image = noise(*size, 3, "float32")
    call = {
        "bilateral": lambda: lg.bilateral_filter(image, 1024, 0.3),
        "fit": lambda: lg.bgu_fit(image, image, cell_size=1024, intensity_bins=2),
    }[operator]
    call()
    assert peak_bytes(call) < 150_000 + 400 * size[1]


@pytest.mark.parametrize("cell", [3, 17, 40])
def test_copies_of_the_edge_have_their_full_weight(cell):
    for size in [(1, 1), (8, 8), (90, 1), (2, 90)]:
        image = noise(*size, 3, "float32")
        for call in (
            partial(lg.bilateral_filter, image, cell, 0.3),
            partial(lg.bgu_upsample, image, image**2, image, cell_size=cell),
        ):
            assert_close(call(), call(backend="reference"), 2e-5)


def test_the_fit_is_the_same_whether_its_grid_is_streamed_or_whole(monkeypatch):
    source = photo(150, 330, 3, "float32")
    models = []
    for room in (0, 2**30):
        monkeypatch.setattr(bgu_fit, "_WHOLE_GRID_DOUBLES_PER_THREAD", room)
        monkeypatch.setattr(bgu_fit, "_plan", bgu_fit._plan.__wrapped__)
        models.append(lg.bgu_fit(source, source**2).coefficients)
        monkeypatch.undo()
    np.testing.assert_array_equal(*models)
