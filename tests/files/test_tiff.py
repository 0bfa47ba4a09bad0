"""The ways in which a TIFF can store one picture, and maps with their bands and gaps."""

import struct
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import lumagrid as lg
from tests.files.others import difference, load, sample, save

GEO_TAGS = [
    (33550, "d", 3, (1, 1, 0)),
    (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
    (34736, "d", 1, (298.257223563,)),
    (34737, "s", 0, "UTM zone 33N|"),
]


def first_page(name):
    with tifffile.TiffFile(name) as tiff:
        page = tiff.pages.first
        return page.extrasamples, {tag.code: tag.value for tag in page.tags}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_opencvs_alpha_is_not_premultiplied(copy, dtype):
    pixels = np.full((4, 4, 4), (200, 100, 50, 128), dtype) / np.array(
        255 if dtype == "float32" else 1, dtype
    )
    pixels = pixels.astype(dtype)
    assert cv2.imwrite("in.tif", pixels[..., [2, 1, 0, 3]])
    assert_array_equal(lg.read("in.tif").pixels, pixels, strict=True)
    assert copy("in.tif", "out.tif") == ""
    assert_array_equal(load("out.tif"), pixels)


@pytest.mark.parametrize(
    ("dtype", "white"), [(bool, 255), ("uint8", 255), ("uint16", 65535), ("f4", 1)]
)
def test_min_is_white(copy, dtype, white):
    tifffile.imwrite(
        "in.tif", np.eye(4, dtype=dtype) * np.array(white).astype(dtype), photometric="miniswhite"
    )
    copy("in.tif", "out.tif")
    assert_array_equal(load("out.tif"), white * (1 - np.eye(4)))
    assert first_page("out.tif")[1][262] == tifffile.PHOTOMETRIC.MINISBLACK


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("storage", ["plain", "jpeg", "ycbcr"])
def test_orientations(storage, orientation):
    image = Image.fromarray(sample())
    options = {
        "extratags": [(274, "H", 1, orientation)],
        "compression": storage == "jpeg" and "jpeg",
    }
    if storage == "jpeg":
        options.update(compressionargs={"level": 100}, subsampling=(1, 1))
    elif storage == "ycbcr":
        options.update(photometric="ycbcr", subsampling=(1, 1))
    tifffile.imwrite(
        "in.tif", np.asarray(image.convert("YCbCr") if storage == "ycbcr" else image), **options
    )
    image.getexif()[274] = orientation
    error = difference(lg.read("in.tif").pixels, ImageOps.exif_transpose(image))
    assert error <= (0 if storage == "plain" else 3)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("compression", ["zstd", "lzma", "lzw", "packbits", "zlib", "lerc"])
def test_codecs_and_types(copy, compression, dtype):
    pixels = sample(3, dtype)
    tifffile.imwrite("in.tif", pixels, photometric="rgb", compression=compression, tile=(16, 16))
    assert copy("in.tif", "out.tif") == ""
    assert_array_equal(cv2.imread("out.tif", cv2.IMREAD_UNCHANGED)[..., ::-1], pixels, strict=True)


@pytest.mark.parametrize("compression", ["group3", "group4", "tiff_ccitt"])
def test_faxes(compression):
    image = Image.fromarray(sample(1)).convert("1")
    image.save("in.tif", compression=compression)
    assert_array_equal(lg.read("in.tif").pixels, np.asarray(image.convert("L")))


def test_big_endian_bigtiff_keeps_its_tags(copy):
    save(
        "in.tif",
        sample(1, "uint16"),
        bigtiff=True,
        byteorder=">",
        description="A scan",
        extratags=GEO_TAGS,
    )
    assert copy("in.tif", "out.tif") == ""
    assert_array_equal(load("out.tif"), sample(1, "uint16"))
    tags = first_page("out.tif")[1]
    assert (tags[33922], lg.read("out.tif").metadata["ImageDescription"]) == (
        GEO_TAGS[1][3],
        "A scan",
    )


def test_large_files_become_bigtiff_with_their_exif(monkeypatch):
    monkeypatch.setattr("lumagrid._files.codecs.tiff.encoding._BIGTIFF_FROM", 100)
    metadata = {"FNumber": 2.8, "GPS:Latitude": (48.0, 8.0, 15.5)}
    lg.write("out.tif", sample(), like=lg.Picture(pixels=sample(), metadata=metadata))
    assert Path("out.tif").read_bytes().startswith(b"II+\0")
    tags = first_page("out.tif")[1]
    assert (tags[34665]["FNumber"], tags[34853]["GPSLatitude"]) == ((14, 5), (48, 1, 8, 1, 31, 2))


@pytest.mark.parametrize(
    "line", ["blur", "smooth --value-range -1000 3000", "enhance --value-range -1000 3000"]
)
def test_signed_pixels_through_the_filters(run, line):
    scan = sample(1).astype(np.int16) * 12 - 1000
    save("in.tif", scan)
    assert run(f"{line} in.tif -o out.tif") == (0, "", "")
    function = {"blur": lg.box_blur, "smoo": lg.bilateral_filter, "enha": lg.local_laplacian}[
        line[:4]
    ]
    options = {"value_range": (-1000, 3000)} if "range" in line else {}
    assert_array_equal(load("out.tif"), function(scan, **options), strict=True)


def test_signed_pixels_elsewhere_keep_their_order(copy):
    save("in.tif", np.int16([[-32768, -1, 0, 32767]]), extratags=[(42113, "s", 0, "-1")])
    scale, gaps = copy("in.tif", "out.png").splitlines()
    assert "range of int16 was mapped" in scale
    assert "no-data value does not apply" in gaps
    assert load("out.png").tolist() == [[0, 32767, 32768, 65535]]


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(
    ("photometric", "count"), [("rgb", 4), ("rgb", 6), ("minisblack", 2), ("minisblack", 5)]
)
def test_bands_are_filtered_and_stay_on_the_map(run, photometric, count, planarconfig):
    bands = np.dstack([np.roll(sample(1), 7 * index, axis=0) for index in range(count)])
    colours = 3 if photometric == "rgb" else 1
    tifffile.imwrite(
        "in.tif",
        bands if planarconfig == "contig" else np.moveaxis(bands, 2, 0),
        photometric=photometric,
        planarconfig=planarconfig,
        extrasamples=["unspecified"] * (count - colours),
        extratags=GEO_TAGS,
    )
    assert run("enhance in.tif -o out.tif") == (0, "", "")
    parts = [bands[..., :colours], *np.moveaxis(bands[..., colours:], 2, 0)]
    assert_array_equal(load("out.tif"), np.dstack([lg.local_laplacian(part) for part in parts]))
    (extras, tags), (_, before) = first_page("out.tif"), first_page("in.tif")
    assert extras == (0,) * (count - colours)
    assert all(tags[code] == before[code] for code, *_ in GEO_TAGS)


@pytest.mark.parametrize("count", [4, 6])
def test_a_band_does_not_become_alpha_in_png(copy, count):
    options = {"photometric": "rgb", "planarconfig": "contig", "extrasamples": [0] * (count - 3)}
    tifffile.imwrite("in.tif", sample(count), extratags=GEO_TAGS, **options)
    bands, metadata = copy("in.tif", "out.png").splitlines()
    assert "no extra bands" in bands
    assert "GeoTIFF:ModelTiepoint" in metadata
    assert_array_equal(load("out.png"), sample())


def test_alpha_among_bands_stays_in_its_place(run):
    pixels = np.full((8, 8, 5), 100, np.uint8)
    pixels[:, :4] = 255, 255, 255, 255, 0
    tifffile.imwrite(
        "in.tif", pixels, photometric="rgb", extrasamples=[0, 2], planarconfig="contig"
    )
    assert run("blur in.tif -o out.tif") == (0, "", "")
    assert load("out.tif")[0, 4].tolist() == [100, 100, 100, 100, 67]
    assert first_page("out.tif")[0] == (0, 2)


def test_a_cropped_map_is_not_put_in_the_wrong_place(run):
    mean, unit = '<Item name="STATISTICS_MEAN">9</Item>', '<Item name="UNIT">m</Item>'
    statistics = f"<GDALMetadata>{mean}{unit}</GDALMetadata>"
    tifffile.imwrite("in.tif", sample(1), extratags=[*GEO_TAGS, (42112, "s", 0, statistics)])
    assert "GeoTIFF:ModelTiepoint" in run("blur in.tif -o out.tif --mode valid").err
    tags = first_page("out.tif")[1]
    assert 33922 not in tags
    assert tags[42112] == f"<GDALMetadata>{unit}</GDALMetadata>"


@pytest.mark.parametrize(
    "line",
    [
        "blur --size 5",
        "denoise --value-range 0 250",
        "smooth --value-range 0 250",
        "enhance --value-range 0 250",
    ],
)
@pytest.mark.parametrize(
    ("dtype", "marker"),
    [("i2", "-9999"), ("u1", "0"), ("f4", "nan"), ("f4", "-3.4028234663852886e+38")],
)
def test_gaps_stay_gaps_and_do_not_spread(run, line, dtype, marker):
    heights = np.full((24, 36), 120, dtype)
    tifffile.imwrite("whole.tif", heights)
    run(f"{line} whole.tif -o expected.tif")
    expected = load("expected.tif")
    for each in (heights, expected):
        each[:9, :14] = each[15, 20] = float(marker)
    tifffile.imwrite("in.tif", heights, extratags=[(42113, "s", 0, marker)])
    assert run(f"{line} in.tif -o out.tif") == (0, "", "")
    assert_allclose(load("out.tif"), expected, rtol=1e-5, strict=True)
    assert first_page("out.tif")[1][42113] == marker


def test_a_real_value_never_becomes_a_gap(run):
    tifffile.imwrite("in.tif", np.int16([[-3, 0, 3] * 2]) + 1, extratags=[(42113, "s", 0, "2")])
    run("blur in.tif -o out.tif")
    assert load("out.tif").tolist() == [[-1, 1, 1, 1, 1, 3]]
    tifffile.imwrite("in.tif", np.int16([[1, 1, 4, 4]]), extratags=[(42113, "s", 0, "2")])
    run("blur in.tif -o out.tif --overwrite")
    assert load("out.tif").tolist() == [[1, 3, 3, 4]]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_cmyk_with_alpha(copy, dtype):
    full = np.iinfo(dtype).max
    ink = np.full((4, 4, 5), (0, full, full // 5, full // 5, full // 3), dtype)
    tifffile.imwrite(
        "in.tif", ink, photometric="separated", planarconfig="contig", extrasamples=[2]
    )
    assert "CMYK" in copy("in.tif", "out.png")
    assert_allclose(load("out.png")[0, 0] / full, (0.8, 0, 0.64, 1 / 3), atol=0.003)


def test_logluv_is_linear_light():
    light = np.float32(np.geomspace(0.01, 100, 16)[:, None] * np.ones((8, 1, 1)) * (1, 0.5, 0.25))
    assert cv2.imwrite("in.tif", light[..., ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, 34676])
    picture = lg.read("in.tif")
    assert picture.linear
    assert_allclose(picture.pixels, light, rtol=0.04, strict=True)


def test_a_misstated_length_of_plain_pixels_does_no_harm():
    tifffile.imwrite("in.tif", sample())
    with tifffile.TiffFile("in.tif", mode="r+b") as tiff:
        tiff.pages.first.tags["StripByteCounts"].overwrite(8 * sample().nbytes)
    assert_array_equal(lg.read("in.tif").pixels, sample())


def test_floats_of_24_bits():
    values = np.float32([[0, 0.25, -3, 1000]])
    tifffile.imwrite("in.tif", np.zeros((1, 4), np.float32))
    with tifffile.TiffFile("in.tif", mode="r+b") as tiff:
        page = tiff.pages.first
        page.tags[258].overwrite(24)
        page.tags[279].overwrite(12)
        tiff.filehandle.seek(page.dataoffsets[0])
        tiff.filehandle.write(imagecodecs.float24_encode(values))
    assert_array_equal(lg.read("in.tif").pixels, values, strict=True)


def test_private_tags_are_kept_or_named(copy):
    tags = [(34682, "s", 0, "[Beam]\r\nHV=5000"), (65000, "I", 2, (8, 16))]
    tifffile.imwrite("in.tif", sample(1), extratags=tags)
    assert copy("in.tif", "out.tif").strip().endswith("metadata: tag 65000")
    assert first_page("out.tif")[1][34682] == {"Beam": {"HV": 5000}}


def test_photoshops_paths_are_kept_but_not_its_thumbnail(copy):
    path, thumbnail = (struct.pack(">4sH2xI4s", b"8BIM", code, 4, b"data") for code in (2000, 1036))
    tifffile.imwrite("in.tif", sample(), extratags=[(34377, "B", 32, thumbnail + path)])
    assert copy("in.tif", "out.jpg") == ""
    assert Image.open("out.jpg").info["photoshop"] == {2000: b"data"}
