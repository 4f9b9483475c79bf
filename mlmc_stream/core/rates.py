"""How fast corrections decay, and the bias that is left beyond the finest level."""

import math
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats

_SLOWEST_RATE = 0.25
_UNKNOWN_RATE = 0.5
# The scatter of log₂ of a correction about its line, even when it is known exactly.
_MISFIT = 0.1


class Rate(NamedTuple):
    """A decay in log₂ per level, its standard error, and the number of levels behind it."""

    value: float
    error: float
    levels: int
    is_steady: bool = False
    """Whether at least four levels lie on the line."""


def fit_decay(sizes: Floats, noises: Floats, last: int = 4) -> Rate:
    """Fit sizes ∝ 2^(−rate·level) to the last few sizes that stand clear of their noise."""
    levels = np.flatnonzero(sizes > 2 * noises)[-last:]
    if len(levels) < 2:
        return Rate(math.nan, math.inf, len(levels))
    weights = 1 / (_MISFIT**2 + (noises[levels] / sizes[levels] / math.log(2)) ** 2)
    centred = levels - weights @ levels / weights.sum()
    spread = weights @ centred**2
    logs = np.log2(sizes[levels])
    slope = (weights * centred) @ logs / spread
    misfit = weights @ (logs - weights @ logs / weights.sum() - slope * centred) ** 2
    is_steady = len(levels) >= 4 and misfit < 3 * (len(levels) - 2)
    return Rate(float(-slope), float(spread**-0.5), len(levels), bool(is_steady))


def cautious_rate(rate: Rate, expected: float = 0.0) -> float:
    """α for extrapolating. One small correction may be a change of sign, so speed needs proof."""
    if expected and not rate.value + 2 * rate.error < expected:
        return max(expected, cautious_rate(rate))
    if rate.levels < 2:
        return _UNKNOWN_RATE
    return min(max(rate.value - rate.error, _SLOWEST_RATE), 2.0 if rate.is_steady else 1.0)


def remaining_bias(sizes: Floats, rate: float, levels_left: float) -> Floats:
    """The sum of the corrections still to come, from the largest that the last three imply.

    `sizes` has one row for each correction so far.
    """
    ratio = 2.0**-rate
    recent = sizes[::-1][:3]
    last: Floats = (recent.T * ratio ** np.arange(len(recent))).max(axis=-1)
    return last * float(ratio * (1 - ratio**levels_left) / (1 - ratio))
