"""The look of the tone map."""

import colorsys

import numpy as np
import pytest

import lumagrid as lg
from bench.images import DATA, photo

LUMINANCE = (0.2126, 0.7152, 0.0722)


def hue(colour):
    return 360 * colorsys.rgb_to_hsv(*map(float, colour))[0]


@pytest.mark.parametrize("name", ["forest.exr", "interior.exr"])
def test_tone_map_fills_the_display_whatever_the_exposure(name):
    hdr = lg.read(DATA / name).pixels[..., :3].astype(np.float32)
    picture = lg.tone_map(hdr)
    assert picture.dtype == np.float32
    assert 0 <= picture.min() <= picture.max() <= 1
    black, middle, white = np.percentile(picture.mean(axis=2), [1, 50, 99])
    assert black < 0.12
    assert 0.3 < middle < 0.55
    assert white > 0.85
    for scale in (1e-12, 3.7, 1e12):
        assert np.abs(lg.tone_map(hdr * np.float32(scale)) - picture).max() < 0.5 / 255


def test_tone_map_leaves_no_halo_at_a_window():
    scene = np.repeat(np.float32([[0.01, 100]] * 64), 256, axis=1)
    dark = lg.tone_map(scene)[32, :256]
    # Beside the edge, the wall is within four 8-bit steps of what it is 32 pixels away.
    assert np.ptp(dark[-32:]) < 4 / 255


@pytest.mark.parametrize("value", [0, -1, 1e-40, 1, 3e38])
def test_tone_map_of_a_flat_image_is_flat(backend, value):
    picture = lg.tone_map(np.full((9, 20, 3), value, np.float32), backend=backend)
    assert 0 <= picture.min() <= picture.max() <= min(picture.min() + 1e-4, 1)
    assert picture.max() < 0.02 or value > 0


def test_black_stays_black(backend):
    scene = np.tile(np.geomspace(1e-4, 1e3, 256), (64, 1))
    scene[20:40] = 0
    picture = lg.tone_map(scene, backend=backend)
    assert not picture[20:40].any()
    rounding = 1e-5 if backend == "cuda" else 0  # A GPU's logarithms and powers are approximate.
    assert (np.diff(picture[5]) >= -rounding).all()
    assert np.abs(picture[19] - picture[5]).max() < 0.03


def test_an_orange_sun_stays_orange_and_rolls_off_to_white(backend):
    y, x = np.ogrid[-100:100, -100:100]
    glow = np.exp(-np.hypot(y, x) / 2.5)[..., None]
    picture = lg.tone_map(np.where(glow > 1e-4, glow * (6520, 984, 0), 1), backend=backend)
    outwards = picture[100, 100:122]
    assert all(20 < hue(colour) < 27 for colour in outwards)
    assert (np.diff(outwards @ LUMINANCE) < 1e-3).all()
    assert outwards[0].min() > 0.85
    assert outwards[-1, 2] < 0.01
    assert outwards[0] @ LUMINANCE > picture[0, 0] @ LUMINANCE


NOISES = {
    "positive": lambda random, shape: np.abs(random.normal(0, 1e-4, shape)),
    "signed": lambda random, shape: random.normal(0, 1e-4, shape),
    "uniform": lambda random, shape: random.uniform(0, 1e-4, shape),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("side", [6, 60])
def test_noise_stays_dark_and_a_patch_in_it_keeps_its_colour(backend, noise, side):
    scene = NOISES[noise](np.random.default_rng(0), (160, 270, 3))
    scene[80 : 80 + side, 100 : 100 + side] = 0.5, 0.25, 0.05
    picture = lg.tone_map(scene, backend=backend)
    assert picture[:70].max() < 0.02
    linear = ((picture[83, 103] + 0.055) / 1.055) ** 2.4
    np.testing.assert_allclose(linear / linear[0], (1, 0.5, 0.1), atol=0.01)
    assert 0.5 < picture[83, 103, 0] < 0.9


@pytest.mark.parametrize("rows", [30, 80, 140])
def test_an_uneven_noisy_sky_stays_dark_however_much_of_the_picture_it_is(backend, rows):
    scene = photo(180, 260) ** 2.2
    stray = np.linspace(0, 4e-4, rows)[:, None, None] * (1, 0.2, 0)
    scene[:rows] = np.maximum(np.random.default_rng(0).normal(stray, 1e-4, (rows, 260, 3)), 0)
    picture = lg.tone_map(scene, backend=backend)
    assert picture[: rows - 4].mean(axis=(0, 1)).max() < 0.06
    alone = lg.tone_map(scene[rows:], backend=backend)
    assert np.abs(picture[rows + 8 :] - alone[8:]).mean() < 0.03


@pytest.mark.parametrize("side", [5, 50])
def test_a_noisy_render_with_a_lamp_is_not_taken_for_noise(backend, side):
    scene = photo(200, 300) ** 2.2 * np.random.default_rng(0).exponential(1, (200, 300, 1))
    scene[:side, :side] = 1000
    assert np.median(lg.tone_map(scene, backend=backend)) > 0.2


def test_a_meter_steadies_video(backend):
    first = photo(64, 96) ** 2.2
    second = first.copy()
    second[:, :8] = 50  # A lamp comes into view.
    frames, far = np.stack([first, second]), np.s_[..., 60:, :]
    alone = lg.tone_map(frames, backend=backend)[far]
    steady = lg.tone_map(frames, meter=first[::2, ::2], backend=backend)[far]
    assert np.abs(alone[0] - alone[1]).mean() > 10 * np.abs(steady[0] - steady[1]).mean()


def test_a_meter_may_be_the_image_itself_grey_planar_or_a_batch():
    image = photo(40, 50) ** 2.2
    expected = lg.tone_map(image)
    np.testing.assert_array_equal(lg.tone_map(image, meter=image.copy()), expected)
    np.testing.assert_allclose(lg.tone_map(image, meter=image @ LUMINANCE), expected, atol=1e-3)
    planes = np.moveaxis(np.stack([image, 8 * image]), -1, 1)
    shared = lg.tone_map(planes, meter=planes[0], channel_axis=1)
    np.testing.assert_allclose(shared[0], np.moveaxis(expected, -1, 0), atol=1e-6)
    assert shared[1].mean() > shared[0].mean() + 0.1
    each = lg.tone_map(planes, meter=planes.copy(), channel_axis=1)
    np.testing.assert_allclose(each[1], each[0], atol=1e-3)
    with pytest.raises(ValueError, match="one image for all, or one for each"):
        lg.tone_map(image, meter=np.stack([image] * 2))
