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
    pairs = enumerate(zip(sizes.tolist(), noises.tolist(), strict=True))
    points = [
        (level, math.log2(size), 1 / (_MISFIT**2 + (noise / size / math.log(2)) ** 2))
        for level, (size, noise) in pairs
        if size > 2 * noise
    ][-last:]
    if len(points) < 2:
        return Rate(math.nan, math.inf, len(points))
    total = sum(weight for _, _, weight in points)
    middle = sum(weight * level for level, _, weight in points) / total
    height = sum(weight * log for _, log, weight in points) / total
    centred = [(level - middle, log - height, weight) for level, log, weight in points]
    spread = sum(weight * level**2 for level, _, weight in centred)
    slope = sum(weight * level * log for level, log, weight in centred) / spread
    misfit = sum(weight * (log - slope * level) ** 2 for level, log, weight in centred)
    is_steady = len(points) >= 4 and misfit < 3 * (len(points) - 2)
    return Rate(-slope, spread**-0.5, len(points), is_steady)


def cautious_rate(rate: Rate, expected: float = 0.0) -> float:
    """α for extrapolating. One small correction may be a change of sign, so speed needs proof."""
    if expected and not rate.value + 2 * rate.error < expected:
        return max(expected, cautious_rate(rate))
    if rate.levels < 2:
        return _UNKNOWN_RATE
    # The first corrections may grow before they decay, so slowness against theory needs proof too.
    slowest = _SLOWEST_RATE if rate.is_steady or not expected else min(expected, _UNKNOWN_RATE)
    return min(max(rate.value - rate.error, slowest), 2.0 if rate.is_steady else 1.0)


def remaining_bias(sizes: Floats, rate: float, levels_left: float) -> Floats:
    """The sum of the corrections still to come, from the largest that the last three imply.

    `sizes` has one row for each correction so far.
    """
    ratio = 2.0**-rate
    recent = sizes[::-1][:3]
    last: Floats = (recent.T * ratio ** np.arange(len(recent))).max(axis=-1)
    return last * float(ratio * (1 - ratio**levels_left) / (1 - ratio))
