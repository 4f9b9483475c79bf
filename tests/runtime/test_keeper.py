"""Workers that die, hang or lose their parent."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.runtime import reserve
from mlmc_stream.runtime.pool import ProcessPool
from tests.runtime.pools import alive, batch_of, bind, mean, until, value_of


async def test_a_worker_killed_mid_batch_or_idle_is_replaced(tmp_path):
    started = tmp_path / "started"

    def value(x):
        if not started.exists():
            started.touch()
            time.sleep(600)
        return 2 * x

    binding = bind(value)
    async with ProcessPool(1) as pool:
        values = asyncio.gather(*(value_of(pool, binding, x) for x in (1, 2, 3)))
        await until(started.exists)
        os.kill(pool.pids[0], signal.SIGKILL)
        assert await values == [2, 4, 6]
        assert pool.restarts == 1
        (worker,) = pool.pids
        psutil.Process(worker).parent().kill()
        await until(lambda: not alive(worker))
        assert await value_of(pool, binding, 4) == 8
        assert pool.restarts == 2


async def test_a_worker_killed_while_starting_is_replaced():
    reserve.end_spares(5)
    before = set(psutil.Process().children())
    async with ProcessPool(1) as pool:
        await until(lambda: set(psutil.Process().children()) - before)
        (keeper,) = set(psutil.Process().children()) - before
        await until(keeper.children)
        keeper.children()[0].kill()
        assert await value_of(pool, bind(lambda x: 3)) == 3
        assert pool.restarts == 1


async def test_only_the_batch_that_keeps_killing_workers_is_blamed():
    binding = bind(lambda x: os.kill(os.getpid(), signal.SIGKILL) if x == 13 else x)
    async with ProcessPool(1) as pool:
        (before, killer, after), queued = await asyncio.gather(
            pool.run([batch_of(binding, x) for x in (1, 13, 2)]), value_of(pool, binding, 5)
        )
        assert pool.restarts == 3
    assert (mean(before), queued) == (1, 5)
    assert (killer.reason, killer.x) == ("killed its worker 3 times (signal SIGKILL)", [13])
    assert after is killer


async def test_a_call_past_its_timeout_is_ended_with_its_children(tmp_path):
    def value(x):
        if x:
            child = subprocess.Popen(["sleep", "120"], start_new_session=True)
            (tmp_path / str(child.pid)).touch()
            ctypes.PyDLL(None).sleep(120)  # Holds the GIL.
        return 1

    binding = bind(value, timeout=0.5)
    async with ProcessPool(1) as pool:
        assert await value_of(pool, binding) == 1
        await asyncio.sleep(0.6)
        assert pool.restarts == 0
        (error,) = await pool.run([batch_of(binding, 1)])
        children = [int(path.name) for path in tmp_path.iterdir()]
        assert [alive(child) for child in children] == [False, False]
    assert error.reason == "ran past its timeout of 0.5 s"


class KillsWhenUnpickled:
    def __reduce__(self):
        return os._exit, (9,)


async def test_a_source_that_kills_workers_is_refused():
    async with ProcessPool(1) as pool:
        with pytest.raises(InputError, match=r"exit status 9.*workers=0"):
            await pool.prepare(bind(lambda x, item: 0, {"item": KillsWhenUnpickled()}).source)


@pytest.mark.parametrize("interpreter", ["false", "/no/such/python"])
async def test_workers_that_cannot_start_give_an_error(monkeypatch, interpreter):
    reserve.end_spares()
    binding = bind(lambda x: 1)
    monkeypatch.setattr(sys, "executable", interpreter)
    async with ProcessPool(2) as pool:
        with pytest.raises(Error, match="cannot start"):
            await pool.prepare(binding.source)
        with pytest.raises(Error, match="cannot start"):
            await value_of(pool, binding)


STUCK = """
import asyncio, ctypes, os, subprocess, time
from mlmc_stream.runtime.pool import ProcessPool
from tests.runtime.pools import bind, value_of

def stuck(x):
    child = subprocess.Popen(["sleep", "120"], start_new_session=True)
    print(os.getpid(), os.getppid(), child.pid)
    ctypes.PyDLL(None).sleep(120)

async def main():
    async with ProcessPool(1) as pool:
        await value_of(pool, bind(stuck))

asyncio.run(main())
"""


async def test_nothing_outlives_a_killed_parent(request):
    command = [sys.executable, "-c", STUCK]
    with subprocess.Popen(command, stderr=subprocess.PIPE, cwd=request.config.rootpath) as parent:
        try:
            pids = [int(word) for word in parent.stderr.readline().split()]
            assert [alive(pid) for pid in pids] == [True] * 3
        finally:
            parent.kill()
    await until(lambda: not any(map(alive, pids)), 10)
