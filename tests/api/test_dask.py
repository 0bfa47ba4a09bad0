"""A Dask array gives the whole image's result, however it is chunked and wherever it runs."""

import os
import weakref
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise, photo
from bench.timing import peak_bytes
from kernels_cpu.runtime import plans
from tests.closeness import assert_close
from tests.processes import run
from tests.table import OPERATORS

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

NAMES = [
    "blur",
    "blur-halide",
    "blur-wide",
    "bilateral",
    "bilateral-joint",
    "color-joint",
    "color-bins",
    "guided-joint",
    "denoise",
    "laplacian-paris",
    "upsample",
    "upsample-holes",
    "bgu",
    "normalize",
]
CHUNKS = {
    "uneven": ((5, 140, 1, 155), (200, 3, 130), (1, 2)),
    "below the halo": (23, 111, 3),
    "whole": -1,
}


def scene(height=301, width=333, dtype="float32"):
    """A ramp with a bright patch, over a photograph."""
    ramp = np.linspace(0, 0.4, width, dtype=np.float32)[:, None]
    image = 0.4 * photo(height, width) + ramp
    image[120:150, 110:210] = 1
    return image if dtype == "float32" else (image * 65535).astype(dtype)


def check(name, image, chunks, layout="interleaved", **options):
    operator = OPERATORS[name]
    call = operator.bind(image, layout, **options)
    expected = call()
    if call.args:
        lazy = call.func(da.from_array(call.args[0], chunks), **call.keywords)
    else:
        leader = "image" if "image" in call.keywords else "guide"
        lazy = call(**{leader: da.from_array(call.keywords[leader], chunks)})
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_close(lazy.compute(), expected, min(operator.tolerance, 1e-6))


@pytest.fixture(scope="module")
def cluster():
    if os.name == "nt" and "WINEPREFIX" in os.environ:
        pytest.skip("Dask's scheduler never finishes setting its clock under Wine")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(processes=True, **options) as workers:
        yield workers


@pytest.fixture(params=["threads", pytest.param("processes", marks=pytest.mark.slow)])
def scheduler(request):
    if request.param == "threads":
        yield None
    else:
        with distributed.Client(request.getfixturevalue("cluster")) as client:
            yield client


@pytest.mark.parametrize("name", NAMES)
def test_any_chunks(scheduler, name):
    for chunks in CHUNKS.values():
        check(name, scene(dtype=OPERATORS[name].types[-2:][0]), chunks)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["laplacian", "tone-map"])
def test_eight_pyramid_levels(scheduler, name):
    check(name, scene(2001, 3500)[..., :1], (700, 300, 1))


@pytest.mark.parametrize(
    "name", ["blur", "bilateral", "laplacian-paris", "tone-map", "bgu", "normalize"]
)
def test_batches_with_channels_first(scheduler, name):
    batch = np.stack([scene(170, 150) * scale for scale in (1, 0.5, 0.1)])
    check(name, batch, ((2, 1), 1, 60, 70), "planar")


@pytest.mark.parametrize("mode", ["nearest", "reflect", "mirror", "valid"])
@pytest.mark.parametrize("size", [1, 3, 41])
def test_blur_borders_of_a_grey_image(mode, size):
    image = noise(181, 161, 1, "uint16")[..., 0]
    lazy = lg.box_blur(da.from_array(image, 20), size, mode=mode)
    np.testing.assert_array_equal(lazy.compute(), lg.box_blur(image, size, mode=mode))


def test_other_channel_counts_and_empty_arrays():
    image = scene()
    model = lg.bgu_fit(image[::4, ::4], image[::4, ::4, 0] ** 2)
    lazy = lg.bgu_apply(model, da.from_array(image, ((100, 0, 201), 77, 3)))
    np.testing.assert_allclose(lazy.compute(), lg.bgu_apply(model, image), atol=1e-6)
    for function in (lg.box_blur, lg.bilateral_filter, lg.local_laplacian, lg.tone_map):
        result = function(da.zeros((0, 9, 9, 3), dtype="f4")).compute()
        assert (result.shape, result.dtype) == ((0, 9, 9, 3), "f4")


def test_nothing_runs_before_it_is_asked_for():
    def explode(block):
        raise AssertionError("computed")

    lazy = da.zeros((64, 64, 3), dtype="f4").map_blocks(explode, meta=np.empty((0, 0, 0), "f4"))
    apply = partial(lg.bgu_apply, lg.bgu_fit(photo(8, 8), photo(8, 8)))
    for function in (
        lg.box_blur,
        lg.bilateral_filter,
        lg.local_laplacian,
        lg.tone_map,
        apply,
        lg.normalize,
    ):
        result = function(lazy)
        with pytest.raises(AssertionError, match="computed"):
            result.compute()


def test_mistakes_are_refused_at_once_and_bad_values_later():
    lazy = da.full((64, 64), 255.0)
    with pytest.raises(ValueError, match="sigma_color"):
        lg.bilateral_filter(lazy, 8, 0)
    with pytest.raises(ValueError, match="out cannot"):
        lg.box_blur(lazy, out=np.empty((64, 64)))
    with pytest.raises(TypeError, match="compute"):
        lg.bgu_fit(lazy, lazy)
    with pytest.raises(TypeError, match="astype"):
        lg.box_blur(lazy.astype(int))
    with pytest.raises(ValueError, match="value_range"):
        lg.bilateral_filter(lazy).compute()


def test_tasks_use_one_thread_each(monkeypatch):
    asked = []
    monkeypatch.setattr(plans, "thread_count", lambda: asked.append(True) or 1)
    image = scene(600, 600)
    lg.bilateral_filter(da.from_array(image, 300)).compute()
    assert not asked
    lg.bilateral_filter(image)
    assert asked


def _die_once(block, marker, block_id=None):
    if block_id[:2] == (1, 1) and not marker.exists():
        marker.touch()
        os._exit(1)
    return block


@pytest.mark.slow
def test_a_worker_is_lost_midway(cluster, tmp_path):
    image, marker = scene(500, 500), tmp_path / "died"
    smooth = lg.bilateral_filter(da.from_array(image, (128, 128, 3)))
    fatal = smooth.map_blocks(_die_once, marker, meta=smooth._meta)
    with distributed.Client(cluster):
        result = lg.local_laplacian(fatal, pyramid_levels=4).compute()
    assert marker.exists()
    assert_close(result, lg.local_laplacian(lg.bilateral_filter(image), pyramid_levels=4), 1e-6)


def test_a_range_that_changes_before_compute_has_no_effect():
    image, limits = scene(), [0.0, 2.0]
    model = lg.bgu_fit(image, image, value_range=limits)
    calls = [lg.bilateral_filter, lg.local_laplacian, partial(lg.bgu_apply, model)]
    pairs = [[call(x, value_range=limits) for x in (da.from_array(image), image)] for call in calls]
    limits[1] = 9.0
    for lazy, expected in pairs:
        assert_close(lazy.compute(), expected, 1e-6)


def test_a_guide_is_copied_unless_it_is_a_mapped_file(tmp_path):
    image, guide = scene(1500, 1500)[..., 0], scene(1500, 1500)[::-1]
    np.save(tmp_path / "guide.npy", guide)
    mapped, lazy = np.load(tmp_path / "guide.npy", mmap_mode="r"), da.from_array(image, 500)
    results = [
        lg.bilateral_filter(lazy, guide=guide),
        lg.bilateral_filter(image, guide=da.array(guide)),
    ]
    peak = peak_bytes(lambda: results.append(lg.bilateral_filter(lazy, guide=mapped)))
    assert peak < guide.nbytes / 10
    expected = lg.bilateral_filter(image, guide=guide)
    guide[:] = 0
    for result in results:
        assert_close(result.compute(), expected, 1e-6)


def test_the_tone_map_holds_few_chunks_at_once(monkeypatch):
    """Kernels are left out, so that the image can be many tiles long."""
    monkeypatch.setattr("lumagrid._executor.tiling.run", lambda *_: None)
    alive, counts = weakref.WeakValueDictionary(), []

    def read(block):
        alive[len(counts)] = chunk = np.ones(block.shape, np.uint8)
        counts.append(len(alive))
        return chunk

    empty = da.empty((2048, 60 * 2048), chunks=2048, dtype="u1")
    image = empty.map_blocks(read, meta=empty._meta)
    lg.tone_map(image)[:1].compute(num_workers=2)
    assert len(counts) >= 60
    assert max(counts) < 20


@pytest.mark.slow
def test_a_tone_map_of_chunks_that_a_cluster_holds(cluster):
    image = scene()
    with distributed.Client(cluster):
        result = lg.tone_map(da.from_array(image, 100).persist()).compute()
    assert_close(result, lg.tone_map(image), 1e-6)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("dask.array._array_expr"), reason="this Dask cannot plan queries")
def test_query_planning():
    code = """
        import dask.array as da, numpy as np
        from bench.images import photo
        from tests.table import OPERATORS
        from tests.closeness import assert_close
        from tests.routes import Route

        assert da.Array is not da.core.Array
        image = photo(200, 230, 3, "uint16")
        for name, operator in OPERATORS.items():
            for layout in ("interleaved", "planar"):
                expected = operator.bind(image, layout)()
                assert_close(Route("dask")(name, image, layout), expected, operator.tolerance)
        print("done")
    """
    assert run(code, DASK_ARRAY__QUERY_PLANNING=True).split()[-1] == "done"
