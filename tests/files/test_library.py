"""`read` and `write` on bad files, bad arguments and bad disks."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

import lumagrid as lg
from bench.images import LAYOUTS, photo, to_unit
from tests import processes
from tests.files.others import SRGB_PROFILE, difference, linear_profile, load, sample, save

SUFFIXES = ["jpg", "png", "tif", "webp", "avif", "heic", "exr", "hdr"]


def test_importing_needs_no_file_library():
    libraries = {"OpenImageIO", "PIL", "click", "imagecodecs", "pillow_heif", "tifffile"}
    code = f"import sys, lumagrid; print({libraries} & set(sys.modules))"
    assert processes.run(code).strip() == "set()"


def test_unsupported_files_name_the_cause():
    save("raw.dng", sample(), format="tiff")
    save("gif.png", sample(), format="gif")
    save("wide.tif", sample(1).astype(np.int32))
    Image.new("LAB", (3, 2)).save("lab.tif")
    causes = {"raw.dng": "supported", "gif.png": "gif", "wide.tif": "int32", "lab.tif": "LAB"}
    imagecodecs.imwrite("deep.jpg", sample(3, "uint16") >> 4, bitspersample=12)
    samples = np.empty((2, 2), object)
    samples.fill(np.float32([1, 2]))
    OpenEXR.File(
        {"type": OpenEXR.deepscanline, "compression": OpenEXR.ZIPS_COMPRESSION}, {"Z": samples}
    ).write("deep.exr")
    causes |= {"deep.jpg": "12-bit", "deep.exr": "deep image"}
    imagecodecs.imwrite("boxed.jpg", sample(), codec="jpegxl", usecontainer=True)
    save("wavelets.jpg", sample(), format="jpeg2000")
    causes |= {"boxed.jpg": "really a jxl", "wavelets.jpg": "really a jp2"}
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


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "heic"])
def test_quality_trades_size_for_error(suffix):
    sizes, errors = [], []
    for quality in (20, 60, None):
        lg.write(name := f"{quality}.{suffix}", photo(64, 96, 3, "uint8"), quality=quality)
        sizes.append(os.path.getsize(name))
        errors.append(difference(lg.read(name).pixels, photo(64, 96, 3, "uint8")))
    assert sizes[0] < sizes[1] < sizes[2]
    assert errors[0] > errors[1] > errors[2]


def test_bad_keywords_name_the_fix():
    for quality, error in {0: ValueError, 101: ValueError, 0.9: TypeError, "9": TypeError}.items():
        with pytest.raises(error, match=r"quality must be.* from 1 to 100"):
            lg.write("out.jpg", sample(), quality=quality)
    with pytest.raises(TypeError, match="channel_axis"):
        lg.write("out.png", sample(), channel_axis="first")
    with pytest.warns(UserWarning, match="quality has no effect on PNG"):
        lg.write("out.png", sample(), quality=50)
    with pytest.raises(ValueError, match="'first' or 'all'"):
        lg.read("out.png", pages=2)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_is_read_is_an_ordinary_array(suffix):
    lg.write(f"out.{suffix}", sample().transpose(2, 0, 1), channel_axis=0)
    picture = lg.read(f"out.{suffix}")
    assert picture.pixels.flags.writeable
    assert picture.pixels.flags.c_contiguous
    assert difference(to_unit(picture.pixels), sample() / 255) < 0.015
    assert_array_equal(pickle.loads(pickle.dumps(picture)).pixels, picture.pixels)
    batch = lg.read(f"out.{suffix}", pages="all")
    assert_array_equal(batch.pixels, picture.pixels[None], strict=True)
    lg.write(f"again.{suffix}", batch.pixels, like=batch)
    assert lg.read(f"again.{suffix}").pixels.shape == sample().shape


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_a_replaced_file_keeps_its_permissions(run, mode):
    save("in.png", sample())
    os.chmod("in.png", mode)
    os.utime("in.png", (0, 0))
    assert run("blur in.png -o in.png --overwrite").status == 0
    assert os.stat("in.png").st_mode & 0o777 == mode
    assert os.stat("in.png").st_mtime > 0
    assert_array_equal(load("in.png"), lg.box_blur(sample()))


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_spares_the_old_file(suffix):
    old = Path(f"old.{suffix}")
    old.write_text("precious")
    code = f"""if True:
        import resource, numpy as np, lumagrid as lg
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        for side in (24, 200):
            try:
                lg.write("{old}", np.random.default_rng(0).integers(0, 256, (side, side, 3), "u1"))
            except OSError as error:
                print(error)
    """
    child = subprocess.run(
        [sys.executable, "-Bc", code], capture_output=True, text=True, timeout=60
    )
    assert child.stdout.count(f"cannot write {old}") == 2, child.stderr
    assert os.listdir() == [old.name]
    assert old.read_text() == "precious"
