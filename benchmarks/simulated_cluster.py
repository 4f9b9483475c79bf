"""The real coordinator on a simulated cluster, under a clock that skips its waits.

The clock counts the coordinator's own CPU time, so two cores can stand in for any number of
workers. Dask is a queue whose costs were measured on a real cluster.
"""

import asyncio
import math
import selectors
from time import process_time
from typing import NamedTuple

import numpy as np

from benchmarks.simulated_pool import answer
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.cluster.executor import Cluster
from mlmc_stream.runtime.cluster.order import Order, Receipt
from mlmc_stream.runtime.cluster.post import Post
from mlmc_stream.runtime.guard import guarded
from mlmc_stream.runtime.scheduler import Scheduler
from mlmc_stream.runtime.session import Session
from mlmc_stream.runtime.turns import Share

ROUND = 100_000
_HAND_OFF_SECONDS = 0.0002


class Costs(NamedTuple):
    """Dask's seconds for one task: CPU time in each process, and a round trip."""

    client: float
    scheduler: float
    worker: float
    latency: float


class Clock(selectors.DefaultSelector):
    skipped = 0.0

    def __call__(self):
        return process_time() + self.skipped

    def select(self, timeout=None):
        if timeout is None:
            return super().select()
        self.skipped += timeout
        return super().select(0)


class SimulatedLine:
    def __init__(self, workers, costs, clock):
        self._costs, self._clock = costs, clock
        self._workers, self._loads = [asyncio.Lock() for _ in range(workers)], np.zeros(workers)
        self._scheduler_free = 0.0
        self.tasks = self.batches = 0
        self.simulating_seconds = 0.0

    async def relay(self, order):
        costs, clock = self._costs, self._clock
        clock.skipped += costs.client / 2
        await self._pass_scheduler()
        # As in Dask, a task goes to the worker with the fewest. Here none is stolen afterwards.
        self._loads[worker := self._loads.argmin()] += 1
        async with self._workers[worker]:
            started = process_time()
            batches = Order(*wire.decode(order)).batches
            reply, seconds = answer(batches)
            receipt = Receipt("", None, reply=wire.pack(reply))
            self.tasks += 1
            self.batches += sum(len(pieces) for _, pieces in batches)
            self.simulating_seconds += (own := process_time() - started)
            clock.skipped -= own
            await asyncio.sleep(seconds + costs.worker)
        self._loads[worker] -= 1
        await self._pass_scheduler()
        clock.skipped += costs.client / 2
        return receipt

    async def _pass_scheduler(self):
        now = self._clock()
        self._scheduler_free = max(self._scheduler_free, now) + self._costs.scheduler / 2
        await asyncio.sleep(self._scheduler_free - now + self._costs.latency / 2)


class SimulatedCluster(Cluster):
    def __init__(self, workers, line):
        super().__init__(None)
        self.workers, self._post = workers, Post(line)

    async def prepare(self, source):
        await self._parcels.of_source(source)


class InlineScheduler(Scheduler):
    async def compute(self, share, function):
        """Not on a thread, of which the clock would skip ahead. The hand-off is paid for."""
        asyncio.get_running_loop().time.skipped += _HAND_OFF_SECONDS
        await asyncio.sleep(0)
        return guarded(function)


class Outcome(NamedTuple):
    utilisation: float
    in_rounds: float
    """The utilisation during the requests of at least `ROUND` samples."""
    tasks: int
    batches: int
    own_seconds: float
    """The coordinator's CPU time, without Dask's client."""


def simulate(job, workers, costs):
    clock = job._clock = Clock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = clock
    tell, told = job.method.tell, [(0.0, 0.0, 0)]

    def note(request, moments):
        told.append((job.seconds, moments.seconds, request.n))
        tell(request, moments)

    job.method.tell = note

    async def run():
        line, started = SimulatedLine(workers, costs, clock), process_time()
        scheduler = InlineScheduler(workers)
        scheduler.executor = SimulatedCluster(workers, line)
        await Session(scheduler, Share(), job, None).run(None)
        own = process_time() - started - line.simulating_seconds
        ends, busy, samples = np.array(told).T
        is_round = samples[1:] >= ROUND
        in_rounds = busy[1:] @ is_round / (workers * np.diff(ends) @ is_round or math.nan)
        return Outcome(job.progress().utilisation, in_rounds, line.tasks, line.batches, own)

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(run())
