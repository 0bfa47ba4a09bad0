"""Colour tags and metadata: kept, or else named in a warning."""

import io
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import OpenImageIO as oiio
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms, IptcImagePlugin, PngImagePlugin
from PIL.TiffImagePlugin import IFDRational

import lumagrid as lg
from docs.examples import ROOT, examples
from tests.files.others import (
    SRGB_PROFILE,
    encoded,
    jpeg_segment,
    load,
    sample,
    save_png_with,
    srgb,
)

Tag, IFD = ExifTags.Base, ExifTags.IFD
WITH_METADATA = ["jpg", "png", "tif", "webp", "avif", "heic"]
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lab="urn:lab"
  xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:exif="http://ns.adobe.com/exif/1.0/"
  xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/" xmlns:drone-dji="urn:drone"
  xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"
  xmp:Rating="4" lab:Batch="007" lab:Gain="1.5" exif:PixelXDimension="36" {}>
<dc:title><rdf:Alt><rdf:li xml:lang="x-default">1984</rdf:li></rdf:Alt></dc:title>
<dc:subject><rdf:Bag><rdf:li>cup</rdf:li><rdf:li>café</rdf:li></rdf:Bag></dc:subject>
<lab:Probe rdf:parseType="Resource"><lab:Name>A &amp; B</lab:Name></lab:Probe>{}
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def iptc_segment(datasets):
    block = b"".join(struct.pack(">BBBH", 28, 2, n, len(text)) + text for n, text in datasets)
    resource = b"8BIM\4\4\0\0" + len(block).to_bytes(4) + block + bytes(len(block) % 2)
    return jpeg_segment(0xED, b"Photoshop 3.0\0" + resource)


def camera_exif():
    exif = Image.Exif()
    exif.update({Tag.Make: "Maker", Tag.DateTime: "2020:01:02 03:04:05", Tag.ResolutionUnit: 2})
    exif.update({Tag.XResolution: 300.0, Tag.YResolution: 300.0})
    exif.get_ifd(IFD.Exif).update(
        {
            Tag.ExifVersion: b"0232",
            Tag.ExposureTime: IFDRational(1, 250),
            Tag.FNumber: IFDRational(28, 10),
            Tag.ISOSpeedRatings: 200,
            Tag.ExposureBiasValue: IFDRational(-2, 3),
            Tag.LensSpecification: tuple(map(IFDRational, (24, 70, 2, 4))),
            Tag.LensModel: "Zoom",
            Tag.UserComment: b"ASCII\0\0\0hello",
        }
    )
    exif.get_ifd(IFD.GPSInfo).update({0: b"\2\2\0\0", 1: "N", 2: (48.0, 8.0, 15.5), 5: b"\1"})
    return exif


def save_tagged(name):
    extra = iptc_segment([(25, b"one"), (25, b"two"), (105, b"News")])
    options = {
        "exif": camera_exif(),
        "xmp": XMP.format("", "").encode(),
        "extra": extra,
        "dpi": (300, 300),
    }
    Path(name).write_bytes(encoded("jpeg", **options))


def test_names_and_values_are_those_of_openimageio():
    save_tagged("in.jpg")
    ours, theirs = lg.read("in.jpg").metadata, oiio.ImageBuf("in.jpg").spec()
    for name in ours.keys() - {"Exif:UserComment", "lab:Batch"}:  # It drops one and makes 7 of 007.
        assert theirs.getattribute(name) == pytest.approx(ours[name]), name
    about_the_file = ("oiio:", "jpeg:", "rdf:", "Exif:PixelXDimension")
    assert {
        item.name for item in theirs.extra_attribs if not item.name.startswith(about_the_file)
    } <= ours.keys()
    assert (ours["lab:Batch"], ours["IPTC:ObjectName"]) == ("007", "1984")


@pytest.mark.parametrize("suffix", WITH_METADATA)
def test_every_entry_survives_or_is_named(copy, suffix):
    save_tagged("in.jpg")
    warning = copy("in.jpg", f"out.{suffix}")
    before, after = lg.read("in.jpg").metadata, lg.read(f"out.{suffix}").metadata
    lost = [name for name in before if after.get(name) != before[name]]
    # XMP has one list of keywords, so these formats have no place for a second one.
    assert lost == (["IPTC:Keywords"] if suffix in ("webp", "avif", "heic") else [])
    assert warning.strip().rpartition(": ")[2] == "".join(lost)
    written = Path(f"out.{suffix}").read_bytes()
    assert b'<lab:Probe rdf:parseType="Resource"><lab:Name>A &amp; B</lab:Name>' in written
    assert b"PixelXDimension" not in written


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_other_programs_read_the_exif_and_iptc(copy, suffix):
    save_tagged("in.jpg")
    copy("in.jpg", f"out.{suffix}")
    before, after = Image.open("in.jpg"), Image.open(f"out.{suffix}")
    for where in (IFD.Exif, IFD.GPSInfo):
        assert after.getexif().get_ifd(where) == before.getexif().get_ifd(where)
    assert IptcImagePlugin.getiptcinfo(after)[2, 25] == [b"one", b"two"]
    assert after.info["dpi"] == (300, 300)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", WITH_METADATA)
def test_entries_can_be_changed_and_added(suffix):
    save_tagged("in.jpg")
    picture = lg.read("in.jpg")
    changes = {"IPTC:ObjectName": "<New>", "Keywords": "a; b", "FNumber": 4, "lab:Gain": 2.5}
    changes |= {"IPTC:City": "Köln", "Exif:ExposureBiasValue": 1.0, "IPTC:Keywords": "a; b"}
    lg.write(f"out.{suffix}", sample(), like=replace(picture, metadata=picture.metadata | changes))
    after = lg.read(f"out.{suffix}").metadata
    del changes["IPTC:Keywords"]
    assert {name: after[name] for name in changes} == changes
    assert b"1984" not in Path(f"out.{suffix}").read_bytes()


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_entries_of_odd_types_are_converted_or_named(suffix):
    entries = {
        "Software": 2.5,
        "Orientation": 6,
        "ExposureTime": np.float32(0.5),
        "FNumber": "wide",
    }
    with pytest.warns(UserWarning, match="metadata: FNumber, Make$"):
        lg.write(
            f"out.{suffix}",
            sample(),
            like=lg.Picture(pixels=sample(), metadata=entries | {"Make": None}),
        )
    exif = Image.open(f"out.{suffix}").getexif()
    assert (exif[Tag.Software], exif[Tag.Orientation]) == ("2.5", 6)
    assert exif.get_ifd(IFD.Exif)[Tag.ExposureTime] == 0.5


def save_located(name):
    exif = camera_exif()
    exif.get_ifd(IFD.Exif)[Tag.MakerNote] = b"taken in Bonn"
    xmp = XMP.format(
        'exif:GPSLatitude="48,8.258N" drone-dji:GpsLatitude="48,8.258N" photoshop:City="Bonn"',
        '<Iptc4xmpExt:LocationCreated rdf:parseType="Resource"><Iptc4xmpExt:City>Bonn'
        "</Iptc4xmpExt:City><exif:GPSLatitude>48,8.258N</exif:GPSLatitude>"
        "</Iptc4xmpExt:LocationCreated>",
    ).encode()
    if name.endswith(".jpg"):
        extra = iptc_segment([(90, b"Bonn"), (92, b"Bonn"), (95, b"Bonn"), (101, b"Bonn")])
        Path(name).write_bytes(encoded("jpeg", exif=exif, xmp=xmp, extra=extra))
    else:  # As ImageMagick writes it.
        texts = PngImagePlugin.PngInfo()
        texts.add_text("exif:GPSLatitude", "48,8.258N")
        for kind, block in {"exif": exif.tobytes(), "xmp": xmp}.items():
            texts.add_text(
                f"Raw profile type {kind}", f"\n{kind}\n{len(block)}\n{block.hex()}", zip=True
            )
        Path(name).write_bytes(encoded("png", pnginfo=texts))


@pytest.mark.filterwarnings("ignore:.*could not keep")
@pytest.mark.parametrize("suffix", [*WITH_METADATA, "exr"])
@pytest.mark.parametrize("source", ["in.jpg", "in.png"])
def test_the_manuals_recipe_removes_every_copy_of_a_location(source, suffix):
    save_located(source)
    picture = lg.read(source)
    lg.write(f"whole.{suffix}", picture.pixels, like=picture)
    assert b"48,8.258N" in Path(f"whole.{suffix}").read_bytes()
    (recipe,) = (each for each in examples(ROOT / "docs" / "files.md") if "shared.jpg" in each)
    exec(recipe.replace("data/coffee.png", source).replace("shared.jpg", f"shared.{suffix}"), {})
    written = Path(f"shared.{suffix}").read_bytes()
    assert b"Maker" in written
    for trace in (b"48,8.258N", b"Bonn", b"Bonn".hex().encode(), b"Latitude"):
        assert trace not in written
    assert not any("GPS" in name for name in lg.read(f"shared.{suffix}").metadata)


def test_all_coordinates_are_under_one_prefix():
    save_located("in.jpg")
    picture = lg.read("in.jpg")
    kept = {name: each for name, each in picture.metadata.items() if not name.startswith("GPS:")}
    with pytest.warns(UserWarning, match="maker notes"):
        lg.write("out.jpg", picture.pixels, like=replace(picture, metadata=kept))
    assert b"48,8.258N" not in Path("out.jpg").read_bytes()
    assert not Image.open("out.jpg").getexif().get_ifd(IFD.GPSInfo)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("caption", ["", "a long caption " * 100])
def test_maker_notes_stay_where_their_offsets_point(order, caption):
    exif = camera_exif()
    exif.endian, exif.get_ifd(IFD.Exif)[Tag.MakerNote] = order, b"private data"
    Path("in.jpg").write_bytes(encoded("jpeg", exif=exif))
    picture = lg.read("in.jpg")
    picture = replace(picture, metadata={**picture.metadata, "ImageDescription": caption})
    lg.write("out.jpg", picture.pixels, like=picture)
    before, after = Image.open("in.jpg"), Image.open("out.jpg")
    assert after.getexif().get_ifd(IFD.Exif) == before.getexif().get_ifd(IFD.Exif)
    assert after.getexif()[Tag.ImageDescription] == caption
    assert after.info["exif"][:8] == before.info["exif"][:8]
    assert after.info["exif"].index(b"private") == before.info["exif"].index(b"private")
    with pytest.warns(UserWarning, match="maker notes"):
        lg.write("out.tif", picture.pixels, like=picture)


def test_canons_notes_have_names_and_are_written_as_they_were(copy):
    exif = camera_exif()
    file_number = struct.pack("<HHHIII", 1, 8, 4, 1, 1234, 0)  # A directory of one entry.
    exif.endian, exif[Tag.Make], exif.get_ifd(IFD.Exif)[Tag.MakerNote] = "<", "Canon", file_number
    Path("in.jpg").write_bytes(encoded("jpeg", exif=exif))
    assert lg.read("in.jpg").metadata["Canon:FileNumber"] == 1234
    assert copy("in.jpg", "out.png") == ""
    assert Image.open("out.png").getexif().get_ifd(IFD.Exif)[Tag.MakerNote] == file_number
    assert copy("in.jpg", "out.tif").strip().endswith("metadata: the maker notes")


def test_camera_data_in_the_wrong_directory_is_found():
    exif = Image.Exif()
    exif[Tag.ExposureTime] = IFDRational(1, 4)
    Path("in.tif").write_bytes(encoded("tiff", exif=exif))
    assert lg.read("in.tif").metadata["ExposureTime"] == 0.25


@pytest.mark.parametrize("keyword", ["Description", "Comment", "Author", "parameters"])
def test_a_text_too_long_for_jpeg_is_named(copy, keyword):
    texts = PngImagePlugin.PngInfo()
    texts.add_text(keyword, "x" * 70_000)
    texts.add_text("Copyright", "© é 日本")
    Path("in.png").write_bytes(encoded("png", pnginfo=texts, dpi=(300, 300)))
    assert "(a text of 70000 characters)" in copy("in.png", "out.jpg")
    assert Image.open("out.jpg").info["dpi"] == (300, 300)
    assert lg.read("out.jpg").metadata["Copyright"] == "© é 日本"
    assert copy("in.png", "out.png") == ""
    assert Image.open("out.png").text == {keyword: "x" * 70_000, "Copyright": "© é 日本"}


def test_texts_that_only_together_are_too_long_for_jpeg():
    texts = {"ImageDescription": "x" * 40_000, "Artist": "y" * 30_000, "Model": "R5"}
    lg.write("out.jpg", sample(), like=lg.Picture(pixels=sample(), metadata=texts))
    assert texts.items() <= lg.read("out.jpg").metadata.items()  # XMP takes what Exif cannot.


@pytest.mark.parametrize(
    ("chunk", "content", "name"),
    [
        (b"eXIf", b"nonsense", "damaged Exif"),
        (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0<x:xmpmeta", "damaged XMP"),
        (b"zTXt", b"Comment\0\0" + zlib.compress(bytes(2**26 + 100), 1), "damaged zTXt"),
        (b"caBX", b"signed", "content credentials"),
    ],
    ids=["Exif", "XMP", "text", "credentials"],
)
def test_metadata_that_cannot_be_carried_spares_the_pixels(copy, chunk, content, name):
    save_png_with("in.png", {chunk: content})
    assert name in copy("in.png", "out.png")
    assert_array_equal(load("out.png"), sample())


P3 = (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
COLOUR_CHUNKS = {
    "gamma 1.8": {b"gAMA": (55556).to_bytes(4)},
    "linear": {b"gAMA": (100_000).to_bytes(4)},
    "Display P3": {b"cICP": bytes([12, 13, 0, 1])},
    "P3 by its points": {b"cHRM": struct.pack(">8I", *(round(1e5 * each) for each in P3))},
    "sRGB": {b"sRGB": b"\1", b"gAMA": (45455).to_bytes(4)},
    "PQ": {b"cICP": bytes([9, 16, 0, 1]), b"cLLI": bytes(range(8))},
    "none": {},
}


@pytest.mark.parametrize("space", COLOUR_CHUNKS)
def test_png_keeps_its_colour_tags(copy, space):
    save_png_with("in.png", COLOUR_CHUNKS[space])
    assert copy("in.png", "out.png") == ""
    file = io.BytesIO(Path("out.png").read_bytes()[33:])
    chunks = {}
    while (header := file.read(8))[4:] != b"IDAT":
        chunks[header[4:]] = file.read(int.from_bytes(header[:4]) + 4)[:-4]
    assert chunks == COLOUR_CHUNKS[space]
    assert lg.read("out.png").linear == (space == "linear")


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp"])
@pytest.mark.parametrize(
    ("space", "light"),
    [
        ("gamma 1.8", np.array([0.6, 0.4, 0.2]) ** 1.8),
        ("linear", [0.6, 0.4, 0.2]),
        ("Display P3", [0.3603, 0.1251, 0.0197]),
        ("P3 by its points", [0.3603, 0.1251, 0.0197]),
    ],
)
def test_colour_tags_become_a_profile_elsewhere(copy, space, light, suffix):
    save_png_with("in.png", COLOUR_CHUNKS[space], np.full((8, 8, 3), (153, 102, 51), np.uint8))
    assert copy("in.png", f"out.{suffix}") == ""
    image = Image.open(f"out.{suffix}")
    profiles = io.BytesIO(image.info["icc_profile"]), io.BytesIO(SRGB_PROFILE)
    shown = ImageCms.profileToProfile(image, *profiles)
    assert_allclose(np.asarray(shown)[0, 0], 255 * srgb(np.array(light)), atol=2)
    assert copy("in.png", "out.exr") == ""
    assert_allclose(load("out.exr")[0, 0], light, atol=1e-3)


def test_a_new_profile_replaces_the_colour_tags():
    save_png_with("in.png", COLOUR_CHUNKS["Display P3"])
    lg.write("out.png", sample(), like=replace(lg.read("in.png"), icc_profile=SRGB_PROFILE))
    assert b"cICP" not in Path("out.png").read_bytes()


def test_grey_with_a_gamma_gets_a_grey_profile(copy):
    save_png_with("in.png", COLOUR_CHUNKS["gamma 1.8"], sample(1))
    assert copy("in.png", "out.jpg") == ""
    assert Image.open("out.jpg").info["icc_profile"][16:20] == b"GRAY"


@pytest.mark.parametrize(("curve", "paper_white"), [(16, 0.5807), (18, 0.75)])
def test_hdr_television_is_named_or_decoded(copy, curve, paper_white):
    pixels = np.full((2, 2, 3), round(255 * paper_white), np.uint8)
    save_png_with("in.png", {b"cICP": bytes([9, curve, 0, 1])}, pixels)
    assert "colours will look wrong" in copy("in.png", "out.jpg")
    copy("in.png", "out.exr")
    assert_allclose(load("out.exr"), 1, atol=0.01)
