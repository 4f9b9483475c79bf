"""Whether a new point beats the published one by more than noise, on samples that they share."""

import math

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Tail, Term
from mlmc_stream.core.moments import Moments
from mlmc_stream.core.protocols import Stream
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.requests import Requests

_LEAST_PAIRS = 8


class Challenge:
    """`shares` are the relative numbers of samples by level, and `work` is spent on all."""

    def __init__(
        self,
        requests: Requests,
        terms: tuple[Term, Term],
        tail: Tail | None,
        step: int,
        shares: Floats,
        base: int,
        work: float,
    ) -> None:
        self.published, self.rival = terms
        self._ladder = Ladder(requests.problem.model)
        self._ladder.base = base
        ledger = requests.ledger
        each = {level: float(shares[level]) for level in range(base, len(shares))}
        scale = work / 2 / ledger.work_of(each)
        counts = {level: max(int(scale * n), _LEAST_PAIRS) for level, n in each.items()}
        self.awaited = len(counts) if ledger.spent + 3 * ledger.work_of(counts) <= ledger.cap else 0
        """Batches. None are asked for if the cap would leave too little to score the winner."""
        difference = self.published, self.rival._replace(weight=-1.0)
        for level, n in counts.items() if self.awaited else ():
            stream = Stream(requests.seed, Purpose.CHALLENGE, step, level)
            requests.ask(Batch(difference, stream, n, False, tail))

    def tell(self, batch: Batch, moments: Moments) -> None:
        self._ladder.add(batch.stream.level, moments)
        self.awaited -= 1

    @property
    def gain(self) -> tuple[float, float]:
        """What the rival saves, and the standard error of that."""
        if not self._ladder.levels:
            return math.inf, 0.0
        telescope = self._ladder.telescope()
        return float(telescope.mean[0]), math.sqrt(telescope.noise)
