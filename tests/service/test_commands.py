"""`mlmc-stream jobs`."""

import json

import pytest
from typer.testing import CliRunner

from mlmc_stream.cli.main import app
from tests.service.running import KIND


@pytest.fixture
def jobs(service, monkeypatch):
    monkeypatch.delenv("MLMC_STREAM_TOKEN", raising=False)
    where = ["--url", service.url, "--state", str(service.state)]
    return lambda words: CliRunner().invoke(app, ["jobs", *words.split(), *where])


def test_submit_update_watch_list_and_remove(jobs, client, tmp_path):
    file = tmp_path / "valve.toml"
    file.write_text(f'kind = "{KIND}"\n[solve]\nwork = 2e4\ndeadline = 5\n')
    assert jobs(f"submit v {file} --set target=1 --seed 3").exit_code == 0
    assert client.job("v")["document"]["solve"] == {"work": 2e4, "deadline": 5, "seed": 3}
    assert "version 1" in jobs("update v target=4 cap=3").stdout
    plan = json.loads(jobs("watch v --once --json").stdout.splitlines()[-1])
    assert (plan["version"], plan["x"]) == (1, pytest.approx([3], abs=0.05))
    assert jobs("watch v --once").stdout.startswith("version 1")
    assert jobs("list").stdout.splitlines()[1].split()[:5] == ["v", KIND, "idle", "1", "1"]

    refused = jobs("update v traget=4")
    assert (refused.exit_code, "did you mean 'target'" in refused.stderr) == (2, True)
    jobs("update v fault=raise")
    failed = jobs("watch v --once")
    assert (failed.exit_code, "the pump stalled" in failed.stderr) == (1, True)
    assert [jobs("remove v").exit_code, jobs("remove v").exit_code] == [0, 1]
    assert jobs("list --json").stdout == "[]\n"
