"""Plans: an operator's launches are worked out once, and a repeated call only replays them.

An operator is a function `planner(plan, settings, call)` that asks its `Plan` for scratch memory
and tables, and launches kernels on it. Nothing runs yet: the call's arrays are placeholders, whose
addresses stand for "the start of array number so-and-so". They can be sliced like the real ones,
and have their alignment. `run` keeps the plan for these settings and layouts. Each call then
allocates the scratch memory in one piece, writes down where each array starts, and launches.
"""

import ctypes
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kernels_cuda.jit.compiling import Block, Extent, Fixed, Kernel, Variant, flatten, tiles
from kernels_cuda.jit.language import INT, LONG, Pointer
from kernels_cuda.jit.toolkit import types
from kernels_cuda.runtime import driver, tables
from kernels_cuda.runtime.driver import Gpu, Stream
from kernels_cuda.runtime.views import WIDEST_ACCESS, Shape, View, packed_strides
from refimpl.backend import Call, require_room

Planner = Callable[..., None]

BATCH_BYTES = 2**30  # A batch is worked through in parts that need no more than this.
MAX_BLOCKS_YZ = 65535  # CUDA's limit. Larger grids take several launches.
MAX_SHARED_BYTES = 48 * 1024  # What a block may have on every GPU.
MAX_SIDE = 2**30 - 1  # Of any array. Twice this, or a position plus a margin, fits in 32 bits.
# If False, each scratch array is allocated on its own, so that checkers of memory see its ends.
PACK_SCRATCH = True

_MAX_PLANS, _MAX_TABLE_BYTES = 256, 256 * 2**20  # Beyond either, the oldest plans are forgotten.
_SCRATCH_ALIGNMENT = 256
_FLAGS = 16  # One for each bit that a fault may have.
_SPAN = 2**56  # From one placeholder's address to the next. No array is half as large.
_TOO_LARGE = "the image is too large for the cuda back end: pass a Dask array to work in tiles"
_C_TYPES = {
    INT: ctypes.c_int32,
    LONG: ctypes.c_int64,
    types.boolean: ctypes.c_bool,
    types.float32: ctypes.c_float,
    types.float64: ctypes.c_double,
}


class Launch(NamedTuple):
    kernel: Kernel
    variant: Variant
    blocks: Extent
    threads: Extent
    shared_bytes: int
    values: list[Any]  # The parameters as ctypes, but an array's number where its start goes.


class Plan:
    """What a planner has asked for. This needs no GPU."""

    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self.scratch_bytes: dict[int, int] = {}  # These two are keyed by the array's number.
        self.tables: dict[int, np.ndarray] = {}
        self.source: Any = None  # The call's table. Its `id` is a key, and must not be reused.
        self.arrays = 1  # How many there are. Number 0 is the flags.
        self._packed, self._in_use = 0, 0  # The array of all scratch, and the bytes now taken.

    @property
    def has_flags(self) -> bool:
        """Whether any kernel checks values."""
        return any(isinstance(v, int) and v == 0 for each in self.launches for v in each.values)

    def stand_in(self, array: View) -> View:
        """A placeholder for the next of the call's arrays."""
        if max(array.shape, default=0) > MAX_SIDE:
            raise ValueError(_TOO_LARGE)
        address = self._new_array() * _SPAN + array.address % WIDEST_ACCESS
        return View(address, array.shape, array.strides, array.dtype)

    def scratch(self, shape: Shape, dtype: Any = np.float32) -> View:
        """Working memory for one call. It is not cleared."""
        dtype = np.dtype(dtype)
        size = max(math.prod(shape) * dtype.itemsize, 1)
        if not (PACK_SCRATCH and self._packed):
            self._packed, self._in_use = self._new_array(), 0
        start = tiles(self._in_use, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        self._in_use = start + size
        self.scratch_bytes[self._packed] = max(
            self.scratch_bytes.get(self._packed, 0), start + size
        )
        return View(self._packed * _SPAN + start, shape, packed_strides(shape, dtype), dtype)

    def table(self, content: np.ndarray) -> View:
        """Numbers that depend only on the settings and the layouts. They are uploaded once."""
        number, shape, dtype = self._new_array(), content.shape, content.dtype
        self.tables[number] = content
        return View(number * _SPAN, shape, packed_strides(shape, dtype), dtype)

    def batches(self, count: int, bytes_each: int, what: str, fix: str) -> Iterator[slice]:
        """Cut a batch into parts that share scratch, or refuse an image that needs too much."""
        require_room(bytes_each, what, fix)
        images, in_use = max(BATCH_BYTES // max(bytes_each, 1), 1), self._in_use
        for start in range(0, count, images):
            yield slice(start, min(start + images, count))
            self._in_use = in_use

    def cover(self, kernel: Kernel, items: Extent, *arguments: Any, shared_bytes: int = 0) -> None:
        """Launch at least one thread for each item."""
        across, down = kernel.threads
        blocks = tiles(items[0], across), tiles(items[1], down), items[2]
        self.launch(kernel, blocks, *arguments, shared_bytes=shared_bytes)

    def launch(
        self,
        kernel: Kernel,
        blocks: Extent,
        *arguments: Any,
        shared_bytes: int = 0,
        threads: tuple[int, int] | None = None,
    ) -> None:
        """The arguments follow the kernel's `Block`. A pointer is a view, an address, or None.

        `threads` may give a block another shape than the kernel's own, but no more threads.
        """
        (across, down, deep), shape = blocks, (*(threads or kernel.threads), 1)
        assert shared_bytes <= MAX_SHARED_BYTES
        assert math.prod(shape) <= math.prod(kernel.threads)
        for z in range(0, deep if across else 0, MAX_BLOCKS_YZ):
            for y in range(0, down, MAX_BLOCKS_YZ):
                variant, values = _bind(kernel, (Block(y, z), *arguments))
                part = across, min(down - y, MAX_BLOCKS_YZ), min(deep - z, MAX_BLOCKS_YZ)
                self.launches.append(Launch(kernel, variant, part, shape, shared_bytes, values))

    def _new_array(self) -> int:
        self.arrays += 1
        return self.arrays - 1


def flag_of(fault: int) -> int | None:
    """The placeholder address at which kernels report a fault, or None if there is none."""
    return ctypes.sizeof(ctypes.c_int32) * (fault.bit_length() - 1) if fault else None


def _bind(kernel: Kernel, arguments: Any) -> tuple[Variant, list[Any]]:
    """Part the arguments into the constants of a variant, and the values that are passed."""
    constants: list[int | None] = []
    values: list[Any] = []
    for kind, value in zip(kernel.parameters, flatten(arguments), strict=True):
        if value is None or isinstance(value, Fixed):
            constants.append(int(value or 0))
            continue
        constants.append(None)
        if isinstance(kind, Pointer):
            address = value.address if isinstance(value, View) else value
            number = (address + _SPAN // 2) // _SPAN  # Negative strides reach below the start.
            values += [number, ctypes.c_int64(address - number * _SPAN)]
        else:
            values.append(_C_TYPES[kind](value))
            if kind == INT and values[-1].value != value:
                raise ValueError(_TOO_LARGE)
    return tuple(constants), values


@cache
def _load(gpu: Gpu, kernel: Kernel, variant: Variant) -> Any:
    """The driver's handle of a variant."""
    return gpu.load(kernel.cubin(variant, gpu.capability), kernel.entry)


class _Program:
    """A plan whose kernels and tables are on a GPU."""

    def __init__(self, gpu: Gpu, plan: Plan) -> None:
        self._plan, self._has_flags = plan, plan.has_flags  # The launches point into the plan.
        # Every launch reads the starts of its arrays from here, and the driver copies them.
        self._starts = (ctypes.c_uint64 * plan.arrays)()
        self._starts_lock = threading.Lock()
        self._scratch = list(plan.scratch_bytes.items())
        self.scratch_bytes = self._scratch[0][1] if len(self._scratch) == 1 else 0
        self._tables = [tables.table_of(gpu, content) for content in plan.tables.values()]
        self.table_bytes = sum(table.nbytes for table in self._tables)
        for number, table in zip(plan.tables, self._tables, strict=True):
            self._starts[number] = table.address
        self._parameters = [self._point_at(launch.values) for launch in plan.launches]
        self._launches = [
            (
                (
                    _load(gpu, each.kernel, each.variant),
                    *each.blocks,
                    *each.threads,
                    each.shared_bytes,
                ),
                ctypes.addressof(parameters),
            )
            for each, parameters in zip(plan.launches, self._parameters, strict=True)
        ]

    def run(self, stream: Stream, starts: list[int], lent: int = 0) -> int:
        """`lent` is the address of `scratch_bytes`, if the caller has allocated those already."""
        gpu = stream.gpu
        must_leave = gpu.enter(stream.is_current)
        try:
            if not self._has_flags:
                self._queue(stream, 0, starts, lent)
                return 0
            try:
                flags = _spare_flags.pop()
            except IndexError:
                flags = gpu.shared_with_host(_FLAGS)
            ctypes.memset(flags, 0, ctypes.sizeof(flags))
            self._queue(stream, ctypes.addressof(flags), starts, lent)
            stream.synchronize()
            raised = flags[:]
            _spare_flags.append(flags)  # Not after an error, when kernels may yet write to them.
            return sum(up << bit for bit, up in enumerate(raised)) if any(raised) else 0
        finally:
            if must_leave:
                gpu.leave()

    def _queue(self, stream: Stream, flags: int, starts: list[Any], lent: int) -> None:
        launch, handle, scratch = driver.bindings.cuLaunchKernel, stream.handle, []
        try:
            with self._starts_lock:
                self._starts[0], self._starts[1 : len(starts) + 1] = flags, starts
                for number, size in self._scratch:
                    if not lent:
                        scratch.append(stream.allocate(size))
                    self._starts[number] = lent or scratch[-1]
                for configuration, parameters in self._launches:
                    status = launch(*configuration, handle, parameters, 0)[0]
                    if status:
                        raise driver.failure("cuLaunchKernel", status)
        finally:
            for address in scratch:
                stream.free(address)
            for table in self._tables:
                table.end_use(stream)

    def _point_at(self, values: list[Any]) -> Any:
        """The driver takes the address of each parameter."""
        first, size = ctypes.addressof(self._starts), ctypes.sizeof(ctypes.c_uint64)
        places = [first + v * size if isinstance(v, int) else ctypes.addressof(v) for v in values]
        return (ctypes.c_void_p * len(places))(*places)


_spare_flags: list[Any] = []
_programs: dict[Hashable, _Program] = {}
_programs_lock = threading.Lock()


def run(planner: Planner, settings: Hashable, call: Call[Any]) -> int:
    """Queue an operator on the stream of its result. If it checks values, wait for its faults."""
    out, stream, table = call.out.array, call.out.array.stream, call.table
    starts: list[int] = []
    key: list[Any] = [planner, settings, stream.gpu, id(table), call.window]
    for pixels in call.image, call.out, call.companion, call.weights:
        key.append(pixels and (_layout(pixels.array, starts), pixels[1:]))
    program = _programs.get(tuple(key))
    if program is None:
        program = _remember(key, _Program(stream.gpu, plan_call(planner, settings, call)))
    if out.address:
        return program.run(stream, starts)
    # The result was only reserved, so one allocation can hold both it and the scratch.
    size = tiles(out.nbytes, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
    out.owner.allocate(stream, size + program.scratch_bytes)
    out.address = starts[1] = out.owner.address
    return program.run(stream, starts, out.address + size if program.scratch_bytes else 0)


def run_on_arrays(
    stream: Stream, planner: Planner, settings: Hashable, *arrays: View | None
) -> int:
    """`run` for arrays that are not a `Call`: the planner takes `(plan, settings, *arrays)`."""
    starts: list[int] = []
    key = [planner, settings, stream.gpu, *[each and _layout(each, starts) for each in arrays]]
    program = _programs.get(tuple(key))
    if program is None:
        plan = Plan()
        planner(plan, settings, *[each and plan.stand_in(each) for each in arrays])
        program = _remember(key, _Program(stream.gpu, plan))
    return program.run(stream, starts)


def plan_call(planner: Planner, settings: Any, call: Call[Any]) -> Plan:
    plan = Plan()
    plan.source = call.table
    stacks: Any = call.image, call.out, call.companion, call.weights
    image, out, companion, weights = (
        each and each._replace(array=plan.stand_in(each.array)) for each in stacks
    )
    planner(
        plan, settings, call._replace(image=image, out=out, companion=companion, weights=weights)
    )
    return plan


def _layout(array: View, starts: list[int]) -> Hashable:
    """What a plan knows about an array. The rest of its address is added to `starts`."""
    phase = array.address % WIDEST_ACCESS
    starts.append(array.address - phase)
    return array.shape, array.strides, array.dtype, phase


def _remember(key: Sequence[Any], program: _Program) -> _Program:
    with _programs_lock:
        held = sum(each.table_bytes for each in _programs.values())
        while len(_programs) >= _MAX_PLANS or held > _MAX_TABLE_BYTES:
            held -= _programs.pop(next(iter(_programs))).table_bytes
        _programs[tuple(key)] = program
    return program


def forget_plans() -> None:
    with _programs_lock:
        _programs.clear()
