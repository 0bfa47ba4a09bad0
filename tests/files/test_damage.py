"""Damaged and oversized files are refused, and none ends the process."""

import os
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import lumagrid as lg
from bench.images import noise, photo
from tests import processes
from tests.files.others import encoded, planes, png_chunk, sample, save

pytestmark = pytest.mark.filterwarnings("ignore:Truncated File Read")
SUFFIXES = ["jpg", "png", "tif", "webp", "avif", "heic", "exr", "hdr"]


def cut(name, kept):
    os.truncate(name, int(kept * os.path.getsize(name)))


@pytest.mark.parametrize("kept", [0, 0.05, 0.8])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_truncated_files_are_refused(suffix, kept):
    name = f"cut.{suffix}"
    if suffix == "heic":
        lg.write(name, noise(24, 36, 3, "uint8"))
    else:
        save(name, sample(3, "float32" if suffix in ("exr", "hdr") else "uint8"))
    cut(name, kept)
    with pytest.raises(ValueError, match=f"cannot read {name}: it is damaged"):
        lg.read(name)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
def test_a_truncated_jpeg_that_was_given_an_end_is_refused(options):
    data = encoded("jpeg", photo(96, 144, 3, "uint8"), **options)
    Path("cut.jpg").write_bytes(data[: len(data) * 3 // 4] + b"\xff\xd9")
    with pytest.raises(ValueError, match="cut short"):
        lg.read("cut.jpg")


@pytest.mark.parametrize("layout", [{"rowsperstrip": 16}, {"tile": (16, 16)}, {}])
@pytest.mark.parametrize("compression", [None, "jpeg", "lzw", "zlib", "packbits"])
def test_a_truncated_tiff_is_refused(compression, layout):
    tifffile.imwrite("cut.tif", photo(96, 144, 3, "uint8"), compression=compression, **layout)
    cut("cut.tif", 0.9)
    with pytest.raises(ValueError, match="cut short"):
        lg.read("cut.tif")


@pytest.mark.parametrize("kept", [0.3, 0.6, 0.85])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None, "compression": "zlib"},
        {"imagej": True},
        {"ome": True},
        {"imagej": True, "truncate": True},
        {"truncate": True},
    ],
    ids=str,
)
def test_a_truncated_stack_is_not_taken_for_a_shorter_one(options, kept):
    tifffile.imwrite("cut.tif", planes(), **options)
    cut("cut.tif", kept)
    with pytest.raises(ValueError, match="cut short"):
        lg.read("cut.tif", pages="all")


def claim_size(side):
    """Small files whose headers claim a side, by name."""
    png, hdr = encoded("png"), f"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y {side} +X {side}\n"
    header = png_chunk(b"IHDR", struct.pack(">II", side, side) + png[24:29])
    files = {"a.png": png[:8] + header + png[33:], "a.hdr": hdr.encode() + bytes(100)}
    for name, progressive in {"a.jpg": False, "b.jpg": True}.items():
        data = encoded("jpeg", progressive=progressive)
        files[name] = data.replace(
            struct.pack(">BHH", 8, 24, 36), struct.pack(">BHH", 8, side, side)
        )
    save("a.exr", sample(3, "float16"))
    window = struct.pack("<4i", 0, 0, 35, 23), struct.pack("<4i", 0, 0, side - 1, side - 1)
    files["a.exr"] = Path("a.exr").read_bytes().replace(*window)
    tifffile.imwrite("a.tif", sample(), compression="zlib", metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+b") as tiff:
        for code in (256, 257):
            tiff.pages.first.tags[code].overwrite(side)
    for name, data in files.items():
        Path(name).write_bytes(data)
    return [*files, "a.tif"]


def test_a_huge_file_is_refused_by_its_header():
    for name in claim_size(50_000):
        with pytest.raises(
            ValueError, match=f"{name}: .*(GiB, and the limit is 4 GiB|damaged)"
        ) as caught:
            lg.read(name)
        assert "GiB" in str(caught.value) or name in ("a.exr", "a.hdr", "b.jpg")


def test_a_huge_stack_is_refused_by_its_header():
    tifffile.imwrite("in.tif", np.zeros((5, 2048, 2048), np.uint8), compression="zlib")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lumagrid._files.codecs.MAX_BYTES", 2**24)
        with pytest.raises(ValueError, match="5 pages of 2048×2048"):
            lg.read("in.tif", pages="all")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory as Linux gives it")
def test_false_headers_take_little_memory():
    code = f"""
        import re, pytest, lumagrid as lg
        for name in {[os.path.abspath(name) for name in claim_size(18_000)]}:
            with pytest.raises(ValueError, match="damaged"):
                lg.read(name)
        print(re.search(r"VmHWM:(.*)kB", open("/proc/self/status").read())[1])
    """
    assert int(processes.run(code).split()[-1]) < 300_000


def test_no_scrambled_file_ends_the_process():
    metadata = {"Make": "Maker", "FNumber": 2.8, "GPS:Altitude": 5.0, "IPTC:City": "Bonn"}
    random = np.random.default_rng(0)
    Path("in").mkdir()
    for suffix in SUFFIXES:
        like = lg.Picture(pixels=sample(), metadata={} if suffix == "hdr" else metadata)
        lg.write(f"sound.{suffix}", sample(), like=like)
        sound = np.fromfile(f"sound.{suffix}", np.uint8)
        for index in range(12):
            data = sound.copy()
            data[random.integers(12, min(len(data), 900), 3)] = random.integers(0, 256, 3)
            data.tofile(f"in/{suffix}{index}.{suffix}")
    line = [
        "blur",
        os.path.abspath("in"),
        "-o",
        os.path.abspath("out"),
        "--format=jpg",
        "--backend=reference",
    ]
    output = processes.run(f"from lumagrid._cli import main; assert main({line}) == 1")
    assert "unexpected" not in output
    assert f"{96 - len(os.listdir('out'))} of 96 files failed" in output


def test_damage_that_pillow_is_told_to_overlook_shows_no_old_memory(monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    lg.write("sound.jpg", np.full((128, 128, 3), 200, np.uint8))
    data = bytearray(Path("sound.jpg").read_bytes())
    counts = data.index(b"\xff\xc4") + 5  # Without its Huffman table, no row can be decoded.
    data[counts : counts + 16] = b"\xff" * 16
    Path("damaged.jpg").write_bytes(data)
    litter = [np.full(4 * 128 * 128, 77, np.uint8) for _ in range(20)]
    del litter
    assert not lg.read("damaged.jpg").pixels.any()
