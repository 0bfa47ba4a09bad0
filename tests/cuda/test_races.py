"""The stand-in's search for races, which every other test of a kernel relies on."""

from unittest import mock

import numpy as np
import pytest

from kernels_cuda.device.intrinsics import add_atomically, as_ints, shared_floats
from kernels_cuda.jit import compiling
from kernels_cuda.jit.compiling import Block, Kernel, thread_index
from kernels_cuda.jit.language import Ints
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime import plans
from tests.cuda.fixtures import resident

pytestmark = pytest.mark.cuda

THREADS = 64
BARRIERS = ("write, then read", "read, then write", "write, then add", "add, then read")


@cuda.jit
def pass_on(first: Block, out: Ints, missing: int) -> None:
    """Each thread uses its neighbour's word. One of the four barriers may be left out."""
    thread, words = thread_index()[0], as_ints(shared_floats())
    words[thread] = thread
    if missing != 0:
        cuda.syncthreads()
    taken = words[thread ^ 1]
    if missing != 1:
        cuda.syncthreads()
    words[thread] = taken
    if missing != 2:
        cuda.syncthreads()
    add_atomically(words, 0, 1)
    if missing != 3:
        cuda.syncthreads()
    out[thread] = words[0]


@pytest.fixture(scope="module")
def launch():
    """This kernel stays out of the package's list, and out of the cache on disk."""
    with mock.patch.multiple(compiling, sources=mock.DEFAULT, KERNELS=[]):
        kernel = Kernel(pass_on, (THREADS, 1), resident=0)
    kernel.cubin = lambda variant, capability: kernel.compile(variant, capability).cubin

    def planner(plan, missing, out):
        plan.launch(kernel, (1, 1, 1), out, missing, shared_bytes=4 * THREADS)

    def launch(missing):
        out = resident(np.zeros(THREADS, np.int32)).array
        plans.run_on_arrays(out.stream, planner, missing, out)
        return out.to_host()

    return launch


def test_barriers_and_atomics_leave_no_race(host, launch):
    assert (launch(missing=-1) == 1 + THREADS).all()


@pytest.mark.parametrize("missing", range(len(BARRIERS)), ids=BARRIERS)
def test_each_missing_barrier_is_found(host, launch, missing):
    with pytest.raises(AssertionError, match="raced"):
        launch(missing)
