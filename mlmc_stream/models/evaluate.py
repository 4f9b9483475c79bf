"""Evaluate one batch: samples in, moments out."""

from functools import cache
from time import perf_counter

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import SCRAMBLES, Batch, Controls
from mlmc_stream.core.moments import (
    FAILED,
    FINE,
    FIRST_OUTPUT,
    MEAN,
    TALLY_SIZE,
    VALUE,
    Moments,
)
from mlmc_stream.kernels.moments import MOMENT_ROWS, merge, summarise
from mlmc_stream.models.compare import compare
from mlmc_stream.models.draw import Calls, Raised, Watch, retry
from mlmc_stream.models.observe import Blocks, Observed, observe
from mlmc_stream.models.samples import Unusable

_KEPT_BYTES = 2**25
_FEW_COLUMNS = 32
_REDRAWS = 32
_REDRAWN_SAMPLES = 10_000


def evaluate(batch: Batch, watch: Watch | None = None) -> Moments:
    """The moments of a batch. One that fails is tried once more under the same noise.

    `watch` is told the model's timeout before each call of the sampler, and None after it.
    """
    calls = Calls(watch)
    try:
        if batch.model.failure_loss is None:
            moments = retry(lambda batch: _evaluate(batch, calls), batch)
        else:
            moments = _evaluate_with_failures(batch, calls)
    except Raised as raised:
        raise raised.error(batch) from raised.__cause__
    except Unusable as unusable:
        raise batch.error(str(unusable)) from None
    if batch.handling.metered:
        return moments._replace(tally=np.append(moments.tally, calls.drawn))
    return moments


@cache
def warm_up() -> None:
    """Load the kernels that every batch needs, and let batches reuse each other's memory."""
    # glibc returns freed memory to the system, beyond twice the largest block that it has freed.
    # This block, never touched, spares each batch from getting its pages anew.
    np.empty(_KEPT_BYTES // 2, dtype=np.uint8)
    moments = Moments(np.ones(TALLY_SIZE), np.zeros((1, 4, 1)), *np.zeros((2, 1, 0, 0)))
    summarise(np.zeros((1, 1)), moments.table, 0, 0)
    merge(moments, moments)


def _evaluate_with_failures(batch: Batch, calls: Calls) -> Moments:
    """When a call of many samples raises, draw them one at a time to tell which ones fail.

    The batch is known to hold a failure, so only a redraw that holds one too is unbiased.
    """
    try:
        return _evaluate(batch, calls)
    except Raised:
        if batch.n == 1:
            raise
        for attempt in range(1, max(_REDRAWS, _REDRAWN_SAMPLES // batch.n)):
            moments = None
            for offset in range(batch.stream.offset, batch.stream.offset + batch.n):
                replicate = batch.stream.replicate + attempt
                stream = batch.stream._replace(replicate=replicate, offset=offset)
                moments = merge(moments, _evaluate(batch._replace(n=1, stream=stream), calls))
            if moments is not None and moments.tally[FAILED]:
                return moments
        raise


def _evaluate(batch: Batch, calls: Calls) -> Moments:
    if batch.handling.apart:
        return compare(batch, calls)
    started = perf_counter()
    observed = observe(batch, calls)
    sides, columns = len(observed.sides), observed.columns
    table = np.zeros((sides, MOMENT_ROWS + SCRAMBLES * batch.handling.grouped, columns))
    cross = np.zeros((sides, min(batch.cross_rows, columns), columns))
    for side, blocks in enumerate(_corrections_then_fine(observed.sides)):
        if batch.controls:
            blocks = {VALUE: _controlled(blocks, batch, batch.controls, observed, side)}
        for column, block in blocks.items():
            if not summarise(block, table, side, column, batch.stream.offset):
                raise Unusable(_why_not_finite(block, column, observed))
        if VALUE not in blocks:
            table[side, :, VALUE] = table[side, :, FIRST_OUTPUT]
        if batch.cross_rows:
            cross[side] = _cross_products(blocks, table[side, MEAN], batch.cross_rows)
    if observed.certain is not None:
        table[FINE, MEAN] += observed.certain

    n, certain = batch.n, 0.0 if observed.certain is None else observed.certain[FIRST_OUTPUT]
    seconds = perf_counter() - started
    failed = 0 if observed.failed is None else observed.failed.sum()
    tally = (n, n, n, failed, seconds, certain, observed.outputs, observed.dimension)
    return Moments(np.array(tally), table, observed.tail, cross)


def _corrections_then_fine(sides: list[Blocks]) -> list[Blocks]:
    if len(sides) == 1:
        return sides
    fine, coarse = sides
    return [{column: fine[column] - coarse[column] for column in fine}, fine]


def _cross_products(blocks: Blocks, means: Floats, rows: int) -> Floats:
    """Of the deviations. Each column is laid out as a row, as NumPy is slow on short rows."""
    first = VALUE if VALUE in blocks else FIRST_OUTPUT
    deviations = np.zeros((means.size, len(blocks[first])))
    for column, block in blocks.items():
        own = slice(column, column + block.shape[1])
        np.subtract(block.T, means[own, None], out=deviations[own])
    # BLAS's routine for a matrix times its own transpose is slow on few rows. A row more avoids it.
    start = max(first - (means.size <= _FEW_COLUMNS), 0)
    end = min(max(rows, first + 1), means.size)
    products = np.zeros((end, means.size))
    products[first:, start:] = deviations[first:end] @ deviations[start:].T
    if first:
        products[:, VALUE] = products[:, FIRST_OUTPUT]
        products[VALUE] = products[FIRST_OUTPUT]
    return products[:rows]


def _controlled(
    blocks: Blocks, batch: Batch, controls: Controls, observed: Observed, side: int
) -> Floats:
    """All the columns in one array, less what the control variates explain."""
    samples = np.zeros((batch.n, observed.columns))
    for column, block in blocks.items():
        samples[:, column : column + block.shape[1]] = block
    if batch.tail is None:
        samples[:, VALUE] = samples[:, FIRST_OUTPUT]
    outputs, means, coefficients = controls
    samples -= (samples[:, FIRST_OUTPUT + outputs] - means[side]) @ coefficients[side]
    return samples


def _why_not_finite(block: Floats, column: int, observed: Observed) -> str:
    bad = ~np.isfinite(block).all(axis=0)
    first = column + int(np.argmax(bad if bad.any() else np.abs(block).max(axis=0)))
    what = "values" if first < FIRST_OUTPUT + observed.outputs else "gradients"
    if bad.any():
        return f"returned {what} that are NaN or infinite"
    return f"returned {what} as large as {np.abs(block).max():.3g}"
