"""JPEG, HEIC and AVIF, as phones and cameras save them."""

import io
import struct
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import OpenImageIO as oiio
import pillow_heif
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps

import lumagrid as lg
from bench.images import photo
from lumagrid._loading import load as load_module
from tests.files.others import SRGB_PROFILE, difference, encoded, jpeg_segment, load, sample

Tag = ExifTags.Base
# What makes libjpeg warn, and leaves the picture whole.
QUIRKS = {
    "stray bytes in the header": lambda data: data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "stray bytes before the end": lambda data: data[:-2] + bytes(40) + data[-2:],
    "an unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
    "a trailer": lambda data: data + b"SEFT" * 100,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
@pytest.mark.parametrize("quirk", QUIRKS)
def test_jpegs_that_only_make_libjpeg_warn_are_read(quirk, options):
    Path("clean.jpg").write_bytes(data := encoded("jpeg", **options))
    Path("quirky.jpg").write_bytes(QUIRKS[quirk](data))
    assert_array_equal(lg.read("quirky.jpg").pixels, np.asarray(Image.open("clean.jpg")))


def test_a_jpeg_that_lacks_only_its_end_marker_is_read():
    Path("in.jpg").write_bytes((data := encoded("jpeg"))[:-2])
    assert_array_equal(lg.read("in.jpg").pixels, np.asarray(Image.open(io.BytesIO(data))))


def test_a_photograph_beyond_pillows_own_limit_is_read(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    Path("in.jpg").write_bytes(encoded("jpeg", photo(400, 600, 3, "uint8")))
    assert_array_equal(lg.read("in.jpg").pixels, imagecodecs.imread("in.jpg"))


def test_ultra_hdr_gives_its_base_picture(run):
    spec = oiio.ImageSpec(96, 64, 3, "half")
    spec["jpeg:ultrahdr"], spec["oiio:ColorSpace"] = 1, "lin_rec709_scene"
    output = oiio.ImageOutput.create("jpeg")
    assert output.open("in.jpg", spec)
    assert output.write_image(np.float16(3 * photo(64, 96) ** 2.4))
    output.close()
    with pytest.warns(UserWarning, match="gain map"):
        picture = lg.read("in.jpg")
    assert_array_equal(picture.pixels, np.asarray(Image.open("in.jpg")), strict=True)
    assert not picture.linear
    assert run("enhance in.jpg -o out.jpg").status == 0
    assert b"hdrgm" not in Path("out.jpg").read_bytes()
    assert "gain map" in run("enhance in.jpg -o in.jpg --overwrite").err.splitlines()[-1]


def test_attachments_are_named_but_previews_are_not(copy):
    Path("motion.jpg").write_bytes(encoded("jpeg") + b"\0\0\0\x18ftypmp42" + bytes(100))
    assert "video" in copy("motion.jpg", "motion.png")
    pair = encoded("mpo", save_all=True, append_images=[Image.fromarray(sample()[::-1])])
    Path("stereo.jpg").write_bytes(pair)
    assert "further pictures" in copy("stereo.jpg", "stereo.png")
    # The type of the second picture follows the first one's entry of 16 bytes.
    second = pair.index(struct.pack("<II", 0x030000, pair.index(b"\xff\xd9") + 2)) + 16
    Path("preview.jpg").write_bytes(
        pair[:second] + struct.pack("<I", 0x010001) + pair[second + 4 :]
    )
    assert copy("preview.jpg", "preview.png") == ""


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_profile_of_several_segments_is_kept(copy, suffix):
    profile = (200_000).to_bytes(4) + SRGB_PROFILE[4:]
    profile += np.random.default_rng(0).bytes(200_000 - len(profile))
    Path("in.jpg").write_bytes(encoded("jpeg", icc_profile=profile))
    assert copy("in.jpg", f"out.{suffix}") == ""
    assert Image.open(f"out.{suffix}").info["icc_profile"] == profile


def test_a_makers_segment_stays_in_jpeg_and_is_named_elsewhere(copy):
    Path("in.jpg").write_bytes(encoded("jpeg", extra=jpeg_segment(0xE5, b"vendor")))
    assert copy("in.jpg", "out.jpg") == ""
    assert Image.open("out.jpg").app["APP5"] == b"vendor"
    assert "APP5" in copy("in.jpg", "out.png")


def save_heic(name, pixels, **options):
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[np.atleast_3d(pixels).shape[2]]
    mode += ";16" * (pixels.dtype == np.uint16)
    lossless = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
    pillow_heif.encode(mode, pixels.shape[1::-1], pixels.tobytes(), name, **lossless | options)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_heic_at_its_own_depth(copy, channels, dtype):
    pixels = sample(channels, dtype)
    save_heic("in.heic", pixels)
    picture = lg.read("in.heic")
    assert picture.pixels.dtype == dtype
    assert_allclose(picture.pixels.astype(int), pixels, atol=64 if dtype == "uint16" else 0)
    assert copy("in.heic", "out.heic") == ""
    again = pillow_heif.open_heif("out.heic", convert_hdr_to_8bit=False)
    assert difference(again, pixels) < 0.015 * np.iinfo(dtype).max


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_is_turned_once(copy, orientation):
    exif = Image.Exif()
    exif.update({Tag.Orientation: orientation, Tag.Model: "Phone"})
    image = Image.fromarray(sample())
    image.info["exif"] = exif.tobytes()
    save_heic("in.heic", sample(), exif=exif.tobytes(), icc_profile=SRGB_PROFILE)
    assert copy("in.heic", "out.png") == ""
    result = Image.open("out.png")
    assert_array_equal(result, ImageOps.exif_transpose(image))
    assert dict(result.getexif()) == {Tag.Model: "Phone"}
    assert result.info["icc_profile"] == SRGB_PROFILE


def test_heic_keeps_metadata_and_colour_tags(copy):
    exif = Image.Exif()
    exif[Tag.Model] = "Phone"
    tags = {"color_primaries": 9, "transfer_characteristics": 18}
    save_heic("in.heic", sample(3, "uint16"), exif=exif.tobytes(), **tags)
    assert copy("in.heic", "out.heic") == ""
    info = pillow_heif.open_heif("out.heic").info
    assert {name: info["nclx_profile"][name] for name in tags} == tags
    assert b"Phone" in info["exif"]
    assert "HLG" in copy("in.heic", "out.tif")


def test_heic_without_its_extra_names_it(run, monkeypatch):
    save_heic("in.heic", sample())
    Path("in.jpg").write_bytes(encoded("jpeg"))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    load_module.cache_clear()
    for line in ("blur in.heic -o out.png", "blur in.jpg -o out.heic"):
        outcome = run(line)
        assert outcome.status == 1
        assert "extra 'heic'" in outcome.err


@pytest.mark.parametrize("bits", [8, 10, 12])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_avif_at_its_own_depth(copy, channels, bits):
    dtype = np.dtype("uint8" if bits == 8 else "uint16")
    stored = sample(channels, dtype) >> (8 * dtype.itemsize - bits)
    Path("in.avif").write_bytes(imagecodecs.avif_encode(stored, 100, bitspersample=bits, speed=10))
    assert copy("in.avif", "out.png") == ""
    expected = stored / (2**bits - 1) * np.iinfo(dtype).max
    assert load("out.png").dtype == dtype
    assert_allclose(load("out.png"), expected, atol=0.51)
    assert ("rounded to uint8" in copy("in.avif", "out.avif")) == (bits > 8)
    assert difference(imagecodecs.imread("out.avif"), sample(channels)) < 3
