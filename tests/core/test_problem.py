import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array

import mlmc_stream as ms
from mlmc_stream.core.data import checked_data

MODEL = ms.Simulator(lambda x, level, n, rng, **data: ms.Pair(np.zeros(n)), max_level=0)


def test_bounds_read_the_same_in_every_form():
    for bounds in (Bounds([0, -np.inf], 1), [(0, 1), (None, 1)], np.array([[0, 1], [-np.inf, 1]])):
        problem = ms.Problem(MODEL, [0, 0], bounds)
        assert (problem.lower.tolist(), problem.upper.tolist()) == ([0, -np.inf], [1, 1])


def test_sparse_constraints_project_like_dense_ones():
    problem = ms.Problem(MODEL, [0, 0], constraints=LinearConstraint(csr_array([[1, 1]]), 1, 1))
    np.testing.assert_allclose(problem.project(np.zeros(2), np.ones(2)), [0.5, 0.5])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"x0": [0, np.nan]}, "x0 must be finite"),
        ({"x0": [[0, 0]]}, "flat sequence"),
        ({"bounds": [(0, 1)]}, "each of the 2 variables"),
        ({"bounds": [(0, 1), (2, 1)], "names": ["a", "b"]}, "bounds of b are infeasible"),
        ({"constraints": LinearConstraint([1, 1, 1], 0, 1)}, "3 columns"),
        ({"constraints": NonlinearConstraint(sum, 0, 1)}, "not NonlinearConstraint"),
        ({"bounds": Bounds(0, 1), "constraints": LinearConstraint([1, 1], lb=3)}, "onstraint"),
        ({"risk": "cvar"}, "risk must be"),
        ({"names": ["a"]}, "one name for each"),
        ({"data": {"sigma": np.nan}}, "'sigma' must not hold NaN"),
    ],
)
def test_a_bad_problem_names_the_cause(arguments, cause):
    with pytest.raises(ms.InputError, match=cause):
        ms.Problem(MODEL, **({"x0": [0, 0]} | arguments))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sigam": 1}, "did you mean 'sigma'"),
        ({"sigma": "high"}, "must be a number"),
        ({"sigma": np.inf}, "must be finite"),
        ({"sigma": 0.3, "curve": [1, 2, 3]}, r"shape \(2,\)"),
    ],
)
def test_a_bad_update_changes_nothing(changes, cause):
    problem = ms.Problem(MODEL, data={"sigma": 0.2, "curve": np.ones(2)})
    with pytest.raises(ms.InputError, match=cause):
        problem.revised(changes)
    assert problem.data["sigma"] == 0.2


def test_data_are_private_and_arrays_stay_arrays():
    curve = np.array([1, 2])
    problem = ms.Problem(MODEL, data={"curve": curve})
    curve[0] = 9
    assert problem.data["curve"].tolist() == [1, 2]
    assert (problem.revised({"curve": [0.5, 1]}).problem.data["curve"] * 2).tolist() == [1, 2]


def test_tables_and_tuples_of_arrays_are_private_too():
    table, pair = pd.DataFrame({"price": [1.0, 2.0]}), (np.ones(2), np.ones(2))
    data = checked_data({"table": table, "pair": pair})
    table.loc[0, "price"] = pair[0][0] = 9.0
    assert (data["table"].loc[0, "price"], data["pair"][0][0]) == (1, 1)
