"""The token, what a request may name, and the limits."""

import json
import stat
from contextlib import ExitStack

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings

import mlmc_stream as ms
from mlmc_stream.service import limits
from mlmc_stream.service.app import create_app
from mlmc_stream.service.catalogue import Catalogue
from mlmc_stream.service.jobs import open_jobs
from mlmc_stream.service.store import Store
from mlmc_stream.service.tokens import service_token
from tests.service.running import KIND, document, eventually


@pytest.mark.parametrize("header", [b"", b"Bearer wrong", b"Bearer \xe9", b"Basic abc"])
def test_every_route_under_v1_needs_the_token(service, header):
    paths = service.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if path.startswith("/v1") for method in paths[path]]
    statuses = [
        service.http.request(method, path.format(name="v"), headers={"Authorization": header})
        for method, path in routes
    ]
    assert [response.status_code for response in statuses] == [401] * 9


def test_by_default_it_listens_on_loopback_with_a_private_token(service):
    assert service.url.startswith("http://127.0.0.1:")
    assert stat.S_IMODE((service.state / "token").stat().st_mode) == 0o600
    assert service.token not in service.log.read_text()


def test_the_token_of_the_environment_comes_first(tmp_path, monkeypatch):
    monkeypatch.setenv("MLMC_STREAM_TOKEN", "given")
    assert (service_token(tmp_path), list(tmp_path.iterdir())) == ("given", [])
    monkeypatch.setenv("MLMC_STREAM_TOKEN", "")
    assert service_token(tmp_path) == service_token(tmp_path) != ""


async def test_metrics_need_the_token_when_bound_elsewhere(tmp_path):
    with Store(tmp_path) as store:
        async with open_jobs(store, Catalogue([], None), workers=0) as jobs:
            transport = httpx.ASGITransport(create_app(jobs, "secret", is_loopback=False))
            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
                open_routes = [await http.get(path) for path in ("/healthz", "/readyz", "/metrics")]
                guarded = await http.get("/metrics", headers={"Authorization": "Bearer secret"})
    assert [response.status_code for response in (*open_routes, guarded)] == [200, 200, 401, 200]


def test_a_factory_that_was_not_allowed_is_not_even_imported(service):
    (service.data / "stranger.py").write_text("open(__file__ + '.ran', 'w')")
    for kind in ("stranger:build", "tests.service.plants:other"):
        assert service.http.put("/v1/jobs/v", json={"kind": kind}).status_code == 403
    assert not (service.data / "stranger.py.ran").exists()


def test_files_come_only_from_the_data_folder(service, client):
    outside = service.data.parent / "outside.txt"
    for file in (outside, service.data / "inside.txt"):
        file.write_text("1.0")
    (service.data / "link.txt").symlink_to(outside)
    for name in ("../outside.txt", "../absent.txt", str(outside), "link.txt", "a\0b"):
        with pytest.raises(ms.InputError, match="outside the service's --data-dir"):
            client.submit("v", document(offset=name))
    client.submit("v", document(offset="inside.txt"))
    assert service.solved("v")["x"] == pytest.approx([3], abs=0.15)
    with pytest.raises(ms.InputError, match="has no --data-dir"):
        Catalogue([], None).build({"kind": "dispatch", "parameters": {"grid": str(outside)}}, {})


def chunks():
    yield from [b" " * (1 << 20)] * (1 + (limits.BODY_BYTES >> 20))


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        pytest.param(lambda: b"".join(chunks()), 413, "8 MB", id="large"),
        pytest.param(chunks, 413, "8 MB", id="chunked"),
        (lambda: '{"a":' + "[" * 40 + "]" * 40 + "}", 422, "nested deeper"),
        (lambda: "[" * 100_000, 422, "not valid"),
        (lambda: '{"kind": NaN}', 422, "not valid"),
        (lambda: b'{"kind": "\xff"}', 422, "not valid"),
        (lambda: "[]", 422, "must be an object"),
        (lambda: json.dumps(document(size=10**30)), 422, "63 bits"),
        (lambda: json.dumps(document(size=100_001)), 422, "limit is 100,000"),
        (lambda: json.dumps(document({"deadline": -1})), 422, "deadline must be above 0"),
        (lambda: json.dumps(document({"budjet": 1})), 422, "did you mean 'budget'"),
        (lambda: json.dumps({"kind": "dispach"}), 422, "did you mean 'dispatch'"),
    ],
)
def test_a_bad_body_is_refused_in_a_sentence(service, content, status, words):
    response = service.http.put("/v1/jobs/v", content=content())
    assert (response.status_code, words in response.json()["detail"]) == (status, True)
    assert service.client.jobs() == []


def test_the_number_of_jobs_is_limited(service, client):
    statuses = [service.http.put(f"/v1/jobs/{i}", json=document()).status_code for i in range(7)]
    assert statuses == [201] * 6 + [429]
    assert client.submit("0", document(target=1), replace=True)["version"] == 0


def test_the_number_of_streams_is_limited_and_closed_ones_make_room(service, client):
    def waiting():
        return service.http.get("/v1/jobs/v/plan?version=9&wait=0.01").status_code

    client.submit("v", document())
    options = {"headers": service.http.headers, "limits": httpx.Limits(), "trust_env": False}
    with httpx.Client(timeout=60, **options) as http, ExitStack() as streams:
        statuses = [
            streams.enter_context(http.stream("GET", f"{service.url}/v1/jobs/v/events")).status_code
            for _ in range(limits.STREAMS + 1)
        ]
        assert (statuses, waiting()) == ([200] * limits.STREAMS + [429], 429)
    eventually(lambda: waiting() == 408)


def test_no_generated_request_gets_a_server_error(service, client):
    api = schemathesis.openapi.from_dict(service.http.get("/openapi.json").json())
    operations = [result.ok() for result in api.get_all_operations()]
    statuses = set()
    for operation in operations:
        # An event stream never ends, so it is tried only on names that have no job.
        for name in [None] if operation.path.endswith("events") else [None, "v"]:
            for mode in schemathesis.GenerationMode:
                client.submit("v", document(), replace=True)
                statuses |= _statuses(service, operation, mode, name)
    assert {200, 404, 422} <= statuses
    assert max(statuses) < 500


def _statuses(service, operation, mode, name):
    statuses = set()

    @settings(
        max_examples=8,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode))
    def attempt(case):
        if name and case.path_parameters:
            case.path_parameters["name"] = name
        if name and isinstance(case.body, dict) and "kind" in case.body:
            case.body["kind"], case.query["replace"] = KIND, "true"
        if "wait" in case.query and name:
            case.query["wait"] = 0
        headers = {"Authorization": f"Bearer {service.token}"}
        statuses.add(case.call(service.url, headers=headers, proxies={"http": ""}).status_code)

    if "{name}" in operation.path or mode is schemathesis.GenerationMode.POSITIVE:
        attempt()
    return statuses
