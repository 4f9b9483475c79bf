import numpy as np
import pytest
from scipy.optimize import LinearConstraint
from scipy.stats import norm

import mlmc_stream as ms
from mlmc_stream.models.linear.size import Size
from mlmc_stream.models.linear.tree import Noise
from tests.models.linear.examples import asset_management, farmer, full_recourse

HERE = {"seed": 1, "workers": 0}


def test_the_farmer_is_solved_exactly():
    plan = ms.minimize(farmer(), tol=1e-6, **HERE)
    assert (plan.success, plan.gap, plan.fun_error) == (True, 0, 0)
    assert plan.x == pytest.approx([170, 80, 250])
    assert [plan.fun, *plan.outputs] == pytest.approx([-108_390] * 2)
    assert plan.multipliers == pytest.approx([275])


def test_asset_management_is_solved_exactly():
    plan = ms.minimize(asset_management(), tol=1e-6, **HERE)
    assert plan.fun == pytest.approx(1.514, abs=5e-4)
    assert plan.x == pytest.approx([41.5, 13.5], abs=0.05)


def test_the_exact_gradient_is_the_slope_of_the_exact_value():
    problem, x = farmer(risk=ms.CVaR(0.5, 0.7)), np.array([110.0, 90, 200])
    here = ms.estimate(problem, 1, "gradient", x=x, **HERE)
    beside = [ms.estimate(problem, 1, x=x + step, **HERE).value for step in np.eye(3)]
    assert here.gradient == pytest.approx(np.array(beside) - here.value)
    # The median harvest: 275 t of wheat, 270 of corn and 4,000 of beet.
    assert here.value_at_risk == pytest.approx(89_200 - 75 * 170 - 30 * 150 - 4000 * 36)


def test_the_sampled_farmer_comes_within_its_gap():
    plan = ms.minimize(farmer(exact_up_to=0), tol=1000, work=3e5, **HERE)
    assert plan.success
    assert ms.estimate(farmer(), 1, x=plan.x, **HERE).value <= -108_390 + 1000


def test_a_cvar_constraint_is_met_and_priced():
    def solved(upper):
        limit = ms.RiskConstraint(ms.CVaR(2 / 3), upper)
        return ms.minimize(farmer(limits=[limit]), tol=1, **HERE)

    plan = solved(-55_000)
    worst = ms.estimate(farmer(risk=ms.CVaR(2 / 3)), 1, x=plan.x, **HERE)
    assert worst.value == pytest.approx(-55_000)
    assert plan.multipliers[0] == pytest.approx(plan.fun - solved(-54_999).fun)
    assert plan.multipliers[0] > 0
    with pytest.raises(ms.InputError, match="cannot meet its risk constraints"):
        solved(-1e6)


def test_nested_risk_matches_backward_induction():
    outcomes, chances = np.array([1.3, 1.0, 0.8]), np.array([0.5, 0.3, 0.2])
    risks = [ms.CVaR(0.6, 0.2), ms.Mean(), ms.CVaR(0.7, 0.9)]

    def step(t, s, growth, lp):
        wealth = s[0] * growth + (1 - s[0] if t == 0 else s[1])
        if t == 2:
            return lp.pay(-wealth)
        held = lp.variables(2)
        lp.require(held.sum() == wealth)
        return held

    def factor(risk):
        """A stage's risk is linear in its risky share, so that is 0 or 1."""
        mean = chances @ -outcomes
        if risk == ms.Mean():
            return max(-mean, 1)
        tail = min(u + chances @ np.maximum(-outcomes - u, 0) / (1 - risk.level) for u in -outcomes)
        return max(-(1 - risk.weight) * mean - risk.weight * tail, 1)

    model = ms.LinearStages(step, 3, outcomes=outcomes, probabilities=chances)
    plan = ms.minimize(ms.Problem(model, [0.5], [(0, 1)], risk=risks), tol=1e-6, **HERE)
    assert plan.fun == pytest.approx(-np.prod([factor(risk) for risk in risks]))


def test_sampled_nested_risk_matches_its_closed_form():
    def step(t, s, z, lp):
        cover = lp.variables(1, lower=None)[0]
        lp.require(cover >= (s[0] if t else 2) * z[0])
        lp.pay(cover)
        return s

    problem = ms.Problem(ms.LinearStages(step, 2), [3.0], risk=[ms.CVaR(0.8), ms.CVaR(0.5, 0.5)])
    found = ms.estimate(problem, 0.04, work=1e6, **HERE)
    outer, inner = norm.pdf(norm.ppf(0.8)) / 0.2, norm.pdf(0)
    assert found.value == pytest.approx(2 * outer + 3 * inner, abs=0.12)


def test_full_recourse_reaches_the_limit_of_large_trees():
    # The reference is from quadrature: x 0.424934, value −95.217886, threshold −97.801953.
    samples = [0, 0, 60, 4]
    found = ms.estimate(
        full_recourse(), of="gradient", x=[0.424934], samples_per_level=samples, **HERE
    )
    assert found.value == pytest.approx(-95.2179, abs=0.25)
    assert found.value_at_risk == pytest.approx(-97.802, abs=0.4)
    assert found.gradient == pytest.approx([0], abs=1.5)
    assert found.outputs == pytest.approx([-110], abs=0.01)


def test_full_recourse_is_optimised_with_its_multiplier():
    plan = ms.minimize(full_recourse(), samples_per_level=[0, 0, 24], work=7e5, **HERE)
    assert plan.x == pytest.approx([0.424934], abs=0.03)
    assert plan.multipliers == pytest.approx([1.5139], rel=0.05)


def test_each_half_of_a_tree_is_stratified_like_the_level_below():
    trees = Noise(2, None, None).sample(5, [4, 8], np.random.default_rng(0))
    for each in (trees, trees.halves()):
        for stage, count in enumerate(each.branches):
            strata = np.sort(np.floor(norm.cdf(each.noise[stage]) * count), axis=stage + 1)
            assert (np.moveaxis(strata, stage + 1, -1) == np.arange(count)).all()
    assert sorted(trees.halves().noise[1].flat) == sorted(trees.noise[1].flat)


def short_of_stock(t, stock, demand, lp):
    left = lp.variables(1)
    lp.require(left == stock - demand)
    return left


@pytest.mark.parametrize(("exact_up_to", "error"), [(100, ms.InputError), (0, ms.ModelError)])
def test_infeasible_recourse_names_its_stage_and_scenario(exact_up_to, error):
    model = ms.LinearStages(short_of_stock, 3, outcomes=[1, 4], exact_up_to=exact_up_to)
    with pytest.raises(error, match="stage t = 1 in the scenario z = 4 then 4"):
        ms.estimate(ms.Problem(model, [7.0]), work=1e4, **HERE)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda t, s, z, lp: lp.pay(s[0] * s[0]), "multiply is not linear"),
        (lambda t, s, z, lp: lp.require(0 <= s[0] <= 1), "not in a chain"),
        (lambda t, s, z, lp: lp.pay(1 if z[0] > 0 else 0), "use np.where"),
        (lambda t, s, z, lp: lp.variables(1, upper=s[0]), "bound cannot hold a variable"),
        (lambda t, s, z, lp: lp.pay(s[1]), "step raised IndexError"),
        (lambda t, s, z, lp: lp.pay(lp.variables(2)), "one number or linear expression"),
    ],
)
def test_a_bad_stage_is_refused_when_the_problem_is_made(step, message):
    with pytest.raises(ms.InputError, match=message):
        ms.Problem(ms.LinearStages(step), [1.0])


def test_unbounded_recourse_and_huge_trees_are_refused():
    unbounded = ms.LinearStages(lambda t, s, z, lp: lp.pay(-lp.variables(1)[0]), outcomes=[1])
    with pytest.raises(ms.InputError, match="Unbounded"):
        ms.estimate(ms.Problem(unbounded, [1.0]), 1, **HERE)
    with pytest.raises(ms.InputError, match="use fewer stages"):
        ms.Problem(ms.LinearStages(short_of_stock, stages=12), [1.0])


def test_random_bounds_branches_and_other_outputs():
    def step(t, order, z, lp):
        demand = np.where(z[0] > 0, 10, 4)
        (sold,) = lp.variables(1, upper=demand)
        lp.require(sold <= order[0])
        lp.pay(order[0] - 3 * sold)
        lp.pay(order[0] - sold, output=1)

    model = ms.LinearStages(step, outcomes=[[-1], [1]])
    waste = ms.RiskConstraint(ms.Mean(), 1.0, output=1)
    plan = ms.minimize(ms.Problem(model, [0.0], [(0, 20)], waste), tol=1e-6, **HERE)
    assert [*plan.x, *plan.outputs, *plan.multipliers] == pytest.approx([6, -9, 1, 1])


async def test_a_stream_plans_again_for_new_data():
    async with ms.stream(farmer(), tol=1e-6, **HERE) as run:
        await anext(run)
        await run.update(yields=[3, 3.6, 24])
        plan = await anext(run)
    fresh = ms.minimize(farmer().revised({"yields": [3, 3.6, 24]}).problem, tol=1e-6, **HERE)
    assert (plan.version, plan.fun) == (1, pytest.approx(fresh.fun))
    assert plan.fun < -150_000


def wide(count, **options):
    """Each scenario adds about `count` squared coefficients."""

    def step(t, s, z, lp):
        made = lp.variables(count)
        lp.require((np.eye(count) + 0.01) @ made >= s[0] + z[0])
        lp.pay(made.sum())
        return made

    return ms.Problem(ms.LinearStages(step, **options), [1.0])


def test_batches_and_the_widest_tree_shrink_as_a_scenario_grows():
    small, large = wide(1, stages=2).model, wide(20, stages=2).model
    # A scenario of `large` has 20 rows of 21 coefficients, and level 0 has 8 scenarios.
    assert (small.batch_size(0), large.batch_size(0)) == (1024, 2**17 // (9 * 420))
    assert (small.deepest_level, large.deepest_level) == (15, 8)


def test_a_batch_of_wide_scenarios_has_enough_to_be_worth_writing():
    assert [wide(count).model.batch_size(0) for count in (40, 150)] == [128, 2**21 // (150 * 151)]


def test_a_programme_over_the_limit_is_refused_before_it_is_built():
    with pytest.raises(ms.InputError, match=r"level 13 has 27,525,541 coefficients"):
        ms.estimate(wide(20, stages=2), samples_per_level=[10**6] * 14, **HERE)
    with pytest.raises(ms.InputError, match="coefficients, and the limit is 20,000,000: use fewer"):
        wide(25, stages=6)
    with pytest.raises(ms.InputError, match="lower exact_up_to"):
        ms.estimate(wide(20, stages=3, outcomes=np.ones((40, 1)), exact_up_to=64_000), 1, **HERE)


@pytest.mark.parametrize("caps", [{}, {"work": 1e7}, {"budget": 600}])
def test_an_rmse_that_is_out_of_reach_is_reported_with_its_cost(caps):
    found = ms.estimate(full_recourse(), 1e-5, **HERE, **caps)
    assert (found.status, found.success) == ("out_of_reach", False)
    assert "predicted cost" in found.message
    assert found.work < 3e5


def test_trees_stop_growing_at_the_limit_and_their_bias_still_counts(monkeypatch):
    monkeypatch.setattr("mlmc_stream.models.linear.model.GROWN", Size(1, 1))
    found = ms.estimate(full_recourse(), 0.02, **HERE)
    assert (found.status, len(found.levels)) == ("out_of_reach", 3)
    assert "wider than those of level 2" in found.message
    assert found.rmse > 0.05


def mean_payment(payment, outcomes):
    def step(t, s, z, lp):
        with np.errstate(all="ignore"):
            lp.pay(payment(z, lp))

    return ms.estimate(ms.Problem(ms.LinearStages(step, outcomes=outcomes), [0.0]), 1, **HERE).value


@pytest.mark.parametrize(
    "payment",
    [
        lambda z: np.where(z[0] > 0, np.sqrt(z[0]), 0),
        lambda z: np.where(z[0], 1, 2),
        lambda z: np.where(z > 0, z, 1).sum(),
        lambda z: np.where([True, False], z, 7).sum(),
        lambda z: np.where((z[0] > -1) & ~(z[1] > 0), 1, 2),
        lambda z: np.where((z < 0) | ((z > 0) ^ (z > 2)), 1, 5).sum(),
    ],
)
def test_choices_on_random_numbers_agree_with_numpy(payment):
    outcomes = np.array([(-1.0, 2.0), (0.0, -3.0), (4.0, 5.0)])
    with np.errstate(invalid="ignore"):
        expected = np.mean([payment(z) for z in outcomes])
    assert mean_payment(lambda z, lp: payment(z), outcomes) == pytest.approx(expected)


def test_a_limit_may_be_infinite_and_a_choice_may_hold_variables():
    def payment(z, lp):
        cheap, dear = made = lp.variables(2, upper=[np.where(z > 1, np.inf, 1), None])
        lp.require(made <= [2, np.inf], made.sum() >= 3)
        return cheap + np.where(z > 0, 4 * dear / z, 5 * dear)

    assert mean_payment(payment, [0, 2]) == pytest.approx(((1 + 5 * 2) + (2 + 2 * 1)) / 2)


@pytest.mark.parametrize("outcomes", [[-1, 1], [0, 1]])
def test_an_exact_tree_that_pays_no_finite_amount_is_refused(outcomes):
    with pytest.raises(ms.InputError, match="pays an amount that is NaN or infinite"):
        mean_payment(lambda z, lp: np.log(z), outcomes)


@pytest.mark.parametrize(
    "payment",
    [
        lambda z: np.exp(np.concatenate([z, [1]])).sum(),
        lambda z: np.maximum(np.dot([[1, 2], [3, -4]], z), 0).sum(),
        lambda z: (np.hstack([z[1], 3, z]) > 1).sum(),
        lambda z: np.minimum(np.outer(z, z), 3).max(),
        lambda z: np.exp(np.array([z[1], z[0]]))[0],
        lambda z: z.max() + 2 * np.min(z) + np.maximum.accumulate(z).sum(),
        lambda z: np.any(z > 1) + 2.0 * (z > 1).all(),
        lambda z: np.clip(z[0], 0, 3) + np.clip(z, z[0], 4).sum() + np.clip(z, None, 1).sum(),
        lambda z: np.round(z[0] / 3),
        lambda z: 2 * z[:1],
        lambda z: [(rows := np.vstack([z, z]))[0].__iadd__(z), rows.sum()][1],
    ],
)
def test_numpy_functions_of_random_numbers_agree_with_numpy(payment):
    outcomes = np.array([(-1.0, 2.0), (0.0, -3.0), (4.0, 5.0)])
    expected = np.mean([payment(z) for z in outcomes])
    assert mean_payment(lambda z, lp: payment(z), outcomes) == pytest.approx(expected)


def test_joined_variables_and_a_state_from_np_array_can_be_compared():
    def step(t, s, z, lp):
        if t == 0:
            made = lp.variables(4)
            lp.require(np.concatenate([made[:1], s]) >= 1, np.dot([[2, 0]], made[1:3]) >= 5)
            lp.pay(made.sum())
            return np.array([made[2], made[3]])
        return lp.require(s >= [3, 4])

    problem = ms.Problem(ms.LinearStages(step, 2, outcomes=[0]), [1.0])
    assert ms.estimate(problem, 1, **HERE).value == pytest.approx(1 + 2.5 + 3 + 4)


@pytest.mark.parametrize(
    ("payment", "message"),
    [
        (lambda z, lp: lp.require(np.array([*lp.variables(2)]) >= 1), "np.hstack"),
        (lambda z, lp: np.add(z, 1, where=[True, False], out=0 * z).sum(), "use np.where"),
        (lambda z, lp: float(z[0]), "cannot become a float"),
    ],
)
def test_what_numpy_cannot_do_in_a_stage_is_refused_with_a_remedy(payment, message):
    with pytest.raises(ms.InputError, match=message):
        mean_payment(payment, [(1, 2)])


def stock_in_units(money, tonne, row=1.0, limit=None):
    """Order at 1, or later at 4. Output 1 is what is bought later. Demand is 1, 2, 3 or 4."""

    def step(t, s, z, lp):
        (late,) = lp.variables(1)
        lp.require(row * (s[0] + late) >= row * z)
        lp.pay(money * (s[0] + 4 * late))
        lp.pay(tonne * late, output=1)

    limits = [ms.RiskConstraint(ms.CVaR(0.5), tonne * limit, output=1)] if limit else []
    model = ms.LinearStages(step, outcomes=[1, 2, 3, 4])
    return ms.Problem(model, [2.5], [(0, 9)], limits, ms.Mean() if limit else ms.CVaR(0.5, 0.5))


@pytest.mark.parametrize(("money", "tonne", "row"), [(1e-10, 1, 1), (1, 1e-13, 1), (1, 1, 1e-13)])
def test_small_units_do_not_change_the_answer(money, tonne, row):
    # At 2.5 the losses are 2.5, 2.5, 4.5 and 8.5, with slopes 1, 1, −3 and −3.
    found = ms.estimate(stock_in_units(money, tonne, row), 1, "gradient", **HERE)
    assert [found.value / money, *found.gradient / money] == pytest.approx([5.5, -2], rel=1e-5)
    assert found.outputs / [money, tonne] == pytest.approx([4.5, 0.5])
    # Above 3 the mean loss is 4, and the worse half buys (4 − x)/2 late.
    plan = ms.minimize(stock_in_units(money, tonne, row, limit=0.1), 1, **HERE)
    assert (plan.fun / money, plan.success) == (pytest.approx(4), True)
    assert 3.8 - 1e-9 <= plan.x[0] <= 4 + 1e-9


def test_quantities_in_billions_are_not_taken_for_unbounded():
    unit, price = 4724900832.026944, 0.11433166429483081

    def step(t, s, z, lp):
        stock, capacity = s
        bought, short, left = lp.variables(3)
        lp.require(bought <= capacity, left <= 0.9 * stock + bought + short - z[0] * unit)
        first = 2 * stock + 1.5 * capacity if t == 0 else 0
        lp.pay(price * (first + z[1] * bought + 4 * short + 0.1 * left))
        return left, capacity

    outcomes, chances = [(2, 1), (5, 2), (9, 3.5)], [0.5, 0.4, 0.1]
    model = ms.LinearStages(step, 3, outcomes=outcomes, probabilities=chances)
    total = LinearConstraint([[1, 1]], ub=9 * unit)
    problem = ms.Problem(model, [0, 0], [(0, 20 * unit)] * 2, total, ms.CVaR(0.9))
    plan = ms.minimize(problem, 1, **HERE)
    # From scipy's linprog on the extensive form, with a unit and a price of 1.
    assert [plan.fun / unit / price, *plan.x / unit] == pytest.approx([58.9507, 4, 5])
