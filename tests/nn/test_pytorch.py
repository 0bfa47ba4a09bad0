"""The slice as an operator of PyTorch: autograd, compiling, autocast, threads and errors."""

import doctest
import inspect
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bench import training
from lumagrid import nn
from tests import processes
from tests.guards import guarded
from tests.nn.scenes import differentiate, scene, upstream_for

FORWARD, BACKWARD = torch.ops.lumagrid.slice_apply, torch.ops.lumagrid.slice_apply_backward


@pytest.mark.parametrize("guide", [True, False])
def test_opcheck(guide):
    grid, image, *rest = scene((9, 20), images=2, guide=guide)
    image = image if guide else image.contiguous(memory_format=torch.channels_last)
    inputs = grid, image, rest[0] if guide else None
    wanted = [guide, True, guide]
    torch.library.opcheck(BACKWARD, (upstream_for(*inputs), *inputs, "gsplat", wanted))
    leaves = [each if each is None else each.requires_grad_() for each in inputs]
    torch.library.opcheck(FORWARD, (*leaves, "gsplat", torch.float32))


@pytest.mark.parametrize("guide", [True, False])
def test_gradcheck(guide):
    leaves = [each.double().requires_grad_() for each in scene((3, 4), (3, 2, 2), guide=guide)]
    assert torch.autograd.gradcheck(nn.slice_apply, leaves)


@pytest.mark.slow
def test_one_compiled_graph_serves_every_size():
    compiled = torch.compile(nn.slice_apply, fullgraph=True, dynamic=True)
    for size in [(9, 20), (33, 17)]:
        tensors = scene(size, images=2)
        with torch.compiler.set_stance("default" if size == (9, 20) else "fail_on_recompile"):
            results = differentiate(compiled, tensors)
        assert all(map(torch.equal, results, differentiate(nn.slice_apply, tensors)))


def test_autocast_gives_float32():
    narrow = [each.bfloat16() for each in scene((9, 20))]
    with torch.autocast("cpu"):
        result, *gradients = differentiate(nn.slice_apply, narrow)
    wide, *wide_gradients = differentiate(nn.slice_apply, [each.float() for each in narrow])
    torch.testing.assert_close(result, wide, rtol=0, atol=0)
    torch.testing.assert_close(gradients, [g.bfloat16() for g in wide_gradients], rtol=0, atol=0)


def test_the_result_follows_the_image():
    grid, image, guide = scene((9, 20))
    assert nn.slice_apply(grid, image).is_contiguous()
    assert nn.slice_apply(grid, image.half(), guide).dtype == torch.float32
    rendered = torch.rand(1, 9, 20, 4)[..., :3]  # Colour, beside depth.
    assert nn.slice_apply(grid, rendered.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).is_contiguous()
    assert nn.slice_apply(grid.to("meta"), image.to("meta")).shape == image.shape


@pytest.mark.parametrize("shape", [(0, 3, 4, 5), (2, 3, 0, 5)])
def test_no_pixels(shape):
    tensors = [torch.ones(shape[0], 12, 2, 2, 2), torch.ones(shape)]
    result, of_grid, of_image = differentiate(nn.slice_apply, tensors)
    assert result.shape == of_image.shape == shape
    assert torch.equal(of_grid, torch.zeros_like(tensors[0]))


def test_only_the_wanted_gradients_are_made():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            if operator is BACKWARD.default:
                self.shapes = [each.shape for each in result]
            return result

    tensors = scene((9, 20))
    for number, tensor in enumerate(tensors):
        with Watch() as watch:
            differentiate(nn.slice_apply, tensors, wanted=[number])
        assert watch.shapes == [tensor.shape]


@pytest.mark.parametrize(
    "shapes",
    [
        {"size": (2_000_000, 1), "nodes": (8, 16, 16)},
        {"size": (8, 8), "nodes": (8, 16, 16), "images": 300},
    ],
)
def test_scratch_memory_is_small(shapes):
    tensors = scene(**shapes, guide=False)
    differentiate(nn.slice_apply, scene((20, 20)))  # The compiler's memory does not count.
    tracemalloc.start()  # It sees the kernels' memory, and no tensors.
    try:
        differentiate(nn.slice_apply, tensors, tensors[1])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 < peak < sum(each.nbytes for each in tensors) / 2


def test_the_only_large_tensors_are_the_result_and_the_gradients():
    step, pixels = training.Step(training.Case(), "cpu"), 1080 * 1920
    step(nn.slice_apply)
    planes = training.peak_memory(lambda: step(nn.slice_apply)) / (4 * pixels)
    assert 3 + 3 + 1 <= planes < 3 + 3 + 1 + 0.5


@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("size", [(1, 1), (3, 15), (9, 17), (40, 3), (50, 290)])
@pytest.mark.parametrize("nodes", [(3, 2, 4), (2, 1, 16)])
def test_nothing_is_touched_outside_the_arrays(monkeypatch, nodes, size, at_end):
    def fenced(tensor):
        return torch.from_numpy(guarded(tensor.numpy(), at_end))

    tensors = scene(size, nodes, inputs=4, outputs=2)
    expected = differentiate(nn.slice_apply, tensors)
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *args, **kwargs: fenced(empty(*args, **kwargs)))
    monkeypatch.setattr(
        "kernels_cpu.runtime.plans.allocate",
        lambda size: guarded(np.full(size + 64, 255, np.uint8)),
    )
    results = differentiate(nn.slice_apply, [*map(fenced, tensors)], fenced(upstream_for(*tensors)))
    assert all(map(torch.equal, results, expected))


@pytest.mark.slow
def test_threads_follow_pytorch_and_change_no_bit():
    processes.run(
        """
        import sys
        import lumagrid
        assert "torch" not in sys.modules

        import torch
        from kernels_cpu.runtime import plans
        from lumagrid import nn
        from tests.nn.scenes import differentiate, scene

        teams, arrange = [], plans._arrange
        plans._arrange = lambda plan, threads: teams.append(threads) or arrange(plan, threads)
        for tensors in scene((540, 960), (8, 16, 16)), scene((300, 700), (4, 2, 2), guide=False):
            results = []
            for threads in (3, 1, 2, 5, 3):
                torch.set_num_threads(threads)
                results.append(differentiate(nn.slice_apply, tensors))
                assert teams[-2:] == [threads] * 2 and torch.get_num_threads() == threads
                assert all(map(torch.equal, results[0], results[-1]))
        assert "kernels_cuda" not in sys.modules
        """,
        NUMBA_NUM_THREADS=5,
        OMP_WAIT_POLICY="passive",
    )


def test_without_pytorch_the_error_names_the_extra():
    code = """
        import sys
        sys.modules["torch"] = None
        try:
            from lumagrid import nn
        except ImportError as error:
            print(error)
        """
    assert "lumagrid[torch]" in processes.run(code)


GRID, IMAGE, GUIDE = scene((9, 20), images=2)
MISTAKES = [
    ({"image": IMAGE.numpy()}, TypeError, "image must be a PyTorch tensor, not ndarray"),
    ({"image": IMAGE.byte()}, TypeError, r"image has type torch.uint8.*\.float\(\)"),
    ({"grid": GRID.long()}, TypeError, "grid has type torch.int64"),
    ({"image": IMAGE.double()}, TypeError, r"image is float64 and grid is not"),
    ({"guide": GUIDE.double()}, TypeError, r"pass guide\.float\(\)"),
    ({"grid": GRID.to_sparse()}, TypeError, "to_dense"),
    ({"guide": GUIDE.to("meta")}, ValueError, "guide is on meta, but image is on cpu"),
    ({"image": IMAGE[0]}, ValueError, r"image must have the 4 axes \(N, I, H, W\)"),
    ({"grid": GRID[0]}, ValueError, "grid must have the 5 axes"),
    ({"guide": IMAGE}, ValueError, r"guide must have shape \(2, 1, 9, 20\)"),
    ({"grid": GRID[:, :9]}, ValueError, "a multiple of 4 coefficients"),
    ({"image": IMAGE.permute(0, 2, 3, 1)}, ValueError, r"permute\(0, 3, 1, 2\)"),
    ({"grid": GRID[:1]}, ValueError, r"1 grids for 2 images.*expand"),
    ({"grid": GRID[:, :, :0]}, ValueError, "one node along each axis"),
    ({"grid": GRID[:, :, :1].expand(-1, -1, 5000, -1, -1)}, ValueError, "limit is 4096"),
    ({"image": IMAGE[:, :2]}, ValueError, "2 channels.*pass a guide"),
    ({"alignment": "corners"}, ValueError, "alignment must be one of 'nerfstudio'"),
]


@pytest.mark.parametrize(("change", "error", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_mistakes(change, error, message):
    with pytest.raises(error, match=message):
        nn.slice_apply(**{"grid": GRID, "image": IMAGE, **change})


def test_the_operators_check_for_themselves():
    with pytest.raises(TypeError, match=r"torch\.float16 grid"):
        FORWARD(GRID.half(), IMAGE, None, "gsplat", torch.float32)
    with pytest.raises(ValueError, match="upstream must be like the result"):
        BACKWARD(GUIDE, GRID, IMAGE, None, "gsplat", [True, True, False])


def test_other_derivatives_are_refused():
    image = IMAGE.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(nn.slice_apply(GRID, image).sum(), image, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.square().sum().backward()
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(nn.slice_apply, (GRID, IMAGE), (GRID, IMAGE))


@pytest.mark.parametrize("name", nn.__all__)
def test_the_docstring_example(name):
    (example,) = doctest.DocTestFinder(recurse=False).find(getattr(nn, name), globs={})
    assert example.examples
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_reference_page_has_the_signatures():
    page = (processes.ROOT / "docs" / "api.md").read_text("utf-8")
    for name in nn.__all__:
        parameters = inspect.signature(getattr(nn, name)).parameters.values()
        bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        assert f"nn.{name}{bare}" in page
