"""The `cuda_device` fixture: a GPU if there is one, and otherwise this processor in its place."""

import importlib
import pkgutil
import re
import zlib
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from unittest import mock

import pytest


@cache
def has_gpu():
    from kernels_cuda import _driver

    try:
        _driver.call("cuInit", 0)
    except (RuntimeError, OSError):
        return False
    return True


@cache
def _host_driver():
    from tests.cuda.host_driver import HostDriver

    return HostDriver()


class Foreign:
    """A device array of a library that lumagrid knows only by the CUDA array interface."""

    def __init__(self, array, stream=None):
        self.array = array
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype.str,
            "data": (array.address, False),
            "stream": stream,
        }


def resident(pixels, stream=None):
    """A copy of a NumPy array on the device."""
    from kernels_cuda import _arrays, _driver

    _driver.start()
    return Foreign(_arrays.upload(_driver.Stream(0, stream or 0), pixels), stream)


def fetch(array):
    """A copy of a device array in main memory."""
    return array.array.to_host() if isinstance(array, Foreign) else array.copy_to_host()


def all_kernels():
    import kernels_cuda
    from kernels_cuda._launch import KERNELS

    for module in pkgutil.iter_modules(kernels_cuda.__path__, "kernels_cuda."):
        importlib.import_module(module.name)
    return KERNELS


@contextmanager
def _on_the_host(host):
    """Put `host` in the driver's place, and keep the IR of whatever is compiled meanwhile."""
    from numba.cuda.cudadrv import nvvm

    from kernels_cuda import _arrays, _driver, _toolkit
    from tests.cuda.host_driver import CAPABILITY

    compile_ir = nvvm.compile_ir

    def compile_and_keep(modules, **options):
        ptx = compile_ir(modules, **options)
        host.sources[re.search(r"\.entry\s+([\w$]+)", ptx.decode())[1]] = modules
        return ptx

    def numba_array(shape, dtype, like, stream):
        return Foreign(_arrays.empty(_driver.Stream(0, stream), shape, dtype), stream)

    gpu = SimpleNamespace(compute_capability=CAPABILITY)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(_driver, "driver", host))
        stack.enter_context(mock.patch.object(_toolkit, "numba_array", numba_array))
        stack.enter_context(mock.patch.object(nvvm, "compile_ir", compile_and_keep))
        stack.enter_context(
            mock.patch("numba.cuda.dispatcher.get_current_device", return_value=gpu)
        )
        # Memory that a traceback keeps alive may be freed after the real driver is back in place.
        stack.enter_context(
            mock.patch.object(_driver, "_free", lambda _, at: host._MemFreeAsync(at, None))
        )
        stack.callback(_driver.start.cache_clear)
        yield


@pytest.fixture
def cuda_device(request):
    """None on a GPU. Without one, the `HostDriver` that stands in for it during this test."""
    if has_gpu():
        yield None
        return
    host = _host_driver()
    # Each test keeps to one order, and about half of them get each.
    host.reverse = bool(zlib.crc32(request.node.name.encode()) & 1)
    host.log, host.overrun = [], False
    with _on_the_host(host):
        yield host
    assert not host.overrun, "a kernel wrote outside an allocation"
