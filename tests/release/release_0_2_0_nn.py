"""A program written against `lumagrid.nn` of release 0.2.0. Never change what it calls."""

import math
from functools import partial

import torch

from lumagrid import nn
from tests.release.pinning import signatures


def _waves(*shape):
    """Values in 0..1 that no version of PyTorch can change, as it could random ones."""
    steps = torch.arange(math.prod(shape), dtype=torch.float64)
    return (0.5 + 0.5 * torch.sin(1.7 * steps + len(shape))).float().view(shape)


GRID, IMAGE, GUIDE = _waves(2, 12, 4, 3, 5), _waves(2, 3, 9, 11), _waves(2, 1, 9, 11).flip(3)


def _with_gradients(name, function, **tensors):
    leaves = {key: tensor.clone().requires_grad_() for key, tensor in tensors.items()}
    result = function(**leaves)
    result.backward(_waves(*result.shape).flip(2).to(result.dtype) - 0.5)
    gradients = {f"{name}, gradient of {key}": leaf.grad for key, leaf in leaves.items()}
    return {name: result.detach(), **gradients}


def _trained():
    model = nn.BilateralGrids(count=3, size=(4, 3, 5), alignment="gsplat")
    with torch.no_grad():
        model.grids += _waves(*model.grids.shape) - 0.5
    return model


def _use(name, model):
    result = model(image=IMAGE, index=[2, 0])
    variation = model.total_variation()
    (result.square().mean() + variation).backward()
    return {
        name: result.detach(),
        f"{name}, one view": model(IMAGE, 1).detach(),
        f"{name}, variation": variation.detach(),
        f"{name}, gradient": 100 * model.grids.grad,
        f"{name}, keys": list(model.state_dict()),
    }


def results():
    found = _with_gradients("slice", nn.slice_apply, grid=GRID, image=IMAGE)
    for alignment in ("nerfstudio", "gsplat", "hdrnet"):
        aligned = partial(nn.slice_apply, alignment=alignment)
        found |= _with_gradients(alignment, aligned, grid=GRID, image=IMAGE, guide=GUIDE)
    grey = {"grid": GRID[:, :4].double(), "image": IMAGE[:, :1].double()}
    found |= _with_gradients("grey float64", nn.slice_apply, **grey)
    found["slice by place"] = nn.slice_apply(GRID, IMAGE, 1.5 * GUIDE - 0.25)
    # Traced and exported models call the operator by this name, with these arguments.
    found["operator"] = torch.ops.lumagrid.slice_apply(GRID, IMAGE, None, "hdrnet", torch.float32)
    fresh = nn.BilateralGrids(1)
    found["new grids"] = fresh.grids.detach()
    found["default alignment"] = fresh.alignment
    return found | _use("grids", _trained())


def store(folder):
    torch.save(_trained().state_dict(), folder / "state.pt")
    model = torch.nn.ModuleDict({"grids": _trained()})
    model.step = partial(nn.slice_apply, alignment="hdrnet")
    torch.save(model, folder / "model.pt")


def reopen(folder):
    restored = nn.BilateralGrids(3, (4, 3, 5), alignment="gsplat")
    restored.load_state_dict(torch.load(folder / "state.pt", weights_only=True))
    model = torch.load(folder / "model.pt", weights_only=False)
    return {
        **_use("stored state", restored),
        **_use("stored model", model["grids"]),
        "stored step": model.step(GRID, IMAGE),
    }


def interface():
    methods = signatures("BilateralGrids", nn.BilateralGrids, ["forward", "total_variation"])
    return signatures("lumagrid.nn", nn, nn.__all__) | methods
