"""The slice's results and gradients on each back end, against `grid_sample` in float64."""

import itertools

import pytest
import torch

from lumagrid import nn
from refimpl.slice_apply_backend import ALIGNMENTS, LONGEST_PIECE, cut_into_patches
from tests.nn.scenes import assert_agrees, differentiate, scene, upstream_for

SCENES = {
    "batch": {"size": (70, 132), "images": 2},
    "luma": {"size": (45, 76), "guide": False},
    "cells of many patches": {"size": (150, 700), "nodes": (4, 2, 3)},
    "grid larger than the image": {"size": (5, 7), "nodes": (8, 16, 19), "images": 3},
    "one pixel": {"size": (1, 1)},
    "one row": {"size": (1, 1300)},
    "one column": {"size": (300, 1)},
    "one node": {"size": (20, 35), "nodes": (1, 1, 1)},
    "one row of nodes": {"size": (20, 35), "nodes": (3, 1, 4)},
    "one column of nodes": {"size": (20, 35), "nodes": (2, 3, 1)},
    "many bins": {"size": (20, 35), "nodes": (40, 2, 2)},
    "grey": {"size": (20, 35), "inputs": 1, "outputs": 1, "guide": False},
    "many channels": {"size": (20, 35), "inputs": 5, "outputs": 4, "images": 2},
}


def spaced(tensor):
    wide = torch.full([2 * extent + 1 for extent in tensor.shape], torch.nan)
    return wide[(slice(1, None, 2),) * tensor.ndim].copy_(tensor)


LAYOUTS = {
    "channels last": lambda tensor: tensor.movedim(1, -1).contiguous().movedim(-1, 1),
    "columns first": lambda tensor: tensor.mT.contiguous().mT,
    "spaced": spaced,
    "one for the batch": lambda tensor: tensor[:1].expand_as(tensor),
}


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize("name", SCENES)
def test_shapes(slice_apply, name, alignment):
    assert_agrees(slice_apply, scene(**SCENES[name]), alignment=alignment)


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize("name", SCENES)
def test_the_reference(name, alignment):
    doubles = [each.double() for each in scene(**SCENES[name])]
    assert_agrees(nn.slice_apply, doubles, alignment=alignment)


def test_a_video_frame():
    assert_agrees(nn.slice_apply, scene((720, 1280), (8, 16, 16), guide=False))


def test_a_batch_that_goes_in_parts():
    assert_agrees(nn.slice_apply, scene((6, 6), (8, 16, 16), images=70))


@pytest.mark.parametrize("name", LAYOUTS)
def test_strides(slice_apply, name):
    tensors = [LAYOUTS[name](each) for each in scene((21, 40), images=2)]
    assert_agrees(slice_apply, tensors, LAYOUTS[name](upstream_for(*tensors)))


def test_the_gradient_of_a_sum(slice_apply):
    assert_agrees(slice_apply, scene((21, 40), images=2), torch.ones(()).expand(2, 3, 21, 40))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types(slice_apply, dtype):
    assert_agrees(slice_apply, [each.to(dtype) for each in scene((21, 40))])


def test_a_guide_on_the_bins_and_far_outside(slice_apply):
    grid, image, _ = scene((4, 8), (5, 2, 2))
    values = torch.tensor([-1e30, -0.5, 0, 0.25, 0.5, 1, 7, 1e30])
    assert_agrees(slice_apply, [grid, image, values.repeat(1, 1, 4, 1)])


@pytest.mark.parametrize("guide", [True, False])
def test_each_gradient_is_the_same_without_the_others(slice_apply, guide):
    tensors = scene((21, 40), guide=guide)
    every = differentiate(slice_apply, tensors)[1:]
    for wanted in itertools.combinations(range(len(tensors)), len(tensors) - 1):
        for some in (wanted, set(range(len(tensors))) - set(wanted)):
            gradients = differentiate(slice_apply, tensors, wanted=some)[1:]
            assert all(map(torch.equal, gradients, [every[i] for i in some]))


@pytest.mark.parametrize("spoiled", ["image", "guide", "upstream"])
def test_nan_shows_and_stays_near(slice_apply, spoiled):
    """A gradient scaler relies on the first half of this."""
    grid, image, guide = tensors = scene((21, 40))
    upstream = upstream_for(*tensors)
    {"image": image, "guide": guide, "upstream": upstream}[spoiled][0, 0, 3, 11] = torch.nan
    result, of_grid, *_ = differentiate(slice_apply, [grid, image, guide], upstream)
    bad_pixels = result.isnan().any(1)[0].nonzero().tolist()
    assert bad_pixels == ([] if spoiled == "upstream" else [[3, 11]])
    bad_nodes = of_grid.isnan().flatten(0, 2).any(0).nonzero().tolist()
    assert bad_nodes == [[0, 1], [0, 2], [1, 1], [1, 2]]


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_pieces_cover_the_pixels_and_cross_no_node(alignment):
    for pixels, nodes in itertools.product([1, 2, 7, 16, 255, 1080, 5000], [1, 2, 3, 16, 300]):
        line, starts, before, _, longest = cut_into_patches(alignment, 1, pixels, 2, nodes)[1]
        assert (starts[0], starts[-1]) == (0, pixels)
        assert (starts[:-1] < starts[1:]).all()
        assert longest <= LONGEST_PIECE
        for ends in (starts[:-1], starts[1:] - 1):
            fractions = (ends * line.scale + line.offset).clip(0, nodes - 1) - before
            assert (abs(fractions - 0.5) < 0.5 + 1e-9).all()
