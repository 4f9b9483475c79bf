"""Dask against the local pool, the coordinator's costs, and how many workers it keeps busy."""

import asyncio
import time
from functools import partial

import numpy as np
import psutil

import mlmc_stream as ms
from benchmarks.output import progress, table
from benchmarks.simulated_cluster import ROUND, Costs, simulate
from benchmarks.simulated_pool import SAMPLE_SECONDS, instant_sample
from mlmc_stream.core.options import read_options
from mlmc_stream.methods.warm_start import WarmStart
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.cluster.line import Line
from mlmc_stream.runtime.cluster.order import Order
from mlmc_stream.runtime.start import estimator_job, optimiser_job
from tests.runtime.cluster.nodes import Nodes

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
    for batch_size, work in ((None, 768), (1, 2048)):
        rates = []
        for workers in (2, client):
            slow = problem(slow_sample, batch_size)
            ms.estimate(slow, samples_per_level=[4], workers=workers)
            started = time.perf_counter()
            drawn = ms.estimate(slow, work=work, seed=1, workers=workers).work
            rates.append(drawn / (time.perf_counter() - started))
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


def minimize(method, batch_size, work, samples=None):
    model = problem(batch_size=batch_size)
    options = read_options(0, seed=1, method=method, work=work, samples_per_level=samples)
    return optimiser_job(model, options, WarmStart(model.x0))


# The numbers of workers to try, and the job.
CASES = {
    "`estimate`, 1,000,000 samples, `batch_size=10`": (
        (256, 512),
        lambda: estimate(problem(batch_size=10), work=1e6),
    ),
    "`estimate`, about 1,000,000 samples, defaults": (
        (256,),
        lambda: estimate(problem(cost=None), rmse=0.00105),
    ),
    "`estimate`, 300,000 samples, `batch_size=1`": (
        (256,),
        lambda: estimate(problem(batch_size=1), samples_per_level=[300_000]),
    ),
    "`newton`, rounds of 100,000, `batch_size=5`": (
        (128, 256, 512),
        partial(minimize, "newton", 5, 2.1e5, [100_000]),
    ),
    "`newton`, rounds of 400,000, `batch_size=10`": (
        (256, 512),
        partial(minimize, "newton", 10, 8.4e5, [400_000]),
    ),
    "`descent`, its own steps, `batch_size=1`": (
        (1, 2, 4, 8),
        partial(minimize, "descent", 1, 2e3),
    ),
    "`descent`, steps of 1,000, `batch_size=2`": (
        (16, 32, 64),
        partial(minimize, "descent", 2, 1e4, [1000]),
    ),
}


def ceilings(costs):
    rows = []
    for name, (counts, make_job) in CASES.items():
        progress(name)
        for workers in counts:
            run = simulate(make_job(), workers, costs)
            in_rounds = "" if np.isnan(run.in_rounds) else f"{run.in_rounds:.1%}"
            each = (run.own_seconds + run.tasks * costs.client) / run.batches
            figures = f"{run.batches / run.tasks:.1f}", f"{each * 1e6:.0f}"
            label = name if workers == counts[0] else ""
            rows.append([label, workers, f"{run.utilisation:.1%}", in_rounds, *figures])
    print("**Simulated** workers at 10 ms a sample:\n")
    header = ["Job", "Workers", "Busy, whole run", f"Busy, rounds of {ROUND:,} or more"]
    table([*header, "Batches a task", "Coordinator µs a batch"], rows)


def in_real_time(client, samples=200_000):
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
