"""Device arrays that need no other library, for benchmarks and tests."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from kernels_cuda.device.arrays import DeviceArray


class Foreign:
    """A device array of a library that lumagrid knows only by the CUDA array interface."""

    def __init__(self, array: "DeviceArray", stream: int | None = None) -> None:
        self.array = array
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype.str,
            "data": (array.address, False),
            "stream": stream,
        }


def resident(pixels: np.ndarray, stream: int | None = None) -> Foreign:
    """A copy of a NumPy array on the first GPU."""
    # Tests import this module where there is no toolkit.
    from kernels_cuda.device import arrays
    from kernels_cuda.runtime import driver

    return Foreign(arrays.upload(driver.Stream(driver.gpu(0), stream or 0), pixels), stream)
