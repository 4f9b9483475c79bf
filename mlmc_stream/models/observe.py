"""Turn a model's samples into the columns of the moment table: risk transforms and gradients."""

import math
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Bools, Floats
from mlmc_stream.core.batch import Batch, Tail
from mlmc_stream.core.moments import CORRECTION, FINE, FIRST_OUTPUT, NEAR_SHARE, VALUE
from mlmc_stream.kernels.tail import transform_tail
from mlmc_stream.models.draw import Calls, draw
from mlmc_stream.models.samples import Samples, Side, Unusable

Blocks = dict[int, Floats]
"""Samples of adjacent columns, by their first column. Columns that are left out are zero."""
_EQUAL_SHARES = np.empty((0, 0))


class Observed(NamedTuple):
    """The fine samples, then the coarse ones above level 0, summed over a batch's terms."""

    sides: list[Blocks]
    certain: Floats | None
    """What to add to the mean of each fine column."""
    tail: Floats
    failed: Bools | None
    outputs: int
    dimension: int
    columns: int


def observe(batch: Batch, calls: Calls) -> Observed:
    total = None
    for term in batch.terms:
        own = batch.at(term) if batch.handling.moves_tails else batch
        observed = _observe(own, draw(own, term, calls))
        if term.weight != 1:
            observed = _combined(observed, term.weight, observed, 0.0)
        total = observed if total is None else _combined(total, 1.0, observed, 1.0)
    assert total is not None
    if batch.handling.skips_failed and total.failed is not None:
        for blocks in total.sides:
            for block in blocks.values():
                block[total.failed] = 0
    return total


def _combined(first: Observed, weight: float, second: Observed, other: float) -> Observed:
    if first.columns != second.columns:
        raise Unusable("changed its number of outputs, or whether it gives gradients,")
    sides = [
        {column: weight * block + other * more[column] for column, block in blocks.items()}
        for blocks, more in zip(first.sides, second.sides, strict=True)
    ]
    certain = np.zeros(first.columns)
    for part, share in ((first.certain, weight), (second.certain, other)):
        certain += 0 if part is None else share * part
    failed = None if first.failed is None or second.failed is None else first.failed | second.failed
    return first._replace(sides=sides, certain=certain, failed=failed)


def _observe(batch: Batch, samples: Samples) -> Observed:
    values, gradients, *_ = samples.sides[0]
    outputs, dimension = values.shape[2], gradients[0].shape[2] if gradients else 0
    if batch.last_output >= outputs:
        raise Unusable(f"returned no output {batch.last_output}, counting from 0,")
    measures = 1 + len(batch.constraints)
    columns = outputs + measures * (FIRST_OUTPUT + dimension)
    has_tail = batch.tail or (batch.constraints and any(tail for _, tail in batch.constraints))
    tail = np.zeros((len(samples.sides), measures, NEAR_SHARE + 1 + dimension if has_tail else 0))
    sides = [_blocks(batch, samples.sides[0], tail, FINE)]
    if batch.stream.level > 0:
        sides.append(_blocks(batch, samples.sides[1], tail, CORRECTION))
        if has_tail:
            tail[CORRECTION] = tail[FINE] - tail[CORRECTION]
    certain = _certain(batch, samples, outputs, dimension, columns)
    return Observed(sides, certain, tail, samples.failed, outputs, dimension, columns)


def _blocks(batch: Batch, side: Side, histograms: Floats, at: int) -> Blocks:
    blocks = {FIRST_OUTPUT: _average(side, side.outputs)}
    column = FIRST_OUTPUT + side.outputs.shape[2]
    if batch.tail:
        blocks[VALUE], gradient = _transformed(batch, side, 0, batch.tail, histograms[at, 0])
    else:
        gradient = _average(side, side.gradients[0]) if side.gradients else None
    for index, (output, tail) in enumerate(batch.constraints, 1):
        if gradient is not None:
            blocks[column] = gradient
            column += gradient.shape[1]
        if tail:
            blocks[column], gradient = _transformed(
                batch, side, output, tail, histograms[at, index]
            )
        else:
            blocks[column] = blocks[FIRST_OUTPUT][:, output : output + 1].copy()
            gradient = _average(side, side.gradients[output]) if side.gradients else None
        column += FIRST_OUTPUT
    if gradient is not None:
        blocks[column] = gradient
    return blocks


def _transformed(
    batch: Batch, side: Side, output: int, tail: Tail, histogram: Floats
) -> tuple[Floats, Floats | None]:
    given = side.gradients[output] if side.gradients else np.empty((*side.outputs.shape[:2], 0))
    shares = _EQUAL_SHARES if side.shares is None else side.shares
    smoothing = max(0.0 if output else side.smoothing, batch.handling.blur * tail.bin_width)
    values, centred = transform_tail(
        side.outputs, output, given, shares, smoothing, *tail, histogram
    )
    return values, centred if side.gradients else None


def _average(side: Side, replicas: Floats) -> Floats:
    if side.shares is not None:
        return np.ascontiguousarray(np.einsum("rn,rnk->nk", side.shares, replicas))
    if len(replicas) > 2:
        return np.asarray(replicas.mean(axis=0))
    average: Floats = replicas[0] if len(replicas) == 1 else (replicas[0] + replicas[1]) / 2
    return average


def _certain(
    batch: Batch, samples: Samples, outputs: int, dimension: int, columns: int
) -> Floats | None:
    if not samples.certain and samples.certain_gradient is None:
        return None
    certain = np.zeros(columns)
    certain[VALUE] = certain[FIRST_OUTPUT] = samples.certain
    column = FIRST_OUTPUT + outputs
    if samples.certain_gradient is not None:
        certain[column : column + dimension] = samples.certain_gradient
    for index, (output, _) in enumerate(batch.constraints):
        if output == 0:
            start = column + dimension + index * (FIRST_OUTPUT + dimension)
            certain[start] = samples.certain
            start += FIRST_OUTPUT
            certain[start : start + dimension] = certain[column : column + dimension]
    if not math.isfinite(certain @ certain):
        raise Unusable("returned a certain part that is NaN or infinite")
    return certain
