import asyncio
import os
import subprocess
import sys

from mlmc_stream.runtime import reserve
from mlmc_stream.runtime.pool import ProcessPool
from mlmc_stream.runtime.reserve import spare_workers
from tests.runtime.pools import alive, bind, until, value_of


async def worker_of_a_new_pool():
    async with ProcessPool(1) as pool:
        pid = await value_of(pool, bind(lambda x: os.getpid()))
        assert pool.restarts == 0
    return int(pid)


async def test_workers_serve_later_pools_on_other_threads_and_loops():
    reserve.end_spares()
    async with ProcessPool(2):
        pass
    await until(lambda: spare_workers() == 2)
    async with ProcessPool(2) as pool:
        await pool.prepare(bind(lambda x: 0).source)
        pids = set(pool.pids)
        assert spare_workers() == 0
    assert spare_workers() == 2
    threads = (asyncio.to_thread(asyncio.run, worker_of_a_new_pool()) for _ in range(2))
    assert set(await asyncio.gather(*threads)) <= pids


async def test_only_unused_workers_end_by_themselves(monkeypatch):
    monkeypatch.setattr(reserve, "IDLE_SECONDS", 0.5)
    pid = await worker_of_a_new_pool()
    async with ProcessPool(1) as pool:
        await asyncio.sleep(0.7)
        assert pool.pids == [pid]
    await until(lambda: not alive(pid))
    assert await worker_of_a_new_pool() != pid


async def test_a_worker_from_another_environment_is_not_reused(monkeypatch):
    pid = await worker_of_a_new_pool()
    monkeypatch.setenv("READ_WHILE_IMPORTING", "1")
    assert spare_workers() == 0
    await until(lambda: not alive(pid))


SCRIPT = """
import asyncio, os, sys, warnings
from mlmc_stream.runtime.pool import ProcessPool
from mlmc_stream.runtime.reserve import spare_workers
from tests.runtime.pools import bind, value_of

def chatty(x):
    print("from the model")
    return os.getpid()

async def main():
    async with ProcessPool(1) as pool:
        return int(await value_of(pool, bind(chatty)))

first = asyncio.run(main())
with warnings.catch_warnings(action="ignore"):
    child = os.fork()
if child == 0:
    sys.exit(spare_workers())
print(os.waitpid(child, 0)[1], first, asyncio.run(main()))
"""


async def test_a_script_without_a_guard_forks_and_exits_quietly(tmp_path, request):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "-W", "always::ResourceWarning", tmp_path / "script.py"],
        env={**os.environ, "PYTHONPATH": str(request.config.rootpath)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "from the model\n" * 2)
    spares_in_fork, first, second = map(int, done.stdout.split())
    assert (spares_in_fork, second) == (0, first)
    await until(lambda: not alive(first), 10)
