import collections

import numpy as np
import pytest
from scipy.stats import norm

import mlmc_stream as ms
from mlmc_stream.apps.inventory.factory import inventory
from mlmc_stream.report.presentation import presentation_of

SHOP = {"holding_cost": 1.0, "shortage_cost": 9.0, "demand_mean": 100.0, "demand_deviation": 20.0}
CHAIN = {
    "shop": SHOP | {"supplier": "depot", "outage_chance": 0.02, "cascade_chance": 0.5},
    "kiosk": SHOP | {"supplier": "depot"},
    "depot": {"lead_time": 2, "holding_cost": 0.2, "outage_chance": 0.1, "recovery_chance": 0.4},
}
RUN = {"seed": 1, "workers": 0, "work": 1e8}


@pytest.mark.parametrize("lead_time", [0, 2])
def test_one_echelon_is_the_newsvendor(lead_time):
    problem = inventory({"shop": SHOP | {"lead_time": lead_time}}, cvar_weight=0.0)
    plan, spread = ms.minimize(problem, 0.002, **RUN), 20 * np.sqrt(lead_time + 1)
    assert plan.x[0] == pytest.approx(100 * (lead_time + 1) + spread * norm.ppf(0.9), abs=0.4)
    assert plan.fun == pytest.approx(10 * spread * norm.pdf(norm.ppf(0.9)), rel=0.01)
    assert plan.details["sites"]["shop"]["safety_stock"] == pytest.approx(1.2816 * spread, abs=0.4)
    presentation = presentation_of(plan.details)
    assert presentation.sections(plan)[0].rows[0][0] == "shop"
    assert list(presentation.table(plan))[1][:2] == ("shop", plan.x[0])


def simulated_costs(x, n=200_000):
    """CHAIN, with orders made from inventory positions. Rows are the counted periods."""
    rng, costs = np.random.default_rng(2), []
    stores, depot = np.tile(x[:2, None], n), np.full(n, x[2])
    owed, unsent = np.zeros((2, n)), np.zeros(n)
    transit = collections.deque([np.zeros(n)] * 2)
    depot_out = shop_out = np.zeros(n, dtype=bool)
    for _ in range(2 + 4):
        owed += x[:2, None] - (stores + owed)
        unsent += x[2] - (depot + sum(transit) + unsent - owed.sum(axis=0))
        depot_out = rng.random(n) < np.where(depot_out, 0.6, 0.1)
        shop_out = rng.random(n) < np.where(shop_out, 0.5, 0.02)
        shop_out |= depot_out & (rng.random(n) < 0.5)
        transit.append(unsent * ~depot_out)
        unsent, depot = unsent * depot_out, depot + transit.popleft()
        claims = owed * [~shop_out, np.ones(n)]
        sent = claims * np.minimum(1, depot / (claims.sum(axis=0) + 1e-9))
        depot, owed = depot - sent.sum(axis=0), owed - sent
        stores = stores + sent - np.maximum(rng.normal(100, 20, (2, n)), 0)
        costs.append(0.2 * depot + np.maximum(stores, -9 * stores).sum(axis=0))
    return np.array(costs[2:])


def test_a_network_with_cascading_outages_matches_an_independent_simulation():
    x = np.array([150.0, 130.0, 450.0])
    costs = simulated_costs(x).mean(axis=0)
    cvar = np.sort(costs)[-costs.size // 10 :].mean()
    once = ms.estimate(inventory(CHAIN, stages=1, periods=4), 3.0, x=x, **RUN)
    assert once.value == pytest.approx((costs.mean() + cvar) / 2, rel=0.02)
    nested = ms.estimate(inventory(CHAIN, stages=2, periods=2), 5.0, x=x, **RUN)
    assert nested.outputs[1] + nested.outputs[2] == pytest.approx(costs.mean(), rel=0.03)
    assert nested.value > costs.mean()


def test_aversion_to_risk_raises_the_stock():
    neutral, averse = (
        ms.minimize(inventory(CHAIN, periods=2, cvar_weight=weight), **RUN | {"work": 7e5})
        for weight in (0.0, 0.5)
    )
    assert averse.x.sum() > neutral.x.sum() + 50
    assert averse.details["fill_rate"] > neutral.details["fill_rate"]


@pytest.mark.parametrize(
    ("sites", "words"),
    [
        ({}, "1 to 40 sites"),
        (CHAIN | {"kiosk": SHOP | {"supplier": "deport"}}, "depot"),
        (CHAIN | {"depot": {"holding_cost": 1, "supplier": "shop"}}, "loop"),
        ({"shop": SHOP | {"leadtime": 1}}, "lead_time"),
        ({"shop": SHOP | {"outage_chance": 4}}, "sites.shop.outage_chance"),
        ({"shop": SHOP | {"shortage_cost": 0}}, "needs a shortage_cost"),
        ({"shop": {"holding_cost": 1}}, "No site has demand"),
    ],
)
def test_a_bad_network_is_refused(sites, words):
    with pytest.raises(ms.InputError, match=words):
        inventory(sites)


def test_updates_are_checked_and_move_the_bounds():
    problem = inventory({"shop": SHOP})
    assert problem.revised({"demand_mean": [5000.0]}).problem.upper[0] > 5000 > problem.upper[0]
    with pytest.raises(ms.InputError, match="holding_cost"):
        problem.revised({"holding_cost": [-1.0]})
    with pytest.raises(ms.InputError, match="one number for each"):
        problem.revised({"demand_mean": [1.0, 2.0]})
