"""The `cuda_device` fixture: a GPU if there is one, and otherwise this processor in its place."""

import importlib
import pkgutil
import threading
import zlib
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

from bench.gpu_arrays import Foreign, resident

__all__ = ["Foreign", "all_kernels", "cuda_device", "fetch", "has_gpu", "on_the_host", "resident"]


@cache
def has_gpu():
    from kernels_cuda.runtime import driver

    try:
        driver.call("cuInit", 0)
    except (RuntimeError, OSError):
        return False
    return True


@cache
def _host_driver():
    from kernels_cuda.runtime import driver
    from tests.cuda.host_driver import HostDriver

    host, free_now = HostDriver(), driver._free

    def free(stream, address):
        """Memory that a plan or a traceback keeps may be freed after the real driver is back."""
        if driver.bindings is host:
            free_now(stream, address)
        else:
            del host.allocations[address]

    driver._free = free
    return host


def fetch(array):
    """A copy of a device array in main memory."""
    return array.array.to_host() if isinstance(array, Foreign) else array.copy_to_host()


def all_kernels():
    import kernels_cuda
    from kernels_cuda.jit.compiling import KERNELS

    for module in pkgutil.walk_packages(kernels_cuda.__path__, "kernels_cuda."):
        importlib.import_module(module.name)
    return KERNELS


@cache
def _host_versions():
    """Code for this processor is cached as cubins are, but under keys of its own."""
    import llvmlite.binding as llvm

    from tests.cuda import host_code, host_races

    processor = llvm.get_host_cpu_name() + llvm.get_host_cpu_features().flatten()
    sources = b"".join(Path(each.__file__).read_bytes() for each in (host_code, host_races))
    return zlib.crc32(sources), processor, llvm.llvm_version_info


@contextmanager
def on_the_host(host):
    """Put `host` in the driver's place, and have kernels compiled for it."""
    from kernels_cuda.device import arrays
    from kernels_cuda.jit import toolkit
    from kernels_cuda.runtime import driver
    from lumagrid._arrays import cuda
    from tests.cuda.host_code import compile_for_host

    def assemble(modules, capability):
        return toolkit.Binary(ptx="", cubin=compile_for_host(modules), report="")

    def numba_array(shape, dtype, like, stream):
        """Numba's allocations take effect at once, whatever the stream is doing."""
        array = arrays.empty(driver.gpu(0).uploads, shape, dtype)
        array.stream = driver.Stream(driver.gpu(0), stream)
        return Foreign(array, stream)

    versions = toolkit.versions(), _host_versions()
    threads = set(threading.enumerate())
    with (
        mock.patch.object(driver, "bindings", host),
        mock.patch.multiple(
            toolkit, assemble=assemble, numba_array=numba_array, versions=lambda: versions
        ),
    ):
        try:
            yield
        finally:
            for thread in set(threading.enumerate()) - threads:
                if thread.name == driver.HOLDING_THREAD:
                    thread.join()
            driver.start.cache_clear()
            cuda._back_end.cache_clear()


@pytest.fixture
def cuda_device(request, monkeypatch):
    """None on a GPU. Without one, the `HostDriver` that stands in for it during this test."""
    from kernels_cuda.runtime import plans

    # Each test keeps to one order and one kind of scratch memory, and about half get each.
    choice = zlib.crc32(request.node.name.encode())
    monkeypatch.setattr(plans, "PACK_SCRATCH", bool(choice & 2))
    plans.forget_plans()
    if has_gpu():
        yield None
        return
    host = _host_driver()
    host.reverse, host.log, host.calls, host.overrun = bool(choice & 1), [], [], False
    with on_the_host(host):
        yield host
    assert not host.overrun, "a kernel wrote outside an allocation"


@pytest.fixture
def host(cuda_device):
    """The stand-in, for tests of what is asked of the driver."""
    if cuda_device is None:
        pytest.skip("a real driver keeps no log: test_libraries.py checks streams there")
    return cuda_device
