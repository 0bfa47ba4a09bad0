"""No kernel reaches outside its arrays: inputs, results, tables and each scratch buffer.

Each lies against a forbidden page, so a stray access ends the test run with a traceback.
Scratch starts out as NaN, so reading what was never written spoils the result.
"""

import signal
import sys
from functools import partial
from inspect import signature

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise
from kernels_cpu.operators.laplacian import table as laplacian_table
from kernels_cpu.runtime import plans
from lumagrid._arrays.host import Host
from tests import guards
from tests.processes import start
from tests.table import OPERATORS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
SIZES = [
    (1, 1),
    (3, 3),
    (3, 7),
    (5, 8),
    (4, 17),
    (9, 31),
    (18, 64),
    (35, 97),
    (70, 1111),
    (3, 4130),
]
CHECKING = [
    name for name, row in OPERATORS.items() if "check_values" in signature(row.function).parameters
]


@pytest.fixture(params=[True, False], ids=["at the end", "at the start"])
def guard(request, monkeypatch):
    """Guards all that the library allocates, and gives the function that guards an input."""
    at_end, fences = request.param, {}

    def place_buffers(sizes, shared, threads):
        offsets, end, forbidden = np.empty((threads, len(sizes)), np.int64), 2 * guards.PAGE, []
        for thread, index in np.ndindex(offsets.shape):
            room = guards.pages(sizes[index])
            offsets[thread, index] = end + (room - sizes[index] if at_end else 0)
            if shared[index]:
                offsets[thread, index] = offsets[0, index]
            forbidden += [end - guards.PAGE, end + room]
            end += room + guards.PAGE
        fences["latest"] = forbidden
        return offsets, end

    def allocate(size):
        memory = guards.mapping(size)
        for offset in fences["latest"]:
            guards.forbid(memory, offset)
        return memory

    protect = partial(guards.guarded, at_end=at_end)
    monkeypatch.setattr(plans, "place_buffers", place_buffers)
    monkeypatch.setattr(plans, "allocate", allocate)
    monkeypatch.setattr(plans, "_arrange", plans._arrange.__wrapped__)
    monkeypatch.setattr(Host, "empty", lambda _, shape, dtype: protect(np.zeros(shape, dtype)))
    monkeypatch.setattr(laplacian_table, "aligned_zeros", lambda size: protect(np.zeros(size, "f")))
    monkeypatch.setattr(laplacian_table, "_arranged", {})
    return protect


def check(guard, name, image, layout="interleaved", **options):
    result = OPERATORS[name].bind(image, layout, guard, **options)()
    assert np.isfinite(result).all()


@pytest.mark.parametrize("name", OPERATORS)
def test_sizes(guard, name):
    operator = OPERATORS[name]
    for size in SIZES:
        if min(size) >= operator.smallest:
            for channels in {
                operator.channels[0],
                operator.example_channels(),
                operator.channels[-1],
            }:
                check(guard, name, noise(*size, channels, operator.types[-2:][0]))


@pytest.mark.parametrize("name", ["blur", "bilateral", "normalize"])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_narrow_types(guard, name, dtype):
    for width in range(1, 70):
        for layout in ("interleaved", "planar"):
            check(guard, name, noise(2, width, 3, dtype), layout)


@pytest.mark.parametrize(
    ("name", "option", "values"),
    [
        ("blur-wide", "size", [1, 5, 15, 17, 127, 2001]),
        ("bilateral", "sigma_spatial", [1, 2, 5, 17, 300]),
        ("bilateral", "sigma_color", [0.002, 0.3, 1, 1e9]),
        ("color", "radius", [0, 1, 12]),
        ("color-joint", "radius", [0, 1, 16, 17]),
        ("color-bins", "sigma_spatial", [3.5, 17, 1024]),
        ("color-bins", "sigma_color", [0.001, 1]),
        ("guided", "radius", [0, 1, 23, 100]),
        ("guided-joint", "radius", [0, 7, 100]),
        ("laplacian", "pyramid_levels", [1, 2, 3, 20]),
        ("laplacian", "intensity_levels", [2, 9, 40]),
        ("bgu", "cell_size", [1, 7, 100]),
        ("bgu", "intensity_bins", [1, 256]),
    ],
)
@pytest.mark.filterwarnings("ignore:sigma_color is a fraction")
def test_parameters(guard, name, option, values):
    for value in values:
        for size in [(1, 1), (23, 45), (5, 1700)]:
            check(guard, name, noise(*size), **{option: value})


def test_a_model_applied_to_a_smaller_image(guard):
    model = lg.bgu_fit(noise(9, 3000), noise(9, 3000, seed=1), cell_size=1)
    for width in (1, 7, 130, 2999):
        assert np.isfinite(lg.bgu_apply(model, guard(noise(4, width)))).all()


@pytest.mark.parametrize("name", CHECKING)
def test_unchecked_wild_values(guard, name):
    wild = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1, 0, -1e-45])
    image = np.random.default_rng(0).choice(wild, (21, 47, 3))
    with np.errstate(all="ignore"):
        call = OPERATORS[name].bind(image, wrap=guard, check_values=False)
    assert call().shape == OPERATORS[name](noise(*image.shape)).shape


def test_the_guards_bite():
    process = start("""
        import numpy as np, lumagrid as lg
        from tests.guards import guarded
        image = guarded(np.zeros((8, 32), np.float32))
        lg.box_blur(np.lib.stride_tricks.as_strided(image, (8, 33)))
    """)
    process.communicate()
    assert -process.returncode in (signal.SIGSEGV, signal.SIGBUS)
