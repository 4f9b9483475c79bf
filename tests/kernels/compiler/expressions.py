"""Random functions of a number s and a vector x, which run on NumPy's values and on traced ones."""

import numpy as np
from scipy import special

SIZE = 11
MATRIX = np.cos(np.arange(SIZE * SIZE)).reshape(SIZE, SIZE) / 3
KNOTS = np.linspace(-2, 2, SIZE)

# Each keeps moderate values moderate, and works on numbers and vectors alike.
UNARY = [
    np.sin,
    np.cos,
    np.tanh,
    np.abs,
    np.arctan,
    np.arcsinh,
    np.negative,
    special.ndtr,
    special.erf,
    special.expit,
    lambda a: np.exp(-(a**2)),
    lambda a: np.expm1(np.sin(a)),
    lambda a: np.log1p(a * a),
    lambda a: np.log10(2 + np.cos(a)),
    lambda a: np.sqrt(1 + np.square(a)),
    lambda a: (1.5 + np.sin(a)) ** -2.5,
    lambda a: np.arccos(np.tanh(a) / 2) + np.tan(np.cos(a)),
    lambda a: np.clip(a, -0.7, 0.9),
    lambda a: np.where(a > 0.1, np.sqrt(a + 0.9), 1),
    lambda a: np.where(a > -1, a + 1, 0) + np.where(a < 1, np.log(2 - a), 0),
    lambda a: np.interp(a, KNOTS, np.cos(3 * KNOTS)),
]
BINARY = [
    np.add,
    np.subtract,
    np.logaddexp,
    lambda a, b: np.maximum(a, b + 0.01),
    lambda a, b: np.minimum(a, b + 0.02),
    lambda a, b: a * np.tanh(b),
    lambda a, b: a / (2 + np.sin(b)),
    lambda a, b: (2 + np.cos(a)) ** np.sin(b),
]
TO_NUMBER = [
    lambda v, a: np.sum(v) / 4,
    lambda v, a: v[2:7].mean() * a,
    lambda v, a: v @ np.cos(v * a) / 4,
    lambda v, a: np.dot(v[::-2], v[:6]) / 4,
    lambda v, a: v[-3] + np.max(v[:3] + KNOTS[:3]),
    lambda v, a: np.interp(a, KNOTS, v),
    lambda v, a: np.interp(a, KNOTS**3 + KNOTS, v),
    lambda v, a: np.linalg.norm(v + 2 + a),
    lambda v, a: np.polyval(v[:3], np.sin(a)),
]
TO_VECTOR = [
    lambda v, a: MATRIX @ v,
    lambda v, a: np.tanh(v @ (MATRIX * a)),
    lambda v, a: np.sin(np.outer(v, v[1:] + a)).mean(axis=1),
    lambda v, a: np.cumsum(v) / 3,
    lambda v, a: np.concatenate([np.diff(v), [a]]),
    lambda v, a: v[[3, 3, 1, 0, 9, 10, -1, 5, 4, 2, 7]],
    lambda v, a: np.append(v[:10].reshape(2, 5).T, a),
]


def expression(seed, operations):
    """The function (s, x) -> a number that this seed picks."""

    def function(s, x):
        rng = np.random.default_rng(seed)

        def pick(items):
            return items[rng.integers(len(items))]

        numbers, vectors = [s, x[0], x[1] * s], [x, x * s]
        with np.errstate(invalid="ignore"):
            for _ in range(operations):
                pool = pick([numbers, numbers, vectors])
                match rng.integers(3):
                    case 0:
                        pool.append(pick(UNARY)(pick(pool[-3:])))
                    case 1:
                        pool.append(pick(BINARY)(pool[-1], pick(numbers + pool)))
                    case _:
                        table = TO_NUMBER if pool is numbers else TO_VECTOR
                        pool.append(pick(table)(vectors[-1], pick(numbers[-2:])))
        return sum(numbers[-3:]) + np.mean(vectors[-1])

    return function


def differences(function, x, step=1e-6):
    """Central differences of a function of x, with the variables on the last axis."""
    slopes = [
        (function(x + move) - function(x - move)) / (2 * step) for move in step * np.eye(len(x))
    ]
    return np.stack(slopes, axis=-1)
