"""Notices that `descent` has strayed uphill, and keeps the last good state to go back to.

Where noise grows faster than the slope, as under an exponential loss, nothing else turns x round:
the further it wanders, the weaker the pull that its steps can see, and the more their scale grows.
"""

import math
from typing import NamedTuple

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Tail
from mlmc_stream.core.moments import FINE, MEAN, VALUE, Moments

# The newest batch's weight in the recent loss, and the number of batches that this is worth.
_NEWEST, _BATCHES = 0.2, 9
# In deviations of a single sample, so that noise alone all but never gets there.
_TOO_HIGH = 2.0
_MOST_COUNTED = 2.2
_LEAST_SAMPLES, _MOST_RETREATS = 16, 8


class Refuge(NamedTuple):
    """The step rule's state, the moments by level, the point to sample and its CVaR transform."""

    state: Floats
    levels: list[Moments]
    point: Floats
    tail: Tail | None

    def copy(self) -> "Refuge":
        return self._replace(state=self.state.copy(), levels=[each.copy() for each in self.levels])


class Lookout:
    """Compares the loss of recent coarse batches with that at the refuge."""

    def __init__(self, refuge: Refuge, scale: Floats) -> None:
        self._refuge = self._candidate = refuge.copy()
        self._error, self._retreats = math.inf, 0
        self._measure(scale)

    @property
    def is_futile(self) -> bool:
        """Whether far shorter steps changed nothing, so that the rise is none of their doing."""
        return self._retreats > _MOST_RETREATS

    def review(self, present: Refuge, scale: Floats) -> bool:
        """Whether all is well. A state is a refuge once the steps after it were good too."""
        if self._rise > 2 * self._error:
            self._candidate = self._refuge
            return False
        self._refuge, self._candidate, self._retreats = self._candidate, present.copy(), 0
        self._measure(scale)
        return True

    def has_strayed(self, level: int, coarse: Moments) -> bool:
        if level >= len(self._marks):
            return False
        mean, deviation, allowed = self._marks[level]
        # One batch may hold a rare loss that the refuge never saw, so it takes several.
        rise = min(float(coarse.table[FINE, MEAN, VALUE]) - mean, _MOST_COUNTED * allowed)
        self._rise += _NEWEST * (rise - self._rise)
        self._error = deviation / math.sqrt(_BATCHES * coarse.samples)
        return self._rise > allowed

    def retreat(self, scale: Floats) -> Refuge:
        """The state to go on from, with steps of that scale."""
        self._candidate = self._refuge
        self._retreats += 1
        self._measure(scale)
        return self._refuge.copy()

    def _measure(self, scale: Floats) -> None:
        """A rise is allowed for the loss's noise, and for what one step does to first order."""
        self._rise, self._marks = 0.0, []
        for moments in self._refuge.levels:
            means, variances = moments.table[FINE, MEAN], moments.variance(FINE)
            squared_slopes = (means**2 + variances)[moments.gradient_columns]
            mean, deviation = float(means[VALUE]), math.sqrt(variances[VALUE])
            allowed = _TOO_HIGH * deviation + math.sqrt(squared_slopes @ scale**2)
            is_known = moments.samples >= _LEAST_SAMPLES
            self._marks.append(
                (mean, deviation, allowed + 1e-9 * abs(mean) if is_known else math.inf)
            )
