"""What only a real GPU can show. `python -m bench.gpu` runs these."""

import pytest
import torch

from lumagrid import nn
from tests.nn.scenes import assert_agrees, differentiate, scene

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch on a GPU"),
]


def test_a_video_frame_on_a_side_stream_repeats():
    with torch.cuda.stream(torch.cuda.Stream()):
        tensors = [each.cuda() for each in scene((1080, 1920), (8, 16, 16))]
        assert_agrees(nn.slice_apply, tensors)
        first, second = (differentiate(nn.slice_apply, tensors) for _ in range(2))
        assert all(map(torch.equal, first, second))


def test_opcheck_and_autocast():
    leaves = [each.cuda().requires_grad_() for each in scene((9, 20))]
    torch.library.opcheck(torch.ops.lumagrid.slice_apply, (*leaves, "gsplat", torch.float32))
    with torch.autocast("cuda"):
        assert nn.slice_apply(*[each.half() for each in leaves]).dtype == torch.float32


def test_float64_is_refused():
    with pytest.raises(TypeError, match="only the CPU"):
        nn.slice_apply(*[each.cuda().double() for each in scene((9, 20))])
