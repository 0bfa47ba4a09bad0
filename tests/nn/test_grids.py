"""`BilateralGrids`."""

import io

import pytest
import torch

from bench import grid_sample
from lumagrid import nn
from tests.nn.scenes import scene

IMAGE = scene((9, 20), images=3)[1]


@pytest.fixture
def trained():
    grids = nn.BilateralGrids(5, (4, 3, 2), alignment="gsplat")
    torch.nn.init.normal_(grids.grids, generator=torch.Generator().manual_seed(0))
    return grids


def test_they_start_as_the_identity():
    grids = nn.BilateralGrids(2)
    assert [each.shape for each in grids.parameters()] == [(2, 12, 8, 16, 16)]
    torch.testing.assert_close(grids(IMAGE * 3 - 1, 1), IMAGE * 3 - 1)
    assert grids.total_variation() == 0


@pytest.mark.parametrize(
    ("index", "views"),
    [
        (2, [2, 2, 2]),
        (torch.tensor(2), [2, 2, 2]),
        ([4, 0, 4], [4, 0, 4]),
        (torch.tensor([[1], [3], [0]], dtype=torch.uint8), [1, 3, 0]),
    ],
)
def test_each_image_uses_and_trains_its_own_view(trained, index, views):
    result = trained(IMAGE, index)
    expected = grid_sample.slice_apply(trained.grids[views], IMAGE, alignment="gsplat")
    torch.testing.assert_close(result, expected)
    ours, theirs = (torch.autograd.grad(each.mean(), trained.grids) for each in (result, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(("size", "expected"), [((4, 3, 2), 1 + 4 + 9), ((4, 1, 2), 1 + 9)])
def test_total_variation_of_a_ramp(size, expected):
    grids = nn.BilateralGrids(2, size)
    z, y, x = torch.meshgrid([torch.arange(each) for each in size], indexing="ij")
    grids.grids.data += z + 2 * y + 3 * x
    assert grids.total_variation().item() == pytest.approx(expected)
    assert grids.total_variation().requires_grad


@pytest.mark.slow
def test_a_step_compiles_whole(trained):
    def loss(index):
        return trained(IMAGE, index).square().mean() + trained.total_variation()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for index in (torch.tensor([4, 0, 1]), 3):
        ours, eager = (torch.autograd.grad(each(index), trained.grids) for each in (compiled, loss))
        torch.testing.assert_close(ours, eager)


def test_saving(trained):
    assert list(trained.state_dict()) == ["grids"]
    file = io.BytesIO()
    torch.save(trained, file)
    assert b"lumagrid.nn._" not in file.getvalue()
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    assert repr(loaded) == "BilateralGrids(5, size=(4, 3, 2), alignment='gsplat')"
    assert torch.equal(loaded(IMAGE, 1), trained(IMAGE, 1))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda grids: grids(IMAGE, 5), IndexError, "from 0 to 4, not 5"),
        (lambda grids: grids(IMAGE, [0, -1, 0]), IndexError, "from 0 to 4, not -1"),
        (lambda grids: grids(IMAGE, [0, 1]), ValueError, "2 views for 3 images"),
        (lambda grids: grids(IMAGE, 1.5), TypeError, "integers"),
        (lambda grids: grids(IMAGE.permute(0, 2, 3, 1), 0), ValueError, "permute"),
        (lambda _: nn.BilateralGrids(0), ValueError, "count"),
        (lambda _: nn.BilateralGrids(1, (16, 16)), ValueError, "three numbers"),
        (lambda _: nn.BilateralGrids(1, (0, 16, 16)), ValueError, "each size"),
        (lambda _: nn.BilateralGrids(1, alignment="centres"), ValueError, "alignment"),
    ],
)
def test_mistakes(trained, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(trained)
