"""What is asked of the driver, and on which stream, as the log of its stand-in shows."""

import gc
import sys

import numpy as np
import pytest

import lumagrid as lg
from bench import gpu_timings
from bench.images import noise
from tests.cuda.fixtures import resident
from tests.cuda.host_driver import FIRST_OWN_STREAM
from tests.cuda.imitations import LIBRARIES, OURS, THEIRS, CupyArray, Tensor
from tests.table import OPERATORS

pytestmark = pytest.mark.cuda


def work(host):
    """The log without its frees, which come whenever an array dies."""
    return [entry for entry in host.log if entry[0] != "free"]


@pytest.mark.parametrize("name", ["blur", "blur-wide", "bilateral-joint", "laplacian", "bgu"])
def test_work_is_queued_on_the_images_stream_without_waiting(host, name):
    options = {} if name.startswith("blur") else {"check_values": False}
    call = OPERATORS[name].bind(noise(9, 12), wrap=lambda a: resident(a, OURS), **options)
    host.log.clear()
    result = call()
    theirs = [entry for entry in host.log if entry[1] < FIRST_OWN_STREAM]
    assert {stream for _, stream in theirs} == {OURS}
    assert {"launch"} <= {what for what, _ in theirs} <= {"allocate", "free", "launch"}
    assert result.__cuda_array_interface__["stream"] == OURS


def test_another_stream_is_waited_for_and_then_waits(host):
    image, guide = resident(noise(9, 12), OURS), resident(noise(9, 12), THEIRS)
    host.log.clear()
    lg.bilateral_filter(image, guide=guide)
    assert host.log[0] == (f"wait for {THEIRS}", OURS)
    assert work(host)[-1] == (f"wait for {OURS}", THEIRS)


@pytest.mark.parametrize("name", OPERATORS)
def test_memory_is_freed_without_the_garbage_collector(host, name):
    call = OPERATORS[name].bind(noise(9, 12, 3, OPERATORS[name].types[0]), backend="cuda")
    call()  # Compiling leaves cycles behind.
    before = set(host.allocations)
    gc.disable()
    try:
        call()
        assert set(host.allocations) <= before
    finally:
        gc.enable()


def test_small_levels_share_their_launches(host):
    lg.local_laplacian(noise(40, 40), pyramid_levels=20, backend="cuda")
    assert [what for what, _ in host.log].count("launch") == 4


@pytest.mark.parametrize(("library", "kind"), [("torch", Tensor), ("cupy", CupyArray)])
def test_imitations_of_libraries_get_their_own_kind_on_their_stream(
    host, monkeypatch, library, kind
):
    monkeypatch.setitem(sys.modules, library, LIBRARIES[library])
    image = noise(9, 12, 3, "uint16")
    result = lg.box_blur(kind(image))
    assert type(result) is kind
    assert work(host)[-1] == ("launch", OURS)
    assert np.array_equal(result.array.to_host(), lg.box_blur(image, backend="reference"))


def test_the_timing_table_has_a_row_for_each_case(host, monkeypatch):
    monkeypatch.setattr(gpu_timings, "REPEATS", 1)
    monkeypatch.setattr(gpu_timings, "BACKLOG_BYTES", 64)
    rows = list(gpu_timings.rows(16, 24))
    twice = [case for case in gpu_timings.CASES if case.operator in gpu_timings.LIMITED]
    assert len(rows) == len(gpu_timings.CASES) + len(twice) + 4 * len(gpu_timings.BLUR_TILES)
    assert sum("any registers" in row for row in rows) == len(twice) > 0
    assert ("copy", 1) in host.log
