"""The multipliers of risk constraints that a model applies by itself, and gives as outputs.

They change with x to first order, where the objective changes only to second, so those at a plan
can be far from those at the optimum. They are therefore moved to the optimum of the very samples
that they come from. That also cancels the noise which they share with the gradient.
"""

from dataclasses import replace

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Estimate
from mlmc_stream.methods.ladder import Ladder


class Prices:
    """False for a problem that has none."""

    def __init__(self, problem: Problem) -> None:
        self._count = len(problem.absorbed.constraints.risks) if problem.absorbed else 0
        self._sampled: Floats | None = None
        self._slopes: Floats | None = None
        self._best: Floats | None = None

    def __bool__(self) -> bool:
        return self._count > 0

    def add_round(self, ladder: Ladder) -> None:
        self._sampled = ladder.mean(ladder.levels[-1].output_columns)[-self._count :]

    def add_slopes(self, slopes: Floats, share: float) -> None:
        """Of all the outputs, from probes that have this share in the Hessian."""
        new = slopes[-self._count :]
        self._slopes = new if self._slopes is None else share * new + (1 - share) * self._slopes

    def move(self, step: Floats) -> None:
        """`step` leads from the last round's point to the optimum of its samples alone."""
        if self._sampled is not None and self._slopes is not None:
            self._best = self._sampled + self._slopes @ step

    def put_into(self, score: Estimate) -> Estimate:
        if self._best is None:
            return score
        return replace(score, outputs=np.concatenate([score.outputs[: -self._count], self._best]))
