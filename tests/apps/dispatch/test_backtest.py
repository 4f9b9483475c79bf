import csv
from datetime import date

import anyio
import numpy as np
import pytest
from scipy.stats import ttest_rel
from typer.testing import CliRunner

import mlmc_stream as ms
from mlmc_stream.apps.dispatch import backtest
from mlmc_stream.apps.dispatch.backtesting import presentation
from mlmc_stream.apps.dispatch.backtesting.policies import Replay
from mlmc_stream.apps.dispatch.backtesting.settlement import FIGURES, Account
from mlmc_stream.apps.dispatch.factory import load_system
from mlmc_stream.apps.dispatch.lp import solve_lp
from mlmc_stream.apps.dispatch.record import Record
from mlmc_stream.apps.dispatch.situation import Situation
from mlmc_stream.cli.main import app
from mlmc_stream.report.sections import interval
from tests.apps.dispatch.small_grid import START, find, write_grid


def states_of_both_policies(grid):
    system, risk = load_system({"grid": grid, "start": START, "hours": 4})
    replay = Replay(system, risk, Record(system, 288), 1, 12, lambda periods: None)
    planned = anyio.run(replay.stochastic, {"work": 600, "seed": 1, "workers": 0})
    return planned.states, replay.reserve_rule(0.03, 0.05)[0].states


def test_changing_the_future_changes_no_earlier_decision(tmp_path):
    grid = write_grid(tmp_path)
    before = states_of_both_policies(grid)
    for path in grid.rglob("REAL_TIME*"):
        lines, cut = path.read_text().splitlines(), 1 + 4 * 288 + 10 * 12
        rows = [line.split(",") for line in lines[cut:]]
        halved = [",".join(row[:4] + [str(float(mw) / 2) for mw in row[4:]]) for row in rows]
        path.write_text("\n".join(lines[:cut] + halved))
    # The plan made at 10:00 is the last that has seen only what came before.
    for old, new in zip(before, states_of_both_policies(grid), strict=True):
        assert old[:11] == new[:11]
        assert old[11] != new[11]


def test_settlement_equals_the_lp_on_the_real_path():
    system, _ = load_system({"hours": 2, "start": "2020-02-10T17:00"})
    record, case = Record(system, 24), system.case(Situation(), np.arange(25))
    best = solve_lp(case, np.arange(24)[None], record.values[None, :24], 1 / 12)
    account = Account(system, record, 1)
    account.follow(Situation(), case, best.x, 24)
    drained = case.batteries.initial[0] - account.state["battery_1"]
    stock = drained * (case.tariff.up_regulation + case.tariff.down_regulation) / 2
    assert account.days[0, FIGURES.index("cost")] == pytest.approx(best.objective + stock, rel=1e-8)


def test_the_command_writes_days_and_paired_intervals(tmp_path):
    write_grid(tmp_path / "grid")
    (tmp_path / "p.toml").write_text('kind = "dispatch"\n[parameters]\ngrid = "grid"\nhours = 6')
    arguments = ["backtest", tmp_path / "p.toml", "--start", START, "--days", 2, "--work", 800]
    arguments += ["--seed", 5]
    arguments += ["--workers", 0, "--out", tmp_path / "d.csv", "--report", tmp_path / "r.html"]
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == 0, done.output
    rows = list(csv.DictReader((tmp_path / "d.csv").read_text().splitlines()))
    assert [row["day"] for row in rows[::3]] == [START, "2021-03-15T00:00"]
    ours, rule, best = np.array([float(row["cost"]) for row in rows]).reshape(2, 3).T
    assert best.sum() < min(ours.sum(), rule.sum())
    low, high = ttest_rel(rule, ours).confidence_interval()
    shown = interval((low + high) / 2, (high - low) / 2)
    assert shown in done.stdout and shown in (page := (tmp_path / "r.html").read_text())
    assert "<svg" in page and "Replaying: 100%" in done.stderr


async def test_one_day_runs_inside_an_event_loop_and_claims_no_interval(tmp_path):
    result = backtest(START, work=300, seed=1, workers=0, grid=write_grid(tmp_path), hours=2)
    ours, rule, _ = (row["cost"] for row in result.days)
    costs = presentation.sections(result)[0]
    assert costs.rows[1][-1] == f"{rule - ours:,.0f}" and "95%" not in costs.header[-1]


def test_stretches_that_overlap_are_refused(tmp_path):
    with pytest.raises(ms.InputError, match=f"from {START} and 2021-03-14T12:00 overlap"):
        backtest(["2021-03-14T12:00", START], grid=write_grid(tmp_path), hours=2)


def test_a_start_may_be_a_date(tmp_path):
    with pytest.raises(ms.InputError, match="start 1999-01-02T00:00 is outside the data"):
        backtest(date(1999, 1, 2), grid=write_grid(tmp_path))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"every": 7}, "5, 10, 15, 20, 30 or 60 minutes"),
        ({"days": 400}, "up to 366 days"),
        ({"wind_reserve": 5}, "between 0 and 1"),
        ({"days": 3}, "forecasts end at 2021-03-17T00:00, but must go on until 2021-03-17T01:00"),
        ({}, "the unit wind has no value at 2021-03-14T00:00"),
    ],
)
def test_what_cannot_be_replayed_is_named(tmp_path, given, message):
    find(write_grid(tmp_path), "REAL_TIME_wind.csv").unlink()
    with pytest.raises(ms.InputError, match=message):
        backtest(grid=tmp_path, start=START, **given)
