import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import ndtr
from scipy.stats import norm

import mlmc_stream as ms
from tests import known
from tests.models.sde.examples import (
    DISCOUNT,
    RATE,
    START,
    assert_estimates,
    assert_telescopes,
    black_scholes,
    call,
    sample,
    variance_rate,
)

EUROPEAN = ms.Problem(black_scholes(call), START)
# From the example mcqmc06_l of the R package mlmc, at 20,000 samples a level.
PUBLISHED = {0: (10.030, 197.25), 1: (0.18716, 0.16531), 4: (0.027904, 0.0032321)}


@pytest.mark.parametrize("level", PUBLISHED)
@pytest.mark.parametrize("sobol", [False, True])
def test_european_levels_match_the_published_table(level, sobol):
    pair, (mean, variance) = sample(EUROPEAN, level, 200_000, sobol=sobol), PUBLISHED[level]
    corrections = pair.fine - (pair.coarse if level else 0)
    assert corrections.mean() == pytest.approx(mean, abs=4 * np.sqrt(variance / 20_000))
    assert corrections.var() == pytest.approx(variance, rel=0.3)


def test_european_price_and_greeks():
    price, greeks = known.black_scholes()
    assert_estimates(EUROPEAN, 0.01, price)
    assert_estimates(EUROPEAN, 0.05, gradient=greeks)


def test_sobol_points_cut_the_variance():
    means = sample(EUROPEAN, 3, 16 * 4096, 0, sobol=True).fine.reshape(-1, 16).mean(axis=0)
    assert np.var(means) < 216 / 4096 / 1000


def test_digital_delta():
    model = ms.SDE(
        lambda x: x[0],
        lambda t, s, x: RATE * s,
        lambda t, s, x: 0.2 * s,
        lambda s, x: np.where(s > 100, 100 * DISCOUNT, 0),
    )
    problem = ms.Problem(model, [100.0])
    assert_telescopes(problem)
    assert_estimates(problem, 0.01, gradient=[1.876202])
    assert_estimates(problem, 0.053, 53.232482)


def test_a_fixed_cost_is_not_charged_when_nothing_is_ordered():
    def loss(s, x):
        return np.where(np.maximum(100 - s, 0) > 0, 100 * DISCOUNT, 0)

    problem = ms.Problem(black_scholes(loss), START)
    assert_estimates(problem, 0.2, 100 * DISCOUNT - 53.232482)
    assert sample(problem, 4, 400_000).fine_gradient[:, 0].mean() == pytest.approx(-1.876, abs=0.08)


def test_the_time_of_a_switch_has_a_gradient():
    model = ms.SDE(
        lambda x: 0, lambda t, s, x: np.where(t > x[0], 3, 1), lambda t, s, x: 1, lambda s, x: s
    )
    assert sample(ms.Problem(model, [0.37]), 12, 1).fine_gradient == pytest.approx(-2, rel=0.01)


def test_asian():
    model = ms.SDE(
        lambda x: (100, 0),
        lambda t, s, x: (RATE * s[0], s[0]),
        lambda t, s, x: (0.2 * s[0], 0),
        lambda s, x: call(s[1], x),
    )
    assert_estimates(ms.Problem(model), 0.0058, 5.763088)
    assert variance_rate(ms.Problem(model)) > 1.8


def test_lookback():
    model = black_scholes(lambda s, x, low: DISCOUNT * (s - low), track={"low": ms.Minimum(0)})
    problem = ms.Problem(model, START)
    estimate = assert_estimates(problem, 0.017, 17.216802)
    assert estimate.gradient[0] == pytest.approx(estimate.value / 100)
    assert variance_rate(problem) > 1.7
    assert_telescopes(problem)


def down_and_out(spot, volatility, barrier=85):
    reflected = known.black_scholes(barrier**2 / spot, volatility)[0]
    weight = (barrier / spot) ** (2 * RATE / volatility**2 - 1)
    return known.black_scholes(spot, volatility)[0] - weight * reflected


def test_barrier():
    track = {"alive": ms.Survival(0, "barrier")}
    model = black_scholes(lambda s, x, alive: alive * call(s, x), track=track)
    problem = ms.Problem(model, START, data={"barrier": 85})
    estimate = assert_estimates(problem, 0.01, 9.949270)
    delta = (down_and_out(100.01, 0.2) - down_and_out(99.99, 0.2)) / 0.02
    assert estimate.gradient[0] == pytest.approx(delta, abs=0.01)
    assert variance_rate(problem) > 1.2


def test_two_tracks_telescope_and_see_a_barrier_above():
    track = {"high": ms.Maximum(0), "alive": ms.Survival(0, 1.0)}
    model = ms.SDE(
        lambda x: 0,
        lambda t, s, x: 0,
        lambda t, s, x: 1,
        lambda s, x, high, alive: (high * alive, high, alive),
        track=track,
    )
    below, above = (sample(ms.Problem(model), level, 400_000, step=level) for level in (0, 1))
    np.testing.assert_allclose(above.coarse.mean(0), below.fine.mean(0), atol=0.005)
    np.testing.assert_allclose(
        above.fine.mean(0)[1:], [2 * norm.pdf(0), 2 * ndtr(1) - 1], atol=0.004
    )


def heston_call(variance, reversion, level, spread, correlation):
    """Lewis's integral of the characteristic function, at spot and strike 100."""

    def integrand(u):
        z = u - 0.5j
        pull = reversion - 1j * correlation * spread * z
        root = np.sqrt(pull**2 + spread**2 * (z**2 + 1j * z))
        ratio, decay = (pull - root) / (pull + root), np.exp(-root)
        steady = reversion * level * (pull - root - 2 * np.log((1 - ratio * decay) / (1 - ratio)))
        passing = variance * (pull - root) * (1 - decay) / (1 - ratio * decay)
        return np.exp(1j * u * RATE + (steady + passing) / spread**2).real / (u**2 + 0.25)

    return 100 - 100 * np.sqrt(DISCOUNT) / np.pi * quad(integrand, 0, 500, limit=200)[0]


def heston(spread, **options):
    model = ms.SDE(
        lambda x: (x[0], 0.04),
        lambda t, s, x: (RATE * s[0], 2 * (0.04 - s[1])),
        lambda t, s, x, spread: (np.sqrt(s[1]) * s[0], spread * s[1] ** 0.5),
        lambda s, x: call(s[0], x),
        correlation=[[1, -0.7], [-0.7, 1]],
        steps=4,
    )
    return ms.Problem(model, [100.0], data={"spread": spread}, **options)


@pytest.mark.parametrize(("spread", "rmse"), [(0.25, 0.01), (0.6, 0.03)])
def test_heston_even_where_the_variance_reaches_zero(spread, rmse):
    assert_estimates(heston(spread), rmse, heston_call(0.04, 2, 0.04, spread, -0.7))


def test_antithetic_paths_make_up_for_the_levy_area():
    assert variance_rate(heston(0.25), (2, 5)) > 1.35


def test_antithetic_paths_telescope_under_cvar():
    assert_telescopes(heston(0.6, risk=ms.CVaR(0.9)), level=2, n=400_000)


def test_linear_quadratic_control_with_ten_components():
    exact = known.LinearQuadratic()
    model = ms.SDE(
        lambda x: np.ones(10),
        lambda t, s, x: exact.mix @ x - exact.decay * s,
        lambda t, s, x: 0.5 * s,
        lambda s, x: np.sum((s - exact.goal) ** 2) / 2,
        steps=2,
    )
    plan = ms.minimize(ms.Problem(model, np.zeros(10)), work=3e6, seed=1, workers=0)
    assert exact.value(plan.x) - exact.best() < 0.01


def test_digitals_compared_as_one_array_each_get_their_own_ramp():
    scales = np.geomspace(0.01, 100, 12).reshape(3, 4)
    model = ms.SDE(
        lambda x: 0,
        lambda t, s, x: 0,
        lambda t, s, x: 1,
        lambda s, x: np.sum(s * scales > x[0] * scales),
    )
    for of, exact in (("value", 12 * ndtr(-1)), ("gradient", -12 * norm.pdf(1))):
        estimate = ms.estimate(ms.Problem(model, [1.0]), 0.02, of, work=1e7, seed=1, workers=0)
        assert estimate.success
        assert getattr(estimate, of) == pytest.approx(exact, abs=0.08)
    # A checkpoint from before goes on with one width, which drowns the smallest scales.
    x = np.ones(1)
    before = model.bind({}, model.freeze_as(0, x, {}))(x, 0, 4000, ms.Stream(1), 0)
    assert before.fine.mean() > 4


@pytest.mark.parametrize("start", [0.0, 9.0])
def test_a_root_at_its_bound_does_not_pass_for_an_optimum(start):
    model = ms.SDE(
        lambda x: 1,
        lambda t, s, x, power: x[1] ** power,
        lambda t, s, x: 0.3,
        lambda s, x: x[0] + x[1] - np.sqrt(x[0]) - s,
    )
    problem = ms.Problem(model, [start] * 2, bounds=[(0, 10)] * 2, data={"power": 0.4})
    assert (sample(problem, 1, 4, x=np.zeros(2)).fine_gradient < -10).all()
    plan = ms.minimize(problem, tol=1e-3, seed=1, workers=0)
    np.testing.assert_allclose(plan.x, [0.25, 0.4 ** (1 / 0.6)], atol=0.04)


@pytest.mark.parametrize(
    ("update", "pay"),
    [
        (lambda hit, over: np.maximum(hit, over), lambda hit: np.where(hit, 0.0, 1.0)),
        (lambda hit, over: np.where(over, 1.0, hit), lambda hit: hit < 0.5),
        (lambda hit, over: np.logical_or(hit, over), lambda hit: hit == 0),
    ],
)
def test_a_flag_that_x_sets_may_be_tested_again(update, pay):
    model = ms.SDE(
        initial=lambda x: (0.0, 0.0),
        drift=lambda t, s, x: (0.0, 0.0),
        diffusion=lambda t, s, x: (1.0, 0.0),
        loss=lambda s, x: pay(s[1]),
        dates=[0.5, 1.0],
        at_date=lambda t, s, x: (s[0], update(s[1], s[0] > x[0])),
    )
    result = ms.estimate(ms.Problem(model, [0.0]), 0.003, "gradient", work=2e7, seed=1, workers=0)
    # A random walk stays below 0 at two dates with the chance 3/8.
    slope = (np.sqrt(2) + 1) / 2 / np.sqrt(2 * np.pi)
    assert result.success
    assert abs(result.value - 3 / 8) < 1.5 * result.value_error
    assert abs(result.gradient[0] - slope) < 0.009
