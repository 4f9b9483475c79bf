"""Follows the CVaR threshold, and the gradient at it, while x moves."""

import math

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Tail
from mlmc_stream.core.moments import (
    CERTAIN,
    FINE,
    FIRST_OUTPUT,
    MEAN,
    NEAR_BINS,
    NEAR_SHARE,
    SQUARES,
    Moments,
)


def follow(
    tail: Tail, used: Tail, coarse: Moments, tail_share: float, moved: Floats, step: int
) -> Tail:
    """The transform for the next step, after a batch that was drawn with `used`.

    The threshold has a step size of its own, and is carried along by centre·Δx. The window that
    feeds the centre, NEAR_BINS bins each way, is as wide as the tail's scale.
    """
    rate = (1 + step / 10) ** -0.6
    scale = NEAR_BINS * tail.bin_width
    slope = max(1 - tail_share / (1 - tail.level), -3.0)
    threshold = tail.threshold - 0.25 * rate * scale * slope + float(tail.centre @ moved)

    histogram = coarse.tail[FINE, 0]
    near_share, near_gradient = histogram[NEAR_SHARE], histogram[NEAR_SHARE + 1 :]
    pull = min(0.5 * rate / (2 * (1 - tail.level)), 0.5 / max(near_share, 1e-12))
    centre = tail.centre + pull * (near_gradient + near_share * (used.centre - tail.centre))

    mean = coarse.table[FINE, MEAN, FIRST_OUTPUT] - coarse.tally[CERTAIN]
    variance = coarse.table[FINE, SQUARES, FIRST_OUTPUT] / coarse.samples
    # For a normal loss at level 0.95 this is about the mean excess over the threshold.
    seen = 0.25 * math.sqrt((used.threshold - mean) ** 2 + variance)
    width = max(scale + rate * (seen - scale), 1e-150) / NEAR_BINS
    return Tail(tail.level, tail.weight, float(threshold), width, centre)
