"""PyTorch and CuPy on a GPU, as far as lumagrid uses them. Their current stream is `OURS`."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from tests.cuda.fixtures import Foreign, resident

OURS, THEIRS = 70, 80  # Stream handles.


class Tensor:
    """As much of a PyTorch tensor as lumagrid uses."""

    is_cuda, requires_grad, device = True, False, SimpleNamespace(index=0)

    def __init__(self, pixels):
        self.array, self.shape = resident(pixels).array, pixels.shape
        self.dtype = f"torch.{pixels.dtype}"

    def get_device(self):
        return 0

    def data_ptr(self):
        return self.array.address

    def stride(self):
        return [stride // self.array.dtype.itemsize for stride in self.array.strides]


class CupyArray(Foreign):
    device = type("Device", (nullcontext,), {"id": 0})()

    def __init__(self, pixels):
        super().__init__(resident(pixels).array)


LIBRARIES = {
    "torch": SimpleNamespace(
        Tensor=Tensor,
        uint16=np.uint16,
        cuda=SimpleNamespace(is_initialized=lambda: True),
        jit=SimpleNamespace(is_tracing=lambda: False),
        empty=lambda shape, dtype, device: Tensor(np.empty(shape, dtype)),
        autograd=SimpleNamespace(graph=SimpleNamespace(increment_version=lambda tensor: None)),
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: OURS),
    ),
    "cupy": SimpleNamespace(
        ndarray=CupyArray,
        empty=lambda shape, dtype: CupyArray(np.empty(shape, dtype)),
        cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=OURS)),
    ),
}
