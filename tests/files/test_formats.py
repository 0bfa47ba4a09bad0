"""Each kind of file, written by another library, through the command, and read by another."""

import os
from pathlib import Path

import numpy as np
import OpenEXR
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps
from PIL.TiffImagePlugin import IFDRational

import lumagrid as lg
from bench.images import noise
from tests.files.others import SRGB_PROFILE, load, sample, save, srgb

Tag = ExifTags.Base
WITH_EXIF = ["jpg", "png", "tif", "webp", "avif"]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [("png", "uint8"), ("png", "uint16"), ("tif", "uint8"), ("tif", "uint16"), ("tif", "float32")],
)
def test_lossless_files_keep_every_bit(copy, suffix, dtype, channels):
    pixels = sample(channels, dtype) - np.array(dtype == "uint16", dtype) * (sample(channels) > 0)
    save(f"in.{suffix}", pixels)
    assert copy(f"in.{suffix}", f"out.{suffix}") == ""
    assert_array_equal(load(f"out.{suffix}"), pixels, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("channels", [1, 3])
def test_exr_keeps_every_bit(copy, dtype, channels):
    pixels = sample(channels, dtype) * 500 - 1
    save("in.exr", pixels)
    assert copy("in.exr", "out.exr") == ""
    assert_array_equal(load("out.exr"), pixels, strict=True)


@pytest.mark.parametrize("channels", [1, 3])
def test_radiance_is_not_clipped(copy, channels):
    save("in.exr", sample(channels, "float32") * 500)
    assert "8 significant bits" in copy("in.exr", "out.hdr")
    copy("out.hdr", "back.exr")
    expected = np.broadcast_to(np.atleast_3d(load("in.exr")), (24, 36, 3))
    for name in ("out.hdr", "back.exr"):
        assert_allclose(load(name), expected, atol=500 / 128)


def test_webp_is_written_without_loss(copy):
    save("in.webp", sample(4), lossless=True)
    copy("in.webp", "out.webp")
    assert_array_equal(load("out.webp"), sample(4))


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_stays_close(copy, channels):
    save("in.jpg", sample(channels), progressive=True)
    copy("in.jpg", "out.jpg")
    assert np.abs(load("out.jpg") - load("in.jpg").astype(int)).mean() < 2


@pytest.mark.parametrize(
    ("mode", "suffix", "shown"),
    [("P", "png", "RGB"), ("P", "tif", "RGB"), ("1", "png", "L"), ("LA", "png", "LA")],
)
@pytest.mark.parametrize("result", ["out.png", "out.tif"])
def test_palette_bilevel_and_grey_with_alpha(copy, mode, suffix, shown, result):
    image = Image.fromarray(sample(4) if mode == "LA" else sample()).convert(mode)
    image.save(f"in.{suffix}")
    copy(f"in.{suffix}", result)
    # Pillow scales a TIFF palette by 256, where the standard says 257.
    atol = 1 if suffix == "tif" else 0
    assert_allclose(
        np.asarray(Image.open(result), int), np.asarray(image.convert(shown)), atol=atol
    )


@pytest.mark.parametrize(
    "options", [{"planarconfig": "separate"}, {"tile": (16, 16)}, {"byteorder": ">"}]
)
def test_tiff_layouts(copy, options):
    pixels = sample(3, "uint16")
    save("in.tif", np.moveaxis(pixels, 2, 0) if "planarconfig" in options else pixels, **options)
    copy("in.tif", "out.tif")
    assert_array_equal(load("out.tif"), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif"])
def test_turned_files_come_out_upright_and_say_so(copy, suffix, orientation):
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif)[Tag.ExifImageWidth] = 36
    save(f"in.{suffix}", sample(), exif=exif)
    copy(f"in.{suffix}", "out.png")
    result = Image.open("out.png")
    assert_array_equal(result, ImageOps.exif_transpose(Image.open(f"in.{suffix}")))
    assert result.getexif().get(Tag.Orientation, 1) == 1
    assert Tag.ExifImageWidth not in result.getexif().get_ifd(ExifTags.IFD.Exif)


@pytest.mark.parametrize("result", WITH_EXIF)
@pytest.mark.parametrize("source", WITH_EXIF)
def test_profile_and_camera_data_survive(copy, source, result):
    exif = Image.Exif()
    exif.update({Tag.Model: 'R5 <"II"> & co', Tag.Copyright: "© é".encode("latin-1")})
    exif[Tag.Artist] = "é 日本".encode()
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {Tag.ExposureTime: IFDRational(1, 250), Tag.ISOSpeedRatings: 200, Tag.Flash: 16}
    )
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (48.0, 8.0, 15.5)})
    save(f"in.{source}", sample(), exif=exif.tobytes(), icc_profile=SRGB_PROFILE)
    assert copy(f"in.{source}", f"out.{result}") == ""
    image = Image.open(f"out.{result}")
    kept = image.getexif()
    assert image.info["icc_profile"] == SRGB_PROFILE
    assert "srgb" not in image.info
    assert kept[Tag.Model] == exif[Tag.Model]
    for text in (Tag.Copyright, Tag.Artist):
        assert kept[text] == Image.open(f"in.{source}").getexif()[text]
    camera = kept.get_ifd(ExifTags.IFD.Exif)
    assert float(camera[Tag.ExposureTime]) == pytest.approx(1 / 250)
    assert camera[Tag.ISOSpeedRatings] == 200
    assert camera[Tag.Flash] == 16
    assert kept.get_ifd(ExifTags.IFD.GPSInfo)[2] == (48, 8, 15.5)


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_becomes_rgb_with_a_warning(copy, suffix):
    Image.fromarray(sample()).convert("CMYK").save(f"in.{suffix}", icc_profile=SRGB_PROFILE)
    assert "CMYK" in copy(f"in.{suffix}", "out.png")
    assert (
        np.abs(load("out.png") - np.asarray(Image.open(f"in.{suffix}").convert("RGB"), int)).max()
        <= 2
    )
    assert "icc_profile" not in Image.open("out.png").info


@pytest.mark.parametrize(
    ("channels", "dtype", "result", "loss"),
    [
        (3, "uint16", "out.jpg", "uint16 was rounded to uint8"),
        (1, "uint16", "out.webp", "uint16 was rounded to uint8"),
        (4, "uint8", "out.jpg", "no alpha"),
        (3, "float32", "out.png", "float32 was rounded to uint16"),
    ],
)
def test_forced_losses_are_reported(copy, channels, dtype, result, loss):
    save("in.tif", sample(channels, dtype))
    (line,) = copy("in.tif", result).splitlines()
    assert line.startswith(f"warning: {result}: ")
    assert loss in line


@pytest.mark.parametrize(
    ("value", "word"), [(-0.5, "clipped"), (0.5, "was rounded"), (2, "clipped")]
)
def test_clipping_is_named_at_either_end(tmp_path, value, word):
    with pytest.warns(UserWarning, match=word):
        lg.write(tmp_path / "out.png", np.float32([[0.25, value]]))


def test_linear_light_is_encoded_for_integer_formats_and_back(copy):
    light = sample(3, "float32") * 2
    save("in.exr", light)
    assert "clipped" in copy("in.exr", "out.png")
    assert_allclose(load("out.png") / 65535, srgb(light), atol=1e-4)
    copy("out.png", "back.exr")
    assert_allclose(load("back.exr"), np.minimum(light, 1), atol=1e-4)


def test_exr_alpha_is_premultiplied_only_in_the_file(copy):
    stored = np.array([[[0.1, 0.2, 0.25, 0.5], [3, 2, 1, 0]]], np.float32)
    save("in.exr", stored)
    assert_allclose(lg.read("in.exr").pixels, [[[0.2, 0.4, 0.5, 0.5], [3, 2, 1, 0]]])
    copy("in.exr", "out.exr")
    assert_allclose(load("out.exr"), stored)
    save("hidden.png", np.array([[[255, 0, 0, 0]]], np.uint8))
    copy("hidden.png", "hidden.exr")
    assert not load("hidden.exr").any()


def test_tiff_with_associated_alpha(copy):
    pixels = np.full((2, 3, 4), (10, 20, 40, 51), np.uint8)
    tifffile.imwrite("in.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    copy("in.tif", "out.png")
    assert load("out.png")[0, 0].tolist() == [50, 100, 200, 51]


def test_exr_depth_is_not_taken_for_alpha(copy):
    OpenEXR.File({}, {"RGB": sample(3, "float32"), "Z": sample(1, "float32")}).write("in.exr")
    assert "channels Z" in copy("in.exr", "out.exr")
    assert_array_equal(load("out.exr"), sample(3, "float32"))


def test_exr_keeps_its_place_in_the_frame(copy):
    windows = {"dataWindow": [[5, 7], [40, 30]], "displayWindow": [[0, 0], [99, 49]]}
    corners = {name: tuple(np.array(box, np.int32)) for name, box in windows.items()}
    save("in.exr", sample(3, "float32"), **corners)
    copy("in.exr", "out.exr")
    header = OpenEXR.File("out.exr").header()
    assert {name: np.array(header[name]).tolist() for name in windows} == windows


_NOT_ON_WINDOWS = [] if os.name == "nt" else ["a<UDIM>.png", "a?b=1&c.png"]


@pytest.mark.parametrize("name", ["A.PNG", "été 日本.png", "a%04d#@.png", *_NOT_ON_WINDOWS])
def test_names_are_taken_literally(copy, name):
    save("in.png", sample())
    Path("in.png").rename(name)
    copy(name, f"{name}.d/")
    assert_array_equal(load(f"{name}.d/{name}"), sample())
    copy(name, render := f"{name}.d/{name}.exr")
    assert_allclose(srgb(lg.read(render).pixels), sample() / 255, atol=1e-5)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_large_stacks_are_turned_without_seams(orientation):
    pages = noise(2 * 300, 530, 3, "uint8").reshape(2, 300, 530, 3)
    tifffile.imwrite("in.tif", pages, extratags=[(Tag.Orientation, "H", 1, orientation)])
    for page, stored in zip(lg.read("in.tif", pages="all").pixels, pages, strict=True):
        image = Image.fromarray(stored)
        image.getexif()[Tag.Orientation] = orientation
        assert_array_equal(page, ImageOps.exif_transpose(image), strict=True)
