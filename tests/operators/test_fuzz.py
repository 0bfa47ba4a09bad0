"""Properties of every row of the table, on inputs that Hypothesis draws."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bench.images import LAYOUTS, TYPES, noise, photo
from tests.closeness import assert_close
from tests.table import OPERATORS

every_row = pytest.mark.parametrize("name", OPERATORS)
FIRST_ROWS = {row.function: name for name, row in reversed(OPERATORS.items())}.values()
# A function's other rows meet mostly the same checks, so their wrong arguments can wait.
ROWS = [
    pytest.param(name, marks=() if name in FIRST_ROWS else pytest.mark.slow) for name in OPERATORS
]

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


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=100)
@given(image=ARRAYS, data=st.data())
def test_a_result_or_a_clear_error(name, image, data):
    """Whatever a function is given, an error must name one of the arguments."""
    row = OPERATORS[name]
    parameters = inspect.signature(row.function).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty]
    flags = [each.name for each in parameters if isinstance(each.default, bool)]
    optional = [each.name for each in parameters if each.name not in required + flags]

    inputs = dict.fromkeys(required, image)
    if len(required) > 1:
        inputs[required[-1]] = data.draw(st.just(image) | ARRAYS)
    odd = data.draw(st.dictionaries(st.sampled_from(optional), ODD | st.just(image), max_size=2))
    options = {**row.options, **odd, **{flag: data.draw(st.booleans()) for flag in flags}}
    try:
        result = row.function(*inputs.values(), **options)
    except (TypeError, ValueError) as error:
        message = str(error)
    else:
        assert result.dtype.name in TYPES
        return
    assert any(each in message for each in [*inputs, *options]), message


@every_row
@settings(max_examples=10)
@given(layout=st.sampled_from(list(LAYOUTS)), data=st.data())
def test_any_size_agrees_with_the_reference(name, layout, data):
    row = OPERATORS[name]
    height, width = (data.draw(st.integers(row.smallest, most)) for most in (40, 140))
    channels, dtype = (data.draw(st.sampled_from(each)) for each in (row.channels, row.types))
    image = noise(height, width, channels, dtype)
    assert_close(row(image, layout), row(image, backend="reference"), row.tolerance)


# Options that change how a row of pixels is cut up. A row with some is tried more often.
CUTTING = {
    "bilateral": {"sigma_spatial": st.integers(2, 40), "sigma_color": st.floats(0.03, 0.6)},
    "laplacian": {"intensity_levels": st.integers(2, 20), "pyramid_levels": st.integers(1, 9)},
    "blur": {"mode": st.sampled_from(["nearest", "mirror"])},
}


@every_row
def test_any_width_of_a_photograph(name):
    """Unlike noise, a photograph spans few bins at a time. Widths cross pieces and strips."""
    row = OPERATORS[name]

    @settings(max_examples=60 if name in CUTTING else 5)
    @given(
        height=st.integers(row.smallest, 24),
        strips=st.sampled_from([0, 480, 1000, 2000]),
        rest=st.integers(row.smallest, 120),
        channels=st.sampled_from(row.channels),
        options=st.fixed_dictionaries(CUTTING.get(name, {})),
    )
    def agrees(height, strips, rest, channels, options):
        image = photo(height, strips + rest, channels, row.usual_type)
        expected = row(image, backend="reference", **options)
        assert_close(row(image, **options), expected, row.tolerance)

    agrees()
