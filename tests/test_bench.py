"""The benchmarks' own judgement, and that their rivals do our job. Nothing here is timed."""

import numpy as np
import pytest

from bench.compare import verdict
from bench.images import white
from bench.rivals import RIVALS
from bench.workloads import workload


@pytest.mark.parametrize(
    ("factor", "expected"), [(1, "same"), (1.03, "same"), (1.2, "SLOWER"), (0.8, "faster")]
)
def test_a_change_is_told_from_noise(factor, expected):
    random = np.random.default_rng(0)
    neighbours = random.uniform(1, 2, 21)
    base, head = neighbours * random.normal(1, 0.04, (2, 21))
    assert verdict(base, head * factor) == expected


def test_an_unsteady_difference_is_noise():
    assert verdict(np.ones(21), np.resize([1.5, 1.5, 0.7], 21)) == "same"


@pytest.mark.parametrize(("name", "library"), RIVALS)
def test_rivals_do_the_same_job(name, library):
    call = workload(name, (120, 160))
    ours, image = call(), call.keywords["image"]
    theirs = np.ones_like(ours)
    RIVALS[name, library](image, theirs)
    assert np.abs(theirs - ours.astype(float)).mean() < 0.005 * white(ours.dtype)
