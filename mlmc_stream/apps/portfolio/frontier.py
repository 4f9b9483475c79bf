"""The efficient frontier, traced by giving the mean more and more weight in the risk measure."""

from typing import Any, NamedTuple

import numpy as np

from mlmc_stream import Plan, Problem, estimate, minimize
from mlmc_stream.apps.portfolio.factory import portfolio, richest
from mlmc_stream.apps.portfolio.model import Wealth
from mlmc_stream.core.arrays import Floats

_INNER_POINTS = 7
_SECONDS = 2.0
# Draws of each period's returns for one solve, and for one score.
_DRAWS, _NESTED_DRAWS, _SCORE_DRAWS = 2e5, 2e6, 2e5
_SCORE_LEVEL = 4


class Point(NamedTuple):
    risk: float
    """The objective, as a fall from the initial wealth."""
    expected_wealth: float


class Frontier(NamedTuple):
    points: list[Point]
    plan: Point


def frontier(plan: Plan) -> Frontier:
    """Every point is scored on the same paths, so the noise moves them together."""
    parameters, wealth = plan.details["parameters"], plan.details["parameters"]["wealth"]
    options: dict[str, Any] = {"seed": plan.seed, "workers": 0}

    def changed(**changes: Any) -> Problem:
        return portfolio(**(parameters | changes))

    # Any target brings out expected wealth as an output.
    scored = changed(target=1e-9 * wealth)
    model = scored.model
    assert isinstance(model, Wealth)
    samples = [0] * (_SCORE_LEVEL if model.risks else 0)
    samples.append(max(int(_SCORE_DRAWS * model.periods / model.cost(len(samples))), 2))
    work = model.periods * (_NESTED_DRAWS if model.risks else _DRAWS)

    def score(x: Floats) -> Point:
        found = estimate(scored, x=x, samples_per_level=samples, **options)
        return Point(wealth + found.value, scored.data["target"] - found.outputs[1])

    def best(price: float) -> Point:
        """The least risk − price·expected wealth."""
        problem = changed(target=None, cvar_weight=parameters["cvar_weight"] / (1 + price))
        return score(minimize(problem, method="descent", work=work, budget=_SECONDS, **options).x)

    boldest, _ = richest(model, scored.data, parameters["max_weight"])
    points = [best(0.0), score(np.resize(boldest, scored.x0.size))]
    chords = [(points[0], points[1])]
    for _ in range(_INNER_POINTS):
        # The slope of the longest chord is the price at which the curve is furthest from it.
        chords.sort(key=lambda chord: np.prod(np.subtract(chord[1], chord[0]).clip(0)))
        low, high = chords.pop()
        riskier, richer = np.subtract(high, low)
        if min(riskier, richer) <= 1e-9 * wealth:
            break
        points.append(best(riskier / richer))
        chords += [(low, points[-1]), (points[-1], high)]
    return Frontier(sorted(points, key=lambda point: point.expected_wealth), score(plan.x))
