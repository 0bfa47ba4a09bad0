"""On the CPU, memory and work follow the job, however thin the image or large the settings."""

import math
import re

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise, photo
from kernels_cpu.operators.laplacian import parts as laplacian_parts
from kernels_cpu.runtime import plans
from tests.closeness import assert_close
from tests.memory import MEGABYTE, scratch_bytes

pytestmark = pytest.mark.usefixtures("two_threads")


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
