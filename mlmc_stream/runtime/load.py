"""How busy the workers are."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

_MEMORY_SECONDS = 15.0


class Load:
    """A worker counts as busy for as long as there is a task for it, even one that hangs."""

    def __init__(self, workers: int, clock: Callable[[], float] = monotonic) -> None:
        self.workers, self._clock = workers, clock
        self._tasks, self._average, self._averaged_at = 0, 0.0, clock()

    @property
    def waiting(self) -> int:
        return max(self._tasks - self.workers, 0)

    @property
    def utilisation(self) -> float:
        """An exponential average over time. NaN without workers."""
        return self._update_average() if self.workers else math.nan

    @contextmanager
    def task(self) -> Iterator[None]:
        self._update_average()
        self._tasks += 1
        try:
            yield
        finally:
            self._update_average()
            self._tasks -= 1

    def _update_average(self) -> float:
        busy, now = min(self._tasks / max(self.workers, 1), 1.0), self._clock()
        kept = math.exp((self._averaged_at - now) / _MEMORY_SECONDS)
        self._average, self._averaged_at = busy + kept * (self._average - busy), now
        return self._average
