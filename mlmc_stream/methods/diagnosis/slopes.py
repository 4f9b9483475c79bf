"""Compare the loss at two nearby points under the same noise, to check its gradient."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Term
from mlmc_stream.core.diagnosis import Finding
from mlmc_stream.core.moments import CORRECTION, FINE, MEAN, VALUE, Moments
from mlmc_stream.core.protocols import Stream
from mlmc_stream.core.results import Level
from mlmc_stream.methods.diagnosis.allowance import Allowance, Steps
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.requests import Requests

_WIDTH = 0.05
_MOST_COORDINATES, _RANDOM_DIRECTIONS = 12, 4
_REPLICATES = 8
_FALSE_ALARMS = 1e-3
_TOLERANCE = 0.01
# As shares of a direction: one that a jump still falls into now and then, and about the step by
# which the library takes differences.
_SHORT, TINY = 1 / 30, 2e-4
_FIRST_STEP = 2


class Direction(NamedTuple):
    name: str
    move: Floats
    unit: float
    """The change of x to which a slope refers."""


class Slopes:
    """Checks the mean loss, whatever the risk, along short segments that start at x."""

    def __init__(self, requests: Requests, allowance: Allowance, term: Term) -> None:
        self._requests, self._allowance, self._term = requests, allowance, term
        problem, x = requests.problem, term.x
        generator = Stream(requests.seed, Purpose.DIAGNOSIS, replicate=1).generator()
        shares = generator.uniform(0.5, 1, (_RANDOM_DIRECTIONS, x.size))
        shares *= generator.choice([-1, 1], shares.shape)
        self.random = [Direction("a random direction", self._inside(row), 1.0) for row in shares]
        self._directions = self.random
        if x.size <= _MOST_COORDINATES:
            # Towards zero, where a model with no stated bounds is likeliest to be defined.
            moves = np.diag(self._inside(-np.sign(x) + (x == 0)))
            names = problem.names or [f"x[{index}]" for index in range(x.size)]
            self._directions = [
                Direction(name, move, move.sum())
                for name, move in zip(names, moves, strict=True)
                if move.any()
            ]

    def difference(self, direction: Direction, share: float = 1.0) -> tuple[Term, Term]:
        """Terms whose sum is the change of the loss along a direction, from a share of it."""
        return self._at(direction, share, 1 / share), self._at(direction, 0.0, -1 / share)

    def check_gradient(self, loss: Sequence[Level]) -> Steps[list[Finding] | None]:
        """The change over a segment must be the integral of the gradient, kinks or not.

        Each replicate takes the gradient at its own two points of the segment. None if even the
        smallest check is too dear.
        """
        levels = sorted({0, min(2, len(loss) - 1)})
        directions, counts = self._plan(levels, 4 * _REPLICATES, len(loss))
        cases = list(product(counts, directions))
        if not cases:
            return None
        batches: list[Batch] = []
        for (level, direction), replicate in product(cases, range(_REPLICATES)):
            share = (replicate + 0.5) / (2 * _REPLICATES)
            inner = self._at(direction, share, 0.5), self._at(direction, 1 - share, 0.5)
            stream = self._stream(len(batches), level)
            for terms in (self.difference(direction), inner):
                batches.append(Batch(terms, stream, counts[level], True))
        answers = iter((yield batches))
        limit = -float(stdtrit(_REPLICATES - 1, _FALSE_ALARMS / len(cases) / 3))
        faults: dict[str, str] = {}
        for level, direction in cases:
            own = list(islice(answers, 2 * _REPLICATES))
            for fault in _disagreements(own, direction, loss[level], limit):
                faults.setdefault(direction.name, fault)
        return [_wrong_gradient(faults)] if faults else []

    def check_differences(self, loss: Sequence[Level]) -> Steps[list[Finding] | None]:
        """If each sample is continuous in x, a shorter step does not make its quotient noisier."""
        shares, level = (1.0, _SHORT, TINY), min(1, len(loss) - 1)
        directions, counts = self._plan([level], 2 * len(shares), len(loss))
        if counts.get(level, 0) < _REPLICATES:
            return None
        answers = yield [
            Batch(self.difference(direction, share), self._stream(at, level), counts[level], False)
            for at, direction in enumerate(directions)
            for share in shares
        ]
        variances = np.reshape([each.variance(FINE)[VALUE] for each in answers], (-1, len(shares)))
        squares = np.array([each.table[FINE, MEAN, VALUE] ** 2 for each in answers[:: len(shares)]])
        rounding = (1e-12 / TINY) ** 2 * (loss[level].fine_mean ** 2 + loss[level].fine_variance)
        floor = 1e-4 * (variances[:, 0] + squares).max() + rounding + 1e-300
        growth = variances[:, 1:].max(axis=1) / (variances[:, 0] + 0.01 * squares + floor)
        worst = int(np.argmax(growth))
        # Over one step in thirty, a jump makes the variance thirty times as large.
        if growth[worst] < 8 + 200 / counts[level]:
            return []
        return [_noisy_differences(directions[worst].name, growth[worst])]

    def _plan(
        self, levels: list[int], calls: int, size: int
    ) -> tuple[list[Direction], dict[int, int]]:
        """The directions, and the samples by level, of the fullest check that is affordable."""
        price = self._requests.ledger.price
        for directions, chosen, least in (
            (self._directions, levels, 8),
            (self.random[:1], levels, 1),
            (self.random[:1], [0], 1),
        ):
            shape = np.zeros(size)
            shape[chosen] = [max(price(chosen[-1]) / price(level), 1) for level in chosen]
            multiple = self._allowance.most(calls * len(directions) * shape)
            if multiple >= least:
                return directions, {level: int(multiple * shape[level]) for level in chosen}
        return [], {}

    def _inside(self, shares: Floats) -> Floats:
        """A move of a few per cent of each variable, turned round where a bound is in its way."""
        problem, x = self._requests.problem, self._term.x
        sizes = np.where(
            np.abs(x) > 1e-9 * self._requests.typical, np.abs(x), self._requests.typical
        )
        move = _WIDTH * np.minimum(sizes, problem.upper - problem.lower) * shares
        move = np.where(x == 0, np.abs(move), move)
        return np.where((x + move < problem.lower) | (x + move > problem.upper), -move, move)

    def _at(self, direction: Direction, share: float, weight: float) -> Term:
        return Term(self._term.x + share * direction.move, self._term.binding, weight)

    def _stream(self, index: int, level: int) -> Stream:
        return Stream(self._requests.seed, Purpose.DIAGNOSIS, _FIRST_STEP + index, level)


def _disagreements(
    answers: Sequence[Moments], direction: Direction, loss: Level, limit: float
) -> Iterator[str]:
    """`answers` alternate between the ends of the segment and two points inside it."""
    tables = np.array([answer.table[:, MEAN] for answer in answers])
    sides = {"fine": tables[:, FINE]}
    if loss.level:
        sides["coarse"] = tables[:, FINE] - tables[:, CORRECTION]
    for side, means in sides.items():
        parts = means[:, answers[0].gradient_columns] * direction.move
        changes, integrals = means[::2, VALUE], parts[1::2].sum(axis=1)
        gaps = changes - integrals
        allowed = limit * gaps.std(ddof=1) / np.sqrt(len(gaps))
        # The midpoint rule is off by less than this, where the slope changes one way.
        allowed += np.abs(parts[::2].mean(axis=0)).sum() / (4 * len(gaps))
        allowed += _TOLERANCE * np.linalg.norm(parts[1::2].mean(axis=0))
        allowed += 1e-9 * (abs(loss.fine_mean) + np.sqrt(loss.fine_variance))
        if not changes.any():
            # The loss may move by jumps, none of which fell into the segment.
            allowed += 20 * np.sqrt(loss.fine_variance) / (len(gaps) * answers[0].samples)
        if abs(gaps.mean()) > allowed:
            given, seen = np.array([integrals.mean(), changes.mean()]) / direction.unit + 0.0
            yield (
                f"Along {direction.name}, {side}_gradient of level {loss.level} gives a slope of "
                f"{given:.4g}, but differences of the mean loss give {seen:.4g}."
            )


def _wrong_gradient(faults: dict[str, str]) -> Finding:
    first, *others = faults
    return Finding(
        "wrong_gradient",
        faults[first] + (f" They also disagree along {', '.join(others)}." if others else ""),
        "Check the derivative for a wrong sign, factor or missing term; return no gradients to "
        "have the library take differences. If the loss jumps as x moves, the derivative of a "
        "sample misses the jump: smooth it, or use a likelihood-ratio gradient.",
    )


def _noisy_differences(name: str, growth: float) -> Finding:
    return Finding(
        "noisy_differences",
        f"The model gives no gradients, and along {name} a short step makes its difference "
        f"quotients {growth:.2g} times as variable as a long one. Samples with the same noise "
        "are not continuous in x.",
        "Take all randomness from rng, and the same draws whatever x is (no rejection sampling). "
        "Smooth jumps in the loss, tighten the tolerance of an inner solver, or return gradients.",
    )
