"""What happens when the GPU, the toolkit or the cache on disk is missing or broken."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import nvjitlink

import lumagrid as lg
from kernels_cpu.jit import cache
from kernels_cuda.device import copying
from kernels_cuda.jit import toolkit
from kernels_cuda.runtime import plans

pytestmark = pytest.mark.cuda


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


NO_CUDA = """
import sys, numpy as np, lumagrid as lg
assert not {{"numba", "cuda.core", "kernels_cuda"}} & set(sys.modules)
{}
try:
    lg.box_blur(np.zeros((3, 3)), backend="cuda")
except lg.BackendUnavailableError as error:
    print(error)
"""


def test_without_a_gpu_the_error_says_what_is_missing():
    message = run_python(NO_CUDA.format(""), CUDA_VISIBLE_DEVICES="")
    assert "needs an NVIDIA GPU and its driver" in message
    assert "backend='cpu'" in message


@pytest.mark.parametrize(("behind", "is_too_old"), [(1, True), (0, False)])
def test_the_driver_needs_the_major_version_of_the_toolkit(host, monkeypatch, behind, is_too_old):
    major, minor = nvjitlink.version()
    monkeypatch.setattr(host, "version", 1000 * (major - behind))
    both = rf"up to CUDA {major - behind}\.0, .* for CUDA {major}\.{minor}: update the driver"
    with pytest.raises(lg.BackendUnavailableError, match=both) if is_too_old else nullcontext():
        assert lg.box_blur(np.ones((2, 2)), 1, backend="cuda").all()


def test_without_the_extra_the_error_names_it():
    assert "pip install --upgrade 'lumagrid[cuda13]'" in run_python(
        NO_CUDA.format("sys.modules['cuda'] = None")
    )


def test_kernels_compile_without_row_stack():
    """NumPy 2.5 has none. Under an older one, take it away once Numba and SciPy have had it."""
    code = """
import numpy as np, numba.np.arrayobj, scipy.linalg
vars(np).pop("row_stack", None)
from kernels_cuda.device.copying import _clear
print(_clear.compile((None,) * 4, (7, 5)).cubin[1:4].decode(), hasattr(np, "row_stack"))
"""
    assert run_python(code).split() == ["ELF", "False"]


@pytest.mark.parametrize("switch", ["NUMBA_DISABLE_JIT", "NUMBA_ENABLE_CUDASIM"])
def test_a_switch_that_stops_the_compiler_is_named(switch):
    assert f"while {switch} is set: unset it" in run_python(NO_CUDA.format(""), **{switch: "1"})


@pytest.mark.parametrize("step", ["lower", "assemble", "versions"])
def test_a_toolkit_that_fails_to_compile_is_reported_with_the_fix(cuda_device, monkeypatch, step):
    """numba-cuda 0.30.3 beside Numba 0.68 fails like this, and so does a missing libnvvm."""

    def fail(*arguments):
        raise AttributeError("module 'numba' has no attribute 'gone'")

    image = np.arange(6.0).reshape(2, 3)
    with monkeypatch.context() as patch:
        plans._load.cache_clear()
        patch.delitem(vars(copying._copy), "_lowered", raising=False)
        patch.setattr(cache, "_folders", lambda: [])
        patch.setattr(toolkit, step, fail)
        with pytest.raises(lg.BackendUnavailableError, match=r"'gone'.*pip install --upgrade"):
            lg.box_blur(image, 1, backend="cuda")
    assert np.array_equal(lg.box_blur(image, 1, backend="cuda"), image)


SECOND_PROCESS = """
import numpy as np, lumagrid as lg
from contextlib import nullcontext
from kernels_cuda.jit import toolkit
from tests.cuda import fixtures
lowered, lower = [], toolkit.lower
toolkit.lower = lambda *arguments: lowered.append(1) or lower(*arguments)
host = fixtures.on_the_host(fixtures._host_driver())
with nullcontext() if fixtures.has_gpu() else host:
    print(lg.box_blur(np.full((2, 2), 7, np.uint8), 1, backend="cuda").sum(), len(lowered))
"""


def test_a_second_process_compiles_nothing(tmp_path):
    runs = [run_python(SECOND_PROCESS, NUMBA_CACHE_DIR=str(tmp_path)).split() for _ in range(2)]
    assert runs == [["28", "1"], ["28", "0"]]


def test_another_compiler_gets_another_file(cuda_device, monkeypatch):
    keys = []
    monkeypatch.setattr(cache, "fetch", lambda name, key, compile_anew: keys.append(key))
    for version in ("old", "new"):
        monkeypatch.setattr(toolkit, "versions", version.upper)
        copying._clear.cubin((None,) * 4, (7, 5))
    assert keys[0] != keys[1]
