"""What NVIDIA's compiler makes of the CUDA kernels for sm_90. This needs no GPU, and times nothing.

Run `python -m bench.gpu_code`. An instruction count is static: each instruction of the machine
code counts once, whether it is in a loop or in a branch that few threads take. For a kernel whose
main path handles a fixed number of pixels, the count is also shown divided by that number.
"""

import importlib
import math
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from bench.operators import OPERATORS
from kernels_cuda.jit.compiling import Kernel, tiles
from kernels_cuda.jit.toolkit import Binary
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from lumagrid._arrays.host import Host

HOPPER = (9, 0)
SIZE = (1536, 2560)
_INSTRUCTION_BYTES, _OPCODE_MASK, _NO_OPERATION = 16, 0xFFF, 0x918
_ELF_HEADER = struct.Struct("<40xQ10xHH")  # Where the sections are listed, how, and how many.
_ELF_SECTION = struct.Struct("<8xQ8xQQ")  # Its flags, its start and its size.
_REGISTERS, _REGISTER_STEP = 2**16, 8  # Those of a multiprocessor, and a thread's smallest share.
_EXECUTABLE = 4  # A flag of an ELF section.


class Case(NamedTuple):
    operator: str  # A row of the table in bench/operators.py.
    channels: int
    dtype: str
    main_kernel: str = ""
    pixels: int = 0  # What one thread of that kernel handles in one pass through its code.
    limit: int = 0  # In instructions a pixel.


CASES = (
    Case("bilateral", 1, "float32", "bilateral.slice.slice", pixels=16, limit=150),
    Case("laplacian", 3, "uint16", "laplacian.up.recolour", pixels=8, limit=150),
    Case("bgu-spec", 3, "float32", "bgu.slice", pixels=2, limit=200),
    Case("blur-halide", 1, "uint16", "blur.slide", pixels=32, limit=30),
    Case("blur", 1, "uint16", "blur.slide", pixels=32, limit=30),
    Case("blur-wide", 1, "uint16"),
    Case("bilateral", 3, "uint8", "bilateral.slice.slice", pixels=8),
    Case("adjust", 3, "uint8", "laplacian.up.recolour", pixels=8),
    Case("tone-map", 3, "float32"),
    Case("normalize", 3, "uint8", "normalize.by_tile", pixels=4),
)


def launches_of(call: Callable[[], Any]) -> list[plans.Launch]:
    """What the CUDA back end would launch for a call on NumPy arrays, if they were on a GPU."""
    launches: list[plans.Launch] = []

    def kernels(_: Host, operator: str) -> Any:
        return importlib.import_module(f"kernels_cuda.operators.{operator}").run

    def plan_only(planner: plans.Planner, settings: Any, call: Any) -> int:
        views = {
            name: each._replace(array=_view(each.array))
            for name, each in call._asdict().items()
            if hasattr(each, "array")
        }
        launches.extend(plans.plan_call(planner, settings, call._replace(**views)).launches)
        return 0

    with mock.patch.object(Host, "kernels", kernels), mock.patch.object(plans, "run", plan_only):
        call()
    return launches


def binaries_of(case: Case, only: str = "") -> dict[Kernel, Binary]:
    """The first variant of each kernel that a case launches, with its values checked."""
    image, first = np.zeros((*SIZE, case.channels), case.dtype), {}
    for launch in launches_of(OPERATORS[case.operator].bind(image)):
        if only in ("", launch.kernel.name):
            first.setdefault(launch.kernel, launch.variant)
    return {kernel: kernel.compile(variant, HOPPER) for kernel, variant in first.items()}


def count_instructions(cubin: bytes) -> int:
    """A cubin is an ELF file. Its code is padded at the end with instructions that do nothing."""
    table, entry_size, entries = _ELF_HEADER.unpack_from(cubin)
    count = 0
    for entry in range(table, table + entries * entry_size, entry_size):
        flags, start, size = _ELF_SECTION.unpack_from(cubin, entry)
        if flags & _EXECUTABLE:
            words = np.frombuffer(cubin, "<u2", size // 2, start)[:: _INSTRUCTION_BYTES // 2]
            count += int(np.flatnonzero(words & _OPCODE_MASK != _NO_OPERATION)[-1]) + 1
    return count


def figure(report: str, what: str) -> int:
    """The number before these words in the assembler's report."""
    return sum(map(int, re.findall(rf"(\d+) {what}", report)))


def resident_blocks(kernel: Kernel, binary: Binary) -> int:
    """How many blocks a multiprocessor has the registers for."""
    each = tiles(figure(binary.report, "registers"), _REGISTER_STEP) * _REGISTER_STEP
    return _REGISTERS // (each * math.prod(kernel.threads))


def rows() -> Iterator[str]:
    for case in CASES:
        for kernel, binary in binaries_of(case).items():
            count, is_main = count_instructions(binary.cubin), kernel.name == case.main_kernel
            cells = (
                f"{case.operator}, {case.channels} × {case.dtype}",
                f"`{kernel.name}`",
                count,
                f"{count / case.pixels:.0f}" if is_main else "",
                (is_main and case.limit) or "",
                figure(binary.report, "registers"),
                resident_blocks(kernel, binary),
                figure(binary.report, "bytes (?:spill stores|stack frame)"),
            )
            yield f"| {' | '.join(map(str, cells))} |"


def _view(array: np.ndarray) -> View:
    return View(0, array.shape, array.strides, array.dtype)


def main() -> None:
    print("| Call | Kernel | Instructions | A pixel | Limit | Registers | Blocks | Spills |")
    print("|---|---|---|---|---|---|---|---|")
    for row in rows():
        print(row, flush=True)


if __name__ == "__main__":
    main()
