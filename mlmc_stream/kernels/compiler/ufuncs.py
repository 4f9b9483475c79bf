"""The ufuncs of NumPy and SciPy that a traced function may use, in the graph's operations."""

import math
from collections.abc import Callable
from functools import partial

from mlmc_stream.kernels.compiler.graph import ONE, Node, apply, where
from mlmc_stream.kernels.compiler.operations import OPERATIONS

_LARGEST_UNROLLED_POWER = 64
_exp, _log, _sqrt = (partial(apply, op) for op in ("exp", "log", "sqrt"))


def _power(base: Node, exponent: Node) -> Node:
    halves = 2 * exponent.value if exponent.op == "constant" else math.nan
    if not (halves.is_integer() and abs(halves) <= 2 * _LARGEST_UNROLLED_POWER):
        return apply("power", base, exponent)
    whole, has_half = divmod(int(abs(halves)), 2)
    result = ONE
    for bit in f"{whole:b}":
        result = result * result * (base if bit == "1" else 1)
    result = result * _sqrt(base) if has_half else result
    return result if halves >= 0 else 1 / result


def equal(a: Node, b: Node) -> Node:
    return apply("greater_equal", a, b) - apply("greater", a, b)


def _sign(a: Node) -> Node:
    return apply("greater", a, 0) - apply("greater", 0, a)


def _logaddexp(a: Node, b: Node) -> Node:
    return apply("maximum", a, b) + apply("log1p", _exp(-apply("absolute", a - b)))


def _expit(a: Node) -> Node:
    # The floor keeps the exponential, and so the slope, finite.
    return 1 / (1 + _exp(-apply("maximum", a, -700)))


def _unless_nan(op: str, a: Node, b: Node) -> Node:
    is_number = [apply("isfinite", apply("tanh", value)) for value in (a, b)]
    return where(is_number[0], where(is_number[1], apply(op, a, b), a), b)


COMPARISONS: dict[str, Callable[..., Node]] = {
    "greater": partial(apply, "greater"),
    "greater_equal": partial(apply, "greater_equal"),
    "less": lambda a, b: apply("greater", b, a),
    "less_equal": lambda a, b: apply("greater_equal", b, a),
    "equal": equal,
    "not_equal": lambda a, b: 1 - equal(a, b),
    "isfinite": partial(apply, "isfinite"),
}
# As arithmetic, these also hold for comparisons that have been smoothed.
LOGIC: dict[str, Callable[..., Node]] = {
    "logical_and": lambda a, b: a * b,
    "logical_or": lambda a, b: a + b - a * b,
    "logical_xor": lambda a, b: a + b - 2 * a * b,
    "logical_not": lambda a: 1 - a,
}
BITWISE = {f"bitwise_{op}": f"logical_{op}" for op in ("and", "or", "xor")} | {
    "invert": "logical_not"
}
ARITHMETIC: dict[str, Callable[..., Node]] = {op: partial(apply, op) for op in OPERATIONS} | {
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "fabs": partial(apply, "absolute"),
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "power": _power,
    "float_power": _power,
    "cbrt": lambda a: (
        (2 * apply("exceeds", a, 0) - 1) * apply("power", apply("absolute", a), 1 / 3)
    ),
    "hypot": lambda a, b: _sqrt(a * a + b * b),
    "exp2": lambda a: _exp(a * math.log(2)),
    "log2": lambda a: _log(a) / math.log(2),
    "log10": lambda a: _log(a) / math.log(10),
    "logaddexp": _logaddexp,
    "tan": lambda a: apply("sin", a) / apply("cos", a),
    "arccos": lambda a: math.pi / 2 - apply("arcsin", a),
    "sinh": lambda a: (apply("expm1", a) - apply("expm1", -a)) * 0.5,
    "cosh": lambda a: (_exp(a) + _exp(-a)) * 0.5,
    "arccosh": lambda a: _log(a + _sqrt(a * a - 1)),
    "arctanh": lambda a: (apply("log1p", a) - apply("log1p", -a)) * 0.5,
    "erf": lambda a: 2 * apply("ndtr", a * math.sqrt(2)) - 1,
    "erfc": lambda a: 2 * apply("ndtr", a * -math.sqrt(2)),
    "expit": _expit,
    "logit": lambda a: _log(a / (1 - a)),
    "fmax": partial(_unless_nan, "maximum"),
    "fmin": partial(_unless_nan, "minimum"),
    "sign": _sign,
    "heaviside": lambda a, at_zero: apply("greater", a, 0) + at_zero * equal(a, 0 * a),
    "ceil": lambda a: -apply("floor", -a),
    "trunc": lambda a: where(apply("exceeds", a, 0), apply("floor", a), -apply("floor", -a)),
    "floor_divide": lambda a, b: apply("floor", a / b),
    "remainder": lambda a, b: a - b * apply("floor", a / b),
}
