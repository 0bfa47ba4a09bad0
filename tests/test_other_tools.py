"""The recipes of docs/other-tools.md, against the tools that they name.

Each operator's own tests have those for Halide, from its recorded outputs.
"""

import re

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import lumagrid as lg
from bench.color import psnr
from bench.images import photo
from bench.rivals import opencv_fill
from docs.examples import ROOT


@pytest.mark.parametrize(
    ("border", "mode"),
    [
        (cv2.BORDER_DEFAULT, "mirror"),
        (cv2.BORDER_REPLICATE, "nearest"),
        (cv2.BORDER_REFLECT, "reflect"),
    ],
)
def test_opencvs_blur(border, mode):
    image = photo(40, 50)
    theirs = cv2.blur(image, (7, 7), borderType=border)
    np.testing.assert_allclose(lg.box_blur(image, 7, mode=mode), theirs, atol=1e-6)


def test_scipys_uniform_filter():
    image = photo(40, 50)
    theirs = ndimage.uniform_filter(image, 7, axes=(0, 1))
    np.testing.assert_allclose(lg.box_blur(image, 7, mode="reflect"), theirs, atol=1e-6)


@pytest.mark.parametrize(("d", "color", "space"), [(5, 30, 1.5), (9, 75, 75), (-1, 75, 5)])
@pytest.mark.parametrize("channels", [1, 3])
def test_opencvs_bilateral_filter(channels, d, color, space):
    image = photo(200, 300, channels, "uint8")
    radius = d // 2 if d > 0 else round(1.5 * space)
    ours = lg.color_bilateral(image, space, color / (255 * channels), radius=radius)
    theirs = cv2.bilateralFilter(image, d, color, space).reshape(image.shape)
    inner = np.s_[radius:-radius, radius:-radius]
    if channels == 1:
        assert np.abs(ours[inner].astype(int) - theirs[inner]).max() <= 1
    assert psnr(ours[inner] / 255, theirs[inner] / 255) > 50
    assert psnr(ours / 255, theirs / 255) > psnr(image / 255, theirs / 255) + 12


needs_contrib = pytest.mark.skipif(
    not hasattr(cv2, "ximgproc"), reason="needs opencv-contrib-python-headless, as in the extra"
)


@needs_contrib
@pytest.mark.parametrize(("radius", "eps"), [(1, 65), (8, 650), (40, 65)])
@pytest.mark.parametrize("channels", [1, 3])
def test_opencvs_guided_filter(channels, radius, eps):
    image, guide = photo(200, 300)[::-1].copy(), photo(200, 300, channels, "uint8")
    theirs = cv2.ximgproc.guidedFilter(guide, image, radius, eps)
    ours = lg.guided_filter(image, radius, eps / 255**2, guide=guide)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@needs_contrib
@pytest.mark.parametrize(("strength", "color"), [(100, 4), (3000, 10)])
@pytest.mark.parametrize("channels", [1, 3])
def test_opencvs_global_smoother(channels, strength, color):
    image, guide = photo(200, 300), photo(200, 300, channels, "uint8")
    theirs = cv2.ximgproc.fastGlobalSmootherFilter(guide, image, strength, color)
    ours = lg.global_smooth(image, strength, color / (255 * channels**0.5), guide=guide)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@needs_contrib
def test_filling_with_opencvs_global_smoother():
    """No step in this guide is as strong as those that the recipe leaves out."""
    guide, depth = photo(200, 300, 3, "uint8") // 4 * 3, np.full((200, 300), np.nan, np.float32)
    depth[::5, ::5] = guide[::5, ::5, 2] / 255
    np.testing.assert_allclose(lg.fill_holes(depth, guide), opencv_fill(depth, guide), atol=1e-4)


def test_opencvs_bilateral_filter_on_the_photograph_where_it_differs_most():
    image, inner = data.stereo_motorcycle()[0], np.s_[7:-7, 7:-7]
    ours, theirs = (
        lg.color_bilateral(image, 150, 150 / 765, radius=7),
        cv2.bilateralFilter(image, 15, 150, 150),
    )
    assert psnr(ours[inner] / 255, theirs[inner] / 255) > 46


def test_pytorchs_bilinear_resizing():
    torch = pytest.importorskip("torch")
    scores, guide = torch.rand(2, 5, 6, 7), torch.zeros(2, 3, 25, 31)
    theirs = torch.nn.functional.interpolate(scores, guide.shape[2:], mode="bilinear")
    torch.testing.assert_close(lg.joint_upsample(scores, guide, channel_axis=1), theirs)


def test_every_other_recipe_is_marked_as_untried():
    page = (ROOT / "docs" / "other-tools.md").read_text("utf-8")
    recipes = re.findall(r"^\| (\w+ `[\w.]+).* \| (\w+) \|$", page, re.MULTILINE)
    assert {name for name, status in recipes if status != "Untried"} == {
        *(
            "OpenCV `blur",
            "OpenCV `bilateralFilter",
            "OpenCV `ximgproc.guidedFilter",
            "OpenCV `ximgproc.fastGlobalSmootherFilter",
            "OpenCV `ximgproc.createFastGlobalSmootherFilter",
            "SciPy `uniform_filter",
            "PyTorch `interpolate",
        ),
        *(f"Halide `{app}" for app in ("blur", "bilateral_grid", "local_laplacian", "bgu")),
    }
