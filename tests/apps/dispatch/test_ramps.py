import pickle

import daqp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, LinearConstraint, milp

from mlmc_stream.apps.dispatch.ramps import RampChains
from mlmc_stream.core.errors import InputError

CASES = settings(derandomize=True, deadline=None, max_examples=300)
SEEDS = st.integers(0, 2**32)
# Whole multiples of these make ties everywhere: exact ones, and ones that rounding breaks.
UNITS = st.sampled_from([10.0, 0.1, None])


def numbers(rng, unit, low, high, shape):
    return rng.uniform(low, high, shape) if unit is None else unit * rng.integers(low, high, shape)


def random_chains(rng, unit):
    """Chains round a feasible path, with fixed knots, and ramps that are zero or unlimited."""
    knots, chains = rng.integers(2, 26), rng.integers(1, 4)
    fall, rise = numbers(rng, unit, 0, 4, (2, knots - 1, chains))
    moves = np.clip(numbers(rng, unit, -3, 4, fall.shape), -fall, rise)
    path = np.cumsum(np.vstack([np.zeros(chains), moves]), axis=0)
    below, above = numbers(rng, unit, 0, 12, (2, knots, chains)) * (rng.random(path.shape) > 0.15)
    rise[rng.random(rise.shape) < 0.05] = np.inf
    return RampChains(path - below, path + above, fall, rise)


def as_rows(ramps):
    knots, chains = ramps.lower.shape
    matrix = np.kron(np.diff(np.eye(knots), axis=0), np.eye(chains))
    return LinearConstraint(matrix, -ramps.fall.ravel(), ramps.rise.ravel())


def linear_minimum(ramps, gradient):
    bounds = Bounds(ramps.lower.ravel(), ramps.upper.ravel())
    return milp(gradient, constraints=as_rows(ramps), bounds=bounds).fun


def assert_feasible(ramps, x):
    x = x.reshape(ramps.lower.shape)
    assert ((ramps.lower <= x) & (x <= ramps.upper)).all()
    change = np.diff(x, axis=0)
    assert ((-ramps.fall - 1e-9 <= change) & (change <= ramps.rise + 1e-9)).all()


@CASES
@given(SEEDS, UNITS)
def test_projection_matches_a_qp_solver(seed, unit):
    rng = np.random.default_rng(seed)
    ramps = random_chains(rng, unit)
    x = numbers(rng, unit, -15, 16, ramps.lower.size)
    steps = rng.choice([0.25, 1.0, 1.0, 8.0], x.size)
    rows = as_rows(ramps)
    # Widened a little, since the solver refuses equalities that depend on each other.
    upper = np.concatenate([ramps.upper.ravel(), rows.ub]) + 1e-10
    lower = np.concatenate([ramps.lower.ravel(), rows.lb]) - 1e-10
    expected, _, flag, _ = daqp.solve(
        np.diag(1 / steps), -x / steps, rows.A, upper, lower, primal_tol=1e-10
    )
    assert flag == 1
    projected = ramps.project(x, steps)
    assert_feasible(ramps, projected)
    np.testing.assert_allclose(projected, expected, atol=1e-7)


@CASES
@given(SEEDS, UNITS)
def test_linear_minimiser_matches_highs(seed, unit):
    rng = np.random.default_rng(seed)
    ramps = random_chains(rng, unit)
    gradient = numbers(rng, unit, -3, 4, ramps.lower.size)
    vertex = ramps.minimize_linear(gradient)
    assert_feasible(ramps, vertex)
    assert gradient @ vertex == pytest.approx(linear_minimum(ramps, gradient), abs=1e-7)


@CASES
@given(SEEDS, UNITS)
def test_wild_steps_give_a_feasible_point_that_stays_put(seed, unit):
    rng = np.random.default_rng(seed)
    ramps = random_chains(rng, unit)
    steps = 10 ** rng.uniform(-6, 6, ramps.lower.size)
    projected = ramps.project(steps * rng.normal(size=steps.size), steps)
    assert_feasible(ramps, projected)
    np.testing.assert_allclose(ramps.project(projected, steps), projected, atol=1e-9)


def test_a_single_knot_is_a_box_and_no_chains_are_fine():
    box = RampChains([[0, 0]], [[1, 1]], np.empty((0, 2)), np.empty((0, 2)))
    copy = pickle.loads(pickle.dumps(box))
    assert copy.project(np.array([-1.0, 0.5]), np.ones(2)).tolist() == [0, 0.5]
    nothing = RampChains(*np.empty((2, 3, 0)), *np.empty((2, 2, 0)))
    assert nothing.project(np.empty(0), np.empty(0)).size == 0


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("lower", 45, "'coal' must be between 45 and 50 at knot 1, .* between -10 and 10"),
        ("lower", 60, "'coal' has its lower limit above its upper limit at knot 1"),
        ("upper", np.inf, "'coal' has a limit that is not a finite number at knot 1"),
        ("fall", -1, "'coal' has a negative or missing ramp limit at knot 1"),
        ("rise", np.nan, "'coal' has a negative or missing ramp limit at knot 1"),
    ],
)
def test_bad_limits_name_the_unit_and_knot(name, value, message):
    limits = {
        "lower": np.zeros((3, 2)),
        "upper": np.array([[0.0, 0], [50, 50], [50, 50]]),
        "fall": np.full((2, 2), 10.0),
        "rise": np.full((2, 2), 10.0),
    }
    limits[name][1, 1] = value
    with pytest.raises(InputError, match=message):
        RampChains(**limits, names=["gas", "coal"])


def test_wrong_shapes_are_refused():
    bounds, limits = np.ones((2, 3, 2)), np.ones((2, 2, 2))
    with pytest.raises(InputError, match="ramp limits of shape"):
        RampChains(*bounds, *bounds)
    with pytest.raises(InputError, match="1 names for 2"):
        RampChains(*bounds, *limits, names=["gas"])
    with pytest.raises(InputError, match=r"shape \(6,\), not \(6,\) and \(5,\)"):
        RampChains(*bounds, *limits).project(np.ones(6), np.ones(5))
    with pytest.raises(InputError, match=r"shape \(6,\), not \(3, 2\)"):
        RampChains(*bounds, *limits).minimize_linear(np.ones((3, 2)))
