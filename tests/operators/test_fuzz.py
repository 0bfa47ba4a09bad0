"""Whatever the public functions are given, they return a result or raise a clear error."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import lumagrid as lg
from bench.images import LAYOUTS, TYPES, noise
from bench.operators import OPERATORS
from tests.closeness import assert_close

ODD = st.one_of(
    st.sampled_from(
        [None, True, "auto", "", (), (0, 1), (1, 0), [1, 2, 3], 1j, 10**400, np.ones(2)]
    ),
    st.floats(),
    st.integers(-3, 40),
    st.tuples(st.floats(), st.floats()),
)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5) | st.tuples(
    st.integers(1, 12), st.integers(1, 40), st.integers(1, 4)
)
ARRAYS = arrays.arrays(st.sampled_from([*TYPES, "int32", ">f4"]), SHAPES)
BINNING = ["channel_axis", "value_range"]
FIT = ["cell_size", "intensity_bins", "regularization", "prior", "weights", "target_range", "dtype"]
PARAMETERS = {
    lg.box_blur: ["channel_axis", "size", "mode", "arithmetic", "backend", "out"],
    lg.bilateral_filter: [*BINNING, "sigma_spatial", "sigma_color", "guide", "guide_range"],
    lg.local_laplacian: [
        *BINNING,
        "detail",
        "contrast",
        "intensity_levels",
        "pyramid_levels",
        "curve",
    ],
    lg.tone_map: ["channel_axis", "exposure", "dynamic_range", "detail", "saturation"],
    lg.bgu_upsample: [*BINNING, *FIT],
    lg.normalize: ["channel_axis", "mean", "std", "input_scale", "channels", "dtype"],
}


@settings(max_examples=1500)
@given(st.sampled_from(list(PARAMETERS)), ARRAYS, st.booleans(), st.data())
def test_a_result_or_a_clear_error(function, image, check, data):
    names = st.sampled_from(PARAMETERS[function])
    options = data.draw(st.dictionaries(names, ODD | st.just(image), max_size=2))
    if function not in (lg.box_blur, lg.normalize):
        options["check_values"] = check
    images = (
        [image, image, data.draw(st.just(image) | ARRAYS)]
        if function is lg.bgu_upsample
        else [image]
    )
    try:
        result = function(*images, **options)
    except (TypeError, ValueError) as error:
        message = str(error)
    else:
        assert result.dtype.name in TYPES
        return
    assert any(name in message for name in [*options, "image", "hdr", "source", "target"]), message


@settings(max_examples=150)
@given(st.sampled_from(list(OPERATORS)), st.sampled_from(list(LAYOUTS)), st.data())
def test_any_size_agrees_with_the_reference(name, layout, data):
    operator = OPERATORS[name]
    height, width = (data.draw(st.integers(operator.smallest, most)) for most in (40, 140))
    channels, dtype = (
        data.draw(st.sampled_from(each)) for each in (operator.channels, operator.types)
    )
    image = noise(height, width, channels, dtype)
    assert_close(operator(image, layout), operator(image, backend="reference"), operator.tolerance)
