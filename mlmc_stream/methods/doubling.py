"""Allocate Sobol points, whose variance falls faster than 1/n, by doubling where it pays most."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

from mlmc_stream.core.batch import SCRAMBLES

_FASTEST = 2.0
# With fewer points than this a scramble, a level has not shown how fast its variance falls.
_TELLING_POINTS = 4
_RANDOM_STEP = 1.25
# A level's variance may rest on few samples: see more of it before paying in full.
MOST_GROWTH = 16


class Prospect(NamedTuple):
    """A level whose mean has this variance from these samples, falling as their −power."""

    samples: float
    variance: float
    power: float
    cost: float
    step: float = 2.0
    most: float = math.inf


def prospects(
    counts: Sequence[float],
    variances: Sequence[float],
    plain_variances: Sequence[float],
    costs: Sequence[float],
    is_sobol: Sequence[bool],
) -> list[Prospect]:
    """One point a scramble is a plain sample, so the gain over those so far tells the power."""
    levels, power = [], 1.5
    for count, variance, plain, cost, doubles in zip(
        counts, variances, plain_variances, costs, is_sobol, strict=True
    ):
        count = max(count, SCRAMBLES)
        if count >= _TELLING_POINTS * SCRAMBLES and variance:
            power = min(1 + math.log(max(plain / variance, 1), count / SCRAMBLES), _FASTEST)
        law = (power, cost, 2.0) if doubles else (1.0, cost, _RANDOM_STEP)
        levels.append(Prospect(count, variance / count, *law, MOST_GROWTH * count))
    return levels


def doubled(
    levels: Sequence[Prospect], goal: float, most_work: float, spare_work: float = 0.0
) -> tuple[list[float], float]:
    """The counts that reach the variance `goal` or add `most_work`, and the variance they reach.

    Up to `spare_work` more buys a margin, which may save a round.
    """
    counts, variances = [level.samples for level in levels], [level.variance for level in levels]

    def entry(at: int) -> tuple[float, int]:
        _, _, power, cost, step, _ = levels[at]
        return variances[at] * (step**-power - 1) / ((step - 1) * counts[at] * cost), at

    heap = sorted(entry(at) for at, variance in enumerate(variances) if variance)
    total, work = sum(variances), 0.0
    while heap and total > goal / 3:
        _, at = heapq.heappop(heap)
        _, _, power, cost, step, most = levels[at]
        added = (step - 1) * counts[at] * cost
        if total <= goal:
            spare_work -= added
        if (work and work + added > most_work) or spare_work < 0:
            break
        if counts[at] * step <= most:
            work += added
            total -= variances[at] * (1 - step**-power)
            counts[at] *= step
            variances[at] *= step**-power
            heapq.heappush(heap, entry(at))
        elif total > goal:
            # Other levels would make up for this one at a higher price than another round.
            goal += variances[at] / 2
    return counts, total
