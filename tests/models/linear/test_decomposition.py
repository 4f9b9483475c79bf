import numpy as np
import pytest
from scipy.optimize import LinearConstraint
from scipy.stats import norm

import mlmc_stream as ms
from mlmc_stream.models.linear import recourse
from mlmc_stream.models.linear.size import Size
from tests.models.linear.examples import asset_management, farmer

HERE = {"seed": 1, "workers": 0}
SOME = ms.CVaR(0.6, 0.5)


@pytest.fixture
def in_pieces(monkeypatch):
    """Call it with the scenarios that may be held. It returns a list of how many were."""

    def limit(scenarios):
        held, solve = [], recourse.Recourse.solve

        def counted(self, trees, *arguments):
            held.append(trees.size * np.prod(trees.branches))
            return solve(self, trees, *arguments)

        monkeypatch.setattr(recourse.Recourse, "solve", counted)
        for name in ("BATCH", "GROWN"):
            monkeypatch.setattr(f"mlmc_stream.models.linear.model.{name}", Size(scenarios, 10**9))
        return held

    return limit


def test_the_farmer_is_solved_a_scenario_at_a_time(in_pieces):
    held = in_pieces(1)
    plan = ms.minimize(farmer(), tol=1e-6, **HERE)
    assert [*plan.x, plan.fun, *plan.outputs] == pytest.approx([170, 80, 250, -108_390, -108_390])
    assert plan.multipliers == pytest.approx([275])
    assert max(held) == 1


@pytest.mark.parametrize(
    ("problem", "x", "subtree"),
    [
        (farmer(risk=ms.CVaR(0.5)), [110, 90, 200], 1),
        (farmer(risk=SOME, probabilities=[0.1, 0.6, 0.3]), [110, 90, 200], 1),
        (asset_management(), [30, 25], 4),
        (asset_management([SOME] * 3, probabilities=[0.7, 0.3]), [30, 25], 4),
    ],
)
def test_pieces_give_what_one_programme_gives(in_pieces, problem, x, subtree):
    def figures():
        plan, found = ms.minimize(problem, 1e-6, **HERE), ms.estimate(problem, 1, x=x, **HERE)
        at_x = found.value, *found.gradient, *found.outputs, found.value_at_risk or 0
        return [plan.fun, *at_x]

    whole, held = figures(), in_pieces(subtree)
    assert figures() == pytest.approx(whole, rel=1e-5, abs=1e-6)
    assert max(held) == subtree


def newsvendor(unit=1.0, must_serve=False):
    def step(t, stock, demand, lp):
        (sold,) = lp.variables(1, lower=demand if must_serve else 0, upper=demand)
        lp.require(sold <= stock[0])
        lp.pay(stock[0] - 3 * sold)

    demands = unit * (100 + 20 * norm.ppf((np.arange(200) + 0.5) / 200))
    model = ms.LinearStages(step, outcomes=demands)
    return ms.Problem(model, [unit], [(0, None)]), demands


@pytest.mark.parametrize("unit", [1e-3, 1, 1e6])
def test_a_newsvendor_with_no_upper_bound_orders_the_quantile(in_pieces, unit):
    (problem, demands), held = newsvendor(unit), in_pieces(16)
    assert ms.minimize(problem, 1e-6, **HERE).x == pytest.approx([demands[133]])
    assert max(held) == 16


def test_recourse_that_some_x_cannot_meet_is_solved_as_one_programme(in_pieces):
    (problem, demands), held = newsvendor(must_serve=True), in_pieces(16)
    assert ms.minimize(problem, 1e-6, **HERE).x == pytest.approx([demands.max()])
    assert held[-1] == 200
    with pytest.raises(ms.InputError, match="no feasible recourse at stage t = 0 in the scenario"):
        ms.estimate(problem, 1, x=[120], **HERE)


def test_a_threshold_over_several_stages_keeps_the_tree_whole(in_pieces):
    held = in_pieces(4)
    ms.minimize(asset_management(SOME), 1e-6, **HERE)
    assert held == [8]


@pytest.mark.parametrize("risk", [ms.CVaR(0.5), SOME])
def test_a_multiplier_lies_between_the_slopes_of_the_optimum_in_its_limit(in_pieces, risk):
    def best(acres):
        base, land = farmer(), LinearConstraint([[1, 1, 1]], ub=acres)
        problem = ms.Problem(base.model, base.x0, [(0, 500)] * 3, land, risk=risk, data=base.data)
        return ms.minimize(problem, 1e-6, **HERE)

    most, least = -np.diff([best(acres).fun for acres in (499, 500, 501)])
    in_pieces(1)
    assert least - 1e-3 <= best(500).multipliers[0] <= most + 1e-3
