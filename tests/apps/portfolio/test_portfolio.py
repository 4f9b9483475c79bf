"""Reference values are from closed forms and quadrature, for the three demonstration assets."""

import json

import numpy as np
import pandas as pd
import pytest

import mlmc_stream as ms
from mlmc_stream.apps.portfolio.factory import portfolio
from mlmc_stream.apps.portfolio.frontier import frontier
from mlmc_stream.report.presentation import presentation_of

HERE = {"seed": 1, "workers": 0}
LEVELS = [0.95, 0.9, 0.8, 0.75]
BEST = [
    [0.614708, 0.220572, 0.164721],
    [0.589521, 0.231582, 0.178897],
    [0.542806, 0.252284, 0.204911],
    [0.516863, 0.263927, 0.219210],
]


def nested(periods):
    levels = LEVELS[:periods]
    return portfolio(
        periods=periods, risk="nested", by_period=True, cvar_level=levels, cvar_weight=0.5
    )


@pytest.mark.parametrize(
    ("periods", "equal"), [(1, -96.730062), (2, -94.868636), (3, -94.588549), (4, -94.888231)]
)
def test_nested_risk_of_equal_weights(periods, equal):
    found = ms.estimate(nested(periods), 0.03, work=3e7, **HERE)
    assert found.value == pytest.approx(equal, abs=0.09)


@pytest.mark.parametrize("periods", [1, 2, 4])
def test_nested_optimum(periods):
    plan = ms.minimize(nested(periods), 0.01, work=1e8, **HERE)
    assert plan.success
    assert plan.x == pytest.approx(np.ravel(BEST[:periods]), abs=0.02)


def test_terminal_cvar_with_a_target():
    plan = ms.minimize(portfolio(periods=4, target=134), 0.01, work=2e7, **HERE)
    assert plan.success
    assert plan.x == pytest.approx([0.276433, 0.358184, 0.365383], abs=0.02)
    assert plan.multipliers[0] == pytest.approx(1.010508, abs=0.06)
    details = plan.details
    assert details["expected_wealth"] == pytest.approx(134, abs=0.01)
    assert details["cvar"] == pytest.approx(100 - 82.379301, abs=2 * details["cvar_error"])
    assert details["value_at_risk"] == pytest.approx(100 - 90.007054, abs=1)
    assert json.loads(json.dumps(details)) == details
    presentation = presentation_of(plan.details)
    assert presentation.sections(plan)[0].rows[2][0] == "bonds"
    assert list(presentation.table(plan))[:2] == [["asset", "weight"], ("bonds", plan.x[0])]


@pytest.mark.parametrize(
    ("level", "cvar", "multiplier"),
    [(0.9, 0.096975, 14.193955), (0.95, 0.115908, 16.858156), (0.99, 0.152977, 22.074376)],
)
def test_rockafellar_and_uryasev(level, cvar, multiplier):
    covariance = np.array(
        [
            [0.00324625, 0.00022983, 0.00420395],
            [0.00022983, 0.00049937, 0.00019247],
            [0.00420395, 0.00019247, 0.00764097],
        ]
    )
    volatility = np.sqrt(np.diag(covariance))
    problem = portfolio(
        returns="normal",
        mean=[0.010111, 0.0043532, 0.0137058],
        volatility=volatility,
        correlation=np.round(covariance / np.outer(volatility, volatility), 12),
        wealth=1,
        target=1.011,
        cvar_level=level,
    )
    plan = ms.minimize(problem, 1e-5, work=3e6, **HERE)
    assert plan.x == pytest.approx([0.452011, 0.115573, 0.432416], abs=0.04)
    assert plan.details["cvar"] == pytest.approx(cvar, abs=2 * plan.details["cvar_error"])
    assert plan.multipliers[0] == pytest.approx(multiplier, rel=0.05)


COSTLY = {"periods": 3, "by_period": True, "trading_cost": 0.05, "holdings": {"bonds": 0.9}}
X = np.array([0.5, 0.3, 0.2, 0.2, 0.4, 0.4, 0.25, 0.4, 0.35])


def test_trading_costs_match_a_simulation_of_the_holdings():
    rng, volatility = np.random.default_rng(2), np.array([0.08, 0.15, 0.22])
    covariance = np.outer(volatility, volatility) * [[1, 0.1, 0], [0.1, 1, 0.3], [0, 0.3, 1]]
    wealth, held = np.full((200_000, 1), 100.0), np.array([90.0, 0, 0])
    for weights in X.reshape(3, 3):
        wealth = wealth - 0.05 * np.abs(wealth * weights - held).sum(axis=1, keepdims=True)
        logs = rng.multivariate_normal([0.03, 0.06, 0.08], covariance, len(wealth))
        held = wealth * weights * np.exp(logs)
        wealth = held.sum(axis=1, keepdims=True)
    found = ms.estimate(portfolio(**COSTLY, target=100), x=X, work=1e6, **HERE)
    assert found.value == pytest.approx(-np.sort(wealth[:, 0])[:10_000].mean(), abs=0.3)
    assert 100 - found.outputs[1] == pytest.approx(wealth.mean(), abs=0.15)


@pytest.mark.parametrize(("risk", "level"), [("terminal", 0), ("nested", 1)])
def test_gradients_match_differences(risk, level):
    problem = portfolio(**COSTLY, target=100, risk=risk)
    sampler = problem.model.bind(problem.data, {})
    here = sampler(X, level, 3, ms.Stream(1), 2)
    for i, step in enumerate(1e-8 * np.eye(9)):
        there = sampler(X + step, level, 3, ms.Stream(1), 2)
        for side in range(level + 1):
            slope = (there[side] - here[side]) / 1e-8
            assert here[2 + side][..., i] == pytest.approx(slope, abs=1e-3)


def test_the_frontier_rises_and_passes_through_the_optimum():
    found = frontier(ms.minimize(portfolio(target=107), 0.02, work=1e6, **HERE))
    risks, wealths = np.transpose(found.points)
    assert (np.diff(risks) > -0.05).all()
    assert wealths[-1] == pytest.approx(100 * np.exp(0.08 + 0.22**2 / 2))
    assert np.interp(107, wealths, risks) == pytest.approx(found.plan.risk, abs=0.3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"target": 200}, "at most 110.9"),
        ({"max_weight": 0.3}, "at least 1/3"),
        ({"holdings": {"bond": 1}}, "did you mean 'bonds'"),
        ({"holdings": {"bonds": 0.7, "small stocks": 0.7}}, "add up to 1.4"),
        ({"mean": [0, 0]}, "a mean and a volatility"),
        ({"mean": [0, 0], "volatility": [0.1]}, "volatility has 1 numbers for 2 assets"),
        ({"returns": "bootstrap"}, "needs prices"),
        ({"cvar_level": [0.9, 0.8]}, "lists 2 levels"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(ms.InputError, match=message):
        portfolio(**parameters)


def test_holdings_that_come_by_update_end_convexity():
    assert portfolio().convex
    assert not portfolio().revised({"holdings": [0.5, 0, 0]}).problem.convex


def test_a_labelled_table_is_not_read_by_position():
    with pytest.raises(ms.InputError, match=r"correlation is matched by position.*to_numpy"):
        portfolio(correlation=pd.DataFrame(np.eye(3)))


def test_updates_are_checked():
    problem = portfolio(target=107)
    assert problem.revised({"target": 108}).problem.data["target"] == 108
    for changes in ({"target": 200}, {"volatility": [-1, 1, 1]}, {"holdings": [1.0]}):
        with pytest.raises(ms.InputError):
            problem.revised(changes)
