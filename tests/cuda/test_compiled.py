"""What NVIDIA's compiler and assembler make of each kernel, for the oldest GPUs and for Hopper."""

import re

import pytest

from tests.cuda.fixtures import all_kernels

pytestmark = pytest.mark.cuda

# Anything on float64 but moving it, and converting it from or to float32.
FLOAT64_ARITHMETIC = r"\s(?!ld\.|st\.|mov\.|cvt\.rn\.f32\.f64|cvt\.f64\.f32)[a-z][\w.]*\.f64\b"
FIT = ("bgu_fit.", "_grid.blurrer.<locals>.blur[7 taps]")
QUAD = r"(?:v4\.[fbu]32|v2\.[bu]64)"
EVERY_TYPE = (r"(?:v4\.[ub]8|[ub]32)", r"(?:v4\.[ub]16|v2\.[ub]32)", QUAD, r"v2\.[fb]64")
PIXEL_QUADS = [rf"{access}\.global\.(?:nc\.)?{q}" for access in ("ld", "st") for q in EVERY_TYPE]
MEANT = {
    "blur._slide_vector": PIXEL_QUADS,
    "normalize._by_tile": [*PIXEL_QUADS, rf"st\.shared\.{QUAD}"],
    "splat[4 lanes]": [rf"ld\.shared\.{QUAD}", rf"st\.global\.{QUAD}"],
    "slice_grid[4 lanes]": [rf"ld\.global\.(?:nc\.)?{QUAD}"],
    "slice_maps[staged]": [rf"ld\.global\.(?:nc\.)?{QUAD}", rf"ld\.shared\.{QUAD}"],
    "laplacian._remap_and_downsample": [rf"ld\.global\.(?:nc\.)?{QUAD}", rf"ld\.shared\.{QUAD}"],
    # Threads on the host never interleave, so only the code can show that an update is atomic.
    "bgu_fit._splat": [r"red\.add\.f64"],
    "bgu_fit._sum_image": [r"red\.add\.f64"],
}


@pytest.fixture(params=[(7, 5), (9, 0)], ids=["sm_75", "sm_90"])
def binaries(request, cuda_device):
    return {kernel.name: kernel.compile(request.param) for kernel in all_kernels()}


def test_everything_stays_in_registers(binaries):
    clean = " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert {name: b.report for name, b in binaries.items() if clean not in b.report} == {}


def test_nothing_is_called(binaries):
    assert [name for name, b in binaries.items() if re.search(r"\bcall\b", b.ptx)] == []


def test_only_the_fit_computes_in_float64(binaries):
    users = {name for name, b in binaries.items() if re.search(FLOAT64_ARITHMETIC, b.ptx)}
    assert users == {name for name in binaries if name.startswith(FIT)}


@pytest.mark.parametrize("ending", MEANT)
def test_accesses_are_as_meant(binaries, ending):
    (ptx,) = (binary.ptx for name, binary in binaries.items() if name.endswith(ending))
    assert [pattern for pattern in MEANT[ending] if not re.search(pattern, ptx)] == []
