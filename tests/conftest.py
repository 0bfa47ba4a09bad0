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

_CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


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
