"""From the totals of the moments to a row of fits, for a grey guide and for a colour one."""

from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.guided.layout import Job
from kernels_cpu.operators.guided.sums import GROUP, window_means
from kernels_cpu.rows.common import Triple
from kernels_cpu.rows.solve import Factors, factorise, inverse_pivot, substitute
from kernels_cpu.runtime.records import address_of
from kernels_cpu.simd import Doubles, Floats, Vector, convert, prefetch, store

_GREY, _RGB = 1, 3  # How many colours the guide has.


@routine
def fit_to_grey(job: Job, moments: Doubles, fits: Floats) -> None:
    for channel in range(job.image.channels):
        variable, fit = job.first_channel + channel, fits + channel * (1 + _GREY) * job.pitch
        for i in range(0, job.length, GROUP):
            here = moments + i
            guide, image = _mean(job, here, 0, _GREY), _mean(job, here, variable, _GREY)
            variance = _product(job, here, 0, 0, _GREY) - guide * guide
            covariance = _product(job, here, variable, 0, _GREY) - image * guide
            slope = covariance * inverse_pivot(variance, job.epsilon)
            _keep(job, fit + i, image - slope * guide)
            _keep(job, fit + job.pitch + i, slope)


@routine
def fit_to_rgb(job: Job, moments: Doubles, fits: Floats) -> None:
    for i in range(0, job.length, GROUP):
        here = moments + i
        means = _mean(job, here, 0, _RGB), _mean(job, here, 1, _RGB), _mean(job, here, 2, _RGB)
        red, green = _covariances(job, here, 0, means), _covariances(job, here, 1, means)
        blue = _covariances(job, here, 2, means)
        factors = factorise((red[0], green[1], blue[2]), (green[0], blue[0], blue[1]), job.epsilon)
        # Outside the loop, the first channel's work fills the waits for the factors' divisions.
        _fit_channel(job, here, 0, means, factors, fits + i)
        for channel in range(1, job.image.channels):
            _fit_channel(job, here, channel, means, factors, fits + i)


@inline
def _fit_channel(
    job: Job, moments: Doubles, channel: int, means: Triple, factors: Factors, fits: Floats
) -> None:
    variable, fit = job.first_channel + channel, fits + channel * (1 + _RGB) * job.pitch
    offset = _mean(job, moments, variable, _RGB)
    slopes = substitute(factors, _covariances(job, moments, variable, means))
    for colour in range(_RGB):
        _keep(job, fit + (1 + colour) * job.pitch, slopes[colour])
        offset -= slopes[colour] * means[colour]
    _keep(job, fit, offset)


@inline
def _keep(job: Job, place: Floats, coefficients: Vector) -> None:
    """Meanwhile fetch the ring's next row, which is its oldest and is about to leave the totals."""
    store(place, convert(coefficients, float32))
    prefetch(address_of(place + job.fit_row))


@inline
def _mean(job: Job, moments: Doubles, variable: int, colours: int) -> Vector:
    return window_means(moments + variable * (1 + colours) * job.pitch, job.size)


@inline
def _product(job: Job, moments: Doubles, variable: int, colour: int, colours: int) -> Vector:
    """The mean of a variable times a colour. That of two colours is kept under the later one."""
    line = max(variable, colour) * (1 + colours) + 1 + min(variable, colour)
    return window_means(moments + line * job.pitch, job.size)


@inline
def _covariances(job: Job, moments: Doubles, variable: int, means: Triple) -> Triple:
    """Of a variable and each of the guide's three colours."""
    mean = _mean(job, moments, variable, _RGB)
    return (
        _product(job, moments, variable, 0, _RGB) - mean * means[0],
        _product(job, moments, variable, 1, _RGB) - mean * means[1],
        _product(job, moments, variable, 2, _RGB) - mean * means[2],
    )
