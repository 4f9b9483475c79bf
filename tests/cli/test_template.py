import json

import pytest
from typer.testing import CliRunner

from mlmc_stream.cli.main import app
from tests.apps.dispatch.own_grid import CASE


def invoke(*arguments):
    return CliRunner().invoke(app, arguments)


@pytest.mark.parametrize(("flags", "last"), [((), "battery_1"), (("--grid", "mine.m"), "gen_3")])
def test_the_template_solves_as_it_is(folder, flags, last):
    (folder / "mine.m").write_text(CASE + "mpc.genfuel = {'ng'; 'solar'; 'ng'; 'ng'; 'ng'};")
    assert invoke("template", "my/grid", *flags).exit_code == 0
    limits = "--work", "500", "--workers", "0"
    solved = invoke("solve", "my/grid/problem.toml", *limits, "--out", "plan.json")
    assert solved.exit_code == 0, solved.output
    assert last in json.loads((folder / "plan.json").read_text())["details"]["schedule"]["mw"]


def test_nothing_is_written_over_a_file_or_for_a_bad_grid(folder):
    (folder / "models" / "units.csv").write_text("mine")
    before = sorted(folder.rglob("*"))
    for arguments, message in (
        (["models"], "exists already"),
        (["models/units.csv"], "cannot be written"),
        (["new", "--grid", "absent.m"], "no file absent.m"),
    ):
        refused = invoke("template", *arguments)
        assert refused.exit_code == 2
        assert message in refused.output
    assert sorted(folder.rglob("*")) == before
    assert (folder / "models" / "units.csv").read_text() == "mine"


def test_the_template_backtests_its_last_measured_day(folder):
    assert invoke("template", "mine").exit_code == 0
    limits = "--work", "100", "--seed", "1", "--workers", "0", "--set", "hours=2"
    done = invoke("backtest", "mine/problem.toml", *limits, "--out", "days.json")
    assert done.exit_code == 0, done.output
    rows = (folder / "mine" / "series.csv").read_text().splitlines()
    last_measured = [row for row in rows if not row.endswith(",")][-1]
    days = json.loads((folder / "days.json").read_text())["days"]
    assert days[0]["day"] == f"{last_measured[:10]}T00:00"
