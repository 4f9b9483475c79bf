"""Dask against the local pool, the coordinator's costs, and how many workers it keeps busy."""

import asyncio
import time
from functools import partial

import numpy as np
import psutil

import mlmc_stream as ms
from benchmarks.output import curves, progress, table
from benchmarks.simulated_cluster import Costs, simulate
from benchmarks.simulated_pool import SAMPLE_SECONDS, instant_sample
from mlmc_stream.core.options import read_options
from mlmc_stream.methods.warm_start import WarmStart
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.cluster.line import Line
from mlmc_stream.runtime.cluster.order import Order
from mlmc_stream.runtime.start import estimator_job, optimiser_job
from tests.runtime.cluster.nodes import Nodes

BUSY = 0.9
MANY, FEW = (64, 128, 256, 512), (1, 2, 4, 8)
TIMERS = {"DASK_DISTRIBUTED__WORKER__PRELOAD": "['benchmarks.simulated_pool']"}


def problem(sample=instant_sample, batch_size=None, cost=lambda level: 1.0):
    model = ms.Simulator(sample, cost, max_level=0, batch_size=batch_size)
    return ms.Problem(model, [0.0, 0.0], [(-9, 9)] * 2, convex=True)


def slow_sample(x, level, n, rng):
    until = time.thread_time() + n * SAMPLE_SECONDS
    while time.thread_time() < until:
        pass
    return ms.Pair(rng.standard_normal(n))


def against_the_pool(client):
    rows = []
    for batch_size in (None, 1):
        rates = []
        for workers in (2, client):
            slow = problem(slow_sample, batch_size)
            ms.estimate(slow, samples_per_level=[4], workers=workers)
            started = time.perf_counter()
            work = ms.estimate(slow, work=1024, seed=1, workers=workers).work
            rates.append(work / (time.perf_counter() - started))
        shown = [f"{rate:.1f}" for rate in rates]
        rows.append([batch_size or "default", *shown, f"{rates[1] / rates[0]:.1%}"])
    print("`estimate` at 10 ms a sample on two real workers, in samples a second:\n")
    table(["`batch_size`", "Local pool", "Dask", "Dask / local"], rows)


def dask_costs(nodes, workers, tasks=1024):
    line = Line(nodes.client)
    order = wire.pack(Order([], None, "benchmark", 0, [], [], []))
    processes = [psutil.Process(), *(psutil.Process(p.pid) for p in (nodes.scheduler, *workers))]

    def cpu():
        own, scheduler, *others = (sum(process.cpu_times()[:2]) for process in processes)
        return np.array([own, scheduler, sum(others)])

    async def round_trips(count):
        started = time.perf_counter()
        for _ in range(count):
            await line.relay(order)
        return (time.perf_counter() - started) / count

    async def measure():
        latency, before = await round_trips(30), cpu()
        await asyncio.gather(*(round_trips(tasks // 64) for _ in range(64)))
        return Costs(*(cpu() - before) / tasks, latency)

    return asyncio.run(measure())


def estimate(model, **options):
    return estimator_job(model, read_options(0, seed=1, **options), model.x0)


def minimize(model, **options):
    return optimiser_job(model, read_options(0, seed=1, **options), WarmStart(model.x0))


def newton(samples, batch_size=10):
    return minimize(
        problem(batch_size=batch_size), method="newton", samples_per_level=[samples], work=3.2 * samples
    )


CASES = {
    "`estimate`, 1,000,000 samples": (MANY, lambda: estimate(problem(batch_size=10), work=1e6)),
    "the same with no `batch_size` or `cost`": (
        MANY,
        lambda: estimate(problem(cost=None), rmse=0.0017),
    ),
    "`estimate`, 200,000 batches of one sample": (
        MANY[1:3],
        lambda: estimate(problem(batch_size=1), samples_per_level=[200_000]),
    ),
    "`newton`, rounds of 100,000": (MANY, partial(newton, 100_000)),
    "`newton`, rounds of 400,000": (MANY[2:], partial(newton, 400_000)),
    "`descent`": (FEW, lambda: minimize(problem(batch_size=1), method="descent", work=4000)),
    "`descent`, steps of 1,000": (
        (2, 4, 8, 16, 32),
        lambda: minimize(problem(batch_size=2), method="descent", samples_per_level=[1000], work=1e4),
    ),
}


def ceilings(costs):
    rows, series = [], {}
    for name, (counts, make_job) in CASES.items():
        progress(name)
        runs = {workers: simulate(make_job(), workers, costs) for workers in counts}
        most = max((workers for workers, run in runs.items() if run.utilisation >= BUSY), default=0)
        shares = ", ".join(f"{workers}: {run.utilisation:.0%}" for workers, run in runs.items())
        last = runs[counts[-1]]
        each = (last.own_seconds + last.tasks * costs.client) / last.batches
        rows.append([name, shares, most or "none", f"{last.batches / last.tasks:.1f}", f"{each * 1e6:.0f}"])
        series[name.replace("`", "")] = counts, [w * run.utilisation for w, run in runs.items()]
    print("**Simulated** workers at 10 ms a sample:\n")
    header = ["Job", "Workers: busy", "Most at 90%", "Batches a task", "Coordinator µs a batch"]
    table(header, rows)
    curves("cluster", series, "Simulated workers", "Busy workers")


def in_real_time(client, samples=300_000):
    seen = []
    how = {"workers": client, "seed": 1, "on_progress": seen.append}
    ms.estimate(problem(batch_size=10), samples_per_level=[samples], **how)
    print(
        f"In real time on real Dask, with {seen[-1].workers} **simulated** threads that share this "
        f"machine, `estimate` of {samples:,} samples kept them {seen[-1].utilisation:.0%} busy.\n"
    )


if __name__ == "__main__":
    with Nodes() as nodes:
        nodes.add_workers(2)
        against_the_pool(nodes.client)
    with Nodes() as nodes:
        costs = dask_costs(nodes, nodes.add_workers(2, threads=128, **TIMERS))
        print("Dask's own cost for one task, in ms:\n")
        header = ["Client CPU", "Scheduler CPU", "Worker CPU", "Round trip"]
        table(header, [[f"{1e3 * cost:.2f}" for cost in costs]])
        in_real_time(nodes.client)
    ceilings(costs)
