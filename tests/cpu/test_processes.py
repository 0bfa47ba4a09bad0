"""Threads, forks, caches and other CPUs: nothing may take the process down."""

import re
import sys

import numpy as np
import pytest

import lumagrid as lg
from kernels_cpu.simd import LANES
from tests.processes import finish, run, start

SETUP = """
import os, threading, numpy as np, lumagrid as lg
from bench.images import photo
image = photo(300, 400)
"""
needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")


def statuses(output):
    """How the children ended. Python and Numba's TBB layer print notices about forks in between."""
    return re.findall(r"status (\d+)", output)


@pytest.fixture(scope="module", params=["workqueue", "omp", "tbb"])
def layer(request):
    probe = start(
        "import numba; numba.get_num_threads()",
        NUMBA_THREADING_LAYER=request.param,
        LD_LIBRARY_PATH=f"{sys.prefix}/lib",
    )
    if "No threading layer could be loaded" in probe.communicate()[0]:
        pytest.skip(f"Numba cannot load {request.param} here")
    return {
        "NUMBA_THREADING_LAYER": request.param,
        "NUMBA_NUM_THREADS": 3,
        "LD_LIBRARY_PATH": f"{sys.prefix}/lib",  # Where pip puts TBB.
    }


@pytest.mark.slow
def test_calls_from_many_threads(layer):
    code = """
from concurrent.futures import ThreadPoolExecutor
import numba
calls = [lg.box_blur, lg.bilateral_filter, lg.local_laplacian, lg.normalize] * 40
with ThreadPoolExecutor(8) as pool:
    results = list(pool.map(lambda call: call(image), calls))
assert all((result == results[i % 4]).all() for i, result in enumerate(results))
print(numba.threading_layer())
"""
    assert run(SETUP + code, **layer).split()[-1] == layer["NUMBA_THREADING_LAYER"]


@pytest.mark.slow
@needs_fork
def test_fork_after_use_and_while_another_thread_computes(layer):
    code = """
expected = lg.bilateral_filter(image)
done = threading.Event()
def keep_busy():
    while not done.is_set():
        lg.bilateral_filter(image)
threading.Thread(target=keep_busy, daemon=True).start()
for _ in range(10):
    if (child := os.fork()) == 0:
        os._exit(int((lg.bilateral_filter(image) != expected).any()))
    print("status", os.waitpid(child, 0)[1])
done.set()
"""
    assert statuses(run(SETUP + code, **layer)) == ["0"] * 10


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP kills a child")
def test_a_child_that_is_the_first_to_import_is_not_killed(layer):
    code = """
import os, numba, numpy as np
numba.get_num_threads()
if os.fork() == 0:
    import lumagrid as lg
    os._exit(int((lg.box_blur(np.full((600, 800), 7, np.uint8)) != 7).any()))
print("status", os.wait()[1])
"""
    assert statuses(run(code, **layer)) == ["0"]


@pytest.mark.slow
@needs_fork
def test_fork_during_import_and_compilation(layer, tmp_path):
    code = """
compiling = threading.Thread(target=lg.normalize, args=(image,))
compiling.start()
children = []
while compiling.is_alive() and len(children) < 3:
    compiling.join(0.05)
    if (child := os.fork()) == 0:
        os._exit(int((lg.normalize(image)[..., :3] != image).any()))
    children.append(child)
for child in children:
    print("status", os.waitpid(child, 0)[1])
"""
    assert set(statuses(run(SETUP + code, NUMBA_CACHE_DIR=tmp_path, **layer))) == {"0"}


@pytest.mark.slow
def test_first_use_from_several_processes_at_once(layer, tmp_path):
    code = """
for dtype in {}:
    pixels = photo(300, 400, 3, dtype)
    assert np.allclose(lg.normalize(pixels, dtype="f4")[..., :3], image, atol=1e-6)
"""
    orders = [("u1", "f4"), ("f4", "u1")]
    racers = [
        start(SETUP + code.format(order), NUMBA_CACHE_DIR=tmp_path, **layer) for order in orders
    ]
    assert [finish(racer) for racer in racers] == ["", ""]
    # Whatever the race left behind must be right, and complete.
    after = run(
        SETUP + code.format(orders[0]), NUMBA_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1, **layer
    )
    assert "data loaded" in after
    assert "data saved" not in after


@pytest.mark.slow
def test_results_do_not_depend_on_the_threads():
    code = """
import numba
from bench.operators import OPERATORS
for name, operator in OPERATORS.items():
    for size in ((331, 1700), (2500, 101)):
        call = operator.bind(photo(*size, 3, operator.types[-2:][0]))
        results = []
        for threads in (1, 2, 7, 12):
            numba.set_num_threads(threads)
            results.append(call().tobytes())
        print(name, len(set(results)))
"""
    lines = run(SETUP + code, NUMBA_NUM_THREADS=12, OMP_WAIT_POLICY="passive").splitlines()
    assert lines
    assert [line for line in lines if not line.endswith(" 1")] == []


def test_the_users_settings_are_left_alone():
    code = """
import multiprocessing, numba
lg.box_blur(image)
multiprocessing.set_start_method("spawn")
print(numba.config.THREADING_LAYER, numba.get_num_threads())
"""
    assert run(SETUP + code, NUMBA_NUM_THREADS=2).split() == ["default", "2"]


def test_importing_loads_nothing_heavy():
    loaded = set(run("import sys, lumagrid; print(*sys.modules)").split())
    assert not loaded & {"numba", "scipy", "dask", "OpenImageIO", "click", "torch"}


OTHER_WIDTH = {"_LUMAGRID_LANES": {8: 16, 16: 8}[LANES]}
GENERIC = {"NUMBA_CPU_NAME": "generic"}
VECTORS = ["tests/cpu/test_simd.py"]
KERNELS = ["tests/operators/test_bounds.py", "tests/operators/test_oracles.py::test_sizes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tests", "target"),
    [
        pytest.param(KERNELS, GENERIC | OTHER_WIDTH, id="kernels"),
        pytest.param(VECTORS, GENERIC | {"_LUMAGRID_LANES": 8}, id="vectors, generic"),
        pytest.param(VECTORS, OTHER_WIDTH, id="vectors of the other width"),
    ],
)
def test_other_targets(tests, target):
    """Only `simd/` knows the instructions, and kernels know only the width, so one target does.

    These are whole test runs, which a busy machine makes as long as it likes. They get no limit.
    """
    arguments = ["-q", "-p", "no:cacheprovider", "-m", "not cuda", *tests]
    process = start(f"import pytest; raise SystemExit(pytest.main({arguments}))", **target)
    assert " passed" in finish(process, patience=None)


@pytest.mark.huge
@pytest.mark.parametrize(
    "function", [lg.box_blur, lg.bilateral_filter, lg.local_laplacian, "bgu", lg.normalize]
)
def test_an_image_of_more_than_two_gigabytes(function):
    """Its far corner, past 2³¹ bytes, must come out as it does in a small image."""
    corner = np.random.default_rng(0).integers(0, 256, (1024, 1024, 3), np.uint8)
    image = np.zeros((27 * 1024, 27 * 1024, 3), np.uint8)
    image[-1024:, -1024:] = corner
    if function == "bgu":
        model = lg.bgu_fit(corner[:64, :64], 255 - corner[:64, :64])
        result, expected = lg.bgu_apply(model, image), 255 - corner
    else:
        result, expected = function(image), function(corner)
    np.testing.assert_array_equal(result[-512:, -512:], expected[-512:, -512:])
