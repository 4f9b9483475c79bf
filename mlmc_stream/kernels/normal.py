"""The standard normal distribution and its inverse, without branches, so that loops vectorise.

Each is a smooth remainder, interpolated at Chebyshev points from the standard library's version.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.polynomial import chebyshev

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.elementary import exp, log_of_ordinary, polynomial, split
from mlmc_stream.kernels.jit import borrowing, inline

Fit = tuple[float, float, tuple[float, ...], tuple[float, ...]]

# Beyond this the tail is below the smallest ordinary float.
_FARTHEST = 37.5
_SHIFT = 2.0
# Out to this −log(1 − centred²), which holds all but 0.1% of points, the quantile needs no root.
_CENTRAL = 6.25


def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> Fit:
    """The map of [low, high] onto [−1, 1], and the even and odd coefficients there."""
    centre, radius = (low + high) / 2, (high - low) / 2
    series = chebyshev.chebinterpolate(
        np.vectorize(lambda u: function(centre + radius * u)), degree
    )
    powers = chebyshev.cheb2poly(series).tolist()
    return 1 / radius, -centre / radius, tuple(powers[::2][::-1]), tuple(powers[1::2][::-1])


def _tail_remainder(ratio: float) -> float:
    distance = 3 / ratio - 3
    return math.log(math.erfc(distance / math.sqrt(2)) / 2 / ratio) + distance**2 / 2


def _quantile_remainder(depth: float) -> float:
    product = math.exp(_SHIFT - depth**2)
    centred = math.sqrt(1 - product)
    return -NormalDist().inv_cdf(product / (2 + 2 * centred)) / centred


_TAIL = _fit(_tail_remainder, 3 / (3 + _FARTHEST), 1.0, 23)
_QUANTILE = _fit(_quantile_remainder, math.sqrt(_SHIFT), math.sqrt(_SHIFT + 31 * math.log(2)), 19)
_CENTRE = _fit(lambda depth: _quantile_remainder(math.sqrt(_SHIFT + depth)), 0.0, _CENTRAL, 13)
# Good to 1e-9, and with no division to wait for.
_LOG = _fit(math.log, math.sqrt(0.5), math.sqrt(2), 11)
_LN2 = math.log(2)


@inline
def _evaluate(x: float, fit: Fit) -> float:
    # Two short chains of multiplications run side by side, where one long one would wait.
    scaled = x * fit[0] + fit[1]
    square = scaled * scaled
    return polynomial(square, fit[2]) + scaled * polynomial(square, fit[3])


@inline
def ndtr(x: float) -> float:
    """The probability below x, with a relative error under 1e-12."""
    ratio = 3.0 / (3.0 + abs(x))
    tail = ratio * exp(_evaluate(ratio, _TAIL) - 0.5 * x * x)
    return tail if x < 0.0 else 1.0 - tail


@inline
def quantile(centred: float) -> float:
    """The point with probability (1 + centred)/2 below it, to 1e-7, for |centred| ≤ 1 − 2⁻³²."""
    return centred * _evaluate(_depth(centred), _QUANTILE)


@inline
def _depth(centred: float) -> float:
    return math.sqrt(_SHIFT - log_of_ordinary((1.0 - centred) * (1.0 + centred)))


@borrowing
def to_far_quantiles(points: Floats, depths: Floats) -> None:
    """As `to_quantiles`, and quicker where many points lie far out."""
    for i in range(points.size):
        depths[i] = _depth(points[i])
    for i in range(points.size):
        points[i] *= _evaluate(depths[i], _QUANTILE)


@borrowing
def to_quantiles(points: Floats, depths: Floats) -> None:
    """Apply `quantile` in place, with `depths` as scratch. Short loops overlap their turns."""
    outer = 0
    for i in range(points.size):
        exponent, mantissa = split((1.0 - points[i]) * (1.0 + points[i]))
        depths[i] = -_LN2 * exponent - _evaluate(mantissa, _LOG)
    for i in range(points.size):
        is_outer = depths[i] > _CENTRAL
        points[i] *= 1.0 if is_outer else _evaluate(depths[i], _CENTRE)
        outer += is_outer
    for i in range(points.size if outer else 0):
        if depths[i] > _CENTRAL:
            points[i] = quantile(points[i])
            outer -= 1
            if not outer:
                break
