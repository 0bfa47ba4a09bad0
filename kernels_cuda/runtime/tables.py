"""Constant arrays that stay on a GPU between calls, such as the Laplacian's remapping.

A table is freed when nothing refers to it any more, but kernels on any stream may then still have
to read it, and a CUDA graph may read it at every replay. So each use is noted: the stream that
frees tables waits for the user's, and a table that a graph has captured is never freed.
"""

import hashlib
import weakref

import numpy as np

from kernels_cuda.runtime import driver
from kernels_cuda.runtime.driver import Gpu, Stream

# Tables that are used again stay for good, up to this much, which spares the noting of their uses.
PERMANENT_BYTES = 64 * 2**20

_permanent: list["Table"] = []
_by_content: weakref.WeakValueDictionary[tuple[Gpu, bytes], "Table"] = weakref.WeakValueDictionary()
_by_identity: dict[tuple[Gpu, int], "Table"] = {}


class Table:
    def __init__(self, gpu: Gpu, content: np.ndarray) -> None:
        self._memory = driver.upload(gpu, content)
        self._memory.stream = gpu.retiring
        self.address, self.nbytes = self._memory.address, content.nbytes
        self._is_permanent = self._was_used = False

    def end_use(self, stream: Stream) -> None:
        """Call this after the launches that read the table."""
        if self._is_permanent:
            return
        is_worth_keeping = self._was_used and self.nbytes <= _room_left()
        if is_worth_keeping or stream.is_capturing():
            _permanent.append(self)
            self._is_permanent = True
        else:
            stream.gpu.retiring.wait_for(stream)
        self._was_used = True


def table_of(gpu: Gpu, content: np.ndarray) -> Table:
    """A table with these numbers. Plans for different shapes share one."""
    content = np.ascontiguousarray(content)
    key = gpu, hashlib.sha256(content.data).digest()
    return _by_content.get(key) or _by_content.setdefault(key, Table(gpu, content))


def table_for(gpu: Gpu, owner: np.ndarray) -> Table:
    """The table of an array that never changes. It is found by identity, and dies with it."""
    key = gpu, id(owner)
    if key not in _by_identity:
        _by_identity.setdefault(key, Table(gpu, owner))
        weakref.finalize(owner, _by_identity.pop, key, None).atexit = False
    return _by_identity[key]


def _room_left() -> int:
    return PERMANENT_BYTES - sum(table.nbytes for table in _permanent)
