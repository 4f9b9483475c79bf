"""What version 0.1.0 stored still opens. The files here were written by it, and must not change."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mlmc_stream.runtime.state import unpack_state
from tests.service.running import Service

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("name", "x"), [("newton", [2, 2]), ("descent", [2, 2]), ("estimate", [0, 0])]
)
def test_a_checkpoint_keeps_its_method_s_state(name, x):
    state = unpack_state((HERE / f"{name}.checkpoint").read_bytes())
    assert state.x == pytest.approx(x, abs=0.02)
    assert state.resumed(state.identity).memory is not None


def test_a_dispatch_job_keeps_its_outage_and_its_plan_and_takes_new_updates(tmp_path):
    service = Service(tmp_path, workers=0)
    service.state.mkdir()
    with closing(sqlite3.connect(service.state / "jobs.sqlite")) as database:
        database.executescript((HERE / "jobs.sql").read_text())
    with service:
        assert service.client.data("grid")["outages"] == ["coal_1"]
        assert "set_points" not in service.client.history("grid")[-1]["details"]
        assert service.client.update("grid", time="2020-07-13T00:05") == 2
        details = service.solved("grid")["details"]
    assert not any(details["schedule"]["mw"]["coal_1"]) and details["set_points"]["frozen"]
