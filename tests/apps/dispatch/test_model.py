from dataclasses import replace

import numpy as np
import pytest

import mlmc_stream as ms
from mlmc_stream.apps.dispatch import dispatch, load_case
from mlmc_stream.apps.dispatch.lp import solve_lp
from mlmc_stream.apps.dispatch.model import CVAR_LEVELS
from mlmc_stream.apps.dispatch.noise import draw_paths
from mlmc_stream.apps.dispatch.problem import plan_problem
from mlmc_stream.kernels.random import stream_key
from tests.apps.dispatch import scenarios, small_grid

STREAM = ms.Stream(5)


def uneven(case):
    """Knots at 0, 1, 3, 4 and 6 hours."""
    keep = [0, 1, 3, 4, 6]
    return replace(
        case,
        knot_hours=case.knot_hours[keep],
        injections=case.injections[keep],
        units=replace(case.units, on=case.units.on[keep]),
        uncertainty=replace(case.uncertainty, at_knots=case.uncertainty.at_knots[keep]),
    )


CASES = {
    "demo": lambda folder: load_case(hours=8),
    "uneven knots": lambda folder: uneven(load_case(hours=6)),
    "dear curtailment": lambda folder: load_case(hours=6, prices={"curtailment": 150}),
    "windy winter": lambda folder: load_case(grid="rts-gmlc", start="2020-01-07T07:35", hours=5),
    "summer peak": lambda folder: load_case(grid="rts-gmlc", start="2020-07-13T13:00", hours=5),
    "slow units alone": lambda folder: load_case(
        grid=small_grid.write_grid(folder, without=set(small_grid.UNITS) - {"slow"}),
        start=small_grid.START,
        hours=4,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    return CASES[request.param](tmp_path_factory.mktemp("grid"))


def problem_of(case, risk=None):
    return plan_problem(case, risk or ms.Mean(), levels=CVAR_LEVELS)


def random_plan(problem, seed, pull=0.3):
    guess = np.random.default_rng(seed).uniform(problem.lower, problem.upper)
    return problem.project(problem.x0 + pull * (guess - problem.x0), np.ones_like(guess))


def sampler_at(problem, x):
    return problem.model.bind({}, problem.model.freeze(x, {}, {}))


def scenarios_of(problem, level, n):
    stride = CVAR_LEVELS[level].stride
    instants, values = draw_paths(problem.model.noise, stream_key(STREAM), n, stride)
    return instants.T, values.transpose(1, 0, 2), stride / 12


@pytest.mark.parametrize(("level", "n", "pull"), [(1, 30, 0.1), (2, 4, 1.0), (3, 2, 0.3)])
def test_cost_equals_the_lp_on_the_same_scenarios(case, level, n, pull):
    problem = problem_of(case)
    x = random_plan(problem, level, pull)
    pair = sampler_at(problem, x)(x, level, n, STREAM, 0)
    exact = solve_lp(case, *scenarios_of(problem, level, n), x=x).objective
    assert pair.certain + pair.fine[:, 0].mean() == pytest.approx(exact, rel=1e-8)


def test_gradient_matches_differences(case):
    problem = problem_of(case)
    rng = np.random.default_rng(0)
    x = rng.uniform(problem.lower, problem.upper) / 3 + 2 * problem.x0 / 3
    sampler = sampler_at(problem, x)

    def cost(x):
        pair = sampler(x, 2, 4, STREAM, 1)
        return pair.certain + pair.fine[:, 0], pair.certain_gradient + pair.fine_gradient

    for direction in rng.standard_normal((5, x.size)) * (problem.upper > problem.lower):
        slope = (cost(x + 1e-4 * direction)[0] - cost(x - 1e-4 * direction)[0]) / 2e-4
        np.testing.assert_allclose(cost(x)[1] @ direction, slope, rtol=1e-4, atol=1e-2)


def test_paths_follow_the_error_model():
    case = load_case(hours=6)
    instants, values = draw_paths(problem_of(case).model.noise, 1, 60_000, 12)
    expected = scenarios.draw_paths(case, 5000)
    for offset in (0, 7):
        drawn = values[:, instants[0] == offset].transpose(1, 0, 2).reshape(-1, values[:, 0].size)
        wanted = expected[:, offset::12].reshape(5000, -1)
        spread = wanted.std(axis=0) + 1e-6
        assert np.abs((drawn.mean(axis=0) - wanted.mean(axis=0)) / spread).max() < 0.1
        difference = np.cov(drawn / spread, rowvar=False) - np.cov(wanted / spread, rowvar=False)
        assert np.abs(difference).max() < 0.2


def test_levels_telescope_under_cvar():
    problem = dispatch(hours=6, cvar_level=0.9, cvar_weight=0.7)
    multilevel = ms.estimate(
        problem, samples_per_level=[20_000, 2000, 2000, 500], seed=1, workers=0
    )
    plain = ms.estimate(problem, samples_per_level=[0, 0, 0, 8000], seed=2, workers=0)
    assert abs(multilevel.value - plain.value) < 4 * np.hypot(multilevel.rmse, plain.rmse)


@pytest.mark.parametrize("risk", [ms.Mean(), ms.CVaR(0.9, 0.5)])
def test_plans_as_well_as_the_lp_out_of_sample(risk):
    case = load_case(hours=6)
    problem = problem_of(case, risk)
    lp = solve_lp(case, *scenarios.draw_scenarios(case, 100), risk=risk)
    plan = ms.minimize(problem, work=6e4, seed=1, workers=0)
    scores = [
        ms.estimate(problem, x=x, samples_per_level=[0, 0, 0, 4000], seed=9, workers=0).value
        for x in (plan.x, lp.x, problem.x0)
    ]
    assert scores[0] < scores[1] * (1 + 2e-4)
    assert scores[0] < scores[2]


def test_the_schedule_meets_limits_and_ramps(case):
    details = ms.minimize(problem_of(case), work=3000, seed=1, workers=0).details
    units, batteries, megawatts = case.units, case.batteries, details["schedule"]["mw"]
    hours = np.diff(case.knot_hours)[:, None]
    output = np.array([megawatts[unit] for unit in units.ids]).T
    assert (units.on * units.minimum <= output).all() and (output <= units.on * units.maximum).all()
    ramps = np.maximum(hours * units.ramp, (units.on[1:] != units.on[:-1]) * units.minimum)
    assert (np.abs(np.diff(output, axis=0)) <= ramps + 1e-6).all()
    np.testing.assert_array_equal(output[0], units.initial)
    for index, battery in enumerate(batteries.ids):
        power, stored = np.array(megawatts[battery][:-1]), details["storage_mwh"][battery]
        one_way = np.sqrt(batteries.round_trip[index])
        drawn = hours[:, 0] * np.where(power > 0, power / one_way, power * one_way)
        np.testing.assert_allclose(-np.diff(stored), drawn, atol=1e-6)
        assert np.abs(power).max() <= batteries.power[index]
        assert min(stored) >= 0 and stored[0] <= stored[-1] <= batteries.energy[index]
    up = (units.on * np.minimum(units.maximum - output, units.ramp / 6)).sum(axis=1)
    np.testing.assert_allclose(details["reserve"]["up_mw"], up)


def test_a_binding_line_s_shadow_cost_is_the_value_of_its_rating():
    case = load_case(hours=12)
    problem = problem_of(case)
    plan = ms.minimize(problem, work=1e4, seed=1, workers=0)
    lines = plan.details["binding_lines"]
    name = lines[0]["line"]
    extra = 0.01 * (np.array(case.network.lines) == name)
    network = replace(
        case.network,
        normal_rating=case.network.normal_rating + extra,
        emergency_rating=case.network.emergency_rating + extra,
    )
    costs = [
        ms.estimate(p, x=plan.x, samples_per_level=[0, 3000], seed=1, workers=0).value
        for p in (problem, problem_of(replace(case, network=network)))
    ]
    reported = sum(line["shadow_cost"] for line in lines if line["line"] == name)
    assert reported == pytest.approx((costs[0] - costs[1]) / 0.01, rel=0.3)
