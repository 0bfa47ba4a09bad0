"""Calls that between them launch every kernel, with several blocks each, and check the results."""

from functools import partial
from unittest import mock

import numpy as np

import lumagrid as lg
from bench.images import noise
from refimpl import slice_apply as reference_slice
from refimpl.slice_apply_backend import Gradients, Inputs
from tests.closeness import assert_close
from tests.cuda.fixtures import resident
from tests.table import OPERATORS, SUMS

SCHEDULES = ("inline", "cache", "slide", "slide_vector")


def compare(name, image, layout="interleaved", **options):
    operator = OPERATORS[name]
    expected = operator(image, backend="reference", **options)
    assert_close(operator(image, layout, backend="cuda", **options), expected, operator.tolerance)


def compare_blur(image, schedule, tile=None, mode="nearest", arithmetic="exact"):
    from kernels_cuda.operators import blur
    from kernels_cuda.runtime import plans

    expected = lg.box_blur(image, mode=mode, arithmetic=arithmetic, backend="reference")[None]
    source, out = resident(image[None]).array, resident(np.full_like(expected, 77)).array
    settings = blur.Schedule(mode=mode, arithmetic=arithmetic, name=schedule, tile=tile)
    plans.run_on_arrays(out.stream, blur.plan_3x3, settings, source, out)
    assert_close(out.to_host(), expected, SUMS if image.dtype.kind == "f" else 0)


def compare_training(size, nodes, inputs=3, outputs=3, has_guide=True):
    """The differentiable slice and its gradients, which need no PyTorch at this level."""
    from kernels_cuda.operators import slice_apply

    def both_passes(backend, place):
        placed = Inputs(*[each if each is None else place(each) for each in given])
        out = place(np.zeros_like(upstream))
        gradients = [each if each is None else place(np.zeros_like(each)) for each in given]
        backend.forward("hdrnet", placed, out)
        backend.backward("hdrnet", placed, place(upstream), Gradients(*gradients))
        return [each for each in (out, *gradients) if each is not None]

    grid = np.random.default_rng(0).random((1, outputs * (inputs + 1), *nodes), np.float32)
    guide = noise(*size, 1, seed=1)[None] if has_guide else None
    given, upstream = (grid, noise(*size, inputs)[None], guide), noise(*size, outputs, seed=2)[None]
    results = both_passes(slice_apply, lambda array: resident(array).array)
    for result, expected in zip(results, both_passes(reference_slice, np.copy), strict=True):
        assert_close(result.to_host(), expected, 1e-5 * np.abs(expected).max())


def noisy_night(height, width):
    """An HDR image whose background is noise, so that the tone map meters the lit patch alone."""
    image = np.abs(np.random.default_rng(0).normal(0, 1e-4, (height, width, 3))).astype(np.float32)
    image[3:9, 5:17] = noise(6, 12)
    return image


# A new kernel needs a line here. Even widths take the variants with wide accesses.
WORKLOADS = [
    *[partial(compare_blur, noise(37, 208, 3, "uint16"), each) for each in SCHEDULES],
    partial(compare, "blur", noise(9, 50), size=1),
    partial(compare, "blur-wide", noise(29, 51), size=19),
    partial(compare, "blur-wide", noise(29, 51, 1, "uint16"), size=5),
    partial(compare, "bilateral", noise(70, 204, 1)),
    partial(compare, "bilateral", noise(21, 139, 4, "uint8")),
    partial(compare, "bilateral", noise(45, 70, 1), sigma_spatial=35, sigma_color=0.015),
    partial(compare, "color", noise(19, 43)),
    partial(compare, "color-joint", noise(23, 47), radius=40),  # This takes several patches.
    partial(compare, "color-bins", noise(19, 43)),
    partial(compare, "guided", noise(19, 143, 1), radius=70),  # A thread's share is two columns.
    partial(compare, "guided-joint", noise(19, 143)),
    partial(compare, "global", noise(35, 43)),
    partial(compare, "fill", noise(35, 43)),
    partial(compare, "upsample-holes", noise(19, 43)),
    partial(compare, "denoise", noise(35, 43)),
    partial(compare, "laplacian", noise(517, 530, 3, "uint16")),
    partial(compare, "adjust", noise(19, 44, 3, "uint8")),
    partial(compare, "tone-map", noisy_night(39, 43)),
    partial(compare, "tone-map", 0 * noisy_night(39, 43)),  # The meter finds nothing to count.
    partial(compare, "bgu", noise(19, 532), cell_size=16),
    partial(compare, "bgu", noise(19, 131), cell_size=1),
    partial(compare, "normalize", noise(47, 51, 3, "uint8")),
    partial(compare_training, (37, 70), (4, 3, 3), has_guide=False),
    partial(compare_training, (9, 11), (2, 2, 3), inputs=4, outputs=5),
]


def run_all():
    """The kernels and variants that were launched."""
    from kernels_cuda.runtime import plans

    load, launched = plans._load, {}

    def load_and_note(gpu, kernel, variant):
        launched[kernel, variant] = None
        return load(gpu, kernel, variant)

    plans.forget_plans()
    with mock.patch.object(plans, "_load", load_and_note):
        for workload in WORKLOADS:
            workload()
    return list(launched)
