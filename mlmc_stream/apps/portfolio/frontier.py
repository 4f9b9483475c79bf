"""The efficient frontier: the least risk for each of a range of targets."""

from typing import NamedTuple

import numpy as np

from mlmc_stream import Plan, Problem, estimate, minimize
from mlmc_stream.apps.portfolio.factory import portfolio, richest
from mlmc_stream.apps.portfolio.model import Wealth
from mlmc_stream.core.arrays import Floats

_TARGETS = (0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
_SECONDS = 2.0
_TOLERANCE = 2e-3
_SCORE_PATHS = 100_000


class Point(NamedTuple):
    risk: float
    """The objective, as a fall from the initial wealth."""
    expected_wealth: float


class Frontier(NamedTuple):
    points: list[Point]
    plan: Point


def frontier(plan: Plan) -> Frontier:
    """Every point is scored on the same paths, so the noise moves them together."""
    parameters = plan.details["parameters"]

    def aimed_at(target: float | None) -> Problem:
        return portfolio(**(parameters | {"target": target}))

    free = aimed_at(None)
    model = free.model
    assert isinstance(model, Wealth)
    tol = _TOLERANCE * abs(
        plan.details["cvar"] + plan.details["expected_wealth"] - free.data["wealth"]
    )

    def solve(problem: Problem) -> Plan:
        return minimize(problem, tol or None, budget=_SECONDS, seed=plan.seed, workers=0)

    # Any target brings out expected wealth as an output.
    scored = aimed_at(1e-9 * free.data["wealth"])
    samples = [0] * (4 if model.risks else 0)
    samples.append(max(int(_SCORE_PATHS * model.periods / model.cost(len(samples))), 2))

    def score(x: Floats) -> Point:
        found = estimate(scored, x=x, samples_per_level=samples, seed=plan.seed, workers=0)
        return Point(free.data["wealth"] + found.value, scored.data["target"] - found.outputs[1])

    boldest, _ = richest(model, free.data, parameters["max_weight"])
    points = [score(solve(free).x), score(np.resize(boldest, free.x0.size))]
    low, high = (point.expected_wealth for point in points)
    if high - low > 1e-9 * high:
        for share in _TARGETS:
            points.append(score(solve(aimed_at(low + share * (high - low))).x))
    return Frontier(sorted(points, key=lambda point: point.expected_wealth), score(plan.x))
