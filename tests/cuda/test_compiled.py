"""What NVIDIA's compiler and assembler make of each kernel, for the oldest GPUs and for Hopper."""

import re
from functools import cache
from unittest import mock

import pytest

from bench import gpu_code
from kernels_cuda.jit import toolkit
from kernels_cuda.jit.toolkit import assemble  # The real one, which `cuda_device` may replace.
from tests.cuda import workloads

pytestmark = pytest.mark.cuda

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
    "tonemap_meter.select": [r"(?:atom|red)\.shared\.add"],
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
    clean = " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert {name: b.report for name, b in binaries if clean not in b.report} == {}


def test_nothing_is_called(binaries):
    assert [name for name, b in binaries if re.search(r"\bcall\b", b.ptx)] == []


def test_only_least_squares_compute_in_float64(binaries):
    users = {name for name, b in binaries if re.search(FLOAT64_ARITHMETIC, b.ptx)}
    assert users == {name for name, _ in binaries if name.startswith(("bgu_fit.", "guided."))}


@pytest.mark.parametrize("kernel", MEANT)
def test_accesses_are_as_meant(binaries, kernel):
    variants = [binary.ptx for name, binary in binaries if name == kernel]
    assert any(all(re.search(pattern, ptx) for pattern in MEANT[kernel]) for ptx in variants)


@pytest.mark.parametrize("case", [each for each in gpu_code.CASES if each.limit], ids=str)
def test_the_main_kernels_keep_to_their_instruction_limits(case):
    binary = gpu_code.binaries_of(case, only=case.main_kernel)[case.main_kernel]
    assert case.limit / 4 < gpu_code.count_instructions(binary.cubin) / case.pixels <= case.limit
