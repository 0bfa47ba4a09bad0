"""What a photographer expects of the sliders."""

import cv2
import numpy as np
import pytest

import lumagrid as lg
from bench.images import TYPES, photo

ENDS = [{name: end} for name in ("shadows", "highlights", "clarity") for end in (-1, 1)]
ENDS.append({"shadows": 1, "highlights": -1, "clarity": 1})
every_end = pytest.mark.parametrize("sliders", ENDS, ids=str)


@pytest.mark.parametrize("dtype", TYPES[:-1])
def test_all_zero_changes_nothing(backend, dtype):
    image = photo(40, 60, 4, dtype)
    np.testing.assert_array_equal(lg.adjust(image, backend=backend), image)


@pytest.mark.parametrize(
    ("sliders", "dark", "bright"),
    [
        ({"shadows": 1}, 0.18, 0),
        ({"shadows": -1}, -0.1, 0),
        ({"highlights": -1}, 0, -0.18),
        ({"highlights": 1}, 0, 0.1),
    ],
    ids=str,
)
def test_a_slider_moves_its_own_regions_and_keeps_their_texture(sliders, dark, bright):
    x = np.arange(512)
    image = np.tile(np.where(x < 256, 0.2, 0.8) + 0.01 * (-1) ** x, (128, 1))
    row = lg.adjust(image, **sliders)[64]
    for part, change in ((np.s_[64:192], dark), (np.s_[320:448], bright)):
        assert (row - image[64])[part].mean() == pytest.approx(change, abs=0.035)
        assert 0.5 < np.abs(np.diff(row[part])).mean() / 0.02 < 1.5


def test_clarity_scales_local_contrast():
    image = 0.5 + 0.02 * np.random.default_rng(0).uniform(-1, 1, (128, 128))
    gains = [lg.adjust(image, clarity=each).std() / image.std() for each in (-1, 1)]
    np.testing.assert_allclose(gains, [0.5, 1.7], atol=0.1)


@every_end
def test_black_and_white_stay_and_nothing_new_clips(backend, sliders):
    image = photo(200, 300, 3, "uint8")
    image[20:30, 20:30], image[120:130, 200:210] = 0, 255
    result = lg.adjust(image, **sliders, backend=backend)
    assert np.abs(result.astype(int) - image).mean() > 1
    assert (result[20:30, 20:30] == 0).all()
    assert (result[120:130, 200:210] == 255).all()
    assert not (((result == 0) | (result == 255)) & (result != image)).any()
    floats = lg.adjust(image / np.float32(255), **sliders, backend=backend)
    assert 0 <= floats.min() <= floats.max() <= 1


@every_end
def test_hue_stays(sliders):
    image = photo(200, 300)
    before, after = (
        cv2.cvtColor(x, cv2.COLOR_RGB2HSV) for x in (image, lg.adjust(image, **sliders))
    )
    turn = (after[..., 0] - before[..., 0] + 180) % 360 - 180
    assert np.abs(turn[np.ptp(image, axis=2) > 0.01]).max() < 0.05


@every_end
def test_a_backlit_edge_gets_no_halo_and_a_ramp_no_rings(sliders):
    edge = lg.adjust(np.repeat(np.float32([[0.1, 0.9]] * 256), 512, axis=1), **sliders)[128]
    # An unsharp mask with the gain of clarity would overshoot by half of the step.
    allowed = 0.05 * 0.8 if "clarity" in sliders else 3 / 255
    assert max(np.ptp(edge[480:512]), np.ptp(edge[512:544])) < allowed
    ramp = lg.adjust(np.linspace(0, 1, 1024, dtype=np.float32)[None], **sliders)[0]
    assert np.diff(ramp[::8]).min() > 0


@every_end
@pytest.mark.parametrize("width", [150, 221])
def test_a_preview_looks_like_the_export(sliders, width):
    def shrink(image):
        return cv2.resize(image, (width, width * 2 // 3), interpolation=cv2.INTER_AREA)

    image = photo(400, 600)
    preview, export = lg.adjust(shrink(image), **sliders), lg.adjust(image, **sliders)
    assert np.abs(preview - shrink(export)).mean() < (1 + len(sliders)) / 255
