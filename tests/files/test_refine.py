"""`lumagrid refine` finds the mask in each way that files hold one."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lumagrid as lg
from bench.images import convert, photo
from tests.files.others import load, save

GUIDE = photo(60, 80, 3, "uint8")
MASK = np.float32(GUIDE[..., 0] > np.median(GUIDE[..., 0]))
MATTE = lg.guided_filter(MASK, 5, 1e-4, guide=GUIDE, backend="reference")
_GDAL_NO_DATA = 42113


@pytest.fixture
def refine(run):
    def refine(name, output=None):
        save("guide.png", GUIDE)
        output = output or f"fine-{name}"
        line = f"refine {name} --guide guide.png -o {output} --radius 5 --epsilon 1e-4"
        assert run(line) == (0, "", "")
        return load(output).squeeze()

    return refine


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.png", "u1"), ("a.png", "u2"), ("a.tif", "f4"), ("a.exr", "f4")]
)
def test_a_mask_keeps_its_type_and_its_range(refine, name, dtype):
    assert MATTE.min() < -0.02
    save(name, convert(MASK, dtype))
    result, expected = refine(name), convert(MATTE.clip(0, 1), dtype)
    assert result.dtype == expected.dtype
    assert_allclose(result.astype(float), expected, atol=1e-5 if dtype == "f4" else 1)


@pytest.mark.parametrize("mode", ["1", "P", "RGB", "RGBA"])
def test_a_mask_as_painting_programs_save_it(refine, mode):
    Image.fromarray(convert(MASK, "u1")).convert(mode).save("a.png")
    result = np.atleast_3d(refine("a.png"))
    assert_allclose(result[..., 0], 255 * MATTE.clip(0, 1), atol=0.51)
    assert (result[..., 3:] == 255).all()


def test_no_curve_is_applied_on_the_way_to_a_linear_format(refine):
    save("a.png", convert(MASK, "u2"))
    assert_allclose(refine("a.png", "a.exr"), MATTE.clip(0, 1), atol=1e-3)


def test_a_cut_out_has_its_alpha_refined(refine):
    save("a.png", np.dstack([GUIDE, convert(MASK, "u1")]))
    result = refine("a.png")
    assert_array_equal(result[..., :3], GUIDE)
    assert_allclose(result[..., 3], 255 * MATTE.clip(0, 1), atol=0.51)


def test_a_no_data_value_stays_marked_and_does_not_spread(refine):
    marked = MASK.copy()
    marked[20:22, 30:32] = -9999
    tifffile.imwrite("a.tif", marked, extratags=[(_GDAL_NO_DATA, "s", 0, "-9999")])
    assert_allclose(refine("a.tif"), np.where(marked < 0, -9999, MATTE.clip(0, 1)), atol=0.1)


def test_mistakes_are_named_and_write_nothing(run):
    save("a.png", convert(MASK, "u1"))
    save("small.png", GUIDE[:9])
    for options, status, words in [
        ("", 2, "--guide"),
        ("--guide a.png --radius 2000", 2, "radius"),
        ("--guide a.png --epsilon 0", 2, "epsilon"),
        ("--guide a.png --guide-range 9 9", 2, "guide_range"),
        ("--guide small.png", 1, "another size than --guide"),
    ]:
        outcome = run(f"refine a.png -o out.png {options}")
        assert (outcome.status, words in outcome.err) == (status, True), outcome.err
    assert not Path("out.png").exists()
