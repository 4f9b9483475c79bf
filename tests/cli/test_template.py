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
