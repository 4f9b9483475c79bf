"""How many samples each level deserves."""

from collections.abc import Callable

import numpy as np

from mlmc_stream.core.arrays import Floats

# Dropping levels must promise this much less cost, so that noise does not flip the choice.
_CLEAR_GAIN = 0.8


def optimal_samples(variances: Floats, costs: Floats, variance: float) -> Floats:
    """N_l ∝ √(V_l/C_l): the cheapest counts whose estimator has the given variance."""
    samples: Floats = np.sqrt(variances / costs) * np.sqrt(variances * costs).sum() / variance
    return samples


def best_base(corrections: Floats, plain: Floats, costs: Floats, current: int) -> int:
    """The level at which to start the telescoping sum.

    `corrections` and `plain` are the variances of fine − coarse and of fine on each level.
    """
    efforts = np.sqrt(corrections * costs)
    totals = np.sqrt(plain * costs)
    totals[:-1] += efforts[:0:-1].cumsum()[::-1]
    best = int(totals.argmin())
    return best if totals[best] ** 2 < _CLEAR_GAIN * totals[current] ** 2 else current


def affordable_extra(wanted: Floats, have: Floats, affords: Callable[[Floats], bool]) -> Floats:
    """Whole samples to add to `have` to reach `wanted`, or the largest affordable share of it."""

    def extra(share: float) -> Floats:
        counts: Floats = np.maximum(np.ceil(share * wanted) - have, 0)
        return counts

    if affords(extra(1.0)):
        return extra(1.0)
    low, high = 0.0, 1.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if affords(extra(middle)) else (low, middle)
    return extra(low)
