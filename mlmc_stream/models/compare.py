"""Evaluate a batch whose terms are kept apart: plain means at many points under the same noise."""

from time import perf_counter

import numpy as np

from mlmc_stream.core.batch import Batch
from mlmc_stream.core.moments import FIRST_OUTPUT, MEAN, VALUE, Moments
from mlmc_stream.kernels.moments import MOMENT_ROWS
from mlmc_stream.models.draw import Calls
from mlmc_stream.models.observe import observe
from mlmc_stream.models.samples import Unusable


def compare(batch: Batch, calls: Calls) -> Moments:
    """The table has the fine means of each term in turn, and no other moment."""
    started, n = perf_counter(), batch.n
    evenly, rows, failed = np.full(n, 1 / n), [], 0
    for term in batch.terms:
        observed = observe(batch.at(term), calls)
        means = np.zeros(observed.columns)
        for column, block in observed.sides[0].items():
            means[column : column + block.shape[1]] = evenly @ block
        if batch.tail is None:
            means[VALUE] = means[FIRST_OUTPUT]
        rows.append(means if observed.certain is None else means + observed.certain)
        failed += 0 if observed.failed is None else observed.failed.sum()
    if len({len(row) for row in rows}) > 1:
        raise Unusable("changed its number of outputs, or whether it gives gradients,")
    table = np.zeros((1, MOMENT_ROWS, len(rows) * observed.columns))
    table[0, MEAN] = np.concatenate(rows)
    if not np.isfinite(table).all():
        raise Unusable("returned values or gradients that are NaN or infinite")
    tally = n, n, n, failed, perf_counter() - started, 0.0, observed.outputs, observed.dimension
    return Moments(np.array(tally), table, np.zeros((1, 0, 0)), np.zeros((1, 0, 0)))
