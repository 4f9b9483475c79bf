"""Does the sum telescope? The coarse term of each level must have the mean of the level below."""

from collections.abc import Sequence

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.moments import CORRECTION, FINE, MEAN, SQUARES, Moments, Stack

# In standard errors. A run looks many times at many columns, so these are far out in the tail.
SUSPECT, CLEAR = 3.5, 5.5
_FEWEST_SAMPLES = 8
_ROUNDING = 1e-7


def mismatches(levels: Sequence[Moments]) -> Floats:
    """For each level from 1 on, the worst gap over the columns, in standard errors."""
    if len(levels) < 2:
        return np.zeros(0)
    tables, _, _, counts, freedom = Stack.of(levels)
    means, deviations = tables[:, :, MEAN], np.sqrt(tables[:, :, SQUARES] / freedom[:, None, None])
    fine, above = means[:-1, FINE], means[1:, FINE]
    # If the levels agree they share one variance, so a small sample cannot understate it.
    deviation = np.maximum(deviations[:-1, FINE], deviations[1:, FINE] + deviations[1:, CORRECTION])
    error = deviation * np.sqrt(1 / counts[:-1] + 1 / counts[1:])[:, None]
    error += _ROUNDING * (np.abs(fine) + np.abs(above)) + 1e-300
    gaps: Floats = (np.abs(fine - (above - means[1:, CORRECTION])) / error).max(axis=1)
    gaps[np.minimum(counts[:-1], counts[1:]) < _FEWEST_SAMPLES] = 0.0
    return gaps
