"""`read` and `write` on bad files, bad arguments and bad disks."""

import os
import pickle
import struct
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

import lumagrid as lg
from bench.images import LAYOUTS
from tests.files.others import SRGB_PROFILE, linear_profile, load, sample, save

SUFFIXES = ["jpg", "png", "tif", "webp", "exr", "hdr"]


def test_importing_needs_no_file_library():
    code = "import sys, lumagrid; sys.exit(bool({'OpenImageIO', 'click'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("kept", [0, 0.05, 0.8])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_truncated_files_are_refused(suffix, kept):
    path = Path(f"cut.{suffix}")
    save(path.name, sample(3, "float32" if suffix in ("exr", "hdr") else "uint8"))
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(ValueError, match=f"cannot read {path}: it is damaged"):
        lg.read(path)


def test_a_huge_file_is_refused_by_its_header():
    save("huge.png", sample())
    data = Path("huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + data[24:29]
    crc = struct.pack(">I", zlib.crc32(header))
    Path("huge.png").write_bytes(data[:12] + header + crc + data[33:] + bytes(2**20))
    with pytest.raises(ValueError, match=r"huge.png.*7 GiB"):
        lg.read("huge.png")


def test_unsupported_files_name_the_cause():
    save("raw.dng", sample(), format="tiff")
    save("gif.png", sample(), format="gif")
    save("signed.tif", sample(1).astype(np.int16))
    Image.new("LAB", (3, 2)).save("lab.tif")
    causes = {"raw.dng": "supported", "gif.png": "gif", "signed.tif": "int16", "lab.tif": "LAB"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"cannot read {name}: .*{cause}"):
            lg.read(name)
    with pytest.raises(FileNotFoundError, match=r"missing\.png"):
        lg.read("missing.png")


def test_content_counts_for_more_than_the_suffix():
    save("png.jpg", sample(), format="png")
    assert_array_equal(lg.read("png.jpg").pixels, sample())


def test_a_picture_can_be_pickled_and_captioned():
    save("in.png", sample(), icc_profile=SRGB_PROFILE)
    picture = pickle.loads(pickle.dumps(lg.read("in.png")))
    lg.write("out.jpg", picture.pixels, like=replace(picture, metadata={"Model": "R5"}))
    assert Image.open("out.jpg").getexif()[ExifTags.Base.Model] == "R5"
    assert Image.open("out.jpg").info["icc_profile"] == SRGB_PROFILE


def test_a_profile_that_no_longer_applies_is_dropped():
    save("in.tif", sample(3, "float32"), iccprofile=linear_profile())
    picture = lg.read("in.tif")
    assert picture.linear
    for name, pixels in {"shown.png": sample(), "grey.tif": sample(1, "float32")}.items():
        with pytest.warns(UserWarning, match="profile"):
            lg.write(name, pixels, like=picture)
        assert not Image.open(name).info.get("icc_profile")


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "planar"])
def test_any_layout_is_written(layout):
    lg.write("out.png", LAYOUTS[layout][0](sample(3, "uint16")))
    assert_array_equal(load("out.png"), sample(3, "uint16"))


@pytest.mark.parametrize(
    ("name", "pixels", "error", "cause"),
    [
        ("out.bmp", sample(), ValueError, "supported formats"),
        ("out.png", sample().astype(int), TypeError, "astype"),
        ("out.png", sample()[None], ValueError, "one image"),
        ("out.png", sample().transpose(2, 0, 1), ValueError, "channels last"),
        ("out.webp", np.zeros((1, 17000, 3), np.uint8), OSError, "out.webp.*16383"),
        ("nowhere/out.png", sample(), FileNotFoundError, "folder does not exist"),
    ],
)
def test_a_refused_write_leaves_nothing(name, pixels, error, cause):
    with pytest.raises(error, match=cause):
        lg.write(name, pixels)
    assert os.listdir() == []


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
@pytest.mark.parametrize("side", [24, 400])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_spares_the_old_file(suffix, side):
    old = Path(f"old.{suffix}")
    old.write_text("precious")
    code = f"""if True:
        import resource, numpy as np, lumagrid as lg
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        lg.write("{old}", np.random.default_rng(0).integers(0, 256, ({side}, {side}, 3), np.uint8))
    """
    child = subprocess.run(
        [sys.executable, "-Bc", code], capture_output=True, text=True, timeout=30
    )
    assert f"OSError: cannot write {old}" in child.stderr
    assert os.listdir() == [old.name]
    assert old.read_text() == "precious"
