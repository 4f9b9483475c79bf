from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from mlmc_stream.apps.dispatch import load_case
from mlmc_stream.apps.dispatch.commitment import Demand, merit_order, priority_list
from mlmc_stream.apps.dispatch.demo import demo_grid
from mlmc_stream.apps.dispatch.grid import Generator
from mlmc_stream.core.errors import InputError
from tests.apps.dispatch.case_checks import assert_valid


def unit(name, cost, minimum=50, maximum=100, hours=1, fuel="Gas"):
    times = {"minimum_up_hours": hours, "minimum_down_hours": hours}
    curve = {"segment_starts": (minimum,), "marginal_costs": (cost,)}
    return Generator(
        name, "slow", 0, maximum, minimum, 1000, fuel, cost * minimum, **curve, **times
    )


def commit(units, net_load, peakers=0):
    hours = np.arange(len(net_load), dtype=float)
    return priority_list(units, Demand(hours, np.array(net_load, float), 0 * hours, peakers), {})


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    hours=st.lists(st.floats(0, 30), min_size=1, max_size=6),
    net_load=st.lists(st.floats(-100, 700), min_size=2, max_size=30),
    peakers=st.sampled_from([0, 80]),
)
def test_minimum_times_hold_and_load_is_covered(hours, net_load, peakers):
    units = [unit(str(j), 20 + j, hours=h) for j, h in enumerate(hours)]
    on = commit(units, net_load, peakers)
    for column, least in zip(on.T, hours, strict=True):
        assert all(n >= least for n in [len(list(run)) for _, run in groupby(column)][1:-1])
    assert (100 * on.sum(axis=1) + peakers >= np.minimum(net_load, 100 * len(units)) - 1e-9).all()


def test_a_flexible_unit_covers_a_peak_that_would_leave_surplus():
    units = [unit("base", 10), unit("stiff", 20, hours=6), unit("nimble", 30, minimum=10)]
    on = commit(units, [60, 160, 60, 60, 60, 60, 60], peakers=100)
    assert on.sum(axis=0).tolist() == [7, 0, 1]


@pytest.mark.parametrize(("peakers", "hours_on"), [(60, 0), (40, 3)])
def test_oil_runs_only_when_the_peakers_fall_short(peakers, hours_on):
    on = commit([unit("base", 10), unit("oil", 150, fuel="Oil")], [150] * 3, peakers)
    assert on[:, 1].sum() == hours_on


@pytest.mark.parametrize("total", [1000, 1500, 2050])
def test_merit_order_is_the_cheapest_dispatch(total):
    units = demo_grid().of_kind("slow")
    low, high = np.array([[u.minimum, u.maximum] for u in units], dtype=float).T
    widths = np.array([np.diff([*u.segment_starts, u.maximum]) for u in units])
    costs = np.array([u.marginal_costs for u in units])
    bounds = [(0, width) for width in widths.ravel()]
    best = linprog(costs.ravel(), None, None, np.ones((1, costs.size)), [total - low.sum()], bounds)
    output = merit_order(units, low, high, total)
    filled = np.clip(output[:, None] - [u.segment_starts for u in units], 0, widths)
    assert output.sum() == pytest.approx(total)
    assert (filled * costs).sum() == pytest.approx(best.fun)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    day=st.dates().map(
        lambda day: f"2020-{day.month:02}-{min(day.day, 24):02}T{day.day % 24:02}:35"
    ),
    hours=st.sampled_from([1, 5, 24, 168]),
    initial=st.fixed_dictionaries(
        {},
        optional={
            "nuclear_1": st.sampled_from([0, 300]),
            "coal_1": st.sampled_from([0, 80, 200]),
            "oil_1": st.sampled_from([0, 50]),
        },
    ),
)
def test_derived_defaults_are_feasible_from_any_state(day, hours, initial):
    case = load_case(start=day, hours=hours, initial=initial)
    assert_valid(case)
    outputs = dict(zip(case.units.ids, case.units.initial, strict=True))
    assert {name: outputs.get(name, 0) for name in initial} == initial


@pytest.mark.parametrize(
    "source",
    [
        {"coal_1": True, "gas_1": [0, 1, 1]},
        {"coal_1": [1, 1, 1, 1], "gas_1": [False, True, True, True], "gas_turbine_1": True},
        "hour,coal_1,gas_1\n0,1,0\n1,1,1\n2,1,1\n",
        "Plan\nTime;COAL_1;Gas_1\n13.07.2020 02:00;on;1,0\n13.07.2020 01:00;1;1\n13.07.2020;1;off",
        "hour,unit,on\n0,coal_1,1\n1,coal_1,1\n2,coal_1,1\n0,gas_1,0\n1,gas_1,1\n2,gas_1,TRUE",
    ],
)
def test_a_given_commitment_is_followed(tmp_path, source):
    if isinstance(source, str):
        (tmp_path / "on.csv").write_text(source)
        source = str(tmp_path / "on.csv")
    case = load_case(hours=3, commitment=source)
    assert_valid(case)
    assert case.units.ids == ("coal_1", "gas_1")
    assert case.units.on.T.tolist() == [[1, 1, 1, 1], [0, 1, 1, 1]]
    assert any("leaves out 9 of the slow units" in note for note in case.assumed)


@pytest.mark.parametrize("is_long", [False, True])
def test_a_commitment_in_local_times_follows_the_clocks_back(tmp_path, is_long):
    states = {"coal_1": [1, 1, 1, 1, 1], "gas_1": [0, 0, 0, 1, 1]}
    times = [f"2020-10-25 0{hour}:00" for hour in (0, 1, 2, 2, 3)]
    rows = ["time,unit,on" if is_long else "time,coal_1,gas_1"]
    for time, coal, gas in zip(times, *states.values(), strict=True):
        long = [f"{time},coal_1,{coal}", f"{time},gas_1,{gas}"]
        rows += long if is_long else [f"{time},{coal},{gas}"]
    (path := tmp_path / "on.csv").write_text("\n".join(rows))
    case = load_case(start=times[0], timezone="Europe/Berlin", hours=4, commitment=path)
    assert dict(zip(case.units.ids, case.units.on.T.tolist(), strict=True)) == states


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hour,coal1x\n0,1\n1,1", "row 1: Unknown unit 'coal1x': did you mean 'coal_1'"),
        ("hour,coal_1\n0,1\n1,2", "row 3: 'coal_1' is '2', but it must be 0 or 1"),
        ("hour,coal_1\n0,1\n0,1\n1,1", "row 3: this hour is also in row 2"),
        ("hour,coal_1\n1,1\n2,1", "no row for the units at hour 0"),
        ("hour,coal_1\n0,1\n2,1", "no row for the units at hour 1"),
        ("hour,unit,on\n0,coal_1,1\n1,coal_1,1\n0,gas_1,1", "no row for gas_1 at hour 1"),
        ("time,coal_1\n2020-07-13T00:00Z,1", "row 2: .*unless a timezone is given"),
        ("time,unit,on\n", "no row for the units at hour 0"),
    ],
)
def test_a_bad_commitment_file_is_explained(tmp_path, text, message):
    (tmp_path / "on.csv").write_text(text)
    with pytest.raises(InputError, match=f"on.csv.*{message}"):
        load_case(hours=2, commitment=tmp_path / "on.csv")
