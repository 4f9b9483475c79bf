"""How much a diagnosis may sample, in shares of its caps or of a default size."""

from collections import Counter
from collections.abc import Generator, Mapping
from typing import TypeVar

import numpy as np

from mlmc_stream.core.allocation import affordable_extra
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.moments import Moments

T = TypeVar("T")
Steps = Generator[list[Batch], list[Moments], T]
"""A stage of the diagnosis: it yields the batches of a round, and is sent their moments."""

DEFAULT_BUDGET = 20.0
"""Without caps, the seconds after which even a dear model's pilot ends."""
# Without caps the pilot takes this long, but with no less and no more work, in level-0 samples.
_USUAL_SECONDS = 1.2
_LEAST_WORK, _MOST_WORK = 2**14, 2**24


class Allowance:
    """Stages spend up to a share of the whole, counted from the start of the run."""

    def __init__(self, ledger: Ledger, is_capped: bool) -> None:
        self.is_capped = is_capped
        self.share = 0.0
        self._ledger = ledger
        self._calls: Counter[int] = Counter()

    def charge(self, batch: Batch) -> None:
        self._calls[batch.stream.level] += batch.n * batch.calls

    def affords(self, samples: Mapping[int, float]) -> bool:
        ledger, share = self._ledger, min(self.share, 1.0)
        work, seconds = ledger.spent + ledger.work_of(samples), self._seconds(samples)
        if work > share * ledger.cap or ledger.time_used >= share:
            return False
        if seconds > ledger.seconds_left * (share - ledger.time_used) / (1 - ledger.time_used):
            return False
        units = work / ledger.price(0) / self.share
        is_quick = seconds + self._seconds(self._calls) <= self.share * _USUAL_SECONDS
        return self.is_capped or units <= _LEAST_WORK or (is_quick and units <= _MOST_WORK)

    def affords_counts(self, counts: Floats) -> bool:
        return self.affords({level: n for level, n in enumerate(counts.tolist()) if n > 0})

    def extra(self, wanted: Floats, have: Floats) -> Floats:
        """The samples to add on each level, as near to `wanted` as is affordable."""
        return affordable_extra(wanted, have, self.affords_counts)

    def most(self, shape: Floats) -> float:
        """The largest multiple of these counts that is affordable."""
        multiple = 1.0
        if not self.affords_counts(shape):
            return 0.0
        while self.affords_counts(2 * multiple * shape):
            multiple *= 2
        options = multiple * np.linspace(1, 2, 8, endpoint=False)
        return float(max(option for option in options if self.affords_counts(option * shape)))

    def _seconds(self, samples: Mapping[int, float]) -> float:
        # From the present time of a sample, so that compiling does not count.
        return sum(n * self._ledger.seconds(level) for level, n in samples.items())
