"""The command prints in whatever encoding its output has."""

import io
import sys

import pytest

from bench.images import DATA
from lumagrid._cli import command, main
from tests import processes
from tests.files.others import sample, save


@pytest.fixture(params=["cp1251", "cp437", "cp932", "koi8-r", "latin-1"])
def printed(request, monkeypatch):
    """Run a command line, and give its exit status and all that it printed."""

    def printed(*arguments):
        stream = io.TextIOWrapper(io.BytesIO(), request.param, write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            patch.setattr(sys, "stderr", stream)
            return main(arguments), stream.buffer.getvalue().decode(request.param)

    return printed


def test_info_prints(printed):
    status, output = printed("info")
    assert status == 0
    assert "vector width" in output
    assert "\\" not in output.partition("vector width")[2].splitlines()[0]


def test_help_prints(printed):
    for name in command.commands:
        status, output = printed(name, "--help")
        assert (status, output.split()[:3]) == (0, ["Usage:", "lumagrid", name])


def test_names_and_sizes_print(printed):
    save("in/a 한.png", sample())
    save("in/b.png", sample()[1:])
    status, output = printed("normalize", "in", "-o", "out.npy")
    assert status == 1
    assert "a \\ud55c.png" in output
    assert "it is 36x23" in output.replace("×", "x")


@pytest.mark.slow
def test_a_process_that_has_used_openimageio_ends_in_silence(tmp_path):
    line = ["lumagrid", "blur", str(DATA / "interior.exr"), "-o", str(tmp_path / "soft.exr")]
    output = processes.run(
        f"import runpy, sys; sys.argv = {line}; runpy.run_module('lumagrid', None, '__main__')"
    )
    assert (tmp_path / "soft.exr").exists()
    assert "leaked" not in output
