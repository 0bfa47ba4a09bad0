"""Repeated calls: what they ask of the driver, and what threads may do to them."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise
from kernels_cuda.runtime import driver, plans, tables
from kernels_cuda.runtime.views import View
from tests.closeness import assert_close
from tests.cuda.fixtures import fetch, resident
from tests.table import OPERATORS, PYRAMIDS

pytestmark = pytest.mark.cuda

OURS, THEIRS = 70, 80  # Stream handles.
NAMES = ["blur", "blur-wide", "bilateral-joint", "laplacian", "tone-map", "bgu", "normalize"]


def on_stream(name, image, stream=OURS, **options):
    """A call that does not check values, on arrays of a stream, and its `out`."""
    operator, wrap = OPERATORS[name], partial(resident, stream=stream)
    out = wrap(np.zeros_like(operator.bind(image, backend="reference", **options)()))
    unchecked = {} if name.startswith(("blur", "normalize")) else {"check_values": False}
    return operator.bind(image, wrap=wrap, out=out, **unchecked, **options), out


def expected(name, image, **options):
    return OPERATORS[name](image, backend="reference", **options), OPERATORS[name].tolerance


def other_calls(host, call):
    """What a call asks of the driver besides launches, once it has been made twice before."""
    with driver.gpu(0).current():
        call(), call()
        gc.collect()
        host.calls.clear()
        call()
        return [name for name in host.calls if name != "cuLaunchKernel"]


@pytest.fixture(autouse=True)
def _packed_scratch_and_no_permanent_tables(host, monkeypatch):
    monkeypatch.setattr(plans, "PACK_SCRATCH", True)
    monkeypatch.setattr(tables, "_permanent", [])


@pytest.mark.parametrize("name", NAMES)
def test_a_repeated_call_plans_nothing_and_asks_little(host, monkeypatch, name):
    call, _ = on_stream(name, noise(9, 13))
    call()
    monkeypatch.delattr(plans, "plan_call")
    assert len(other_calls(host, call)) <= 4


def test_a_models_maps_are_uploaded_once_and_go_with_it(host):
    image = noise(9, 13)
    model, on_gpu, out = (
        lg.bgu_fit(image, image[::-1], backend="reference"),
        *map(resident, [image] * 2),
    )
    host.log.clear()
    lg.bgu_apply(model, on_gpu, out=out)
    before = len(host.allocations)
    del model
    assert len(host.allocations) == before - 1

    model = lg.bgu_fit(image, image, backend="reference")
    assert len(other_calls(host, partial(lg.bgu_apply, model, on_gpu, out=out))) <= 4
    assert [what for what, _ in host.log].count("upload") == 2
    assert_close(fetch(out), lg.bgu_apply(model, image, backend="reference"), PYRAMIDS)


def test_a_plan_serves_other_addresses_but_not_another_alignment(host):
    whole = noise(12, 20, 1, "uint16")
    on_gpu = resident(whole).array
    for window in (np.s_[:8, :16], np.s_[4:, :16], np.s_[:8, 1:17], np.s_[:8, 4:]):
        image = type(resident(whole))(on_gpu[window])
        assert np.array_equal(
            fetch(lg.box_blur(image)), lg.box_blur(whole[window], backend="reference")
        )


def test_a_table_is_freed_after_the_streams_that_read_it(host, monkeypatch):
    monkeypatch.setattr(tables, "PERMANENT_BYTES", 0)
    calls = [
        on_stream("laplacian", noise(9, 13), stream, detail=0.37)[0] for stream in (OURS, THEIRS)
    ]
    host.log.clear()
    for call in calls:
        call()
    plans.forget_plans()
    retiring = [what for what, stream in host.log if stream == driver.gpu(0).retiring.handle]
    assert retiring == [f"wait for {OURS}", f"wait for {THEIRS}", "free"]


def test_ever_new_settings_take_bounded_memory(host, monkeypatch):
    monkeypatch.setattr(plans, "_MAX_PLANS", 4)
    image, before = noise(5, 7), len(host.allocations)
    for detail in np.linspace(0.1, 0.9, 20):
        lg.local_laplacian(image, detail, backend="cuda")
    gc.collect()  # Compiling leaves cycles behind.
    assert len(host.allocations) <= before + 4


def test_threads_that_start_together_share_one_gpu(host, monkeypatch):
    """The first thread to make a `Gpu` gives the others time to make theirs, if they can."""
    threads, ordinal, made = 4, 1, driver.Gpu
    all_inside = threading.Barrier(threads)

    def make_slowly(ordinal):
        with suppress(threading.BrokenBarrierError):
            all_inside.wait(timeout=0.5)
        return made(ordinal)

    monkeypatch.setattr(driver, "Gpu", make_slowly)
    with ThreadPoolExecutor(threads) as pool:
        assert len(set(pool.map(driver.gpu, [ordinal] * threads))) == 1


def test_threads_share_a_plan_but_not_its_addresses_or_faults(host):
    """The stand-in yields to other threads at every call, as the driver does."""
    images = [noise(9, 13, seed=seed) for seed in range(6)]
    wanted = [lg.local_laplacian(image, backend="reference") for image in images]
    images[0][4, 5] = images[3][0, 0] = np.nan

    def work(index):
        on_gpu = resident(images[index], OURS + index)
        for _ in range(15):
            if np.isnan(images[index]).any():
                with pytest.raises(ValueError, match="NaN"):
                    lg.local_laplacian(on_gpu)
            else:
                assert_close(fetch(lg.local_laplacian(on_gpu)), wanted[index], PYRAMIDS)

    with ThreadPoolExecutor(len(images)) as pool:
        list(pool.map(work, range(len(images))))


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("blur-wide", (1, 10_000, 1), {"size": 65535, "mode": "nearest"}),
        ("blur-wide", (1, 1, 10_000), {"size": 65535, "mode": "mirror"}),
        ("bilateral", (100, 8, 8), {"sigma_spatial": 1024}),
        ("bgu", (100, 8, 8), {"cell_size": 1024}),
        ("laplacian", (1, 100_000, 1), {}),
        ("tone-map", (1, 1, 100_000), {}),
    ],
)
def test_memory_and_threads_follow_the_pixels(host, name, shape, options):
    image = np.broadcast_to(np.float32(0.25), (*shape, 1))
    host.largest_allocation = host.threads_launched = 0
    result = OPERATORS[name](image, backend="cuda", **options)
    small = OPERATORS[name](image[:1, :2, :2], backend="reference")
    assert_close(result, np.broadcast_to(small[:, :1, :1], result.shape), OPERATORS[name].tolerance)
    assert host.largest_allocation <= 2000 * image.size
    assert host.threads_launched <= 250 * image.size


def test_the_limit_on_memory_counts_every_window_that_holds_a_slice(host, monkeypatch):
    volume, limit = noise(7 * 16, 16, 1).reshape(7, 16, 16), 500_000
    monkeypatch.setattr(plans, "BATCH_BYTES", 1)
    monkeypatch.setattr("refimpl.backend.MAX_WORKING_BYTES", limit)
    host.largest_allocation = 0
    lg.denoise(volume[:5], volume=True, backend="cuda")  # It has two windows.
    assert limit / 2 < host.largest_allocation <= limit
    with pytest.raises(ValueError, match="working memory"):
        lg.denoise(volume, volume=True, backend="cuda")


def test_a_side_is_refused_if_its_mirrored_period_exceeds_32_bits():
    with pytest.raises(ValueError, match="too large"):
        plans.Plan().stand_in(View(0, (1, 1, 2**30, 1), (0, 0, 1, 1), np.dtype(np.uint8)))
