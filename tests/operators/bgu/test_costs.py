"""On the CPU, memory and work follow the job, however thin the image or large the settings."""

from functools import partial

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise, photo
from bench.timing import peak_bytes
from kernels_cpu.operators import bgu_fit
from tests.closeness import assert_close

pytestmark = pytest.mark.usefixtures("two_threads")


def test_the_fit_is_the_same_whether_its_grid_is_streamed_or_whole(monkeypatch):
    source = photo(150, 330, 3, "float32")
    models = []
    for room in (0, 2**30):
        monkeypatch.setattr(bgu_fit, "_WHOLE_GRID_DOUBLES_PER_THREAD", room)
        monkeypatch.setattr(bgu_fit, "_plan", bgu_fit._plan.__wrapped__)
        models.append(lg.bgu_fit(source, source**2).coefficients)
        monkeypatch.undo()
    np.testing.assert_array_equal(*models)


@pytest.mark.parametrize("size", [(8, 8), (3000, 1), (1, 3000)])
def test_a_huge_cell_counts_the_copies_of_the_edge_without_reading_them(size):
    """The cells have over 6,000 columns, and the limit leaves no room to hold a row of them."""
    image = noise(*size, 3, "float32")
    call = partial(lg.bgu_fit, image, image, cell_size=1024, intensity_bins=2)
    call()
    assert peak_bytes(call) < 150_000 + 400 * size[1]


@pytest.mark.parametrize("cell", [3, 17, 40])
def test_copies_of_the_edge_have_their_full_weight(cell):
    for size in [(1, 1), (8, 8), (90, 1), (2, 90)]:
        image = noise(*size, 3, "float32")
        call = partial(lg.bgu_upsample, image, image**2, image, cell_size=cell)
        assert_close(call(), call(backend="reference"), 2e-5)
