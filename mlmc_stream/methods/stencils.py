"""Differences of a loss under common random numbers, and searches that ask for them in rounds."""

import math
from collections.abc import Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Handling, Term
from mlmc_stream.core.moments import FINE, FIRST_OUTPUT, FOURTHS, MEAN, SQUARES, Moments

STEPS = tuple(0.1 / 4**rung for rung in range(6))
# Evenly spaced points can all lie alike on the grid of a rounded output, and so hide it.
NODES = np.array([0.0, -0.618034, 0.414214, 1.0])
DENSE = 0.3
"""What shows in fewer than this share of the samples may be jumps."""

T = TypeVar("T")
Search = Generator[Batch, Moments, T]


class Roughness(NamedTuple):
    """Of a difference: its root mean square, and the size and share of its large values."""

    spread: float
    size: float
    share: float

    @classmethod
    def of(cls, moments: Moments, output: int = 0) -> "Roughness":
        column = FIRST_OUTPUT + output
        mean, squares, fourths = moments.table[FINE, [MEAN, SQUARES, FOURTHS], column].tolist()
        square = mean**2 + squares / moments.samples
        size = max(square, fourths / squares if squares else 0.0)
        return cls(math.sqrt(square), math.sqrt(size), square / size if size else 1.0)

    def is_like(self, other: "Roughness") -> bool:
        return self.share < 1.3 * other.share and 0.25 < self.spread / other.spread < 1.5


def together(searches: Sequence[Search[T]]) -> Generator[list[Batch], list[Moments], list[T]]:
    """Run searches side by side, with one batch of each in a round."""
    results: dict[int, T] = {}
    answers: dict[int, Moments | None] = dict.fromkeys(range(len(searches)))
    while answers:
        asked: dict[int, Batch] = {}
        for at, answer in answers.items():
            try:
                asked[at] = next(searches[at]) if answer is None else searches[at].send(answer)
            except StopIteration as stop:
                results[at] = stop.value
        answers = dict(zip(asked, (yield list(asked.values())), strict=True)) if asked else {}
    return [results[at] for at in range(len(searches))]


def sum_at(template: Batch, points: Floats, weights: Floats) -> Batch:
    binding = template.terms[0].binding
    terms = tuple(Term(at, binding, w) for at, w in zip(points, weights.tolist(), strict=True))
    return Batch(terms, template.stream, template.n, False, handling=Handling(skips_failed=True))


def third_weights(nodes: Floats) -> Floats:
    """Weights that cancel any parabola, and leave no more of a rounding than its quantum."""
    weights = 1 / (np.subtract.outer(nodes, nodes) + np.eye(len(nodes))).prod(axis=1)
    scaled: Floats = 2 * weights / np.abs(weights).sum()
    return scaled
