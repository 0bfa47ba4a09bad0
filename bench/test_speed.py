"""Each operator beside a copy, other libraries and its reference: `pytest bench`."""

from functools import partial

import pytest

from bench.operators import OPERATORS
from bench.rivals import RIVALS
from bench.timing import peak_bytes
from bench.workloads import FORTY_MEGAPIXELS, HEADLINE, HEADLINE_SIZE, copy_of, workload


def measure(benchmark, group, call, size=HEADLINE_SIZE):
    benchmark.group = group
    benchmark.extra_info["peak_bytes_per_pixel"] = peak_bytes(call) / (size[0] * size[1])
    benchmark(call)


@pytest.mark.parametrize("name", OPERATORS)
def test_kernel(benchmark, name):
    measure(benchmark, name, workload(name))


@pytest.mark.parametrize("name", OPERATORS)
def test_copy(benchmark, name):
    measure(benchmark, name, copy_of(workload(name)))


@pytest.mark.parametrize(("name", "library"), RIVALS)
def test_rival(benchmark, name, library):
    arrays = workload(name).keywords
    measure(benchmark, name, partial(RIVALS[name, library], arrays["image"], arrays["out"]))


@pytest.mark.parametrize("name", HEADLINE)
def test_reference(benchmark, name):
    measure(benchmark, name, partial(workload(name), backend="reference"))


@pytest.mark.parametrize("name", HEADLINE)
def test_forty_megapixels(benchmark, name):
    measure(benchmark, "40 megapixels", workload(name, FORTY_MEGAPIXELS), FORTY_MEGAPIXELS)
