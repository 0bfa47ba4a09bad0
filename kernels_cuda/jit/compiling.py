"""Kernels: how they are declared, specialised and compiled, and where a thread finds itself.

A kernel's annotations are its one signature: those of `language.TYPES`, and named tuples of them.
Its first parameter is a `Block`. Numba translates a kernel once. An argument that a launch wraps in
`fixed` then goes into the IR as a constant, so NVIDIA's compiler drops the branches that it
settles and unrolls the loops that it bounds. Each set of such values is a variant of the kernel.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeVar, cast, get_type_hints

from llvmlite import ir

from kernels_cpu.jit import cache, sources
from kernels_cuda.jit import toolkit
from kernels_cuda.jit.errors import Capability, unusable_toolkit
from kernels_cuda.jit.language import TYPES, Pointer, device, int32, mark_loops
from kernels_cuda.jit.toolkit import Binary, cuda, types

Extent = tuple[int, int, int]  # Along x, y and z.
Variant = tuple[int | None, ...]  # A constant for each flattened parameter, or None if it varies.
_Number = TypeVar("_Number", int, bool)

KERNELS: list["Kernel"] = []


class Fixed(int):
    """An argument that is compiled into a kernel. Arithmetic on it gives a plain `int`."""


def fixed(value: _Number) -> _Number:
    """Make an argument a constant. Each new value costs a compilation, so it should have few."""
    return cast(_Number, Fixed(value))


class Block(NamedTuple):
    """Where in the whole grid the first block of a launch lies. Tall grids take several."""

    y: int
    z: int


class Kernel:
    """A function that runs on the GPU. Each variant is compiled when it is first launched."""

    def __init__(self, jitted: Any, threads: tuple[int, int], resident: int) -> None:
        function = jitted.py_func
        module = function.__module__.split(".", 2)[-1]  # Without the package and its folder.
        self.name = f"{module}.{function.__name__.lstrip('_')}"
        self.entry = f"lumagrid_{self.name.replace('.', '_')}"  # What profilers show.
        self.threads, self.resident, self._jitted = threads, resident, jitted
        self._signature = _types_of(function)
        self.parameters = list(flatten(self._signature))
        sources.remember(function.__module__)
        KERNELS.append(self)

    def cubin(self, variant: Variant, capability: Capability) -> bytes:
        """A variant's machine code, from the cache on disk if it is there."""
        try:
            source = sources.fingerprint(self._jitted.py_func.__module__)
            key = repr((self.name, variant, source, capability, toolkit.versions()))
            return cache.fetch(self.name, key, lambda: self.compile(variant, capability).cubin)
        except Exception as error:  # Packages that do not suit each other can raise anything.
            raise unusable_toolkit(error) from error

    def compile(self, variant: Variant, capability: Capability) -> Binary:
        """A variant that spills registers to memory gets more, and so fewer resident blocks.

        Which variants spill under a limit changes with each architecture and each toolkit.
        """
        for resident in range(self.resident, -1, -1):
            modules = [self._entry(variant, resident), *self._lowered.modules]
            binary = toolkit.assemble(modules, capability)
            if not binary.spills():
                break
        return binary

    @cached_property
    def _lowered(self) -> toolkit.Lowered:
        function, modules = toolkit.lower(self._jitted, self._signature)
        return toolkit.Lowered(function, list(map(mark_loops, modules)))

    def _entry(self, variant: Variant, resident: int) -> str:
        """The IR of what the driver launches: it calls our function with the variant's constants.

        A pointer arrives as the start of its array and an offset in bytes, so that a repeated
        call has only one address to fill in for each array.
        """
        body = self._lowered.function
        result, *slots = body.ftype.args
        inputs = list(zip(self.parameters, slots, variant, strict=True))
        address = [ir.IntType(8).as_pointer(), ir.IntType(64)]
        passed = [
            address if isinstance(kind, Pointer) else [slot]
            for kind, slot, constant in inputs
            if constant is None
        ]
        bounds = (math.prod(self.threads), resident)
        entry = toolkit.entry_module(self.entry, [*chain(*passed)], bounds)
        builder, given = ir.IRBuilder(entry.append_basic_block()), iter(entry.args)

        arguments = [builder.alloca(result.pointee)]
        for kind, slot, constant in inputs:
            if not isinstance(kind, Pointer):
                arguments.append(next(given) if constant is None else slot(constant))
            elif constant is None:
                arguments.append(builder.bitcast(builder.gep(next(given), [next(given)]), slot))
            else:
                arguments.append(slot(None))
        builder.call(ir.Function(entry.module, body.ftype, body.name), arguments)
        builder.ret_void()
        return str(entry.module)


def kernel(across: int, down: int = 1, resident: int = 0) -> Callable[[Any], Kernel]:
    """Goes above `@cuda.jit`, and gives the threads in each block. A `Plan` launches the result.

    `resident` blocks should fit on a multiprocessor at once, which limits each thread's registers.
    """
    return lambda jitted: Kernel(jitted, (across, down), resident)


def tiles(extent: int, tile: int) -> int:
    """How many tiles cover an extent."""
    return -(-extent // tile)


def flatten(items: Any) -> Iterator[Any]:
    """The values, or the types, in nested tuples."""
    for item in items:
        if isinstance(item, tuple | types.BaseTuple):
            yield from flatten(item)
        else:
            yield item


@device
def thread_index() -> tuple[int, int]:
    """Within the block, along x and y."""
    return int32(cuda.threadIdx.x), int32(cuda.threadIdx.y)


@device
def block_position(first: Block) -> Extent:
    return int32(cuda.blockIdx.x), first.y + cuda.blockIdx.y, first.z + cuda.blockIdx.z


@device
def thread_position(first: Block) -> Extent:
    """Within the whole grid."""
    x, y, z = block_position(first)
    return x * cuda.blockDim.x + cuda.threadIdx.x, y * cuda.blockDim.y + cuda.threadIdx.y, z


def _types_of(annotated: Any) -> list[Any]:
    """Numba's types for a function's parameters, or for a named tuple's fields."""
    hints = get_type_hints(annotated, include_extras=True)
    hints.pop("return", None)
    return [
        TYPES[hint] if hint in TYPES else types.BaseTuple.from_types(_types_of(hint), hint)
        for hint in hints.values()
    ]
