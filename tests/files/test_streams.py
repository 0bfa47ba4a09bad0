"""Bytes and file objects give what names give, and each format imports only its own library."""

import io
import os
from pathlib import Path

import pytest
import tifffile
from numpy.testing import assert_array_equal

import lumagrid as lg
from tests import processes
from tests.files.others import encoded, planes, sample

SUFFIXES = ["jpg", "png", "tif", "webp", "avif", "heic", "exr", "hdr"]
METADATA = {"Artist": "Someone", "DateTime": "2020:01:02 03:04:05", "FNumber": 2.0}


class Pipe(io.RawIOBase):
    """It cannot seek, and passes a hundred bytes at a time."""

    def __init__(self, content=b""):
        self.content = content

    def readinto(self, buffer):
        part, self.content = self.content[:100], self.content[100:]
        buffer[: len(part)] = part
        return len(part)

    def write(self, data):
        self.content += data[:100]
        return len(data[:100])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_streams_equal_names(suffix):
    like = lg.Picture(pixels=sample(), metadata={} if suffix == "hdr" else METADATA)
    lg.write(path := Path(f"out.{suffix}"), sample(), like=like)
    data, expected = path.read_bytes(), lg.read(path)

    lg.write(pipe := Pipe(), sample(), like=like, format=suffix)
    assert pipe.content == data
    with open("joined", "w+b") as file:
        file.write(b"before")
        lg.write(file, sample(), like=like, format=suffix.upper())
        file.seek(len(b"before"))
        pictures = [lg.read(each) for each in (data, bytearray(data), memoryview(data), pipe, file)]
        assert not file.closed
    for picture in pictures:
        assert_array_equal(picture.pixels, expected.pixels, strict=True)
        assert (picture.metadata, picture.linear) == (expected.metadata, expected.linear)


def test_a_stack_passes_through_memory():
    lg.write(file := io.BytesIO(), planes(), channel_axis=None, format="tiff")
    assert_array_equal(lg.read(file.getvalue(), pages="all").pixels, planes())


def test_a_format_counts_for_more_than_the_suffix():
    lg.write("upload.tmp", sample(), format=".png")
    assert Path("upload.tmp").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(os.name != "posix", reason="needs names that are bytes")
def test_openexr_under_a_name_that_is_not_utf8():
    lg.write(name := os.fsdecode(b"caf\xe9.exr"), sample(3, "float32"))
    assert_array_equal(lg.read(name).pixels, sample(3, "float32"))


def test_mistakes_with_streams_name_the_fix():
    file = io.BytesIO()
    with pytest.raises(ValueError, match="pass a format"):
        lg.write(file, sample())
    with pytest.raises(ValueError, match="format must be one of jpg, png"):
        lg.write(file, sample(), format="gif")
    with pytest.raises(ValueError, match="one image"):
        lg.write(file, sample()[None], format="png")
    assert not file.getvalue()
    lg.write(file, sample(), format="png")
    with pytest.raises(ValueError, match=r"seek\(0\)"):
        lg.read(file)
    with pytest.raises(TypeError, match="'wb'"):
        lg.write(io.StringIO(), sample(), format="png")
    with pytest.raises(TypeError, match="'rb'"):
        lg.read(io.StringIO("text"))
    with pytest.raises(ValueError, match="cannot read the image: it is damaged"):
        lg.read(encoded("png")[:200])


def test_the_bytes_of_a_raw_file_do_not_give_its_preview():
    with tifffile.TiffWriter("raw.nef") as writer:
        writer.write(sample(), subifds=1, subfiletype=1)
        writer.write(sample(1, "uint16"), photometric="cfa")
    with pytest.raises(ValueError, match="camera's raw file"):
        lg.read(Path("raw.nef").read_bytes())


def test_a_jpeg_imports_only_its_own_plugin():
    lg.write(
        name := os.path.abspath("in.jpg"), sample(), like=lg.Picture(pixels=0, metadata=METADATA)
    )
    code = f"""
        import sys, lumagrid as lg
        assert "lumagrid._files.metadata" not in sys.modules
        before = set(sys.modules)
        picture = lg.read({name!r})
        lg.write({name!r}, picture.pixels, like=picture)
        print(*set(sys.modules) - before)
    """
    modules = processes.run(code).split()
    heavy = ("OpenImageIO", "imagecodecs", "tifffile", "scipy", "xml", "pillow_heif")
    assert [each for each in modules if each.startswith(heavy)] == []
    assert "PIL.JpegImagePlugin" in modules
