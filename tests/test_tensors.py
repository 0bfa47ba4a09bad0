"""PyTorch tensors in main memory."""

import numpy as np
import pytest

import lumagrid as lg
from bench.images import photo
from bench.operators import OPERATORS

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
