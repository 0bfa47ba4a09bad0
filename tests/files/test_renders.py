"""OpenEXR as renderers save it, and what alpha hides."""

import Imath
import numpy as np
import OpenEXR
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lumagrid as lg
from bench.images import convert, photo, to_unit
from tests.files.others import difference, load, sample, save, save_exr

FLAT = np.ones((8, 8), np.float32)
FILTERS = ["blur --size 5", "smooth", "denoise", "enhance", "adjust --shadows 0.5", "tonemap"]
FILTERS += ["denoise --auto"]


@pytest.mark.parametrize("layer", ["View.Combined.", "beauty.", ""])
def test_the_main_layer_gives_colour_and_alpha(layer):
    colours = dict(zip("RGBA", (0.25, 0.1, 0.05, 0.5), strict=True))
    channels = {layer + name: FLAT * value for name, value in colours.items()}
    channels |= {f"Albedo.{name}": FLAT for name in "RGB"} | {
        f"Normal.{name}": FLAT for name in "XYZ"
    }
    save_exr("in.exr", channels | {"View.Depth.Z": FLAT * 40, "id": FLAT.astype(np.uint32)})
    with pytest.warns(UserWarning, match=r"not the channels .*View\.Depth\.Z"):
        assert_allclose(lg.read("in.exr").pixels[0, 0], (0.5, 0.2, 0.1, 0.5))


@pytest.mark.parametrize("names", ["Z", "UV", "XYZ"])
def test_passes_without_colour_keep_their_names(run, names):
    passes = {name: sample(1, "float32") * (index - 1.5) for index, name in enumerate(names)}
    save_exr("in.exr", passes)
    assert run("blur in.exr -o out.exr") == (0, "", "")
    written = OpenEXR.File("out.exr", separate_channels=True).channels()
    assert written.keys() == passes.keys()
    for name, pixels in passes.items():
        assert_allclose(written[name].pixels, lg.box_blur(pixels), rtol=1e-6)


def test_luminance_and_chroma():
    half = Imath.PixelType(Imath.PixelType.HALF)
    header = OpenEXR.Header(8, 8)
    header["channels"] = {
        "Y": Imath.Channel(half),
        "RY": Imath.Channel(half, 2, 2),
        "BY": Imath.Channel(half, 2, 2),
    }
    file = OpenEXR.OutputFile("in.exr", header)
    values = {"Y": np.full(64, 0.5), "RY": np.full(16, 0.2), "BY": np.full(16, -0.2)}
    file.writePixels({name: np.float16(each).tobytes() for name, each in values.items()})
    file.close()
    assert_allclose(lg.read("in.exr").pixels[4, 4], (0.6, 0.48, 0.4), atol=2e-3)


# One orange, which is (1, 0.25, 0.05) with the primaries of sRGB.
ORANGES = {
    "XYZ": (
        {"chromaticities": (1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1 / 3, 1 / 3)},
        (0.5108, 0.3950, 0.0967),
    ),
    "ACEScg": ({"colorInteropID": "lin_ap1_scene"}, (0.7003, 0.3000, 0.0915)),
    "Rec. 2020": (
        {"chromaticities": (0.708, 0.292, 0.17, 0.797, 0.131, 0.046, 0.3127, 0.329)},
        (0.7119, 0.2996, 0.0832),
    ),
}


@pytest.mark.parametrize("line", ["tonemap", "blur"])
@pytest.mark.parametrize("space", ORANGES)
def test_other_primaries_are_shown_in_their_true_colours(run, space, line):
    header, orange = ORANGES[space]
    save("in.exr", FLAT[..., None] * np.float32(orange) / 2, **header)
    save("srgb.exr", FLAT[..., None] * np.float32((1, 0.25, 0.05)) / 2)
    assert run(f"{line} in.exr srgb.exr -o out --format png").status == 0
    assert_allclose(load("out/in.png") / 65535, load("out/srgb.png") / 65535, atol=3e-3)
    run("blur in.exr -o out.exr")
    assert "chromaticities" in OpenEXR.File("out.exr").header()


@pytest.mark.parametrize("line", FILTERS)
@pytest.mark.parametrize("result", ["out.jpg", "out.hdr", "out.exr"])
def test_equal_glow_stays_equal_whatever_its_alpha(run, line, result):
    glow = np.full((64, 64, 4), (0.05, 0.05, 0.05, 0), np.float32)
    glow[:, 32:, 3], glow[:16] = 1e-4, 1
    save("in.exr", glow)
    assert run(f"{line} in.exr -o {result}").status == 0
    left, right = load(result)[48, [8, 56], :3].astype(float)
    assert left.min() > 0
    assert_allclose(right, left, rtol=0.03)


@pytest.mark.parametrize("line", FILTERS)
def test_the_clear_part_of_a_render_stays_dark(run, line):
    render = np.zeros((32, 32, 4), np.float32)
    render[8:24, 8:24] = 2, 1, 0.5, 1
    save("in.exr", render)
    run(f"{line} in.exr -o out.exr")
    result = load("out.exr")
    assert not result[result[..., 3] == 0].any()
    straight = result[result[..., 3] > 0]
    assert_allclose(
        straight / straight[:, 3:], np.broadcast_to(result[16, 16], straight.shape), rtol=0.01
    )


@pytest.mark.parametrize("name", ["in.png", "in.tif", "in.webp"])
def test_hidden_green_does_not_tint_the_edge(run, name):
    cut_out = np.full((32, 32, 4), (0, 255, 0, 0), np.uint8)
    cut_out[8:24, 8:24] = 255, 0, 0, 255
    save(name, cut_out, **({"lossless": True, "exact": True} if "webp" in name else {}))
    run(f"blur {name} -o out.png")
    assert load("out.png")[16, 6:9].tolist() == [[0, 255, 0, 0], [255, 0, 0, 85], [255, 0, 0, 170]]


@pytest.mark.parametrize("line", [*FILTERS, "smooth --guide {0}", "transfer {0} {0}"])
@pytest.mark.parametrize(
    ("colours", "dtype"), [(3, "uint8"), (1, "uint8"), (3, "uint16"), (3, "float32")]
)
def test_hidden_colour_changes_nothing_that_shows(run, line, colours, dtype):
    alpha = np.clip(np.arange(36) / 12 - 1, 0, 1) * np.ones((24, 1))
    results = []
    for name, hidden in {"dark.tif": 0, "light.tif": 1}.items():
        unit = np.where(alpha[..., None] > 0, photo(24, 36, colours), hidden)
        save(name, convert(np.dstack([unit, alpha]), dtype))
        assert run(f"{line.format(name)} {name} -o out-{name}").status == 0
        results.append(load(f"out-{name}"))
    visible = results[0][..., -1] > 0
    assert_array_equal(results[0][visible], results[1][visible])
    if not line.startswith("blur"):
        assert_allclose(to_unit(results[0][..., -1]), alpha, atol=2e-3)


@pytest.mark.parametrize("line", FILTERS)
@pytest.mark.parametrize("alpha", [255, 128, 3])
def test_even_alpha_weighs_nothing(run, line, alpha):
    save("in/plain.png", sample())
    save("in/veiled.png", np.dstack([sample(), np.full((24, 36), alpha, np.uint8)]))
    run(f"{line} in -o out")
    assert difference(load("out/veiled.png")[..., :3], load("out/plain.png")) < 0.01
