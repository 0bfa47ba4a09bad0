"""The noise is measured rightly, and removing it improves the picture."""

from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

import lumagrid as lg
from bench.images import DATA, convert, with_camera_noise, with_white_noise


@cache
def photograph(name="coffee.png"):
    pixels = lg.read(DATA / name).pixels[..., :3]
    return pixels if pixels.dtype == np.uint8 else convert(lg.tone_map(pixels), "uint8")


def error(result, clean):
    return np.sqrt(np.mean((np.float32(result) - clean) ** 2))


def gain(noisy, clean):
    """In decibels."""
    return 20 * np.log10(error(noisy, clean) / error(lg.denoise(noisy), clean))


@pytest.mark.parametrize("name", ["coffee.png", "dandelions.jpg", "forest.exr", "interior.exr"])
def test_white_noise_is_measured(name):
    for deviation in (5, 30):
        estimate = lg.estimate_noise(with_white_noise(photograph(name), deviation))
        assert estimate == pytest.approx(deviation, rel=0.2)


def _drawing():
    """A page of close print, without margins."""
    page = Image.new("RGB", (600, 200), "white")
    for y in range(0, 200, 11):
        ImageDraw.Draw(page).text((-y, y), "Pack my box with five dozen liquor jugs. " * 6, "black")
    return np.array(page)


@pytest.mark.parametrize(
    "disturb",
    [
        lambda image: np.pad(image, ((101, 99), (150, 153), (0, 0))),
        lambda image: np.where(np.arange(600)[:, None] < 330, 255, image),
        lambda image: np.vstack([_drawing()[:100], image]),
        lambda image: np.dstack([image, _drawing().repeat(2, axis=0)[..., 0]]),
        lambda _: with_white_noise(2.2 * photograph(), 10),
        lambda image: np.vstack([np.tile(np.linspace(0, 255, 600)[:, None], (60, 1, 3)), image]),
    ],
    ids=["border", "blank", "caption", "alpha", "overexposed", "gradient"],
)
def test_the_estimate_is_not_fooled(disturb):
    image = disturb(with_white_noise(photograph(), 10))
    assert lg.estimate_noise(image) == pytest.approx(10, rel=0.15)


def test_clean_pictures_stay_as_they_are(tmp_path):
    lg.write(tmp_path / "blocky.jpg", photograph(), quality=30)
    for image in (photograph(), lg.read(tmp_path / "blocky.jpg").pixels):
        assert error(lg.denoise(image), image) < 1.2
    assert lg.estimate_noise(np.add.outer(np.arange(64.0), np.arange(64))) < 1e-6
    assert lg.estimate_noise(_drawing()) == 0
    np.testing.assert_array_equal(lg.denoise(_drawing()), _drawing())


@pytest.mark.parametrize(("deviation", "least"), [(5, 4), (15, 7), (30, 8.5)])
def test_white_noise_is_removed(deviation, least):
    assert gain(with_white_noise(photograph(), deviation), photograph()) > least


def test_a_cameras_noise_leaves_no_stains():
    clean = photograph("dandelions.jpg")[1200:1456, 600:856]
    noisy = with_camera_noise(clean)

    def stains(image):
        difference = np.float32(image) - clean
        return ndimage.gaussian_filter(difference[..., 0] - difference[..., 1], 2).std()

    assert gain(noisy, clean) > 7
    assert stains(lg.denoise(noisy)) < 0.6 * stains(noisy)


def test_the_smoothing_follows_the_brightness():
    """Faint stripes in the dark survive, although the noise in the light is stronger than they."""
    light = np.geomspace(20, 2000, 256)[:, None] + 12 * np.sin(np.arange(256).clip(128))
    counts = np.random.default_rng(0).poisson(light).astype(np.float32)
    result = lg.denoise(counts)
    assert error(result[:32], light[:32]) < 0.7 * error(counts[:32], light[:32])
    assert error(result[-32:], light[-32:]) < 0.35 * error(counts[-32:], light[-32:])


def test_an_empty_channel_hides_no_noise():
    two_dyes = np.uint8([1, 1, 0])
    assert gain(with_white_noise(photograph(), 15) * two_dyes, photograph() * two_dyes) > 5


def test_what_the_estimate_gives(backend):
    images = np.random.default_rng(0).normal(0, [[[[[1]]]], [[[[3]]]]], (2, 4, 32, 32, 3))
    assert type(lg.estimate_noise(images[0, 0], backend=backend)) is float
    assert lg.estimate_noise(images).shape == (2, 4)
    assert lg.estimate_noise(images[:0]).shape == (0, 4)
    assert lg.estimate_noise(images, volume=True) == pytest.approx([1, 3], rel=0.1)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e39])
def test_the_estimate_refuses_bad_values_or_leaves_them_out(bad):
    image = np.random.default_rng(0).normal(0, 1, (64, 64))
    image[-1, -1] = bad
    with pytest.raises(ValueError, match="image holds NaN, infinity"):
        lg.estimate_noise(image)
    assert lg.estimate_noise(image, check_values=False) == pytest.approx(1, rel=0.1)


def test_scattered_gaps_do_not_pass_for_a_drawing():
    image = np.random.default_rng(0).normal(0, 1, (256, 256))
    image[::16, ::24] = np.nan
    assert lg.estimate_noise(image, check_values=False) == pytest.approx(1, rel=0.1)


def test_given_noise_is_removed_where_the_estimate_is_fooled():
    image = np.float32(with_white_noise(photograph(), 10))
    image[:64] = np.add.outer(np.arange(64), np.arange(600))[..., None] * [0.3, 0.2, 0.1]
    clean = photograph()[64:]
    assert error(lg.denoise(image, noise=10)[64:], clean) < 0.55 * error(image[64:], clean)


def test_interpolated_slices_gain_from_their_depth():
    clean = np.stack([photograph()[z : z + 128, 200:328, 1] for z in range(12)]).astype(float)
    noisy = np.random.default_rng(0).normal(clean, 10)
    noisy, clean = (ndimage.zoom(each, (2, 1, 1), order=1) for each in (noisy, clean))
    planes = lg.denoise(noisy, channel_axis=None)
    assert error(lg.denoise(noisy, volume=True), clean) < error(planes, clean)


def test_little_more_than_a_photon_a_pixel_is_measured():
    counts = np.random.default_rng(0).poisson(1.1, (256, 256)).astype(np.uint8)
    assert lg.estimate_noise(counts) == pytest.approx(1, rel=0.15)


def test_print_in_a_jpeg_is_no_noise(tmp_path):
    page = np.uint8(20 + 0.8 * _drawing())
    lg.write(tmp_path / "page.jpg", page, quality=85)
    assert gain(lg.read(tmp_path / "page.jpg").pixels, page) > -0.1


def test_photons_are_smoothed_beside_a_background_that_is_nearly_empty():
    light = 1000 * (photograph()[..., 1] / 255) ** 2.2
    assert gain(np.float32(np.random.default_rng(0).poisson(light)), light) > 2
