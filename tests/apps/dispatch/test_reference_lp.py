from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from mlmc_stream.apps.dispatch import load_case
from mlmc_stream.apps.dispatch.lp import InfeasibleError, solve_lp
from mlmc_stream.core.risk import CVaR
from tests.apps.dispatch.scenarios import draw_scenarios
from tests.apps.dispatch.small_grid import UNITS, write_grid


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """One farm, so that the recourse is a search along a line."""
    grid = write_grid(tmp_path_factory.mktemp("grid"), ["solar"])
    options = {"prices": {"curtailment": 3}, "error_model": {"spread": 3}}
    return load_case(grid=grid, start="2021-03-15T10:00", hours=6, **options)


def losses(case, x, instants, values, hours_each):
    """The loss of each scenario, straight from the definition."""
    units, noise, tariff, network = case.units, case.uncertainty, case.tariff, case.network
    output, stored = np.split(x.reshape(len(case.knot_hours), -1), [len(units.ids)], axis=1)
    widths = np.diff(np.column_stack([units.segment_starts, units.maximum]))
    filled = np.clip(output[:, :, None] - units.segment_starts, 0, widths)
    fuel = (units.on * (units.minimum_cost + (filled * units.marginal_costs).sum(2))).sum(1)
    rates, root = -np.diff(stored, axis=0), np.sqrt(case.batteries.round_trip)
    spent = np.maximum((1 - root) * rates, (1 - 1 / root) * rates).sum()
    ups = (units.on * np.minimum(units.maximum - output, units.ramp / 6)).sum(1)
    downs = (units.on * np.minimum(output - units.minimum, units.ramp / 6)).sum(1)
    buses = np.eye(case.injections.shape[1])

    def rate(instant, value):
        knot, later = divmod((instant + 0.5) / 12, 1)

        def at(array):
            return (1 - later) * array[int(knot)] + later * array[int(knot) + 1]

        uncurtailed = at(case.injections) + at(output) @ buses[units.bus]
        uncurtailed += rates[int(knot)] @ buses[case.batteries.bus]
        uncurtailed += (value - at(noise.at_knots)) @ noise.bus_shares
        edges = [-1e5, -at(downs), 0, *(at(ups) + np.cumsum([0, *tariff.peaker_capacities])), 1e5]
        slopes = [-tariff.surplus, tariff.down_regulation, tariff.up_regulation]
        heights = np.cumsum([0, *np.diff(edges) * [*slopes, *tariff.peaker_prices, 5000]])

        def cost(curtailed):
            injections = uncurtailed - curtailed * noise.bus_shares[0]
            flows = network.shift_factors @ injections
            after = flows + network.outage_factors * flows[network.contingencies, None]
            excess = np.maximum(np.abs(flows) - network.normal_rating, 0).sum()
            excess += np.maximum(np.abs(after) - network.emergency_rating, 0).sum()
            balance = np.interp(-injections.sum(), edges, heights - heights[2])
            return tariff.curtailment * curtailed + balance + tariff.overload * excess

        return minimize_scalar(cost, bounds=(0, value[0]), options={"xatol": 1e-10}).fun

    recourse = [sum(map(rate, *scenario)) for scenario in zip(instants, values, strict=True)]
    return np.trapezoid(fuel) + tariff.up_regulation * spent + hours_each * np.array(recourse)


def test_the_objective_is_the_cost_of_the_plan_by_the_definition(case):
    scenarios = draw_scenarios(case, 8, stride=6)
    mean, averse = solve_lp(case, *scenarios), solve_lp(case, *scenarios, CVaR(0.75, 0.6))
    assert mean.line_rows > 0
    assert mean.objective == pytest.approx(losses(case, mean.x, *scenarios).mean(), rel=1e-6)
    loss = np.sort(losses(case, averse.x, *scenarios))
    assert averse.objective == pytest.approx(0.4 * loss.mean() + 0.6 * loss[-2:].mean(), rel=1e-6)


def test_a_given_plan_is_scored_on_other_scenarios(case):
    plan = solve_lp(case, *draw_scenarios(case, 2)).x
    scenarios = draw_scenarios(case, 10, seed=5)
    score = solve_lp(case, *scenarios, x=plan).objective
    assert score == pytest.approx(losses(case, plan, *scenarios).mean(), rel=1e-6)
    assert score > solve_lp(case, *scenarios).objective
    with pytest.raises(InfeasibleError):
        solve_lp(case, *scenarios, x=plan + 1)


def test_with_nothing_but_load_all_of_it_is_lost(tmp_path):
    grid = write_grid(tmp_path, list(UNITS))
    case = load_case(grid=grid, start="2021-03-15", hours=2, prices={"overload": 0})
    instants, values, hours_each = draw_scenarios(case, 1)
    assert solve_lp(case, instants, values, hours_each).objective == pytest.approx(
        5000 * values.sum()
    )


def test_outage_limits_bind_on_the_demo_grid_and_curtailment_relieves_them():
    demo = load_case()
    scenarios = draw_scenarios(demo, 10)
    cost = solve_lp(demo, *scenarios).objective
    assert cost > solve_lp(load_case(contingencies="none"), *scenarios).objective + 1000
    dearer = replace(demo, tariff=replace(demo.tariff, overload=1e5))
    assert solve_lp(dearer, *scenarios).objective == pytest.approx(cost)
