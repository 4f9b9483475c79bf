"""Elementary functions of a float64, without calls or branches, so that loops over them vectorise.

They are good to about one unit in the last place, and treat special values as NumPy does.
"""

from collections.abc import Callable
from math import copysign, factorial, inf, nan, pi, sqrt
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from mlmc_stream.kernels.jit import inline

# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2_HIGH = 6.93147180369123816490e-01
_LN2_LOW = 1.90821492927058770002e-10
_LOG2_E = 1.4426950408889634
# Adding this rounds a small number to an integer, which then sits in the lowest bits of the sum.
# AVX2 has no instruction that converts between 64-bit integers and floats.
_ROUNDER = 1.5 * 2.0**52
_BIAS = 1023.0
_SMALLEST_NORMAL = 2.0**-1022

MANTISSA_BITS = np.uint64(52)
BITS_OF_ONE = np.float64(1.0).view(np.uint64)
_BITS_OF_ROUNDER = np.float64(_ROUNDER).view(np.uint64)
_BITS_OF_ROOT_HALF = np.float64(sqrt(0.5)).view(np.uint64)
_MANTISSA = np.uint64(2**52 - 1)
_SIGN = np.uint64(2**63)

# Taylor coefficients after the leading terms, highest power first.
_EXP = tuple(1 / factorial(n) for n in range(13, 1, -1))
_ARTANH = tuple(2 / n for n in range(19, 1, -2))
_SINE = tuple((-1) ** (n // 2) / factorial(n) for n in range(15, 1, -2))
_COSINE = tuple((-1) ** (n // 2) / factorial(n) for n in range(16, 0, -2))


# numba's annotations keep the typing context as an argument, though callers pass none.
as_intrinsic: Callable[[Any], Any] = intrinsic


def _bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@as_intrinsic
def to_bits(typing_context: Any, value: Any) -> Any:
    """The bits of a float64, as a uint64. For compiled code only."""
    return types.uint64(types.float64), _bitcast


@as_intrinsic
def from_bits(typing_context: Any, bits: Any) -> Any:
    """The float64 that has these bits. For compiled code only."""
    return types.float64(types.uint64), _bitcast


@inline
def polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@inline
def _nearest_integer(x: float) -> float:
    return (x + _ROUNDER) - _ROUNDER


@inline
def _power_of_two(exponent: float) -> float:
    result: float = from_bits(to_bits(exponent + (_ROUNDER + _BIAS)) << MANTISSA_BITS)
    return result


@inline
def exp(x: float) -> float:
    """e to the power x."""
    # Beyond these the result is 0 or infinite anyway. A NaN fails both tests and passes through.
    x = -746.0 if x < -746.0 else x
    x = 710.0 if x > 710.0 else x
    exponent = _nearest_integer(x * _LOG2_E)
    rest = (x - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    mantissa = 1.0 + (rest + rest * rest * polynomial(rest, _EXP))
    # Two factors, since 2**exponent alone may not fit when the result is huge or subnormal.
    half = _nearest_integer(0.5 * exponent)
    return mantissa * _power_of_two(half) * _power_of_two(exponent - half)


@inline
def split(x: float) -> tuple[float, float]:
    """An ordinary x as 2**exponent·mantissa, with the mantissa between √½ and √2."""
    bits = to_bits(x) + (BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    biased: float = from_bits((bits >> MANTISSA_BITS) | _BITS_OF_ROUNDER)
    return biased - (_ROUNDER + _BIAS), from_bits((bits & _MANTISSA) + _BITS_OF_ROOT_HALF)


@inline
def log_of_ordinary(x: float, exponent_offset: float = -0.0) -> float:
    """log(x·2**exponent_offset), for an x known to be positive, finite and not subnormal."""
    exponent, mantissa = split(x)
    # Adding −0, unlike 0, changes no number, so the default costs nothing.
    exponent, excess = exponent + exponent_offset, mantissa - 1.0
    # log(1 + excess) = 2·artanh(ratio), arranged so that the largest term is exact.
    ratio = excess / (2.0 + excess)
    square = ratio * ratio
    shortfall = ratio * (excess - square * polynomial(square, _ARTANH))
    return exponent * _LN2_HIGH + (excess - (shortfall - exponent * _LN2_LOW))


@inline
def log(x: float) -> float:
    """The natural logarithm: −∞ at zero and NaN below."""
    is_subnormal = x < _SMALLEST_NORMAL
    result = log_of_ordinary(x * (2.0**54 if is_subnormal else 1.0), -54.0 if is_subnormal else 0.0)
    result = result if x < inf else x
    result = -inf if x == 0.0 else result
    return nan if x < 0.0 else result


@inline
def expm1(x: float) -> float:
    """exp(x) − 1, without the cancellation near zero."""
    series, direct = x + x * x * polynomial(x, _EXP), exp(x) - 1.0
    return series if abs(x) < 0.35 else direct


@inline
def log1p(x: float) -> float:
    """log(1 + x). The second term gives back what rounding took from the sum."""
    total = 1.0 + x
    lost = (x - (total - 1.0)) / total
    return log(total) + (lost if abs(lost) < 1.0 else 0.0)


@inline
def tanh(x: float) -> float:
    """The hyperbolic tangent."""
    excess = expm1(-2.0 * abs(x))
    return copysign(excess / (excess + 2.0), x)


@inline
def power(base: float, exponent: float) -> float:
    """base**exponent. The relative error is about the rounding error of exponent·log(base)."""
    magnitude = exp(exponent * log(abs(base)))
    signed = magnitude if np.floor(0.5 * exponent) == 0.5 * exponent else -magnitude
    signed = signed if np.floor(exponent) == exponent else nan
    result = signed if base < 0.0 else magnitude
    return 1.0 if (exponent == 0.0) | (base == 1.0) else result


@inline
def sin_cos_of_turns(turns: float) -> tuple[float, float]:
    """The sine and cosine of 2π·turns, for |turns| below 2**49; NaN for NaN and infinities."""
    rounded = 4.0 * turns + _ROUNDER
    angle = (4.0 * turns - (rounded - _ROUNDER)) * (pi / 2)
    square = angle * angle
    sine = angle + angle * square * polynomial(square, _SINE)
    cosine = 1.0 + square * polynomial(square, _COSINE)
    # The lowest two bits count quarter turns. An odd one swaps the pair; a half negates both.
    quarters = to_bits(rounded)
    is_odd = (quarters & np.uint64(1)) != np.uint64(0)
    sine, cosine = (cosine if is_odd else sine), (-sine if is_odd else cosine)
    sign = (quarters << np.uint64(62)) & _SIGN
    return from_bits(to_bits(sine) ^ sign), from_bits(to_bits(cosine) ^ sign)
