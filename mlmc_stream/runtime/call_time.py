"""The library's own time for one call of a model, on this machine."""

from functools import cache

import numpy as np

from mlmc_stream.core.batch import Batch, Binding, Source, Term
from mlmc_stream.core.protocols import Pair, Stream
from mlmc_stream.models.evaluate import evaluate
from mlmc_stream.models.simulator import Simulator


@cache
def call_seconds() -> float:
    """The least time that a batch takes when its model does nothing."""
    pair = Pair(np.zeros(1))
    binding = Binding(Source(Simulator(lambda x, level, n, rng: pair), {}), {})
    batch = Batch((Term(np.zeros(0), binding),), Stream(0), 1, False)
    return min(evaluate(batch).seconds for _ in range(100))
