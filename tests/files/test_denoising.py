"""`lumagrid denoise --auto`."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import lumagrid as lg
from bench.images import photo, with_white_noise
from tests.files.others import load, save


@pytest.mark.parametrize(
    ("axes", "shape", "options"),
    [
        ("QYX", (5,), {"photometric": "minisblack"}),
        ("TZCYX", (2, 5, 2), {"imagej": True}),
        ("ZTYX", (5, 2), {"ome": True}),
        ("TCYX", (5, 2), {"imagej": True}),
    ],
)
def test_a_volume_goes_along_the_stacks_depth(run, axes, shape, options):
    stack = np.random.default_rng(0).poisson(300, (*shape, 32, 36)).astype(np.uint16)
    tifffile.imwrite("in.tif", stack, metadata={"axes": axes}, **options)
    assert run("denoise in.tif -o out.tif --auto --volume") == (0, "", "")
    volumes = np.moveaxis(stack, shape.index(5), -3)
    expected = np.moveaxis(lg.denoise(volumes, volume=True, channel_axis=None), -3, shape.index(5))
    with tifffile.TiffFile("out.tif") as result:
        assert result.series[0].axes == axes
        assert_array_equal(result.asarray(), expected)


def test_channels_are_no_volume(run):
    tifffile.imwrite("in.tif", np.zeros((5, 20, 20), np.uint8), imagej=True)
    assert "calls its pages channels" in run("denoise in.tif -o out.tif --auto --volume").err


def test_what_is_hidden_is_not_measured(run):
    noisy, alpha = with_white_noise(photo(96, 160, 3, "uint8"), 15), np.zeros((96, 160), np.uint8)
    alpha[:, :64] = 255
    save("in.png", np.dstack([noisy, alpha]))
    assert run("denoise in.png -o out.png --auto") == (0, "", "")
    difference = np.float32(load("out.png")[:, :40, :3]) - lg.denoise(noisy[:, :64])[:, :40]
    assert np.abs(difference).max() <= 1


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--strength 2", 2, "--strength needs --auto"),
        ("--volume", 2, "--volume needs --auto"),
        ("--auto --sigma-color 0.1", 2, "--sigma-color cannot be used with --auto"),
        ("--auto --strength -1", 2, "strength must be a number from 0"),
        ("--auto --volume", 1, "--volume needs a stack of several slices"),
    ],
)
def test_mistakes_are_named(run, options, status, words):
    save("in.png", photo(20, 20, 3, "uint8"))
    outcome = run(f"denoise in.png -o out.png {options}")
    assert outcome.status == status
    assert words in outcome.err
