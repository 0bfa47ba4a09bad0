"""Stored machine code: never stale, never trusted when damaged, and found wherever it may lie."""

import compileall
import io
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from kernels_cpu.jit import cache
from tests.processes import ROOT, run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return cache.writable_folder()


def fetch(key="a", code=b"code" * 3000):
    """The code, and whether it had to be compiled."""
    compiled = []
    return cache.fetch("kernel", key, lambda: compiled.append(1) or code), bool(compiled)


DAMAGE = {
    "zeros": lambda stored: stored[:4000] + bytes(4096) + stored[8096:],
    "one bit": lambda stored: stored[:-1] + bytes([stored[-1] ^ 1]),
    "cut short": lambda stored: stored[:-1],
    "empty": lambda stored: b"",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_mended(folder, damage):
    code, _ = fetch()
    (path,) = folder.iterdir()
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [fetch(), fetch()] == [(code, True), (code, False)]


def test_what_the_install_brought_is_used_unless_it_is_damaged(folder, tmp_path, monkeypatch):
    code, _ = fetch()
    monkeypatch.setattr(cache, "PRECOMPILED", folder.rename(tmp_path / "precompiled"))
    assert fetch() == (code, False)
    (path,) = cache.PRECOMPILED.iterdir()
    path.write_bytes(DAMAGE["zeros"](path.read_bytes()))
    assert [fetch(), fetch()] == [(code, True), (code, False)]


def test_a_file_under_another_kernels_name_is_not_trusted(folder):
    fetch("a", b"first"), fetch("b", b"second")
    one, other = folder.iterdir()
    one.write_bytes(other.read_bytes())
    assert [fetch("a", b"first")[0], fetch("b", b"second")[0]] == [b"first", b"second"]


def test_a_full_disk_only_costs_time(folder, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", refuse)
    assert fetch(code=b"code") == fetch(code=b"code") == (b"code", True)


def test_racing_writers_leave_one_whole_file(folder):
    with ThreadPoolExecutor(8) as pool:
        assert len({code for code, _ in pool.map(lambda _: fetch(), range(64))}) == 1
    assert len(list(folder.iterdir())) == 1


def test_a_full_cache_loses_what_has_lain_unused_for_longest(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3 * 12_500)
    (folder / "notes.txt").write_bytes(bytes(100_000))
    for key in "abc":
        fetch(key)
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    fetch("a"), fetch("c"), fetch("d")
    assert [fetch(key)[1] for key in "acdb"] == [False, False, False, True]
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_is_told_of_compiling_and_only_once(folder, monkeypatch, is_terminal):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    cache.announce_compiling.cache_clear()
    fetch("a"), fetch("b")
    assert stream.getvalue().count("\n") == stream.getvalue().count("compiling") == is_terminal


def test_asking_whether_code_is_stored_compiles_nothing(folder):
    with cache.stored_only(), pytest.raises(cache.NotCompiledError):
        fetch()
    assert fetch()[1]


@pytest.fixture
def install(tmp_path):
    """A copy of the packages, to change, to pack or to lock."""
    for package in ("lumagrid", "refimpl", "kernels_cpu"):
        shutil.copytree(
            ROOT / package,
            tmp_path / "site" / package,
            ignore=shutil.ignore_patterns("__pycache__"),
            copy_function=shutil.copy,  # The default needs a call that Wine 8 lacks.
        )
    return tmp_path / "site"


KEYS = """
import numpy as np, lumagrid as lg
from kernels_cpu.jit import cache, toolkit
from kernels_cpu.runtime.plans import Plan
cache.fetch = lambda name, key, compile_anew: print(name, key)
toolkit.load_object = lambda code, symbol: 1
Plan.run = lambda plan, job: 0
for function in (lg.box_blur, lg.normalize, lg.tone_map):
    function(np.ones((40, 40, 3), np.float32))
"""
EVERYTHING = {"blur", "converters", "laplacian", "normalize", "tonemap"}


def keys(cwd=ROOT, **environment):
    return set(run(KEYS, cwd, **environment).splitlines())


def edit(path):
    path.write_bytes(path.read_bytes() + b"\nEDITED = True\n")


@pytest.mark.slow
def test_an_edit_changes_the_keys_of_the_kernels_that_use_it_and_no_others(install):
    users = {
        "kernels_cpu/jit/toolkit.py": EVERYTHING,
        "kernels_cpu/simd/memory.py": EVERYTHING,
        "kernels_cpu/runtime/tiles.py": EVERYTHING - {"converters"},
        "kernels_cpu/rows/borders.py": {"blur"},
        "kernels_cpu/operators/normalize/__init__.py": {"normalize"},
        "kernels_cpu/operators/laplacian/up.py": {"laplacian", "tonemap"},
        "kernels_cpu/operators/bgu/__init__.py": set(),
        "refimpl/tonemap.py": {"tonemap"},
        "lumagrid/_operators/blur.py": set(),
    }
    before = keys(install)
    for path, expected in users.items():
        edit(install / path)
        after = keys(install)
        assert {key.partition(".")[0] for key in after - before} == expected, path
        before = after


@pytest.mark.slow
@pytest.mark.skipif("x86" not in platform.machine(), reason="levels are x86's")
def test_the_key_is_the_level_of_instructions_and_not_the_model():
    avx2 = "+avx,+avx2,+fma,+f16c,+bmi2"
    haswell = keys(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=avx2)
    assert haswell == keys(NUMBA_CPU_NAME="znver3", NUMBA_CPU_FEATURES=avx2 + ",+sha,-avx512f")
    assert not haswell & keys(NUMBA_CPU_NAME="generic")


# Prints a result, and whether its kernels had to be compiled.
PROBE = """
import numpy as np, lumagrid as lg
from kernels_cpu.jit.cache import announce_compiling
print(lg.normalize(np.full((64, 3), 2, np.float32))[0, 0], announce_compiling.cache_info().misses)
"""
COMPILED, LOADED = ["2.0", "1"], ["2.0", "0"]
needs_posix = pytest.mark.skipif(os.name == "nt", reason="no variable moves the user's cache")


@pytest.mark.slow
def test_the_cache_notices_a_changed_helper(install):
    assert [run(PROBE, install, NUMBA_CACHE_DIR="").split() for _ in "12"] == [COMPILED, LOADED]
    helper = install / "kernels_cpu" / "simd" / "arithmetic.py"
    helper.write_text(helper.read_text().replace('"mul", "fmul"', '"mul", "fadd"'))
    assert run(PROBE, install, NUMBA_CACHE_DIR="").split() == ["4.0", "1"]


@pytest.mark.slow
def test_an_edit_under_a_running_process_does_not_get_the_old_code(install):
    code = """
import pathlib, kernels_cpu.operators.normalize
helper = pathlib.Path("kernels_cpu/simd/arithmetic.py")
helper.write_text(helper.read_text().replace('"mul", "fmul"', '"mul", "fadd"'))
"""
    clean = {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": 1}
    assert run(code + PROBE, install, **clean).split() == COMPILED
    assert run(PROBE, install, **clean).split() == ["4.0", "1"]


@pytest.mark.slow
@needs_posix
def test_a_read_only_cache_is_used_and_none_at_all_costs_only_time(install):
    # A file where a folder should go stops even root.
    (blocked := install / "blocked").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    assert run(PROBE, install, **homes).split() == COMPILED
    locked = "import os; os.access = lambda *_: False"
    assert run(locked + PROBE, install, **homes).split() == LOADED
    shutil.rmtree(install / "kernels_cpu" / "__pycache__" / "kernels")
    assert run(locked + PROBE, install, **homes).split() == COMPILED
    assert not list(install.rglob("*.kernel"))


def zipped(install, place):
    return shutil.make_archive(place, "zip", install)


def without_source(install, place):
    shutil.copytree(install, place, dirs_exist_ok=True)
    assert compileall.compile_dir(place, force=True, legacy=True, quiet=1)
    for source in place.rglob("*.py"):
        source.unlink()
    return place


@pytest.mark.slow
@needs_posix
@pytest.mark.parametrize("pack", [zipped, without_source])
def test_a_packed_copy_keeps_its_kernels_until_it_is_updated(install, tmp_path, pack):
    def probe(path):
        homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], tmp_path)
        return run(PROBE, tmp_path, PYTHONPATH=path, NUMBA_CACHE_DIR="", **homes).split()

    packed = pack(install, tmp_path / "app")
    assert [probe(packed), probe(packed)] == [COMPILED, LOADED]
    edit(install / "kernels_cpu" / "operators" / "normalize" / "__init__.py")
    assert probe(pack(install, tmp_path / "app")) == COMPILED
