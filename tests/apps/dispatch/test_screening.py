from dataclasses import replace

import numpy as np
import pytest

import mlmc_stream as ms
from mlmc_stream.apps.dispatch import load_case, screening
from mlmc_stream.apps.dispatch.lp import solve_lp
from mlmc_stream.apps.dispatch.noise import draw_paths
from mlmc_stream.apps.dispatch.problem import plan_problem
from mlmc_stream.apps.dispatch.recourse import settle
from mlmc_stream.apps.dispatch.rows import NO_ROW, form_rows
from mlmc_stream.apps.dispatch.schedule import schedule_of
from tests.apps.dispatch.scenarios import draw_scenarios


@pytest.fixture(scope="module")
def congested():
    """The demo with weak lines: many limits stay exceeded whatever is curtailed."""
    case = load_case(hours=3)
    weak = {name: getattr(case.network, name) / 4 for name in ("normal_rating", "emergency_rating")}
    return replace(case, network=replace(case.network, **weak))


def test_screened_rows_cost_what_the_lp_finds_on_all_rows(congested):
    problem = plan_problem(congested, ms.Mean())
    model, x = problem.model, problem.x0
    instants, values = draw_paths(model.noise, 3, 5, 12)
    schedule, rows = schedule_of(model.plant, x), form_rows(model.flows, model.screen(x))
    no_usage = np.zeros((0, 0, 0))
    outputs, _ = settle(model.balancing, rows, schedule, instants, values, 1.0, 1, False, no_usage)
    exact = solve_lp(congested, instants.T, values.transpose(1, 0, 2), 1.0, x=x)
    assert exact.line_rows > 20 * instants.size
    assert schedule.cost + outputs[0, :, 0].mean() == pytest.approx(exact.objective, rel=1e-8)


def test_a_line_that_bound_stays_checked_on_both_levels(congested):
    problem = plan_problem(congested, ms.Mean())
    first = problem.model.freeze(problem.x0, {}, {})
    relaxed = plan_problem(load_case(hours=3), ms.Mean())
    later = relaxed.model.freeze(relaxed.x0, {}, first)
    assert not np.isin(first["watched"], relaxed.model.screen(relaxed.x0)).all()
    for risky, screened in zip(later["risky"], later["screened"], strict=True):
        assert set(first["watched"]) <= set(risky) - {NO_ROW} <= set(screened)
        assert len(set(screened) - {NO_ROW}) == (screened != NO_ROW).sum()


def test_too_many_rows_are_refused(congested, monkeypatch):
    monkeypatch.setattr(screening, "MAX_ROW_BYTES", 10_000)
    with pytest.raises(ms.InputError, match="line limits can bind at once"):
        plan_problem(congested, ms.Mean())


def test_balanced_paths_keep_their_law_and_steady_their_mean(congested):
    noise = plan_problem(congested, ms.Mean()).model.noise
    plain, balanced = (
        np.array([draw_paths(each, key, 4, 12)[1][-1, :, -1] for key in range(4000)])
        for each in (noise, noise._replace(is_balanced=True))
    )
    assert balanced.mean() == pytest.approx(plain.mean(), abs=0.05 * plain.std())
    assert balanced.std() == pytest.approx(plain.std(), rel=0.05)
    assert balanced.mean(axis=1).std() < 0.7 * plain.mean(axis=1).std()


def test_a_short_run_on_a_congested_grid_comes_close_to_the_lp(congested):
    problem = plan_problem(congested, ms.Mean())
    plan = ms.minimize(problem, work=3000, seed=0, workers=0)
    peer = solve_lp(congested, *draw_scenarios(congested, 20))
    first, ours, theirs = (
        ms.estimate(problem, x=x, samples_per_level=[0, 500], seed=1, workers=0).value
        for x in (problem.x0, plan.x, peer.x)
    )
    assert ours - theirs < 0.01 * (first - theirs)
