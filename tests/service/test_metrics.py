"""What the service says about its jobs and workers."""

import math
from dataclasses import replace

import pytest
from prometheus_client import generate_latest

from mlmc_stream.runtime.metrics import RunCollector
from mlmc_stream.service.exposition import as_text
from mlmc_stream.service.timeliness import BOUNDS, Timeliness
from tests.report.results import PROGRESS
from tests.runtime.scraping import parse
from tests.service.running import document, eventually, multilevel


def test_the_series_of_a_job_come_and_go_with_it(service, client):
    client.submit("v", multilevel())
    service.solved("v")
    work = service.metrics()["mlmc_work_total", "v"]
    client.update("v", target=1.0)
    plan, series = service.solved("v"), service.metrics()
    assert series["mlmc_objective", "v"] == plan["fun"]
    assert series["mlmc_optimality_gap", "v"] == plan["gap"]
    assert series["mlmc_work_total", "v"] == work + plan["work"]
    rates = [series[f"mlmc_{rate}", "v"] for rate in ("alpha", "beta", "gamma")]
    assert rates == pytest.approx([1, 2, 1], abs=0.6)  # The finest levels have few samples.
    assert {value for key, value in series.items() if key[0] == "mlmc_finding"} == {0}
    assert (
        series["mlmc_replan_latency_seconds_count", "v"] == series["mlmc_updates_total", "v"] == 1
    )
    assert (series["mlmc_job_state", "v", "idle"], series["mlmc_plan_lag_seconds", "v"]) == (1, 0)
    assert (series["mlmc_workers",], series["mlmc_queue_depth",]) == (2, 0)
    assert 0 < series["mlmc_worker_utilisation_ratio",] <= 1
    client.submit("v", document(), replace=True)
    assert service.metrics()["mlmc_updates_total", "v"] == 0
    client.remove("v")
    assert not [key for key in service.metrics() if "v" in key]


@pytest.mark.parametrize("method", ["newton", "descent"])
@pytest.mark.parametrize(("fault", "code"), [("uncoupled",) * 2, ("offset", "not_telescoping")])
def test_a_lost_coupling_is_a_finding_until_it_is_mended(service, client, method, fault, code):
    client.submit("v", multilevel({"work": 2e4, "seed": 1, "method": method}, fault=fault))
    service.solved("v")
    assert service.metrics()["mlmc_finding", "v", code] == 1
    client.update("v", fault="")
    service.solved("v")
    assert service.metrics()["mlmc_finding", "v", code] == 0


def test_a_crashing_model_shows_as_restarts_missed_deadlines_and_lag(service, client):
    client.submit("v", document({"work": 2e4, "deadline": 1e-6}))
    service.solved("v")
    restarts = service.metrics()["mlmc_worker_restarts_total",]
    client.update("v", fault="crash")
    eventually(lambda: client.job("v")["error"])
    series = service.metrics()
    assert series["mlmc_worker_restarts_total",] > restarts
    assert series["mlmc_missed_deadlines_total", "v"] == 1
    assert (
        series["mlmc_degraded_answers_total", "v"] == series["mlmc_job_state", "v", "failed"] == 1
    )
    assert series["mlmc_plan_lag_seconds", "v"] > 0


def test_the_text_says_what_the_client_librarys_does():
    collector = RunCollector()
    collector.record("a", PROGRESS)
    collector.record('ß \\n"\n', replace(PROGRESS, epsilon=math.inf, bias=1e-300, gap=1e22))
    pages = as_text(collector.collect()), generate_latest(collector)
    assert parse(pages[0]) == parse(pages[1])
    comments = [[line for line in page.splitlines() if line.startswith(b"#")] for page in pages]
    assert comments[0] == comments[1]


def test_each_update_is_timed_once_and_missed_as_its_deadline_passes():
    now = [0.0]
    timeliness = Timeliness(lambda: now[0])
    timeliness.deadline, now[0] = 1.0, 7.0
    assert timeliness.read().lag == 7
    timeliness.answer(0, is_degraded=False)
    timeliness.expect(1, received=7.0)
    timeliness.expect(2, received=7.75)
    now[0] = 8.25
    assert timeliness.read()[:4] == (2, 1, 0, 1.25)
    timeliness.answer(2, is_degraded=True)
    now[0] = 20.0
    assert timeliness.read()[:4] == (2, 1, 2, 13)
    timeliness.expect(3, received=19.5)
    timeliness.answer(2, is_degraded=False)
    tally = timeliness.read()
    assert (tally.lag, tally.latency_sum) == (0.5, 1.25 + 0.5)
    assert tally.latencies == [(bound >= 0.5) + (bound >= 1.25) for bound in BOUNDS]
