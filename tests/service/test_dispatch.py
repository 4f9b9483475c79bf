"""Rolling re-planning through HTTP."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.running import GRID, PATIENCE, Service

ROOT = Path(__file__).parents[2]


def test_a_restart_keeps_the_time_the_telemetry_and_the_frozen_set_points(tmp_path):
    service = Service(tmp_path, workers=0)
    with service:
        service.client.submit("grid", GRID)
        service.solved("grid")
        service.client.update("grid", time="2020-07-13T00:05", measured={"mw": {"coal_1": 111}})
        refused = service.http.patch("/v1/jobs/grid/data", json={"time": "2020-07-13T00:00"})
        assert refused.status_code == 422 and "out of order" in refused.json()["detail"]
        schedule = service.solved("grid")["details"]["schedule"]["mw"]
        assert schedule["coal_1"][0] == 111
        assert 0 <= float(service.http.get("/v1/jobs/grid/plan").headers["Plan-Age"]) < PATIENCE
    with service:
        assert "mlmc_dispatch_set_point_megawatts" in service.http.get("/metrics").text
        version = service.client.update("grid", time="2020-07-13T00:10")
        details = service.client.plan("grid", version)["details"]
    assert details["schedule"]["times"][0] == "2020-07-13T00:10:00"
    for unit in ("coal_1", "coal_2", "gas_1", "nuclear_1"):
        assert details["schedule"]["mw"][unit][:2] == pytest.approx(schedule[unit][1:3])


def test_one_command_replays_a_trip():
    command = [sys.executable, "-m", "mlmc_stream", "replay", "services/dispatch/dispatch.toml"]
    command += ["--port", "0", "--workers", "0", "--hours", "0.25", "--speed", "1000"]
    command += ["--trip", "coal_1", "--set", "hours=3"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert [line[11:16] for line in lines] == ["00:00", "00:05", "00:10"]
    assert ["coal_1 has tripped" in line for line in lines] == [False, True, False]
    assert "Stopped." in done.stderr


def test_a_stored_plan_with_no_error_bar_does_not_stop_a_restart(tmp_path):
    service = Service(tmp_path, workers=0)
    with service:
        service.client.submit("grid", GRID | {"solve": {"work": 3, "seed": 1}})
        plan = service.solved("grid")
        assert plan["fun_error"] is None
    with service:
        costs = {k: v for k, v in service.metrics().items() if k[0] == "mlmc_dispatch_cost_dollars"}
    assert list(costs.values()) == [plan["fun"]]
