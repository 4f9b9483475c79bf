"""Loaded into a Dask worker, this replaces its sampling processes by timers.

All else is real: the coordinator, Dask's client, scheduler and worker, and the messages.
"""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack
from time import monotonic

import numpy as np

import mlmc_stream as ms
from mlmc_stream.core.batch import Binding, Source
from mlmc_stream.core.moments import SECONDS
from mlmc_stream.models.evaluate import evaluate, warm_up
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.cluster import relay

SAMPLE_SECONDS = 0.01


def instant_sample(x, level, n, rng):
    miss = x - 2 - rng.standard_normal((n, x.size))
    return ms.Pair(np.cosh(miss / 2).sum(axis=1), fine_gradient=np.sinh(miss / 2) / 2)


_BINDING = Binding(Source(ms.Simulator(instant_sample, max_level=0), {}), {})


def answer(batches):
    """The reply to a task, and how long a real worker would have taken."""
    outcomes = []
    for fields, pieces in batches:
        first, known = wire.unpack_batch(fields, defaultdict(lambda: _BINDING)), {}
        # One batch of each size stands for its like, or the simulation would use up the CPU.
        for offset, n in pieces:
            if n not in known:
                known[n] = evaluate(first.piece(offset, n))
                known[n].tally[SECONDS] = n * first.calls * SAMPLE_SECONDS
            outcomes.append(known[n])
    return (wire.ANSWER, wire.pack_outcomes(outcomes)), sum(one.seconds for one in outcomes)


class SimulatedPool(AsyncExitStack):
    restarts = 0

    def __init__(self, workers):
        super().__init__()

    def drop(self, key):
        pass

    async def load(self, parcels):
        warm_up()
        return wire.ANSWER, ()

    async def exchange(self, parcels, batches):
        started = monotonic()
        reply, seconds = answer(batches)
        await asyncio.sleep(started + seconds - monotonic())
        return reply


def dask_setup(worker):
    relay.ProcessPool = SimulatedPool
