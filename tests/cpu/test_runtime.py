"""The CPU runtime: cutting up work, sharing cores, Ctrl-C, and where Numba's private parts are."""

import os
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lumagrid as lg
from bench.images import photo
from kernels_cpu.runtime import plans, team
from kernels_cpu.runtime.crowding import Crowding
from kernels_cpu.runtime.tiles import STRIP_ALIGNMENT, Share, Stage, in_rounds, share_out
from tests.processes import ROOT, run

STAGES = st.builds(
    Stage,
    rows=st.integers(0, 700),
    columns=st.integers(1, 1500),
    strip=st.sampled_from([16, 256, 2048]),
    band=st.sampled_from([1, 16, 500]),
    pixels_per_item=st.sampled_from([1, 16, 10**5]),
)


@given(st.lists(STAGES, min_size=1, max_size=3), st.integers(1, 3), st.integers(1, 24))
def test_shares_cover_each_stage_once_and_wait_for_the_earlier_ones(stages, images, threads):
    shares = [Share(*row) for row in share_out(tuple(stages), images, threads)]
    covered = [np.zeros((images * stage.rows, stage.columns), np.int8) for stage in stages]
    earlier = [sum(share.stage < stage for share in shares) for stage in range(len(stages))]
    for index, share in enumerate(shares):
        covered[share.stage][share.start : share.stop, share.left : share.right] += 1
        assert index >= share.after == earlier[share.stage]
        assert share.left % STRIP_ALIGNMENT == share.strip % STRIP_ALIGNMENT == 0
        assert share.strip <= stages[share.stage].strip
    assert all((each == 1).all() for each in covered)


@given(st.lists(STAGES, min_size=1, max_size=3), st.integers(1, 3), st.integers(1, 24))
def test_rounds_take_every_share_once_and_leave_no_thread_out(stages, images, threads):
    shares = share_out(tuple(stages), images, threads)
    rounds = in_rounds(tuple(stages), shares, threads)
    assert [index for each in rounds for index in range(*each)] == list(range(len(shares)))
    assert all((stop - first) % threads == 0 for first, stop in rounds[:-1])


def simulate(crowding, cores, start, seconds, wanted=16):
    """The threads used in each of a run of 5 ms calls, on a machine with so many free cores."""
    used = []
    for now in np.arange(start, start + seconds, 0.005):
        used.append(threads := crowding.threads(wanted, now))
        if threads > 1:
            running = min(threads, cores)
            crowding.record(threads, 0.005 * running, 0.005 * (threads - running), now)
    return np.array(used)


@pytest.mark.parametrize("cores", [1, 4, 8])
def test_a_crowded_process_keeps_to_the_cores_that_it_gets_and_takes_them_all_back(cores):
    crowding = Crowding()
    assert (simulate(crowding, 16, start=0, seconds=1) == 16).all()
    assert np.mean(simulate(crowding, cores, start=1, seconds=10) == cores) > 0.95
    assert (simulate(crowding, 16, start=11, seconds=4)[-200:] == 16).all()


def test_one_busy_core_among_many_costs_no_threads():
    assert (simulate(Crowding(), 15, start=0, seconds=2) == 16).all()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot put threads on one core")
def test_threads_notice_that_they_wait_and_the_users_count_comes_back():
    code = """
        import os, numba, lumagrid as lg
        from kernels_cpu.runtime import plans
        from bench.images import photo
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        image = photo(1500, 1500)
        plans._COUNT_IS_FIXED = False
        expected = lg.bilateral_filter(image)
        for _ in range(20):
            assert (lg.bilateral_filter(image) == expected).all()
        print(plans._crowding.threads(8, now=0) < 8)
        plans._crowding.threads = lambda wanted, now: 3
        assert (lg.bilateral_filter(image) == expected).all()
        print(numba.get_num_threads())
    """
    assert run(code, NUMBA_NUM_THREADS=8).split() == ["True", "8"]


def test_an_interrupted_call_gives_the_threads_back(monkeypatch):
    def interrupt(runner):
        asked.append(runner)
        raise KeyboardInterrupt

    asked, image = [], photo(400, 400)
    monkeypatch.setattr(team, "compiled", interrupt)
    monkeypatch.setattr(plans, "thread_count", lambda: 2)
    monkeypatch.setattr(plans, "_crowding", Crowding())
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            lg.box_blur(image)
    assert asked == [team.run_together] * 2


@pytest.mark.slow
def test_ctrl_c_at_any_moment_of_the_first_call_does_no_lasting_harm(tmp_path):
    """Each attempt is interrupted a little later than the last, until one gets through."""
    code = """
        import itertools, signal, sys, numpy as np, lumagrid as lg
        signal.signal(signal.SIGINT, signal.default_int_handler)
        image = np.full((400, 400, 3), 2, np.float32)
        for attempt in itertools.count():
            events = itertools.count(-attempt - int(1.1**attempt))
            def press(*_):
                if next(events) == 0:
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGINT)
            try:
                sys.setprofile(press)
                result = lg.normalize(image)
                sys.setprofile(None)
                break
            except KeyboardInterrupt:
                sys.setprofile(None)
        print(attempt > 10, (result[..., :3] == 2).all())
        print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert run(code, NUMBA_CACHE_DIR=tmp_path, NUMBA_NUM_THREADS=2).split()[-3:] == ["True"] * 3


LONG_CALLS = {
    "a wide disc": "lg.color_bilateral(image, 100, radius=256, out=out)",
    "many bins": "lg.bilateral_filter(image, 1, 0.001, out=out)",
}


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_ends_a_long_call_and_the_next_one_works(call, threads):
    """The signal comes once the first pixels are written, and most must then stay unwritten."""
    code = f"""
        import _thread, signal, threading, time, numpy as np, lumagrid as lg
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def call(image, out=None):
            return {LONG_CALLS[call]}
        image = np.random.default_rng(0).integers(1, 256, (3000, 4000, 3), np.uint8)
        before, out = call(image[:60, :60]), np.zeros_like(image)
        def press():
            while not out[:, 0].any():
                time.sleep(0.01)
            _thread.interrupt_main()
        threading.Thread(target=press).start()
        try:
            call(image, out)
        except KeyboardInterrupt:
            print(out.any(axis=2).mean() < 0.1, (call(image[:60, :60]) == before).all())
    """
    assert run(code, NUMBA_NUM_THREADS=threads).split() == ["True", "True"]


def test_disabling_the_jit_gives_an_error_with_the_fix():
    code = """
        import numpy as np, lumagrid as lg
        image = np.zeros((8, 8, 3), np.uint8)
        for function in (lg.box_blur, lg.box_blur, lg.local_laplacian, lg.normalize):
            try:
                function(image)
            except lg.BackendUnavailableError as error:
                print(error)
            assert not function(image, backend="reference").any()
    """
    assert run(code, NUMBA_DISABLE_JIT=1).count("NUMBA_DISABLE_JIT is set: unset") == 4


def test_one_module_uses_numbas_private_parts():
    sources = (ROOT / "kernels_cpu").rglob("*.py")
    private = re.compile(r"numba\.(core|np|cpython|parfors|misc)\b")
    users = [each.name for each in sources if private.search(each.read_text(encoding="utf-8"))]
    assert users == ["toolkit.py"]
