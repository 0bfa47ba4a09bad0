"""A call during the capture of a CUDA graph is replayed rightly, or refused with its reason."""

import gc
import sys
from functools import partial

import numpy as np
import pytest

import lumagrid as lg
from bench.images import noise
from kernels_cuda.device import arrays
from kernels_cuda.runtime import plans
from tests.closeness import assert_close
from tests.cuda.fixtures import fetch, resident
from tests.cuda.imitations import LIBRARIES, OURS, THEIRS, CupyArray
from tests.cuda.test_dlpack import Unversioned
from tests.cuda.test_plans import NAMES, expected, on_stream
from tests.table import OPERATORS, PYRAMIDS

pytestmark = pytest.mark.cuda

IMAGE, GUIDE = noise(9, 13), noise(9, 13, seed=1)
OUTSIDE = "is not on the stream that a CUDA graph is capturing"

smooth = partial(lg.bilateral_filter, check_values=False)
unnamed = partial(resident, stream=None)
elsewhere = partial(resident, stream=THEIRS)


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_replays_a_first_call_after_all_is_forgotten(host, name):
    """The capture also covers compiling, loading, and uploading a table."""
    call, out = on_stream(name, IMAGE)
    with host.capture(OURS) as replay:
        call()
    assert not fetch(out).any()
    plans.forget_plans()
    gc.collect()
    inputs = [
        *call.args,
        *(call.keywords[key] for key in OPERATORS[name].arrays(IMAGE) if key in call.keywords),
    ]
    for image in (IMAGE, GUIDE):
        for on_gpu, pixels in zip(inputs, OPERATORS[name].arrays(image).values(), strict=True):
            arrays.copy(on_gpu.array, resident(pixels).array)
        replay()
        assert_close(fetch(out), *expected(name, image))


def test_a_graph_keeps_arguments_from_main_memory_and_models(host):
    guide = GUIDE.copy()
    model = lg.bgu_fit(IMAGE, guide, backend="reference")
    smoothed = smooth(IMAGE, guide=guide, backend="reference")
    on_gpu, between, out = (resident(IMAGE, OURS) for _ in range(3))
    wanted = lg.bgu_apply(model, smoothed, backend="reference")
    with host.capture(OURS) as replay:
        smooth(on_gpu, guide=guide, out=between)
        lg.bgu_apply(model, between, out=out, check_values=False)
    guide[...] = 0
    del model
    gc.collect()
    replay()
    assert_close(fetch(out), wanted, PYRAMIDS)


def test_a_call_that_must_wait_says_why_it_cannot_be_captured(host):
    image, out = (resident(IMAGE, OURS) for _ in range(2))
    with host.capture(OURS), pytest.raises(RuntimeError, match="check_values=False"):
        lg.bilateral_filter(image, out=out)


@pytest.mark.parametrize(
    "call", [lg.denoise, lambda image, **more: lg.bgu_fit(image, image, **more)]
)
def test_so_does_a_call_that_reads_pixels_back(host, call):
    image = resident(IMAGE, OURS)
    with host.capture(OURS), pytest.raises(RuntimeError, match="keep bgu_fit and denoise out"):
        call(image, check_values=False)


def test_a_call_in_place_borrows_no_memory_from_the_images_library(host, monkeypatch):
    """CuPy hands out the same block again once an array has died, whatever a graph still does."""
    image, block = CupyArray(IMAGE), CupyArray(np.zeros_like(IMAGE[None]))
    monkeypatch.setitem(sys.modules, "cupy", LIBRARIES["cupy"])
    monkeypatch.setattr(LIBRARIES["cupy"], "empty", lambda shape, dtype: block)
    with host.capture(OURS) as replay:
        smooth(image, out=image)
    replay(), replay()
    reference = partial(smooth, backend="reference")
    assert_close(fetch(image), reference(reference(IMAGE)), PYRAMIDS)
    assert not fetch(block).any()


@pytest.mark.parametrize("in_place", [False, True])
def test_arrays_of_other_libraries_need_no_separate_out(host, in_place):
    image = resident(IMAGE, OURS)
    with host.capture(OURS) as replay:
        result = smooth(image, out=image if in_place else None)
    replay()
    assert_close(fetch(result), smooth(IMAGE, backend="reference"), PYRAMIDS)


@pytest.mark.parametrize(("place", "streams"), [(unnamed, [OURS]), (elsewhere, [OURS, THEIRS])])
def test_an_argument_may_name_no_stream_or_another_of_the_graphs(host, place, streams):
    image, guide, out = resident(IMAGE, OURS), place(GUIDE), place(IMAGE)
    with host.capture(*streams) as replay:
        smooth(image, guide=guide, out=out)
    assert np.array_equal(fetch(out), IMAGE)
    replay()
    assert_close(fetch(out), smooth(IMAGE, guide=GUIDE, backend="reference"), PYRAMIDS)


@pytest.mark.parametrize("place", [elsewhere, Unversioned])
@pytest.mark.parametrize("name", ["guide", "out"])
def test_an_argument_from_outside_the_graph_is_refused(host, name, place):
    image, arguments = resident(IMAGE, OURS), {"out": resident(IMAGE, OURS), name: place(GUIDE)}
    with host.capture(OURS) as replay, pytest.raises(RuntimeError, match=f"{name} {OUTSIDE}"):
        smooth(image, **arguments)
    assert replay() == []


@pytest.mark.parametrize("place", [unnamed, elsewhere, Unversioned])
@pytest.mark.parametrize("sign", ["torch", "cupy", "out"])
def test_an_image_from_outside_the_graph_is_refused(host, monkeypatch, sign, place):
    """Its work would run at once, and never again. A library's stream or an argument shows that."""
    image, out = place(IMAGE), resident(IMAGE, OURS) if sign == "out" else place(GUIDE)
    if sign in LIBRARIES:
        monkeypatch.setitem(sys.modules, sign, LIBRARIES[sign])
    host.log.clear()
    with host.capture(OURS), pytest.raises(RuntimeError, match=f"image {OUTSIDE}"):
        lg.box_blur(image, out=out)
    assert "launch" not in dict(host.log)


def test_the_drivers_refusal_of_the_default_stream_is_explained(host):
    image, out = unnamed(IMAGE), unnamed(IMAGE)
    with host.capture(OURS, blocking=True), pytest.raises(RuntimeError, match=f"image {OUTSIDE}"):
        lg.box_blur(image, out=out)
