"""Sampling on a real Dask scheduler and real worker processes."""

import asyncio
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pytest
from typer.testing import CliRunner

import mlmc_stream as ms
from mlmc_stream.cli.main import app
from mlmc_stream.runtime.cluster import executor
from tests import known
from tests.runtime.cluster.nodes import Nodes
from tests.runtime.pools import alive
from tests.runtime.toys import PATIENCE, bits, last_plan, quadratic
from tests.service.running import Service, document, eventually


@pytest.fixture(scope="module")
def nodes():
    with Nodes() as nodes:
        nodes.add_workers(2)
        yield nodes


@pytest.fixture(scope="module")
def empty():
    with Nodes() as nodes:
        yield nodes


def held(dask_worker):
    from mlmc_stream.runtime.cluster.relay import _depots

    return [len(held.parcel.frame) for held in _depots[dask_worker]._held.values()]


@pytest.mark.parametrize(
    "verb",
    [
        lambda **how: ms.estimate(known.european(), rmse=0.03, **how),
        lambda **how: ms.estimate(known.NormalPortfolio().problem, 1e-3, **how),
        lambda **how: ms.minimize(quadratic(), tol=1e-3, work=1e6, **how),
        lambda **how: ms.minimize(quadratic(), work=400, method="descent", **how),
    ],
)
def test_the_same_bits_as_in_this_process(nodes, verb):
    assert bits(verb(seed=7, workers=nodes.client)) == bits(verb(seed=7, workers=0))


def test_small_batches_share_a_task(nodes):
    def tasks(dask_worker):
        return dask_worker.state.executed_count

    before = sum(nodes.client.run(tasks).values())
    problem = quadratic(model={"batch_size": 1})
    result = ms.estimate(problem, samples_per_level=[2000], seed=1, workers=nodes.client)
    assert bits(result) == bits(ms.estimate(problem, samples_per_level=[2000], seed=1, workers=0))
    assert sum(nodes.client.run(tasks).values()) - before < 400


async def test_each_version_of_the_data_reaches_a_worker_once_and_leaves_it_again(nodes):
    def sample(x, level, n, rng, table):
        miss = x[0] - table[0] - rng.standard_normal(n)
        return ms.Pair(miss**2, fine_gradient=2 * miss[:, None])

    def fetched(dask_worker):
        return sum(entry["total"] for entry in dask_worker.transfer_incoming_log)

    table = np.ones(200_000)
    problem = ms.Problem(ms.Simulator(sample, max_level=0), [0], [(-9, 9)], data={"table": table})
    before = sum(nodes.client.run(fetched).values())
    async with ms.stream(problem, work=1e4, seed=1, workers=nodes.client) as run:
        for target in (2, 3, 4, 5):
            await last_plan(run)
            gc.collect()
            await run.update(table=target * table)
        assert (await last_plan(run)).x == pytest.approx([5], abs=0.1)
    # One worker is given each version, and the other fetches it from there.
    assert round((sum(nodes.client.run(fetched).values()) - before) / table.nbytes) == 5
    for sizes in nodes.client.run(held).values():
        assert sum(size > table.nbytes for size in sizes) < 5


def test_workers_that_join_retire_and_are_killed_leave_the_bits_unchanged(empty, tmp_path):
    def note(x, n, rng):
        (tmp_path / str(os.getpid())).touch()
        if not (tmp_path / "go").exists():
            time.sleep(0.05)

    how = {"samples_per_level": [30_000], "seed": 1}
    limits = {"batch_size": 10}
    (first,) = empty.add_workers(threads=2)
    with ThreadPoolExecutor() as threads:
        try:
            result = threads.submit(
                ms.estimate, quadratic(note, model=limits), workers=empty.client, **how
            )
            second, third = empty.add_workers(2)
            eventually(lambda: len(list(tmp_path.iterdir())) == 4)
            empty.client.retire_workers([second.address])
            first.kill()
            assert not result.done()
        finally:
            (tmp_path / "go").touch()
        local = ms.estimate(quadratic(model=limits), workers=0, **how)
        assert bits(result.result(PATIENCE)) == bits(local)
    third.kill()
    eventually(lambda: not empty.client.nthreads())


def test_a_model_that_crashes_or_hangs_ends_no_dask_worker(nodes, tmp_path):
    def die_once(x, n, rng):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    workers, seen = nodes.client.nthreads(), []
    how = {"work": 1e3, "seed": 1}
    result = ms.estimate(quadratic(die_once), workers=nodes.client, on_progress=seen.append, **how)
    assert bits(result) == bits(ms.estimate(quadratic(), workers=0, **how))
    assert (seen[-1].workers, seen[-1].restarts) == (2, 1)
    hanging = quadratic(lambda *_: time.sleep(100), model={"timeout": 0.1})
    with pytest.raises(ms.ModelError, match=r"timeout of 0\.1 s"):
        ms.estimate(hanging, workers=nodes.client, **how)
    with pytest.raises(ms.ModelError, match="ZeroDivisionError"):
        ms.estimate(quadratic(lambda *_: 1 / 0), workers=nodes.client, **how)
    assert nodes.client.nthreads() == workers


async def test_an_asynchronous_client_serves_a_stream_whose_end_stops_the_model(nodes, tmp_path):
    def hang(x, n, rng):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(100)

    async with distributed.Client(nodes.address, asynchronous=True, set_as_default=False) as client:
        with pytest.raises(ms.InputError, match="asynchronous"):
            ms.estimate(quadratic(), work=10, workers=client)
        async with ms.stream(quadratic(hang), work=1e3, workers=client):
            (file,) = await asyncio.to_thread(eventually, lambda: list(tmp_path.iterdir()))
        await asyncio.to_thread(eventually, lambda: not alive(int(file.name)))


def test_the_environment_of_this_process_stays_here(nodes, monkeypatch):
    def sample(x, level, n, rng):
        return ms.Pair(np.full(n, float("A_SECRET" in os.environ)))

    monkeypatch.setenv("A_SECRET", "1")
    problem = ms.Problem(ms.Simulator(sample, max_level=0))
    assert ms.estimate(problem, samples_per_level=[4], workers=nodes.client).value == 0


def test_the_command_and_the_service(nodes, tmp_path):
    (tmp_path / "valve.toml").write_text(f'kind = "{document()["kind"]}"')
    arguments = ["solve", str(tmp_path / "valve.toml"), "--work", "2e4", "--seed", "1"]
    outputs = [
        CliRunner().invoke(app, [*arguments, *where, "--out", str(tmp_path / f"{index}.json")])
        for index, where in enumerate([["--scheduler", nodes.address], ["--workers", "0"]])
    ]
    assert [output.exit_code for output in outputs] == [0, 0]
    plan, local = (json.loads((tmp_path / f"{index}.json").read_text()) for index in range(2))
    assert (plan["x"], plan["fun"]) == (local["x"], local["fun"])
    with Service(tmp_path, "--scheduler", nodes.address, workers=None) as service:
        service.client.submit("valve", document())
        eventually(lambda: service.client.job("valve")["plan_status"] == "budget")
        assert service.http.get("/v1/jobs/valve/plan").json()["x"] == local["x"]
        assert "mlmc_workers 2.0" in service.http.get("/metrics").text


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        (
            "mlmc_stream-9.9.dist-info/METADATA",
            "Name: mlmc-stream\nVersion: 9.9\n",
            r"tcp://127.*version mismatch \(mlmc-stream 9\.9 .* there, .* here\)",
        ),
        ("mlmc_stream/__init__.py", "", "cannot load mlmc-stream"),
    ],
)
def test_a_worker_with_another_version_is_named_and_lives_on(empty, tmp_path, file, text, words):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(text)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    (worker,) = empty.add_workers(PYTHONPATH=path)
    with pytest.raises(ms.InputError, match=words):
        ms.estimate(quadratic(), work=100, workers=empty.client)
    assert empty.client.submit(abs, -1, pure=False).result(PATIENCE) == 1
    worker.kill()
    eventually(lambda: not empty.client.nthreads())


def test_a_cluster_with_no_workers(empty, monkeypatch):
    monkeypatch.setattr(executor, "FIRST_WORKER_SECONDS", 0.4)
    with pytest.raises(ms.InputError, match=f"no workers: .*dask worker {empty.address}"):
        ms.estimate(quadratic(), work=100, workers=empty.client)


@pytest.mark.parametrize(("victim", "words"), [(0, "no workers"), (1, "scheduler")])
def test_a_run_ends_when_its_last_worker_or_its_scheduler_is_gone(
    empty, monkeypatch, victim, words
):
    def kill(progress):
        monkeypatch.setattr(executor, "ABSENCE_SECONDS", 1.0)
        (worker, empty.scheduler)[victim].kill()

    (worker,) = empty.add_workers()
    with pytest.raises(ms.Error, match=words):
        ms.estimate(quadratic(), budget=PATIENCE, workers=empty.client, on_progress=kill)


def test_an_address_with_no_scheduler(monkeypatch):
    monkeypatch.setattr("mlmc_stream.runtime.cluster.line._CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unused.getsockname()[1]}", "127.0.0.1:port", ""):
            result = CliRunner().invoke(app, ["estimate", "portfolio", "--scheduler", address])
            assert result.exit_code == 2
            assert f"Cannot reach the Dask scheduler at {address!r}" in result.output


def test_other_mistakes(nodes):
    result = CliRunner().invoke(app, ["solve", "x", "--scheduler", nodes.address, "--workers", "1"])
    assert (result.exit_code, "not both" in result.output) == (2, True)
    with pytest.raises(ms.InputError, match=r"distributed\.Client\('tcp://127"):
        ms.estimate(quadratic(), work=10, workers=nodes.address)
    with distributed.Client(nodes.address, set_as_default=False) as client:
        pass
    with pytest.raises(ms.InputError, match="client is closed"):
        ms.estimate(quadratic(), work=10, workers=client)


def test_without_dask_the_extra_is_named(nodes, tmp_path):
    code = (
        "import sys; sys.modules['distributed'] = None; import mlmc_stream.cli.main as m; m.main()"
    )
    arguments = ["serve", "--port", "0", "--state", tmp_path, "--scheduler", nodes.address]
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, "mlmc-stream[dask]" in done.stderr) == (2, True)
