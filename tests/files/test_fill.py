"""`lumagrid fill` finds the holes in each way that files mark them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import lumagrid as lg
from bench.images import noise, photo
from tests.files.others import load, save

GUIDE = photo(30, 40, 3, "uint8")
DEPTH = np.rint(1000 + 3000 * noise(30, 40, 1)[..., 0])
VALID = noise(30, 40, 1, seed=1)[..., 0] > 0.4
_GDAL_NO_DATA = 42113


@pytest.fixture
def fill(run):
    def fill(name, more=""):
        save("guide.png", GUIDE)
        assert run(f"fill {name} --guide guide.png -o filled-{name} {more}") == (0, "", "")
        return load(f"filled-{name}")

    return fill


@pytest.mark.parametrize(
    ("name", "dtype", "hole"),
    [("a.png", "u2", 0), ("a.tif", "f4", np.nan), ("a.exr", "f4", np.inf)],
)
def test_holes_by_their_values(fill, name, dtype, hole):
    depth = np.where(VALID, DEPTH, hole).astype(dtype)
    save(name, depth)
    assert_array_equal(fill(name).squeeze(), lg.fill_holes(depth, GUIDE), strict=True)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_with_a_no_data_value_zero_is_a_height(fill, dtype):
    heights = np.where(VALID, DEPTH * (DEPTH > 2000), -9999).astype(dtype)
    tifffile.imwrite("a.tif", heights, extratags=[(_GDAL_NO_DATA, "s", 0, "-9999")])
    assert_array_equal(fill("a.tif"), lg.fill_holes(heights, GUIDE, valid=VALID))


def test_holes_by_a_mask_or_by_alpha(fill):
    depth = DEPTH.astype(np.uint16)
    expected = lg.fill_holes(depth, GUIDE, valid=VALID)
    save("a.png", depth)
    save("mask.png", VALID * np.uint8(255))
    assert_array_equal(fill("a.png", "--valid mask.png"), expected)
    lg.write("b.png", np.dstack([depth, VALID * np.uint16(65535)]))
    assert_array_equal(fill("b.png")[..., 2:], np.dstack([expected, np.full_like(depth, 65535)]))


def test_depth_gets_no_tone_curve_in_a_format_for_light(run):
    save("a.png", DEPTH.astype(np.uint16))
    assert run("fill a.png --guide a.png --guide-range 0 4000 -o a.exr").status == 0
    np.testing.assert_allclose(load("a.exr").squeeze(), DEPTH / 65535, rtol=1e-3)


def test_mistakes_are_named_and_write_nothing(run):
    save("empty.png", np.zeros((30, 40), np.uint16))
    save("guide.png", GUIDE)
    save("small.png", GUIDE[:9])
    for options, status, words in [
        ("", 2, "--guide"),
        ("--guide guide.png --guide-range 9 9", 2, "guide_range"),
        ("--guide small.png", 1, "another size than --guide"),
        ("--guide guide.png --valid small.png", 1, "another size than --valid"),
        ("--guide guide.png", 1, "no valid pixel"),
    ]:
        outcome = run(f"fill empty.png -o out.png {options}")
        assert (outcome.status, words in outcome.err) == (status, True), outcome.err
    assert not Path("out.png").exists()


@pytest.mark.parametrize(("name", "dtype", "hole"), [("a.png", "u2", 0), ("a.tif", "f4", np.inf)])
def test_the_comparison_shows_depth_in_any_units(fill, name, dtype, hole):
    depth = np.tile(np.linspace(2000, 3000, 40), (30, 1)).astype(dtype)
    depth[8:24, 8:24] = hole
    save(name, depth)
    fill(name, "--compare")
    sheet = load("filled-a-compare.jpg")[..., 0]
    before, after = sheet[:, :40], sheet[:, -40:]
    assert before[10:22, 10:22].max() < 10
    assert 40 < after.min() < 70
    assert min(before[:, 36].min(), after[:, 36].min()) > 220
