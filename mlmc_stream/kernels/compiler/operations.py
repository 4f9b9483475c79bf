"""The operations on numbers that a graph may hold. A truth value is 1.0 or 0.0."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Operation(NamedTuple):
    """What NumPy computes for it, and its expression in the names of `primitives`."""

    evaluate: Callable[..., Any]
    template: str


def _truth(test: np.ufunc) -> Callable[..., Any]:
    return lambda *args: 1.0 * test(*args)


_erfc = np.vectorize(math.erfc, otypes=[float])

OPERATIONS = {
    "add": Operation(np.add, "{} + {}"),
    "subtract": Operation(np.subtract, "{} - {}"),
    "multiply": Operation(np.multiply, "{} * {}"),
    "divide": Operation(np.divide, "{} / {}"),
    "negative": Operation(np.negative, "-{}"),
    "absolute": Operation(np.abs, "abs({})"),
    "power": Operation(np.power, "power({}, {})"),
    "sqrt": Operation(np.sqrt, "math.sqrt({})"),
    "exp": Operation(np.exp, "exp({})"),
    "expm1": Operation(np.expm1, "expm1({})"),
    "log": Operation(np.log, "log({})"),
    "log1p": Operation(np.log1p, "log1p({})"),
    "tanh": Operation(np.tanh, "tanh({})"),
    "sin": Operation(np.sin, "sin_cos_of_turns({} * TURNS)[0]"),
    "cos": Operation(np.cos, "sin_cos_of_turns({} * TURNS)[1]"),
    "arctan": Operation(np.arctan, "math.atan({})"),
    "arcsin": Operation(np.arcsin, "math.asin({})"),
    "arcsinh": Operation(np.arcsinh, "math.asinh({})"),
    "ndtr": Operation(lambda x: _erfc(-x / math.sqrt(2)) / 2, "ndtr({})"),
    "maximum": Operation(np.maximum, "maximum({}, {})"),
    "minimum": Operation(np.minimum, "minimum({}, {})"),
    "where": Operation(lambda test, a, b: np.where(test != 0, a, b), "where({}, {}, {})"),
    # The user's jumps, which may be smoothed or refused.
    "greater": Operation(_truth(np.greater), "greater({}, {})"),
    "greater_equal": Operation(_truth(np.greater_equal), "greater_equal({}, {})"),
    "floor": Operation(np.floor, "np.floor({})"),
    "rint": Operation(np.rint, "np.rint({})"),
    # The library's own, which are harmless where it uses them.
    "exceeds": Operation(_truth(np.greater), "greater({}, {})"),
    "taint": Operation(lambda x: 0 * x, "0.0 * {}"),
    "whole": Operation(np.floor, "np.floor({})"),
    "isfinite": Operation(_truth(np.isfinite), "greater(math.inf, abs({}))"),
    # A safe position: rounded down into 0 .. last, and 0 for NaN.
    "position": Operation(
        lambda x, last: np.floor(np.fmin(np.fmax(x, 0), last)),
        "np.floor(where(greater({0}, 0.0), minimum({0}, {1}), 0.0))",
    ),
    # A product that is zero if its first factor is, even when the second is NaN or infinite.
    "gate": Operation(lambda a, b: np.where(a != 0, a * b, 0.0), "where({0}, {0} * {1}, 0.0)"),
}
