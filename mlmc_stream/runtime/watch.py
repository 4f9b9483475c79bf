"""What is known of one run from its reports, across all the solves of its life."""

import math
from collections.abc import Callable
from time import monotonic

from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Progress
from mlmc_stream.runtime.signs import Signs, read_signs

_READING_SECONDS = 1.0
_NOT_TELESCOPING = "not_telescoping"


class Watch:
    """One thread records while others read.

    Reading the signs takes about a millisecond, so the run does it on its own time, once a second.
    """

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self.problem: Problem | None = None
        self.progress: Progress | None = None
        self.work = self.steps = 0.0
        """Totals, which go on growing when an update starts a new solve."""
        self._clock = clock
        self._signs = Signs(math.nan, math.nan, math.nan, math.nan, {})
        self._from_plans: dict[str, bool] = {}
        self._read: Progress | None = None
        self._read_at = -math.inf

    def record(self, progress: Progress) -> None:
        last, self.progress = self.progress, progress
        if last and (last.version != progress.version or last.work > progress.work):
            last = None
        self.work += progress.work - (last.work if last else 0)
        self.steps += max(progress.steps - (last.steps if last else 0), 0)
        self.read_levels(_READING_SECONDS)

    def record_status(self, status: str) -> None:
        """An optimiser's levels mix points, so only scoring a plan shows whether they telescope."""
        self._from_plans = {_NOT_TELESCOPING: status == _NOT_TELESCOPING}

    def signs(self) -> Signs:
        """Each outlasts an update, until a solve has enough samples to renew it."""
        return self._signs._replace(findings=self._signs.findings | self._from_plans)

    def read_levels(self, unless_within: float = 0.0) -> None:
        """Catch up with the newest report, unless one was read within so many seconds."""
        progress, now = self.progress, self._clock()
        if progress is None or progress is self._read or now < self._read_at + unless_within:
            return
        self._read = progress
        if signs := read_signs(progress.levels, self.problem):
            self._signs = signs.or_else(self._signs)
            self._read_at = now
