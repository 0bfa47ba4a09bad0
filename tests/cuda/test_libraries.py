"""CuPy, PyTorch and Numba arrays, and their streams. These need a real GPU."""

from types import SimpleNamespace

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise
from bench.operators import OPERATORS, SUMS
from tests.closeness import assert_close
from tests.cuda.fixtures import has_gpu

DELAY_CYCLES = 200_000_000  # About 0.1 s: work that ignored the stream would be done by then.


@pytest.fixture(autouse=True)
def _require_gpu():
    pytest.importorskip("cuda.bindings")
    if not has_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["torch", "cupy", "numba.cuda"])
def library(request):
    module = pytest.importorskip(request.param)
    if request.param == "torch":
        return SimpleNamespace(put=lambda a: module.tensor(a).cuda(), get=lambda a: a.cpu().numpy())
    if request.param == "cupy":
        return SimpleNamespace(put=module.asarray, get=module.asnumpy)
    return SimpleNamespace(put=module.to_device, get=lambda array: array.copy_to_host())


@pytest.mark.parametrize("layout", ["interleaved", "planar", "fortran"])
@pytest.mark.parametrize("name", OPERATORS)
def test_arrays_come_back_as_their_own_kind(library, name, layout):
    operator = OPERATORS[name]
    image = noise(37, 52, 3, operator.types[0])
    result = operator.bind(image, layout, library.put)()
    assert type(result) is type(library.put(image))
    expected = operator.bind(image, layout, backend="reference")()
    assert_close(library.get(result), expected, operator.tolerance)


def test_in_place(library):
    image = noise(37, 52)
    array = library.put(image)
    assert lg.box_blur(array, out=array) is array
    assert_close(library.get(array), lg.box_blur(image, backend="reference"), SUMS)


@pytest.fixture
def smoothing():
    """An image and its result. The kernels are then loaded, which would wait for every stream."""
    image = noise(300, 400)
    return image, lg.bilateral_filter(image, backend="cuda")


def test_pytorch_stream(torch, smoothing):
    image, expected = smoothing
    source, late = torch.tensor(image).cuda(), torch.zeros(image.shape, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        late.copy_(source)
        result = lg.bilateral_filter(late, check_values=False).cpu().numpy()
    assert_close(result, expected, SUMS)


def test_cupy_stream(cupy, smoothing):
    image, expected = smoothing
    source, late = cupy.asarray(image), cupy.zeros(image.shape, image.dtype)
    spin = f"for (long long end = clock64() + {DELAY_CYCLES}; clock64() < end;) {{}}"
    delay = cupy.RawKernel(f'extern "C" __global__ void delay() {{ {spin} }}', "delay")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        delay((1,), (1,), ())
        cupy.copyto(late, source)
        result = cupy.asnumpy(lg.bilateral_filter(late, check_values=False))
    assert_close(result, expected, SUMS)


def test_numba_stream(smoothing):
    from numba import cuda

    image, expected = smoothing
    stream = cuda.stream()
    result = lg.bilateral_filter(cuda.to_device(image, stream), check_values=False)
    assert result.stream is stream
    pixels = result.copy_to_host()
    stream.synchronize()
    assert_close(pixels, expected, SUMS)


def test_a_guide_from_another_library_and_stream(torch, cupy, smoothing):
    image, expected = smoothing
    source, late = torch.tensor(image).cuda(), torch.zeros(image.shape, device="cuda")
    pixels = cupy.asarray(image)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(DELAY_CYCLES)
        late.copy_(source)
        result = cupy.asnumpy(lg.bilateral_filter(pixels, guide=late, check_values=False))
    assert_close(result, expected, SUMS)


def test_a_tensor_that_needs_a_gradient_is_refused(torch):
    with pytest.raises(TypeError, match="detach"):
        lg.box_blur(torch.zeros((4, 4), device="cuda", requires_grad=True))


def test_an_empty_batch(library):
    assert tuple(lg.box_blur(library.put(np.zeros((0, 4, 4, 3), np.float32))).shape) == (0, 4, 4, 3)
