"""Imports point one way, and a kernel's cache key follows them."""

import ast
import importlib
import sys
from functools import cache
from typing import get_type_hints

import pytest

from kernels_cpu.jit import sources
from tests.processes import ROOT

# Each layer may import those before it in its line.
LAYERS = {
    "refimpl": ["refimpl"],
    "kernels_cpu": ["refimpl", "jit", "simd", "runtime", "rows", "operators"],
    "kernels_cuda": ["refimpl", "jit", "runtime", "device", "operators"],
}
ONE_CACHE = {"kernels_cpu.jit", "kernels_cpu.jit.cache", "kernels_cpu.jit.sources"}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in (*LAYERS, "lumagrid")
    for path in (ROOT / package).rglob("*.py")
}
OPERATORS = sorted(path.parent.name for path in ROOT.glob("kernels_cpu/operators/*/__init__.py"))
PACKAGES = ["kernels_cpu", pytest.param("kernels_cuda", marks=pytest.mark.cuda)]
PACKAGES = PACKAGES if sys.platform == "linux" else PACKAGES[:1]


@cache
def imports(module):
    """Ours, wherever in the file they stand."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            found |= {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
    return found & FILES.keys()


def may_import(module, other):
    (package, *path), (other_package, *other_path) = module.split("."), other.split(".")
    if other_package != package:
        return other_package == "refimpl" or (path[:1] == ["jit"] and other in ONE_CACHE)
    if package == "refimpl" or not other_path:
        return True
    if other_path[0] == "operators" and other_path[:2] != path[:2] and len(other_path) > 2:
        return False  # Another operator is reached only through its `__init__`.
    return LAYERS[package].index(other_path[0]) <= LAYERS[package].index(path[0])


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_one_way(package):
    modules = [each for each in FILES if each.partition(".")[0] == package]
    wrong = [(a, b) for a in modules for b in imports(a) if not may_import(a, b)]
    assert len(modules) > 10
    assert wrong == []


@pytest.mark.parametrize("package", PACKAGES)
def test_a_key_covers_all_that_its_module_imports_and_nothing_else(package):
    modules = [each for each in FILES if each.startswith(f"{package}.")]
    for module in modules:
        importlib.import_module(module)
    references = [each for each in sys.modules if each.startswith("refimpl.")]
    # `forks` imports inside a function, but no machine code is made from it.
    for module in {*modules, *references} - {"kernels_cpu.jit.forks"}:
        assert sources._imported_by(module) == imports(module) - LAYERS.keys(), module


@pytest.mark.parametrize("package", PACKAGES)
def test_back_ends_take_the_settings_of_their_reference(package):
    pairs = [
        [importlib.import_module(f"{home}.{name}") for home in ("refimpl", f"{package}.operators")]
        for name in OPERATORS
    ]
    runs = [
        (reference.run, kernels.run) for reference, kernels in pairs if "run" in vars(reference)
    ]
    assert runs
    for reference, kernels in runs:
        assert get_type_hints(kernels)["settings"] is get_type_hints(reference)["settings"]
