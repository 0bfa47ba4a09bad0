"""PyTorch's tracers record the slice, and are refused by the operators that they cannot see."""

import io

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import lumagrid as lg
from bench.images import photo
from bench.operators import OPERATORS
from lumagrid import nn
from tests.nn.scenes import scene

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")

IMAGE = torch.from_numpy(photo(20, 31))
TRACERS = {
    "jit": torch.jit.trace,
    "make_fx": lambda model, example: make_fx(model)(*example),
    "export": lambda model, example: torch.export.export(model, example, strict=False).module(),
}
EXPORTERS = {
    "onnx": lambda *given: torch.onnx.export(*given, dynamo=True),
    "onnx by TorchScript": lambda *given: torch.onnx.export(*given, io.BytesIO(), dynamo=False),
}
REFUSAL = "being traced or exported"


class Model(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.step = forward

    def forward(self, tensor):
        return self.step(tensor)


@pytest.mark.slow
@pytest.mark.parametrize("tracer", TRACERS | EXPORTERS)
def test_every_tracer_is_refused(tracer):
    model = Model(lambda image: 2 * image - lg.box_blur(image)).eval()
    with pytest.raises(RuntimeError, match=REFUSAL):
        (TRACERS | EXPORTERS)[tracer](model, (IMAGE,))
    assert model(IMAGE).shape == IMAGE.shape


@pytest.mark.parametrize("name", OPERATORS)
def test_every_operator_refuses(name):
    call = OPERATORS[name].bind(photo(20, 31, 3, OPERATORS[name].types[0]), wrap=torch.from_numpy)
    with pytest.raises(RuntimeError, match=REFUSAL):
        torch.jit.trace(lambda gain: gain * call(), torch.ones(()))


@pytest.mark.parametrize("name", ["guide", "out"])
def test_a_tensor_in_any_place_is_refused(name):
    def step(tensor):
        return torch.as_tensor(lg.bilateral_filter(IMAGE.numpy(), **{name: tensor}))

    with pytest.raises(RuntimeError, match=f"{name} is a tensor"):
        torch.jit.trace(step, IMAGE.clone())


@pytest.mark.slow
@pytest.mark.parametrize("tracer", TRACERS)
def test_what_can_be_recorded_is(tracer):
    """The slice, a constant made from a NumPy array, and a call inside the user's own operator."""
    grid, image = scene((9, 20), guide=False)
    pixels = photo(9, 20, 1)[..., 0]

    def step(image):
        constant = torch.from_numpy(lg.box_blur(pixels))
        return nn.slice_apply(grid, _blur(image)) + constant

    recorded = TRACERS[tracer](Model(step), (image,))
    torch.testing.assert_close(recorded(1 - image), step(1 - image))


@torch.library.custom_op("tests::blur", mutates_args=())
def _blur(image: torch.Tensor) -> torch.Tensor:
    return lg.box_blur(image, channel_axis=1)


_blur.register_fake(torch.empty_like)
