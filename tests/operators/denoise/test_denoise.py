"""What the table's rows leave out: volumes, the arguments, and data of any scale."""

from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumagrid as lg
from bench.images import photo
from bench.timing import peak_bytes
from tests.closeness import assert_close
from tests.processes import run
from tests.table import SUMS


def noisy(clean, deviation=0.04, seed=0):
    return np.random.default_rng(seed).normal(clean, deviation).astype(np.float32)


def drifting(depth, height, width, channels=1):
    """A volume whose picture moves a little from slice to slice."""
    picture = photo(height + depth, width, channels)
    return np.stack([picture[z // 2 :][:height] for z in range(depth)])


def error(result, clean):
    return np.sqrt(np.mean((result - clean) ** 2))


@pytest.mark.parametrize(("depth", "channels"), [(1, 1), (2, 3), (3, 2), (5, 4), (27, 1)])
def test_volumes_agree_with_the_reference(kernels, depth, channels):
    clean = drifting(depth, 17, 35, channels)
    volumes = np.stack([noisy(clean), noisy(clean[::-1], 0.1)])[: 1 if depth > 20 else 2]
    expected = lg.denoise(volumes, volume=True, backend="reference")
    assert error(expected[0], clean) < 0.95 * error(volumes[0], clean)
    assert_close(lg.denoise(volumes, volume=True, backend=kernels), expected, SUMS)


@pytest.mark.cuda
def test_a_gpu_works_through_a_volume_in_parts(cuda_device, monkeypatch):
    volumes = noisy(drifting(10, 16, 16)).reshape(2, 5, 16, 16, 1)
    monkeypatch.setattr("kernels_cuda.runtime.plans.BATCH_BYTES", 1)
    expected = lg.denoise(volumes, volume=True)
    assert_close(lg.denoise(volumes, volume=True, backend="cuda"), expected, SUMS)


@pytest.mark.cuda
def test_an_array_on_a_gpu_gives_the_same_samples(cuda_device):
    from tests.cuda.fixtures import resident

    volume = noisy(drifting(23, 33, 300, 3)).transpose(3, 0, 1, 2).copy()
    options = {"volume": True, "channel_axis": 0}
    assert lg.estimate_noise(resident(volume), **options) == lg.estimate_noise(volume, **options)


def test_a_volume_gains_from_its_depth():
    clean = drifting(16, 96, 96)[..., 0]
    volume = noisy(clean)
    planes = lg.denoise(volume, channel_axis=None)
    assert error(lg.denoise(volume, volume=True), clean) < 0.85 * error(planes, clean)


def test_memory_does_not_grow_with_the_depth():
    def peak(depth):
        volume = noisy(drifting(depth, 64, 64))
        out = lg.denoise(volume, volume=True)
        return peak_bytes(lambda: lg.denoise(volume, volume=True, out=out))

    assert peak(400) < peak(100) + 2**16


def test_how_rows_and_columns_are_shared_out_changes_nothing(monkeypatch):
    from kernels_cpu.runtime import plans, tiles

    image = noisy(photo(400, 420, 1))
    expected = lg.denoise(image)
    monkeypatch.setattr(tiles, "_LARGEST_SHARE", 1)
    monkeypatch.setattr(plans, "_arrange", plans._arrange.__wrapped__)
    assert_array_equal(lg.denoise(image), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_strength_0_changes_nothing_and_alpha_never_changes(backend, dtype):
    image = np.random.default_rng(0).normal(100, 9, (20, 33, 4)).astype(dtype)
    assert_array_equal(lg.denoise(image, 0, backend=backend), image)
    assert_array_equal(lg.denoise(image, backend=backend)[..., 3], image[..., 3])


def test_more_strength_removes_more():
    image = noisy(photo(64, 64))
    removed = [error(lg.denoise(image, each), image) for each in (0.2, 0.5, 1, 2, 100)]
    assert removed == sorted(set(removed))


def test_noise_stands_in_for_the_estimate():
    images = np.stack([noisy(photo(64, 64), each) for each in (0.02, 0.1)])
    levels = lg.estimate_noise(images)
    assert_array_equal(lg.denoise(images, noise=levels), lg.denoise(images))
    assert_array_equal(lg.denoise(images, noise=2 * levels), lg.denoise(images, 2))
    assert_array_equal(lg.denoise(images, noise=levels[1])[1], lg.denoise(images[1]))


def test_given_noise_counts_as_white_where_none_can_be_measured(backend):
    image = noisy(np.zeros((12, 90)), 1)
    assert_array_equal(lg.denoise(image, backend=backend), image)
    assert lg.denoise(image, noise=1, backend=backend).std() < 0.2


@pytest.mark.parametrize(("gain", "offset"), [(4095, 0), (2000, -1000), (1e-20, 0), (1e25, 0)])
def test_no_range_is_needed(kernels, gain, offset):
    image = noisy(photo(48, 48))
    result = lg.denoise(image * np.float32(gain) + offset, backend=kernels)
    assert_allclose((result - offset) / gain, lg.denoise(image), atol=1e-4)


@pytest.mark.parametrize("wild", [np.nan, -3.4e38])
def test_a_wild_value_spoils_no_neighbour(backend, wild):
    image = noisy(np.zeros((48, 96)), 1)
    image[:, :20] = wild
    result = lg.denoise(image, backend=backend, check_values=False)
    assert np.abs(result[:, 20:]).max() <= np.abs(image[:, 20:]).max()
    assert result[:, 40:].std() < 0.2


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ((9, 9), {"strength": -1}, "strength must be a number from 0 to 100"),
        ((9, 9), {"noise": np.nan}, "noise must be a number from 0"),
        ((2, 9, 9, 3), {"noise": [1, -1]}, "noise must be a number from 0"),
        ((9, 9, 3), {"noise": [1, 2, 3]}, "one number for all, or one for each"),
        ((9, 9), {"volume": True}, "leave out volume=True"),
        ((9, 9, 5), {"channel_axis": -1}, "channel_axis=None"),
    ],
)
def test_mistakes_are_named(shape, options, words):
    with pytest.raises(ValueError, match=words):
        lg.denoise(np.zeros(shape), **options)


@pytest.mark.parametrize("chunks", [(1, 1, 40, 300), (2, (2, 17, 10), -1, 90)])
def test_the_tiles_of_a_dask_volume_share_one_estimate(chunks):
    da = pytest.importorskip("dask.array")
    volume = noisy(drifting(29, 40, 300)[..., 0], np.linspace(0.01, 0.1, 300))
    volumes = np.stack([volume, 3 * volume])
    lazy, options = da.from_array(volumes, chunks), {"volume": True, "channel_axis": None}
    result = lg.denoise(lazy, **options)
    assert result.chunks == lazy.chunks
    assert_array_equal(result.compute(), lg.denoise(volumes, **options))
    assert_array_equal(lg.estimate_noise(lazy, **options), lg.estimate_noise(volumes, **options))


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("dask"), reason="needs Dask")
def test_samples_are_taken_under_query_planning():
    code = """
        import dask.array as da, numpy as np, lumagrid as lg
        volume = np.random.default_rng(0).normal(size=(40, 16, 300))
        lazy = da.from_array(volume, (13, 16, 100))
        result = lg.denoise(lazy, noise=lg.estimate_noise(lazy, volume=True), volume=True).compute()
        print(np.array_equal(result, lg.denoise(volume, volume=True)))
    """
    assert run(code, DASK_ARRAY__QUERY_PLANNING=True).split()[-1] == "True"


def test_a_lazy_labelled_volume():
    xarray, _ = pytest.importorskip("xarray"), pytest.importorskip("dask.array")
    volume = noisy(drifting(6, 32, 32)[..., 0])
    scan = xarray.DataArray(volume, dims=("z", "y", "x"), name="scan").chunk(z=2)
    result, expected = lg.denoise(scan, volume=True), lg.denoise(volume, volume=True)
    assert (result.name, result.dims, result.chunks) == (scan.name, scan.dims, scan.chunks)
    assert_array_equal(result, expected)
    assert_array_equal(lg.denoise(scan, volume=True, out=np.empty_like(volume)), expected)
