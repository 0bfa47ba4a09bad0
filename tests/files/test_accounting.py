"""Parts of files that are easy to overlook: kept, turned with the picture, or named."""

import io
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pillow_heif
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps

import lumagrid as lg
from tests.files import others
from tests.files.others import encoded, exif_block, jpeg_segment, planes, sample, xmp_packet

Tag, IFD = ExifTags.Base, ExifTags.IFD
AREA = 'stArea:x="0.25" stArea:y="0.125" stArea:w="0.25" stArea:h="0.25"'


@pytest.fixture
def overwrite(run):
    """Copy a file over itself, and give the reason if that is refused."""

    def overwrite(name, data=None):
        Path(name).write_bytes(before := data or Path(name).read_bytes())
        outcome = run(f"blur {name} -o {name} --overwrite --size 1 --backend reference")
        assert not outcome.status or Path(name).read_bytes() == before
        return outcome.err

    return overwrite


def camera_jpeg(orientation=6, **options):
    """With what cameras and phones add: notes, odd tags, a subject, faces and a maker's segment."""
    exif = Image.Exif()
    exif.update({Tag.Make: "Maker", Tag.Orientation: orientation, Tag.YCbCrPositioning: 1, 544: 1})
    exif.update({Tag.XResolution: 300.0, Tag.YResolution: 100.0})
    exif.get_ifd(IFD.Exif).update({Tag.MakerNote: b"private data", 37396: (9, 3, 8, 6)})
    regions = f"<mwg-rs:Regions><rdf:Description {AREA}/></mwg-rs:Regions>"
    extra = jpeg_segment(0xEA, b"AROT\0\0curve")
    return encoded("jpeg", exif=exif, xmp=xmp_packet(regions), extra=extra, **options)


def test_a_phones_jpeg_is_replaced_with_all_that_it_held(overwrite):
    trailer = b"Image_UTC_Data1700000000000SEFH....SEFT"
    extended = jpeg_segment(0xE1, b"http://ns.adobe.com/xmp/extension/\0" + b"A" * 60)
    assert overwrite("in.jpg", b"\xff\xd8" + extended + camera_jpeg()[2:] + trailer) == ""
    data = Path("in.jpg").read_bytes()
    assert data.endswith(b"\xff\xd9" + trailer)
    assert all(each in data for each in (b"private data", b"AROT", extended))
    assert Image.open("in.jpg").getexif()[544] == 1


def test_a_cameras_preview_and_padding_are_no_loss(overwrite):
    pair = encoded("mpo", save_all=True, append_images=[Image.fromarray(sample()[::2, ::2])])
    second = pair.index(struct.pack("<II", 0x030000, pair.index(b"\xff\xd9") + 2)) + 16
    data = pair[:second] + struct.pack("<I", 0x010002) + pair[second + 4 :]
    assert overwrite("in.jpg", data + bytes(50)) == ""
    assert Path("in.jpg").read_bytes().count(b"\xff\xd8") == 1
    assert "further pictures" in overwrite("in.jpg", data + encoded("jpeg"))


def test_a_trailer_is_named_where_it_cannot_go(copy):
    Path("in.jpg").write_bytes(camera_jpeg() + b"taken in Bonn")
    assert "the data after the picture" in copy("in.jpg", "out.png")
    picture = lg.read("in.jpg")
    with pytest.warns(UserWarning, match="the data after the picture"):
        lg.write("out.jpg", picture.pixels, like=replace(picture, metadata={}))
    assert b"Bonn" not in Path("out.jpg").read_bytes()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_places_and_resolutions_turn_with_the_picture(copy, orientation):
    Path("in.jpg").write_bytes(camera_jpeg(orientation))
    face = Image.new("L", (36, 24))
    face.paste(255, (5, 0, 13, 6))
    face.getexif()[Tag.Orientation] = orientation
    face = ImageOps.exif_transpose(face)
    left, top, right, bottom = face.getbbox()
    area = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top

    assert copy("in.jpg", "out.jpg") == ""
    result, entries = Image.open("out.jpg"), lg.read("out.jpg").metadata
    assert result.getexif().get_ifd(IFD.Exif)[37396] == area
    centre = [entries[f"stArea:{axis}"] for axis in "xy"]
    assert_allclose(np.multiply(centre, face.size), area[:2])
    assert result.info["dpi"] == ((300, 100) if orientation < 5 else (100, 300))


def test_regions_that_cannot_be_turned_are_named(copy):
    turn = exif_block([(274, 3, 1, b"\6\0")])
    packet = xmp_packet(attributes='MPReg:Rectangle="0.1, 0.1, 0.2, 0.2"')
    Path("in.jpg").write_bytes(encoded("jpeg", exif=turn, xmp=packet))
    assert "MPReg:Rectangle" in copy("in.jpg", "out.jpg")
    assert b"MPReg:Rectangle" not in Path("out.jpg").read_bytes()


@pytest.mark.parametrize(("orientation", "corner"), [(2, (59, 7)), (6, (19, 5)), (8, (7, 59))])
def test_the_windows_of_openexr_turn_with_the_picture(copy, orientation, corner):
    windows = {"dataWindow": [[5, 7], [40, 30]], "displayWindow": [[0, 0], [99, 49]]}
    header = {name: tuple(np.int32(each)) for name, each in windows.items()}
    others.save("in.exr", sample(3, "float32"), Orientation=orientation, **header)
    assert copy("in.exr", "out.exr") == ""
    header = OpenEXR.File("out.exr").header()
    assert tuple(header["dataWindow"][0]) == corner
    assert tuple(header["displayWindow"][1]) == ((99, 49) if orientation == 2 else (49, 99))


def test_openexr_keeps_attributes_and_names_to_the_bit(overwrite):
    header = {"envmap": OpenEXR.ENVMAP_CUBE, "camera": np.eye(4) / 3, "note": ""}
    others.save_exr(
        "in.exr", {f"beauty.{each}": np.ones((48, 8), "f4") for each in "RGB"}, **header
    )
    assert overwrite("in.exr") == ""
    file = OpenEXR.File("in.exr", separate_channels=True)
    assert sorted(file.channels()) == ["beauty.B", "beauty.G", "beauty.R"]
    for name, value in header.items():
        assert_array_equal(file.header()[name], value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
def test_text_in_xmp_keeps_its_white_space(copy, encoding):
    packet = xmp_packet("<dc:description> one&#xD;\ntwo </dc:description>", 'lab:A="a&#xA;b&#x9;c"')
    Path("in.jpg").write_bytes(encoded("jpeg", xmp=packet.decode().encode(encoding)))
    assert copy("in.jpg", "out.webp") == ""
    entries = lg.read("out.webp").metadata
    assert (entries["ImageDescription"], entries["lab:A"]) == (" one\r\ntwo ", "a\nb\tc")


def test_the_orientation_of_an_ingredient_is_not_the_pictures(overwrite):
    packet = xmp_packet('<xmpMM:Pantry tiff:Orientation="6" lab:Name="sky"/>')
    assert overwrite("in.jpg", encoded("jpeg", xmp=packet)) == ""
    assert Image.open("in.jpg").size == (36, 24)
    assert b"sky" in Path("in.jpg").read_bytes()


def test_exif_keeps_what_follows_a_zero_or_the_maker_notes(overwrite):
    block = exif_block([(33432, 2, 14, b"Author\0Editor\0"), (37500, 7, 5, b"notes")])
    assert overwrite("in.jpg", encoded("jpeg", exif=block + b" and more")) == ""
    assert all(each in Path("in.jpg").read_bytes() for each in (b"r\0Editor", b"notes and more"))


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_pages_appended_to_a_stack_are_read(overwrite, dialect):
    tifffile.imwrite("in.tif", planes(4), metadata={"axes": "ZYX"}, **{dialect: True})
    tifffile.imwrite("in.tif", planes()[4], append="force", metadata=None, compression="lzw")
    assert_array_equal(lg.read("in.tif", pages="all").pixels, planes())
    assert "axes" in overwrite("in.tif")


def test_planes_without_a_directory_are_missed_aloud():
    tifffile.imwrite("in.tif", planes(), imagej=True, truncate=True)
    tifffile.imwrite("in.tif", planes()[0], append="force", metadata=None)
    with pytest.warns(UserWarning, match="may be further pages"):
        lg.read("in.tif", pages="all")


def test_later_pages_may_repeat_tags_but_not_have_their_own(overwrite):
    for names, said in {("a", "a"): "", ("a", "b"): "the Artist of its later pages"}.items():
        with tifffile.TiffWriter("in.tif") as writer:
            for name in names:
                writer.write(sample(), metadata=None, extratags=[(315, "s", 0, name)])
        reason = overwrite("in.tif")
        assert said in reason if said else not reason
        with tifffile.TiffFile("in.tif") as tiff:
            assert tuple(page.tags.valueof(315) for page in tiff.pages) == names


def test_each_page_has_its_own_palette():
    tables = np.random.default_rng(0).integers(0, 256, (2, 3, 256), np.uint16)
    with tifffile.TiffWriter("in.tif") as writer:
        writer.write(sample(), metadata=None)
        for table in tables:
            writer.write(sample(1), colormap=257 * table, metadata=None)
    expected = [sample(), *(table.T[sample(1)] for table in tables)]
    assert_array_equal(lg.read("in.tif", pages="all").pixels, expected)


def save_ome(name, places):
    xml = tifffile.OmeXml()
    xml.addimage("uint16", (2, 3, 24, 36), (6, 1, 1, 24, 36, 1), axes="TZYX")
    description = xml.tostring().replace('<TiffData IFD="0" PlaneCount="6"/>', places)
    assert places in description
    tifffile.imwrite(name, planes(6), description=description, metadata=None)


def test_an_ome_file_that_names_itself_may_be_renamed():
    save_ome("new.tif", '<TiffData PlaneCount="6"><UUID FileName="old.tif">a</UUID></TiffData>')
    assert lg.read("new.tif", pages="all").pixels.shape == (2, 3, 24, 36)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "tif"])
def test_a_comment_in_utf16_survives_either_byte_order(copy, suffix):
    exif = Image.Exif()
    exif.endian = ">"
    exif.get_ifd(IFD.Exif)[Tag.UserComment] = b"UNICODE\0" + "日本".encode("utf-16-be")
    Path("in.jpg").write_bytes(encoded("jpeg", exif=exif))
    assert copy("in.jpg", f"out.{suffix}") == ""
    result = Image.open(f"out.{suffix}").getexif()
    encoding = {"<": "utf-16-le", ">": "utf-16-be"}[result.endian]
    assert result.get_ifd(IFD.Exif)[Tag.UserComment][8:].decode(encoding) == "日本"


def tiff_of(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def jpeg_with_two_resolutions():
    exif = Image.Exif()
    exif.update({Tag.XResolution: 600.0, Tag.YResolution: 600.0})
    return encoded("jpeg", exif=exif, dpi=(200, 200))


def jpeg_with_flashpix(*streams):
    entries = [bytes(5) + f"/{each}\0".encode("utf-16-le") for each in streams]
    contents = b"FPXR\0\0\1" + len(entries).to_bytes(2) + b"".join(entries)
    return encoded("jpeg", extra=jpeg_segment(0xE2, contents))


def palette_png():
    Image.fromarray(sample(1) // 64).convert("P").save(file := io.BytesIO(), "png")
    return file.getvalue()


REFUSED = {
    "FlashPix data.jpg": lambda: jpeg_with_flashpix("\5Extension List", "Audio/Audio Stream"),
    "may be labels.png": palette_png,
    "may be labels.tif": lambda: tiff_of(sample(1), colormap=np.zeros((3, 256), "u2")),
    "12 bits were stretched.tif": lambda: tiff_of(sample(1, "uint16") >> 4, bitspersample=12),
    "inverted.tif": lambda: tiff_of(sample(1), photometric="miniswhite"),
    "cannot be turned.tif": lambda: tiff_of(
        sample(), extratags=[(274, "H", 1, 3), (33922, "d", 6, (0, 0, 0, 5, 5, 0))]
    ),
    "tag 50000.tif": lambda: tiff_of(sample(), extratags=[(50000, "q", 1, -5)]),
    "tifffile axes.tif": lambda: tiff_of(sample(1)[None, None], metadata={"axes": "TZYX"}),
    "without loss.avif": lambda: imagecodecs.avif_encode(sample(), 100, speed=10),
    "without loss.jpg": lambda: imagecodecs.jpeg8_encode(sample(), lossless=True),
    "offsets in its maker notes.avif": lambda: encoded(
        "avif", exif=Image.open(io.BytesIO(camera_jpeg())).info["exif"]
    ),
    "really a PNG.jpg": lambda: encoded("png"),
    "second resolution.jpg": jpeg_with_two_resolutions,
    "item 'Exif'.avif": lambda: encoded("avif", exif=exif_block([(271, 2, 2, b"M")])).replace(
        b"II*", b"???"
    ),
    "meaning of its samples.tif": lambda: tiff_of(sample(1), photometric="cfa"),
    "16 bits of its palette.tif": lambda: tiff_of(
        sample(1), colormap=np.arange(768, dtype="u2").reshape(3, -1)
    ),
    "brighter than their alpha.tif": lambda: tiff_of(
        np.full((4, 4, 4), (9, 9, 9, 5), "u1"), photometric="rgb", extrasamples=[1]
    ),
    "tag 34675.tif": lambda: tiff_of(sample(), extratags=[(34675, "H", 2, (1, 2))]),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_what_would_be_lost(overwrite, case):
    reason, _, suffix = case.partition(".")
    said = overwrite(f"in.{suffix}", REFUSED[case]())
    assert reason in said.partition("was not replaced")[2]


def test_a_preview_in_flashpix_is_no_loss(overwrite):
    assert overwrite("in.jpg", jpeg_with_flashpix("\5Extension List", "\5Screen Nail_bd01")) == ""
    unlisted = jpeg_segment(0xE2, b"FPXR\0\0\2\2\0" + "/pixels".encode("utf-16-le"))
    assert overwrite("in.jpg", encoded("jpeg", extra=unlisted)) == ""


@pytest.mark.parametrize("unit", tifffile.RESUNIT)
def test_a_tiff_keeps_the_unit_of_its_resolution(overwrite, unit):
    steps = (9, 4_000_000_000)
    assert overwrite("in.tif", tiff_of(sample(), resolution=steps, resolutionunit=unit)) == ""
    with tifffile.TiffFile("in.tif") as tiff:
        assert (tiff.pages.first.resolution, tiff.pages.first.resolutionunit) == (steps, unit)


@pytest.mark.parametrize("axes", ["ZYX", "XYZ", "YXC"])
def test_the_axes_of_an_array_keep_their_order(overwrite, axes):
    assert overwrite("in.tif", tiff_of(planes(), metadata={"axes": axes})) == ""
    with tifffile.TiffFile("in.tif") as tiff:
        assert tiff.series[0].axes == axes


def test_a_png_keeps_iptc_where_imagemagick_and_exiftool_look_for_it(overwrite):
    caption = b"\x1c\2\x78\0\4Bonn".hex()
    text = f"Raw profile type iptc\0\niptc\n9\n{caption}"
    others.save_png_with("in.png", {b"tEXt": text.encode()})
    assert overwrite("in.png") == ""
    assert caption in Image.open("in.png").text["Raw profile type iptc"]


def test_heic_keeps_twelve_bits(overwrite):
    pillow_heif.encode("RGB;16", (36, 24), sample(3, "uint16").tobytes(), "in.heic", bit_depth=12)
    assert overwrite("in.heic") == ""
    assert pillow_heif.open_heif("in.heic").info["bit_depth"] == 12


def test_a_phones_heic_of_tiles_and_a_thumbnail_is_replaced(overwrite):
    exif = Image.open(io.BytesIO(camera_jpeg())).info["exif"]
    pixels = np.tile(sample(), (4, 3, 1))
    options = {"tile_size": 64, "thumbnails": [32], "exif": exif, "xmp": xmp_packet("", AREA)}
    pillow_heif.encode("RGB", (108, 96), pixels.tobytes(), file := io.BytesIO(), **options)
    assert overwrite("in.heic", file.getvalue() + (own := others.box(b"sefd", b"maker"))) == ""
    assert Path("in.heic").read_bytes().endswith(own)
    assert lg.read("in.heic").metadata["stArea:x"] == 0.875


def test_every_frame_of_a_deep_avif_is_read():
    frames = np.stack([sample(3, "uint16") >> 6, sample(3, "uint16") >> 7])
    data = imagecodecs.avif_encode(frames, 100, bitspersample=10, speed=10)
    assert_allclose(lg.read(data, pages="all").pixels / 65535 * 1023, frames, atol=2)
    with pytest.warns(UserWarning, match="only the first"):
        assert lg.read(data).pixels.shape == sample().shape


@pytest.mark.filterwarnings("error")
def test_an_avif_is_cropped_as_it_asks():
    data = encoded("avif", speed=10, xmp=xmp_packet(attributes='lab:From="a bitmap"'))
    aperture = others.box(b"clap", struct.pack(">8i", 20, 1, 10, 1, 4, 1, -2, 2))
    cropped = lg.read(others.with_boxes(data, properties=[aperture]))
    assert_array_equal(cropped.pixels, lg.read(data).pixels[6:16, 12:32])


DAMAGED_SEGMENTS = {
    "profile": (0xE2, b"ICC_PROFILE\0\1"),
    "JFIF": (0xE0, b"JFIF\0"),
    "Adobe": (0xEE, b"Adobe"),
    "Photoshop": (0xED, b"Photoshop 3.0\0008BIM\4\4"),
    "index": (0xE2, b"MPF\0II"),
    "Exif": (0xE1, exif_block([(282, 5, 1, bytes(8)), (283, 2, 2, b"?\0"), (305, 3, 1, b"\0\7")])),
}


@pytest.mark.parametrize("result", ["out.jpg", "out.png", "out.tif", "out.exr"])
@pytest.mark.parametrize("segment", DAMAGED_SEGMENTS)
def test_no_segment_stands_before_sound_pixels(copy, segment, result):
    data = encoded("jpeg")
    Path("in.jpg").write_bytes(data[:2] + jpeg_segment(*DAMAGED_SEGMENTS[segment]) + data[2:])
    assert_array_equal(lg.read("in.jpg").pixels, Image.open(io.BytesIO(data)))
    copy("in.jpg", result)
    assert lg.read(result).pixels.shape == sample().shape


def test_a_number_too_large_for_openexr_is_named():
    like = lg.Picture(pixels=sample(), metadata={"Serial": 2**32 - 1})
    with pytest.warns(UserWarning, match="metadata: Serial"):
        lg.write("out.exr", sample(), like=like)


def as_xmp_chunk(packet):
    return {b"iTXt": b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(packet, 1)}


COSTLY = {
    "damaged XMP": lambda: as_xmp_chunk(b'<!DOCTYPE x [<!ENTITY a "a">]>' + xmp_packet("&a;")),
    "oversized XMP": lambda: as_xmp_chunk(xmp_packet("<lab:A/>" * 10**6)),
    "oversized IPTC": lambda: {
        b"tEXt": b"Raw profile type iptc\0\nIPTC profile\n1\n" + b"1c02190000" * 10**6
    },
    "damaged Exif": lambda: {
        b"eXIf": exif_block([(n, 3, 1, b"") for n in range(41000, 46000)])[6:]
    },
}


@pytest.mark.parametrize("name", COSTLY)
def test_metadata_that_would_cost_much_is_named_and_not_read(copy, name):
    others.save_png_with("in.png", COSTLY[name]())
    assert name in copy("in.png", "out.png")


def test_axes_that_make_no_sense_spare_the_pixels():
    data = tiff_of(planes(), description="ImageJ=1.5\nimages=5\nslices=many\n", metadata=None)
    assert_array_equal(lg.read(data, pages="all").pixels, planes())


def test_a_false_count_of_planes_is_not_believed(copy):
    save_ome("in.tif", '<TiffData IFD="0" PlaneCount="2000000"/>')
    assert "OME metadata" in copy("in.tif", "out.tif")
    assert_array_equal(others.load("out.tif"), planes(6))
