"""Restarts, kills, a full disk and a second server."""

import resource
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest

import mlmc_stream as ms
from mlmc_stream.service.limits import Refusal
from mlmc_stream.service.store import Store
from tests.runtime.pools import alive
from tests.service.running import PATIENCE, Kills, Service, document, eventually


def test_kills_during_updates_lose_nothing_acknowledged_and_leave_no_worker(tmp_path):
    kills = Kills(Service(tmp_path))
    for seconds in np.random.default_rng(1).uniform(0.2, 1.0, 2):
        kills.round(seconds)
    with kills.service as service:
        kills.check()
        plan = service.solved("a")
    assert plan["x"] == pytest.approx([kills.acknowledged["a"] % 5], abs=0.2)
    assert min(kills.acknowledged.values()) > 0


def test_sigterm_drains_and_a_restart_goes_on_where_it_was(tmp_path):
    service = Service(tmp_path)
    for name in ("changed", "lost"):
        (service.data / name).write_text("0.0")
    with service, ThreadPoolExecutor() as threads:
        client = service.client
        client.submit("idle", document({"work": 2e4}))
        client.update("idle", cap=1.0, size=2)
        client.submit("endless", document({"seed": 1}, target=7.0))
        for name in ("changed", "lost"):
            client.submit(name, document(offset=name))
        before = {name: service.solved(name) for name in ("idle", "changed", "lost")}
        eventually(lambda: abs(client.plan("endless")["x"][0] - 7) < 0.1)
        waiting, plans = threads.submit(client.plan, "idle", 9), client.watch("idle")
        next(plans)
        family = service.family()
        service.process.terminate()
        assert service.process.wait(PATIENCE) == 0
        assert list(plans) == []
        assert isinstance(waiting.exception(), ms.Error)
        assert "Traceback" not in service.log.read_text()
    eventually(lambda: not any(alive(member.pid) for member in family))

    (service.data / "changed").write_text("3.0")
    (service.data / "lost").unlink()
    with service:
        client = service.client
        eventually(lambda: service.http.get("/readyz").is_success)
        assert service.solved("idle") == before["idle"]
        series = service.metrics()
        assert series["mlmc_objective", "idle"] == before["idle"]["fun"]
        assert series["mlmc_level_samples", "idle", "0"] == before["idle"]["levels"][0]["samples"]
        assert series["mlmc_plan_lag_seconds", "idle"] == 0
        eventually(lambda: client.job("endless")["ready"])
        assert client.plan("endless")["x"] == pytest.approx([7], abs=0.2)
        assert service.solved("changed")["x"] == pytest.approx([5], abs=0.15)
        assert client.plan("lost") == before["lost"]
        with pytest.raises(Refusal, match="does not exist"):
            client.update("lost", target=1.0)
        (service.data / "lost").write_text("0.0")
        assert client.update("lost", target=1.0) == 1
        assert service.solved("lost")["x"] == pytest.approx([1], abs=0.15)


@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux can limit another process's files.")
def test_a_full_disk_gives_an_error_and_loses_nothing_acknowledged(tmp_path):
    with Service(tmp_path, workers=0) as service:
        client, process = service.client, psutil.Process(service.process.pid)
        client.submit("v", document())
        service.solved("v")
        usual = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (1 << 20, usual[1]))
        assert client.update("v", note="small") == 1
        for attempt in (
            lambda: client.update("v", note="x" * (2 << 20)),
            lambda: client.submit("v", document(fault="x" * (2 << 20)), replace=True),
        ):
            with pytest.raises(Refusal, match="free space") as refused:
                attempt()
            assert refused.value.status == 507
        assert (service.solved("v")["version"], client.data("v")["note"]) == (1, "small")
        client.submit("endless", document({"seed": 1}))
        process.rlimit(resource.RLIMIT_FSIZE, (1, usual[1]))
        assert "not saved" in eventually(lambda: client.job("endless")["warning"])
        assert client.plan("endless")["status"] == "running"
        assert service.metrics()["mlmc_job_unsaved", "endless"] == 1
        process.rlimit(resource.RLIMIT_FSIZE, usual)
        assert client.update("v", target=1.0) == 2
    with service:
        assert service.client.data("v").items() >= {"note": "small", "target": 1.0}.items()


def test_a_second_server_on_the_folder_is_refused(service):
    options = {"capture_output": True, "text": True, "timeout": PATIENCE} | service.place
    second = subprocess.run(service.command, **options)
    assert (second.returncode, second.stderr.count("\n")) == (2, 1)
    assert "Another server is using" in second.stderr
    assert service.client.jobs() == []


def test_a_folder_of_another_format_or_a_damaged_one_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ms.InputError, match="has format 99"):
        Store(tmp_path)
    (tmp_path / "jobs.sqlite").write_text("Something else, and long enough to be read.")
    with pytest.raises(ms.InputError, match="not a database"):
        Store(tmp_path)


def test_arrays_that_a_hook_adds_to_an_update_are_stored(tmp_path):
    kind = "tests.service.plants:tracker"
    service = Service(tmp_path, "--allow", kind, workers=0)
    with service:
        service.client.submit("t", document() | {"kind": kind})
        x = service.solved("t")["x"]
        service.client.update("t", target=0.0)
    with service:
        assert service.client.data("t") == {"target": 0.0, "last": x, "is_high": True}
