"""Evaluate one batch: samples in, moments out."""

import math
from time import perf_counter

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Tail
from mlmc_stream.core.moments import (
    CORRECTION,
    FAILED,
    FINE,
    FIRST_OUTPUT,
    MEAN,
    NEAR_SHARE,
    TALLY_SIZE,
    VALUE,
    Moments,
)
from mlmc_stream.kernels.moments import merge, summarise
from mlmc_stream.kernels.tail import transform_tail
from mlmc_stream.models.draw import Raised, Watch, draw, retry
from mlmc_stream.models.samples import Samples, Side, Unusable

_REDRAWS = 32
_REDRAWN_SAMPLES = 10_000

Blocks = dict[int, Floats]
"""Samples of adjacent columns of the moment table, by their first column."""


def evaluate(batch: Batch, watch: Watch | None = None) -> Moments:
    """The moments of a batch. One that fails is tried once more under the same noise.

    `watch` is told the model's timeout before each call of the sampler, and None after it.
    """
    try:
        if batch.model.failure_loss is None:
            return retry(lambda batch: _evaluate(batch, watch), batch)
        return _evaluate_with_failures(batch, watch)
    except Raised as raised:
        raise raised.error(batch) from raised.__cause__
    except Unusable as unusable:
        raise batch.error(str(unusable)) from None


def warm_up() -> None:
    """Load the kernels that every batch needs."""
    moments = Moments(np.ones(TALLY_SIZE), np.zeros((1, 4, 1)), np.zeros((1, 0)))
    summarise(np.zeros((1, 1)), moments.table, 0, 0)
    merge(moments, moments)


def _evaluate_with_failures(batch: Batch, watch: Watch | None) -> Moments:
    """When a call of many samples raises, draw them one at a time to tell which ones fail.

    The batch is known to hold a failure, so only a redraw that holds one too is unbiased.
    """
    try:
        return _evaluate(batch, watch)
    except Raised:
        if batch.n == 1:
            raise
        for attempt in range(1, max(_REDRAWS, _REDRAWN_SAMPLES // batch.n)):
            moments = None
            for offset in range(batch.stream.offset, batch.stream.offset + batch.n):
                stream = batch.stream._replace(replicate=attempt, offset=offset)
                moments = merge(moments, _evaluate(batch._replace(n=1, stream=stream), watch))
            if moments is not None and moments.tally[FAILED]:
                return moments
        raise


def _evaluate(batch: Batch, watch: Watch | None) -> Moments:
    started = perf_counter()
    (term,) = batch.terms
    samples, failed = draw(batch, term, watch)
    outputs, gradients = samples.sides[0]
    gradient_column = FIRST_OUTPUT + outputs.shape[2]
    dimension = 0 if gradients is None else gradients.shape[2]
    table = np.zeros((len(samples.sides), 4, gradient_column + dimension))
    tail = np.zeros((len(samples.sides), NEAR_SHARE + 1 + dimension if batch.tail else 0))

    fine = _blocks(samples.sides[0], batch.tail, tail[FINE])
    _summarise(fine, table, FINE)
    if batch.stream.level > 0:
        coarse = _blocks(samples.sides[1], batch.tail, tail[CORRECTION])
        tail[CORRECTION] = tail[FINE] - tail[CORRECTION]
        _summarise({column: fine[column] - coarse[column] for column in fine}, table, CORRECTION)
    if batch.tail is None:
        table[:, :, VALUE] = table[:, :, FIRST_OUTPUT]
    _add_certain(samples, table[FINE, MEAN], gradient_column)

    n = batch.n
    tally = np.array((n, n, n, failed, perf_counter() - started, samples.certain, outputs.shape[2]))
    return Moments(tally, table, tail)


def _blocks(side: Side, risk: Tail | None, tail: Floats) -> Blocks:
    outputs, gradients = side
    blocks = {FIRST_OUTPUT: _average(outputs)}
    gradient_column = FIRST_OUTPUT + outputs.shape[2]
    if risk is not None:
        given = np.empty((*outputs.shape[:2], 0)) if gradients is None else gradients
        blocks[VALUE], centred = transform_tail(outputs, given, *risk, tail)
        if gradients is not None:
            blocks[gradient_column] = centred
    elif gradients is not None:
        blocks[gradient_column] = _average(gradients)
    return blocks


def _average(replicas: Floats) -> Floats:
    average: Floats = replicas[0] if len(replicas) == 1 else replicas.mean(axis=0)
    return average


def _summarise(blocks: Blocks, table: Floats, side: int) -> None:
    for column, block in blocks.items():
        if not summarise(block, table, side, column):
            what = "gradients" if column > FIRST_OUTPUT else "values"
            if np.isfinite(block).all():
                raise Unusable(f"returned {what} as large as {np.abs(block).max():.3g}")
            raise Unusable(f"returned {what} that are NaN or infinite")


def _add_certain(samples: Samples, means: Floats, gradient_column: int) -> None:
    if not math.isfinite(samples.certain):
        raise Unusable("returned a certain part that is NaN or infinite")
    if samples.certain:
        means[VALUE] += samples.certain
        means[FIRST_OUTPUT] += samples.certain
    if samples.certain_gradient is not None:
        if not math.isfinite(samples.certain_gradient.sum()):
            raise Unusable("returned a certain gradient that is NaN or infinite")
        means[gradient_column:] += samples.certain_gradient
