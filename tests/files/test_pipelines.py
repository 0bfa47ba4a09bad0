"""The command in pipes and under schedulers, and what it says of inputs that it doubts."""

import io
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lumagrid as lg
from bench.images import photo
from lumagrid._cli import command, main
from lumagrid._files import colour
from lumagrid._files.picture import ColourTags
from tests import processes
from tests.files.others import SRGB_PROFILE, load, planes, sample, save

posix = pytest.mark.skipif(os.name != "posix", reason="needs named pipes and signals")
REFERENCE = "--backend reference"


@pytest.fixture
def pipe(monkeypatch, capsysbinary):
    """Run a command line with these bytes as its input; give its status, output and messages."""

    def pipe(line, content=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        status = main(f"{line} {REFERENCE}".split())
        out, err = capsysbinary.readouterr()
        return status, out, err.decode()

    return pipe


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "exr", "hdr"])
def test_streams_give_the_bytes_that_names_give(pipe, suffix):
    lg.write(f"in.{suffix}", sample())
    content = Path(f"in.{suffix}").read_bytes()
    assert pipe(f"blur in.{suffix} -o named.{suffix}")[0] == 0
    expected = Path(f"named.{suffix}").read_bytes()
    assert pipe("blur - -o -", content) == (0, expected, "")
    assert pipe(f"blur in.{suffix} -o -") == (0, expected, "")
    assert pipe(f"blur - -o piped.{suffix}", content) == (0, b"", "")
    assert Path(f"piped.{suffix}").read_bytes() == expected


def test_a_piped_stack_keeps_its_pages_unless_the_format_has_none(pipe):
    lg.write(stack := io.BytesIO(), planes(), format="tif", channel_axis=None)
    _, out, _ = pipe("blur - -o - --size 1", stack.getvalue())
    assert_array_equal(lg.read(out, pages="all").pixels, planes())
    _, out, err = pipe("blur - -o - --size 1 --format png", stack.getvalue())
    assert out.startswith(b"\x89PNG")
    assert err.startswith("warning: <stdin>:")


@pytest.mark.parametrize(
    ("line", "content", "status", "cause"),
    [
        ("blur - -o -", b"", 1, "empty"),
        ("blur - -o -", b"some text", 1, "<stdin>"),
        ("blur - -o out/", b"", 2, "no name"),
        ("blur - a.png -o out", b"", 2, "no name"),
        ("blur . -o -", b"", 2, "one picture"),
        ("blur a.png -o - --compare", b"", 2, "one picture"),
    ],
)
def test_what_a_stream_cannot_do(pipe, line, content, status, cause):
    save("a.png", sample())
    outcome = pipe(line, content)
    assert outcome[:2] == (status, b"")
    assert cause in outcome[2]
    assert os.listdir() == ["a.png"]


def test_a_picture_is_not_written_to_a_terminal(pipe, monkeypatch):
    save("a.png", sample())
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    status, out, err = pipe("blur a.png -o -")
    assert (status, out, "terminal" in err) == (2, b"", True)


@posix
def test_a_named_pipe_in_a_folder_is_skipped(run):
    save("in/b.png", sample())
    os.mkfifo("in/a.png")
    outcome = run(f"blur in -o out {REFERENCE}")
    assert (outcome.status, os.listdir("out")) == (0, ["b.png"])
    assert "a.png" in outcome.err


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_in_the_middle_of_a_file_leaves_none_of_it(name):
    save("in.png", sample())
    program = f"""if True:
        import signal, sys
        from lumagrid._cli import main
        from lumagrid._files.codecs import png
        signal.signal(signal.{name}, signal.SIG_DFL)
        png.encode = lambda file, _: (file.write(b"half"), signal.raise_signal(signal.{name}))
        sys.exit(main())
    """
    line = [sys.executable, "-c", program, *f"blur in.png -o out/a.png {REFERENCE}".split()]
    status = subprocess.run(line, env={**os.environ, "PYTHONPATH": str(processes.ROOT)}).returncode
    assert (status, os.listdir("out")) == (128 + getattr(signal, name), [])


@pytest.mark.parametrize("line", ["tonemap", "enhance", "denoise", "adjust --shadows 1"])
def test_infinity_is_the_brightest_light(run, line):
    light = sample(3, "float32") * 50
    light[3, 4] = light.max()
    save("in/finite.exr", light)
    light[3, 4] = np.inf
    save("in/a.exr", light)
    save("in/b.exr", light)
    outcome = run(f"{line} in -o out --format exr {REFERENCE}")
    assert outcome.status == 0
    warned = [Path(each.split(": ")[1]).name for each in outcome.err.splitlines()]
    assert warned == ["a.exr", "b.exr"]
    assert_array_equal(load("out/a.exr"), load("out/finite.exr"))


def test_twelve_bits_get_a_warning_that_names_the_file_and_the_flag(run):
    save("in.png", sample(3, "uint16") >> 4)
    err = run(f"smooth in.png -o out.png {REFERENCE}").err
    assert err.startswith("warning: in.png: ")
    assert "--value-range LOW HIGH" in err


def test_adjust_without_a_slider_leaves_its_input_alone(run):
    save("a.jpg", sample())
    before = Path("a.jpg").read_bytes()
    outcome = run(f"adjust a.jpg -o a.jpg --overwrite {REFERENCE}")
    assert (outcome.status, Path("a.jpg").read_bytes()) == (0, before)
    assert "--shadows" in outcome.err
    assert run(f"adjust a.jpg -o a.png {REFERENCE}").status == 0
    assert_array_equal(load("a.png"), lg.read("a.jpg").pixels)


LARGE = photo(192, 288, 3, "uint8")
OWN_SRGB, P3 = (colour.profile_for(ColourTags(cicp=(code, 13)), 3) for code in (1, 12))


@pytest.mark.parametrize(
    ("large", "profile", "doubt"),
    [
        (LARGE, OWN_SRGB, ""),
        (LARGE.astype(np.uint16) * 257, None, ""),
        (LARGE, P3, "another colour space"),
        (LARGE[:, ::-1], SRGB_PROFILE, "does not look like"),
        (LARGE // 2, SRGB_PROFILE, "does not look like"),
    ],
    ids=["the same space", "no profile", "P3", "mirrored", "already edited"],
)
def test_transfer_doubts_a_picture_that_the_small_one_is_no_copy_of(run, large, profile, doubt):
    small = lg.box_blur(LARGE, 7, backend="reference")[4::8, 4::8]
    lg.write(
        "small.jpg", small, like=lg.Picture(pixels=small, icc_profile=SRGB_PROFILE), quality=70
    )
    lg.write("large.png", large, like=lg.Picture(pixels=large, icc_profile=profile))
    outcome = run(f"transfer small.jpg small.jpg large.png -o out.png {REFERENCE}")
    assert (outcome.status, outcome.err.count("warning: large.png")) == (0, bool(doubt))
    assert doubt in outcome.err


@pytest.mark.parametrize("name", command.commands)
def test_help_ends_with_examples_that_parse(run, name, monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda _, value, *__: value)  # No file need exist.
    examples = run(f"{name} --help").out.partition("Examples:")[2].strip().splitlines()
    assert examples
    for example in examples:
        program, used, *arguments = shlex.split(example.partition("<")[0].partition(">")[0])
        assert (program, used) == ("lumagrid", name)
        command.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_filter_imports_only_what_it_needs(backend):
    save("in.jpg", sample())
    unwanted = {"dask", "imagecodecs", "OpenImageIO", "tifffile", "torch", "lumagrid._cli.demo"}
    unwanted |= {"numba", "importlib.metadata"} if backend == "reference" else {"scipy.ndimage"}
    line = [
        "blur",
        os.path.abspath("in.jpg"),
        "-o",
        os.path.abspath("out.jpg"),
        "--backend",
        backend,
    ]
    code = f"""
        import sys
        from lumagrid._cli import main
        assert main({line}) == 0
        assert not {unwanted} & set(sys.modules), {unwanted} & set(sys.modules)
    """
    processes.run(code)
