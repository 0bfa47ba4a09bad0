"""The guided filter, in two passes for each channel: one finds the fits, and one applies them.

Both passes take means over windows, in float64 as on the CPU: first of the guide's and the image's
moments, and then of the fits. A block walks down a band of rows, with a thread for each column.

A thread's window is its left neighbour's, plus a column that enters and less one that leaves. The
thread keeps that *step* up to date in registers, along with its *share* of the window that lies
just left of the block. A window's sum is then all the shares and the steps up to its own, which is
one cumulative sum in shared memory.
"""

from typing import NamedTuple

import numpy as np

from kernels_cuda.device.arrays import DeviceArray
from kernels_cuda.device.borders import REFLECT, extend
from kernels_cuda.device.intrinsics import WARP, as_doubles, divide, double_registers, shared_floats
from kernels_cuda.device.pixels import Image, check, from_unit, load_colour, locate, select, store
from kernels_cuda.device.samples import describe_any, read, read_checked
from kernels_cuda.device.solve import factorise_three, solve_three
from kernels_cuda.jit.compiling import Block, fixed, kernel, thread_index, thread_position, tiles
from kernels_cuda.jit.language import Doubles, Floats, Vector, device, float32, int64, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime import plans
from kernels_cuda.runtime.views import View
from refimpl.backend import Call, colours_of
from refimpl.guided import Guided

_THREADS = 128
_FEWEST_ROWS = 16  # Of a band. It is at least as tall as the window, which it has to fill first.
_MOST_TERMS, _MOST_MOMENTS = 4, 13
# Shared memory has a line of shares and steps for each sum, in runs of a warp. One spare element
# after each run puts the runs' starts into different banks.
_RUNS, _RUN_PITCH = 2 * _THREADS // WARP, WARP + 1


class _Job(NamedTuple):
    guide: Image
    picture: Image  # The image in the first pass, and the result in the second.
    channel: int
    fits: Floats  # (images, colours + 1, height, width): an offset, and a slope for each colour.
    is_fitting: bool
    sums: int  # How many this pass has: the moments, or the terms of a fit.
    radius: int
    rows: int  # Of a band.
    epsilon: np.float64
    inverse_area: np.float64


def run(settings: Guided, call: Call[DeviceArray]) -> int:
    return plans.run(plan_guided, settings, call)


def plan_guided(plan: plans.Plan, settings: Guided, call: Call[View]) -> None:
    (images, height, width, channels), guide = call.image.array.shape, call.companion or call.image
    colours, size = colours_of(guide.array.shape[3]), 2 * settings.radius + 1
    rows, moments = max(size, _FEWEST_ROWS), _moment.py_func(colours, colours) + 1
    passes = (call.image, True, moments), (call.out, False, colours + 1)
    fix = "pass a Dask array to work in tiles"
    for part in plan.batches(images, 4 * (colours + 1) * height * width, "the fits", fix):
        fits = plan.scratch((part.stop - part.start, colours + 1, height, width))
        for channel in range(channels):
            for picture, is_fitting, sums in passes:
                job = _Job(
                    guide=describe_any(select(guide, part))._replace(colours=fixed(colours)),
                    picture=describe_any(select(picture, part)),
                    channel=channel,
                    fits=fits,
                    is_fitting=fixed(is_fitting),
                    sums=fixed(sums),
                    radius=settings.radius,
                    rows=rows,
                    epsilon=np.float64(settings.epsilon),
                    inverse_area=np.float64(1 / size**2),
                )
                items = width, tiles(height, rows), fits.shape[0]
                plan.cover(_filter_band, items, job, shared_bytes=8 * sums * _RUNS * _RUN_PITCH)


@device
def _moment(variable: int, term: int) -> int:
    """Where a variable times a term is among the sums.

    The variables are the guide's colours and then the image. The terms are 1 and then the colours,
    of which a colour takes only those up to itself.
    """
    return variable * (variable + 3) // 2 + term


@device
def _fit_at(job: _Job, n: int, y: int, x: int, term: int) -> Floats:
    plane = int64(n) * (job.guide.colours + 1) + term
    return job.fits + ((plane * job.guide.height + y) * job.guide.width + x)


@device
def _add_pixel(job: _Job, n: int, y: int, x: int, sign: float, sums: Doubles) -> None:
    """Add a pixel of the mirrored image to the sums, or take it away."""
    y, x = extend(y, job.guide.height, REFLECT), extend(x, job.guide.width, REFLECT)
    if not job.is_fitting:
        for term in unrolled(job.sums):
            sums[term] += sign * _fit_at(job, n, y, x, term)[0]
        return
    colours, variables = job.guide.colours, double_registers(_MOST_TERMS)
    variables[0], variables[1], variables[2] = load_colour(job.guide, locate(job.guide, n, y, x))
    variables[colours] = read(job.picture, locate(job.picture, n, y, x), job.channel)
    for variable in unrolled(colours + 1):
        value = sign * variables[variable]
        sums[_moment(variable, 0)] += value
        for colour in unrolled(colours):
            if colour <= variable:
                sums[_moment(variable, 1 + colour)] += value * variables[colour]


@device
def _add_row(
    job: _Job, n: int, y: int, x: int, sign: float, shares: Doubles, steps: Doubles
) -> None:
    """Add a row to a thread's share and to its step, or take it away."""
    before = x - thread_index()[0] - 1  # The column just left of the block.
    for column in range(x - 1 - job.radius, before + job.radius + 1, _THREADS):
        _add_pixel(job, n, y, column, sign, shares)
    _add_pixel(job, n, y, x + job.radius, sign, steps)
    _add_pixel(job, n, y, x - job.radius - 1, -sign, steps)


@device
def _window_means(job: _Job, shares: Doubles, steps: Doubles, means: Doubles) -> None:
    """Each thread of the block must call this. One of them takes the cumulative sum of each run."""
    thread, runs = thread_index()[0], as_doubles(shared_floats())
    share_run, lane = divide(thread, WARP)
    step_run = share_run + _THREADS // WARP
    for i in unrolled(job.sums):
        runs[(i * _RUNS + share_run) * _RUN_PITCH + lane] = shares[i]
        runs[(i * _RUNS + step_run) * _RUN_PITCH + lane] = steps[i]
    cuda.syncthreads()
    if thread < job.sums * _RUNS:
        total, run = 0.0, runs + thread * _RUN_PITCH
        for place in unrolled(WARP):
            total += run[place]
            run[place] = total
    cuda.syncthreads()
    for i in unrolled(job.sums):
        line = runs + i * _RUNS * _RUN_PITCH
        total = line[step_run * _RUN_PITCH + lane]
        for earlier in range(step_run):
            total += line[earlier * _RUN_PITCH + WARP - 1]
        means[i] = total * job.inverse_area
    cuda.syncthreads()


@device
def _covariance(means: Doubles, variable: int, colour: int) -> float:
    product = means[_moment(max(variable, colour), 1 + min(variable, colour))]
    return product - means[_moment(variable, 0)] * means[_moment(colour, 0)]


@device
def _covariances(means: Doubles, variable: int) -> Vector:
    """Of a variable and each of three colours."""
    red, green = _covariance(means, variable, 0), _covariance(means, variable, 1)
    return red, green, _covariance(means, variable, 2)


@device
def _fit(job: _Job, n: int, y: int, x: int, means: Doubles) -> None:
    colours, pixel = job.guide.colours, locate(job.guide, n, y, x)
    check(job.guide, pixel, load_colour(job.guide, pixel))
    read_checked(job.picture, locate(job.picture, n, y, x), job.channel)
    if colours == 1:
        slopes = _covariance(means, 1, 0) / (_covariance(means, 0, 0) + job.epsilon), 0.0, 0.0
    else:
        red, green, blue = _covariances(means, 0), _covariances(means, 1), _covariances(means, 2)
        slopes = solve_three(factorise_three(red, green, blue, job.epsilon), _covariances(means, 3))
    offset = means[_moment(colours, 0)]
    for colour in unrolled(colours):
        _fit_at(job, n, y, x, 1 + colour)[0] = float32(slopes[colour])
        offset -= slopes[colour] * means[_moment(colour, 0)]
    _fit_at(job, n, y, x, 0)[0] = float32(offset)


@device
def _apply(job: _Job, n: int, y: int, x: int, means: Doubles) -> None:
    guide, total, out = load_colour(job.guide, locate(job.guide, n, y, x)), means[0], job.picture
    for colour in unrolled(job.guide.colours):
        total += means[1 + colour] * guide[colour]
    store(out, locate(out, n, y, x), job.channel, from_unit(out, float32(total), False))


@kernel(_THREADS)
@cuda.jit
def _filter_band(first: Block, job: _Job) -> None:
    x, band, n = thread_position(first)
    shares, steps = double_registers(_MOST_MOMENTS), double_registers(_MOST_MOMENTS)
    means, top = double_registers(_MOST_MOMENTS), band * job.rows
    for i in unrolled(job.sums):
        shares[i], steps[i] = 0.0, 0.0
    for y in range(top - 2 * job.radius, min(top + job.rows, job.guide.height)):
        _add_row(job, n, y + job.radius, x, 1.0, shares, steps)
        if y >= top:
            _window_means(job, shares, steps, means)
            if x < job.guide.width:
                if job.is_fitting:
                    _fit(job, n, y, x, means)
                else:
                    _apply(job, n, y, x, means)
            _add_row(job, n, y - job.radius, x, -1.0, shares, steps)
