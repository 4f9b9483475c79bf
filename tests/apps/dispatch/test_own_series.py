from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from mlmc_stream import InputError
from mlmc_stream.apps.dispatch import backtest, load_case
from mlmc_stream.apps.dispatch.factory import load_system
from mlmc_stream.apps.dispatch.grid import clock_minutes
from mlmc_stream.apps.dispatch.record import Record
from mlmc_stream.apps.dispatch.tails import deviation_of
from tests.apps.dispatch.case_checks import assert_same_case
from tests.apps.dispatch.own_grid import SERIES, UNITS, grid_of, series, write_files

BERLIN = "Europe/Berlin"
FIRST = clock_minutes(datetime(2021, 6, 14))


def loads(case):
    return case.uncertainty.at_knots[:, case.uncertainty.farms :]


def test_a_total_is_split_over_all_buses_and_an_area_over_its_own(tmp_path):
    case = load_case(**write_files(tmp_path, series=series("Load (MW)", [[620]] * 2)), hours=2)
    np.testing.assert_allclose(case.injections[1], [0, -120, -244, -300, 40])
    case = load_case(**write_files(tmp_path, series=series("load_2", [[65]] * 2)), hours=2)
    np.testing.assert_allclose(case.injections[1], [0, -60, -124, -75, 10])
    assert "With no series, these areas keep the PD of the grid file: 1." in case.assumed


def test_files_may_differ_in_their_steps(tmp_path):
    files = write_files(tmp_path, units=UNITS, series=series("load", [[300], [320], [340]]))
    (wind := tmp_path / "wind.csv").write_text(series("breeze", [[n] for n in range(12)], 15))
    case = load_case(**files | {"series": [files["series"], wind]}, hours=3)
    np.testing.assert_allclose(case.uncertainty.at_knots[1:3], [[3.5, 310], [7.5, 330]])


def test_a_spreadsheet_gives_the_same_case(tmp_path):
    rows = [f"14.06.2021 {h}:00;{250 + 20 * h},0;{80 - 10 * h};calm;" for h in reversed(range(6))]
    saved = "\r\n".join(
        ["\ufeffForecast;;", ";;", "Zeit;LOAD [MW];Breeze forecast;Remark", *rows, ";;"]
    )
    cases = (write_files(tmp_path, series=text, units=UNITS) for text in (SERIES, saved))
    assert_same_case(*(load_case(**files, hours=6) for files in cases))


@pytest.mark.parametrize(("day", "hours"), [("2021-03-28", 23), ("2021-10-31", 25)])
@pytest.mark.parametrize("form", ["local", "newest first", "offsets", "utc", "offsets alone"])
def test_hours_elapse_through_a_change_of_the_clocks(tmp_path, day, hours, form):
    midnight = datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(BERLIN)).astimezone(UTC)
    rows = []
    for hour in range(-1, hours + 1):
        time = midnight + timedelta(hours=hour)
        time = time if form == "utc" else time.astimezone(ZoneInfo(BERLIN))
        time = time.replace(tzinfo=None) if form in ("local", "newest first") else time
        rows.append(f"{time},{200 + 4 * hour}")
    text = "\n".join(["time,load", *rows[:: -1 if form == "newest first" else 1]])
    zone = None if form == "offsets alone" else BERLIN
    parameters = write_files(tmp_path, series=text) | {"timezone": zone}
    case = load_case(**parameters, start=f"{day}T00:00", hours=hours)
    np.testing.assert_allclose(loads(case)[:, 0], 198 + 4 * np.arange(hours + 1))
    evening = load_case(**parameters, start=f"{day}T22:00", hours=1)
    assert loads(evening)[0, 0] == pytest.approx(198 + 4 * (hours - 2))


@pytest.mark.parametrize(
    ("day", "hours", "zone", "message"),
    [
        ("03-28", (0, 1, 3), None, "row 4: .* for 2021-03-28T02:00, .*give the timezone"),
        ("03-28", (1, 2, 3), BERLIN, "row 3: .*which the clocks of Europe/Berlin skip"),
        ("10-31", (1, 2, 2), None, "row 4: .*as in row 3 .*give the timezone"),
        ("10-31", (1, 2, 3), BERLIN, r"row 4: 'load' has no value for 2021-10-31T02:00\+01:00"),
        ("10-31", (2, 1, 2, 3), BERLIN, "row 4: .*sort the rows by time"),
    ],
)
def test_times_that_do_not_fit_the_clocks_are_refused(tmp_path, day, hours, zone, message):
    text = "\n".join(["time,load", *(f"2021-{day} 0{hour}:00,300" for hour in hours)])
    with pytest.raises(InputError, match=message):
        load_case(**write_files(tmp_path, series=text), timezone=zone, hours=1)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("load,brezee", (300, 5), "row 1: .*did you mean 'breeze'"),
        ("breeze,gen_1", (5, 5), "row 1: gen_1 has no use for a series"),
        ("breeze,load,load_1", (5, 300, 100), "row 1: 'load_1' .* is part of 'load'"),
        ("breeze,load_actual", (5, 300), "row 1: 'load_actual' has no forecast"),
        ("breeze,breeze_forecast", (5, 5), "row 1: 'breeze_forecast' repeats 'breeze'"),
        ("breeze", (5000,), "row 2: 'breeze' is '5000', but it must be MW of a 100 MW unit"),
        ("breeze,load", (5, -1), "row 2: 'load' is '-1', but it must not be negative"),
    ],
)
def test_bad_columns_are_refused(tmp_path, header, row, message):
    with pytest.raises(InputError, match=message):
        grid_of(tmp_path, series=series(header, [row] * 2), units=UNITS)


def test_measurements_keep_their_average_at_any_step(tmp_path):
    periods = FIRST + 5 * np.arange(-1, 48)
    rows = [(100, 110), (160, 175), (220, ""), (280, 270)]
    (seen,) = grid_of(tmp_path, series=series("load,load_actual", rows)).observe(periods).values()
    assert np.isnan(seen[0])
    np.testing.assert_allclose(seen[1:].reshape(4, 12).mean(axis=1), [110, 175, np.nan, 270])
    np.testing.assert_allclose(np.diff(seen[13:25]), 5)

    rows = [(100 if minute % 60 == 0 else "", minute) for minute in range(120)]
    grid = grid_of(tmp_path, series=series("load,load_actual", rows, minutes=1))
    (seen,) = grid.observe(periods).values()
    np.testing.assert_allclose(seen, [np.nan, *range(2, 120, 5), *[np.nan] * 24])


def test_an_hourly_measurement_is_not_known_before_its_hour_has_ended(tmp_path):
    def seen(later):
        rows = [(300, 290)] * 2 + [(300, later)] * 6
        given = write_files(tmp_path, series=series("load,load_actual", rows))
        system, _ = load_system(given | {"start": "2021-06-14T02:20", "hours": 2})
        loads = [Record(system, 12).update(period, {})["measured"]["load"] for period in (4, 8)]
        return system.history.seen, *loads

    (history, early, late), other = seen(250), seen(350)
    assert (history, early) == other[:2] and not early
    assert list(late.values()) == [250]


def test_measurements_fit_the_error_model_and_end_where_the_plan_starts(tmp_path):
    errors = np.random.default_rng(0).normal(-30, 3, 24 * 7)
    rows = [(300, 300 + error) for error in errors] + [(300, "")] * 24
    case = load_case(**write_files(tmp_path, series=series("load,load_actual", rows)))
    assert case.start == datetime(2021, 6, 21)
    assert case.uncertainty.mean.mean() == pytest.approx(270, abs=1.5)
    assert deviation_of(case.uncertainty).mean() == pytest.approx(3, rel=0.3)


def test_a_backtest_is_settled_on_the_measurements_through_a_change_of_the_clocks(tmp_path):
    """With one free unit, perfect foresight costs its price times the measured energy."""
    grid = """mpc.baseMVA = 100; mpc.bus = [1 3 0 0 0 0 1; 2 1 100 0 0 0 1];
        mpc.gen = [1 0 0 0 0 1 100 1 900 0]; mpc.branch = [1 2 0 0.1 0 0 0 0 0 0 1];"""
    first = datetime(2021, 10, 30, 20, tzinfo=UTC)
    times = [(first + timedelta(hours=hour)).astimezone(ZoneInfo(BERLIN)) for hour in range(32)]
    text = "\n".join(["time,load,load_actual", *(f"{t:%d.%m.%Y %H:%M},100,110" for t in times)])
    parameters = write_files(tmp_path, grid, series=text) | {"timezone": BERLIN, "hours": 3}
    result = backtest(["2021-10-31T00:00"], work=300, seed=0, workers=0, **parameters)
    least = min(day["cost"] for day in result.days)
    assert least == pytest.approx(24 * 110 * 30, rel=1e-3)
