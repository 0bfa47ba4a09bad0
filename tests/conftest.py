import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.cuda.fixtures import cuda_device  # noqa: F401
from tests.routes import Route
from tests.table import OPERATORS

# Three threads give a first, a middle and a last band on any machine, and a fixed count keeps a
# busy machine from taking them away. Idle ones must then not spin, as there may be fewer cores.
os.environ.setdefault("NUMBA_NUM_THREADS", "3")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# Most of the suite's time is Numba's compiler, whose many small objects keep the collector busy.
gc.set_threshold(50_000)

settings.register_profile(
    "lumagrid",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("lumagrid")

_OPERATOR_TESTS = Path(__file__).parent / "operators"

# The extra `test` brings NVIDIA's compiler on Linux alone. There, these tests never skip.
_HAS_TOOLKIT = sys.platform == "linux"
collect_ignore = [] if _HAS_TOOLKIT else ["cuda"]
_CUDA = pytest.param(
    "cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(not _HAS_TOOLKIT, reason="needs Linux")]
)


def pytest_addoption(parser):
    parser.addoption(
        "--operator",
        choices=sorted({row.folder for row in OPERATORS.values()}),
        help="run one operator's tests: its folder in tests/operators, and its rows of the table",
    )


def pytest_ignore_collect(collection_path, config):
    """For one operator, the other folders are not even imported, which would take seconds."""
    if operator := config.option.operator:
        own = _OPERATOR_TESTS / operator
        is_needed = own.is_relative_to(collection_path) or (
            collection_path.is_file() and collection_path.parent in (_OPERATOR_TESTS, own)
        )
        return None if is_needed else True
    return None


def _tests_operator(item, operator):
    """The tests that the table drives call their row `name`."""
    if item.path.parent.name == operator:
        return True
    row = OPERATORS.get(item.callspec.params.get("name")) if hasattr(item, "callspec") else None
    return row is not None and row.folder == operator


def pytest_collection_modifyitems(config, items):
    if operator := config.option.operator:
        config.hook.pytest_deselected(
            items=[item for item in items if not _tests_operator(item, operator)]
        )
        items[:] = [item for item in items if _tests_operator(item, operator)]
    # A slow test that started last would leave the other workers idle.
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr in config.getini("addopts"):
        terminalreporter.line("These were the quick tests. -m 'slow or cuda' runs the others.")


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


@pytest.fixture(
    params=["one thread", "threads", _CUDA, pytest.param("dask", marks=pytest.mark.slow)]
)
def route(request):
    """Each way by which a large image reaches kernels."""
    with Route(_ready(request)) as chosen:
        yield chosen
