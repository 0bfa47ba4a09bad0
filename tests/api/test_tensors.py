"""PyTorch tensors in main memory."""

import numpy as np
import pytest

import lumagrid as lg
from bench.images import photo
from tests.table import OPERATORS

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("name", OPERATORS)
def test_tensors_come_back_as_tensors(name):
    image = np.stack([photo(20, 31, 3, OPERATORS[name].types[0])] * 2)
    call = OPERATORS[name].bind(image, "planar", torch.from_numpy)
    result = call()
    assert isinstance(result, torch.Tensor)
    np.testing.assert_array_equal(result.numpy(), OPERATORS[name].bind(image, "planar")())
    out = torch.zeros_like(result)
    assert call(out=out) is out
    np.testing.assert_array_equal(out.numpy(), result.numpy())


def test_a_normalized_batch_is_channels_last_without_a_copy():
    batch = lg.normalize(np.stack([photo(16, 16, 3, "uint8")] * 2), 0.5, 0.25)
    tensor = torch.from_numpy(batch).permute(0, 3, 1, 2)
    assert tensor.is_contiguous(memory_format=torch.channels_last)
    assert tensor.data_ptr() == batch.ctypes.data
    assert lg.normalize(torch.ones(4, 3), dtype=torch.float16).dtype == torch.float16


def test_tensors_that_would_lose_something_are_refused():
    with pytest.raises(TypeError, match="detach"):
        lg.box_blur(torch.ones(4, 4, requires_grad=True))
    with pytest.raises(TypeError, match=r"bfloat16.*float\(\)"):
        lg.box_blur(torch.ones(4, 4, dtype=torch.bfloat16))


def test_autograd_learns_that_out_was_written():
    weights, saved = torch.ones(8, 8, requires_grad=True), torch.rand(8, 8)
    loss = (weights * saved).sum()
    lg.box_blur(torch.rand(8, 8), out=saved[:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_gradient_is_needed_where_none_is_recorded(mode):
    image = torch.nn.Parameter(torch.from_numpy(photo(20, 31)))
    with mode():
        result = lg.bilateral_filter(image, guide=image)
    assert type(result) is torch.Tensor
    np.testing.assert_array_equal(result, lg.bilateral_filter(photo(20, 31)))


@pytest.mark.parametrize("layout", ["interleaved", "planar", "spaced"])
def test_normalize_rounds_to_bfloat16_as_pytorch_does(backend, layout):
    image = np.random.default_rng(0).normal(size=(2, 250, 203, 3)).astype(np.float32)
    image[0, 0, :2] = (np.nan, np.inf, 1 + 2**-8), (1 + 3 * 2**-8, 3.4e38, -1e-3)
    call = OPERATORS["normalize"].bind(image, layout, torch.from_numpy, mean=0, std=1)
    result, expected = call(dtype=torch.bfloat16, backend=backend), call().to(torch.bfloat16)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)
    with pytest.raises(TypeError, match="out must have type bfloat16, not float16"):
        call(dtype=torch.bfloat16, out=result.half())
    with pytest.raises(TypeError, match="pass a tensor"):
        lg.normalize(image, dtype=torch.bfloat16)


class Image(torch.Tensor):
    """Like torchvision's `tv_tensors.Image`, which cannot be installed beside every PyTorch."""


@pytest.mark.parametrize("name", ["blur", "laplacian", "bgu", "normalize"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_layout_and_class_are_kept(name, layout):
    def wrap(planes):
        return torch.from_numpy(planes).contiguous(memory_format=layout).as_subclass(Image)

    batch = np.stack([photo(20, 31)] * 2)
    result = OPERATORS[name].bind(batch, "planar", wrap)()
    assert type(result) is Image
    assert result.is_contiguous(memory_format=layout)
    np.testing.assert_array_equal(result, OPERATORS[name].bind(batch, "planar")())


def test_an_expanded_tensor_is_no_place_for_a_result():
    with pytest.raises(ValueError, match="share memory"):
        lg.box_blur(torch.rand(8, 8), out=torch.zeros(8).expand(8, 8))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["laplacian", "bgu", "color", "upsample"])
def test_calls_work_inside_torch_compile_without_being_traced(backend, name):
    call = OPERATORS[name].bind(photo(20, 31), wrap=torch.from_numpy, backend=backend)
    graphs = []

    def note(graph, inputs):
        graphs.append([node.op for node in graph.graph.nodes].count("call_function"))
        return graph

    torch.compiler.reset()
    assert torch.equal(torch.compile(lambda: 2 * call(), backend=note)(), 2 * call())
    assert graphs == [1]
