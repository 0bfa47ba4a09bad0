"""Threads, forks, caches and other CPUs: nothing may take the process down."""

import os
import re
import shutil
import sys

import numpy as np
import pytest

import lumagrid as lg
from kernels_cpu.simd import LANES
from tests.processes import ROOT, finish, run, start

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


PROBE = """
import numpy as np, lumagrid as lg
from kernels_cpu.jit import toolkit
print(lg.normalize(np.full((64, 3), 2, np.float32))[0, 0], toolkit.cache_folder() is not None)
"""


@pytest.fixture
def install(tmp_path):
    """A copy of the packages, to change or to lock."""
    for package in ("lumagrid", "refimpl", "kernels_cpu"):
        shutil.copytree(
            ROOT / package,
            tmp_path / package,
            ignore=shutil.ignore_patterns("__pycache__"),
            copy_function=shutil.copy,  # The default needs a call that Wine 8 lacks.
        )
    return tmp_path


@pytest.mark.skipif(os.name == "nt", reason="no variable moves the user's cache folder")
def test_a_read_only_install_compiles_without_a_cache(install):
    # A file where each folder should go stops even root.
    blocked = install / "kernels_cpu" / "__pycache__"
    blocked.touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    assert run(PROBE, install, **homes).split() == ["2.0", "False"]


def test_a_damaged_cache_is_compiled_again(tmp_path):
    def run_probe():
        output = run(code, NUMBA_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1)
        assert output.split()[-2:] == ["2.0", "True"]
        return output.count("data saved")

    code = PROBE.replace(
        "64", "4"
    )  # So few pixels go through the converters, which are cached too.
    saved = run_probe()
    files = sorted(tmp_path.rglob("*.kernel"))
    assert len(files) == saved >= 4
    zeroed, whole, flipped = (bytearray(file.read_bytes()) for file in files[:3])
    zeroed[1024:5120] = bytes(4096)
    flipped[len(flipped) // 2] ^= 1
    # The fourth gets another kernel's sound file.
    for file, content in zip(files, (zeroed, whole[:40], flipped, whole), strict=False):
        file.write_bytes(content)
    assert [run_probe(), run_probe()] == [4, 0]


def test_the_cache_notices_a_changed_helper(install):
    cache = {"NUMBA_CACHE_DIR": install / "cache"}
    assert run(PROBE, install, **cache).split() == ["2.0", "True"]
    helper = install / "kernels_cpu" / "simd" / "arithmetic.py"
    helper.write_text(helper.read_text().replace('"mul", "fmul"', '"mul", "fadd"'))
    assert run(PROBE, install, **cache).split() == ["4.0", "True"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [
        {"NUMBA_CPU_NAME": "generic", "_LUMAGRID_LANES": 8},
        {"_LUMAGRID_LANES": {8: 16, 16: 8}[LANES]},
    ],
    ids=["generic", "the other width"],
)
def test_other_targets(target):
    code = """
import pytest
wanted = "test_simd or test_bounds or (test_sizes and cpu)"
raise SystemExit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", wanted,
    "tests/cpu/test_simd.py", "tests/operators/test_bounds.py", "tests/operators/test_oracles.py"]))
"""
    assert " passed" in run(code, **target)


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
