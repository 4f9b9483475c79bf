"""Tracing and differentiating, checked through the interpreter, which needs no compiling."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from mlmc_stream import InputError
from mlmc_stream.kernels import elementary
from mlmc_stream.kernels.compiler import graph
from mlmc_stream.kernels.compiler.arrays import stored
from mlmc_stream.kernels.compiler.derivatives import adjoint, derivative
from mlmc_stream.kernels.compiler.interpret import interpret
from mlmc_stream.kernels.compiler.jumps import find_jumps
from mlmc_stream.kernels.compiler.program import state, variables
from mlmc_stream.kernels.compiler.traced import traced
from mlmc_stream.kernels.compiler.tracing import trace
from mlmc_stream.kernels.compiler.ufuncs import ARITHMETIC, COMPARISONS
from tests.kernels.compiler.expressions import SIZE, differences, expression

S, X = state(0), variables(SIZE)
POINT = np.sin(np.arange(1.0, SIZE + 1))


def nodes_of(function):
    return trace("f", function, [traced(stored(S, ())), traced(stored(X, (SIZE,)))], {}).nodes


def evaluate(nodes, s, x=POINT):
    return np.ravel(interpret(nodes, {S: s, X: x}, 1))


def gradient_nodes(output):
    terms = adjoint([(output, graph.ONE)], {S, X})
    tables = {buffer: graph.table(buffer.size, terms.get(buffer, ())) for buffer in (S, X)}
    return [graph.load(tables[buffer], i) for buffer in (S, X) for i in range(buffer.size)]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 14))
def test_random_expressions_match_numpy_and_differences(seed, operations):
    function, point = (
        expression(seed, operations),
        np.random.default_rng(seed).normal(size=SIZE + 1),
    )
    (output,) = nodes_of(function)
    value, forward, *reverse = evaluate(
        [output, *derivative([output], S), *gradient_nodes(output)], point[0], point[1:]
    )
    assert value == pytest.approx(function(point[0], point[1:]), rel=1e-11, abs=1e-11)
    expected = differences(lambda point: function(point[0], point[1:]), point)
    np.testing.assert_allclose([forward, *reverse], [expected[0], *expected], rtol=1e-5, atol=1e-6)


UFUNCS = [
    ufunc
    for name in [*ARITHMETIC, *COMPARISONS]
    if isinstance(ufunc := getattr(np, name, getattr(special, name, None)), np.ufunc)
]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc(ufunc):
    def function(s, x):
        return ufunc(*(3 * x, s)[: ufunc.nin])

    with np.errstate(invalid="ignore"):
        expected = function(0.7, POINT)
    np.testing.assert_allclose(evaluate(nodes_of(function), 0.7), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda s, x: x[np.floor(4 * s).astype(int)] + x[round(-3 * s)] + x[math.floor(s)],
        lambda s, x: x[:10].reshape(5, 2)[np.searchsorted([0.1, 0.5, 0.9], s), 1:],
        lambda s, x: np.take(x, np.ceil(s).astype(int)),
        lambda s, x: np.exp(np.array([s, x[0]])) @ np.diag(x[:2]) + np.sum((s, s)),
        lambda s, x: np.select([(x > 0.5) & ~(x > 0.9), (x < 0) | (x == s)], [x, s], 2),
        lambda s, x: np.stack([x, s * x])[None, ..., 3:5].sum(axis=-1),
        lambda s, x: np.prod(x) + x.min() + np.any(x > s) + np.all(x > s) + len(x),
        lambda s, x: np.hstack([s, np.ones_like(x), x.clip(min=s)]),
        lambda s, x: np.hstack([x[:6].reshape(2, 3), s * x[6:10].reshape(2, 2)]) @ x[:5],
        lambda s, x: np.round(s * x, 2) + x.round(decimals=1) + np.round(90 * s, -1),
        lambda s, x: s * np.size(x[:6].reshape(2, 3), 1) + np.size(x[:6].reshape(2, 3), axis=0),
        lambda s, x: np.interp(x, s * np.array([-1, 0, 1, 1]), [1, 2, 5, 7]),
        lambda s, x: x[:8].reshape(2, 2, 2)[[1, 0], :, 1] + x[:8].reshape(2, 2, 2)[:, 0, [1, 0]],
    ],
)
def test_array_idioms(function):
    expected = np.ravel(function(np.float64(0.7), POINT))
    np.testing.assert_allclose(evaluate(nodes_of(function), 0.7), expected, rtol=1e-13)


@pytest.mark.parametrize("s", [11.0, -12.0, np.nan, np.inf])
def test_an_index_out_of_range_gives_nan(s):
    assert np.isnan(evaluate(nodes_of(lambda s, x: x[s]), s))


def test_sums_stay_loops():
    def size(length):
        x = traced(stored(variables(length), (length,)))
        return len(
            graph.walk(trace("f", lambda x: np.sum(np.eye(length) @ np.exp(x)), [x], {}).nodes)
        )

    assert size(200) == size(20) < 30


@pytest.mark.parametrize(
    "function",
    [
        lambda s, x: x[0] + np.where(s > 0, x[0] * np.sqrt(s), 0),
        lambda s, x: x[0] + np.where(s < 0, 0, np.log(s * x[0]) + 1 / (s + 1) * x[0]),
        lambda s, x: x[0] + np.where(s > 0, np.sum(np.log(s * x**2)), 0),
        lambda s, x: x[0] + np.maximum(s * x[0], 0) ** 0.3 + np.sqrt(np.maximum(s * x[0], 0)),
    ],
)
def test_a_branch_not_taken_leaves_no_nan(function):
    (output,) = nodes_of(function)
    slopes = evaluate([*derivative([output], S), *gradient_nodes(output)], -1.0)
    np.testing.assert_array_equal(slopes, [0, 0, 1] + [0] * (SIZE - 1))


@pytest.mark.parametrize(
    ("function", "jumps"),
    [
        (lambda s, x: np.where(s > x[0], s - x[0], 0), 0),
        (lambda s, x: np.where(s - x[0] > 0, 2 * s, 2 * x[0]), 0),
        (lambda s, x: (s >= 3) * np.log(s / 3) * np.cos(x[0]), 0),
        (lambda s, x: (s > 1) * s + (s <= 1) * s**2, 0),
        (lambda s, x: np.where(s > 0, np.sqrt(s), np.exp(s) - 1), 0),
        (lambda s, x: np.where(abs(s) < 0.3, s**2 / 2, 0.3 * (abs(s) - 0.3 / 2)), 0),
        (lambda s, x: np.sum(np.where(x > 0, 2, 3) * x) + np.sign(s) * s**2, 0),
        (lambda s, x: s > x[0], 1),
        (lambda s, x: np.where(s > x[0], s - x[1], 0), 1),
        (lambda s, x: np.where(s > 1, s - 1.000001, 0), 1),
        (lambda s, x: np.where(abs(s) > 1, s - 1, 0), 1),
        (lambda s, x: np.where(s * x[0] > 0, s, 0), 1),
        (lambda s, x: (s > 1) * np.maximum(x[0] - 1e9, 0), 1),
        (lambda s, x: (s > 1) * s + (s < 1) * s, 1),
        (lambda s, x: np.sum(x > s) + ((s > 0) & (s < 1)), 3),
    ],
)
def test_jumps_are_told_from_kinks(function, jumps):
    assert len(find_jumps("f", nodes_of(function), {S, X})) == jumps


def branches(s, x):
    if s > 0:
        return s
    return x


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (branches, r"line \d+ \(`if s > 0:`\): .*np.where"),
        (lambda s, x: max(s, 0), "np.maximum"),
        (lambda s, x: math.exp(s), "np.exp for math.exp"),
        (lambda s, x: x[int(s)], r"x\[np.floor"),
        (lambda s, x: POINT[np.floor(s)], "put the array in data"),
        (lambda s, x: stats.norm.cdf(s), "scipy.special.ndtr"),
        (lambda s, x: special.gamma(s), "gamma cannot be compiled"),
        (lambda s, x: np.sort(x), "np.sort cannot be compiled"),
        (lambda s, x: np.sum(x, keepdims=True), "with these arguments"),
        (lambda s, x: np.array([s, s], dtype=float), "np.stack"),
        (lambda s, x: x[x > 0], "mask"),
        (lambda s, x: s & x, "brackets"),
        (lambda s, x: x[SIZE], "IndexError"),
        (lambda s, x: x + x[1:], "broadcast"),
        (lambda s, x: np.interp(s, [1, 0], [0, 1]), "must increase"),
        (lambda s, x: x[:8].reshape(2, 2, 2)[0, :, [1, 0]], "moves the axis"),
        (lambda s, x: np.polyval(x[:4].reshape(2, 2), s), "one vector"),
        (lambda s, x: np.searchsorted(x, s, "l"), "side must be"),
    ],
)
def test_errors_point_at_the_line_and_say_what_to_write(function, advice):
    with pytest.raises(InputError, match=advice) as caught:
        nodes_of(function)
    assert f"In f at {__file__}, line " in str(caught.value)


def test_the_compiled_functions_match_numpy():
    points = [*np.geomspace(1e-300, 700, 200), 0.34, 0.36, 0.0, 1.0, np.inf, np.nan]
    points = np.concatenate([points, np.negative(points)])
    with np.errstate(all="ignore"):
        for name in ("expm1", "log1p", "tanh"):
            ours = [getattr(elementary, name)(x) for x in points]
            np.testing.assert_allclose(ours, getattr(np, name)(points), rtol=2e-15)
        bases, exponents = np.meshgrid([-2.5, -1, 0, 0.3, 1, 7], [-3, -0.4, 0, 1, 2, 2.7])
        ours = np.vectorize(elementary.power)(bases, exponents)
        np.testing.assert_allclose(ours, bases**exponents, rtol=2e-15)
