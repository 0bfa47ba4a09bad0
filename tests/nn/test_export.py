"""Models that leave PyTorch as ONNX, and ONNX Runtime's results for them."""

import onnx
import onnxruntime
import pytest
import torch

from lumagrid import nn
from refimpl.slice_apply_backend import ALIGNMENTS
from tests.nn.scenes import lines_of_the_manual, scene

ANY = torch.export.Dim.DYNAMIC
SIZES = [(9, 20), (1, 1), (1, 7), (270, 481)]

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")]
needs_dynamo = pytest.mark.skipif(
    torch.__version__ < "2.8", reason="the exporter does not yet say that it is running"
)


class Slice(torch.nn.Module):
    def __init__(self, alignment):
        super().__init__()
        self.alignment = alignment

    def forward(self, grid, image, guide=None):
        return nn.slice_apply(grid, image, guide, alignment=self.alignment)


@pytest.fixture(params=[pytest.param("dynamo", marks=needs_dynamo), "TorchScript"])
def export(request, tmp_path):
    """Each exporter. It takes the inputs by name, and returns a function that runs the file."""

    def export(model, free_axes, **inputs):
        path = tmp_path / "model.onnx"
        if request.param == "dynamo":
            shapes = {name: dict.fromkeys(free_axes[name], ANY) for name in inputs}
            options = {"dynamo": True, "dynamic_shapes": shapes}
        else:
            axes = {name: {axis: f"{name}{axis}" for axis in free_axes[name]} for name in inputs}
            options = {"dynamo": False, "dynamic_axes": axes, "input_names": list(inputs)}
        torch.onnx.export(model.eval(), tuple(inputs.values()), path, opset_version=20, **options)
        assert {node.domain for node in onnx.load(path).graph.node} == {""}
        session = onnxruntime.InferenceSession(path)

        def run(*tensors):
            feed = {name: each.numpy() for name, each in zip(inputs, tensors, strict=True)}
            return torch.from_numpy(session.run(None, feed)[0])

        return run

    return export


def assert_same(exported, model, *tensors, tolerance=3e-5):
    torch.testing.assert_close(exported(*tensors), model(*tensors), rtol=0, atol=tolerance)


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_the_slice_takes_any_image_size_and_batch(export, alignment):
    model, channels = Slice(alignment), {"inputs": 4, "outputs": 2}
    grid, image, guide = scene((6, 11), images=2, **channels)
    free = {"grid": [0], "image": [0, 2, 3], "guide": [0, 2, 3]}
    exported = export(model, free, grid=grid, image=image, guide=guide)
    for images, size in zip([3, 1, 2, 1], SIZES, strict=True):
        assert_same(exported, model, *scene(size, images=images, **channels))


def test_grids_take_any_view_and_image_size(export):
    model = nn.BilateralGrids(4, (8, 4, 5), alignment="gsplat")
    grids, image = scene((6, 11), images=4, guide=False)
    model.load_state_dict({"grids": grids})
    free = {"image": [0, 2, 3], "index": [0]}
    exported = export(model, free, image=image[:2], index=torch.tensor([1, 0]))
    for views, size in zip([[3, 3, 0], [2], [0, 1], [3]], SIZES, strict=True):
        image = 1.5 * scene(size, images=len(views))[1] - 0.2
        assert_same(exported, model, image, torch.tensor(views))


def test_a_grey_image_in_half_precision_with_one_row_of_nodes(export):
    grid, image = (each.half() for each in scene((9, 20), (4, 1, 3), inputs=1, guide=False))
    model = Slice("nerfstudio")
    exported = export(model, {"grid": [], "image": []}, grid=grid, image=image)
    assert_same(exported, model, grid / 4, image.flip(3), tolerance=2e-3)


@needs_dynamo
def test_the_lines_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grids, photo = nn.BilateralGrids(3), scene((90, 160))[1]
    torch.nn.init.uniform_(grids.grids)
    variables = {"torch": torch, "grids": grids, "photo": photo}
    exec(lines_of_the_manual("torch.onnx.export"), variables)
    torch.testing.assert_close(torch.from_numpy(variables["corrected"]), grids(photo, 2))


def test_mistakes_are_not_exported(export):
    grid, image = scene((6, 11), images=2, guide=False)
    with pytest.raises((ValueError, torch.onnx.OnnxExporterError), match="1 grids for 2 images"):
        export(Slice("gsplat"), {"grid": [], "image": []}, grid=grid[:1], image=image)
