"""The manual's lines for gsplat and nerfstudio, and those trainers' checkpoints."""

from types import SimpleNamespace

import pytest
import torch

from bench import grid_sample
from lumagrid import nn
from tests.nn.scenes import lines_of_the_manual, scene

GSPLAT, NERFSTUDIO, OPENING = map(lines_of_the_manual, ["Runner", "get_outputs", "torch.load"])
SHAPE = (5, 4, 8)  # As both trainers give it: width, height and luma.
GRIDS, IMAGES = scene((18, 25), SHAPE[::-1], images=3, guide=False)
RENDERS = IMAGES.permute(0, 2, 3, 1).contiguous()


def their_state(prefix="", luma=(0.299, 0.587, 0.114)):
    """What their `BilateralGrid` saves."""
    return {f"{prefix}grids": GRIDS, f"{prefix}rgb2gray_weight": torch.tensor([luma])}


def train_with(lines, trainer, state, **variables):
    """Make the grids, resume from a checkpoint, and correct a render, as a trainer would."""
    making, correcting = lines.rsplit("\n\n", 1)
    exec(making, {"self": trainer, **variables})
    trainer.load_state_dict(state, strict=True)
    exec(correcting, {"self": trainer}, variables)
    return variables["rgb"]


def assert_as_theirs(rgb, trainer, views, alignment):
    (grids,) = trainer.parameters()
    theirs = grid_sample.slice_apply(grids[views], IMAGES[: len(views)], alignment=alignment)
    torch.testing.assert_close(rgb, theirs.permute(0, 2, 3, 1))
    assert rgb.is_contiguous()
    gradients = [torch.autograd.grad(each.square().mean(), grids) for each in (rgb, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-7)


def test_the_lines_for_gsplat():
    runner = torch.nn.Module()
    runner.trainset, runner.device = range(3), "cpu"
    inputs = {"rgb": RENDERS[:2], "frame_idcs": torch.tensor([2, 0])}
    config = SimpleNamespace(bilateral_grid_shape=SHAPE)
    rgb = train_with(GSPLAT, runner, their_state("post_processing_module."), cfg=config, **inputs)
    assert_as_theirs(rgb, runner, [2, 0], "gsplat")


def test_the_lines_for_nerfstudio():
    model = torch.nn.Module()
    model.num_train_data, model.config = 3, SimpleNamespace(grid_shape=SHAPE)
    camera = SimpleNamespace(metadata={"cam_idx": 1})
    rgb = train_with(NERFSTUDIO, model, their_state("bil_grids."), rgb=RENDERS[:1], camera=camera)
    assert_as_theirs(rgb, model, [1], "nerfstudio")


def test_the_lines_that_open_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"step": 29999, "post_processing": their_state()}, "ckpt_29999_rank0.pt")
    variables = {"torch": torch, "nn": nn}
    exec(OPENING, variables)
    assert torch.equal(variables["grids"].grids, GRIDS)
    assert list(variables["state"]) == ["grids", "rgb2gray_weight"]
    assert list(variables["grids"].state_dict()) == ["grids"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_checkpoint_in_half_precision(dtype):
    grids = nn.BilateralGrids(3, SHAPE[::-1])
    grids.load_state_dict({key: each.to(dtype) for key, each in their_state().items()})
    assert torch.equal(grids.grids, GRIDS.to(dtype).float())


@pytest.mark.parametrize("luma", [(0.2126, 0.7152, 0.0722), (1.0,)])
def test_grids_that_were_trained_with_another_luma_are_refused(luma):
    with pytest.raises(ValueError, match=r"rgb2gray_weight is .* with a guide"):
        nn.BilateralGrids(3, SHAPE[::-1]).load_state_dict(their_state(luma=luma))
