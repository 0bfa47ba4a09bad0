"""Folders, bad files, collisions and Ctrl-C."""

import io
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import lumagrid as lg
from bench.images import noise
from lumagrid._files import reading
from tests import processes
from tests.files.others import encoded, load, sample, save


def listing(folder):
    return sorted(os.listdir(folder))


def test_a_bad_file_does_not_stop_the_rest(run):
    for name in ("a.png", "c.JPG", "deeper/d.png"):
        save(f"in/{name}", sample())
    for name in ("b.png", "notes.txt", "._a.png"):
        Path("in", name).write_text("not a picture")
    outcome = run("blur in missing.png -o out")
    note, bad, missing, total = outcome.err.splitlines()
    assert outcome.status == 1
    assert note.endswith("deeper, notes.txt")
    assert "b.png: it is damaged" in bad
    assert missing == "error: missing.png: No such file or directory"
    assert total == "error: 2 of 4 files failed"
    assert listing("out") == ["a.png", "c.JPG"]


def test_an_unforeseen_error_does_not_stop_the_rest(run, monkeypatch):
    save("in/a.png", sample(1))
    save("in/b.png", sample())
    monkeypatch.setattr(lg, "box_blur", lambda image, **_: image[..., [0, 1, 2]])
    outcome = run("blur in -o out")
    assert outcome.status == 1
    assert "a.png: it caused an unexpected IndexError" in outcome.err
    assert listing("out") == ["b.png"]


def test_recursive_mirrors_the_tree(run):
    names = ["a.png", "x/a.png", "x/y/b.png", "z.png/c.png"]
    for index, name in enumerate([*names, ".hidden/d.png"]):
        save(f"in/{name}", sample() // (index + 1))
    for _ in range(2):  # The second run must not take the first one's results.
        assert run("blur in -o in/out --recursive --overwrite --size 1") == (0, "", "")
    results = [path for path in Path("in/out").rglob("*") if path.is_file()]
    assert sorted(path.relative_to("in/out").as_posix() for path in results) == names
    for name in names:
        assert_array_equal(load(f"in/out/{name}"), load(f"in/{name}"))
    rows = run("normalize in/x -r -o rows.npy").out.split()
    assert [Path(row).as_posix() for row in rows] == ["in/x/a.png", "in/x/y/b.png"]


@pytest.mark.skipif(os.name != "posix", reason="makes a symbolic link")
def test_recursive_does_not_follow_a_loop(run):
    save("in/a.png", sample())
    os.symlink("..", "in/loop")
    assert "links to folders" in run("blur in -o out -r").err
    assert listing("out") == ["a.png"]


def test_a_subfolder_that_cannot_be_listed_does_not_stop_the_rest(run, monkeypatch):
    def iterdir(folder, real=Path.iterdir):
        if folder.name == "locked":
            raise PermissionError
        return real(folder)

    save("in/locked/a.png", sample())
    save("in/open/b.png", sample())
    monkeypatch.setattr(Path, "iterdir", iterdir)
    outcome = run("blur in -o out -r")
    assert (outcome.status, listing("out/open")) == (1, ["b.png"])
    assert "locked" in outcome.err


def test_quality_reaches_the_formats_that_have_one(run):
    save("in/a.jpg", sample())
    save("in/b.png", sample())
    assert run("blur in -o out --size 1 --quality 40") == (0, "", "")
    expected = Image.open(io.BytesIO(encoded("jpeg", quality=40))).quantization
    assert Image.open("out/a.jpg").quantization == expected
    assert_array_equal(load("out/b.png"), sample())
    assert "--quality has no effect" in run("blur in/b.png -o b.png --quality 40").err


def test_a_comparison_never_replaces_its_input(run):
    save("a-compare.jpg", sample())
    outcome = run("blur a-compare.jpg -o a.png --compare --overwrite")
    assert outcome.status == 2
    assert "would replace the input" in outcome.err


def test_the_output_may_be_inside_the_input(run):
    save("in/a.png", sample())
    for _ in range(2):
        assert run("blur in -o in/out --overwrite --format tif").status == 0
    assert listing("in/out") == ["a.tif"]


@pytest.mark.parametrize(
    ("line", "existing"),
    [
        ("blur a.png -o b.png", "b.png"),
        ("blur a.png -o .", "a.png"),
        ("blur a.png -o b.png --compare", "b-compare.jpg"),
        ("normalize a.png -o b.npy", "b.npy"),
    ],
)
def test_nothing_is_overwritten_unasked(run, line, existing):
    Path(existing).write_text("precious")
    save("a.png", sample())
    before = Path(existing).read_bytes()
    assert "--overwrite" in run(line).err
    assert Path(existing).read_bytes() == before
    assert run(f"{line} --overwrite").status == 0
    assert Path(existing).read_bytes() != before


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("x/a.png", "y/a.png", ""),
        ("x/a.png", "y/A.PNG", ""),
        ("x/\u00e9.png", "y/e\u0301.png", ""),
        ("a.png", "a.jpg", "--format tif"),
        ("a.png", "a.jpg", "--compare"),
        ("a.jpg", "a-compare.jpg", "--compare"),
    ],
)
def test_collisions_are_refused_before_any_work(run, first, second, options):
    save(first, sample())
    save(second, sample())
    outcome = run(f"blur {first} {second} -o out --overwrite {options}")
    assert outcome.status == 2
    assert "would both be written" in outcome.err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("blur in -o out --size 4", "size must be odd"),
        ("blur in -o out --size 65536", "from 1 to 65535"),
        ("smooth in -o out --sigma-color 0", "sigma_color"),
        ("enhance in -o out --detail much", "--detail"),
        ("blur in -o out.png", "name a folder"),
        ("blur in/a.png -o out.bmp", "must end in"),
        ("blur in/a.png -o out.png --format jpg", "contradicts"),
        ("normalize in -o out.png", ".npy"),
        ("normalize in -o out.npy --mean 1,2", "one number or three"),
        ("blur in", "--output"),
        ("blur in -o out --quality 0", "--quality"),
    ],
)
def test_a_bad_command_is_one_line(run, line, cause):
    save("in/a.png", sample())
    save("in/b.png", sample())
    outcome = run(line)
    (message,) = outcome.err.splitlines()
    assert outcome.status == 2
    assert cause in message
    assert listing(".") == ["in"]


@pytest.mark.parametrize("channels", [3, 4])
def test_floats_out_of_range_name_the_option(run, channels):
    save("in.tif", sample(channels, "float32") * np.float32([255, 255, 255, 1][:channels]))
    assert "--value-range LOW HIGH" in run("smooth in.tif -o out.tif").err
    assert run("smooth in.tif -o out.tif --value-range 0 255").status == 0


@pytest.mark.parametrize("fault", [MemoryError(), lg.BackendUnavailableError("the device failed")])
def test_a_failed_operator_writes_no_file(run, monkeypatch, fault):
    def fail(*_, **__):
        raise fault

    save("in.png", sample())
    monkeypatch.setattr("refimpl.blur.box_blur", fail)
    outcome = run("blur in.png -o out.png --backend reference")
    assert (outcome.status, len(outcome.err.splitlines())) == (1, 1)
    assert listing(".") == ["in.png"]


def test_the_next_file_is_decoded_while_one_is_computed(run, monkeypatch):
    save("in/a.png", sample())
    save("in/b.png", sample())
    read, second_is_read = reading.read_for, threading.Event()

    def watched_read(kind, path):
        if path.name == "b.png":
            second_is_read.set()
        return read(kind, path)

    monkeypatch.setattr(reading, "read_for", watched_read)
    overlaps = []
    monkeypatch.setattr(lg, "write", lambda *_, **__: overlaps.append(second_is_read.wait(20)))
    run("blur in -o out")
    assert overlaps == [True, True]


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_leaves_only_whole_files():
    pixels = noise(1000, 1000, 3, "uint8")
    for index in range(12):
        save(f"in/{index}.tif", pixels)
    Path("out").mkdir()
    line = "-m lumagrid blur in -o out --format png --size 1 --backend reference"
    with subprocess.Popen(
        [sys.executable, *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        while child.poll() is None and not (
            len(listing("out")) > 1 and listing("out")[0][0] == "."
        ):
            pass
        child.send_signal(signal.SIGINT)
        assert child.communicate()[1].strip() == "error: interrupted"
    assert child.returncode == 130
    assert 1 <= len(listing("out")) < 12
    for name in listing("out"):
        assert not name.startswith(".")
        assert_array_equal(load(f"out/{name}"), pixels)


def test_pillows_memory_is_used_again_for_the_next_file(monkeypatch):
    monkeypatch.delenv("PILLOW_BLOCKS_MAX", raising=False)
    for name in "abc":
        save(f"in/{name}.jpg", sample())
    line = ["blur", os.path.abspath("in"), "-o", os.path.abspath("out"), "--backend=reference"]
    code = f"""
        from lumagrid._cli import main
        assert main({line}) == 0
        from PIL import Image
        assert Image.core.get_stats()["reused_blocks"]
    """
    processes.run(code)
