"""CuPy, PyTorch, JAX and Numba arrays, their streams and graphs. These need a real GPU."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise
from tests.closeness import assert_close
from tests.cuda.fixtures import has_gpu
from tests.table import OPERATORS, SUMS

pytestmark = pytest.mark.cuda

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


def test_jax_gets_its_own_array_back(smoothing):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX's CUDA plugin")
    image, expected = smoothing
    result = lg.bilateral_filter(jax.numpy.asarray(image) + 0, check_values=False)
    assert isinstance(result, jax.Array)
    assert_close(np.asarray(result + 0), expected, SUMS)


def test_inside_torch_compile(torch, smoothing):
    image, expected = smoothing
    compiled = torch.compile(lambda x: lg.bilateral_filter(x / 2) / 2, backend="aot_eager")
    assert_close(2 * compiled(2 * torch.tensor(image).cuda()).cpu().numpy(), expected, SUMS)


@pytest.mark.parametrize("name", ["bilateral-joint", "laplacian", "tone-map", "bgu"])
def test_a_cuda_graph_replays_after_its_plan_is_gone(torch, name):
    from kernels_cuda.runtime import plans

    operator, first, second = OPERATORS[name], noise(37, 52), noise(37, 52, seed=1)
    tensors = []

    def put(array):
        tensors.append(torch.tensor(array).cuda())
        return tensors[-1]

    call, graph = operator.bind(first, wrap=put, check_values=False), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    plans.forget_plans()
    lg.local_laplacian(first, 0.123, backend="cuda")  # This would reuse a table's memory.
    for tensor, array in zip(tensors, operator.arrays(second).values(), strict=True):
        tensor.copy_(torch.tensor(array))
    graph.replay()
    assert_close(result.cpu().numpy(), operator(second, backend="reference"), operator.tolerance)


def test_a_cupy_graph_works_in_place(cupy, smoothing):
    image, expected = smoothing
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.asarray(image)
        stream.begin_capture()
        lg.bilateral_filter(array, out=array, check_values=False)
        graph = stream.end_capture()
        bystander = cupy.zeros_like(array)  # It would get any block that the call had borrowed.
        graph.launch()
        assert_close(cupy.asnumpy(array), expected, SUMS)
        assert not bystander.any()


def test_pytorchs_graph_takes_a_numba_array_as_a_guide_but_not_as_the_image(torch, smoothing):
    from numba import cuda

    image, expected = smoothing
    tensor, unnamed, graph = (
        torch.tensor(image).cuda(),
        cuda.to_device(image),
        torch.cuda.CUDAGraph(),
    )
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match="image is not on the stream"):
            lg.box_blur(unnamed)
        result = lg.bilateral_filter(tensor, guide=unnamed, check_values=False)
    graph.replay()
    assert_close(result.cpu().numpy(), expected, SUMS)


def test_threads_on_their_own_streams(torch):
    images = [noise(300, 400, seed=seed) for seed in range(8)]

    def work(image):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.tensor(image).cuda()
            results = [lg.local_laplacian(tensor, check_values=False) for _ in range(20)]
            return [each.cpu().numpy() for each in results]

    with ThreadPoolExecutor(len(images)) as pool:
        for image, results in zip(images, pool.map(work, images), strict=True):
            expected = lg.local_laplacian(image, backend="cuda")
            assert all(np.array_equal(each, expected) for each in results)
