"""Each command against the function behind it."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lumagrid as lg
from bench.images import photo
from tests.files.others import linear_profile, load, sample, save, srgb


@pytest.mark.parametrize(
    ("line", "function", "options"),
    [
        ("enhance", lg.local_laplacian, {}),
        ("enhance --detail -0.5", lg.local_laplacian, {"detail": -0.5}),
        ("enhance --paris-curve .3 2 1", lg.local_laplacian, {"curve": lg.paris_curve(0.3, 2)}),
        ("adjust --shadows 0.5 --clarity -0.3", lg.adjust, {"shadows": 0.5, "clarity": -0.3}),
        ("smooth", lg.bilateral_filter, {}),
        ("smooth --value-range 0 300", lg.bilateral_filter, {"value_range": (0, 300)}),
        ("smooth --guide guide.png", lg.bilateral_filter, {"guide": sample(1)[::-1]}),
        ("denoise", lg.color_bilateral, {}),
        (
            "denoise --sigma-spatial 1.5 --radius 2",
            lg.color_bilateral,
            {"sigma_spatial": 1.5, "radius": 2},
        ),
        ("denoise --guide guide.png", lg.color_bilateral, {"guide": sample(1)[::-1]}),
        ("denoise --auto", lg.denoise, {}),
        ("denoise --auto --strength 2", lg.denoise, {"strength": 2}),
        ("blur", lg.box_blur, {}),
        ("blur --size 5 --mode valid", lg.box_blur, {"size": 5, "mode": "valid"}),
    ],
)
def test_options_and_defaults_are_the_functions(run, line, function, options):
    save("in.png", sample())
    save("guide.png", sample(1)[::-1])
    assert run(f"{line} in.png -o out.png") == (0, "", "")
    assert_array_equal(load("out.png"), function(sample(), **options))


@pytest.mark.parametrize(
    "line",
    [
        "enhance --detail 0",
        "smooth --sigma-color 0.01",
        "denoise --sigma-color 0.01",
        "adjust --clarity 1e-4",
    ],
)
def test_hdr_keeps_its_range(run, line):
    light = np.repeat(np.float16([0.001, 0.18, 5000]), 20)[:, None, None] * np.ones((9, 3), "f2")
    save("in.exr", light)
    assert run(f"{line} in.exr -o out.exr") == (0, "", "")
    assert_allclose(load("out.exr"), light, rtol=0.01, strict=True)


def test_enhancing_hdr_boosts_shadows_and_highlights_alike(run):
    ripple = 1 + 0.05 * (-1) ** np.arange(32, dtype=np.float32) * np.ones((32, 1), np.float32)
    for level in (0.05, 50):
        save("in.exr", level * ripple)
        run("enhance in.exr -o out.exr --overwrite")
        assert 1.5 < load("out.exr").std() / (level * ripple).std() < 2.2


def test_adjust_treats_linear_light_as_it_is_displayed(run):
    light = sample(3, "float32") ** 2
    light[:2], light[-2:] = 0, 40
    save("in.exr", light)
    assert run("adjust in.exr -o out.exr --shadows 0.8") == (0, "", "")
    assert_allclose(srgb(load("out.exr")), lg.adjust(srgb(light), shadows=0.8), atol=1e-4)
    assert_allclose(load("out.exr")[[0, -1]], light[[0, -1]], rtol=1e-4, atol=1e-6)


def test_denoise_fills_what_has_no_weight(run):
    picture, weights = np.full((24, 36, 3), 200, np.uint8), np.full((24, 36), 255, np.uint8)
    picture[10, 10] = weights[10, 10] = 0
    save("in.png", picture)
    save("weights.png", weights)
    save("other.png", weights[1:])
    assert run("denoise in.png -o out.png --weights weights.png") == (0, "", "")
    assert (load("out.png") == 200).all()
    assert "another size than --weights" in run("denoise in.png -o no.png --weights other.png").err


def test_a_warning_about_an_option_is_said_once(run):
    save("in/a.png", sample())
    save("in/b.png", sample())
    (warning,) = run("denoise in -o out --sigma-color 75").err.splitlines()
    assert "fraction" in warning


def test_blur_leaves_no_dark_fringe_on_a_render(run):
    render = np.zeros((4, 6, 4), np.float32)
    render[:, :3] = 1
    save("in.exr", render)
    run("blur in.exr -o out.exr")
    assert_allclose(load("out.exr")[0, 2], [2 / 3] * 4, rtol=1e-6)


def test_tonemap_is_encoded_once_whatever_the_format(run):
    light = sample(3, "float32") ** 4 * 100
    save("in/a.exr", light)
    save("in/b.tif", light, iccprofile=linear_profile())
    assert run("tonemap in -o out") == (0, "", "")
    run("tonemap in/a.exr -o out/a.exr")
    expected = lg.tone_map(light)
    for shown in (load("out/a.png") / 65535, load("out/b.tif") / 65535, srgb(load("out/a.exr"))):
        assert_allclose(shown, expected, atol=1e-4)
    assert not lg.read("out/b.tif").icc_profile


def test_a_meter_gives_all_frames_one_exposure(run):
    light = sample(3, "float32") ** 4 * 100
    save("in/bright.exr", light)
    save("in/dim.exr", light / 8)
    assert run("tonemap in -o out --meter in/bright.exr") == (0, "", "")
    assert_allclose(load("out/dim.png") / 65535, lg.tone_map(light / 8, meter=light), atol=1e-4)
    assert load("out/dim.png").mean() < 0.8 * load("out/bright.png").mean()


def test_tonemap_decodes_an_srgb_file(run):
    light = 0.01 + 0.99 * sample(3, "float32") ** 2
    save("in.png", np.rint(65535 * srgb(light)).astype(np.uint16))
    run("tonemap in.png -o out.png")
    assert_allclose(load("out.png") / 65535, lg.tone_map(light), atol=2e-3)


def test_transfer_keeps_the_large_pictures_depth_and_alpha(run):
    large, small = photo(96, 144, 4, "uint16"), photo(96, 144, 3, "uint8")[2::4, 2::4]
    save("large.png", large)
    save("before.png", small)
    save("after.png", np.dstack([small[..., ::-1], np.full((24, 36), 255, np.uint8)]))
    assert run("transfer before.png after.png large.png -o out.png") == (0, "", "")
    assert np.abs(load("out.png")[..., :3] - large[..., 2::-1].astype(int)).mean() < 2 * 257
    assert_array_equal(load("out.png")[..., 3], large[..., 3], strict=True)


def test_transfer_of_an_hdr_edit(run):
    light = 1 + 50 * photo(96, 144)
    save("large.exr", light)
    save("before.exr", light[2::4, 2::4])
    save("after.exr", 10 * light[2::4, 2::4])
    run("transfer before.exr after.exr large.exr -o out.exr")
    assert_allclose(load("out.exr"), 10 * light, rtol=0.02)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("a.png turned.png a.png", "36×24 and SMALL_OUT is 24×36"),
        ("a.png a.png turned.png", "another shape"),
        ("a.png a.png a.exr", "linear HDR"),
    ],
)
def test_transfer_refuses_files_that_do_not_match(run, files, cause):
    save("a.png", sample())
    save("a.exr", sample(3, "float32"))
    save("turned.png", np.rot90(sample()))
    outcome = run(f"transfer {files} -o out.tif")
    assert outcome.status == 1
    assert cause in outcome.err
    assert not Path("out.tif").exists()


def test_normalize_stacks_what_fits_and_names_the_rest(run):
    save("in/a.png", sample())
    save("in/b.png", sample()[1:])
    save("in/c.png", sample(1))
    save("in/d.png", sample(3, "uint16"))
    outcome = run("normalize in -o out.npy --mean 0.5,0.4,0.3 --std 0.25")
    assert outcome.status == 1
    assert outcome.out.split() == [os.path.join("in", name) for name in ("a.png", "c.png")]
    assert "b.png: it is 36×23 and the first image is 36×24" in outcome.err
    assert "d.png: it gives float32" in outcome.err
    expected = lg.normalize(np.stack([sample(), np.dstack([sample(1)] * 3)]), (0.5, 0.4, 0.3), 0.25)
    assert_array_equal(np.load("out.npy"), expected, strict=True)


def test_normalize_writes_nothing_if_no_file_is_good(run):
    assert run("normalize missing.png -o out.npy").status == 1
    assert os.listdir() == []


def test_compare_puts_before_on_the_left(run):
    save("in.png", sample())
    run("blur in.png -o out.png --size 15 --compare")
    sheet = load("out-compare.jpg").astype(int)
    assert np.abs(sheet[:, :36] - sample()).mean() < 2.5
    assert np.abs(sheet[:, -36:] - load("out.png")).mean() < 2.5


def test_info_names_back_ends_and_cache(run):
    outcome = run("info")
    assert outcome.status == 0
    for fact in (lg.__version__, "back end cuda", "vector width", "threads", "cache"):
        assert fact in outcome.out


@pytest.mark.slow
def test_demo_shows_every_operator_and_replaces_its_pictures(run):
    Path("lumagrid-demo").mkdir()
    Path("lumagrid-demo/box_blur.jpg").write_text("from an earlier run")
    outcome = run("demo")
    assert outcome.status == 0
    page = Path("lumagrid-demo/index.html")
    assert page.resolve().as_uri() in outcome.out
    shown = re.findall(r'<img src="(\w+).jpg"', page.read_text("utf-8"))
    unseen = {"bgu_apply", "bgu_fit", "estimate_noise", "paris_curve", "read", "write"}
    assert set(shown) == set(filter(str.islower, lg.__all__)) - unseen
    for name in shown:
        sheet = np.asarray(Image.open(page.with_name(f"{name}.jpg")), int)
        assert np.abs(sheet[:, :1536] - sheet[:, -1536:]).mean() > 1
