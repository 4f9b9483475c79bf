"""Choose the few rows that level 0 checks."""

import numpy as np

from mlmc_stream.apps.dispatch.recourse import SHADOW_COST, WORST_OVERLOAD
from mlmc_stream.apps.dispatch.rows import NO_ROW
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.kernels.jit import kernel


@kernel
def riskiest(screened: Ints, usage: Floats, lines: int, most: int) -> Ints:
    """For each interval, the rows that bound in a pilot, then those that came closest.

    A line has a row for every contingency and most are near copies, so of those that did not bind
    only the closest in each direction is a candidate.
    """
    chosen = np.full((len(screened), most), NO_ROW)
    scores, closest = np.empty(screened.shape[1]), np.empty(2 * lines, np.int64)
    candidates = np.empty(screened.shape[1], np.int64)
    for interval, numbers in enumerate(screened):
        closest[:], count = NO_ROW, 0
        for row, number in enumerate(numbers):
            if number == NO_ROW:
                break
            shadow_cost, line = usage[SHADOW_COST, interval, row], number % (2 * lines)
            scores[row] = shadow_cost or usage[WORST_OVERLOAD, interval, row]
            if shadow_cost > 0:
                candidates[count] = row
                count += 1
            elif closest[line] == NO_ROW or scores[row] > scores[closest[line]]:
                closest[line] = row
        for nearest in closest:
            if nearest != NO_ROW:
                candidates[count] = nearest
                count += 1
        for place in range(min(most, count)):
            best = place
            for other in range(place + 1, count):
                if scores[candidates[other]] > scores[candidates[best]]:
                    best = other
            chosen[interval, place] = numbers[candidates[best]]
            candidates[best] = candidates[place]
    return chosen
