import numpy as np
import pytest
from scipy.stats import norm

import mlmc_stream as ms
from mlmc_stream.methods.warm_start import Learnt, WarmStart, carried_over
from tests.known import LinearQuadratic, NestedExponential, Newsvendor, NormalPortfolio, doubling


def minimize(problem, method="descent", **options):
    return ms.minimize(problem, method=method, workers=0, **({"seed": 1} | options))


def bowl(centre, noise=1.0, **options):
    def sample(x, level, n, rng):
        miss = x - centre + noise * rng.standard_normal((n, len(x)))
        return ms.Pair((miss**2).sum(axis=1) / 2, fine_gradient=miss)

    return ms.Problem(ms.Simulator(sample, doubling, max_level=0), np.zeros(len(centre)), **options)


@pytest.mark.parametrize(
    ("known", "gap"),
    [
        (LinearQuadratic(), 0.01),
        (LinearQuadratic(scales=np.geomspace(1e-3, 1e3, 10)), 0.01),
        (Newsvendor(), 0.005),
        (NestedExponential(), 0.02),
        (NormalPortfolio(), 1e-4),
    ],
    ids=["smooth", "badly scaled", "kinked", "heavy tails", "cvar"],
)
def test_finds_known_optima_with_no_learning_rate(known, gap):
    plan = minimize(known.problem, work=2e5)
    assert -1e-8 < known.value(plan.x) - known.best() < gap
    assert abs(plan.fun - known.value(plan.x)) < 2 * plan.fun_error
    assert (plan.status, plan.success) == ("budget", False)
    assert 1.9e5 < plan.work <= 2e5


@pytest.mark.parametrize("bound", [None, 5.0])
@pytest.mark.parametrize("seed", range(2))
def test_an_exponential_loss_in_many_variables_does_not_run_away(bound, seed):
    truth = np.random.default_rng(seed).standard_normal(120) / 11

    def poisson_regression(x, level, n, rng):
        features = rng.standard_normal((n, x.size))
        counts, rates = rng.poisson(np.exp(features @ truth)), np.exp(features @ x)
        slopes = (rates - counts)[:, None] * features
        return ms.Pair(rates - counts * (features @ x), fine_gradient=slopes)

    def loss(x):
        return np.exp(x @ x / 2) - np.exp(truth @ truth / 2) * truth @ x

    model = ms.Simulator(poisson_regression, max_level=0)
    problem = ms.Problem(model, 0 * truth, bound and [(-bound, bound)] * truth.size)
    assert loss(minimize(problem, "auto", work=2e4, seed=seed).x) - loss(truth) < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_rare_losses_are_not_taken_for_straying(seed):
    def sample(x, level, n, rng):
        miss = x - 1 + 0.1 * rng.standard_normal((n, x.size))
        accidents = 1e4 * (rng.random(n) < 1e-3)
        return ms.Pair((miss**2).sum(axis=1) + accidents, fine_gradient=2 * miss)

    problem = ms.Problem(ms.Simulator(sample, max_level=0), np.zeros(20))
    assert minimize(problem, work=2e4, seed=seed).x == pytest.approx(np.ones(20), abs=0.01)


@pytest.mark.parametrize("size", [1e-6, 1.0, 1e5])
def test_finds_the_scale_of_unbounded_variables(size):
    centre = size * np.array([1.0, -3.0])
    np.testing.assert_allclose(minimize(bowl(centre, size), work=5e4).x, centre, atol=0.05 * size)


@pytest.mark.parametrize(
    ("method", "rate"), [("sgd", 0.02), ("sgd", lambda step: 0.3 / step**0.5), ("adam", 0.02)]
)
def test_textbook_rules_respect_constraints(method, rate):
    known = Newsvendor()
    plan = minimize(known.problem, method, learning_rate=rate, work=1e5)
    assert known.value(plan.x) - known.best() < 0.01
    assert plan.x.sum() <= 9 + 1e-9


def test_sgd_takes_the_textbook_steps():
    visited = []

    def sample(x, level, n, rng):
        visited.append(x[0])
        return ms.Pair(np.full(n, x[0] ** 2 / 2), fine_gradient=np.tile(x, (n, 1)))

    problem = ms.Problem(ms.Simulator(sample, doubling, max_level=0), [1.0])
    minimize(problem, "sgd", learning_rate=0.5, work=5000)
    assert list(dict.fromkeys(visited))[:4] == [1, 0.5, 0.25, 0.125]


def test_too_large_a_learning_rate_is_reported():
    plan = minimize(bowl(np.ones(2)), "sgd", learning_rate=50, work=1e5)
    assert (plan.status, plan.success) == ("diverged", False)


def test_a_projection_supplied_by_the_problem():
    class Floor:
        def project(self, x, steps):
            return np.maximum(x, 1.0)

    plan = minimize(bowl(np.array([0.0, 2.0]), feasible_set=Floor()), work=2e4)
    np.testing.assert_allclose(plan.x, [1, 2], atol=0.05)
    with pytest.raises(ms.InputError, match="outside the bounds"):
        minimize(bowl(np.zeros(2), bounds=[(0, 0.5)] * 2, feasible_set=Floor()), work=1e3)


def test_levels_and_samples_grow_as_epsilon_tightens():
    reports = []
    short = minimize(LinearQuadratic().problem, work=5e3, on_progress=reports.append)
    loose = reports[-1].epsilon
    long = minimize(LinearQuadratic().problem, work=6e5, on_progress=reports.append)
    assert reports[-1].epsilon < loose / 2
    assert len(long.levels) > len(short.levels)
    assert max(level.target for level in long.levels) > 2 * max(v.target for v in short.levels)


def test_samples_per_level_fixes_each_step():
    plan = minimize(Newsvendor().problem, work=3e4, samples_per_level=[32, 4])
    assert [level.target for level in plan.levels] == [32, 4]


@pytest.mark.parametrize("work", [10, 100, 500])
def test_a_dear_model_without_gradients_stays_within_its_calls(work):
    calls = []

    def sample(x, level, n, rng):
        calls.append(n)
        return ms.Pair((x[0] - 0.7 + 0.1 * rng.standard_normal(n)) ** 2)

    model = ms.Simulator(sample, doubling, max_level=0)
    plan = minimize(ms.Problem(model, [0.0], [(0, 1)]), work=work)
    assert sum(calls) == plan.work <= work
    assert abs(plan.x[0] - 0.7) < {10: 0.71, 100: 0.15, 500: 0.05}[work]


def test_the_interval_of_fun_covers_the_value_at_x():
    known = Newsvendor()
    plans = [minimize(known.problem, work=4000, seed=seed) for seed in range(30)]
    assert sum(abs(plan.fun - known.value(plan.x)) <= plan.fun_error for plan in plans) >= 26


@pytest.mark.parametrize("seed", range(3))
def test_substitutes_find_their_merit_order_under_noise_in_their_sum(seed):
    """Three sources at nearly one price cover a normal demand, so the cheapest are used first."""
    prices = np.array([1.0, 1.02, 1.04])

    def sample(x, level, n, rng):
        short = np.maximum(15 + rng.standard_normal(n) - x.sum(), 0)
        return ms.Pair(prices @ x + 20 * short, None, prices - 20.0 * (short > 0)[:, None])

    model = ms.Simulator(sample, max_level=0)
    model.substitutes = np.zeros(3, dtype=np.int64)
    problem = ms.Problem(model, [2, 7, 7], [(0, 10)] * 3)
    plan = ms.minimize(problem, work=6e4, method="descent", seed=seed, workers=0)
    assert plan.x == pytest.approx([10, 5 + norm.isf(1.02 / 20), 0], abs=0.3)


def test_a_guess_far_from_the_old_plan_still_counts_as_a_step():
    problem, state = bowl(np.zeros(2)), np.ones((7, 2))
    start = WarmStart(np.zeros(2), np.full(2, 1e-3), learnt=Learnt(state, 500))
    far = ms.Revision(problem, np.copy, np.copy, lambda x, scale: x + 50)
    near = ms.Revision(problem, np.copy, np.copy)
    assert [carried_over(start, [each]).learnt.steps for each in (far, near)] == [1, 500]
