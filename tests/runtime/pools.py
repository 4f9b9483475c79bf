"""Helpers for the tests of the process pool."""

import asyncio
import contextlib
import time

import numpy as np
import psutil

from mlmc_stream.core.batch import Batch, Binding, Source, Term
from mlmc_stream.core.moments import CORRECTION, MEAN, SECONDS, VALUE, Moments
from mlmc_stream.core.protocols import Pair, Stream
from mlmc_stream.models.simulator import Simulator


def bind(value, data=None, **options):
    """A binding whose samples all equal `value(x[0], **data)`."""

    def sample(x, level, n, rng, **data):
        return Pair(np.full(n, float(value(x[0], **data))))

    return Binding(Source(Simulator(sample, **options), data or {}), {})


def batch_of(binding, x=0.0):
    return Batch((Term(np.array([float(x)]), binding),), Stream(1), 1, False)


def mean(outcome):
    assert isinstance(outcome, Moments), outcome
    return outcome.table[CORRECTION, MEAN, VALUE]


async def value_of(pool, binding, x=0.0):
    (outcome,) = await pool.run([batch_of(binding, x)])
    return mean(outcome)


def bits(moments):
    arrays = np.delete(moments.tally, SECONDS), moments.table, moments.tail
    return [(array.shape, array.tobytes()) for array in arrays]


def alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


async def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)
