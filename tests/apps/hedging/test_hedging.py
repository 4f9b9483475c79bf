import numpy as np
import pytest
from scipy.special import ndtr

import mlmc_stream as ms
from mlmc_stream.apps.hedging.factory import hedging
from mlmc_stream.report.presentation import presentation_of
from tests import known


def simulated_cvar(x, paths=100_000, parts=8):
    """The default problem, by Euler steps of its own."""
    rng, (share, scale, skew, band, speed) = np.random.default_rng(1), x
    price, variance, shares, loss, step = np.full(paths, 100.0), 0.04, 0.0, 0.0, 0.25 / 13 / parts
    for date in range(13):
        left = 0.25 * (1 - date / 13)
        to_come = 0.04 * left + (np.maximum(variance, 0) - 0.04) * (1 - np.exp(-2 * left)) / 2
        deviation = scale * np.sqrt(to_come)
        upper = np.log(price / 100) / deviation + deviation / 2
        density = np.exp(-(upper**2) / 2) / np.sqrt(2 * np.pi)
        gap = share * ndtr(upper) + skew * density - shares
        trade = speed * np.sign(gap) * np.maximum(abs(gap) - band * density, 0) if date else gap
        shares, loss = shares + trade, loss + (trade + 0.005 * abs(trade)) * price
        for _ in range(parts):
            positive = np.maximum(variance, 0)
            own, other = rng.standard_normal((2, paths)) * np.sqrt(positive * step)
            price = price * np.exp(own - positive * step / 2)
            variance += 2 * (0.04 - positive) * step + 0.3 * (0.51**0.5 * other - 0.7 * own)
    loss += np.maximum(price - 100, 0) - (shares - 0.005 * abs(shares)) * price
    return np.sort(loss)[-paths // 20 :].mean()


def test_the_optimised_hedge_beats_the_delta_hedge_in_an_independent_simulation():
    problem = hedging()
    plan = ms.minimize(problem, work=3e7, seed=1, workers=0)
    optimised, delta = simulated_cvar(plan.x), simulated_cvar(problem.x0)
    assert plan.fun == pytest.approx(optimised, abs=0.05 + 2 * plan.fun_error)
    assert optimised < delta - 0.3
    assert plan.details["comparison"]["delta hedge"]["cvar"] == pytest.approx(delta, abs=0.15)
    presentation = presentation_of(plan.details)
    assert presentation.sections(plan)[0].title == "Policy"
    assert list(presentation.table(plan))[1] == ("delta_share", plan.x[0])


def test_without_costs_the_mean_loss_is_the_black_scholes_price_of_a_put():
    terms = {"maturity": 1.0, "rate": 0.05, "volatility_of_variance": 0.0, "trading_cost": 0.0}
    problem = hedging("put", cvar_weight=0.0, **terms)
    price = known.black_scholes()[0] - 100 * (1 - np.exp(-0.05))
    assert ms.estimate(problem, 0.005, seed=1, workers=0).value == pytest.approx(price, abs=0.02)


def test_bad_parameters_and_updates_are_refused():
    with pytest.raises(ms.InputError, match="correlation"):
        hedging(correlation=-1.5)
    with pytest.raises(ms.InputError, match="at least 25 rebalances"):
        hedging(reversion=50.0, maturity=1.0)
    with pytest.raises(ms.InputError, match="spot"):
        hedging().revised({"spot": -1.0})
    assert hedging().revised({"spot": 105}).problem.data["spot"] == 105
