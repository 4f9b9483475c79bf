import tracemalloc

import numpy as np
import pytest
from scipy.stats import norm

import mlmc_stream as ms
from tests.known import (
    NESTED,
    NESTED_LIMIT,
    NormalPortfolio,
    black_scholes,
    doubling,
    european,
)

# Means and variances of fine − coarse, from the R package mlmc (example mcqmc06_l) and from
# mlmc-evppi-cpp.
EUROPEAN_TABLE = (
    [10.030, 0.18716, 0.10142, 0.055153, 0.027904, 0.013913, 0.0072131],
    [197.25, 0.16531, 0.041839, 0.012325, 0.0032321, 0.0008264, 0.00021421],
)
NESTED_TABLE = (
    [0, 0.07544, 0.04291, 0.02261, 0.01185, 0.006082, 0.003024],
    [0, 0.02272, 0.009709, 0.003744, 0.001458, 0.0005332, 0.0001866],
)


def estimate(problem, seed=0, **options):
    return ms.estimate(problem, seed=seed, workers=0, **options)


def simulated(sample, x0=(), risk=None, **options):
    model = ms.Simulator(sample, **({"cost": doubling} | options))
    return ms.Problem(model, x0, risk=risk or ms.Mean())


def achieved_rmse(problem, truth, rmse, seeds):
    results = [estimate(problem, seed, rmse=rmse) for seed in range(seeds)]
    assert all(result.status == "converged" and result.rmse <= rmse for result in results)
    return np.sqrt(np.mean([(result.value - truth) ** 2 for result in results]))


@pytest.mark.parametrize(
    ("problem", "table"), [(european(), EUROPEAN_TABLE), (NESTED, NESTED_TABLE)]
)
def test_published_level_tables(problem, table):
    result = estimate(problem, samples_per_level=[100_000] * 7)
    assert (result.status, result.success, result.work) == ("samples", False, 100_000 * 127)
    for level, mean, variance in zip(result.levels, *table, strict=True):
        assert level.samples == 100_000
        assert abs(level.mean - mean) <= 4 * np.sqrt(variance / 20_000)
        assert level.variance == pytest.approx(variance, rel=0.3)


def test_limits_of_the_published_tables():
    for problem, limit in ((european(), 10.450584), (NESTED, NESTED_LIMIT)):
        result = estimate(problem, rmse=limit / 1000)
        assert result.success
        assert abs(result.value - limit) < 4 * result.rmse


def test_gradient_meets_its_rmse():
    result = estimate(european(), rmse=0.2, of="gradient")
    assert result.rmse <= 0.2
    assert (np.abs(result.gradient - [0.636831, 37.524035]) < 4 * result.gradient_error).all()


def test_gradient_by_differences_counts_its_calls_and_stays_in_bounds():
    drawn = []

    def sample(x, level, n, rng):
        drawn.append(n)
        assert x[0] >= 0
        return ms.Pair((x[0] + x[1] + rng.standard_normal(n)) ** 2)

    model = ms.Simulator(sample, doubling, max_level=0)
    result = estimate(ms.Problem(model, [0, 1], [(0, 1), (None, None)]), rmse=0.05, of="gradient")
    assert np.linalg.norm(result.gradient - 2) < 4 * result.rmse
    assert sum(drawn) == result.work


@pytest.mark.parametrize(
    ("problem", "truth", "rmse"),
    [(european(), black_scholes()[0], 0.1), (NESTED, NESTED_LIMIT, 0.004)],
)
def test_delivers_the_rmse_asked_for(problem, truth, rmse):
    assert 0.4 * rmse < achieved_rmse(problem, truth, rmse, seeds=60) < 1.3 * rmse


def biased(bias):
    def sample(x, level, n, rng):
        shared, own = rng.standard_normal((2, n))
        fine = shared + bias(level) + 0.1 * 2.0**-level * own
        return ms.Pair(fine, shared + bias(level - 1) + 0.2 * 2.0**-level * own)

    return simulated(sample)


@pytest.mark.parametrize(
    "bias",
    [lambda level: 2 ** (-level / 2), lambda level: 2.0**-level * (1 - 6 * 2.0**-level)],
    ids=["slow", "with a zero correction at level 3"],
)
def test_bias_is_not_underestimated(bias):
    assert achieved_rmse(biased(bias), 0.0, 0.02, seeds=30) < 0.025


def test_bias_that_never_shrinks_is_not_converged():
    result = estimate(biased(lambda level: 0.1 * level), rmse=0.05)
    assert (result.status, result.success) == ("bias", False)


def test_an_exact_model_converges_at_about_the_cost_of_plain_sampling():
    result = estimate(
        simulated(lambda x, level, n, rng: ms.Pair(z := rng.standard_normal(n), z)), rmse=0.005
    )
    assert result.success
    assert abs(result.value) < 0.02
    assert result.work < 1.5 / 0.005**2


def test_a_rare_event_is_waited_for():
    problem = simulated(lambda x, level, n, rng: ms.Pair(z := 1.0 * (rng.random(n) < 2e-4), z))
    assert achieved_rmse(problem, 2e-4, 4e-5, seeds=20) < 6e-5


def test_a_rare_correction_is_waited_for():
    def sample(x, level, n, rng):
        coarse = 0.1 * rng.standard_normal(n)
        return ms.Pair(coarse + (level == 1) * 0.3 * (rng.random(n) < 0.01), coarse)

    assert achieved_rmse(simulated(sample, max_level=1), 0.003, 5e-4, seeds=30) < 7e-4


def test_a_constant_is_accepted_only_after_many_draws():
    problem = simulated(lambda x, level, n, rng: ms.Pair(np.full(n, 0.1), np.full(n, 0.1)))
    result = estimate(problem, rmse=0.01)
    assert (result.value, result.success) == (0.1, True)
    assert result.levels[0].samples >= 100_000
    assert not estimate(problem, rmse=0.01, work=5000).success


def test_seeds_give_independent_answers_and_no_sample_is_dropped():
    problem = simulated(lambda x, level, n, rng: ms.Pair(rng.random(n)), max_level=0, batch_size=7)
    results = [estimate(problem, seed, samples_per_level=[101]) for seed in range(30)]
    assert {result.levels[0].samples for result in results} == {101}
    assert 0.6 < np.std([result.value for result in results]) * np.sqrt(12 * 101) < 1.4


def test_memory_does_not_grow_with_samples():
    problem = simulated(lambda x, level, n, rng: ms.Pair(rng.random(n)), max_level=0)
    estimate(problem, work=100)
    tracemalloc.start()
    estimate(problem, samples_per_level=[20_000_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6


def fails_by_nan(x, level, n, rng):
    u = rng.random(n)
    return ms.Pair(np.where(u < 0.03, np.nan, u))


def fails_by_raising(x, level, n, rng):
    u = rng.random(n)
    if (u < 0.03).any():
        raise RuntimeError("The solver diverged.")
    return ms.Pair(u)


@pytest.mark.parametrize(
    ("sample", "batch_size"), [(fails_by_nan, None), (fails_by_raising, 1), (fails_by_raising, 20)]
)
def test_failed_samples_count_as_the_failure_loss(sample, batch_size):
    problem = simulated(sample, max_level=0, batch_size=batch_size, failure_loss=10)
    result = estimate(problem, samples_per_level=[8000])
    assert abs(result.value - (0.3 + (1 - 0.03**2) / 2)) < 4 * result.rmse
    assert abs(result.levels[0].failed - 240) < 4 * np.sqrt(240)
    with pytest.raises(ms.ModelError):
        estimate(simulated(sample, max_level=0, batch_size=batch_size), rmse=0.01)


def test_a_passing_fault_is_retried_with_the_same_noise():
    calls = []

    def flaky(x, level, n, rng):
        values = rng.random(n)
        calls.append(n)
        if len(calls) % 3 == 0:
            raise OSError("The licence server is busy.")
        return ms.Pair(values)

    steady = simulated(lambda x, level, n, rng: ms.Pair(rng.random(n)), max_level=0)
    assert estimate(simulated(flaky, max_level=0), rmse=0.003).value == (
        estimate(steady, rmse=0.003).value
    )


@pytest.mark.parametrize("work", [1, 3, 20, 500, 12_345.6])
def test_work_is_never_exceeded_and_a_miss_is_not_success(work):
    result = estimate(european(), rmse=1e-3, work=work)
    assert (result.status, result.success) == ("budget", False)
    assert 0.7 * work <= sum(level.samples * level.cost for level in result.levels) <= work
    assert result.rmse > 1e-3


def test_coarse_levels_that_do_not_pay_are_dropped():
    def sample(x, level, n, rng):
        z, noise = rng.standard_normal((2, n))
        return ms.Pair(z if level else 30 * noise, z if level > 1 else 30 * noise)

    result = estimate(simulated(sample, max_level=2), rmse=0.01)
    assert not result.levels[0].is_base
    assert abs(result.value) < 0.04
    assert result.work < 1.25 * doubling(2) / 0.01**2


def test_leading_zeros_give_plain_monte_carlo():
    result = estimate(european(), samples_per_level=[0, 0, 0, 0, 50_000])
    assert [(level.level, level.samples) for level in result.levels] == [(4, 50_000)]
    assert abs(result.value - 10.450584) < 4 * result.rmse < 0.5


@pytest.mark.parametrize(("level", "weight"), [(0.9, 1.0), (0.99, 0.5), (0.999, 1.0)])
def test_cvar_of_a_normal_loss(level, weight):
    known = NormalPortfolio(level, weight)
    x = known.optimum
    result = estimate(known.problem, x=x, rmse=4e-4)
    assert abs(result.value - known.value(x)) < 4 * result.rmse <= 16e-4
    quantile = norm.ppf(level, -known.mean @ x, np.sqrt(x @ known.covariance @ x))
    assert result.value_at_risk == pytest.approx(quantile, abs=2e-3)
    result = estimate(known.problem, x=x, rmse=2e-3, of="gradient")
    assert np.linalg.norm(result.gradient - known.gradient(x)) < 4 * result.rmse <= 8e-3


def test_cvar_of_a_loss_with_atoms():
    def sample(x, level, n, rng):
        outcomes = rng.choice([0.0, 1.0, 5.0], n, p=[0.8, 0.17, 0.03])
        return ms.Pair(x[0] * outcomes, fine_gradient=outcomes[:, None])

    problem = simulated(sample, [2.0], ms.CVaR(0.9), max_level=0)
    result = estimate(problem, rmse=0.02)
    assert abs(result.value - 2 * 2.2) < 0.08
    assert result.value_at_risk == pytest.approx(2.0)
    assert abs(estimate(problem, rmse=0.02, of="gradient").gradient[0] - 2.2) < 0.08


def test_multilevel_cvar_of_a_call():
    # The worst 10% of the payoffs are those above the 90% quantile of the price.
    above = 100 * np.exp(0.05) * norm.cdf(0.2 - norm.ppf(0.9)) / 0.1
    result = estimate(european(risk=ms.CVaR(0.9)), rmse=0.05)
    assert abs(result.value - np.exp(-0.05) * (above - 100)) < 0.2
    assert abs(result.outputs[0] - 10.450584) < 0.1


@pytest.mark.parametrize("weight", [1.0, 0.5])
@pytest.mark.parametrize("work", [None, 600])
def test_a_cvar_s_gradient_is_not_read_from_an_empty_tail(weight, work):
    # A normal loss's threshold would lie above all of these.
    def sample(x, level, n, rng):
        uniform = rng.random(n)
        return ms.Pair(x[0] * uniform, fine_gradient=uniform[:, None])

    problem = simulated(sample, [1.0], ms.CVaR(0.99, weight), max_level=0)
    for seed in range(8):
        result = estimate(problem, seed, rmse=0.01, of="gradient", work=work)
        assert result.success or work
        assert abs(result.gradient[0] - (0.5 + 0.495 * weight)) < 4 * result.gradient_error[0]
