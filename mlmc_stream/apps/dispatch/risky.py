"""Choose the few rows that level 0 checks."""

import numpy as np

from mlmc_stream.apps.dispatch.recourse import SHADOW_COST, WORST_OVERLOAD
from mlmc_stream.apps.dispatch.rows import NO_ROW, padded
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.kernels.jit import kernel

_MOST_COPIES = 8


@kernel
def riskiest(screened: Ints, usage: Floats, lines: int, most: int) -> Ints:
    """For each interval, the rows that bound in a pilot, then those that came closest.

    A line has a row for every contingency and most are near copies. So of those in one direction
    only a few that bound are taken, and of the others only the closest.
    """
    chosen = np.full((len(screened), most), NO_ROW)
    scores, closest = np.empty(screened.shape[1]), np.empty(2 * lines, np.int64)
    candidates, copies = np.empty(screened.shape[1], np.int64), np.empty(2 * lines, np.int64)
    for interval, numbers in enumerate(screened):
        closest[:], copies[:], count, taken = NO_ROW, 0, 0, 0
        for row, number in enumerate(numbers):
            if number == NO_ROW:
                break
            shadow_cost, line = usage[SHADOW_COST, interval, row], number % (2 * lines)
            overload = usage[WORST_OVERLOAD, interval, row]
            scores[row] = shadow_cost + 1e-6 * overload if shadow_cost else overload
            if shadow_cost > 0:
                candidates[count] = row
                count += 1
            elif closest[line] == NO_ROW or scores[row] > scores[closest[line]]:
                closest[line] = row
        for nearest in closest:
            if nearest != NO_ROW:
                candidates[count] = nearest
                count += 1
        while count and taken < most:
            best = 0
            for other in range(1, count):
                if scores[candidates[other]] > scores[candidates[best]]:
                    best = other
            number, kept = numbers[candidates[best]], 0
            chosen[interval, taken] = number
            taken += 1
            copies[number % (2 * lines)] += 1
            for place in range(count):
                row = candidates[kept] = candidates[place]
                kept += place != best and copies[numbers[row] % (2 * lines)] < _MOST_COPIES
            count = kept
    return chosen


def watched(screened: Ints, usage: Floats, lines: int, before: Ints) -> Ints:
    """Those watched before, and the row that cost most of each line and direction that bound.

    They are checked at all times from now on. A plan that is free of a limit while it is not
    checked would otherwise go back to breaking it.
    """
    bound = usage[SHADOW_COST] > 0
    numbers, places = np.unique(screened[bound], return_inverse=True)
    weights = usage[SHADOW_COST][bound] + 1e-6 * usage[WORST_OVERLOAD][bound]
    numbers = numbers[np.argsort(-np.bincount(places, weights), kind="stable")]
    return np.union1d(before, numbers[np.unique(numbers % (2 * lines), return_index=True)[1]])


def with_rows(numbers: Ints, more: Ints) -> Ints:
    """Every interval's rows, and `more`."""
    joined = np.hstack([np.broadcast_to(more, (len(numbers), len(more))), numbers])
    kept = joined != NO_ROW
    kept[:, len(more) :] &= ~np.isin(numbers, more)
    return padded(joined, kept)
