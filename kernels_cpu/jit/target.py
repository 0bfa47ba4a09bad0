"""What machine code is made for: a level of vector instructions, and not one model of CPU.

Code for a level runs as fast as code for a model, and it runs on every CPU of that level.
"""

import os
import platform
import sys

import numba
from llvmlite import binding

_AVX2 = {"avx", "avx2", "bmi2", "f16c", "fma"}
# LLVM's names for the levels of x86-64, best first, and the features that tell them apart.
_X86_LEVELS: dict[str, set[str]] = {
    "x86-64-v4": _AVX2 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
    "x86-64-v3": _AVX2,
    "x86-64-v2": {"popcnt", "sse4.2"},
    "x86-64": set(),
}
_MACHINE = platform.machine().lower()


def _level() -> str:
    """The best that this CPU has, unless the user has told Numba otherwise."""
    if _MACHINE not in ("x86_64", "amd64"):
        return "generic"
    listed = numba.config.CPU_FEATURES
    if listed is None:
        listed = binding.get_host_cpu_features().flatten()
    features = {each[1:] for each in listed.split(",") if each.startswith("+")}
    if not numba.config.ENABLE_AVX:
        features.discard("avx")
    return next(level for level, needed in _X86_LEVELS.items() if needed <= features)


LEVEL = os.environ.get("_LUMAGRID_LEVEL") or _level()  # The build of a release sets the variable.
HAS_WIDE_PERMUTE = LEVEL == "x86-64-v4"  # Any lanes of two registers, in one instruction.
HAS_PERMUTE = HAS_WIDE_PERMUTE or LEVEL == "x86-64-v3"
HAS_HALF = HAS_PERMUTE or _MACHINE in ("aarch64", "arm64")

# float32 lanes in a vector. SSE and NEON take two registers for 8, which hides latency. The
# variable lets tests run either width on any machine.
LANES = int(os.environ.get("_LUMAGRID_LANES", 16 if HAS_WIDE_PERMUTE else 8))

# Stored code must have been made for exactly this. The last is Numba's level of optimisation.
NAME = f"{sys.platform} {_MACHINE} {LEVEL} {LANES} O{int(numba.config.OPT)}"
