import re
import socket
from dataclasses import replace

import pytest
from prometheus_client import generate_latest

import mlmc_stream as ms
from mlmc_stream.runtime.metrics import RunCollector, serve_metrics
from tests.report.results import PROGRESS
from tests.runtime.scraping import parse, scrape


def test_figures_of_each_run_and_level():
    collector = RunCollector()
    collector.record("a", PROGRESS)
    collector.record('b "\n', replace(PROGRESS, objective=-1.0, restarts=3))
    series = parse(generate_latest(collector))
    assert series["mlmc_objective", "a"] == 9.75
    assert series["mlmc_objective", 'b "\n'] == -1
    assert series["mlmc_worker_restarts_total", 'b "\n'] == 3
    assert series["mlmc_epsilon", "a"] == 0.02
    assert series["mlmc_work_total", "a"] == 14400
    names = ("samples", "target_samples", "mean", "variance", "cost")
    assert [series[f"mlmc_level_{name}", "a", "1"] for name in names] == [300, 400, -0.5, 0.125, 8]


def test_unknown_figures_and_removed_runs_have_no_series():
    collector = RunCollector()
    collector.record("loading")
    collector.record("a", PROGRESS)
    series = parse(generate_latest(collector))
    assert ("mlmc_level_kurtosis", "a", "0") in series
    assert ("mlmc_level_kurtosis", "a", "1") not in series
    collector.remove("a")
    assert parse(generate_latest(collector)) == {("mlmc_started", "loading"): 0}


def test_names_follow_the_rules():
    collector = RunCollector()
    collector.record("a", PROGRESS)
    for family in collector.collect():
        assert family.documentation
        for sample in family.samples:
            assert re.fullmatch(r"mlmc(_[a-z]+)+", sample.name)
            assert sample.name.endswith("_total") == (family.type == "counter")
            assert set(sample.labels) <= {"run", "level", "code"}


def test_serves_the_latest_on_loopback_and_then_frees_the_port():
    collector = RunCollector()
    with serve_metrics(collector, 0) as url:
        port = int(re.fullmatch(r"http://127\.0\.0\.1:(\d+)/metrics", url)[1])
        collector.record("a", PROGRESS)
        assert scrape(url)["mlmc_steps_total", "a"] == 7
    with socket.create_server(("127.0.0.1", port)) as again:
        assert again.getsockname()[1] == port


def test_a_port_out_of_range():
    with pytest.raises(ms.InputError, match="65535"), serve_metrics(RunCollector(), 70000):
        pass
