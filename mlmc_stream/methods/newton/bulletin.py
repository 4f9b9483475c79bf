"""Newton's plans. Making one takes as long as a quick round, so not every round gets its own."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Tail
from mlmc_stream.core.results import Estimate, Plan
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.newton.prices import Prices
from mlmc_stream.methods.newton.search import Search
from mlmc_stream.methods.plans import plan_of
from mlmc_stream.methods.reading import Reading
from mlmc_stream.methods.requests import Requests

# A running plan is renewed after this much sampling, or this many rounds.
_FRESH_SECONDS, _FRESH_ROUNDS = 0.01, 4


class Bulletin:
    """`plan` is the newest that was made. `sampled` has the recent rounds' moments, for show."""

    def __init__(self, requests: Requests, search: Search, prices: Prices) -> None:
        self.plan: Plan | None = None
        self.sampled = Ladder(requests.problem.model)
        self.seconds = 0.0
        """Of sampling, since the last plan."""
        self._requests, self._search, self._prices = requests, search, prices
        self._rounds = 0
        self._draft: Callable[[], Plan] | None = None

    def draft(self, ladder: Ladder, tail: Tail | None, targets: Floats) -> None:
        """Note a round's samples at the present point, and make a plan of them if one is due."""
        for level, moments in enumerate(ladder.levels):
            self.sampled.add(level, moments.copy(), 0.1)
        make = self._maker(targets)
        self._draft = lambda: make(_score_of(Reading(ladder, tail, "value")))
        self._rounds += 1
        if not self.plan or self.seconds > _FRESH_SECONDS or self._rounds >= _FRESH_ROUNDS:
            self.flush()

    def flush(self) -> None:
        if self._draft:
            self._issue(self._draft())

    def publish(self, score: Estimate, targets: Floats) -> None:
        self._issue(self._maker(targets)(score))

    def publish_pooled(self, targets: Floats) -> None:
        """With the value of all the pooled samples, in place of fresh ones.

        x was fitted to them, which flatters it by about its gap, and truly costs as much again.
        """
        (value, freedom), gap = self._search.value(), self._search.gap
        assert gap is not None
        error = float(stdtrit(freedom, 0.975)) * math.sqrt(value.noise) + value.bias + 2 * gap
        mean = float(value.mean[0])
        self.publish(_score(mean, error, np.array([mean])), targets)

    def _maker(self, targets: Floats) -> Callable[[Estimate], Plan]:
        search, requests = self._search, self._requests
        x, gap, multipliers, work = search.x, search.gap, search.multipliers, requests.ledger.spent
        self.sampled.base = search.base

        def make(score: Estimate) -> Plan:
            score = self._prices.put_into(score)
            levels = self.sampled.summary(requests.ledger, targets)
            return replace(plan_of(requests, x, score, levels, gap, multipliers), work=work)

        return make

    def _issue(self, plan: Plan) -> None:
        self.plan, self._draft, self.seconds, self._rounds = plan, None, 0.0, 0


def _score_of(reading: Reading) -> Estimate:
    return _score(reading.value, reading.value_error, reading.outputs)


def _score(value: float, error: float, outputs: Floats) -> Estimate:
    """No more than a plan takes from it."""
    return Estimate(value, error, None, None, error, outputs, None, False, "running", "", (), 0, 0)
