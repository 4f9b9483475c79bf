"""What a batch returns: running statistics whose size does not depend on the sample count."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats

# Entries of `tally`. WEIGHT equals COUNT until old samples are faded.
COUNT, WEIGHT, SQUARED_WEIGHT, FAILED, SECONDS, CERTAIN, OUTPUTS, DIMENSION = range(8)
TALLY_SIZE = 8
# First axis of the other arrays: fine − coarse, then above level 0 the fine samples alone.
CORRECTION, FINE = 0, -1
# Second axis of `table`: the mean, then the sums of powers of the deviations from it.
MEAN, SQUARES, CUBES, FOURTHS = range(4)
# Third axis: the risk-transformed loss, the tail indicator, the outputs, then the gradient.
# Each risk constraint adds its own transformed output, tail indicator and gradient.
VALUE, IN_TAIL, FIRST_OUTPUT = range(3)
# `tail` holds a histogram of the loss around the CVaR threshold (shares, then partial means),
# the share near the threshold, and the partial mean of the centred gradient there.
BINS = 66
NEAR_SHARE = 2 * BINS
NEAR_BINS = 4


class Moments(NamedTuple):
    """Welford statistics of one level."""

    tally: Floats
    table: Floats
    tail: Floats
    """(sides, measures, entries): the objective is measure 0, and the risk constraints follow."""
    cross: Floats
    """(sides, rows, columns): sums of products of deviations, for the first `rows` columns."""

    @property
    def samples(self) -> int:
        return int(self.tally[COUNT])

    @property
    def seconds(self) -> float:
        """Time spent in the model's sampler and the moment kernels."""
        return float(self.tally[SECONDS])

    @property
    def output_columns(self) -> slice:
        return slice(FIRST_OUTPUT, FIRST_OUTPUT + int(self.tally[OUTPUTS]))

    @property
    def gradient_columns(self) -> slice:
        return self.columns_of(0)[1]

    def columns_of(self, measure: int) -> tuple[int, slice]:
        """Where a measure's value is, with its tail indicator next, and where its gradient is."""
        dimension = int(self.tally[DIMENSION])
        start = int(self.tally[OUTPUTS]) + measure * (FIRST_OUTPUT + dimension)
        gradient = slice(start + FIRST_OUTPUT, start + FIRST_OUTPUT + dimension)
        return start if measure else VALUE, gradient

    def copy(self) -> "Moments":
        return Moments(*(array.copy() for array in self))

    @property
    def has_gradient(self) -> bool:
        return bool(self.tally[DIMENSION])

    def variance(self, of: int = CORRECTION) -> Floats:
        """The unbiased variance of each column; zeros after a single sample."""
        freedom = self.tally[WEIGHT] - self.tally[SQUARED_WEIGHT] / self.tally[WEIGHT]
        variance: Floats = self.table[of, SQUARES] / (freedom if freedom > 0 else 1.0)
        return variance


class Stack(NamedTuple):
    """The moments of several levels, with the level as the first axis."""

    tables: Floats
    """(levels, correction or fine, moments, columns)."""
    samples: Floats
    weights: Floats
    counts: Floats
    """The number of equally weighted samples that would give as precise a mean."""
    freedom: Floats
    """What a sum of squares is divided by to give a variance."""

    @classmethod
    def of(cls, levels: Sequence[Moments], columns: slice = slice(None)) -> "Stack":
        # Level 0 has one side, which is both.
        sides = [level.table for level in levels for _ in range(3 - len(level.table))]
        tables = np.concatenate(sides)[..., columns]
        samples, weights, squared = np.array([level.tally[:FAILED] for level in levels]).T
        freedom = weights - squared / weights
        freedom[freedom <= 0] = 1.0
        tables = tables.reshape(len(levels), 2, *tables.shape[1:])
        return cls(tables, samples, weights, weights**2 / squared, freedom)
