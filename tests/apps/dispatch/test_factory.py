from datetime import datetime, timedelta

import numpy as np
import pytest

from mlmc_stream.apps.dispatch import dispatch, load_case
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.risk import CVaR, Mean
from tests.apps.dispatch.case_checks import assert_same_case, assert_valid
from tests.apps.dispatch.small_grid import START, edit, write_grid


def test_the_demo_needs_no_parameters():
    case = load_case()
    assert_valid(case)
    assert (case.start, case.instants, case.credit) == (datetime(2020, 7, 13), 288, "")


@pytest.mark.parametrize(
    ("parameters", "risk"),
    [
        ({}, Mean()),
        ({"cvar_level": "0.9"}, CVaR(0.9, 0.5)),
        ({"cvar_weight": 0.3}, CVaR(0.95, 0.3)),
        ({"cvar_level": 0.9, "cvar_weight": 0}, Mean()),
    ],
)
def test_the_risk_follows_the_cvar_parameters(parameters, risk):
    assert dispatch(hours=2, **parameters).risk == risk


def test_strings_are_read_as_in_a_document():
    typed = load_case(start=datetime(2020, 3, 1, 6, 5), hours=3, prices={"lost_load": 900})
    assert_same_case(
        load_case(start="2020-03-01 06:05", hours="3", prices={"lost_load": "900"}), typed
    )
    assert typed.tariff.lost_load == 900


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"hour": 3}, "did you mean 'hours'"),
        ({"hours": 169}, "'hours' cannot be 169"),
        ({"grid": "rts_gmlc"}, "does not exist.*'rts-gmlc'"),
        ({"start": "soon"}, "'start' cannot be 'soon'"),
        (
            {"start": "2021-01-01"},
            "outside the data, which runs from 2020-01-01T00:00 to 2021-01-01",
        ),
        ({"start": "0001-01-01", "timezone": "Asia/Tokyo"}, "outside the data"),
        ({"start": "2020-12-31T00:05"}, "ends too late: the data runs from 2020-01-01T00:00"),
        ({"start": "2020-07-13T00:03"}, "multiple of five minutes"),
        ({"start": "2020-07-13T00:00Z"}, "give the timezone"),
        ({"start": "2020-03-29T02:30", "timezone": "Europe/Berlin"}, "skipped by the clocks"),
        ({"timezone": "Europe/Berln"}, "did you mean 'Europe/Berlin'"),
        ({"cvar_level": 95}, "strictly between 0 and 1"),
        ({"cvar_weight": 2}, "between 0 and 1"),
        ({"contingencies": ["N1-N22"]}, "Unknown line 'N1-N22'"),
        ({"prices": {"lostload": 1}}, "did you mean 'lost_load'"),
        ({"prices": {"overload": -1}}, "'prices.overload' cannot be -1"),
        ({"prices": {"lost_load": 100}}, "peakers.Oil .* must not exceed lost_load"),
        ({"prices": {"up_regulation": 100}}, "up_regulation .* must not exceed peakers.Gas"),
        ({"prices": {"down_regulation": 90}}, "down_regulation .* must not exceed up_regulation"),
        ({"prices": {"peakers": {"gass": 90}}}, "did you mean 'Gas'"),
        ({"error_model": {"history": 3}}, "did you mean 'history_days'"),
        ({"initial": {"coal1": 100}}, "did you mean 'coal_1'"),
        ({"initial": {"coal_1": 10}}, "0 or lie between 80 and 200 MW"),
        ({"initial": {"battery_1": 500}}, "holds 240 MWh"),
        ({"initial": {"wind_1": 5}}, "not a slow unit or a battery"),
        ({"commitment": {"coal_1": [1, 0]}}, "has 2 values"),
        ({"commitment": {"coal_1": True}, "initial": {"coal_1": 0}}, "has it on"),
        ({"commitment": {"coal_1": False}, "initial": {"coal_1": 90}}, "has it off"),
        ({"commitment": {"coal_1": [1] + [0] * 23}, "initial": {"coal_1": 200}}, "too soon"),
    ],
)
def test_bad_parameters_get_one_sentence(parameters, message):
    with pytest.raises(InputError, match=message):
        load_case(**parameters)


def test_a_folder_needs_a_start(tmp_path):
    with pytest.raises(InputError, match=r"Give the start .* 2021-03-10T00:00 to 2021-03-17T00:00"):
        load_case(grid=write_grid(tmp_path))


def test_the_series_follow_the_clock_of_the_timezone():
    naive = load_case(start="2020-03-29T00:00", hours=6)
    aware = load_case(start="2020-03-28T23:00Z", timezone="Europe/Berlin", hours=5)
    assert aware.start.isoformat() == "2020-03-29T00:00:00+01:00"
    assert aware.start.utcoffset() == timedelta(hours=1)
    np.testing.assert_allclose(aware.injections, naive.injections[[0, 1, 3, 4, 5, 6]])


@pytest.mark.parametrize(("given", "lost"), [("none", []), (False, []), (["N2-N3"], [1])])
def test_contingencies_can_be_chosen(given, lost):
    network = load_case(hours=1, contingencies=given).network
    assert network.contingencies.tolist() == lost
    assert network.outage_factors.shape == (len(lost), 35)


def test_outages_take_each_kind_of_unit_out(tmp_path):
    given = {"grid": write_grid(tmp_path), "start": START}
    whole = load_case(**given)
    case = load_case(("coal", "battery", "gas_ct", "wind", "pv_a", "hydro", "oil"), **given)
    assert_valid(case)
    assert case.units.ids == whole.units.ids
    assert not case.units.on[:, 0].any()
    assert case.units.initial.tolist() == [0, whole.units.initial[1]]
    assert np.array_equal(case.units.on[:, 1], whole.units.on[:, 1])
    assert case.batteries.power.tolist() == [0]
    assert case.tariff.peaker_capacities.tolist() == [0, 20]
    noise, before = case.uncertainty, whole.uncertainty
    np.testing.assert_allclose(noise.high, before.high * [0, 0.25, 1, 1])
    assert noise.bus_shares[1].tolist() == [0, 0, 0, 0, 1]
    lost = np.zeros_like(case.injections)
    lost[:, 0], lost[:, 3], lost[:, 4] = before.at_knots[:, 0], 0.75 * before.at_knots[:, 1], 20.5
    np.testing.assert_allclose(whole.injections - case.injections, lost, atol=1e-9)
    with pytest.raises(InputError, match="did you mean 'coal'"):
        load_case(("cole",), **given)


def test_a_rooftop_outage_raises_the_load_of_its_area(tmp_path):
    given = {"grid": write_grid(tmp_path), "start": START}
    whole, case = load_case(**given), load_case(("roof",), **given)
    edit(tmp_path, "gen.csv", "RTPV,Solar,25", "RTPV,Solar,0")
    np.testing.assert_allclose(case.injections, load_case(**given).injections)
    added = case.uncertainty.mean[144, 2] - whole.uncertainty.mean[144, 2]
    assert added == pytest.approx(0.8 * 25, abs=0.5)
