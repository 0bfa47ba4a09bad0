"""Kernels: how they are declared, compiled and launched, and where a thread finds itself.

A kernel's annotations are its one signature: `int` is int64, `float` is float32, `Floats` and
`Doubles` are pointers, and a named tuple is its fields. Its first parameter is a `Block`.
"""

import struct
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple, get_type_hints

from kernels_cuda._driver import Gpu, Stream
from kernels_cuda._toolkit import Binary, compile_kernel, cuda, device, types

Floats = Annotated[Any, "float32"]
Doubles = Annotated[Any, "float64"]
Vector = Any  # A tuple of floats, of a length that the compiler knows.
Extent = tuple[int, int, int]  # Along x, y and z.

MAX_THREADS = 256  # A block this large can be launched however many registers its threads use.
MAX_BLOCKS_YZ = 65535  # CUDA's limit. Larger grids take several launches.
KERNELS: list["Kernel"] = []

# annotation: (Numba's type, the layout of its 8 bytes)
_SCALARS: dict[Any, tuple[Any, str]] = {
    int: (types.int64, "q"),
    bool: (types.int64, "q"),
    float: (types.float32, "f4x"),
    Floats: (types.CPointer(types.float32), "Q"),
    Doubles: (types.CPointer(types.float64), "Q"),
}


class Block(NamedTuple):
    """Where in the whole grid the first block of a launch lies."""

    y: int
    z: int


class Kernel:
    """A function that runs on the GPU. It is compiled on first use, once for each architecture."""

    def __init__(self, function: Callable[..., None], threads: tuple[int, int]) -> None:
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"
        self._jitted, self._threads = cuda.jit(function, lto=False), threads
        self._signature, layout = _describe(function)
        self._parameters = struct.Struct("<" + layout)
        self._binaries: dict[tuple[int, int], Binary] = {}
        self._loaded: dict[Gpu, Any] = {}
        KERNELS.append(self)

    def compile(self, capability: tuple[int, int]) -> Binary:
        if capability not in self._binaries:
            self._binaries[capability] = compile_kernel(self._jitted, self._signature, capability)
        return self._binaries[capability]

    def cover(self, stream: Stream, items: Extent, *arguments: Any) -> None:
        """Launch at least one thread for each item."""
        across, down = self._threads
        self.launch(stream, (tiles(items[0], across), tiles(items[1], down), items[2]), *arguments)

    def launch(
        self,
        stream: Stream,
        blocks: Extent,
        *arguments: Any,
        threads: tuple[int, int] | None = None,
    ) -> None:
        function, values = self._load(stream.gpu), _flatten(arguments)
        across, down, deep = blocks
        for z in range(0, deep, MAX_BLOCKS_YZ):
            for y in range(0, down, MAX_BLOCKS_YZ):
                part = (across, min(down - y, MAX_BLOCKS_YZ), min(deep - z, MAX_BLOCKS_YZ))
                parameters = self._parameters.pack(y, z, *values)
                stream.launch(function, part, (*(threads or self._threads), 1), parameters)

    def _load(self, gpu: Gpu) -> Any:
        if gpu not in self._loaded:
            with gpu.current():  # Or else Numba would make a context of its own choice current.
                self._loaded[gpu] = gpu.load(self.compile(gpu.capability))
        return self._loaded[gpu]


def kernel(across: int, down: int = 1) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel, and the threads in each of its blocks."""
    return lambda function: Kernel(function, (across, down))


def tiles(extent: int, tile: int) -> int:
    """How many tiles cover an extent."""
    return -(-extent // tile)


@device
def block_position(first: Block) -> Extent:
    return types.int64(cuda.blockIdx.x), first.y + cuda.blockIdx.y, first.z + cuda.blockIdx.z


@device
def thread_position(first: Block) -> Extent:
    x, y, z = block_position(first)
    return x * cuda.blockDim.x + cuda.threadIdx.x, y * cuda.blockDim.y + cuda.threadIdx.y, z


def _describe(annotated: Any) -> tuple[list[Any], str]:
    """Numba's types for a function's parameters or a named tuple's fields, and their layout."""
    hints = get_type_hints(annotated, include_extras=True)
    hints.pop("return", None)
    signature, layout = [], ""
    for hint in hints.values():
        if hint in _SCALARS:
            kind, code = _SCALARS[hint]
        else:
            fields, code = _describe(hint)
            kind = types.BaseTuple.from_types(fields, hint)
        signature.append(kind)
        layout += code
    return signature, layout


def _flatten(arguments: Iterable[Any]) -> list[Any]:
    """Numbers stay, named tuples of numbers give their fields, and arrays give their addresses."""
    values: list[Any] = []
    for argument in arguments:
        if isinstance(argument, tuple):
            values += argument
        else:
            values.append(getattr(argument, "address", argument))
    return values
