"""Arguments that every operator takes. `test_routes` repeats their rules on large images."""

import numpy as np
import pytest

import lumagrid as lg
from bench.images import TYPES, convert, noise, photo
from tests.closeness import assert_close
from tests.table import OPERATORS

MAIN = ["blur", "bilateral", "laplacian", "tone-map", "bgu", "normalize"]
BINNING = ["bilateral", "bilateral-joint", "laplacian", "tone-map", "bgu"]
main_operators = pytest.mark.parametrize("name", MAIN)


@main_operators
@pytest.mark.parametrize("dtype", ["int64", "int8", "bool", "complex64", "uint32"])
def test_other_types_name_the_conversion(name, dtype):
    call = OPERATORS[name].bind(photo(8, 8), wrap=lambda array: array.astype(dtype))
    with pytest.raises(TypeError, match=r"astype\(np.float32\)"):
        call()


@pytest.mark.parametrize("name", MAIN[:-1])
def test_axes(name):
    operator = OPERATORS[name]
    images = np.stack([noise(9, 12, 1, seed=seed) for seed in range(3)])
    expected = np.stack([operator(image) for image in images])[..., 0]
    grey = {"wrap": lambda array: array[..., 0]}
    np.testing.assert_array_equal(operator.bind(images, **grey, channel_axis=None)(), expected)
    np.testing.assert_array_equal(
        operator.bind(images[0], **grey, channel_axis="auto")(), expected[0]
    )
    with pytest.raises(ValueError, match="channel_axis"):
        operator.bind(images, **grey, channel_axis="auto")()


@main_operators
@pytest.mark.parametrize("axis", range(5))
def test_channels_may_be_anywhere_in_a_batch(backend, name, axis):
    operator = OPERATORS[name]
    images = noise(6 * 7, 10).reshape(2, 3, 7, 10, 3)
    moved = {"wrap": lambda array: np.moveaxis(array, -1, axis).copy(), "channel_axis": axis}
    result = operator.bind(images, **moved, backend=backend)()
    assert_close(np.moveaxis(result, axis, -1), operator(images), operator.tolerance)


@main_operators
def test_an_empty_batch_gives_an_empty_result(backend, name):
    result = OPERATORS[name](np.zeros((0, 9, 9, 3), np.float32), backend=backend)
    assert result.shape == (0, 9, 9, 4 if name == "normalize" else 3)


@main_operators
def test_memory_mapped_input_is_left_alone(tmp_path, name):
    image = photo(20, 30)
    np.save(tmp_path / "image.npy", image)
    mapped = np.load(tmp_path / "image.npy", mmap_mode="r+")
    np.testing.assert_array_equal(OPERATORS[name](mapped), OPERATORS[name](image))
    np.testing.assert_array_equal(mapped, image)


@pytest.mark.parametrize("name", ["laplacian", "bgu"])
@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("dtype", TYPES)
def test_alpha_passes_through(backend, name, channels, dtype):
    image = noise(12, 21, channels, dtype)
    result = OPERATORS[name](image, backend=backend)
    np.testing.assert_array_equal(result[..., -1], image[..., -1])
    without = OPERATORS[name](image[..., :-1], backend=backend)
    assert_close(result[..., :-1], without, OPERATORS[name].tolerance)


def test_alpha_keeps_its_meaning_in_another_type(backend):
    image = noise(12, 21, 4, "uint8")
    wide = OPERATORS["bgu"](image, dtype="uint16", backend=backend)
    np.testing.assert_array_equal(wide[..., 3], image[..., 3] * np.uint16(257))
    np.testing.assert_allclose(
        lg.tone_map(image, backend=backend)[..., 3], image[..., 3] / 255, 1e-6
    )


@pytest.mark.parametrize("function", [lg.bilateral_filter, lg.local_laplacian])
def test_twelve_bit_data_with_its_range(backend, function):
    scan = np.rint(photo(30, 40) * 4095).astype(np.uint16)
    expected = function(scan / np.float32(4095), backend=backend) * 4095
    assert np.abs(function(scan, value_range=(0, 4095), backend=backend) - expected).max() < 1.5
    with pytest.raises(ValueError, match="value_range"):
        function(scan * 16, value_range=(0, 4095), backend=backend)


@pytest.mark.parametrize("name", BINNING)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_bad_values_are_found_anywhere(backend, name, value):
    for place, layout in [
        ((0, 0, 0), "interleaved"),
        ((18, 42, 2), "planar"),
        ((9, 40, 3), "spaced"),
    ]:
        arrays = OPERATORS[name].arrays(noise(19, 43, 4))
        image = arrays["image"].copy()
        image[place] = value
        operator = OPERATORS[name].with_arrays({**arrays, "image": image})
        with pytest.raises(ValueError, match="NaN"):
            operator(image, layout, backend=backend)
        assert operator(image, layout, backend=backend, check_values=False).shape == image.shape


@pytest.mark.parametrize("function", [lg.bilateral_filter, lg.local_laplacian])
def test_values_may_be_half_a_span_outside(backend, function):
    image = np.linspace(-0.5, 1.5, 400, dtype=np.float32).reshape(20, 20)
    assert np.isfinite(function(image, backend=backend)).all()
    for shifted in (image + 0.01, image - 0.01, image * 255):
        with pytest.raises(ValueError, match="value_range"):
            function(shifted, backend=backend)


def test_the_bad_input_is_named(backend):
    good, bad = noise(10, 10, 1)[..., 0], np.full((10, 10), 255, np.float32)
    with pytest.raises(ValueError, match=r"guide holds.*guide_range"):
        lg.bilateral_filter(good, guide=bad, backend=backend)
    with pytest.raises(ValueError, match=r"source holds.*value_range"):
        lg.bgu_fit(bad, good, backend=backend)
    with pytest.raises(ValueError, match=r"target holds.*target_range"):
        lg.bgu_fit(good, bad, backend=backend)
    for weights in (-good, good * np.inf):
        with pytest.raises(ValueError, match="weights"):
            lg.bgu_fit(good, good, weights=weights, backend=backend)


@main_operators
def test_out_is_checked_filled_and_returned(backend, name):
    call = OPERATORS[name].bind(photo(15, 22), backend=backend)
    expected = call()
    wide = np.zeros((15, 44, expected.shape[-1]), np.float32)
    for out in (np.zeros_like(expected), wide[::-1, ::2], np.zeros(expected.shape, ">f4", "F")):
        assert call(out=out) is out
        assert_close(out.astype(np.float32), expected, OPERATORS[name].tolerance)
    with pytest.raises(ValueError, match="out must have shape"):
        call(out=expected[1:])
    with pytest.raises(TypeError, match="out must have type float32"):
        call(out=expected.astype(np.float64))
    with pytest.raises(ValueError, match="read-only"):
        call(out=np.broadcast_to(np.float32(0), expected.shape))
    with pytest.raises(TypeError, match="out must be"):
        call(out=expected.tolist())


@pytest.mark.parametrize("name", [*MAIN[:-1], "blur-wide", "normalize-three"])
@pytest.mark.parametrize("shift", [0, 3])
def test_out_may_overlap_the_input(backend, name, shift):
    memory = photo(43, 30)
    image, out = memory[:40], memory[shift : 40 + shift]
    expected = OPERATORS[name](image, backend=backend)
    OPERATORS[name](image, out=out, backend=backend)
    assert_close(out, expected, OPERATORS[name].tolerance)


def test_out_may_overlap_the_guide(backend):
    image, guide = noise(150, 40), photo(150, 40)
    expected = lg.bilateral_filter(image, guide=guide[::-1], backend=backend)
    lg.bilateral_filter(image, guide=guide[::-1], out=guide, backend=backend)
    assert_close(guide, expected, OPERATORS["bilateral"].tolerance)


def test_a_refused_call_in_place_loses_nothing(backend):
    image = photo(40, 30)
    image[-1, -1] = 255
    before = image.copy()
    with pytest.raises(ValueError, match="value_range"):
        lg.local_laplacian(image, out=image, backend=backend)
    np.testing.assert_array_equal(image, before)


GREY, RGB = np.zeros((6, 8), np.float32), np.zeros((6, 8, 3), np.float32)
HUGE = np.broadcast_to(np.uint8(0), (40000, 40000))
MISTAKES = [
    (lambda: lg.box_blur(GREY, 4), ValueError, "odd"),
    (lambda: lg.box_blur(GREY, 2.5), ValueError, "size"),
    (lambda: lg.box_blur(GREY, (3, 3)), TypeError, "size"),
    (lambda: lg.box_blur(GREY, 10**9 + 1), ValueError, "65535"),
    (lambda: lg.box_blur(GREY, 7, mode="valid"), ValueError, "valid"),
    (lambda: lg.box_blur(GREY, mode="wrap"), ValueError, "mode"),
    (lambda: lg.box_blur(GREY, arithmetic="halide"), ValueError, "uint16"),
    (lambda: lg.box_blur(GREY, backend="gpu"), ValueError, "backend"),
    (lambda: lg.box_blur(GREY[0]), ValueError, "2 axes"),
    (lambda: lg.box_blur(GREY[:0]), ValueError, "no pixels"),
    (lambda: lg.box_blur(GREY, channel_axis=0), ValueError, "channel_axis=None"),
    (lambda: lg.box_blur(RGB, channel_axis=3), ValueError, "channel_axis"),
    (lambda: lg.box_blur(RGB, channel_axis="last"), TypeError, "channel_axis"),
    (lambda: lg.box_blur(np.ma.masked_array(GREY)), TypeError, "filled"),
    (lambda: lg.bilateral_filter(GREY, 1.5), ValueError, "sigma_spatial"),
    (lambda: lg.bilateral_filter(GREY, 8, 1e-9), ValueError, "0.001"),
    (lambda: lg.bilateral_filter(GREY, 8, np.nan), ValueError, "sigma_color"),
    (lambda: lg.bilateral_filter(RGB, channel_axis=0), ValueError, "guide"),
    (lambda: lg.bilateral_filter(GREY, guide=GREY.T), ValueError, "guide has shape"),
    (lambda: lg.bilateral_filter(GREY, guide_range=(0, 1)), ValueError, "needs a guide"),
    (lambda: lg.bilateral_filter(GREY, value_range=(1, 1)), ValueError, "value_range"),
    (lambda: lg.bilateral_filter(GREY, value_range=255), TypeError, "pair"),
    (lambda: lg.local_laplacian(GREY, intensity_levels=1), ValueError, "intensity_levels"),
    (lambda: lg.local_laplacian(GREY, pyramid_levels=21), ValueError, "pyramid_levels"),
    (lambda: lg.local_laplacian(GREY, 2, curve=lambda v, _: v), ValueError, "replaces"),
    (lambda: lg.local_laplacian(GREY, curve=lambda v, _: v * np.nan), ValueError, "finite"),
    (lambda: lg.local_laplacian(GREY, curve=lambda v, _: v[0]), ValueError, "shape"),
    (lambda: lg.local_laplacian(GREY, curve=1), TypeError, "curve"),
    (lambda: lg.local_laplacian(HUGE, intensity_levels=64), ValueError, r"\d+ GiB"),
    (lambda: lg.local_laplacian(HUGE, backend="reference"), ValueError, r"\d+ GiB"),
    (lambda: lg.paris_curve(0.1, 0), ValueError, "alpha"),
    (lambda: lg.tone_map(GREY, saturation=-1), ValueError, "saturation"),
    (lambda: lg.bgu_fit(HUGE, HUGE, cell_size=1), ValueError, r"\d+ GiB"),
    (lambda: lg.bgu_fit(RGB, RGB[1:]), ValueError, "target has shape"),
    (lambda: lg.bgu_fit(RGB, RGB, regularization=0), ValueError, "regularization"),
    (lambda: lg.bgu_fit(RGB, RGB, prior="none"), ValueError, "prior"),
    (lambda: lg.bgu_fit(RGB, RGB, weights=RGB), ValueError, "weights"),
    (lambda: lg.bgu_apply(RGB, RGB), TypeError, "BGUModel"),
    (lambda: lg.bgu_apply(lg.bgu_fit(RGB, RGB), GREY), ValueError, "RGB source"),
    (lambda: lg.bgu_apply(lg.bgu_fit(RGB[None], RGB[None]), RGB), ValueError, "batch"),
    (lambda: lg.bgu_upsample(RGB, RGB, RGB, dtype=int), TypeError, "dtype"),
    (lambda: lg.normalize(GREY), ValueError, "3 channels"),
    (lambda: lg.normalize(RGB, std=(1, 0, 1)), ValueError, "std"),
    (lambda: lg.normalize(RGB, mean=(1, 2)), ValueError, "mean"),
    (lambda: lg.normalize(RGB, input_scale=0), ValueError, "input_scale"),
    (lambda: lg.normalize(RGB, channels=5), ValueError, "channels"),
    (lambda: lg.normalize(RGB, dtype="uint8"), TypeError, "dtype"),
]


@pytest.mark.parametrize(("call", "error", "words"), MISTAKES)
def test_mistakes_get_clear_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(
    ("given", "returned"),
    [("uint8", "float16"), ("uint16", "float32"), *((each, each) for each in TYPES[3:])],
)
@pytest.mark.parametrize("shape", [(50, 3), (5, 10, 3), (2, 5, 1, 5, 3)])
def test_normalize_types_and_shapes(backend, given, returned, shape):
    unit = np.linspace(0, 1, 150).reshape(shape)
    result = lg.normalize(convert(unit, given), backend=backend)
    assert (result.dtype, result.shape) == (returned, (*shape[:-1], 4))
    np.testing.assert_allclose(result[..., :3], unit, atol=3e-3)
    assert not result[..., 3].any()


@pytest.mark.parametrize("function", [lg.bilateral_filter, lg.local_laplacian])
def test_subnormal_numbers_survive_in_the_caller_and_the_blur(function):
    tiny = np.full((300, 400), 2.0**-135, np.float32)
    function(tiny)
    assert (tiny * 2).view(np.int32).min() == 2**15
    assert (lg.box_blur(tiny).view(np.int32) == 2**14).all()
