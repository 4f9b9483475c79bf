"""With Sobol points, a requested RMSE and a 95% interval hold over seeds."""

import numpy as np
import pytest
from scipy.stats import norm

import mlmc_stream as ms
from tests import known
from tests.models.sde.examples import DISCOUNT, RATE, START, black_scholes, call, sample

PRICE, GREEKS = known.black_scholes()
ASIAN = ms.SDE(
    lambda x: (100.0, 0.0),
    lambda t, s, x: (RATE * s[0], s[0]),
    lambda t, s, x: (0.2 * s[0], 0.0),
    lambda s, x: DISCOUNT * np.maximum(s[1] - 100, 0),
)


@pytest.mark.parametrize(
    ("problem", "of", "rmse", "truth"),
    [
        (ms.Problem(black_scholes(call), START), "value", 0.01, PRICE),
        (ms.Problem(black_scholes(call), START), "gradient", 0.05, GREEKS),
        (ms.Problem(ASIAN), "value", 0.01, 5.763088),
    ],
)
def test_errors_are_as_requested_and_reported(problem, of, rmse, truth):
    runs = [ms.estimate(problem, rmse, of, seed=seed, workers=0) for seed in range(200)]
    errors = np.array([np.linalg.norm(getattr(run, of) - truth) for run in runs])
    assert all(run.success for run in runs)
    assert 0.4 * rmse < np.sqrt(np.mean(errors**2)) <= 1.16 * rmse
    value = truth if of == "value" else PRICE
    assert sum(abs(run.value - value) <= run.value_error for run in runs) >= 182


def test_sobol_points_save_work_and_workers_change_nothing():
    problem = ms.Problem(black_scholes(call), START)
    plain = ms.Problem(black_scholes(call, sampling="random"), START)
    here, shared = (ms.estimate(problem, 0.002, seed=1, workers=count) for count in (0, 1))
    assert (here.value, here.rmse) == (shared.value, shared.rmse)
    assert here.work < ms.estimate(plain, 0.008, seed=1, workers=0).work / 4


def test_a_control_variate_saves_work():
    def work(**options):
        model = black_scholes(lambda s, x: (call(s, x), DISCOUNT * s), sampling="random", **options)
        result = ms.estimate(ms.Problem(model, START), 0.02, seed=1, workers=0)
        assert abs(result.value - PRICE) < 0.08
        return result.work

    assert work(controls={1: 100.0}) < work() / 2


def test_a_survival_under_a_cvar_constraint_is_refused():
    model = black_scholes(lambda s, x, alive: alive * s, track={"alive": ms.Survival(0, 85)})
    with pytest.raises(ms.InputError, match="suits a mean but not CVaR"):
        ms.Problem(model, START, constraints=ms.RiskConstraint(ms.CVaR(0.9), 120))


@pytest.mark.parametrize("seed", range(8))
def test_noisy_corrections_do_not_add_level_after_level(seed):
    digital = black_scholes(lambda s, x: np.where(s > 100, 100 * DISCOUNT, 0))
    result = ms.estimate(ms.Problem(digital, START), 0.02, seed=seed, work=1e8, workers=0)
    assert result.success and abs(result.value - 53.232482) < 0.08


@pytest.mark.parametrize(("strike", "volatility"), [(100, 0.2), (125, 0.3)])
def test_a_digitals_delta_converges_cheaply_and_truly(strike, volatility):
    model = ms.SDE(
        lambda x: x[0],
        lambda t, s, x: RATE * s,
        lambda t, s, x, volatility: volatility * s,
        lambda s, x, strike: np.where(s > strike, 100 * DISCOUNT, 0),
    )
    problem = ms.Problem(model, [100.0], data={"strike": strike, "volatility": volatility})
    moneyness = (np.log(100 / strike) + RATE) / volatility - volatility / 2
    delta = DISCOUNT * norm.pdf(moneyness) / volatility
    runs = [ms.estimate(problem, delta / 200, "gradient", seed=s, workers=0) for s in range(30)]
    assert all(run.success for run in runs)
    assert np.median([run.work for run in runs]) < 2e6
    assert np.sqrt(np.mean([(run.gradient[0] - delta) ** 2 for run in runs])) < delta / 200


def test_an_edit_reaches_the_next_solve_and_a_sampler_bound_outside_one():
    payout = [1.0]
    problem = ms.Problem(
        black_scholes(lambda s, x, size: size * len(payout)), START, data={"size": 2}
    )
    assert ms.estimate(problem, samples_per_level=[16], workers=0).value == 2
    payout.append(1.0)
    assert sample(problem, 0, 1).fine[0] == 4
    payout.append(1.0)
    assert ms.estimate(problem, samples_per_level=[16], workers=0).value == 6


@pytest.mark.parametrize(("work", "rmse"), [(1e5, 0.015), (1e6, 0.002)])
def test_a_cap_on_work_is_shared_between_bias_and_noise(work, rmse):
    problem = ms.Problem(black_scholes(call), START)
    runs = [ms.estimate(problem, work=work, seed=seed, workers=0) for seed in range(10)]
    assert all(run.work <= work for run in runs)
    assert np.sqrt(np.mean([(run.value - PRICE) ** 2 for run in runs])) < rmse
