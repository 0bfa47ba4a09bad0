"""What an install brings: the common kernels, compiled, and never a failure over them."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.processes import ROOT, run

pytestmark = pytest.mark.slow

# Every operator with its defaults, on images that are large enough for threads.
CALLS = """
import numpy as np, lumagrid as lg
from kernels_cpu.jit import cache
from lumagrid._files.pixels import as_type
assert cache.PRECOMPILED.is_dir()
called = set()
def call(name, *arrays):
    called.add(name)
    return getattr(lg, name)(*arrays)
with cache.stored_only():
    for dtype in ("uint8", "uint16", "float32"):
        for channels in ((), (3,), (4,)):
            image = as_type(np.random.default_rng(0).random((400, 600, *channels)), dtype)
            small, depth = image[::4, ::4].copy(), np.ones((400, 600), np.float32)
            depth[::2] = np.nan
            for name in (
                "adjust bilateral_filter box_blur color_bilateral denoise estimate_noise "
                "local_laplacian tone_map"
            ).split():
                call(name, image)
            call("global_smooth", image), call("guided_filter", image)
            call("bgu_apply", call("bgu_fit", small, small), image)
            call("bgu_upsample", small, small, image)
            call("joint_upsample", np.ones((100, 150), np.float32), image)
            call("fill_holes", depth, image)
            lg.guided_filter(np.nan_to_num(depth), guide=image)
            if channels == (3,):
                call("normalize", image)
print(*sorted(name for name in lg.__all__ if name.islower() and name not in called))
"""


def build(source, folder, **environment):
    """The wheel's name, once it is unpacked in `folder`."""
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    built = subprocess.run(command, cwd=source, env=os.environ | environment, capture_output=True)
    assert built.returncode == 0, built.stderr.decode()
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder)
    return wheel.name


def test_a_wheel_runs_every_operator_without_compiling(tmp_path):
    # pip gives the build NumPy and Numba alone, so these must not be needed.
    for name in ("scipy", "PIL", "click", "tifffile", "imagecodecs", "OpenImageIO"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    site, empty = tmp_path / "site", {"NUMBA_CACHE_DIR": tmp_path / "cache"}
    name = build(ROOT, site, LUMAGRID_PRECOMPILE="host", PYTHONPATH=str(tmp_path))
    assert "-py3-none-" in name
    assert not name.endswith("-any.whl")
    uncalled = run(CALLS, site, PYTHONWARNINGS="ignore", **empty).split()
    assert uncalled == ["paris_curve", "read", "write"]
    info = run("from lumagrid._cli import main; main(['info'])", site, **empty)
    assert "kernels to compile none" in " ".join(info.split())
    assert "index.html" in run("from lumagrid._cli import main; main(['demo'])", site, **empty)
    assert not list(tmp_path.glob("cache/**/*.kernel"))


def test_the_switch_leaves_the_kernels_out(tmp_path):
    assert build(ROOT, tmp_path, LUMAGRID_PRECOMPILE="off").endswith("-py3-none-any.whl")
    assert not list(tmp_path.rglob("*.kernel"))


def test_a_compiler_that_crashes_fails_a_release_but_no_install(tmp_path):
    source, broken = tmp_path / "source", tmp_path / "broken"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "data", "docs")
    )
    broken.mkdir()
    (broken / "numba.py").write_text("import os; os.abort()")
    site, crashing = tmp_path / "site", {"PYTHONPATH": str(broken)}
    assert build(source, site, LUMAGRID_PRECOMPILE="host", **crashing).endswith("-any.whl")
    assert (site / "lumagrid" / "__init__.py").exists()
    with pytest.raises(AssertionError, match=r"precompile\.py"):
        build(source, tmp_path / "release", LUMAGRID_PRECOMPILE="release", **crashing)
