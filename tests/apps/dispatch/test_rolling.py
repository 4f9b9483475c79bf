import json
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlmc_stream as ms
from mlmc_stream.apps.dispatch import dispatch
from mlmc_stream.apps.dispatch.carrying import shift
from mlmc_stream.apps.dispatch.lp import solve_lp
from mlmc_stream.apps.dispatch.noise import draw_paths
from mlmc_stream.apps.dispatch.tails import deviation_of, point_forecast
from mlmc_stream.kernels.random import stream_key
from tests.apps.dispatch import scenarios, small_grid
from tests.apps.dispatch.own_grid import write_files
from tests.runtime.toys import last_plan

HOURS = 4
MINIMUM = {"coal_1": 8, "coal_2": 8, "coal_3": 8, "gas_1": 4, "gas_2": 4, "gas_3": 4, "gas_5": 3}


def at(minutes):
    return f"2020-07-{13 + minutes // 1440}T{minutes % 1440 // 60:02}:{minutes % 60:02}"


def updated(problem, x=None, **changes):
    x = problem.x0 if x is None else x
    revision = problem.revised(problem.completed(changes, x))
    return revision.problem, revision.carry(x)


def warnings_of(problem):
    return " ".join(problem.data["memory"]["warnings"])


def column(problem, x, name):
    return x.reshape(len(problem.case.knot_hours), -1)[:, problem.case.chains.index(name)]


def running(values):
    return {name: value for name, value in values.items() if value}


def assert_within_limits(problem, x):
    """From the units' own data, and not from the problem's set."""
    units, hours = problem.case.units, np.diff(problem.case.knot_hours)[:, None]
    outputs = x.reshape(len(hours) + 1, -1)[:, : len(units.ids)]
    assert (units.on * units.minimum - 1e-7 <= outputs).all()
    assert (outputs <= units.on * units.maximum + 1e-7).all()
    rates = np.where(np.diff(units.on, axis=0), np.maximum(units.ramp, units.minimum), units.ramp)
    assert (np.abs(np.diff(outputs, axis=0)) <= hours * rates + 1e-7).all()


@pytest.fixture(scope="module")
def first():
    return dispatch(hours=HOURS)


@pytest.fixture(scope="module")
def moving(first):
    return updated(first, time=at(60), measured={"mw": {"coal_1": 150}})[0]


def test_the_horizon_moves_and_the_plan_with_it(first):
    problem, x = first, ms.minimize(first, work=3000, seed=1, workers=0).x
    before = problem.case.values_at(x, 2.0)
    for minutes in range(0, 65, 5):
        soon = problem.case.values_at(x, 10 / 60 if minutes else 5 / 60)
        problem, x = updated(problem, x, time=at(minutes))
        assert running(problem.case.values_at(x, 5 / 60)) == pytest.approx(running(soon))
        assert_within_limits(problem, x)
    assert problem.case.start == datetime(2020, 7, 13, 1)
    assert (60 * problem.case.knot_hours).round().tolist() == [
        0,
        5,
        10,
        15,
        30,
        45,
        60,
        120,
        180,
        240,
    ]
    assert running(problem.case.values_at(x, 1.0)) == pytest.approx(running(before))


def test_the_cost_of_a_moved_plan_equals_the_lp_s_with_units_half_started(first):
    commitment = {"gas_5": [0, 1, 1, 0], "coal_3": [1, 0, 0, 1]}
    problem, _ = updated(first, time=at(0), commitment=commitment, measured={"mw": {"gas_5": 0}})
    problem, x = updated(problem, time=at(25), derates={"coal_1": 120, "wind_1": 100})
    assert ((problem.case.units.on > 0) & (problem.case.units.on < 1)).sum() > 4
    model, stream = problem.model, ms.Stream(3)
    pair = model.bind({}, model.freeze(x, {}, {}))(x, 1, 24, stream, 0)
    instants, values = draw_paths(model.noise, stream_key(stream), 24, 12)
    exact = solve_lp(problem.case, instants.T, values.transpose(1, 0, 2), 1.0, x=x).objective
    assert pair.certain + pair.fine[:, 0].mean() == pytest.approx(exact, rel=1e-8)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    steps=st.lists(
        st.fixed_dictionaries(
            {"wait": st.sampled_from([0, 5, 20, 55, 300, 2000])},
            optional={
                "outages": st.sampled_from([[], ["nuclear_1"], ["coal_1", "battery_1", "wind_2"]]),
                "derates": st.sampled_from([{}, {"gas_1": 100, "battery_1": 10}]),
                "commitment": st.sampled_from([{}, {"nuclear_1": False}, {"oil_1": [1, 0, 1]}]),
                "measured": st.builds(
                    lambda nuclear, gas, mwh: {
                        "mw": {"nuclear_1": nuclear, "gas_1": gas},
                        "mwh": {"battery_1": mwh},
                    },
                    st.floats(0, 300),
                    st.floats(0, 260),
                    st.floats(0, 240),
                ),
            },
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_history_leaves_a_feasible_plan_that_the_data_alone_rebuild(first, steps):
    problem, x, minutes = first, first.x0, 0
    for step in steps:
        minutes += step.pop("wait")
        problem, x = updated(problem, x, time=at(minutes), **step)
        assert_within_limits(problem, x)
    again = first.revised(json.loads(json.dumps(problem.data))).problem
    np.testing.assert_array_equal([again.lower, again.upper], [problem.lower, problem.upper])
    np.testing.assert_array_equal(again.case.uncertainty.mean, problem.case.uncertainty.mean)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(minutes=st.integers(12, 50).map(lambda periods: 5 * periods), seed=st.integers(0, 99))
def test_shifted_squares_stay_positive(moving, minutes, seed):
    later = updated(moving, time=at(minutes))[0]
    squares = 10 ** np.random.default_rng(seed).uniform(-40, 9, moving.x0.size)
    assert (shift(moving.case, later.case, squares) >= 0).all()


def test_telemetry_anchors_the_plan_and_conditions_the_noise(first):
    measured = {
        "mw": {"coal_1": 133, "wind_1": 40},
        "mwh": {"battery_1": 17},
        "load": {"south": 500},
    }
    problem, x = updated(first, time=at(30), measured=measured)
    assert (column(problem, x, "coal_1")[0], column(problem, x, "battery_1")[0]) == (133, 17)
    noise, blind = problem.case.uncertainty, updated(first, time=at(30))[0]
    wind, load = noise.names.index("wind_1"), noise.names.index("load south")
    assert point_forecast(noise)[0, [wind, load]] == pytest.approx([40, 500], abs=6)
    assert deviation_of(noise)[0, load] < 0.6 * deviation_of(blind.case.uncertainty)[0, load]
    assert "Nothing has been measured since 2020-07-13T00:00" in warnings_of(blind)
    assert "wind_2" in warnings_of(problem) and "wind_1" not in warnings_of(problem)


def test_new_forecasts_replace_those_of_the_files_where_they_reach(moving):
    forecasts = {"minutes": 30, "mw": {"wind_1": [10, 10, 10, 10]}}
    case = updated(moving, forecasts=forecasts)[0].case
    is_covered = case.knot_hours <= 2
    new, old = case.uncertainty.at_knots[:, 0], moving.case.uncertainty.at_knots[:, 0]
    np.testing.assert_allclose(new, np.where(is_covered, 10, old))


def test_planning_goes_on_past_the_files_only_with_new_forecasts():
    problem = dispatch(start="2020-12-31T20:00", hours=4)
    problem, x = updated(problem, time="2020-12-31T22:00")
    assert problem.case.knot_hours[-1] == 2 and "ends early" in warnings_of(problem)
    with pytest.raises(ms.InputError, match="send forecasts for every plant and area"):
        updated(problem, x, time="2020-12-31T23:30")
    plants = ("wind_1", "wind_2", "wind_3", "solar_1", "solar_2", "rooftop_1", "hydro_1")
    load = {area: [400] * 9 for area in ("north", "centre", "south")}
    forecasts = {"mw": {plant: [50] * 9 for plant in plants}, "load": load}
    problem, x = updated(problem, x, time="2021-01-01T05:00", forecasts=forecasts)
    assert problem.case.knot_hours[-1] == 4
    np.testing.assert_allclose(problem.case.injections.sum(axis=1), 7 * 50 - 3 * 400)


def test_time_follows_the_clocks_back():
    problem = dispatch(start="2020-10-25T02:00", timezone="Europe/Berlin", hours=3)
    for time in ("2020-10-25T02:55", "2020-10-25T02:00", "2020-10-25T01:05Z"):
        problem, _ = updated(problem, time=time)
    assert problem.case.start.isoformat() == "2020-10-25T02:05:00+01:00"


@pytest.mark.parametrize("day", ["2020-03-29", "2020-10-25"])
def test_new_forecasts_keep_their_steps_through_a_change_of_the_clocks(day):
    """The forecast is 10 MW for each hour since midnight, and the clocks change after two."""
    problem = dispatch(start=f"{day}T00:00", timezone="Europe/Berlin", hours=6)
    forecasts = {"mw": {"wind_1": [10 * hour + 5 for hour in range(14)]}}
    problem, x = updated(problem, time=f"{day}T00:00", forecasts=forecasts)
    later = datetime.fromtimestamp(problem.case.start.timestamp() + 5 * 3600, UTC)
    for each, now in ((problem, 0), (updated(problem, x, time=later)[0], 5)):
        hours, wind = now + each.case.knot_hours, each.case.uncertainty.at_knots[:, 0]
        np.testing.assert_allclose(wind[hours > 3], 10 * hours[hours > 3])


def test_the_derived_commitment_keeps_minimum_times_from_day_to_day():
    problem, on = dispatch(start="2020-03-02T00:00", hours=6), []
    x = problem.x0
    for hour in range(0, 96, 3):
        problem, x = updated(problem, x, time=f"2020-03-{2 + hour // 24:02}T{hour % 24:02}:00")
        states = dict(zip(problem.case.units.ids, problem.case.units.on.T, strict=True))
        marks = np.isin(problem.case.knot_hours, (0, 1, 2))
        on.append({name: states[name][marks] if name in states else [0] * 3 for name in MINIMUM})
    switches = 0
    for name, least in MINIMUM.items():
        edges = np.flatnonzero(np.diff(np.concatenate([each[name] for each in on])))
        assert (np.diff(edges) >= least).all()
        switches += len(edges)
    assert switches > 8


def test_the_derived_commitment_does_not_count_on_a_unit_that_is_held_off(first):
    usual, out, off = (
        updated(first, time=at(600), **changes)[0].data["memory"]["derived"]
        for changes in ({}, {"outages": ["nuclear_1"]}, {"commitment": {"nuclear_1": False}})
    )
    assert off == out != usual


@pytest.mark.parametrize(
    "lost", [{"outages": ["nuclear_1", "wind_1"]}, {"derates": {"nuclear_1": 0, "wind_1": 0}}]
)
def test_plants_that_are_known_to_be_out_raise_no_warning(first, lost):
    plants = ("nuclear_1", "wind_1", "wind_2", "wind_3", "solar_1")
    measured = {
        "mw": dict.fromkeys(plants, 0),
        "load": dict.fromkeys(("north", "centre", "south"), 300),
    }
    assert warnings_of(updated(first, time=at(30), measured=measured, **lost)[0]) == ""


def test_a_grid_with_no_unit_running_is_still_planned(tmp_path):
    grid = """mpc.baseMVA = 100; mpc.bus = [1 3 100 0 0 0 1];
        mpc.gen = [1 0 0 0 0 1 100 1 900 0]; mpc.branch = [];"""
    problem = dispatch(**write_files(tmp_path, grid), hours=2, error_model={"spread": 0})
    stopped = {"commitment": {"gen_1": False}, "measured": {"mw": {"gen_1": 0}}}
    problem, _ = updated(problem, time="2020-01-01T00:05", **stopped)
    assert ms.minimize(problem, work=500, seed=1, workers=0).fun == pytest.approx(2 * 100 * 5000)
    with pytest.raises(ms.InputError, match="no slow unit and no battery"):
        dispatch(**write_files(tmp_path, grid, units="id,kind\ngen_1,peaker"))


def test_the_end_of_a_commitment_is_named_while_any_unit_follows_it(first):
    hourly = {name: [1] * (HOURS + 1) for name in first.case.units.ids}
    problem = dispatch(hours=HOURS, commitment=hourly)
    problem, _ = updated(problem, time=at(60), commitment={"gas_5": True})
    assert "The commitment ends at 2020-07-13T04:00" in warnings_of(problem)


def test_readings_may_be_numpy_s_numbers(moving):
    measured = {"mw": {"coal_1": np.float32(150), "coal_2": np.int64(160)}}
    problem, x = updated(moving, measured=measured, forecasts={"mw": {"wind_1": np.arange(3)}})
    assert (column(problem, x, "coal_1")[0], column(problem, x, "coal_2")[0]) == (150, 160)


@pytest.mark.parametrize(
    ("changes", "is_frozen"),
    [
        ({}, True),
        ({"measured": {"load": {"south": 600}}}, True),
        ({"ratings": {"N3-C1": 400}}, True),
        ({"outages": ["coal_2"]}, False),
        ({"derates": {"coal_2": 90}}, False),
        ({"line_outages": ["N3-C1"]}, False),
        ({"ratings": {"N3-C1": 100}}, False),
    ],
)
def test_the_next_set_points_are_frozen_unless_capacity_is_lost(moving, changes, is_frozen):
    problem, x = updated(moving, time=at(65), **changes)
    room = (problem.upper - problem.lower).reshape(len(problem.case.knot_hours), -1)
    assert (not room[1].any()) == is_frozen
    assert updated(problem, x, time=at(70))[0].case.held is not None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": at(55)}, "time 2020-07-13T00:55 is out of order: the last one was .*01:00"),
        ({"time": 5}, "'time' cannot be 5: it should be a date"),
        ({"time": None}, "cannot be unset"),
        ({"time": "noon"}, "'time' cannot be 'noon'"),
        ({"time": "2020-07-13T02:00Z"}, "give the problem a timezone"),
        ({"time": "9999-01-01T00:00"}, "over 50 years"),
        ({"time": at(90), "measured": {"time": at(70)}}, "stale, over 15 minutes before"),
        ({"measured": {"time": at(55)}}, "time of the measurements .* out of order"),
        ({"measured": {"time": at(70)}}, "later than the time"),
        ({"measured": {"mw": {"coal_1": 900}}}, "900 MW, which is impossible.* 0 and 200 MW"),
        ({"measured": {"mw": {"wind_1": -80}}}, "wind_1 is -80 MW, which is impossible"),
        ({"measured": {"mwh": {"battery_1": 300}}}, "300 MWh, which is impossible"),
        ({"measured": {"load": {"south": 5e5}}}, "load of area south .* impossible"),
        ({"measured": {"mw": {"coal1": 90}}}, "did you mean 'coal_1'"),
        ({"measured": {"mw": {"coal_1": float("nan")}}}, "finite"),
        ({"measured": {"MW": {}}}, "'measured.MW' is not a known key"),
        ({"measured": {"mw": {"coal_1": True}}}, "'measured.mw.coal_1' cannot be True"),
        ({"derates": {"coal_1": False}}, "'derates.coal_1' cannot be False"),
        ({"forecasts": {"start": at(0), "mw": {"wind_1": [5]}}}, "forecast of wind_1 is stale"),
        ({"forecasts": {"mw": {"coal_1": [5]}}}, "plant with a forecast 'coal_1'"),
        ({"forecasts": {"mw": {"wind_1": [5e3]}}}, "impossible"),
        ({"derates": {"coal_1": 20}}, "must be 0, or lie between 80 and 200 MW"),
        ({"commitment": {"wind_1": True}}, "slow unit in the commitment 'wind_1'"),
        ({"outages": "coal_1"}, "'outages' cannot be 'coal_1'"),
        ({"line_outages": ["N1-N2", "N8-N1"]}, "would island the grid.* N1"),
        ({"ratings": {"N1-N3": 5}}, "Unknown line 'N1-N3'"),
        ({"tiem": at(65)}, "did you mean 'time'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(moving, changes, message):
    data = json.dumps(moving.data)
    with pytest.raises(ms.InputError, match=message):
        updated(moving, **changes)
    assert json.dumps(moving.data) == data


def test_data_that_were_read_can_be_sent_back(first, moving):
    for problem in (first, moving):
        again, _ = updated(problem, **problem.data | {"outages": ["gas_1"], "memory": {"now": 9}})
        assert again.case.start == problem.case.start


def test_meter_noise_does_not_cost_the_optimiser_its_state(moving):
    measured = {"mw": {"oil_1": 0.4, "nuclear_1": 269.5}}
    revision = moving.revised(moving.completed({"time": at(65), "measured": measured}, moving.x0))
    assert revision.shift is not None


def test_doubtful_telemetry_is_named_and_used(moving):
    problem, x = updated(moving, time=at(65), measured={"mw": {"nuclear_1": 0}})
    assert "not on or off as committed" in warnings_of(problem)
    assert column(problem, x, "nuclear_1")[[0, -1]] == pytest.approx([0, 300], abs=30)
    problem, _ = updated(problem, x, time=at(70), measured={"mw": {"nuclear_1": 300}})
    assert "moved faster than they can since the last measurement: nuclear_1" in warnings_of(
        problem
    )


async def test_a_stream_keeps_its_set_points_within_noise_and_answers_a_trip(first):
    async with ms.stream(first, work=3e4, seed=1, workers=0) as run:
        await last_plan(run)
        await run.update(time=at(0))
        plan = await last_plan(run)
        await run.update(time=at(0), forecasts={"mw": {"solar_1": [0.001]}})
        assert (await last_plan(run)).x == pytest.approx(plan.x, abs=1e-9)

        await run.update(time=at(5), outages=["nuclear_1"])
        tripped, case = await last_plan(run), run.problem.case
        assert_within_limits(run.problem, tripped.x)
    before, after = (each.details["set_points"] for each in (plan, tripped))
    assert (before["frozen"], after["frozen"], after["mw"]["nuclear_1"]) == (True, False, 0)
    assert after["time"] == "2020-07-13T00:10:00"
    assert sum(after["mw"].values()) > sum(before["mw"].values()) - before["mw"]["nuclear_1"] + 10
    lp = solve_lp(case, *scenarios.draw_scenarios(case, 20, stride=1))
    costs = [
        ms.estimate(run.problem, x=x, samples_per_level=[0, 6000], seed=2, workers=0).value
        for x in (tripped.x, lp.x)
    ]
    assert costs[0] < costs[1] * (1 + 2e-4)


async def test_a_moved_plan_under_cvar_is_as_good_as_a_cold_one():
    averse = dispatch(hours=HOURS, cvar_level=0.9)
    async with ms.stream(averse, work=4e4, seed=1, workers=0) as run:
        for minutes in (0, 5, 35):
            await last_plan(run)
            await run.update(time=at(minutes), measured={"mw": {"wind_1": 200 - minutes}})
        warm = await last_plan(run)
    cold = ms.minimize(run.problem, work=8e4, seed=2, workers=0)
    ours, theirs = (
        ms.estimate(run.problem, x=plan.x, samples_per_level=[0, 0, 0, 3000], seed=3, workers=0)
        for plan in (warm, cold)
    )
    assert ours.value < theirs.value * (1 + 1e-3)
    assert abs(warm.fun - ours.value) < warm.fun_error + ours.value_error


def test_a_shortfall_is_reported_in_mw_and_prices_follow_the_tariff(tmp_path):
    grid = small_grid.write_grid(tmp_path, without=set(small_grid.UNITS) - {"slow"})
    certain = {"spread": 0, "history_days": 0}
    given = {"grid": grid, "start": small_grid.START, "hours": 2, "contingencies": "none"}
    problem = dispatch(**given, error_model=certain, commitment={"coal": True})
    problem, _ = updated(problem, time=small_grid.START, derates={"coal": 80})
    details = ms.minimize(problem, work=2000, seed=1, workers=0).details
    load = point_forecast(problem.case.uncertainty).sum(axis=1)
    assert details["shortfall"]["mw"][:2] == pytest.approx(load[:2] - 80)
    assert set(details["shortfall"]["probability"]) == {1}
    assert details["marginal_price"]["per_mwh"] == pytest.approx([5000, 5000])
    assert "Load may go unserved" in details["warnings"][0]


def test_the_cvar_in_the_details_agrees_with_an_estimate(first):
    plan = ms.minimize(first, work=2e5, seed=1, workers=0)
    averse = dispatch(hours=HOURS, cvar_level=0.95, cvar_weight=1)
    exact = ms.estimate(averse, x=plan.x, work=3e5, seed=2, workers=0).value
    cost = plan.details["cost"]
    assert cost["mean"] < cost["cvar_low"] < exact < cost["cvar_high"] < 1.1 * exact


@pytest.mark.parametrize("hours", [1, 48])
def test_a_certain_shortfall_of_minutes_is_no_risk(tmp_path, hours):
    grid = """mpc.baseMVA = 100; mpc.bus = [1 3 100 0 0 0 1];
        mpc.gen = [1 0 0 0 0 1 100 1 200 0]; mpc.branch = [];"""
    problem = dispatch(**write_files(tmp_path, grid), hours=hours, error_model={"spread": 0})
    problem, _ = updated(problem, time="2020-01-01T00:00", measured={"mw": {"gen_1": 40}})
    details = ms.minimize(problem, work=5000, seed=1, workers=0).details
    knots, middles = problem.case.knot_hours, (np.arange(12 * hours) + 0.5) / 12
    output = np.array(details["schedule"]["mw"]["gen_1"])
    lacking = 100 - np.interp(middles, knots, output)
    # Ten minutes of ramp cover 20 MW at 33 $/MWh, the rest is lost, and a surplus saves 27.
    lost = np.maximum(lacking - 20, 0)
    recourse = 5000 * lost + np.where(lacking > 0, 33, 27) * (lacking - lost)
    cost = 30 * np.trapezoid(output, knots) + recourse.sum() / 12
    assert lost.any()
    assert details["cost"]["cvar"] == pytest.approx(cost, rel=1e-6)


@pytest.mark.parametrize(
    ("lost", "wanted"),
    [
        ({}, "100"),
        ({"derates": {"gen_1": 110}}, "100"),
        ({"derates": {"gen_1": 90}}, "110"),
        ({"outages": ["gen_2"], "derates": {"gen_1": 90}}, "100"),
        ({"outages": ["gen_2"], "derates": {"gen_1": 90, "jet": 10}}, "101"),
        ({"outages": ["gen_2", "jet"], "derates": {"gen_1": 90}}, "101"),
    ],
)
def test_the_derived_commitment_counts_only_on_the_capacity_that_is_left(tmp_path, lost, wanted):
    """It must cover 103 MW, and burns oil only if the peaker cannot make that up."""
    grid = f"""mpc.baseMVA = 100; mpc.bus = [1 3 100 0 0 0 1];
        mpc.gen = [{"1 0 0 0 0 1 100 1 200 10;" * 3}]; mpc.branch = [];"""
    units = """id,kind,bus,max_mw,marginal_cost,min_up_hours,fuel
        gen_1,,,,20,1,\ngen_2,,,,30,1,\ngen_3,,,,40,1,oil\njet,peaker,1,50,90,,gas"""
    problem = dispatch(
        **write_files(tmp_path, grid, units=units), hours=2, error_model={"spread": 0}
    )
    problem, _ = updated(problem, time="2020-01-01T00:05", **lost)
    assert "".join(hours[-1] for hours in problem.data["memory"]["derived"].values()) == wanted


def test_output_that_the_plan_leaves_out_is_named(tmp_path):
    grid = f"""mpc.baseMVA = 100; mpc.bus = [1 3 300 0 0 0 1];
        mpc.gen = [{"1 0 0 0 0 1 100 1 200 0;" * 4} 1 0 0 0 0 1 100 0 200 0]; mpc.branch = [];"""
    problem, _ = updated(
        dispatch(**write_files(tmp_path, grid), hours=2),
        time="2020-01-01T00:05",
        measured={"mw": {f"gen_{number}": 100 for number in range(1, 6)}},
        outages=["gen_2"],
        derates={"gen_3": 80, "gen_4": 95},
    )
    assert "which the plan leaves out: gen_2, gen_3, gen_5." in warnings_of(problem)


def test_a_line_that_was_never_in_service_frees_no_set_point(tmp_path):
    grid = """mpc.baseMVA = 100; mpc.bus = [1 3 0 0 0 0 1; 2 1 100 0 0 0 1];
        mpc.gen = [1 0 0 0 0 1 100 1 200 0];
        mpc.branch = [1 2 0 0.1 0 0 0 0 0 0 1; 1 2 0 0.1 0 0 0 0 0 0 0];"""
    problem = dispatch(**write_files(tmp_path, grid), hours=2)
    problem, _ = updated(problem, time="2020-01-01T00:05", line_outages=["1-2_2"])
    assert problem.case.held is not None
