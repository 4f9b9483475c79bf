"""How promptly the updates of one job get their plans."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from itertools import accumulate
from time import monotonic
from typing import NamedTuple

BOUNDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, math.inf)
# A failed job may be sent updates for months. Those beyond this number are not timed.
_MOST_TIMED = 4096


class Tally(NamedTuple):
    updates: int
    missed: int
    degraded: int
    lag: float
    """For how long the job has had data with no plan, or only a degraded one."""
    latencies: list[int]
    """The answers that came within each of `BOUNDS`."""
    latency_sum: float


class Timeliness:
    """A job is behind from its start until its first plan."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self.deadline: float | None = None
        self._clock = clock
        self._unanswered: deque[tuple[int, float]] = deque()
        self._dues: deque[tuple[int, float]] = deque()
        self._behind_since: float | None = clock()
        self._updates = self._missed = self._degraded = 0
        self._latencies = [0] * len(BOUNDS)
        self._latency_sum = 0.0

    def expect(self, version: int, received: float) -> None:
        self._count_overdue()
        self._updates += 1
        if self._behind_since is None:
            self._behind_since = received
        if len(self._unanswered) < _MOST_TIMED:
            self._unanswered.append((version, received))
        if self.deadline is not None:
            self._dues.append((version, received + self.deadline))

    def answer(self, version: int, is_degraded: bool) -> None:
        """A plan answers the update of its version and all those before it."""
        now = self._count_overdue()
        while self._dues and self._dues[0][0] <= version:
            self._dues.popleft()
        while self._unanswered and self._unanswered[0][0] <= version:
            seconds = now - self._unanswered.popleft()[1]
            self._latencies[bisect_left(BOUNDS, seconds)] += 1
            self._latency_sum += seconds
            self._degraded += is_degraded
        if not is_degraded:
            self._behind_since = self._unanswered[0][1] if self._unanswered else None

    def read(self) -> Tally:
        now = self._count_overdue()
        lag = 0.0 if self._behind_since is None else now - self._behind_since
        latencies = list(accumulate(self._latencies))
        counts = self._updates, self._missed, self._degraded
        return Tally(*counts, lag, latencies, self._latency_sum)

    def _count_overdue(self) -> float:
        """A deadline is missed as it passes, since its plan may never come. Returns the time."""
        now = self._clock()
        while self._dues and self._dues[0][1] < now:
            self._dues.popleft()
            self._missed += 1
        return now
