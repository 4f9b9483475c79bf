import time

import numpy as np
import pytest
from scipy.optimize import LinearConstraint
from scipy.stats import norm

import mlmc_stream as ms
from tests.known import (
    FewDemands,
    LimitedPortfolio,
    LinearQuadratic,
    NestedExponential,
    Newsvendor,
    NormalPortfolio,
    OneProduct,
    doubling,
)


def minimize(problem, tol=None, **options):
    return ms.minimize(problem, tol, workers=0, **({"seed": 1, "work": 3e7} | options))


def one_level(loss, x0, gradient=None, **options):
    """`loss(x, z)` and `gradient(x, z)` take standard normals of shape (n, d)."""

    def sample(x, level, n, rng):
        z = rng.standard_normal((n, len(x)))
        return ms.Pair(loss(x, z), fine_gradient=gradient and gradient(x, z))

    return ms.Problem(ms.Simulator(sample, doubling, max_level=0), x0, **options)


def assert_certified(plan, true_gap, tol):
    assert (plan.status, plan.success) == ("converged", True), plan.message
    assert "Newton rounds" in plan.message
    assert plan.gap <= tol
    assert true_gap <= 2 * tol


@pytest.mark.parametrize(
    ("known", "tol"),
    [
        (LinearQuadratic(), 2e-3),
        (LinearQuadratic(scales=np.geomspace(1e-6, 1, 10)), 2e-3),
        (LinearQuadratic(scales=np.geomspace(1, 1e6, 10)), 2e-3),
        (LinearQuadratic(100), 0.2),
        (Newsvendor(), 1e-3),
        (NestedExponential(), 3e-3),
    ],
    ids=["smooth", "tiny variables", "huge variables", "100 variables", "kinked", "heavy tails"],
)
def test_certifies_known_optima(known, tol):
    plan = minimize(known.problem, tol)
    assert_certified(plan, known.value(plan.x) - known.best(), tol)
    assert abs(plan.fun - known.value(plan.x)) < 2 * plan.fun_error
    assert "a local optimum" in plan.message


def test_the_gap_is_a_95_percent_bound_and_not_a_loose_one():
    known = LinearQuadratic(3)
    plans = [minimize(known.problem, 0.01, seed=seed) for seed in range(40)]
    true_gaps = np.array([known.value(plan.x) - known.best() for plan in plans])
    gaps = np.array([plan.gap for plan in plans])
    assert (true_gaps <= gaps).sum() >= 36
    assert np.median(gaps) < 20 * np.median(true_gaps)


def test_the_bounds_hold_where_sobol_points_agree_on_a_kink():
    known = OneProduct()
    plans = [minimize(known.problem, 5e-3, seed=seed) for seed in range(60)]
    values = np.array([known.value(plan.x) for plan in plans])
    assert (values - known.best() <= [plan.gap for plan in plans]).sum() >= 54
    assert (values - known.best()).max() < 3 * 5e-3
    covered = [abs(p.fun - value) <= p.fun_error for p, value in zip(plans, values, strict=True)]
    assert sum(covered) >= 54


def test_the_opening_leaves_few_rounds_from_a_far_start():
    known, steps = LinearQuadratic(4), []
    problem = ms.Problem(known.problem.model, np.full(4, 300.0), data=known.problem.data)
    plan = minimize(problem, 0.05, on_progress=lambda progress: steps.append(progress.steps))
    assert_certified(plan, known.value(plan.x) - known.best(), 0.05)
    assert steps[-1] <= 5


def test_heavy_tails_do_not_lead_x_astray():
    known = NestedExponential()
    plans = [minimize(known.problem, seed=seed, work=3e4) for seed in range(20)]
    start = known.value(known.problem.x0)
    assert max(known.value(plan.x) for plan in plans) < start


@pytest.mark.parametrize(("work", "words"), [(1e4, "Newton rounds"), (1.5e5, "steps")])
def test_counts_fixed_by_hand_get_newton_when_the_caps_allow_few_steps(work, words):
    known = Newsvendor()
    plan = minimize(known.problem, samples_per_level=[64, 16, 4], work=work)
    assert words in plan.message
    assert "handed over" not in plan.message
    assert known.value(plan.x) - known.best() < 0.02


def test_the_newsvendor_s_multiplier():
    plan = minimize(Newsvendor(convex=True).problem, 1e-3)
    assert plan.multipliers == pytest.approx([Newsvendor.multiplier], rel=0.05)
    assert "of the optimum" in plan.message


@pytest.mark.parametrize(
    ("level", "best", "multiplier"),
    [
        (0.9, 0.0969748242, 14.1939552),
        (0.95, 0.115907789, 16.8581561),
        (0.99, 0.152976508, 22.0743763),
    ],
)
def test_rockafellar_uryasev(level, best, multiplier):
    known = NormalPortfolio(level)
    plan = minimize(known.problem, 2e-5)
    assert_certified(plan, known.value(plan.x) - best, 2e-5)
    assert plan.multipliers[1] == pytest.approx(multiplier, rel=0.05)


def test_a_cvar_constraint():
    known = LimitedPortfolio()
    plan = minimize(known.problem, 1e-4)
    assert_certified(plan, known.value(plan.x) - known.best(), 1e-4)
    assert known.allows(plan.x)
    assert plan.multipliers[1] == pytest.approx(known.multiplier, rel=0.05)


def wealth_problem(target, gradients=True):
    """Three lognormal assets, rebalanced to the same weights in each of four periods."""
    mean, spread = np.array([0.03, 0.06, 0.08]), np.array([0.08, 0.15, 0.22])
    root = np.linalg.cholesky([[1, 0.1, 0], [0.1, 1, 0.3], [0, 0.3, 1]])

    def sample(x, level, n, rng):
        returns = np.exp(mean + spread * (rng.standard_normal((4, n, 3)) @ root.T))
        growth = returns @ x
        loss = -100 * growth.prod(axis=0)
        gradient = loss[:, None] * (returns / growth[..., None]).sum(axis=0)
        return ms.Pair(np.column_stack([loss, loss]), None, gradient if gradients else None)

    return ms.Problem(
        ms.Simulator(sample, doubling, max_level=0),
        np.full(3, 1 / 3),
        [(0, 1)] * 3,
        [ms.RiskConstraint(ms.Mean(), -target, 1 - gradients), LinearConstraint(np.ones(3), 1, 1)],
        ms.CVaR(0.95),
    )


@pytest.mark.parametrize(("gradients", "tol"), [(True, 0.1), (False, 0.3)])
def test_cvar_with_a_target_for_the_mean(gradients, tol):
    plan = minimize(wealth_problem(134, gradients), tol)
    assert_certified(plan, plan.fun - plan.fun_error + 82.3793006, tol)
    np.testing.assert_allclose(plan.x, [0.276432761, 0.358184284, 0.365382954], atol=0.03)
    assert plan.multipliers[0] == pytest.approx(1.01050796, rel=0.05)


def test_a_target_out_of_reach_is_infeasible():
    plan = minimize(wealth_problem(170), 0.1)
    assert (plan.status, plan.success, plan.gap) == ("infeasible", False, None)


def test_a_limit_on_a_second_output():
    def sample(x, level, n, rng):
        z = rng.standard_normal((n, 2))
        outputs = np.column_stack([-(x + 0.1 * z).sum(axis=1), ((x + 0.1 * z) ** 2).sum(axis=1)])
        return ms.Pair(outputs, None, np.stack([0 * z - 1, 2 * (x + 0.1 * z)], axis=1))

    limit = ms.RiskConstraint(ms.Mean(), 2.02, output=1)
    problem = ms.Problem(ms.Simulator(sample, doubling, max_level=0), [5, -3], constraints=limit)
    plan = minimize(problem, 2e-3)
    assert_certified(plan, 2 - plan.x.sum(), 2e-3)
    assert plan.x @ plan.x <= 2.001
    assert plan.multipliers == pytest.approx([0.5], rel=0.05)


def test_a_linear_problem_ends_at_its_vertex():
    prices = np.array([1.0, -2.0, -3.0])
    problem = one_level(
        lambda x, z: (prices + z) @ x,
        np.zeros(3),
        lambda x, z: prices + z,
        bounds=[(0, 1)] * 3,
        constraints=LinearConstraint(np.ones(3), ub=1.5),
    )
    plan = minimize(problem, 1e-6)
    assert_certified(plan, prices @ plan.x + 4, 1e-6)
    assert plan.multipliers == pytest.approx([2], rel=0.15)


def test_a_deterministic_valley():
    def loss(x, z):
        return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2 + 0 * z[:, 0]

    plan = minimize(one_level(loss, [-1.2, 1]), 1e-8)
    assert_certified(plan, loss(plan.x, np.zeros((1, 1)))[0], 1e-8)


def test_a_flat_bottom_is_not_certified_early():
    problem = one_level(lambda x, z: x[0] ** 4 + x[0] * z[:, 0], [2.0], lambda x, z: 4 * x**3 + z)
    plans = [minimize(problem, 1e-3, seed=seed, work=5e5) for seed in range(10)]
    assert sum(plan.success and plan.x[0] ** 4 <= plan.gap for plan in plans) >= 8


def test_redundant_and_fixed_variables():
    problem = one_level(
        lambda x, z: (x[0] + x[1] + x[2] + z[:, 0]) ** 2,
        np.ones(4),
        bounds=[(None, None)] * 2 + [(1, 1), (0, 2)],
    )
    plan = minimize(problem, 1e-3)
    assert_certified(plan, plan.x[:3].sum() ** 2, 1e-3)


@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_leaves_a_saddle(noise):
    problem = one_level(
        lambda x, z: (x[0] ** 2 - 1) ** 2 + x[1] ** 2 + noise * z @ x,
        [0.0, 0.0],
        lambda x, z: [4 * x[0] * (x[0] ** 2 - 1), 2 * x[1]] + noise * z,
    )
    plan = minimize(problem, 1e-4)
    assert_certified(plan, (plan.x[0] ** 2 - 1) ** 2 + plan.x[1] ** 2, 1e-4)


@pytest.mark.parametrize("method", ["newton", "descent"])
def test_an_unbounded_problem_is_reported(method):
    problem = one_level(
        lambda x, z: (x[0] + z[:, 0]) ** 2 - (1 + z[:, 1]) * x[1],
        [0.0, 0.0],
        lambda x, z: np.column_stack([2 * (x[0] + z[:, 0]), -1 - z[:, 1]]),
    )
    plan = minimize(problem, 1e-3, method=method)
    assert (plan.status, plan.success) == ("unbounded", False)


def test_hands_over_when_steps_do_not_help():
    def loss(x, z):
        return ((x - 1 + z) ** 2).sum(axis=1)

    # The gradient is that of another function, so no step along it lowers the loss.
    problem = one_level(loss, [1.0, 1.0], lambda x, z: 2 * (x + 5 + z))
    plan = minimize(problem, 1e-3, work=None)
    assert not plan.success
    assert "handed over to descent" in plan.message


def test_a_kink_at_the_optimum_of_the_mean():
    def sample(x, level, n, rng):
        demand = rng.choice([1.0, 2.0, 4.0], (n, 2))
        return ms.Pair(np.abs(x - demand).sum(axis=1), None, np.sign(x - demand))

    model = ms.Simulator(sample, doubling, max_level=0)
    plan = minimize(ms.Problem(model, [0, 5], [(0, 5)] * 2, convex=True), 0.02)
    assert plan.success
    assert np.abs(plan.x - 2).sum() / 3 <= plan.gap


@pytest.mark.parametrize("values", [3, 8, 30])
def test_the_gap_holds_where_demand_takes_few_values(values):
    claims = []
    for seed in range(20):
        case = FewDemands(values, seed)
        if (plan := minimize(case.problem, 0.1, seed=seed, work=2e4)).gap:
            claims.append(bool(case.value(plan.x) - case.best() <= plan.gap))
    assert len(claims) >= 15 and claims.count(False) <= 3


@pytest.mark.parametrize("seed", range(4))
def test_a_cvar_whose_threshold_is_an_atom(seed):
    # Whenever demand exceeds the order, the loss is the same. That covers the worst tenth's edge.
    problem = one_level(
        lambda x, z: x[0] - 3 * np.minimum(x[0], 100 + 20 * z[:, 0]),
        [100.0],
        lambda x, z: 1 - 3.0 * (x < 100 + 20 * z),
        bounds=[(0, 300)],
        risk=ms.CVaR(0.9),
    )

    def cvar(order):
        z = (order - 100) / 20
        return -2 * order + 3 * 20 * (z * norm.cdf(z) + norm.pdf(z)) / 0.1

    plan = minimize(problem, 0.02, seed=seed, work=2e6)
    assert_certified(plan, cvar(plan.x[0]) - cvar(100 + 20 * norm.ppf(0.2 / 3)), 0.02)


@pytest.mark.parametrize("power", [0.2, 0.5])
@pytest.mark.parametrize("start", [0.0, 3.0, 90.0])
def test_a_root_is_not_certified_at_its_steep_end(power, start):
    problem = one_level(
        lambda x, z: x[0] - x[0] ** power * (1 + 0.3 * z[:, 0]),
        [start],
        lambda x, z: 1 - power * x ** (power - 1) * (1 + 0.3 * z),
        bounds=[(1e-8, 100)],
        convex=True,
    )
    plan, best = minimize(problem, 1e-3, work=3e5), power ** (1 / (1 - power))
    assert plan.success
    assert plan.x[0] - plan.x[0] ** power - (best - best**power) <= plan.gap


def test_variables_that_only_fine_levels_see_get_their_curvature():
    def sample(x, level, n, rng):
        def side(level):
            seen = np.array([1.0, level >= 4])
            miss = seen * (x - 1 - noise)
            return (miss**2).sum(axis=1), 2 * miss

        noise = 0.1 * rng.standard_normal((n, 2))
        (fine, fine_gradient), (coarse, coarse_gradient) = side(level), side(level - 1)
        return ms.Pair(fine, coarse, fine_gradient, coarse_gradient)

    model = ms.Simulator(sample, doubling, max_level=4)
    model.min_level = 4
    plan = minimize(ms.Problem(model, [0.0, 0.0]), 1e-3, work=1e6)
    assert_certified(plan, ((plan.x - 1) ** 2).sum(), 1e-3)


@pytest.mark.parametrize("work", [50, 3000, 3e4, 1e5])
def test_a_cap_is_kept_and_a_miss_is_not_converged(work):
    plan = minimize(Newsvendor().problem, 1e-7, work=work)
    assert (plan.status, plan.success) == ("budget", False)
    assert 0.85 * work < plan.work <= work


def test_tol_needs_a_cap_where_no_gap_can_be_bounded():
    with pytest.raises(ms.InputError, match="tol needs budget or work"):
        minimize(Newsvendor().problem, 0.1, method="descent", work=None)
    assert minimize(Newsvendor().problem, method="descent", work=2e4).gap is None


def test_descent_bounds_the_gap_of_a_convex_problem():
    known = Newsvendor(convex=True)
    plan = minimize(known.problem, 0.2, method="descent", work=None)
    assert plan.success
    assert known.value(plan.x) - known.best() <= plan.gap <= 0.2


async def test_new_data_are_certified_cheaply_against_an_anchor():
    known, plans = LinearQuadratic(), []
    async with ms.stream(known.problem, tol=3e-4, seed=1, workers=0) as run:
        for stretch in (1.05, 0.97, None):
            while (plan := await anext(run)).status == "running":
                pass
            plans.append(plan)
            if stretch:
                await run.update(stretch=stretch)
    for plan, stretch in zip(plans, (1, 1.05, 0.97), strict=True):
        assert_certified(plan, known.value(plan.x, stretch) - known.best(stretch), 3e-4)
    assert max(plans[1].work, plans[2].work) < plans[0].work / 4


@pytest.mark.parametrize("verb", ["estimate", "newton", "descent"])
def test_a_model_that_does_not_telescope_never_converges(verb):
    def sample(x, level, n, rng):
        loss = (x[0] + rng.standard_normal(n)) ** 2 + 3 * (level == 0)
        return ms.Pair(loss, loss)

    problem = ms.Problem(ms.Simulator(sample, doubling), [0.5], [(-1, 1)], convex=True)
    if verb == "estimate":
        result = ms.estimate(problem, 0.1, seed=1, workers=0)
    else:
        result = minimize(problem, 0.1, method=verb)
    assert (result.status, result.success) == ("not_telescoping", False)


def test_variables_that_are_all_fixed():
    plan = minimize(one_level(lambda x, z: x[0] + z[:, 0], [0], bounds=[(2, 2)]), 0.1, work=None)
    assert (plan.x.tolist(), plan.gap, plan.success) == ([2], 0, True)


def test_a_slow_first_call_does_not_rule_newton_out():
    calls = []

    def loss(x, z):
        time.sleep(0 if calls else 0.3)
        calls.append(x)
        return (x[0] + z[:, 0]) ** 2

    plan = minimize(one_level(loss, [1.0], lambda x, z: 2 * (x + z)), 0.01, budget=20)
    assert_certified(plan, plan.x[0] ** 2, 0.01)


@pytest.mark.parametrize("method", ["estimate", "newton", "descent"])
def test_a_checkpoint_keeps_what_was_learnt(method, tmp_path):
    known, options = LinearQuadratic(3), {"checkpoint": tmp_path / "run", "workers": 0, "seed": 1}
    if method == "estimate":
        first, second = (ms.estimate(known.problem, work=w, **options) for w in (2e5, 2e3))
        assert second.rmse < 1.1 * first.rmse
        return
    first, second = (
        ms.minimize(known.problem, method=method, work=w, **options) for w in (3e5, 3e4)
    )
    if method == "newton":
        assert second.gap < 2 * first.gap
    else:
        assert second.levels[0].target + second.levels[1].target > 20
    assert known.value(second.x) - known.best() < 2e-3
