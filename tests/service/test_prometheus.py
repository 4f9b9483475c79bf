"""The configuration, alerts and dashboards against a real Prometheus on loopback."""

import itertools
import json
import math
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from tests.service.running import GRID, PATIENCE, eventually, multilevel

ROOT = Path(__file__).parents[2]
CONFIGURATION = ROOT / "services" / "optimizer"


@pytest.fixture(scope="module", autouse=True)
def _needs_prometheus():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("prometheus and promtool are not on the PATH.")


@pytest.fixture
def folder(tmp_path):
    """A copy of the configuration, with a token beside it."""
    shutil.copytree(CONFIGURATION, tmp_path, dirs_exist_ok=True)
    (tmp_path / "token").write_text("secret")
    return tmp_path


@pytest.fixture
def prometheus(service, folder):
    """Its HTTP API. Only the target and the intervals differ from the shipped configuration."""
    settings = yaml.safe_load((folder / "prometheus.yml").read_text())
    settings["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
    (scraped,) = settings["scrape_configs"]
    scraped["static_configs"] = [{"targets": [service.url.removeprefix("http://")]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    log = folder / "log"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append("--web.listen-address=127.0.0.1:0")

    def address():
        assert process.poll() is None, log.read_text()
        text = log.read_text()
        return "Server is ready" in text and re.search(r'"Listening on".* address=(\S+)\s', text)

    with ExitStack() as stack:
        process = subprocess.Popen(command, cwd=folder, stderr=stack.enter_context(log.open("w")))
        stack.enter_context(process)
        stack.callback(process.kill)
        url = f"http://{eventually(address)[1]}/api/v1"
        http = stack.enter_context(httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False))
        yield lambda path, **query: http.get(path, params=query).raise_for_status().json()["data"]


def promtool(*arguments, **options):
    command = ["promtool", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    return done.returncode, done.stdout + done.stderr


def panel_queries():
    for file in sorted((ROOT / "dashboards" / "json").glob("*.json")):
        for panel in json.loads(file.read_text(encoding="utf-8"))["panels"]:
            assert panel["targets"]
            yield from panel["targets"]


@pytest.mark.parametrize(
    "arguments",
    ["check config prometheus.yml prometheus.compose.yml", "test rules alerts.test.yml"],
)
def test_promtool_passes_the_configuration_and_the_tests_of_the_alerts(folder, arguments):
    status, output = promtool(*arguments.split(), cwd=folder)
    assert status == 0, output


def test_every_panel_has_data_and_every_alert_has_its_series(service, client, prometheus):
    def query(text):
        run = "grid" if "mlmc_dispatch" in text else "sound"
        for variable, value in (("$run", run), ("$__rate_interval", "1m")):
            text = text.replace(variable, value)
        results = prometheus("/query", query=text)["result"]
        return [each["metric"] for each in results if math.isfinite(float(each["value"][1]))]

    def has_timed_an_update():
        client.update("sound", target=next(targets))
        service.solved("sound")
        return query("rate(mlmc_replan_latency_seconds_count[1m]) > 0")

    targets = itertools.cycle([1.0, 2.0])
    client.submit("grid", GRID)
    client.submit("sound", multilevel())
    client.submit("loose", multilevel({"work": 2e4, "seed": 1}, fault="uncoupled"))
    eventually(lambda: query('mlmc_job_state{run="sound",state="idle"} == 1'))
    eventually(has_timed_an_update)
    eventually(lambda: query("mlmc_dispatch_binding_line_dollars"))
    version = client.job("sound")["version"]
    idle = 'on (run) mlmc_job_state{run="sound",state="idle"} == 1'
    eventually(lambda: query(f"mlmc_data_version == {version} and {idle}"))

    assert promtool("check", "metrics", input=service.http.get("/metrics").text) == (0, "")
    scraped = [target["scrapeUrl"] for target in prometheus("/targets")["activeTargets"]]
    assert scraped == [f"{service.url}/metrics"]
    assert {labels["run"] for labels in query("mlmc_started")} == {"sound", "loose", "grid"}
    panels = list(panel_queries())
    assert panels
    for panel in panels:
        series = query(panel["expr"])
        assert series, panel["expr"]
        assert set(re.findall(r"{{(\w+)}}", panel["legendFormat"])) <= series[0].keys()

    rules = prometheus("/rules")["groups"][0]["rules"]
    for rule in rules:
        assert rule["health"] == "ok"
        for selector in re.findall(r"\b(?:mlmc_\w+|up)(?:{.*?})?", rule["query"]):
            assert query(selector), selector
    (alert,) = eventually(lambda: prometheus("/alerts")["alerts"])
    assert (alert["labels"]["alertname"], alert["labels"]["run"]) == ("MlmcCouplingLost", "loose")

    client.remove("loose")
    assert eventually(lambda: not query('{__name__=~"mlmc_.+",run="loose"}'))
