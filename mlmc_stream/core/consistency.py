"""Does the sum telescope? The coarse term of each level must have the mean of the level below."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.moments import CORRECTION, FINE, MEAN, Moments

# In standard errors. A run looks many times at many columns, so these are far out in the tail.
SUSPECT, CLEAR = 3.5, 5.5
_FEWEST_SAMPLES = 8
_ROUNDING = 1e-7


def mismatches(levels: Sequence[Moments]) -> Floats:
    """For each level from 1 on, the worst gap over the columns, in standard errors."""
    return np.array([_mismatch(below, above) for below, above in pairwise(levels)])


def _mismatch(below: Moments, above: Moments) -> float:
    counts = below.effective_count, above.effective_count
    if min(counts) < _FEWEST_SAMPLES:
        return 0.0
    fine = below.table[FINE, MEAN]
    coarse = above.table[FINE, MEAN] - above.table[CORRECTION, MEAN]
    # If the levels agree they share one variance, so a small sample cannot understate it.
    coarse_deviation = np.sqrt(above.variance(FINE)) + np.sqrt(above.variance(CORRECTION))
    variance = np.maximum(below.variance(FINE), coarse_deviation**2)
    error = np.sqrt(variance * (1 / counts[0] + 1 / counts[1]))
    error += _ROUNDING * (np.abs(fine) + np.abs(above.table[FINE, MEAN])) + 1e-300
    return float((np.abs(fine - coarse) / error).max())
