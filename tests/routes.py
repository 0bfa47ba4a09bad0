"""The ways by which a call reaches kernels, and images that are large enough to take each."""

from functools import cache

import numpy as np
import pytest

from bench.images import photo
from tests.table import OPERATORS

# Each has work for three threads. A band of the batch is one of its images.
FORMS = {"single": (330, 304), "batch": (3, 112, 304)}


@cache
def large(form, channels=3, dtype="float32"):
    *batch, height, width = FORMS[form]
    image = photo(int(np.prod([*batch, height])), width, channels, dtype)
    image.flags.writeable = False
    return image.reshape(*batch, height, width, channels)


def in_band(array, band):
    """The index of a pixel in the first, the middle or the last third of an image or a batch."""
    rows, columns = int(np.prod(array.shape[:-2])), array.shape[-2]
    row, column = [(0, 0), (rows // 2, columns // 2), (rows - 1, columns - 1)][band]
    return (*np.unravel_index(row, array.shape[:-2]), column)


class Route:
    """Runs a row of the operator table by one way, and gives the result as a NumPy array."""

    def __init__(self, name):
        self.name, self.is_lazy = name, name == "dask"
        self.backend = "cuda" if name == "cuda" else "cpu"

    def __enter__(self):
        import numba

        self._threads = numba.get_num_threads()
        numba.set_num_threads(1 if self.name == "one thread" else self._threads)
        return self

    def __exit__(self, *_):
        import numba

        numba.set_num_threads(self._threads)

    def wrap(self, image):
        if not self.is_lazy:
            return image
        chunks = [min(max(side // 3, 1), 110) if side > 4 else 2 for side in image.shape]
        return pytest.importorskip("dask.array").from_array(image, chunks)

    def __call__(self, name, image, layout="interleaved", arrays=None, **options):
        """`arrays` replaces some of those that the row makes from the image."""
        operator = OPERATORS[name]
        operator = operator.with_arrays({**operator.arrays(image), **(arrays or {})})
        call = operator.bind(image, layout, **{"backend": self.backend, **options})
        if call.args:
            result = call.func(self.wrap(call.args[0]), *call.args[1:], **call.keywords)
        else:
            leader = "image" if "image" in call.keywords else "guide"
            result = call(**{leader: self.wrap(call.keywords[leader])})
        return result.compute() if self.is_lazy else result
