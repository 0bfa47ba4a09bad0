"""A program written against release 0.2.0, which uses every name, argument and flag that it added.

Never change what it calls.
"""

import dataclasses
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

import lumagrid as lg
import refimpl.laplacian
from tests.release.pinning import library_interface, run_command

interface = library_interface

# A dark half and a bright half, with texture in both.
_y, _x = np.ogrid[:20, :28]
UNIT = np.dstack(
    [0.12 + 0.7 * (_x > 13) + 0.06 * np.sin(0.9 * _x + 1.3 * _y + 2 * c) for c in range(3)]
).astype(np.float32)
RGB8 = np.rint(255 * UNIT).astype(np.uint8)
DEPTH = (1 + 2 * (_x > 13) + _y / 40)[::4, ::4].astype(np.float32)
TRUST = ((_x + 2 * _y) % 5 / 4).astype(np.float32)
METER = 2 * UNIT[:7, 9:20] ** 2
PLANES = np.rint(4000 * np.moveaxis(UNIT, -1, 0) - 1000).astype(np.int16)

_PRIVATE_TAG = 65001
_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF '
    b'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
    b'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Label="Keep"/></rdf:RDF></x:xmpmeta>'
)


def _shared(shape=UNIT.shape):
    out = np.empty(shape, np.float32)
    return {"channel_axis": -1, "out": out, "backend": "cpu", "check_values": True}


def library():
    table = refimpl.laplacian.remapping_table(detail=2, contrast=1.2, intensity_levels=5)
    return {
        "adjust": lg.adjust(RGB8),
        "adjust shadows": lg.adjust(RGB8, shadows=0.6),
        "adjust by name": lg.adjust(
            image=2 * UNIT,
            shadows=-0.3,
            highlights=-0.5,
            clarity=0.4,
            value_range=(0, 2),
            **_shared(),
        ),
        "colour": lg.color_bilateral(UNIT),
        "colour by place": lg.color_bilateral(RGB8, 1.2, 0.05),
        "colour in bins": lg.color_bilateral(RGB8, 5, 0.15),
        "colour by name": lg.color_bilateral(
            image=UNIT,
            sigma_spatial=4,
            sigma_color=0.07,
            guide=RGB8[::-1],
            weights=TRUST,
            radius=3,
            value_range=(0, 2),
            guide_range=(0, 300),
            **_shared(),
        ),
        "joint": lg.joint_upsample(DEPTH, RGB8),
        "joint by place": lg.joint_upsample(DEPTH, RGB8, 0.6),
        "joint by name": lg.joint_upsample(
            small=DEPTH,
            guide=UNIT,
            sigma_color=0.1,
            weights=TRUST[::4, ::4],
            guide_range=(0, 2),
            **_shared(UNIT.shape[:2]),
        ),
        "tone map with a meter": lg.tone_map(UNIT, meter=METER),
        "laplacian chooses its levels": lg.local_laplacian(
            UNIT, curve=lg.paris_curve(0.08, 0.5), intensity_levels=None
        ),
        "int16": lg.bilateral_filter(PLANES, 2, 0.002, channel_axis=None, backend="reference"),
        "refimpl roll off": refimpl.laplacian.local_laplacian(UNIT, table, 1.2, roll_off=True),
    }


def _quantisation(path):
    """What `quality` settles in a JPEG, whichever version of the encoder wrote it."""
    with Image.open(path) as image:
        return str(list(image.quantization[0]))


def files():
    lg.write("default.jpg", RGB8)
    lg.write("coarse.jpg", RGB8, quality=40)
    lg.write("planar.png", np.moveaxis(RGB8, -1, 0), channel_axis=0)
    lg.write("stack.tif", PLANES, channel_axis=None)
    results = {
        "default quality": _quantisation("default.jpg"),
        "quality": _quantisation("coarse.jpg"),
        "channel axis": lg.read("planar.png", pages="first").pixels,
        "all pages": lg.read("stack.tif", pages="all").pixels,
        "all of one page": lg.read("planar.png", pages="all").pixels,
    }
    for suffix in ("avif", "heic", "heif", "hif"):
        lg.write(f"lossy.{suffix}", RGB8, quality=95)
        error = np.abs(lg.read(f"lossy.{suffix}").pixels.astype(int) - RGB8).mean()
        results[f"file {suffix} is close"] = error < 8
    return results


_COMMANDS = {
    "adjusted.png": "adjust in.png --shadows 0.6",
    "adjusted-fully.png": "adjust in.png --shadows -0.3 --highlights -0.5 --clarity 0.4 "
    "--value-range 0 300 --backend cpu --overwrite --compare",
    "denoised.png": "denoise in.png",
    "denoised-fully.png": "denoise in.png --sigma-spatial 4 --sigma-color 0.07 --radius 3 "
    "--guide guide.png --guide-range 0 300 --weights weights.tif --value-range 0 255 "
    "--backend cpu --overwrite --compare",
    "metered.png": "tonemap in.png --meter meter.exr",
    "smooth-stack.tif": "smooth planes.tif --value-range -1000 3000 --backend reference",
}


def commands():
    Path("tree/inner").mkdir(parents=True)
    inputs = {"in.png": RGB8, "guide.png": RGB8[::-1], "weights.tif": TRUST}
    inputs |= {"meter.exr": METER, "tree/a.png": RGB8, "tree/inner/b.png": RGB8}
    for name, pixels in inputs.items():
        lg.write(name, pixels)
    lg.write("planes.tif", PLANES, channel_axis=None)
    results = {}
    for output, line in _COMMANDS.items():
        run_command(f"{line} -o {output}")
        results[f"command {output}"] = lg.read(output, pages="all").pixels
    run_command("adjust tree -o web/ --recursive --format jpg --quality 60")
    run_command("denoise tree -o web/ -r --format avif")
    results["command quality"] = _quantisation("web/inner/b.jpg")
    results["command folders"] = sorted(each.as_posix() for each in Path("web").rglob("*.*"))
    return results


def results():
    return {**library(), **files(), **commands()}


def _pictures():
    """Pictures that between them hold every kind of record in which metadata is kept."""
    image, exif, chunks = Image.fromarray(RGB8), Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Artist] = "lumagrid"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.MakerNote] = b"the maker's own data"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    image.save("camera.jpg", exif=exif, xmp=_XMP, icc_profile=profile)
    chunks.add(b"gAMA", (55555).to_bytes(4))
    chunks.add_text("Title", "Two halves")
    image.save("tagged.png", pnginfo=chunks)
    scale = {"axes": "ZYX", "spacing": 2.5, "unit": "um"}
    tifffile.imwrite("imagej.tif", PLANES, imagej=True, metadata=scale)
    tifffile.imwrite("private.tif", RGB8, extratags=[(_PRIVATE_TAG, "s", 0, "stage 4", True)])
    lg.write("linear.exr", UNIT, like=lg.Picture(pixels=UNIT, metadata={"Artist": "lumagrid"}))
    pictures = {name: lg.read(name) for name in ("camera.jpg", "tagged.png", "private.tif")}
    pictures["imagej.tif"] = lg.read("imagej.tif", pages="all")
    return {**pictures, "linear.exr": lg.read("linear.exr")}


def store(folder):
    model = lg.bgu_fit(UNIT[::2, ::2], UNIT[::2, ::2, ::-1] ** 2, intensity_bins=4)
    model.save(folder / "model.npz")
    objects = {
        "model": model,
        "pictures": _pictures(),
        "curve": lg.paris_curve(0.2, 0.5, 0.8),
        "step": partial(lg.adjust, shadows=0.5),
        "error": lg.BackendUnavailableError("no GPU"),
        "names": {name: getattr(lg, name) for name in lg.__all__},
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))


def _rewritten(pictures):
    """The pictures' pixels, and what other libraries find in files that are written like them."""
    for name, picture in pictures.items():
        lg.write(f"again-{name}", picture.pixels, like=picture)
    found = {f"pixels of {name}": picture.pixels for name, picture in pictures.items()}
    with Image.open("again-camera.jpg") as image:
        exif = image.getexif()
        found["exif"] = exif[ExifTags.Base.Artist]
        found["maker note"] = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.MakerNote].decode()
        found["xmp"] = b"Keep" in image.info["xmp"]
        found["profile"] = image.info["icc_profile"] == pictures["camera.jpg"].icc_profile
    with Image.open("again-tagged.png") as image:
        found["gamma"], found["text"] = image.info["gamma"], image.text["Title"]
    with tifffile.TiffFile("again-imagej.tif") as stack:
        found["stack"] = [stack.series[0].axes, str(stack.imagej_metadata["spacing"])]
    with tifffile.TiffFile("again-private.tif") as tagged:
        found["private tag"] = tagged.pages[0].tags[_PRIVATE_TAG].value
    found["linear"] = pictures["linear.exr"].linear
    found["attribute"] = lg.read("again-linear.exr").metadata["Artist"]
    return found


def reopen(folder):
    objects = pickle.loads((folder / "objects.pickle").read_bytes())
    found = {
        "curve": objects["curve"](UNIT, 0.5),
        "curve is equal": objects["curve"] == lg.paris_curve(0.2, 0.5, 0.8),
        "step": objects["step"](RGB8),
        "error": isinstance(objects["error"], lg.BackendUnavailableError),
        "names": [name for name, each in objects["names"].items() if each is getattr(lg, name)],
        **_rewritten(objects["pictures"]),
    }
    models = {"saved": lg.BGUModel.load(folder / "model.npz"), "pickled": objects["model"]}
    for name, model in models.items():
        found[f"{name} model"] = model.coefficients
        found[f"{name} model applied"] = lg.bgu_apply(dataclasses.replace(model), UNIT)
    return {f"stored {name}": each for name, each in found.items()}
