"""The GPU command must not report success for what it did not run."""

import re
import sys

import pytest

from bench import gpu
from tests.processes import PATIENCE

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


def test_it_runs_every_test_that_takes_a_back_end():
    passed, lines = gpu.run([*gpu.checks()["tests"], "--collect-only"], PATIENCE)
    assert passed, lines[-gpu.SHOWN_LINES :]
    assert gpu.SANITIZED_TEST in lines
    collected = {line.partition("[")[0] for line in lines}
    takes_one = re.compile(r"^def (test_\w+)\((?:backend|kernels|route)\b", re.MULTILINE)
    wanted = {
        f"{path.relative_to(gpu.ROOT)}::{name}"
        for folder in ("operators", "api")
        for path in (gpu.ROOT / "tests" / folder).rglob("test_*.py")
        for name in takes_one.findall(path.read_text("utf-8"))
    }
    assert len(wanted) > 50
    assert wanted - collected == set()
    assert any("test_libraries.py" in each for each in collected)
