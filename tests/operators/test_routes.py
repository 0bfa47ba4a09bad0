"""Every rule, error and option of the API, on images of a size that threads and tiles really share.

Each is tried on one thread, on several, on CUDA and on Dask, for a single image and for a batch.
"""

import inspect
import re

import numpy as np
import pytest

import lumagrid as lg
from bench.images import LAYOUTS, TYPES
from tests.closeness import assert_close
from tests.routes import FORMS, Route, in_band, large
from tests.table import OPERATORS

MAIN = ["blur", "bilateral", "laplacian", "tone-map", "bgu", "normalize"]
# Each input that is checked: its row of the table, its name there and in errors, and its range.
CHECKED = [
    ("bilateral", "image", "image", "value_range"),
    ("bilateral-joint", "image", "image", "value_range"),
    ("bilateral-joint", "guide", "guide", "guide_range"),
    ("color", "image", "image", "value_range"),
    ("color-bins", "image", "image", "value_range"),
    ("color-joint", "guide", "guide", "guide_range"),
    ("guided", "image", "image", "value_range"),
    ("guided-joint", "guide", "guide", "guide_range"),
    ("global", "image", "image", "value_range"),
    ("global-joint", "guide", "guide", "guide_range"),
    ("upsample", "guide", "guide", "guide_range"),
    ("denoise", "image", "image", None),
    ("laplacian", "image", "image", "value_range"),
    ("adjust", "image", "image", "value_range"),
    ("tone-map", "image", "hdr", None),
    ("bgu", "image", "image", "value_range"),
    ("bgu", "source", "source", "value_range"),
    ("bgu", "target", "target", "target_range"),
]
every_form = pytest.mark.parametrize("form", FORMS)


def checked_inputs(name, image):
    """The row's arrays as floats, each large enough for threads: even a fit's are at full size."""
    arrays = OPERATORS[name].arrays(image)
    return {each: np.array(image[..., : arrays[each].shape[-1]]) for each in arrays}


@every_form
@pytest.mark.parametrize(("name", "culprit", "called", "range_name"), CHECKED)
def test_a_bad_value_is_found_in_any_band(route, form, name, culprit, called, range_name):
    values = [(np.nan, "NaN, among"), (np.inf, "infinity"), (-np.inf, "infinity")]
    outside = [(255, "to 255, far"), (-0.75, "from -0.75 to"), (1.75, "to 1.75, far")]
    for band in range(3):
        for value, words in [values[band], *([outside[band]] if range_name else [])]:
            arrays = checked_inputs(name, large(form))
            arrays[culprit][in_band(arrays[culprit], band)][band] = value
            with pytest.raises(ValueError, match=f"^{called} holds .*{words}") as caught:
                route(name, large(form), arrays=arrays)
            assert (f"{range_name}=(low, high)" in str(caught.value)) == np.isfinite(value)


@pytest.mark.parametrize("name", ["bilateral", "laplacian", "tone-map", "bgu"])
@pytest.mark.parametrize("shape", [(24, 5000), (40, 24, 120)], ids=["strips", "images"])
def test_a_fault_outlasts_the_later_tiles_of_its_thread(name, shape):
    good = np.full((*shape, 3), 0.5, np.float32)
    bad = good.copy()
    bad.flat[0] = np.nan
    with pytest.raises(ValueError, match="holds NaN"):
        Route("threads")(name, good, arrays={"image": bad})


@every_form
@pytest.mark.parametrize("name", ["bilateral", "laplacian", "tone-map", "bgu"])
def test_bad_alpha_is_found_and_unchecked_values_are_let_through(route, form, name):
    image = large(form, 4).copy()
    image[in_band(image, 1)][3] = np.nan
    with pytest.raises(ValueError, match="holds NaN"):
        route(name, large(form, 4), arrays={"image": image})
    result = route(name, large(form, 4), arrays={"image": image}, check_values=False)
    assert np.isfinite(result[in_band(image, 0)]).all()


@every_form
def test_floats_in_0_to_255_are_refused_with_their_range(route, form):
    image = np.rint(255 * large(form))
    with pytest.raises(ValueError, match=r"from \d+ to 255, far outside its range of 0 to 1"):
        route("laplacian", image)
    result = route("laplacian", image, value_range=(0, 255))
    assert np.abs(result - 255 * lg.local_laplacian(image / 255)).mean() < 0.01


@every_form
def test_values_may_be_half_a_span_outside(route, form):
    assert np.isfinite(route("bilateral", 2 * large(form) - 0.5)).all()


@every_form
@pytest.mark.parametrize("band", range(3))
def test_weights_are_checked_and_excuse_their_pixels(route, form, band):
    image = large(form)
    arrays = checked_inputs("bgu-weighted", image)
    place = in_band(image, band)
    for bad in (-1, np.nan):
        arrays["weights"][place] = bad
        with pytest.raises(ValueError, match="weights must be finite and not negative"):
            route("bgu-weighted", image, arrays=arrays)
    arrays["weights"][place] = 0
    expected = route("bgu-weighted", image, arrays=arrays)
    arrays["source"][place], arrays["target"][place] = np.nan, -9999
    assert_close(route("bgu-weighted", image, arrays=arrays), expected, 1e-6)
    arrays["weights"][in_band(image, band - 1)] = 1
    arrays["target"][in_band(image, band - 1)] = 7
    with pytest.raises(ValueError, match=r"target holds values from 0\S* to 7,"):
        route("bgu-weighted", image, arrays=arrays)


@every_form
@pytest.mark.parametrize(("name", "touched"), [("blur", 9), ("blur-wide", 121), ("normalize", 1)])
def test_without_a_check_nan_reaches_only_what_it_touches(route, form, name, touched):
    image = large(form).copy()
    image[in_band(image, 1)][0] = np.nan
    assert np.isnan(route(name, image)).sum() == touched


OPTIONS = [
    ("blur", {"size": 7, "mode": "mirror"}),
    ("blur", {"size": 3, "mode": "valid"}),
    ("blur-wide", {"size": 41, "mode": "valid"}),
    ("blur-halide", {"arithmetic": "halide"}),
    ("bilateral", {"sigma_spatial": 5, "sigma_color": 0.2, "value_range": (-1, 2)}),
    ("bilateral-joint", {"guide_range": (0, 400)}),
    ("color-bins", {"sigma_color": 0.2, "value_range": (-1, 2)}),
    ("color-joint", {"guide_range": (0, 400)}),
    ("guided", {"radius": 5, "epsilon": 1e-3, "value_range": (-1, 2)}),
    ("guided-joint", {"guide_range": (0, 400)}),
    ("global", {"smoothness": 3000, "value_range": (-1, 2)}),
    ("global-joint", {"guide_range": (0, 400)}),
    ("fill", {"guide_range": (0, 400)}),
    ("upsample-holes", {"sigma_color": 0.1, "guide_range": (-1, 2)}),
    ("denoise", {"strength": 1.5, "noise": 0.02, "volume": False}),
    ("laplacian", {"detail": 3, "contrast": 1.2, "clip": False, "value_range": (0, 0.9)}),
    ("laplacian-paris", {"intensity_levels": 5, "pyramid_levels": 3}),
    ("adjust", {"shadows": -1, "highlights": 1, "clarity": -1, "value_range": (0, 1.2)}),
    ("tone-map", {"exposure": 1, "dynamic_range": 2, "detail": 0.3, "saturation": 0.5}),
    ("tone-map", {"meter": large("single")[:20, :30] ** 2}),
    ("bgu-weighted", {"regularization": 0.5, "prior": "identity", "clip": False}),
    ("bgu", {"dtype": "uint8", "value_range": (-0.5, 3), "target_range": (0, 2)}),
    ("normalize", {"input_scale": -0.5, "dtype": "float16", "channels": 3}),
]


@every_form
@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=lambda each: str(each)[:40])
def test_options(route, form, name, options):
    image = large(form, dtype=OPERATORS[name].usual_type)
    expected = _expected(name, form, image, options)
    assert_close(route(name, image, **options), expected, OPERATORS[name].tolerance)


_REFERENCES = {}


def _expected(name, form, image, options):
    key = name, form, image.dtype, image.shape, id(options)
    if key not in _REFERENCES:
        _REFERENCES[key] = OPERATORS[name](image, backend="reference", **options)
    return _REFERENCES[key]


@pytest.mark.parametrize("name", OPERATORS)
def test_no_option_is_left_out(name):
    function = OPERATORS[name].function
    tried = {"image", "hdr", "channel_axis", "out", "backend", "check_values"}
    for other, options in OPTIONS:
        if (row := OPERATORS[other]).function is function:
            tried |= {*options, *row.options, *row.arrays(large("single")[:8])}
    assert set(inspect.signature(function).parameters) <= tried


@every_form
@pytest.mark.parametrize("name", MAIN)
def test_types_layouts_and_alpha(route, form, name):
    """Each type meets another layout. The small tests of `test_oracles` try every pair."""
    operator, channels = OPERATORS[name], 3 if name == "normalize" else 4
    turn = MAIN.index(name) + len(MAIN) * (form == "batch")
    for step in (0, 3):
        dtype, layout = TYPES[(turn + step) % len(TYPES)], [*LAYOUTS][(turn + step) % len(LAYOUTS)]
        image = large(form, channels, dtype)
        result = np.moveaxis(route(name, image, layout), LAYOUTS[layout][1], -1)
        assert_close(result, operator(image), 2 * operator.tolerance)
        if name in ("laplacian", "bgu"):
            np.testing.assert_array_equal(result[..., 3], image[..., 3])


@every_form
@pytest.mark.parametrize("name", [*MAIN[:-1], "blur-wide", "normalize-three"])
def test_out_may_be_strided_or_overlap_the_input(route, form, name):
    image = large(form)
    if route.is_lazy:
        with pytest.raises(ValueError, match="out cannot be used with a Dask array"):
            route(name, image, out=np.empty_like(image))
        return
    expected, tolerance = route(name, image), OPERATORS[name].tolerance
    spaced = np.zeros((*image.shape[:-2], 2 * image.shape[-2], 3), np.float32)[..., ::-2, :]
    assert route(name, image, out=spaced) is spaced
    assert_close(spaced, expected, tolerance)
    memory = np.concatenate([image, image[..., :5, :, :]], axis=-3)
    shifted = memory[..., 5:, :, :]
    call = OPERATORS[name].bind(memory[..., :-5, :, :], backend=route.backend, out=shifted)
    call.func(*([memory[..., :-5, :, :]] if call.args else []), **_viewing(call, memory))
    assert_close(shifted, expected, tolerance)


def _viewing(call, memory):
    """The call's keywords, with its image as a view of `memory` and not the copy that it holds."""
    return call.keywords if call.args else {**call.keywords, "image": memory[..., :-5, :, :]}


@every_form
def test_a_refused_call_in_place_loses_nothing(route, form):
    image = large(form).copy()
    image[in_band(image, 2)] = 255
    before = image.copy()
    with pytest.raises(ValueError, match="Dask" if route.is_lazy else "value_range"):
        lg.local_laplacian(route.wrap(image), out=image, backend=route.backend)
    np.testing.assert_array_equal(image, before)


MISTAKES = [
    ("blur", "size", [0, 4, 65537]),
    ("blur", "mode", ["wrap"]),
    ("blur", "arithmetic", ["halide"]),
    ("blur", "channel_axis", [7]),
    ("blur", "backend", ["gpu"]),
    ("bilateral", "sigma_spatial", [0, 1.5, 1025]),
    ("bilateral", "sigma_color", [0.0009, np.nan]),
    ("bilateral", "value_range", [(1, 1), (0, 2e30), (1e9, 1e9 + 1)]),
    ("bilateral", "guide_range", [(0, 1)]),
    ("color", "sigma_spatial", [0, 1025, np.nan]),
    ("color", "radius", [-1, 1.5, 257]),
    ("color", "guide_range", [(0, 1)]),
    ("guided", "radius", [-1, 1.5, 1025]),
    ("guided", "epsilon", [0, 1e-10, np.nan]),
    ("guided", "guide_range", [(0, 1)]),
    ("global", "smoothness", [-1, 2e8, np.nan]),
    ("global", "sigma_color", [0.0009]),
    ("upsample", "sigma_color", [0.0009]),
    ("laplacian", "intensity_levels", [1, 257]),
    ("laplacian", "pyramid_levels", [0, 21]),
    ("adjust", "shadows", [1.1]),
    ("tone-map", "saturation", [-1]),
    ("bgu", "cell_size", [0, 1025]),
    ("bgu", "intensity_bins", [0, 257]),
    ("bgu", "regularization", [9e-10]),
    ("normalize", "std", [0]),
]


@every_form
def test_limits_are_kept(route, form):
    for name, option, values in MISTAKES:
        for value in values:
            with pytest.raises(ValueError, match=option):
                route(name, large(form), **{option: value})
    for name in MAIN:
        with pytest.raises(TypeError, match=re.escape("astype(np.float32)")):
            route(name, large(form), arrays={"image": large(form).astype(np.int32)})


@pytest.mark.parametrize("name", MAIN)
def test_an_empty_batch_gives_an_empty_result(route, name):
    empty = large("batch")[:0]
    assert route(name, empty).shape == (*empty.shape[:3], 4 if name == "normalize" else 3)


@every_form
@pytest.mark.parametrize("name", MAIN)
def test_these_images_are_shared_among_three_threads(monkeypatch, form, name):
    """Without this, a change of tuning could move all the tests above back onto one thread."""
    from kernels_cpu.runtime import plans

    teams, arrange = [], plans._arrange
    monkeypatch.setattr(plans, "_arrange", lambda p, n: teams.append(n) or arrange(p, n))
    monkeypatch.setattr(plans, "thread_count", lambda: 3)
    OPERATORS[name].with_arrays(checked_inputs(name, large(form)))(large(form))
    assert set(teams) == {3}
