"""Files of several pages, and the rule that an input is never replaced by less than it held."""

import tracemalloc
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

import lumagrid as lg
from bench.images import noise
from tests.files.others import difference, encoded, load, planes, sample, save, save_exr

HYPERSTACK = planes(12).reshape(2, 3, 2, 24, 36)


def append_pages(name, pages):
    for page in pages:
        tifffile.imwrite(name, page, append=True)


def save_frames(name, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(name, save_all=True, append_images=others, **options)


WRITERS = {
    "tifffile": lambda name, stack: tifffile.imwrite(name, stack, photometric="minisblack"),
    "appended": append_pages,
    "Pillow": lambda name, stack: save_frames(name, stack, compression="tiff_lzw"),
    "ImageJ": lambda name, stack: tifffile.imwrite(name, stack, imagej=True, byteorder=">"),
    "ImageJ in one run": lambda name, stack: tifffile.imwrite(
        name, stack, imagej=True, truncate=True
    ),
    "OME": lambda name, stack: tifffile.imwrite(name, stack, ome=True, metadata={"axes": "ZYX"}),
    "volume": lambda name, stack: tifffile.imwrite(name, stack, volumetric=True, tile=(16, 16, 16)),
}


@pytest.mark.parametrize("count", [2, 9])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_plane_is_read_and_filtered_in_place(run, writer, count):
    WRITERS[writer]("in.tif", stack := planes(count))
    assert_array_equal(lg.read("in.tif", pages="all").pixels, stack, strict=True)
    with pytest.warns(UserWarning, match="only the first"):
        assert_array_equal(lg.read("in.tif").pixels, stack[0], strict=True)
    assert run("smooth in.tif -o in.tif --overwrite") == (0, "", "")
    with Image.open("in.tif") as image:
        pages = [np.asarray(page) for page in ImageSequence.Iterator(image)]
    assert_array_equal(pages, lg.bilateral_filter(stack, channel_axis=None))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_imagej_keeps_its_axes_and_scale(run, dtype):
    stack = planes(12, dtype).reshape(HYPERSTACK.shape)
    notes = {
        "unit": "um",
        "spacing": 2.5,
        "finterval": 0.1,
        "Info": "µ",
        "Labels": list("abcdefghijkl"),
    }
    tifffile.imwrite(
        "in.tif", stack, imagej=True, resolution=(4, 2), metadata={"axes": "TZCYX", **notes}
    )
    assert run("blur in.tif -o out.tif") == (0, "", "")
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.series[0].axes == "TZCYX"
        assert notes.items() <= tiff.imagej_metadata.items()
        assert tiff.pages.first.resolution == (4, 2)
        assert tiff.pages.first.resolutionunit == tifffile.RESUNIT.NONE
        assert_array_equal(tiff.asarray(), lg.box_blur(stack, channel_axis=None), strict=True)


def test_imagej_keeps_the_measurements_under_its_lookup_table(run):
    table = np.uint16(257 * np.random.default_rng(0).integers(0, 256, (3, 256)))
    tifffile.imwrite(
        "in.tif", planes(5, "uint8"), imagej=True, colormap=table, metadata={"axes": "ZYX"}
    )
    assert run("blur in.tif -o out.tif") == (0, "", "")
    with tifffile.TiffFile("out.tif") as tiff:
        assert_array_equal(tiff.pages.first.colormap, table)
        assert_array_equal(tiff.asarray(), lg.box_blur(planes(5, "uint8"), channel_axis=None))


@pytest.mark.parametrize("positions", [1, 2])
@pytest.mark.parametrize(
    ("axes", "stack"),
    [("TCZYX", HYPERSTACK), ("ZYXS", noise(48, 36, 3, "uint8").reshape(2, 24, 36, 3))],
)
def test_ome_keeps_its_axes_and_scale(run, axes, stack, positions):
    notes = {"axes": axes, "PhysicalSizeX": 0.25, "PhysicalSizeXUnit": "µm", "Name": "Cells"}
    with tifffile.TiffWriter("in.ome.tif", byteorder=">") as writer:
        for position in range(positions):
            writer.write(stack // (position + 1), metadata=notes)
    assert run("blur in.ome.tif -o renamed.tif --mode valid") == (0, "", "")
    with tifffile.TiffFile("renamed.tif") as tiff:
        assert [(each.kind, each.axes, each.name) for each in tiff.series] == [
            ("ome", axes, "Cells")
        ] * positions
        assert 'PhysicalSizeX="0.25" PhysicalSizeXUnit="µm"' in tiff.ome_metadata
        options = {"mode": "valid", "channel_axis": -1 if "S" in axes else None}
        assert_array_equal(tiff.series[-1].asarray(), lg.box_blur(stack // positions, **options))


def test_one_file_of_an_ome_data_set_gives_its_own_planes(copy):
    xml = tifffile.OmeXml()
    xml.addimage("uint16", (10, 24, 36), (10, 1, 1, 24, 36, 1), axes="ZYX")
    tifffile.imwrite("in.tif", planes(), description=xml.tostring(), metadata=None)
    assert "OME metadata" in copy("in.tif", "out.tif")
    assert_array_equal(load("out.tif"), planes())


@pytest.mark.parametrize("part", [0, slice(1, 3)], ids=["plane", "planes"])
@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_part_of_a_stack_keeps_the_scale_and_no_stale_shape(dialect, part):
    scale = {"imagej": {"unit": "um"}, "ome": {"PhysicalSizeX": 0.25}}[dialect]
    tifffile.imwrite("in.tif", planes(), metadata={"axes": "ZYX", **scale}, **{dialect: True})
    stack = lg.read("in.tif", pages="all")
    with pytest.warns(UserWarning, match="axes"):
        lg.write("out.tif", stack.pixels[part], like=stack)
    assert_array_equal(load("out.tif"), planes()[part], strict=True)
    assert {"imagej": b"unit=um", "ome": b'PhysicalSizeX="0.25"'}[dialect] in Path(
        "out.tif"
    ).read_bytes()


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_description_that_another_program_left_stale(copy, count, compression):
    description = "ImageJ=1.54f\nimages=40\nslices=40\nunit=um\n"
    save_frames("in.tif", planes(count), description=description, compression=compression)
    copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        assert_array_equal(tiff.asarray(), planes(count).squeeze(), strict=True)
        assert tiff.imagej_metadata["unit"] == "um"


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "description",
    ['{"shape": [2, 3, 24, 36]}', '{"shape": [24, 36]} oiio:SHA-1=A141EB18', "shape=(40, 24, 36)"],
)
def test_a_shape_that_another_program_left_stale(copy, description, count):
    save_frames("in.tif", planes(count), description=description)
    copy("in.tif", "out.tif")
    assert_array_equal(load("out.tif"), planes(count).squeeze(), strict=True)


@pytest.mark.parametrize("caption", ["shape=(round) cells", '{"shape": "round"}'])
def test_a_caption_is_not_taken_for_a_shape(copy, caption):
    save("in.tif", sample(), description=caption)
    assert copy("in.tif", "out.tif") == ""
    with Image.open("out.tif") as result:
        assert_array_equal(result, sample())
        assert result.tag_v2[270] == caption


def test_a_texture_that_was_made_of_an_imagej_file(copy):
    save_frames("in.tif", [sample(), sample()[::2, ::2]], description="ImageJ=1.54f\n")
    assert "only the first 1" in copy("in.tif", "out.tif")
    assert_array_equal(load("out.tif"), sample())


def test_tifffiles_own_notes_are_kept(copy):
    tifffile.imwrite(
        "in.tif", HYPERSTACK, description="Cells", metadata={"axes": "TZCYX", "dye": "DAPI"}
    )
    assert copy("in.tif", "out.tif") == ""
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.shaped_metadata[0] == {
            "shape": [2, 3, 2, 24, 36],
            "axes": "TZCYX",
            "dye": "DAPI",
        }
        assert tiff.pages.first.description == "Cells"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("shape", "channel_axis", "stored"),
    [
        ((3, 8, 9), None, (3, 8, 9)),
        ((8, 9, 4), None, (8, 9, 4)),
        ((2, 8, 9, 3), "auto", (2, 8, 9, 3)),
        ((2, 3, 8, 9), 1, (2, 8, 9, 3)),
        ((2, 3, 8, 9), None, (2, 3, 8, 9)),
        ((2, 8, 9, 7), -1, (2, 8, 9, 7)),
    ],
)
def test_a_batch_becomes_pages(shape, channel_axis, stored):
    batch = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    lg.write("out.tif", batch, channel_axis=channel_axis)
    expected = np.moveaxis(batch, 1, -1) if channel_axis == 1 else batch
    assert_array_equal(load("out.tif"), expected.reshape(stored))
    again = lg.read("out.tif", pages="all")
    lg.write("again.tif", again.pixels, like=again)
    assert_array_equal(lg.read("again.tif", pages="all").pixels, expected, strict=True)
    with tifffile.TiffFile("again.tif") as tiff:
        assert len(tiff.pages) == np.prod(stored[: -2 if channel_axis is None else -3])


@pytest.mark.parametrize("suffix", ["tif", "exr"])
def test_many_channels_stay_one_page_with_a_warning(suffix):
    pixels = noise(12, 64, 64)
    with pytest.warns(UserWarning, match="64 channels: pass channel_axis"):
        lg.write(f"out.{suffix}", pixels)
    if suffix == "tif":
        with tifffile.TiffFile("out.tif") as tiff:
            assert [page.shape for page in tiff.pages] == [(12, 64, 64)]
    else:
        assert len(OpenEXR.File("out.exr", separate_channels=True).channels()) == 64
    with pytest.raises(ValueError, match="channel_axis"):
        lg.write(f"out.{suffix}", pixels[None])


@pytest.mark.parametrize("name", ["in.png", "in.webp", "in.avif"])
def test_frames_are_pages(copy, name):
    frames = np.stack([sample(), sample()[::-1], sample()[:, ::-1]])
    save_frames(name, frames, lossless=True, quality=100, subsampling="4:4:4")
    assert np.abs(lg.read(name, pages="all").pixels[..., :3] - frames.astype(int)).max() <= 2 * (
        "avif" in name
    )
    assert "only the first" in copy(name, "out.png")
    assert copy(name, "out.tif") == ""
    assert load("out.tif").shape[:3] == (3, 24, 36)


def test_parts_of_openexr_are_pages():
    views = np.stack([sample(3, "float32"), sample(3, "float32") * 2])
    OpenEXR.File(
        [OpenEXR.Part({}, {"RGB": view}, f"view{n}") for n, view in enumerate(views)]
    ).write("in.exr")
    assert_array_equal(lg.read("in.exr", pages="all").pixels, views)


@pytest.mark.parametrize(
    "second", [sample(1)[::2, ::2], sample(1)[1:], sample(1, "uint16"), sample()]
)
def test_unlike_pages_make_no_batch(copy, second):
    with tifffile.TiffWriter("in.tif") as writer:
        for page in (sample(1), second):
            writer.write(page, metadata=None)
    with pytest.raises(ValueError, match="not all of one size and kind"):
        lg.read("in.tif", pages="all")
    assert "only the first 1" in copy("in.tif", "out.tif")
    assert_array_equal(load("out.tif"), sample(1))


def save_with_overview(name):
    with tifffile.TiffWriter(name) as writer:
        writer.write(sample(), metadata=None)
        writer.write(sample()[::2, ::2], subfiletype=1, metadata=None)


RICHER_THAN_ITS_RESULT = {
    "animated.png": lambda name: save_frames(name, planes(2, "uint8")),
    "animated.webp": lambda name: save_frames(name, planes(2, "uint8")),
    "unlike-pages.tif": lambda name: append_pages(name, [sample(), sample(1)]),
    "overviews.tif": save_with_overview,
    "layers.tif": lambda name: tifffile.imwrite(
        name, sample(), extratags=[(37724, 7, 9, bytes(9))]
    ),
    "cmyk.jpg": lambda name: Image.fromarray(sample()).convert("CMYK").save(name),
    "really-png-with-alpha.jpg": lambda name: Path(name).write_bytes(encoded("png", sample(4))),
    "depth.exr": lambda name: save_exr(name, {"RGB": sample(3, "f4"), "Z": sample(1, "f4")}),
    "ten-bits.avif": lambda name: imagecodecs.imwrite(
        name, sample(3, "uint16") >> 6, bitspersample=10
    ),
}


@pytest.mark.parametrize("name", RICHER_THAN_ITS_RESULT)
def test_an_input_is_never_replaced_by_less_than_it_held(run, name):
    save("plain.png", sample())
    RICHER_THAN_ITS_RESULT[name](name)
    before = Path(name).read_bytes()
    outcome = run("blur . -o . --overwrite")
    assert outcome.status == 1
    assert f"{name} was not replaced" in outcome.err
    assert Path(name).read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == sorted([name, "plain.png"])
    assert_array_equal(load("plain.png"), lg.box_blur(sample()))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic", "exr", "hdr"])
def test_an_ordinary_input_may_be_replaced(run, suffix):
    lg.write(f"in.{suffix}", sample())
    assert run(f"blur in.{suffix} -o in.{suffix} --overwrite") == (0, "", "")


def test_a_thousand_planes_take_under_three_copies(run):
    stack = noise(64_000, 64, 1, "uint16").reshape(1000, 64, 64)
    tifffile.imwrite("in.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite("small.tif", stack[:2], imagej=True)
    run("blur small.tif -o warm.tif")
    tracemalloc.start()
    try:
        assert run("blur in.tif -o out.tif") == (0, "", "")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * stack.nbytes
    assert_array_equal(load("out.tif"), lg.box_blur(stack, channel_axis=None))


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (1, {"photometric": "separated"}),
        (1, {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        (3, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
    ],
    ids=["cmyk", "premultiplied", "folder"],
)
def test_other_stacks_take_under_three_copies(run, files, options):
    stack = noise(100 * 128, 128, 4, "uint8").reshape(100, 128, 128, 4)
    Path("in").mkdir()
    for index in range(files):
        tifffile.imwrite(f"in/{index}.tif", stack, **options)
    tifffile.imwrite("small.tif", stack[:2], **options)
    run("blur small.tif -o warm.tif")
    tracemalloc.start()
    try:
        assert run("blur in -o out").status == 0
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * stack.nbytes


def test_a_later_page_may_outgrow_half_floats():
    pages = np.ones((2, 4, 4, 4), np.float16)
    pages[1] = 1024, 1024, 1024, 1 / 1024
    tifffile.imwrite("in.tif", pages, photometric="rgb", extrasamples=["assocalpha"])
    assert_array_equal(lg.read("in.tif", pages="all").pixels[:, 0, 0, 0], [1, 2**20])


def test_a_stack_is_compared_with_its_first_plane_as_it_was(run):
    stack = noise(5 * 32, 32, 1, "uint8").reshape(5, 32, 32)
    tifffile.imwrite("in.tif", stack)
    assert run("blur in.tif -o out.tif --size 9 --compare").status == 0
    assert difference(load("out-compare.jpg")[:, :32, 1], stack[0]) < 3
