from importlib.util import find_spec

import pytest

# `.ci/run` installs PyTorch, so there these tests always run.
collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]


@pytest.fixture
def slice_apply(kernels, request, monkeypatch):
    """`nn.slice_apply` on each back end, for tensors in main memory."""
    import torch

    from lumagrid import nn

    def on_gpu(*tensors, **options):
        return nn.slice_apply(*[each.cuda() for each in tensors], **options).cpu()

    if kernels == "cuda":
        if request.getfixturevalue("cuda_device") is None:
            if not torch.cuda.is_available():
                pytest.skip("this PyTorch cannot use the GPU")
            return on_gpu
        # The stand-in for a GPU reaches main memory, so it can work on the tensors as they are.
        monkeypatch.setattr(
            "lumagrid.nn._dispatch._package_for", lambda image: "kernels_cuda.operators"
        )
    return nn.slice_apply
