"""Device arrays on their way in and out: views, streams, and what can go wrong."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import lumagrid as lg
from bench.images import noise
from tests.closeness import assert_close
from tests.cuda.fixtures import Foreign, fetch, resident
from tests.table import OPERATORS

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda_device")]


@given(array_shapes(min_dims=1, max_dims=6, max_side=4), st.data())
def test_views_agree_with_numpy(shape, data):
    host = np.arange(np.prod(shape), dtype=np.uint16).reshape(shape)
    order = data.draw(st.permutations(range(len(shape))))
    steps = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, -1, 2]))) for _ in shape)
    view, expected = resident(host).array.transpose(order)[steps], host.transpose(order)[steps]
    split = data.draw(st.integers(0, len(shape)))
    expected_shape = (int(np.prod(expected.shape[:split])), 1, *expected.shape[split:])
    reshaped, expected = view.reshape(expected_shape), expected.reshape(expected_shape)
    assert np.array_equal(reshaped.to_host(), expected)
    assert (reshaped.owner is view.owner) == np.may_share_memory(expected, host)


@pytest.mark.parametrize("layout", ["interleaved", "planar"])
@pytest.mark.parametrize("name", OPERATORS)
def test_device_arrays_stay_on_the_device(name, layout):
    operator = OPERATORS[name]
    image = noise(13, 28, 3, operator.types[0])
    result = operator.bind(image, layout, resident)()
    expected = operator.bind(image, layout, backend="reference")()
    assert_close(fetch(result), expected, operator.tolerance)


@pytest.mark.parametrize("name", ["blur", "blur-wide", "bilateral", "laplacian", "normalize-three"])
def test_strided_views_in_and_out(name):
    operator, host = OPERATORS[name], noise(30, 41)
    part = np.s_[::-2, 1:, ::-1]
    canvas = resident(np.zeros_like(host))
    out = Foreign(canvas.array[part])
    image = Foreign(resident(host).array[part])
    assert operator.function(image, out=out, **operator.options) is out
    expected = np.zeros_like(host)
    expected[part] = operator(host[part], backend="reference")
    assert_close(fetch(canvas), expected, operator.tolerance)


@pytest.mark.parametrize("offset", [1, 2, 4])
@pytest.mark.parametrize("name", ["blur", "bilateral", "laplacian"])
def test_packed_pixels_may_start_at_any_byte(name, offset):
    operator, host = OPERATORS[name], noise(9, 16, 4, "uint8")
    padded = resident(np.append(np.zeros(offset, np.uint8), host)).array
    result = operator.function(Foreign(padded[offset:].reshape(host.shape)))
    assert_close(fetch(result), operator(host, backend="reference"), operator.tolerance)


def test_out_may_overlap_the_image():
    host = noise(41, 40, 3, "uint8")
    whole = resident(host).array
    out = lg.box_blur(Foreign(whole[:-1]), out=Foreign(whole[1:]))
    assert np.array_equal(fetch(out), lg.box_blur(host[:-1], backend="reference"))


def test_out_must_be_where_the_image_is():
    host = noise(4, 4)
    with pytest.raises(ValueError, match="out must be on the GPU"):
        lg.box_blur(resident(host), out=host.copy())
    with pytest.raises(ValueError, match="out must be in main memory"):
        lg.box_blur(host, out=resident(host), backend="cuda")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda at: {"typestr": "<i4"}, TypeError, "int32"),
        (lambda at: {"mask": object()}, TypeError, "mask"),
        (lambda at: {"data": (at + 1, False)}, ValueError, "aligned"),
        (lambda at: {"data": (at, True)}, ValueError, "read-only"),
    ],
)
def test_unusable_device_arrays_are_refused(change, error, message):
    array = resident(noise(4, 4))
    array.__cuda_array_interface__.update(change(array.array.address))
    with pytest.raises(error, match=message):
        lg.box_blur(array, out=array)


def test_an_allocation_too_large_for_the_gpu_raises():
    pixel = resident(noise(1, 1)).array
    pixel.shape, pixel.strides = (2**20, 2**20, 3), (0, 0, 4)
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        pixel.packed()


@pytest.mark.parametrize("name", ["blur-wide", "bilateral", "laplacian", "tone-map", "bgu"])
def test_any_allocation_may_fail(monkeypatch, name):
    """Each in turn: the call raises and leaves `out` alone, until at last it has all it needs."""
    from kernels_cuda.runtime import driver

    operator, image = OPERATORS[name], noise(9, 12)
    out, allocate = np.zeros_like(image), driver.bindings.cuMemAllocFromPoolAsync

    def attempt(allowed):
        turns = iter(range(allowed))

        def allocate_or_fail(*arguments):
            if next(turns, None) is None:
                return driver.bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
            return allocate(*arguments)

        monkeypatch.setattr(driver.bindings, "cuMemAllocFromPoolAsync", allocate_or_fail)
        try:
            return operator(image, backend="cuda", out=out)
        except MemoryError:
            assert not out.any()
            return None

    allowed, result = next((n, got) for n in range(30) if (got := attempt(n)) is not None)
    assert allowed > 2
    assert_close(result, operator(image, backend="reference"), operator.tolerance)
