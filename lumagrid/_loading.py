"""Importing heavy modules on first use, which keeps `import lumagrid` quick."""

import importlib
from functools import cache
from typing import Any

from kernels_cpu.jit import forks


@cache
def load(module: str) -> Any:
    with forks.preparing:
        return importlib.import_module(module)
