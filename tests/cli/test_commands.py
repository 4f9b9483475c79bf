"""The commands, called in this process."""

import csv
import json
import os
import shlex
import socket
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mlmc_stream import api
from mlmc_stream.cli.main import app
from tests.report.results import PLAN

PLANT = "models/plant.toml"


def run(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


def test_example_lists_and_prints():
    assert run("example").stdout.startswith("dispatch ")
    assert tomllib.loads(run("example dispatch").stdout)["kind"] == "dispatch"


def test_solve_finds_the_optimum_and_writes_it():
    result = run(f"solve {PLANT} --set target=3 --work 2e5 --out plan.csv")
    assert result.exit_code == 0
    assert result.stdout.startswith("Plan: budget")
    header, (name, value) = csv.reader(Path("plan.csv").read_text().splitlines())
    assert (header, name) == (["name", "value"], "'=valve")
    assert float(value) == pytest.approx(3, abs=0.1)
    assert sorted(path.name for path in Path().iterdir()) == ["models", "plan.csv"]


def test_method_and_learning_rate_reach_the_optimiser():
    def solve(rate):
        run(f"solve {PLANT} --work 2e4 --method sgd --learning-rate {rate} --out plan.json")
        return json.loads(Path("plan.json").read_text())["x"][0]

    assert solve(0.2) == pytest.approx(2, abs=0.3)
    assert solve(1e-9) == pytest.approx(0, abs=1e-3)


def test_estimate_of_the_gradient():
    result = run(f"estimate {PLANT} --of gradient --rmse 0.02 --seed 7 --out e.json")
    estimate = json.loads(Path("e.json").read_text())
    assert (result.exit_code, estimate["status"], estimate["seed"]) == (0, "converged", 7)
    assert estimate["gradient"] == pytest.approx([-4], abs=0.08)


def test_a_missed_tolerance_is_status_1_with_a_result():
    result = run(f"estimate {PLANT} --rmse 1e-6 --work 1e4")
    assert result.exit_code == 1
    assert result.stdout.startswith("Estimate: budget")


def test_fixed_samples_are_status_0():
    with Path(PLANT).open("a") as file:
        file.write("samples_per_level = [500]\ntol = 1e-9\n")
    result = run(f"estimate {PLANT}")
    assert result.exit_code == 0
    assert result.stdout.startswith("Estimate: samples")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("example dispach", "did you mean 'dispatch'?"),
        ("solve absent.toml", "absent.toml does not exist"),
        (f"solve {PLANT} --work 9 --set traget=1", "did you mean 'target'?"),
        (f"solve {PLANT} --rmse 1", "--rmse is for estimate"),
        (f"estimate {PLANT} --tol 1", "--tol is for solve"),
        (f"solve {PLANT} --budget -1", "budget"),
        (f"solve {PLANT} --work 1e4 --method adma", "adam"),
        (f"estimate {PLANT} --work 1e4 --of slope", "gradient"),
        ("solve absent.toml --out plan.xlsx", ".csv or .json"),
        ("solve absent.toml --out absent/plan.csv", "there is no folder"),
        ("solve absent.toml --out folder.csv", "not a regular file"),
        ("solve dispatch --set prices.lostload=1", "did you mean 'lost_load'?"),
    ],
)
def test_bad_input_is_one_line_and_status_2(command, expected):
    Path("folder.csv").mkdir()
    result = run(command)
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert expected in line


def test_a_metrics_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run(f"solve {PLANT} --work 1e4 --metrics-port {port}")
    assert result.exit_code == 2
    assert f"127.0.0.1:{port}: Address already in use" in result.stderr


class TestAnExistingFile:
    @pytest.fixture(autouse=True)
    def plan(self, folder):
        (folder / "plan.csv").write_text("yesterday")
        return folder / "plan.csv"

    def test_survives_a_model_error(self, plan):
        result = run(f"solve {PLANT} --work 1e4 --set behaviour=broken --out plan.csv")
        assert (result.exit_code, plan.read_text()) == (1, "yesterday")
        for part in ("level 0", "plant.py", "ZeroDivisionError: the pump stalled"):
            assert part in result.stderr

    def test_survives_a_failure_to_converge(self, plan, monkeypatch):
        monkeypatch.setattr(api, "minimize", lambda *_, **__: replace(PLAN, status="diverged"))
        result = run(f"solve {PLANT} --work 1e4 --out plan.csv")
        assert (result.exit_code, plan.read_text()) == (1, "yesterday")
        assert "Left plan.csv as it was" in result.stderr

    def test_survives_a_full_disk_and_the_plan_is_still_printed(self, plan, monkeypatch):
        def full(_):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr(os, "fsync", full)
        result = run(f"solve {PLANT} --work 1e4 --out plan.csv")
        assert (result.exit_code, plan.read_text()) == (1, "yesterday")
        assert "No space left" in result.stderr
        assert result.stdout.startswith("Plan: budget")
        assert len(list(Path().iterdir())) == 2

    def test_is_replaced_through_a_link_and_keeps_its_permissions(self, plan):
        plan.chmod(0o640)
        Path("link.csv").symlink_to(plan)
        assert run(f"solve {PLANT} --work 1e4 --out link.csv").exit_code == 0
        assert plan.read_text().startswith("name,value")
        assert plan.stat().st_mode & 0o777 == 0o640


def test_the_dispatch_example():
    result = run("solve dispatch --set hours=4 --budget 0.3 --workers 0 --out plan.csv")
    assert result.exit_code == 0
    for title in ("Cost from", "Reserve, MW", "curtailed", "unserved", "Binding lines"):
        assert title in result.stdout
    header, *rows = csv.reader(Path("plan.csv").read_text().splitlines())
    assert header == ["time", "unit", "mw"]
    assert len(rows) == 5 * len({unit for _, unit, _ in rows}) > 0
    assert run("estimate dispatch --set hours=4 --budget 0.3 --workers 0").exit_code == 0
