"""What NVIDIA's compiler and assembler make of each kernel, for the oldest GPUs and for Hopper."""

import re
from functools import cache
from unittest import mock

import pytest

from bench import gpu_code
from kernels_cuda.jit import toolkit
from kernels_cuda.jit.toolkit import assemble  # The real one, which `cuda_device` may replace.
from kernels_cuda.operators.laplacian import up
from tests.cuda import workloads

pytestmark = pytest.mark.cuda

CLEAN = " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
# Anything on float64 but moving it, and converting it from or to float32.
FLOAT64_ARITHMETIC = r"\s(?!ld\.|st\.|mov\.|cvt\.rn\.f32\.f64|cvt\.f64\.f32)[a-z][\w.]*\.f64\b"
QUAD, PAIR = r"(?:v4\.[fbu]32|v2\.[bu]64)", r"(?:v2\.[fbu]32|[bu]64)"
LOAD, STORE = r"ld\.global\.(?:nc\.)?", r"st\.global\."
# For each kernel, what one of its variants has.
MEANT = {
    "blur.slide": [LOAD + QUAD, STORE + QUAD],
    "blur.wide.blur_x": [STORE + QUAD],
    "normalize.by_tile": [LOAD + "[ub]32", STORE + PAIR, rf"st\.shared\.{QUAD}"],
    "bilateral.splat.splat": [LOAD + QUAD, rf"ld\.shared\.{PAIR}"],
    "bilateral.slice.slice": [LOAD + QUAD, STORE + QUAD, rf"ld\.shared\.{PAIR}"],
    "bgu.slice": [LOAD + PAIR, STORE + PAIR, rf"ld\.shared\.{QUAD}"],
    "laplacian.down.remap_and_downsample": [LOAD + QUAD, r"shfl\.sync\.down"],
    "slice_apply.pixels.apply": [LOAD + QUAD],
    "slice_apply.pixels.differentiate": [LOAD + QUAD],
    # Threads on the host never interleave, so only the code can show that an update is atomic.
    "bgu_fit.splat": [r"red\.add\.f64"],
    "bgu_fit.sum_image": [r"red\.add\.f64"],
    "tonemap.meter.select": [r"(?:atom|red)\.shared\.add"],
}
_launched = cache(workloads.run_all)


@cache
def _compiled(capability):
    launched = _launched()
    with mock.patch.object(toolkit, "assemble", assemble):
        return [(kernel.name, kernel.compile(variant, capability)) for kernel, variant in launched]


@pytest.fixture(params=[(7, 5), (9, 0)], ids=["sm_75", "sm_90"])
def binaries(request, cuda_device):
    return _compiled(request.param)


def test_everything_stays_in_registers(binaries):
    assert {name: b.report for name, b in binaries if CLEAN not in b.report} == {}


def test_every_unrolled_loop_is_unrolled(binaries):
    """Or else `registers` become local memory, which only sometimes the assembler undoes."""
    assert [name for name, b in binaries if ".local" in b.ptx] == []


def test_nothing_is_called(binaries):
    assert [name for name, b in binaries if re.search(r"\bcall\b", b.ptx)] == []


def test_only_least_squares_compute_in_float64(binaries):
    users = {name for name, b in binaries if re.search(FLOAT64_ARITHMETIC, b.ptx)}
    assert users == {name for name, _ in binaries if name.startswith(("bgu_fit.", "guided."))}


@pytest.mark.parametrize("kernel", MEANT)
def test_accesses_are_as_meant(binaries, kernel):
    variants = [binary.ptx for name, binary in binaries if name == kernel]
    assert any(all(re.search(pattern, ptx) for pattern in MEANT[kernel]) for ptx in variants)


@pytest.mark.parametrize("case", [each for each in gpu_code.CASES if each.main_kernel], ids=str)
def test_the_main_kernels_keep_to_their_limits(case):
    """In instructions, and in registers, of which a multiprocessor must hold two blocks' worth."""
    kernel, binary = gpu_code.binaries_of(case, only=case.main_kernel).popitem()
    assert gpu_code.resident_blocks(kernel, binary) >= 2
    assert CLEAN in binary.report
    if case.limit:
        instructions = gpu_code.count_instructions(binary.cubin) / case.pixels
        assert case.limit / 4 < instructions <= case.limit


def test_a_variant_that_would_spill_gets_more_registers(monkeypatch):
    (case,) = [each for each in gpu_code.CASES if each.operator == "laplacian"]
    monkeypatch.setattr(up.recolour, "resident", 8)  # That leaves a thread 32.
    kernel, binary = gpu_code.binaries_of(case, only=case.main_kernel).popitem()
    assert CLEAN in binary.report
    assert 2 <= gpu_code.resident_blocks(kernel, binary) < 8
