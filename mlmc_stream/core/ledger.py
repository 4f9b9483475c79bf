"""The account of one solve: the batches it has asked for, and what it can still afford."""

import math
from collections import deque
from collections.abc import Mapping

from mlmc_stream.core.batch import Batch
from mlmc_stream.core.moments import Moments
from mlmc_stream.core.protocols import Model


class Ledger:
    """Work is charged when a batch is asked for, so a cap on it holds whatever is in flight.

    Under a time budget the scheduler keeps `seconds_left` (of sampling, summed over workers) and
    `time_used` (a share of the budget) up to date. Methods never read a clock.
    """

    def __init__(self, model: Model, cap: float | None = None) -> None:
        self.cap = math.inf if cap is None else cap
        self.spent = 0.0
        self.seconds_left = math.inf
        self.time_used = 0.0
        self.is_plan_due = False
        """Set while an update's deadline nears: publish an improved plan as soon as possible."""
        self.outbox: deque[Batch] = deque()
        self._model = model
        # A cap on work promises the same bits every time, so it rules out measured costs.
        self.measures = model.cost(0) is None and cap is None
        self._prices: dict[int, float] = {}
        self._seconds: dict[int, float] = {}
        self._largest: dict[int, int] = {}

    @property
    def used(self) -> float:
        """The share of the tighter cap that is gone."""
        return max(self.spent / self.cap, self.time_used)

    def price(self, level: int) -> float:
        """The work of one sample: its declared cost, or else 2^level."""
        if level not in self._prices:
            self._prices[level] = self._model.cost(level) or 2.0**level
        return self._prices[level]

    def cost(self, level: int) -> float:
        """C_l, the relative cost of one sample, for allocating."""
        if self.measures and self._seconds:
            return self.seconds(level) / self.seconds(0)
        return self.price(level)

    def seconds(self, level: int) -> float:
        """The time of one sample, scaled from the nearest level if not measured; 0 at first."""
        if level in self._seconds:
            return self._seconds[level]
        if not self._seconds:
            return 0.0
        nearest = min(self._seconds, key=lambda known: abs(known - level))
        return self._seconds[nearest] * self.price(level) / self.price(nearest)

    def work_of(self, samples: Mapping[int, float]) -> float:
        return sum(n * self.price(level) for level, n in samples.items())

    def affords(self, samples: Mapping[int, float]) -> bool:
        """Whether these numbers of samples, by level, fit under both caps."""
        if self.spent + self.work_of(samples) > self.cap:
            return False
        return sum(n * self.seconds(level) for level, n in samples.items()) <= self.seconds_left

    def ask(self, batch: Batch) -> None:
        self.spent += batch.n * batch.calls * self.price(batch.stream.level)
        self.outbox.append(batch)

    def record(self, batch: Batch, moments: Moments) -> None:
        """Learn the time of a sample from an answer."""
        level = batch.stream.level
        seconds = max(moments.seconds, 1e-9) / (batch.n * batch.calls)
        largest = self._largest.get(level, 0)
        if batch.n >= 2 * largest:
            self._largest[level] = batch.n
        else:
            # Compiling and the overhead of small calls only ever make a sample look slower.
            known = min(self._seconds[level], 2 * seconds)
            seconds = known + 0.2 * min(1.0, batch.n / largest) * (seconds - known)
        self._seconds[level] = seconds
