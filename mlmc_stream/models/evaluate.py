"""Evaluate one batch: samples in, moments out."""

from time import perf_counter

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Tail
from mlmc_stream.core.moments import (
    CERTAIN,
    CORRECTION,
    FINE,
    FIRST_OUTPUT,
    MEAN,
    NEAR_SHARE,
    SECONDS,
    VALUE,
    Moments,
)
from mlmc_stream.kernels.moments import merge, summarise
from mlmc_stream.kernels.tail import transform_tail
from mlmc_stream.models.draw import Raised, Watch, draw
from mlmc_stream.models.samples import Samples, Side, Unusable

_NOTHING = np.zeros(0)

Blocks = dict[int, Floats]
"""Samples of adjacent columns of the moment table, by their first column."""


def evaluate(batch: Batch, watch: Watch | None = None) -> Moments:
    """The moments of a batch. One that fails is tried once more under the same noise.

    `watch` is told the model's timeout before each call of the sampler, and None after it.
    """
    try:
        try:
            return _evaluate(batch, watch)
        except (Raised, Unusable):
            return _evaluate(batch, watch)
    except Raised as raised:
        raise raised.error(batch) from raised.__cause__
    except Unusable as unusable:
        raise batch.error(str(unusable)) from None


def warm_up() -> None:
    """Load the kernels that every batch needs."""
    moments = Moments(np.ones(7), np.zeros((1, 4, 1)), _NOTHING)
    summarise(np.zeros((1, 1)), moments.table, 0, 0)
    merge(moments, moments)


def _evaluate(batch: Batch, watch: Watch | None) -> Moments:
    started = perf_counter()
    (term,) = batch.terms
    samples, failed = draw(batch, term, watch)
    outputs, gradients = samples.sides[0]
    gradient_column = FIRST_OUTPUT + outputs.shape[2]
    dimension = 0 if gradients is None else gradients.shape[2]
    table = np.zeros((len(samples.sides), 4, gradient_column + dimension))
    tail = _NOTHING if batch.tail is None else np.zeros(NEAR_SHARE + 1 + dimension)

    fine = _blocks(samples.sides[0], batch.tail, tail, 1.0)
    _summarise(fine, table, FINE)
    if batch.stream.level > 0:
        coarse = _blocks(samples.sides[1], batch.tail, tail, -1.0)
        _summarise({column: fine[column] - coarse[column] for column in fine}, table, CORRECTION)
    if batch.tail is None:
        table[:, :, VALUE] = table[:, :, FIRST_OUTPUT]
    _add_certain(samples, table[FINE, MEAN], gradient_column)

    n = batch.n
    tally = np.array((n, n, n, failed, 0.0, 0.0, outputs.shape[2]))
    tally[CERTAIN] = samples.certain
    tally[SECONDS] = perf_counter() - started
    return Moments(tally, table, tail)


def _blocks(side: Side, risk: Tail | None, tail: Floats, sign: float) -> Blocks:
    outputs, gradients = side
    blocks = {FIRST_OUTPUT: _average(outputs)}
    gradient_column = FIRST_OUTPUT + outputs.shape[2]
    if risk is not None:
        given = np.empty((*outputs.shape[:2], 0)) if gradients is None else gradients
        blocks[VALUE], centred = transform_tail(outputs, given, *risk, tail, sign)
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
    if samples.certain:
        means[VALUE] += samples.certain
        means[FIRST_OUTPUT] += samples.certain
    if samples.certain_gradient is not None:
        means[gradient_column:] += samples.certain_gradient
