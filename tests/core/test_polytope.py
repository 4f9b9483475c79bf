import daqp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, LinearConstraint, milp

from mlmc_stream.core.errors import InputError
from mlmc_stream.core.polytope import Polytope

INF = np.inf
CASES = settings(derandomize=True, deadline=None, max_examples=200)
SEEDS = st.integers(0, 2**32)


def random_limits(rng, variables=None, rows=None):
    """Limits round a feasible point: round or not, fixed, infinite, equal and redundant."""
    variables = variables or rng.choice([1, 2, 3, 5, 12, 40, 150])
    rows = rows or rng.integers(1, 9)
    unit = rng.choice([1.0, 0.1, 0.0])

    def numbers(low, high, *shape):
        return unit * rng.integers(low, high + 1, shape) if unit else rng.uniform(low, high, shape)

    def around(centre):
        gaps = numbers(0, 3, 2, centre.size)
        gaps[rng.random(gaps.shape) < rng.choice([0, 0.4])] = INF
        gaps[:, rng.random(centre.size) < 0.25] = 0
        return centre - gaps[0], centre + gaps[1]

    inside = numbers(-3, 3, variables)
    matrix = numbers(-2, 2, rows, variables) * (rng.random((rows, variables)) < 0.7)
    if rows > 2 and rng.random() < 0.5:
        matrix[-1] = matrix[0] - 2 * matrix[1]
    return *around(inside), matrix, *around(matrix @ inside)


def rescaled(limits, units, row_units):
    lower, upper, matrix, row_lower, row_upper = limits
    matrix = row_units[:, None] * matrix / units
    return lower * units, upper * units, matrix, row_lower * row_units, row_upper * row_units


def highs(limits, gradient):
    bounds, rows = Bounds(*limits[:2]), LinearConstraint(*limits[2:])
    return milp(gradient, bounds=bounds, constraints=rows, options={"presolve": False})


def assert_feasible(limits, x):
    lower, upper, matrix, row_lower, row_upper = limits
    assert ((lower <= x) & (x <= upper)).all()
    slack = 1e-9 * (np.abs(matrix) @ np.abs(x)) + 1e-14
    assert ((row_lower - slack <= matrix @ x) & (matrix @ x <= row_upper + slack)).all()


def simplex(variables):
    return Polytope(np.zeros(variables), np.full(variables, INF), [np.ones(variables)], [1], [1])


def test_a_box_clips():
    box = Polytope([0, -INF, 2], [1, INF, 2], np.empty((0, 3)), [], [])
    assert box.project(np.array([3.0, -7, 0]), np.ones(3)).tolist() == [1, -7, 2]
    assert box.minimize_linear(np.array([-1.0, 0, 1])).tolist() == [1, 0, 2]
    assert box.minimize_linear(np.ones(3)).tolist() == [0, -INF, 2]


def test_a_large_simplex_matches_its_closed_forms():
    x = np.random.default_rng(1).normal(size=100_000) / 1000
    # Held, Wolfe and Crowder: subtract the largest of these thresholds.
    threshold = ((np.cumsum(np.sort(x)[::-1]) - 1) / np.arange(1, x.size + 1)).max()
    region = simplex(x.size)
    projected = region.project(x, np.ones(x.size))
    np.testing.assert_allclose(projected, np.maximum(x - threshold, 0), atol=1e-15)
    assert np.array_equal(region.minimize_linear(x), x == x.min())


def test_a_point_far_from_a_simplex_lands_on_it():
    projected = simplex(3).project(np.array([1e20, 1e20, -1e20]), np.ones(3))
    assert projected == pytest.approx([0.5, 0.5, 0])


@CASES
@given(SEEDS)
def test_projection_matches_a_qp_solver_in_any_units(seed):
    rng = np.random.default_rng(seed)
    limits = lower, upper, matrix, row_lower, row_upper = random_limits(rng)
    x, steps = rng.integers(-6, 7, lower.size) * 1.0, rng.choice([0.2, 1, 5], lower.size)
    # Widened a little, since the solver refuses equalities that depend on each other.
    sides = np.append(upper, row_upper) + 1e-10, np.append(lower, row_lower) - 1e-10
    expected, _, flag, _ = daqp.solve(
        np.diag(1 / steps), -x / steps, matrix, *sides, primal_tol=1e-10
    )
    assert flag == 1
    units, row_units = 10 ** rng.uniform(-6, 6, x.size), 10 ** rng.uniform(-6, 6, len(matrix))
    region = Polytope(*rescaled(limits, units, row_units))
    projected = region.project(x * units, steps * units**2) / units
    np.testing.assert_allclose(projected, expected, atol=1e-6)


@CASES
@given(SEEDS)
def test_projection_finds_a_planted_answer_when_steps_differ_by_1e12(seed):
    rng = np.random.default_rng(seed)
    limits = lower, upper, matrix, row_lower, row_upper = random_limits(rng)
    steps = 10 ** rng.uniform(-6, 6, lower.size)
    region = Polytope(*limits)
    assert_feasible(limits, region.project(steps * rng.normal(size=steps.size), steps))

    # Any x = answer + steps·(a vector of the normal cone at the answer) projects to the answer.
    answer = region.project(3 * rng.normal(size=steps.size), np.ones(steps.size))
    values = matrix @ answer
    sides = 1.0 * (values > row_upper - 1e-11) - (values < row_lower + 1e-11) * 0.5
    normal = (sides * rng.random(sides.size)) @ matrix
    normal += (1.0 * (answer == upper) - (answer == lower)) * rng.random(steps.size)
    projected = region.project(answer + steps * normal, steps)
    assert_feasible(limits, projected)
    np.testing.assert_allclose(projected, answer, atol=1e-3)


def test_two_thousand_variables_meet_the_optimality_condition():
    rng = np.random.default_rng(2)
    lower, upper, *rows = random_limits(rng, 2000, 6)
    limits = np.maximum(lower, -9), np.minimum(upper, 9), *rows
    x, steps = 5 * rng.normal(size=2000), rng.uniform(0.1, 10, 2000)
    projected = Polytope(*limits).project(x, steps)
    assert_feasible(limits, projected)
    gradient = (projected - x) / steps
    assert gradient @ projected == pytest.approx(highs(limits, gradient).fun, rel=1e-9)


@CASES
@given(SEEDS, st.sampled_from([1, None]))
@example(4356, None)
def test_linear_minimiser_matches_highs_in_any_units(seed, rows):
    rng = np.random.default_rng(seed)
    limits = random_limits(rng, rows=rows)
    gradient = rng.integers(-3, 4, limits[0].size) * 1.0
    units, row_units = (10 ** rng.uniform(-6, 6, size) for size in limits[2].shape[::-1])
    scaled = rescaled(limits, units, row_units)
    vertex = Polytope(*scaled).minimize_linear(gradient / units)
    expected = highs(limits, gradient)
    if expected.status == 3:
        assert gradient @ vertex == -INF
    else:
        assert_feasible(scaled, vertex)
        assert gradient @ (vertex / units) == pytest.approx(expected.fun, abs=1e-6)


@CASES
@given(SEEDS)
def test_a_set_is_refused_just_when_highs_finds_it_empty(seed):
    rng = np.random.default_rng(seed)
    *rest, row_lower, row_upper = random_limits(rng)
    shift = rng.normal(size=row_lower.size)
    limits = *rest, row_lower + shift, row_upper + shift
    origin = np.zeros(rest[0].size)
    if highs(limits, origin).success:
        assert_feasible(limits, Polytope(*limits).project(origin, origin + 1))
    else:
        with pytest.raises(InputError, match="infeasible"):
            Polytope(*limits)


def test_limits_that_miss_by_rounding_are_accepted():
    limits = [0.1, 0.2], [1, 1], [[1, 1], [1, -1]], [-INF, -INF], [0.3, 5]
    assert Polytope(*limits).project(np.ones(2), np.ones(2)) == pytest.approx([0.1, 0.2])


@pytest.mark.parametrize(
    ("matrix", "row_lower", "row_upper", "message"),
    [
        ([[1, 0], [1, 1]], [0, 3], [1, 4], "Constraint 1 .* at least 3, .* at most 2"),
        ([[1, -1]], [-INF], [-2], "Constraint 0 .* at most -2, .* at least -1"),
        ([[0, 0]], [1], [1], "Constraint 0 .* at least 1, .* at most 0"),
        ([[1, 1]], [2], [1], "Constraint 0 .* no number lies from 2 to 1"),
        ([[1, 1], [2, 2]], [1, 0], [2, 1.999999], "no point meets them all"),
        ([[1, np.nan]], [0], [1], "Constraint 0 has a coefficient that is not a finite"),
        ([[1, 1, 1]], [0], [1], "unmatched shapes"),
    ],
)
def test_bad_constraints_are_named(matrix, row_lower, row_upper, message):
    with pytest.raises(InputError, match=message):
        Polytope([0, 0], [1, 1], matrix, row_lower, row_upper)


def test_a_point_that_is_not_finite_is_refused():
    with pytest.raises(InputError, match="finite point"):
        simplex(2).project(np.array([np.nan, 0]), np.ones(2))


@pytest.mark.parametrize("seed", range(5))
def test_many_rows_that_share_no_variable_agree_with_a_dense_solver(seed):
    rng = np.random.default_rng(seed)
    # Some variables are in no row, and rows are equalities, one-sided or slack.
    matrix = (rng.integers(22, size=220) == np.arange(20)[:, None]) * rng.uniform(-1, 2, 220)
    middle, gaps = matrix @ rng.random(220), rng.choice([0, 0.2, 50], (2, 20))
    limits = np.zeros(220), np.ones(220), matrix, middle - gaps[0], middle + gaps[1]
    x, steps = rng.normal(size=220), rng.uniform(0.1, 10, 220)
    upper, lower = np.r_[limits[1], limits[4]], np.r_[limits[0], limits[3]]
    nearest, *_ = daqp.solve(np.diag(1 / steps), -x / steps, matrix, upper, lower, primal_tol=1e-11)
    assert Polytope(*limits).project(x, steps) == pytest.approx(nearest, abs=1e-7)
