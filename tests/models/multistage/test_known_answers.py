import numpy as np
import pytest
from scipy.optimize import LinearConstraint
from scipy.stats import norm

import mlmc_stream as ms
from tests.models.multistage import examples

RUN = {"seed": 1, "workers": 0, "work": 2e8}


def normal_cvar(level):
    return norm.pdf(norm.ppf(level)) / (1 - level)


@pytest.mark.parametrize(
    ("problem", "known"),
    [(examples.fixed_mix, examples.FIXED_MIX), (examples.volatility, examples.VOLATILITY)],
)
def test_value_gradient_and_threshold_of_a_cvar_of_a_cvar(problem, known):
    value = ms.estimate(problem(), 0.03, **RUN)
    gradient = ms.estimate(problem(), 0.15, of="gradient", **RUN)
    assert value.success and gradient.success
    assert value.value == pytest.approx(known["value"], abs=0.09)
    assert gradient.gradient == pytest.approx(known["gradient"], abs=0.4)
    assert gradient.value_at_risk == pytest.approx(known["threshold"], abs=0.3)


@pytest.mark.parametrize("sampling", ["auto", "random"])
def test_the_mean_of_an_inner_cvar(sampling):
    estimate = ms.estimate(examples.fixed_mix([ms.Mean(), ms.CVaR(0.9)], sampling), 0.02, **RUN)
    assert estimate.value == pytest.approx(examples.MEAN_OF_INNER_CVAR, abs=0.06)


@pytest.mark.parametrize(("stages", "rmse"), [(2, 0.02), (3, 0.1), (4, 0.3)])
def test_nested_mean_cvar_at_equal_weights(stages, rmse):
    estimate = ms.estimate(examples.three_assets(stages), rmse, **RUN)
    assert estimate.success
    assert estimate.value == pytest.approx(examples.EQUAL_WEIGHT_VALUES[stages], abs=3 * rmse)


def test_the_best_weights_for_two_stages():
    plan = ms.minimize(examples.three_assets(2), 0.02, **RUN)
    assert plan.success
    assert plan.x == pytest.approx(examples.BEST_WEIGHTS[:2].ravel(), abs=0.03)
    assert plan.fun == pytest.approx(examples.BEST_VALUES[2], abs=0.02 + 1.5 * plan.fun_error)


def test_the_gap_bound_holds_under_state_dependent_volatility():
    plans = [ms.minimize(examples.volatility(), 0.02, **RUN | {"seed": seed}) for seed in range(5)]
    misses = [plan.x - examples.VOLATILITY_OPTIMUM["x"] for plan in plans]
    gaps = np.array([miss @ examples.VOLATILITY_HESSIAN @ miss / 2 for miss in misses])
    assert all(plan.success for plan in plans)
    assert (gaps <= [plan.gap for plan in plans]).sum() >= 4


def test_plain_paths_meet_a_target_for_the_mean_at_the_known_price():
    plan = ms.minimize(examples.with_target(), 0.01, **RUN)
    assert plan.x == pytest.approx(examples.TARGET["x"], abs=0.01)
    assert plan.fun == pytest.approx(examples.TARGET["value"], abs=0.01 + 1.5 * plan.fun_error)
    assert plan.multipliers[-1] == pytest.approx(examples.TARGET["price"], rel=0.05)


def _walk(**settings):
    return ms.Multistage(
        initial=lambda x: 0.0,
        step=lambda t, s, z, x: s + x[0] * z[0],
        loss=lambda s, x: (s - 4 * x[0], s**2),
        **settings,
    )


def test_stages_of_several_periods_add_their_normal_cvars_and_other_outputs_are_means():
    problem = ms.Problem(_walk(periods=[1, 4]), [1.0], risk=[ms.CVaR(0.9), ms.CVaR(0.8, 0.5)])
    estimate = ms.estimate(problem, 0.005, **RUN)
    exact = normal_cvar(0.9) + 2 * 0.5 * normal_cvar(0.8) - 4
    assert estimate.value == pytest.approx(exact, abs=0.015)
    assert estimate.gradient == pytest.approx([exact], abs=0.03)
    assert estimate.outputs[1] == pytest.approx(5, abs=0.1)


def test_a_risk_constraint_on_another_output_of_a_nested_risk():
    limit = ms.RiskConstraint(ms.Mean(), 2.0, output=1)
    problem = ms.Problem(_walk(), [0.5], [(0, 3)], limit, [ms.CVaR(0.8)] * 2)
    plan = ms.minimize(problem, 0.02, **RUN)
    assert plan.x == pytest.approx([1.0], abs=0.02)
    assert plan.multipliers[-1] == pytest.approx((4 - 2 * normal_cvar(0.8)) / 4, rel=0.1)


def test_a_policy_that_reacts_to_the_state_learns_to_cancel_the_first_shock():
    model = ms.Multistage(
        initial=lambda x: 0.0,
        step=lambda t, s, z, x, spread: s - x[0] * s + spread[t] * z[0],
        loss=lambda s, x: s**2,
    )
    risk = [ms.CVaR(0.9), ms.Mean()]
    problem = ms.Problem(model, [0.3], [(0, 2)], risk=risk, data={"spread": [1.0, 0.5]})
    assert ms.minimize(problem, 0.01, **RUN).x == pytest.approx([1.0], abs=0.05)


@pytest.mark.parametrize(
    ("level", "cvar", "price"),
    [(0.9, 0.0969748242, 14.1939552), (0.95, 0.115907789, 16.8581561), (0.99, 0.1529765, 22.07438)],
)
def test_the_normal_portfolio_of_rockafellar_and_uryasev(level, cvar, price):
    means = np.array([0.010111, 0.0043532, 0.0137058])
    root = np.linalg.cholesky(
        [
            [0.00324625, 0.00022983, 0.00420395],
            [0.00022983, 0.00049937, 0.00019247],
            [0.00420395, 0.00019247, 0.00764097],
        ]
    )
    model = ms.Multistage(
        lambda x: 0.0, lambda t, s, z, x: x @ (means + root @ z), lambda s, x: -s, 1, 3
    )
    limits = [LinearConstraint(np.ones(3), 1, 1), LinearConstraint(means, 0.011)]
    problem = ms.Problem(model, [1 / 3] * 3, [(0, 1)] * 3, limits, ms.CVaR(level))
    plan = ms.minimize(problem, 1e-6, **RUN)
    assert plan.x == pytest.approx([0.452011311, 0.115573182, 0.432415507], abs=0.02)
    assert plan.fun == pytest.approx(cvar, abs=1.5 * plan.fun_error)
    assert plan.multipliers[1] == pytest.approx(price, rel=0.02)
