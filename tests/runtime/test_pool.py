import asyncio
import gc
import os
import time

import anyio
import numpy as np
import psutil
import pytest

from mlmc_stream.core.batch import Batch, Binding, Source, Tail, Term
from mlmc_stream.core.errors import Error, InputError, ModelError
from mlmc_stream.core.protocols import Model, Pair, Stream
from mlmc_stream.models.evaluate import evaluate
from mlmc_stream.runtime.pool import ProcessPool
from tests.runtime.pools import alive, batch_of, bind, bits, mean, until, value_of


class Scaled(Model):
    def bind(self, data, frozen):
        def sampler(x, level, n, stream, gradient):
            noise = stream.generator().normal(size=(n, x.size)) * frozen["scale"] + data["shift"]
            fine, coarse = noise, noise.round(1)
            return Pair((fine * x).sum(1), (coarse * x).sum(1), fine, coarse)

        return sampler


def scaled(dimension):
    return Binding(Source(Scaled(), {"shift": 0.3}), {"scale": np.linspace(1, 2, dimension)})


async def test_answers_have_the_bits_of_this_process():
    term = Term(np.array([1.0, -2.0, 0.5]), scaled(3))
    tail = Tail(0.9, 0.5, np.float64(1.0), 0.1, np.ones(3))
    probes = np.array([term.x - 0.1, term.x + 0.1])
    batches = [
        Batch((term,), Stream(2**63 - 1, 1, 2, 1, 0, np.int64(7)), np.int64(50), True),
        Batch((term,), Stream(5, level=1), 50, True, tail),
        Batch((term,), Stream(5, level=2), 50, True, None, probes),
    ]
    async with ProcessPool(1) as pool:
        outcomes = await pool.run(batches)
        assert await pool.run([]) == []
    assert [bits(outcome) for outcome in outcomes] == [bits(evaluate(b)) for b in batches]
    assert all(array.flags.writeable and array.flags.aligned for array in outcomes[0])


async def test_large_messages_flow_both_ways_at_once():
    term = Term(np.ones(100_000), scaled(100_000))
    batches = [Batch((term,), Stream(seed, level=1), 2, True) for seed in range(4)]
    async with ProcessPool(1) as pool:
        answers = await asyncio.gather(*(pool.run([batch]) for batch in batches))
    assert [bits(answer[0]) for answer in answers] == [bits(evaluate(b)) for b in batches]


async def test_tasks_spread_over_workers_in_their_own_sessions():
    binding = bind(lambda x: os.getsid(0) * int(os.environ["OPENBLAS_NUM_THREADS"]))
    async with ProcessPool(2) as pool:
        await pool.prepare(binding.source)
        sessions = await asyncio.gather(*(value_of(pool, binding) for _ in range(4)))
        assert sorted(sessions) == sorted(pool.pids * 2)


async def test_a_model_error_comes_back_whole_and_ends_its_task():
    binding = bind(lambda x: 1 / int(x))
    async with ProcessPool(1) as pool:
        good, bad, skipped = await pool.run([batch_of(binding, x) for x in (4, 0, 2)])
    with pytest.raises(ModelError) as here:
        evaluate(batch_of(binding))
    assert mean(good) == 0.25
    assert (bad.reason, bad.x, bad.key) == (here.value.reason, here.value.x, here.value.key)
    assert "ZeroDivisionError" in bad.traceback
    assert __file__ in bad.traceback
    assert "1 / int(x)" in bad.traceback
    assert str(skipped) == str(bad)


async def test_the_late_answer_of_a_cancelled_run_is_discarded():
    binding = bind(lambda x: time.sleep(x) or x)
    async with ProcessPool(1) as pool:
        await pool.prepare(binding.source)
        pids = pool.pids
        with anyio.move_on_after(0.02):
            await value_of(pool, binding, 0.1)
        assert await value_of(pool, binding, 0.001) == 0.001
        assert pool.pids == pids


async def test_a_long_cancelled_task_loses_its_worker_and_busy_workers_end_with_the_pool():
    binding = bind(lambda x: time.sleep(x) or x)
    async with ProcessPool(1) as pool:
        await pool.prepare(binding.source)
        (first,) = pool.pids
        with anyio.move_on_after(0.02):
            await value_of(pool, binding, 600)
        assert await value_of(pool, binding, 0.001) == 0.001
        assert not alive(first)
        assert pool.restarts == 0
        (second,) = pool.pids
        stranded = asyncio.create_task(value_of(pool, binding, 600))
        await asyncio.sleep(0.02)
    assert not alive(second)
    with pytest.raises(Error, match="outside its `async with`"):
        await stranded
    with pytest.raises(Error, match="outside its `async with`"):
        await value_of(pool, binding)


class CountsPickles:
    count = 0

    def __reduce__(self):
        CountsPickles.count += 1
        return float, (2.0,)


async def test_a_source_is_pickled_once():
    binding = bind(lambda x, two: x * two, {"two": CountsPickles()})
    async with ProcessPool(2) as pool:
        values = await asyncio.gather(*(value_of(pool, binding, x) for x in range(8)))
    assert values == list(range(0, 16, 2))
    assert CountsPickles.count == 1


async def test_memory_stays_flat_over_data_versions():
    model = bind(lambda x, table: table[-1]).source.model
    async with ProcessPool(1) as pool:
        sizes = []
        for version in range(300):
            table = np.full(100_000, float(version))
            binding = Binding(Source(model, {"table": table}), {"copy": table})
            assert await value_of(pool, binding) == version
            sizes.append([psutil.Process(pid).memory_info().rss for pid in (None, *pool.pids)])
    assert np.subtract(sizes[-1], sizes[20]).max() < 40e6  # 450 MB were sent in between.


async def test_an_idle_worker_lets_go_of_an_unused_source(tmp_path):
    class Farewell:
        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    def gone(x):
        gc.collect()
        return (tmp_path / str(os.getpid())).exists()

    async with ProcessPool(1) as pool:
        held, witness = bind(lambda x, item: 0, {"item": Farewell()}), bind(gone)
        await value_of(pool, held)
        assert not await value_of(pool, witness)
        del held
        await until(lambda: (tmp_path / str(os.getpid())).exists())
        await asyncio.sleep(0)
        assert await value_of(pool, witness)


def test_the_size_of_a_pool_is_checked():
    for workers in (0, 1025):
        with pytest.raises(InputError, match="from 1 to 1024 workers"):
            ProcessPool(workers)


def test_other_systems_are_refused(monkeypatch):
    with pytest.raises(InputError, match="Linux or macOS"), monkeypatch.context() as patch:
        patch.setattr(os, "name", "nt")
        ProcessPool(1)
