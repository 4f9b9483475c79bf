"""Where Newton's requests go out and their answers come back, one phase at a time."""

import math
from collections.abc import Callable

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import SCRAMBLES, Batch, Handling, Term
from mlmc_stream.core.moments import FINE, MEAN, Moments
from mlmc_stream.core.protocols import Stream
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.newton.measures import Measures
from mlmc_stream.methods.newton.prices import Prices
from mlmc_stream.methods.newton.rounds import columns_of
from mlmc_stream.methods.requests import Requests

SCORE_SHARE = 0.03
# About as many samples then lie on a CVaR's rounded kink as in its tail.
_COMPARED = Handling(blur=14.0, apart=True)
_LEAST_SOBOL = 4 * SCRAMBLES


class Desk:
    """`on_answer` belongs to the phase that is in flight."""

    on_answer: Callable[[Batch, Moments], None]
    outputs: Floats
    """Their means in the last comparison, as (streams, points, outputs)."""

    def __init__(self, requests: Requests, x: Floats, key: int) -> None:
        self.requests, self.ledger = requests, requests.ledger
        self.measures = Measures(requests.problem, x)
        self.binding = requests.bind(x)
        self.measures.focused_share = requests.problem.model.focused_share(self.binding.frozen)
        self.key = key
        self.prices = Prices(requests.problem)

    def stream(self, purpose: Purpose, level: int = 0) -> Stream:
        """Noise that has not been used before."""
        self.key += 1
        return Stream(self.requests.seed, purpose, self.key, level)

    def evened(self, stream: Stream, n: float) -> Stream:
        """With Sobol points, if the model has them and n are enough to gain."""
        has_points = self.requests.problem.model.sampling != "random"
        return stream._replace(sobol=has_points and n >= _LEAST_SOBOL)

    def batch(self, x: Floats, stream: Stream, n: float) -> Batch:
        return self.measures.batch(Term(x, self.binding), stream, math.ceil(n))

    def affords(self, samples: dict[int, float], kept: float = SCORE_SHARE / 2) -> bool:
        """Whether these gradients, by level, leave that share of the work for scoring the plan."""
        ledger = self.ledger
        calls = {level: n * self.requests.gradient_calls for level, n in samples.items()}
        scoring = kept * (ledger.spent + ledger.work_of(calls)) / ledger.price(0)
        return ledger.affords(calls | {0: calls.get(0, 0) + scoring})

    def ask(self, batches: list[Batch], then: Callable[[list[Moments]], None]) -> None:
        answers: list[Moments] = []

        def on_answer(batch: Batch, moments: Moments) -> None:
            answers.append(moments)
            if len(answers) == len(batches):
                then(answers)

        self.on_answer = on_answer
        for batch in batches:
            self.requests.ask(batch)

    def compare(
        self, points: Floats, streams: list[Stream], n: float, then: Callable[[Floats], None]
    ) -> None:
        """Plain means under common noise, as (streams, points, measures, value and gradient)."""

        def gather(answers: list[Moments]) -> None:
            means = np.concatenate([answer.table[FINE, MEAN] for answer in answers])
            means = means.reshape(len(streams) * len(points), -1)
            sums = means[:, columns_of(answers[0], len(self.measures))]
            sums = sums.reshape(len(means), len(self.measures), -1)
            # A trial needs the true derivative of the values that it compares.
            if streams[0].purpose == Purpose.CURVATURE:
                self.measures.normalise(sums, means, answers[0])
            shape = len(streams), len(points)
            self.outputs = means[:, answers[0].output_columns].reshape(*shape, -1)
            then(sums.reshape(*shape, *sums.shape[1:]))

        # Points go one by one where workers should share them, or each needs its own differences.
        spare = 0.0 if self.requests.by_differences else self.requests.spare_work
        size = max(int(spare / (n * self.ledger.price(streams[0].level))), 1)
        batches = [
            self.batch(points[start], self.evened(stream, n), n)._replace(
                terms=tuple(Term(point, self.binding) for point in points[start : start + size]),
                handling=_COMPARED,
            )
            for stream in streams
            for start in range(0, len(points), size)
        ]
        self.ask(batches, gather)
