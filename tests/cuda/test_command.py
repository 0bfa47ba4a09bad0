"""The GPU command must not report success for what it did not run."""

import sys

import pytest

from bench import gpu

pytestmark = pytest.mark.cuda


def test_it_fails_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    passed, lines = gpu.run([sys.executable, "-m", "bench.gpu"], 120)
    assert not passed
    assert "needs an NVIDIA GPU" in lines[-1]


@pytest.mark.parametrize(
    ("command", "seconds", "passed", "last_line"),
    [
        ([sys.executable, "-c", "print('fine')"], 60, True, "fine"),
        ([sys.executable, "-c", "raise SystemExit('broken')"], 60, False, "broken"),
        ([sys.executable, "-c", "import time; time.sleep(60)"], 0.1, False, "stopped after"),
        (["./no-such-program"], 60, False, "could not start"),
    ],
)
def test_a_step_passes_only_if_it_ends_well_and_in_time(command, seconds, passed, last_line):
    outcome, lines = gpu.run(command, seconds)
    assert outcome is passed
    assert lines[-1].startswith(last_line)


def test_it_names_tests_that_exist():
    files = [*gpu.SHARED_TESTS, gpu.SANITIZED_TEST.partition("::")[0]]
    assert [name for name in files if not (gpu.ROOT / name).exists()] == []
