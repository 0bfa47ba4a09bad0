import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.cuda.fixtures import cuda_device  # noqa: F401

settings.register_profile(
    "lumagrid",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("lumagrid")

# The extra `test` brings NVIDIA's compiler on Linux alone. There, these tests never skip.
_HAS_TOOLKIT = sys.platform == "linux"
collect_ignore = [] if _HAS_TOOLKIT else ["cuda"]
_CUDA = pytest.param(
    "cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(not _HAS_TOOLKIT, reason="needs Linux")]
)


def _ready(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda_device")
    return request.param


@pytest.fixture(params=["cpu", _CUDA])
def kernels(request):
    """Each back end that is compared with the reference."""
    return _ready(request)


@pytest.fixture(params=["cpu", _CUDA, "reference"])
def backend(request):
    """Each back end."""
    return _ready(request)
