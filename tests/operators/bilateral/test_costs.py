"""On the CPU, memory and work follow the job, however thin the image or large the settings."""

from functools import partial

import pytest

import lumagrid as lg
from bench.images import noise
from bench.timing import peak_bytes
from tests.closeness import assert_close

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.mark.parametrize("size", [(8, 8), (3000, 1), (1, 3000)])
def test_a_huge_cell_counts_the_copies_of_the_edge_without_reading_them(size):
    """The cells have over 6,000 columns, and the limit leaves no room to hold a row of them."""
    image = noise(*size, 3, "float32")
    call = partial(lg.bilateral_filter, image, 1024, 0.3)
    call()
    assert peak_bytes(call) < 150_000 + 400 * size[1]


@pytest.mark.parametrize("cell", [3, 17, 40])
def test_copies_of_the_edge_have_their_full_weight(cell):
    for size in [(1, 1), (8, 8), (90, 1), (2, 90)]:
        image = noise(*size, 3, "float32")
        call = partial(lg.bilateral_filter, image, cell, 0.3)
        assert_close(call(), call(backend="reference"), 2e-5)
