"""Arrays that come by DLPack. To the stand-in, NumPy's and PyTorch's own capsules are on a GPU."""

import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import lumagrid as lg
from bench.images import TYPES, noise
from tests.closeness import assert_close
from tests.cuda.fixtures import fetch, resident
from tests.table import OPERATORS

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("host")]
needs_versioned_capsules = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0",
    reason="the imitated library needs NumPy's versioned capsules",
)

DEFAULT, THEIRS, CONSUMERS = 1, 80, 90  # Stream handles.


class Bare:
    """An array that has nothing but DLPack. It notes the streams that it is asked for."""

    def __init__(self, pixels):
        self.pixels, self.streams = pixels, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **options):
        self.streams.append(stream)
        return self.pixels.__dlpack__(**options)


class Unversioned(Bare):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


class Standard(Bare):
    """An array of a library that follows the array API standard, and takes arrays as JAX does."""

    device = "gpu:0"

    @property
    def dtype(self):
        return self.pixels.dtype

    def __array_namespace__(self):
        def from_dlpack(producer):
            capsule = producer.__dlpack__(stream=CONSUMERS, max_version=(1, 0))
            return Standard(np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)))

        def empty(shape, dtype, device):  # Without its switch, JAX narrows 64-bit types.
            return Standard(np.empty(shape, np.float32 if dtype is np.float64 else dtype))

        types = {name: getattr(np, name) for name in TYPES}
        return SimpleNamespace(empty=empty, from_dlpack=from_dlpack, **types)


@needs_versioned_capsules
@pytest.mark.parametrize("name", ["blur", "bilateral-joint", "bgu", "normalize"])
def test_a_library_of_the_standard_gets_its_own_array_back(host, name):
    operator, image = OPERATORS[name], noise(9, 13, 3, "uint8")
    result = operator.bind(image, wrap=Standard)()
    assert type(result) is Standard
    assert_close(result.pixels, operator(image, backend="reference"), operator.tolerance)
    queued = [entry for entry in host.log if entry[0] == "launch" or entry[1] == CONSUMERS]
    assert queued[-2:] == [("launch", DEFAULT), (f"wait for {DEFAULT}", CONSUMERS)]


@pytest.mark.parametrize("kind", [Bare, Unversioned])
@pytest.mark.parametrize("dtype", TYPES)
def test_types_and_strides_are_read_from_the_capsule(kind, dtype):
    image = noise(9, 13, 3, dtype)[::-2, 1:].transpose(1, 0, 2)
    out = kind(np.zeros((12, 10, 3), dtype)[:, ::2])
    assert lg.box_blur(kind(image), 1, out=out) is out
    assert np.array_equal(out.pixels, image)


def test_pytorchs_capsules_are_read_too():
    tensor = pytest.importorskip("torch").arange(60.0).reshape(5, 4, 3)[1:, ::2]
    assert np.array_equal(fetch(lg.box_blur(Bare(tensor), 1)), tensor.numpy())


@needs_versioned_capsules
def test_a_producer_is_told_the_stream_of_the_call():
    image, guide = noise(9, 13), Bare(noise(9, 13, seed=1))
    lg.bilateral_filter(resident(image, THEIRS), guide=guide)
    assert guide.streams == [THEIRS]


@needs_versioned_capsules
def test_an_array_is_kept_until_the_gpu_is_done_with_it(host, monkeypatch):
    is_done = threading.Event()
    monkeypatch.setattr(
        host, "cuEventSynchronize", lambda _: (not is_done.wait(60),), raising=False
    )
    pixels, before = noise(9, 13), set(threading.enumerate())
    alive = weakref.ref(pixels)
    lg.box_blur(Standard(pixels))
    del pixels
    was_kept = alive() is not None
    is_done.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert was_kept
    assert alive() is None


@needs_versioned_capsules
def test_what_cannot_be_used_is_refused():
    image = noise(4, 4, 3, "float64")
    with pytest.raises(TypeError, match="jax_enable_x64"):
        lg.box_blur(Standard(image))
    with pytest.raises(TypeError, match="int32"):
        lg.box_blur(Bare(np.zeros((4, 4), np.int32)))
    with pytest.raises(ValueError, match="read-only"):
        lg.box_blur(Bare(image), out=Bare(np.broadcast_to(image, image.shape)))
