"""The tridiagonal systems, with a thread for each line. The CPU's module explains the shares.

Each step needs the one before, and there are too few lines to hide the wait for memory. So a thread
loads a whole run of pixels into registers before it steps through them.
"""

from typing import Any, NamedTuple

from kernels_cuda.device.common import ONE, ZERO
from kernels_cuda.device.intrinsics import WARP, int_registers, registers
from kernels_cuda.jit.compiling import Block, kernel, thread_position
from kernels_cuda.jit.language import Floats, Ints, Long, device, int64, step, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.operators.global_smooth.weights import Weight, add, as_weight, scaled

RUN = 16


class Planes(NamedTuple):
    """Each is (images, rows, pitch), padded to whole runs with holes that are linked to nothing."""

    values: Floats  # It alone has an axis of channels, after that of the images.
    digits: Floats  # These two are the weights, if there are any.
    powers: Ints
    forward: Floats  # The shares of the pixels before,
    backward: Floats  # and of those after.
    rows: int
    pitch: int
    weighted: bool


class Lines(NamedTuple):
    """The rows or the columns of the planes."""

    links: Floats  # From each pixel to the next.
    number: int
    length: int  # Whole runs.
    spacing: int  # From one line to the next,
    step: int  # and from one of its pixels to the next.


@device
def _line_start(planes: Planes, lines: Lines, plane: Long, line: int) -> Long:
    return int64(plane) * planes.rows * planes.pitch + int64(line) * lines.spacing


@device
def _load_run(source: Any, stride: int, run: Any) -> None:
    for i in unrolled(RUN):
        run[i] = step(source, i, stride)[0]


@kernel(WARP)
@cuda.jit
def find_shares(first: Block, planes: Planes, lines: Lines, strength: float) -> None:
    line, _, n = thread_position(first)
    if line >= lines.number:
        return
    factors, digits, powers = registers(RUN), registers(RUN), int_registers(RUN)
    origin, carried, passed = _line_start(planes, lines, n, line), ZERO, as_weight(ZERO)
    for start in range(0, lines.length, RUN):
        at = origin + int64(start) * lines.step
        _load_run(lines.links + at, lines.step, factors)
        if planes.weighted:
            _load_run(planes.digits + at, lines.step, digits)
            _load_run(planes.powers + at, lines.step, powers)
        for i in unrolled(RUN):
            link, mass = factors[i] * strength, ONE + carried
            ratio, share = link / (mass + link), carried / mass
            if planes.weighted:
                weight, share = add(Weight(digits[i], powers[i]), passed)
                planes.digits[at], planes.powers[at] = scaled(weight, ONE / (mass + link))
                passed = scaled(weight, ratio)
            planes.forward[at], planes.backward[at] = share, ratio
            carried, at = ratio * mass, at + lines.step
    if not planes.weighted:  # Then the ratios are the shares for the way back.
        return
    weight = as_weight(ZERO)
    for done in range(0, lines.length, RUN):
        run = origin + int64(lines.length - RUN - done) * lines.step
        _load_run(planes.backward + run, lines.step, factors)
        _load_run(planes.digits + run, lines.step, digits)
        _load_run(planes.powers + run, lines.step, powers)
        for back in unrolled(RUN):
            i = RUN - 1 - back
            at = run + int64(i) * lines.step
            weight, share = add(Weight(digits[i], powers[i]), scaled(weight, factors[i]))
            planes.digits[at], planes.powers[at] = weight
            planes.backward[at] = share


@kernel(WARP)
@cuda.jit
def mix(first: Block, planes: Planes, lines: Lines, channels: int) -> None:
    """One channel of one line, there and back."""
    line, channel, n = thread_position(first)
    if line < lines.number:
        values = planes.values + _line_start(planes, lines, int64(n) * channels + channel, line)
        origin, end = _line_start(planes, lines, n, line), int64(lines.length - 1) * lines.step
        _sweep(values, planes.forward + origin, lines.length, lines.step)
        _sweep(values + end, planes.backward + origin + end, lines.length, -lines.step)


@device
def _sweep(values: Floats, shares: Floats, length: int, stride: int) -> None:
    own, share, mean = registers(RUN), registers(RUN), values[0]
    for start in range(0, length, RUN):
        _load_run(step(values, start, stride), stride, own)
        _load_run(step(shares, start, stride), stride, share)
        for i in unrolled(RUN):
            mean = (mean if share[i] < ZERO else own[i]) + (mean - own[i]) * share[i]
            step(values, start + i, stride)[0] = mean
