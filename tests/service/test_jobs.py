"""The life of a job, through the Python client and plain HTTP."""

from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

import mlmc_stream as ms
from mlmc_stream.service.limits import PLANS_KEPT, Refusal
from tests.service.plants import valve
from tests.service.running import document, eventually


def test_a_job_converges_idles_and_wakes_for_new_bounds_and_variables(service, client):
    client.submit("v", document())
    first = service.solved("v")
    assert first["x"] == ms.minimize(valve(), work=2e4, seed=1, workers=0).x.tolist()
    assert client.job("v")["ready"]
    assert client.update("v", cap=np.float64(0.5), size=2) == 1
    assert max(client.plan("v", 1)["x"]) <= 0.5
    second = service.solved("v")
    assert second["x"] == pytest.approx([0.5, 0.5], abs=0.02)
    assert second["details"]["headroom"] == pytest.approx([0, 0], abs=0.02)
    assert second["fun"] == pytest.approx(2 * (1 + 1.5**2), abs=0.5)
    assert client.data("v")["cap"] == 0.5
    assert client.history("v")[0] == second


def test_the_same_document_changes_nothing_and_another_needs_replace(service, client):
    def put(content, **query):
        return service.http.put("/v1/jobs/v", json=content, params=query).status_code

    with ThreadPoolExecutor() as threads:
        assert sorted(threads.map(put, [document()] * 3)) == [200, 200, 201]
    client.update("v", target=3.0)
    assert (put(document()), put(document(target=-1))) == (200, 409)
    assert put(document(traget=-1), replace=True) == 422
    assert client.job("v")["version"] == 1
    assert put(document(target=-1), replace=True) == 201
    assert (service.solved("v")["version"], client.data("v")["target"]) == (0, -1)


def test_a_burst_of_updates_coalesces_and_history_is_bounded(service, client):
    client.submit("v", document())
    with ThreadPoolExecutor(8) as threads:
        versions = list(threads.map(lambda i: client.update("v", target=i / 20), range(60)))
    assert sorted(versions) == list(range(1, 61))
    plan = service.solved("v")
    assert plan["x"] == pytest.approx([versions.index(60) / 20], abs=0.15)
    for _ in range(PLANS_KEPT):
        client.plan("v", client.update("v", note="again"))
    assert len(client.history("v")) == PLANS_KEPT


@pytest.mark.parametrize(
    "changes",
    [
        {"traget": 1},
        {"target": "high"},
        {"target": 1, "cap": -20},
        {"size": 100_001},
        {"fault": "refuse"},
        {"fault": "exit"},
    ],
)
def test_a_bad_update_leaves_the_job_as_it_was(service, client, changes):
    client.submit("v", document())
    before = client.data("v")
    with pytest.raises(ms.InputError):
        client.update("v", **changes)
    assert (client.data("v"), service.solved("v")["version"]) == (before, 0)


@pytest.mark.parametrize(
    ("value", "words"),
    [(np.array([1, np.nan]), "NaN or an infinity"), ({np.int64(1): 2}, "keys must be")],
)
def test_the_client_names_what_json_cannot_hold(client, value, words):
    with pytest.raises(ms.InputError, match=f"'target' cannot be sent.*{words}"):
        client.update("v", cap=1, target=value)


@pytest.mark.parametrize(("fault", "words"), [("raise", "pump stalled"), ("crash", "killed its")])
def test_a_failed_job_harms_no_other_and_tries_again_on_new_data(service, client, fault, words):
    client.submit("bad", document(fault=fault))
    client.submit("good", document())
    assert service.solved("good")["x"] == pytest.approx([2], abs=0.15)
    with pytest.raises(Refusal, match=words) as refused:
        client.plan("bad")
    assert (refused.value.status, client.job("bad")["state"]) == (409, "failed")
    with pytest.raises(ms.Error, match=words):
        next(client.watch("bad"))
    client.update("bad", fault="")
    assert service.solved("bad")["x"] == pytest.approx([2], abs=0.15)


def test_a_deadline_is_met_while_the_model_hangs_and_others_go_on(service, client):
    client.submit("v", document({"work": 2e4, "deadline": 0.2}))
    service.solved("v")
    carried = client.plan("v", client.update("v", fault="hang", cap=1.0))
    assert (carried["status"], carried["x"], carried["fun"]) == ("degraded", [1.0], None)
    assert carried["details"] == {"headroom": [0.0]}
    client.submit("other", document())
    assert service.solved("other")["x"] == pytest.approx([2], abs=0.15)
    client.update("v", fault="")
    assert service.solved("v")["status"] != "degraded"


def test_a_job_that_never_stops_shares_the_workers(service, client):
    client.submit("endless", document({"seed": 1}, effort=50))
    client.plan("endless")
    client.submit("v", document())
    assert service.solved("v")["x"] == pytest.approx([2], abs=0.15)
    assert [job["state"] for job in client.jobs()] == ["running", "idle"]


def test_events_follow_updates_and_end_with_the_job(service, client):
    client.submit("v", document())
    last = service.solved("v")
    plans = client.watch("v")
    assert next(plans) == last
    client.update("v", target=0.0)
    assert next(plans)["version"] == 1
    client.remove("v")
    assert {plan["version"] for plan in plans} <= {1}
    assert service.http.get("/v1/jobs/v/plan").status_code == 404


def test_a_plan_that_does_not_come_in_time_is_a_408(service, client):
    client.submit("v", document())
    service.solved("v")
    with pytest.raises(Refusal, match="no plan for version 1") as refused:
        client.plan("v", version=1, wait=0.05)
    assert refused.value.status == 408


def test_msgpack_both_ways(service):
    def ask(method, path, content=None):
        headers = dict.fromkeys(("Content-Type", "Accept"), "application/msgpack")
        body = content and msgpack.packb(content)
        response = service.http.request(method, f"/v1/jobs/v{path}", content=body, headers=headers)
        return msgpack.unpackb(response.content)

    assert ask("PUT", "", document())["document"] == document()
    assert ask("PATCH", "/data", {"target": 1.5}) == {"version": 1}
    assert "only what JSON can" in ask("PATCH", "/data", {"note": b"bytes"})["detail"]
    assert service.solved("v") == ask("GET", "/plan")


def test_dispatch_takes_an_outage(service, client):
    content = {
        "kind": "dispatch",
        "parameters": {"hours": 4},
        "solve": {"work": 3e3, "deadline": 1},
    }
    client.submit("grid", content)
    megawatts = service.solved("grid")["details"]["schedule"]["mw"]
    largest = max(megawatts, key=lambda unit: sum(megawatts[unit]))
    plan = client.plan("grid", client.update("grid", outages=[largest]))
    assert not any(plan["details"]["schedule"]["mw"][largest])
    assert eventually(lambda: service.http.get("/readyz").is_success)
