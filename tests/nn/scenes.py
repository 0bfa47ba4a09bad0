"""Inputs for the slice, and its comparison with `grid_sample` in float64."""

import re

import torch

from bench import grid_sample
from bench.images import photo
from docs.examples import ROOT


def scene(size, nodes=(8, 4, 5), *, images=1, inputs=3, outputs=3, guide=True):
    """A grid, a photograph, and perhaps a guide that leaves 0..1 at both ends."""
    torch.manual_seed(0)
    grid = torch.randn(images, outputs * (inputs + 1), *nodes)
    image = torch.from_numpy(photo(*size, inputs)).permute(2, 0, 1).contiguous()
    image = image * 0.9 + 0.1 * torch.rand(images, inputs, *size)
    return [grid, image, image[:, :1] * 1.6 - 0.4] if guide else [grid, image]


def lines_of_the_manual(phrase):
    """The snippet that holds this phrase, among those that need a program around them."""
    page = (ROOT / "docs" / "training.md").read_text("utf-8")
    snippets = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    (lines,) = [each for each in snippets if phrase in each]
    return lines


def upstream_for(grid, image, *_):
    shape = len(image), grid.shape[1] // (image.shape[1] + 1), *image.shape[2:]
    # Every type holds these values exactly.
    return torch.randint(-64, 65, shape, generator=torch.Generator().manual_seed(1)) / 32


def differentiate(function, tensors, upstream=None, wanted=(0, 1, 2), **options):
    """The result, and then the gradients of the inputs whose numbers are wanted."""
    leaves = [each.detach().requires_grad_(i in wanted) for i, each in enumerate(tensors)]
    result = function(*leaves, **options)
    upstream = upstream_for(*tensors) if upstream is None else upstream
    wanted_leaves = [each for each in leaves if each.requires_grad]
    return [result.detach(), *torch.autograd.grad(result, wanted_leaves, upstream.to(result))]


def assert_agrees(function, tensors, upstream=None, alignment="nerfstudio"):
    ours = differentiate(function, tensors, upstream, alignment=alignment)
    doubles = [each.double() for each in tensors]
    exact = differentiate(grid_sample.slice_apply, doubles, upstream, alignment=alignment)
    smooth = _away_from_bins(*doubles, alignment=alignment)
    assert smooth.double().mean() > 0.99
    for number, (got, expected) in enumerate(zip(ours, exact, strict=True)):
        rounding = {torch.float64: 1e-12, torch.float32: 1e-5}.get(got.dtype)
        tolerance = (rounding or torch.finfo(got.dtype).eps) * expected.abs().max().item()
        if number == len(tensors):  # The gradient that passes through the guide.
            got, expected = got * smooth, expected * smooth
        torch.testing.assert_close(got.double(), expected, rtol=0, atol=tolerance)


def _away_from_bins(grid, image, guide=None, *, alignment):
    """The guide's gradient jumps at each bin, and float32 may round a pixel to the other side."""
    guide, bins = grid_sample.luma(image) if guide is None else guide, grid.shape[2]
    z = guide * bins - 0.5 if alignment == "hdrnet" else guide * (bins - 1)
    distance = (z - z.round()).abs()
    return (distance > 2e-7 * bins) | (distance == 0)
