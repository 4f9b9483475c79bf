"""Problems with known optima: Birge and Louveaux's two, and one with continuous returns."""

import numpy as np
from scipy.optimize import LinearConstraint

import mlmc_stream as ms


def harvest(t, acres, weather, lp, yields):
    wheat, corn, beet = weather * yields * acres
    bought = lp.variables(2)
    sold = lp.variables(4, upper=[None, None, 6000, None])
    lp.require(
        wheat + bought[0] - sold[0] >= 200,
        corn + bought[1] - sold[1] >= 240,
        sold[2] + sold[3] <= beet,
    )
    lp.pay(acres @ [150, 230, 260] + bought @ [238, 210] - sold @ [170, 150, 36, 10])


def farmer(step=harvest, risk=None, limits=(), **options):
    return ms.Problem(
        ms.LinearStages(step, outcomes=[0.8, 1.0, 1.2], **options),
        x0=[100, 100, 100],
        bounds=[(0, 500)] * 3,
        constraints=[*limits, LinearConstraint([[1, 1, 1]], ub=500)],
        risk=risk or ms.Mean(),
        data={"yields": np.array([2.5, 3, 20])},
        convex=True,
    )


def invest(t, held, returns, lp):
    wealth = returns @ held
    if t < 2:
        held = lp.variables(2)
        lp.require(held.sum() == wealth)
        return held
    shortfall, surplus = lp.variables(2)
    lp.require(wealth + shortfall - surplus == 80)
    return lp.pay(4 * shortfall - surplus)


def asset_management(risk=None, **options):
    return ms.Problem(
        ms.LinearStages(invest, stages=3, outcomes=[(1.25, 1.14), (1.06, 1.12)], **options),
        x0=[27.5, 27.5],
        bounds=[(0, 55)] * 2,
        constraints=LinearConstraint([[1, 1]], 55, 55),
        risk=risk or ms.Mean(),
        convex=True,
    )


def rebalance(t, s, z, lp):
    stock, cash = (100 * s[0], 100 * (1 - s[0])) if t == 0 else s
    wealth = stock * np.exp(0.07 + 0.15 * z[0]) + cash * np.exp(0.02)
    if t == 1:
        return lp.pay(-wealth)
    held = lp.variables(2)
    lp.require(held.sum() == wealth)
    return held


def full_recourse(target=110):
    return ms.Problem(
        ms.LinearStages(rebalance, stages=2),
        x0=[0.5],
        bounds=[(0, 1)],
        constraints=ms.RiskConstraint(ms.Mean(), upper=-target),
        risk=ms.CVaR(0.9),
        convex=True,
    )
