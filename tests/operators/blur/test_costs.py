"""On the CPU, memory and work follow the job, however thin the image or large the settings."""

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise
from tests.memory import MEGABYTE, scratch_bytes

pytestmark = pytest.mark.usefixtures("two_threads")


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
