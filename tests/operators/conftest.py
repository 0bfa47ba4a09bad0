import numpy as np
import pytest

from bench.images import DATA


@pytest.fixture(scope="session")
def halide():
    """The stored inputs and outputs of Halide's apps."""
    with np.load(DATA / "halide.npz") as stored:
        return dict(stored)


@pytest.fixture
def two_threads(monkeypatch):
    """Each thread has its own scratch memory, so a limit on that is for a known number."""
    monkeypatch.setattr("kernels_cpu.runtime.plans.thread_count", lambda: 2)
    monkeypatch.setattr("kernels_cpu.runtime.plans._COUNT_IS_FIXED", True)
